"""The commands of `dspark-sim`."""

from typing import Annotated

import typer

from dspark_sim import __version__
from dspark_sim.cli import drafters, experiments, profiles, studies, traces

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(experiments.run)
app.command("list")(experiments.list_bundled)
app.command("init")(experiments.init)
app.command("schema")(experiments.schema)
traces.app.command("record")(traces.record)
profiles.app.command("fit")(profiles.fit)
profiles.app.command("measure")(profiles.measure)
app.command("validate")(studies.validate)
app.command("audit")(studies.audit)
app.add_typer(studies.app)
app.add_typer(traces.app, name="trace")
app.add_typer(drafters.app, name="drafter")
app.add_typer(profiles.app, name="profile")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"dspark-sim {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Predict how speculative decoding behaves in a serving cluster.

    Start with: dspark-sim run quickstart
    """
