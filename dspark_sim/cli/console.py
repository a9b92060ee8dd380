"""Results go to standard output; progress and warnings go to standard error.

All text passes through `printable`, so no name can move the cursor or forge a line of a log.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console, JustifyMethod
from rich.progress import MofNCompleteColumn, Progress, TaskID
from rich.table import Table

from dspark_sim.files.escapes import printable

if TYPE_CHECKING:
    from dspark_sim.provenance import Provenance

_LOG_STEPS = 10


def _console(stderr: bool = False) -> Console:
    """Users' text is never read as markup, and a pipe gets lines unbroken."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 10_000
    return console


def say(*lines: str) -> None:
    """A line that ends in a newline is followed by an empty one."""
    shown = (printable(line.removesuffix("\n")) + "\n" * line.endswith("\n") for line in lines)
    _console().print("\n".join(shown))


def inform(text: str) -> None:
    print(printable(text), file=sys.stderr)


def show_error(text: str) -> None:
    """Several faults come a line each."""
    for line in text.split("\n"):
        inform(f"error: {line}")


def warn(text: str) -> None:
    inform(f"warning: {text}")


def show_warnings(warnings: Sequence[str], all_in: Path) -> None:
    """The first few, which `ranked` has made the gravest, and where the rest are."""
    from dspark_sim.experiment.ranking import MOST_SHOWN

    for warning in warnings[:MOST_SHOWN]:
        warn(warning)
    if rest := len(warnings[MOST_SHOWN:]):
        inform(f"{rest} more {'warning is' if rest == 1 else 'warnings are'} in {all_in}.")


def show_table(
    title: str, headings: Sequence[str], rows: Iterable[Sequence[str]], numeric: bool = True
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(headings):
        justify: JustifyMethod = "right" if index and numeric else "left"
        table.add_column(printable(heading), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    console = _console()
    console.print(printable(title), style="bold")
    console.print(table)
    console.print()


def show_provenance(provenance: "Provenance") -> None:
    for key in ("kind", "model", "hardware", "source"):
        if value := getattr(provenance, key):
            say(f"{key}: {' '.join(value.split())}")
    for caveat in provenance.caveats:
        say(f"caveat: {' '.join(caveat.split())}")
    say()


@contextmanager
def progress() -> Iterator[Callable[[str, int, int], None]]:
    """Yields `update(task, done, total)`: bars on a terminal, and a line per tenth in a log."""
    console = _console(stderr=True)
    tasks: dict[str, TaskID] = {}
    logged: dict[str, int] = {}
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())

    def update(task: str, done: int, total: int) -> None:
        if task not in tasks:
            tasks[task] = bars.add_task(task)
        bars.update(tasks[task], completed=min(done, total), total=total)
        step = min(done, total) * _LOG_STEPS // total
        if not console.is_terminal and step > logged.get(task, -1):
            logged[task] = step
            inform(f"{task}: {done:,} of {total:,}")

    with Progress(
        *columns, console=console, disable=not console.is_terminal, transient=True
    ) as bars:
        yield update
