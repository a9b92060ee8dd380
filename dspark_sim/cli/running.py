"""What the simulating commands share: their options, and what they say before and after."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dspark_sim.cli.console import inform, progress, say, warn

if TYPE_CHECKING:
    from dspark_sim.experiment.points.inputs import Inputs
    from dspark_sim.workflows import RunOptions

ExperimentName = Annotated[str, typer.Argument(help="A YAML file, or a bundled name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="a.b=VALUE", help="Override a setting; may be repeated."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Processes [default: by the size of the sweep].")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
NoReport = Annotated[bool, typer.Option("--no-report", help="Write tables only.")]


@contextmanager
def simulating(
    inputs: "Inputs", workers: int | None, scheduler: str | None
) -> Iterator["RunOptions"]:
    """Yields options that report to the terminal."""
    from dspark_sim.jit import on_first_compile
    from dspark_sim.workflows import RunOptions

    for name, file in inputs.log_files():
        say(f"Read {name}: {file.describe()}")
    compiling = on_first_compile(lambda: inform("Compiling the simulator; later runs skip this."))
    with progress() as update, compiling:
        yield RunOptions(workers, scheduler, warn, inform, update)


def show_opening(inputs: "Inputs", warnings: list[str], main_file: Path) -> None:
    for warning in warnings:
        warn(warning)
    say()
    for note in inputs.settings.notes:
        say(f"Note: {' '.join(note.split())}")
    say(f"Results: {main_file}\n")
