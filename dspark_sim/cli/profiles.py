"""`profile show`."""

from pathlib import Path
from typing import Annotated

import typer

from dspark_sim.cli.console import say, show_provenance, show_table, warn

app = typer.Typer(no_args_is_help=True, help="What a step costs.")


@app.command()
def show(
    profile: Annotated[str, typer.Argument(help="A YAML file, or a bundled name.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The plot [default: NAME-costs.png].")
    ] = None,
) -> None:
    """Print a profile's costs and origin, and plot it."""
    import numpy as np

    from dspark_sim.files.bundled import locate
    from dspark_sim.profiles.costs import interpolate, verify_ms
    from dspark_sim.profiles.files import read_profile
    from dspark_sim.report.input_figures import profile_figure
    from dspark_sim.report.style import save_figure

    path = locate("profile", profile)
    costs = read_profile(path)
    figure_path = out or Path(f"{path.stem}-costs.png")
    save_figure(profile_figure(costs, path.stem), figure_path)
    for doubt in costs.doubts():
        warn(f"The profile '{profile}' {doubt}")

    say(profile)
    for key, value in costs:
        if key != "version" and isinstance(value, int | float) and value:
            say(f"{key}: {value}")
    show_provenance(costs.provenance)

    def sizes_up_to(last: int) -> list[int]:
        return [*(4**power for power in range(21) if 4**power < last), last]

    tokens = sizes_up_to(costs.verify.tokens[-1])
    times = {"Verify": ("tokens", tokens, verify_ms(costs, np.array(tokens)))}
    for kind, curve in costs.draft:
        if curve:
            requests = sizes_up_to(curve.requests[-1])
            pass_ms = interpolate(curve.requests, curve.ms, np.array(requests))
            times[f"Draft, one {kind} pass"] = ("requests", requests, pass_ms)
    for title, (unit, sizes, ms) in times.items():
        show_table(title, [unit, *map("{:,}".format, sizes)], [["ms", *map("{:.2f}".format, ms)]])
    say(f"Plot: {figure_path}")
