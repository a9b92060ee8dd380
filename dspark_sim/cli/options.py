"""Options and checks that several commands share."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dspark_sim.cli.console import inform, progress, say, show_warnings, warn
from dspark_sim.errors import InputError
from dspark_sim.limits import MAX_GAMMA

if TYPE_CHECKING:
    from dspark_sim.experiment.inputs import Inputs
    from dspark_sim.workflows import RunOptions


PROMPTS = Option(metavar="[DOMAIN=]FILE", help="A .jsonl or .txt file; may be repeated.")
THINKING = Option("--thinking/--no-thinking", help="For chat templates that have the switch.")

Target = Annotated[str, Option(help="A Hugging Face model name, or a folder.")]
MaxNewTokens = Annotated[int, Option(min=2, help="Per response.")]
MaxPromptTokens = Annotated[int, Option(min=1, help="Longer prompts are left out.")]
BatchSize = Annotated[int, Option(min=1, help="Responses written, and saved, at once.")]
Seed = Annotated[int, Option(min=0)]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="float32 or bfloat16; auto is bfloat16 on CUDA alone.")]

GammaOrDrafters = Annotated[
    int | None,
    Option(min=1, max=MAX_GAMMA, help="Drafts per block [default: the drafter's, or 7]."),
]
Gamma = Annotated[int, Option(min=1, max=MAX_GAMMA, help="Drafts per block.")]
ExperimentName = Annotated[str, Argument(help="A YAML file, or a bundled name.")]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="a.b=VALUE", help="Override a setting; may be repeated."),
]
Workers = Annotated[
    int | None, Option(min=1, help="Processes [default: by the size of the sweep].")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
]
NoReport = Annotated[bool, Option("--no-report", help="Write tables only.")]


def refuse_existing(path: Path) -> None:
    """A place that cannot be written is refused too, before the work is done."""
    from dspark_sim.files.writing import check_writable

    if os.path.lexists(path):
        raise InputError(f"{path}: already exists. Choose another --out, or delete it.")
    check_writable(path)


def require_torch(
    job: str, packages: Sequence[str] = ("torch", "transformers"), otherwise: str = ""
) -> None:
    if not all(map(find_spec, packages)):
        raise InputError(
            f"{job} needs {' and '.join(packages)}. Install the `torch` extra: in a clone of "
            f"dspark-sim, run `pip install '.[torch]'`.{otherwise}"
        )


def prompt_files(arguments: Sequence[str]) -> list[tuple[str, Path]]:
    """Each `[DOMAIN=]FILE` as a domain and a path."""
    return [_domain_and_path(argument) for argument in arguments]


@contextmanager
def resumable(work_folder: Path) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        inform(f"Interrupted. Finished work is in {work_folder}; the same command resumes.")
        raise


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
    """What comes before a command's tables and its answer. `warnings` are ranked."""
    show_warnings(warnings, main_file.with_name("manifest.json"))
    say()
    for note in inputs.settings.notes:
        say(f"Note: {' '.join(note.split())}")
    say(f"Results: {main_file}\n")


def _domain_and_path(argument: str) -> tuple[str, Path]:
    domain, _, path = argument.partition("=")
    if not (domain and path) or os.path.lexists(argument):
        return Path(argument).stem, Path(argument)
    return domain, Path(path).expanduser()
