"""Running jobs in a pool of processes on this machine."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import contextmanager, nullcontext
from typing import Any

from dspark_sim.errors import InputError
from dspark_sim.experiment.running.jobs import Failure, Job, JobResult, attempt

_IDLE_S = 20  # then a worker leaves, as it must if its parent has been killed
_JOBS_PER_WORKER = 2  # one runs while the next is on its way
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_DIED = Failure("its process died, perhaps for want of memory. Shrink the run.")


@contextmanager
def starting_workers() -> Iterator[None]:
    """Workers inherit Ctrl-C as held back, or one that is still loading would print a traceback."""
    try:
        with _interrupts_held_back() if os.name == "posix" else nullcontext():
            yield
    except OSError as error:
        raise InputError(
            f"worker processes cannot be started: {error.strerror}. Run with --workers 1."
        ) from None


@contextmanager
def _interrupts_held_back() -> Iterator[None]:
    from multiprocessing import resource_tracker

    from joblib.externals.loky.backend import resource_tracker as loky_resource_tracker

    # A pool would start these two helpers itself, and starting one can let interrupts in again.
    resource_tracker.ensure_running()
    loky_resource_tracker.ensure_running()
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


def usable_cores() -> int:
    """Within the limits of any container."""
    import joblib  # slow to load, and a small run needs no pool

    return int(joblib.cpu_count())


class Processes:
    def __init__(self, workers: int, warn: Callable[[str], None]) -> None:
        self._workers, self._warn = workers, warn
        self._pool: Any = None

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, JobResult | Failure]]:
        """A worker's death takes every running job with it, so those are tried again alone."""
        suspects = []
        for job, result in self._run(jobs, at_once=_JOBS_PER_WORKER * self._workers):
            if result is _DIED:
                suspects.append(job)
            else:
                yield job, result
        if suspects:
            self._warn(
                "A worker process died, perhaps for want of memory. The runs that were under way "
                "are tried again, one at a time. If it happens often, lower --workers."
            )
        yield from self._run(suspects, at_once=1)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def _run(self, jobs: list[Job], at_once: int) -> Iterator[tuple[Job, JobResult | Failure]]:
        waiting = deque(jobs)
        running: dict[Future[JobResult | Failure], Job] = {}
        while waiting or running:
            while waiting and len(running) < at_once:
                job = waiting.popleft()
                with starting_workers():
                    running[self._submit(job)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, error = running.pop(future), future.exception()
                if error is None:
                    yield job, future.result()
                else:
                    yield job, _DIED if isinstance(error, BrokenExecutor) else Failure.of(error)

    def _submit(self, job: Job) -> "Future[JobResult | Failure]":
        from joblib.externals import loky

        while True:
            if self._pool is None:
                self._pool = loky.ProcessPoolExecutor(
                    self._workers,
                    timeout=_IDLE_S,
                    initializer=signal.signal,  # Ctrl-C is for the parent to handle
                    initargs=(signal.SIGINT, signal.SIG_IGN),
                    env=_ONE_THREAD,
                )
            try:
                future: Future[JobResult | Failure] = self._pool.submit(attempt, job)
            except BrokenExecutor:
                self.close()
            else:
                return future
