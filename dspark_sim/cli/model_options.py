"""What the commands that run real models have in common."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from dspark_sim.cli.console import inform
from dspark_sim.errors import InputError

PROMPTS = Option(metavar="[DOMAIN=]FILE", help="A .jsonl or .txt file; may be repeated.")
THINKING = Option("--thinking/--no-thinking", help="For chat templates that have the switch.")

Target = Annotated[str, Option(help="A Hugging Face model name, or a folder.")]
MaxNewTokens = Annotated[int, Option(min=2, help="Per response.")]
MaxPromptTokens = Annotated[int, Option(min=1, help="Longer prompts are left out.")]
BatchSize = Annotated[int, Option(min=1, help="Responses written, and saved, at once.")]
Seed = Annotated[int, Option(min=0)]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
Precision = Annotated[str, Option(help="float32 or bfloat16; auto is bfloat16 on CUDA alone.")]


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


def _domain_and_path(argument: str) -> tuple[str, Path]:
    domain, _, path = argument.partition("=")
    if not (domain and path) or os.path.lexists(argument):
        return Path(argument).stem, Path(argument)
    return domain, Path(path).expanduser()
