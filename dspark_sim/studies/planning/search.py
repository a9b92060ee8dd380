"""Searches are generators: they yield jobs and are sent the outcomes, so many can share a pool."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from dspark_sim.experiment.execution import Progress, Runner
from dspark_sim.experiment.jobs import Failure, Job, JobResult

T = TypeVar("T")
Steps = Generator[list[Job], list[JobResult], T]


def run_searches(searches: list[Steps[T]], runner: Runner, report: Progress) -> list[T | Failure]:
    """A failed job ends its own search, and no other."""
    results: dict[int, T | Failure] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while replies:
        report(len(results), len(searches))
        asked = {}
        for index, reply in replies.items():
            try:
                asked[index] = searches[index].send(reply)
            except StopIteration as stop:
                results[index] = stop.value
        outcomes = iter(runner.run([job for jobs in asked.values() for job in jobs]))
        replies = {index: [next(outcomes) for _ in jobs] for index, jobs in asked.items()}
        for index in asked:
            if failures := [reply for reply in replies[index] if isinstance(reply, Failure)]:
                results[index] = failures[0]
                del replies[index]
    report(len(results), len(searches))
    return [results[index] for index in range(len(searches))]


def least(
    passes: Callable[[int], Steps[bool]], guess: int, most: int, stride: int = 1
) -> Steps[int | None]:
    """The least number from 1 to `most` that passes, given that all above one that passes do.

    It strides away from `guess`, twice as far each time, and then halves the gap.
    """
    failing, passing, probe = 0, most + 1, min(guess, most)
    while passing - failing > 1:
        if (yield from passes(probe)):
            passing = probe
        else:
            failing = probe
        if passing > most:
            probe = min(failing + stride, most)
        elif not failing:
            probe = max(passing - stride, 1)
        else:
            probe = (failing + passing) // 2
        stride *= 2
    return passing if passing <= most else None
