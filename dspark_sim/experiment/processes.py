"""Running jobs in a pool of processes on this machine."""

import signal
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from typing import Any

from joblib.externals import loky

from dspark_sim.experiment.jobs import Failure, Job, Outcome, attempt

_IDLE_S = 20  # then a worker leaves, as it must if its parent has been killed
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_DIED = Failure("its process died, perhaps for want of memory. Shrink the run.")


class Processes:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._pool: Any = None

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, Outcome | Failure]]:
        """A worker's death takes every running job with it, so those are tried again alone."""
        suspects = []
        for job, result in self._run(jobs, at_once=self._workers):
            if result is _DIED:
                suspects.append(job)
            else:
                yield job, result
        yield from self._run(suspects, at_once=1)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
            self._pool = None

    def _run(self, jobs: list[Job], at_once: int) -> Iterator[tuple[Job, Outcome | Failure]]:
        waiting = deque(jobs)
        running: dict[Future[Outcome | Failure], Job] = {}
        while waiting or running:
            while waiting and len(running) < at_once:
                job = waiting.popleft()
                running[self._submit(job)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, error = running.pop(future), future.exception()
                if error is None:
                    yield job, future.result()
                else:
                    yield job, _DIED if isinstance(error, BrokenExecutor) else Failure.of(error)

    def _submit(self, job: Job) -> "Future[Outcome | Failure]":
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
                future: Future[Outcome | Failure] = self._pool.submit(attempt, job)
            except BrokenExecutor:
                self.close()
            else:
                return future
