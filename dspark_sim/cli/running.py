"""What `run` and `plan` share: their options, and what they say before and after simulating."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dspark_sim.cli.console import inform, progress, say, warn

if TYPE_CHECKING:
    from dspark_sim.experiment.execute import Runner
    from dspark_sim.experiment.inputs import Inputs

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
    task: str, inputs: "Inputs", folder: Path, workers: int | None, scheduler: str | None
) -> Iterator[tuple["Runner", Callable[[int, int], None]]]:
    """Yields the runner, and the function to report progress to."""
    from dspark_sim.experiment.execute import Runner
    from dspark_sim.experiment.folder import check_folder
    from dspark_sim.jit import on_first_compile

    check_folder(folder)
    runner = Runner(workers, scheduler, folder, inform)
    for name, file in inputs.log_files():
        say(f"Read {name}: {file.describe()}")
    compiling = on_first_compile(lambda: inform("Compiling the simulator; later runs skip this."))
    try:
        with progress() as update, compiling:
            yield runner, partial(update, task)
    except KeyboardInterrupt:
        inform("Interrupted. What has finished is stored: the same command goes on from there.")
        raise
    if runner.reused:
        inform(f"Reused {runner.reused:,} stored runs, and simulated {runner.simulated:,}.")


def show_opening(inputs: "Inputs", warnings: list[str], main_file: Path) -> None:
    for warning in warnings:
        warn(warning)
    say()
    for note in inputs.settings.notes:
        say(f"Note: {note}")
    say(f"Results: {main_file}\n")
