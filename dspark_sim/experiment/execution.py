"""Running jobs: from the store if they are there, and otherwise here, in a pool or on Dask."""

import io
import logging
import os
import pickle
import signal
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from typing import Any, Self

import cloudpickle

from dspark_sim.errors import OUT_OF_MEMORY, InputError
from dspark_sim.experiment.jobs import Failure, Job, JobResult, attempt
from dspark_sim.experiment.store import INPUT_TYPES, Fingerprints, Store, code_version
from dspark_sim.experiment.user_code import Dependency, dependencies_of, load_afresh
from dspark_sim.workloads.traffic import Workload

_IDLE_S = 20  # then a worker leaves, as it must if its parent has been killed
_JOBS_PER_WORKER = 2  # one runs while the next is on its way
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
_DIED = Failure("its process died, perhaps for want of memory. Shrink the run.")
_KILLED = Failure(f"its process died of SIGKILL, so it probably {OUT_OF_MEMORY}. Shrink the run.")
Progress = Callable[[int, int], None]  # done, total

_TOKENS_TO_REPAY_A_WORKER = 20_000_000  # about what one process simulates while another starts
_CONNECT_TIMEOUT_S = 15


class Runner:
    """Outcomes do not depend on where jobs run. Without a `store`, nothing is stored."""

    def __init__(
        self,
        workers: int | None = None,
        scheduler: str | None = None,
        store: Store | None = None,
        inform: Callable[[str], None] = lambda text: None,
        warn: Callable[[str], None] = lambda text: None,
    ) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"workers is {workers}, but must be at least 1.")
        if workers is not None and scheduler is not None:
            raise InputError("--workers has no effect with --scheduler. Remove one of them.")
        self.store = store
        self.reused = self.simulated = 0
        self._workers, self._scheduler, self._inform = workers, scheduler, inform
        self._warn = warn
        self._elsewhere: Processes | DaskWorkers | None = None
        self._tokens = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._elsewhere is not None:
            self._elsewhere.close()
            self._elsewhere = None

    def run(
        self, jobs: list[Job], on_progress: Progress | None = None
    ) -> list[JobResult | Failure]:
        results: dict[Job, JobResult | Failure] = {}
        if self.store is not None:
            results = {job: outcome for job in jobs if (outcome := self.store.get(job))}
        missing = [job for job in jobs if job not in results]
        self.reused += len(results)
        self.simulated += len(missing)
        report = on_progress or (lambda done, total: None)
        report(len(results), len(jobs))
        for job, result in self._simulate(missing) if missing else ():
            if self.store is not None and isinstance(result, JobResult):
                self.store.put(job, result)
            results[job] = result
            report(len(results), len(jobs))
        return [results[job] for job in jobs]

    def run_unstored(self, jobs: list[Job]) -> list[JobResult | Failure]:
        """For the details of runs that are done already, and so are not counted again."""
        results = dict(self._simulate(jobs)) if jobs else {}
        return [results[job] for job in jobs]

    def _simulate(self, jobs: list[Job]) -> Iterator[tuple[Job, JobResult | Failure]]:
        if self._elsewhere is None and self._scheduler is not None:
            self._elsewhere = dask = DaskWorkers(self._scheduler)
            waiting = "" if dask.threads else " Waiting for a worker to join."
            self._inform(f"Dask has {dask.threads} worker threads.{waiting}")
        # One job left over from a sweep may be the one that killed its worker.
        if self._elsewhere is None and (len(jobs) > 1 or (self._workers and self.reused)):
            workers = self._workers or self._useful_workers(jobs)
            if workers > 1:
                _compile_kernels(jobs[0])
                self._elsewhere = Processes(min(workers, 4 * len(jobs)), self._warn)
        if self._elsewhere is None:
            return ((job, attempt(job)) for job in jobs)
        return self._elsewhere.run(jobs)

    def _useful_workers(self, jobs: list[Job]) -> int:
        """A search comes in many small batches, so what has run so far counts too."""
        workloads = {id(job.scenario.workload): job.scenario.workload for job in jobs}
        tokens = {key: workload.simulated_tokens() for key, workload in workloads.items()}
        self._tokens += sum(tokens[id(job.scenario.workload)] for job in jobs)
        wanted = int(self._tokens / _TOKENS_TO_REPAY_A_WORKER)
        return min(wanted, usable_cores()) if wanted > 1 else 1


class Processes:
    def __init__(self, workers: int, warn: Callable[[str], None]) -> None:
        self._workers, self._warn = workers, warn
        self._pool: Any = None

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, JobResult | Failure]]:
        """A worker's death takes every running job with it, so those are tried again alone."""
        suspects = []
        for job, result in self._run(jobs, at_once=_JOBS_PER_WORKER * self._workers):
            if result is _DIED or result is _KILLED:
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
                elif isinstance(error, BrokenExecutor):
                    yield job, _KILLED if "SIGKILL" in str(error) else _DIED
                else:
                    yield job, Failure.of(error)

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


class DaskWorkers:
    """Each input is sent once, as a task, so the scheduler can give it to any later worker."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--scheduler needs Dask. In a checkout of dspark-sim, run `pip install '.[dask]'`."
            ) from None
        self._distributed, self._address = distributed, address
        self._exit = ExitStack()
        self._exit.enter_context(distributed.utils.silence_logging_cmgr(logging.CRITICAL))
        try:
            with warnings.catch_warnings(action="ignore"):  # of versions, which each job checks
                self._client = distributed.Client(
                    address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False
                )
        except (OSError, ValueError, TypeError) as error:
            self._exit.close()
            raise InputError(
                f"--scheduler {address}: no Dask scheduler answers there ({error}). "
                "Start one with `dask scheduler`, and give the address that it prints."
            ) from None
        self._exit.callback(self._client.close)
        self._fingerprints = Fingerprints()
        self._digests = cache(Dependency.digests)
        self._inputs: dict[str, Any] = {}  # futures of their bytes, by fingerprint

    @property
    def threads(self) -> int:
        with self._connected():
            return int(sum(self._client.nthreads().values()))

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, JobResult | Failure]]:
        with self._connected():
            futures = {self._submit(job): job for job in jobs}
            for future in self._distributed.as_completed(futures, loop=self._client.loop):
                yield futures.pop(future), self._result(future)

    def close(self) -> None:
        self._exit.close()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (OSError, CancelledError, self._distributed.client.ClosedClientError):
            raise InputError(
                f"--scheduler {self._address}: the connection was lost. Start the scheduler again, "
                "and repeat the command: runs that it has stored are not simulated again."
            ) from None

    def _result(self, future: Any) -> JobResult | Failure:
        try:
            result: JobResult | Failure = future.result()
        except self._distributed.KilledWorker:
            return _DIED
        except CancelledError:
            raise
        except Exception as error:  # a job's own errors come back as a Failure
            cause = f"{type(error).__name__}: {error}".strip().splitlines()[0]
            return Failure(
                f"Dask could not run it ({cause}). Install the same dspark-sim and Dask, and what "
                "the policy imports, on the scheduler and on every worker."
            )
        return result

    def _submit(self, job: Job) -> Any:
        needed = {}
        expected: dict[Dependency, dict[str, str]] = {}

        def set_aside(value: Any) -> str | None:
            expected.update((own, self._digests(own)) for own in dependencies_of(value))
            if not isinstance(value, INPUT_TYPES):
                return None
            key = self._fingerprints.of(value)
            if key not in self._inputs:
                with warnings.catch_warnings(action="ignore"):  # of a large task
                    self._inputs[key] = self._client.submit(bytes, pickle.dumps(value), pure=False)
            needed[key] = self._inputs[key]
            return key

        class Packer(cloudpickle.Pickler):  # type: ignore[misc]
            persistent_id = staticmethod(set_aside)

        try:
            Packer(packed := io.BytesIO()).dump(job)
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"--scheduler {self._address}: a policy cannot be sent to Dask ({error}). Give its "
                "class, so that each worker makes its own."
            ) from None
        # As bytes, so that a worker of another version says so before it meets unknown classes.
        contents = pickle.dumps(expected), packed.getvalue()
        return self._client.submit(
            _simulate_on_worker, code_version(), *contents, needed, pure=False
        )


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


def usable_cores() -> int:
    """Within the limits of any container."""
    import joblib  # slow to load, and a small run needs no pool

    return int(joblib.cpu_count())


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


def _compile_kernels(job: Job) -> None:
    """One tiny run before the pool starts, so that its workers find the kernels on disk."""
    tiny = Workload(concurrency=1, rate=None, input_tokens=1, output_tokens=1, requests=1)
    scenario = replace(job.scenario, workload=tiny, kv_tokens=None, replicas=1)
    attempt(Job(scenario, None, 0, 0, (None,)))


def _simulate_on_worker(
    code: str, expected: bytes, packed: bytes, inputs: dict[str, bytes]
) -> JobResult | Failure:
    if code != code_version():
        return Failure(
            "its Dask worker has another version of dspark-sim, numba, numpy, scipy or simpy. "
            "Install the same ones there."
        )
    for dependency, wanted in pickle.loads(expected).items():
        found = dependency.digests()
        for name in (name for name in wanted | found if found.get(name) != wanted.get(name)):
            fault = "has a different copy of" if name in found else "cannot find"
            return Failure(
                f"its Dask worker {fault} {name}, which the policy reads. Copy yours to every "
                "worker, or run without --scheduler."
            )
        if found and not dependency.is_data:  # the worker may have imported an earlier copy
            load_afresh(dependency.location, dependency.text)
    loaded = {key: pickle.loads(content) for key, content in inputs.items()}

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: str) -> Any:
            return loaded[key]

    return attempt(Unpacker(io.BytesIO(packed)).load())
