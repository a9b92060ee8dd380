"""`profile show`, and the group that the other profile commands join."""

from pathlib import Path
from typing import Annotated

import typer

from dspark_sim.cli import profile_compose, profile_exchange
from dspark_sim.cli.console import say
from dspark_sim.cli.profile_view import (
    CONTEXT_TOKENS,
    GAMMA,
    MOST_REQUESTS,
    Context,
    Gamma,
    ProfileName,
    print_profile,
)
from dspark_sim.errors import InputError
from dspark_sim.files.escapes import printable

app = typer.Typer(no_args_is_help=True, help="What a step costs.")


@app.command()
def show(
    profile: ProfileName,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The plot [default: NAME-costs.png].")
    ] = None,
    concurrency: Annotated[
        list[str] | None,
        typer.Option(metavar="N,N", help="Loads to check [default: 1 to 256, where covered]."),
    ] = None,
    gamma: Gamma = GAMMA,
    context: Context = CONTEXT_TOKENS,
) -> None:
    """Print a profile's costs and origin, check that it can be planned with, and plot it."""
    from dspark_sim.files.bundled import locate
    from dspark_sim.profiles.files import read_profile
    from dspark_sim.report.input_figures import profile_figure
    from dspark_sim.report.style import save_figure

    loads = sorted({_load(text) for listed in concurrency or () for text in listed.split(",")})
    path = locate("profile", profile)
    costs = read_profile(path)
    figure_path = out or Path(f"{path.stem}-costs.png")
    save_figure(profile_figure(costs, printable(path.stem)), figure_path)
    print_profile(costs, profile, loads, gamma, context)
    say(f"Plot: {figure_path}")


def _load(text: str) -> int:
    digits = text.strip()
    if not (digits.isdecimal() and len(digits) < 9 and 1 <= int(digits) <= MOST_REQUESTS):
        raise InputError(
            f"--concurrency: '{text:.20}' is not a whole number from 1 to {MOST_REQUESTS}. "
            "Write it as 1,16,64."
        )
    return int(digits)


app.command("import")(profile_exchange.import_)
app.command("export")(profile_exchange.export)
app.command("compose")(profile_compose.compose)
