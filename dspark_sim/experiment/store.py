"""Finished jobs, kept in the results folder so that no run does one twice.

The file is a header and then a line for each job, appended as it finishes. A line that fails its
checksum, as one cut short by a kill does, is simulated again.
"""

import dataclasses
import hashlib
import inspect
import json
import os
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pydantic import BaseModel

from dspark_sim.errors import InputError
from dspark_sim.experiment.jobs import Job, JobResult
from dspark_sim.experiment.user_code import Factory, files_in, is_users
from dspark_sim.files.disk import read_bytes, sha256
from dspark_sim.files.writing import write_bytes, write_errors
from dspark_sim.metrics.shortfall import Shortfall
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.pool import StepSizes
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.log import RequestLog

STORE = "points.jsonl"
_HEADER = b'{"tool": "dspark-sim", "version": 1}'
_BYTES_TO_RECOGNISE = 2**16
LIBRARIES = ("numba", "numpy", "scipy", "simpy")
INPUT_TYPES = (Trace, Profile, RequestLog)  # large, and shared by many jobs
_PACKAGE = Path(__file__).parents[1]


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
        files = map(self._of_file, files_in(value.params)) if isinstance(value, Factory) else ()
        return _digest(*map(_source, type(value).__mro__[:-1]), self.of(_state(value)), *files)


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


def is_store(path: Path) -> bool:
    """By its header or, if that is damaged, by a line that passes its checksum."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            start = file.read(_BYTES_TO_RECOGNISE)
    except OSError:
        return False
    return start.startswith(_HEADER) or any(map(_checked_entry, start.split(b"\n")))


class Store:
    """The caller holds the folder's lock."""

    def __init__(self, folder: Path, warn: Callable[[str], None]) -> None:
        self._path, self._warn = folder / STORE, warn
        self._fingerprints = Fingerprints()
        self._keys: WeakKeyDictionary[Job, str] = WeakKeyDictionary()
        self._lines: dict[str, bytes] = {}
        self._has_warned_of_policies = False
        self._can_append = False  # the file has a header, and no damage for a new line to join
        if self._path.exists():
            self._load()

    def get(self, job: Job) -> JobResult | None:
        line = self._lines.get(self._key(job) or "")
        if line is None or job.records or job.timeline or job.digest:
            return None
        factory = getattr(job.scenario.policy, "factory", None)
        if factory and is_users(factory) and not self._has_warned_of_policies:
            self._has_warned_of_policies = True
            self._warn(
                f"{self._path}: stored runs of a policy in Python were reused. Its source and the "
                "files that its `params` name are unchanged, but nothing else that it reads was "
                "checked. If any of that has changed, delete this file and run again."
            )
        return _outcome(json.loads(line)["outcome"])

    def put(self, job: Job, outcome: JobResult) -> None:
        if (key := self._key(job)) is None:
            return
        stored = {f.name: getattr(outcome, f.name) for f in fields(outcome) if not f.metadata}
        self._lines[key] = _line(key, code_version(), stored)
        if self._can_append and self._path.exists():
            self._append(self._lines[key] + b"\n")
        else:
            self.rewrite()

    def rewrite(self) -> None:
        """Write the file in an order that does not depend on who finished first."""
        write_bytes(self._path, b"\n".join([_HEADER, *sorted(self._lines.values()), b""]))
        self._can_append = True

    def _append(self, line: bytes) -> None:
        with write_errors(self._path):
            size = self._path.stat().st_size
            try:
                with self._path.open("ab") as file:
                    file.write(line)
            except OSError:
                os.truncate(self._path, size)
                raise

    def _load(self) -> None:
        damaged = outdated = 0
        for line in read_bytes(self._path).replace(b"\r\n", b"\n").split(b"\n"):
            if line in (_HEADER, b""):
                continue
            if (entry := _checked_entry(line)) is None:
                damaged += 1
            elif entry["code"] != code_version():
                outdated += 1
            else:
                self._lines[entry["key"]] = line
        for count, cause in (
            (damaged, "damaged or cut short"),
            (outdated, "from another version of dspark-sim or of its libraries"),
        ):
            if count:
                lines = "1 line is" if count == 1 else f"{count:,} lines are"
                self._warn(
                    f"{self._path}: {lines} {cause}, and will be dropped. What is needed is "
                    "simulated again."
                )

    def _key(self, job: Job) -> str | None:
        try:
            if job not in self._keys:
                self._keys[job] = self._fingerprints.of(job)
            return self._keys[job]
        except (UnknownSourceError, RecursionError):
            return None


def _outcome(stored: Any) -> JobResult:
    stored["step_sizes"] = [StepSizes(*own) for own in stored["step_sizes"]]
    stored["shortfalls"] = [Shortfall.of_lists(own) for own in stored["shortfalls"]]
    return JobResult(**stored)


def _checked_entry(line: bytes) -> dict[str, Any] | None:
    try:
        entry: dict[str, Any] = json.loads(line)
        return entry if line == _line(entry["key"], entry["code"], entry["outcome"]) else None
    except (ValueError, KeyError, TypeError, RecursionError):
        return None


def _line(key: str, code: str, outcome: object) -> bytes:
    entry = {"key": key, "code": code, "outcome": outcome}
    return json.dumps(entry | {"crc32": zlib.crc32(json.dumps(entry).encode())}).encode()
