"""The `dspark-sim` command."""

import io
import os
import sys
from typing import Annotated

import typer

from dspark_sim import __version__
from dspark_sim.cli import (
    auditing,
    drafters,
    experiments,
    fitting,
    measuring,
    planning,
    profiles,
    recording,
    studies,
    traces,
    validation,
)
from dspark_sim.errors import InputError

BAD_INPUT = 2
INTERRUPTED = 130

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
traces.app.command("record")(recording.record)
profiles.app.command("fit")(fitting.fit)
profiles.app.command("measure")(measuring.measure)
app.command("validate")(validation.validate)
app.command("audit")(auditing.audit)
app.add_typer(planning.app)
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


def _exit_on_swallowed_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
    """Ctrl-C inside one of the compiler's C callbacks would be lost, and break the compile."""
    if unraisable.exc_type is KeyboardInterrupt:
        os._exit(INTERRUPTED)
    sys.__unraisablehook__(unraisable)


def main() -> None:
    """Exit status: 0 done, 1 a failed check or no feasible plan, 2 bad input, 130 interrupted."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a terminal may not be able to show ± or γ
    sys.unraisablehook = _exit_on_swallowed_interrupt
    try:
        app(prog_name="dspark-sim")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
