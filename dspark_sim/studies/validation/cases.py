"""The validation cases, by name."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor

import joblib

from dspark_sim.errors import InputError, suggest
from dspark_sim.experiment.execution import starting_workers, usable_cores
from dspark_sim.studies.validation import corpus, paper, qwen3_5, qwen3_32b, v4_flash
from dspark_sim.studies.validation.case import Case

CASES: dict[str, Callable[[], Case]] = {
    "corpus": corpus.validate,
    "qwen3-32b": qwen3_32b.validate,
    "qwen3.5-35b": qwen3_5.validate,
    "v4-flash": v4_flash.validate,
    "paper": paper.validate,
}


def run_cases(names: Sequence[str], workers: int | None) -> Iterator[Case]:
    for name in names:
        if name not in CASES:
            raise InputError(f"--case: there is no case '{name}'. {suggest(name, CASES)}")
    return _run(names, min(workers or usable_cores(), len(names)))


def _run(names: Sequence[str], workers: int) -> Iterator[Case]:
    pool = joblib.Parallel(workers, return_as="generator")
    try:
        with starting_workers():
            cases = pool(joblib.delayed(CASES[name])() for name in names)
        yield from cases
    except BrokenExecutor:
        raise InputError(
            "a worker process died, perhaps for want of memory, and nothing was written. Run "
            "again with --workers 1."
        ) from None
