"""Keys that change whenever anything changes that could change a result."""

import dataclasses
import hashlib
import inspect
import os
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel

from dspark_sim.errors import InputError
from dspark_sim.experiment.settings.scripts import Factory
from dspark_sim.files.disk import sha256
from dspark_sim.profiles.profile import Profile
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.log import RequestLog

LIBRARIES = ("numba", "numpy", "scipy", "simpy")
INPUT_TYPES = (Trace, Profile, RequestLog)  # large, and shared by many jobs
_PACKAGE = Path(__file__).parents[2]


class UnknownSourceError(Exception):
    """A value holds code whose source cannot be read, so no key can stand for it."""


@cache
def code_version() -> str:
    """Of this package's source, and of the libraries that compute results."""
    sources = [path.read_bytes().replace(b"\r\n", b"\n") for path in sorted(_PACKAGE.rglob("*.py"))]
    return _digest(*sources, *map(version, LIBRARIES))


class Fingerprints:
    """Digests by content. An input is read once, however many jobs share it."""

    def __init__(self) -> None:
        self._inputs: dict[int, tuple[Any, str]] = {}  # holding the object keeps its id its own
        self._of_file = cache(_file_digest)

    def of(self, value: Any) -> str:
        if not isinstance(value, INPUT_TYPES):
            return self._of_content(value)
        if id(value) not in self._inputs:
            self._inputs[id(value)] = value, self._of_content(value)
        return self._inputs[id(value)][1]

    def _of_content(self, value: Any) -> str:
        if value is None or isinstance(value, str | bytes | int | float | np.generic):
            return _digest(repr(value))
        if isinstance(value, np.ndarray):
            return _digest(f"{value.dtype}{value.shape}", np.ascontiguousarray(value).data)
        if isinstance(value, Mapping):
            return _digest("mapping", *map(self.of, value.items()))
        if isinstance(value, list | tuple):
            return _digest("sequence", *map(self.of, value))
        if inspect.isfunction(value):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            return _digest(_source(value), self.of([value.__defaults__, cells]))
        files = map(self._of_file, _files_in(value.params)) if isinstance(value, Factory) else ()
        return _digest(*map(_source, type(value).__mro__[:-1]), self.of(_state(value)), *files)


def _files_in(params: Any) -> Iterator[str]:
    """A policy's parameter that names a file, from the current folder, may be read by it."""
    if isinstance(params, Mapping | list | tuple):
        for item in params.values() if isinstance(params, Mapping) else params:
            yield from _files_in(item)
    elif isinstance(params, str) and os.path.isfile(params):  # noqa: PTH113 (it never raises)
        yield params


def _file_digest(name: str) -> str:
    try:
        return sha256(Path(name))
    except InputError:
        raise UnknownSourceError from None


def _state(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value):
        fields = [field for field in dataclasses.fields(value) if not field.metadata.get("detail")]
        return {field.name: getattr(value, field.name) for field in fields}
    if isinstance(value, BaseModel):
        return dict(value)
    if not hasattr(value, "__dict__"):
        raise UnknownSourceError
    return dict(vars(value))


def _source(definition: Any) -> str:
    """Code from outside this package, such as a user's policy, counts with its whole module."""
    name = f"{definition.__module__}.{definition.__qualname__}"
    if name.startswith(("dspark_sim.", "pydantic.", "typing.", "abc.")):
        return name
    try:
        path = Path(inspect.getfile(definition))
        return _digest(name, inspect.getsource(definition), path.read_bytes())
    except (OSError, TypeError):
        raise UnknownSourceError from None


def _digest(*parts: Any) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(hashlib.sha256(part.encode() if isinstance(part, str) else part).digest())
    return digest.hexdigest()[:32]


code_version()  # now, while the files on disk are the code that was loaded
