"""Running jobs on a Dask cluster whose workers share no disk with this machine."""

import io
import pickle
import warnings
from collections.abc import Iterator
from typing import Any

import cloudpickle

from dspark_sim.errors import InputError
from dspark_sim.experiment.jobs import Failure, Job, JobResult, attempt
from dspark_sim.experiment.store import INPUT_TYPES, Fingerprints, code_version

_CONNECT_TIMEOUT_S = 15


class DaskWorkers:
    """Each input is sent once, as a task, so the scheduler can give it to any later worker."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise InputError(
                "--scheduler needs Dask. In a checkout of dspark-sim, run `pip install '.[dask]'`."
            ) from None
        self._distributed = distributed
        try:
            self._client = distributed.Client(
                address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False
            )
        except (OSError, ValueError, TypeError) as error:
            raise InputError(
                f"--scheduler {address}: no Dask scheduler answers there ({error}). "
                "Start one with `dask scheduler`, and give the address that it prints."
            ) from None
        self._fingerprints = Fingerprints()
        self._inputs: dict[str, Any] = {}  # futures of their bytes, by fingerprint

    @property
    def threads(self) -> int:
        return int(sum(self._client.nthreads().values()))

    def run(self, jobs: list[Job]) -> Iterator[tuple[Job, JobResult | Failure]]:
        futures = {self._submit(job): job for job in jobs}
        for future in self._distributed.as_completed(futures, loop=self._client.loop):
            try:
                result = future.result()
            except Exception as error:  # such as a job that has killed worker after worker
                result = Failure.of(error)
            yield futures.pop(future), result

    def close(self) -> None:
        self._client.close()

    def _submit(self, job: Job) -> Any:
        needed = {}

        def set_aside(value: Any) -> str | None:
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

        Packer(packed := io.BytesIO()).dump(job)
        return self._client.submit(_simulate, code_version(), packed.getvalue(), needed, pure=False)


def _simulate(code: str, packed: bytes, inputs: dict[str, bytes]) -> JobResult | Failure:
    if code != code_version():
        return Failure(
            "its Dask worker has another version of dspark-sim, numba, numpy, scipy or simpy. "
            "Install the same ones there."
        )
    loaded = {key: pickle.loads(content) for key, content in inputs.items()}

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, key: str) -> Any:
            return loaded[key]

    return attempt(Unpacker(io.BytesIO(packed)).load())
