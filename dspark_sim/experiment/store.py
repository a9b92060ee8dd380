"""Finished jobs, kept in the results folder so that no run does one twice.

The file is a header and then a line for each job, appended as it finishes. A line that fails its
checksum, as one cut short by a kill does, is simulated again.
"""

import json
import zlib
from dataclasses import fields
from pathlib import Path

from dspark_sim.errors import InputError
from dspark_sim.experiment.fingerprint import Fingerprints, UnknownSourceError, code_version
from dspark_sim.experiment.jobs import Job, Outcome
from dspark_sim.files.writing import write_bytes
from dspark_sim.sim.pool import StepSizes

STORE = "points.jsonl"
_HEADER = b'{"tool": "dspark-sim", "version": 1}'


def is_store(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_HEADER)) == _HEADER
    except OSError:
        return False


class Store:
    def __init__(self, folder: Path) -> None:
        self._path = folder / STORE
        self._fingerprints = Fingerprints()
        self._lines: dict[str, bytes] = {}
        for line in self._path.read_bytes().split(b"\n")[1:] if is_store(self._path) else ():
            try:
                entry = json.loads(line)
                if entry["code"] == code_version() and line == _line(
                    entry["key"], entry["outcome"]
                ):
                    self._lines[entry["key"]] = line
            except (ValueError, KeyError, TypeError, RecursionError):
                continue

    def get(self, job: Job) -> Outcome | None:
        line = self._lines.get(self._key(job) or "")
        if line is None or job.records or job.timeline:
            return None
        stored = json.loads(line)["outcome"]
        return Outcome(**stored | {"step_sizes": [StepSizes(*s) for s in stored["step_sizes"]]})

    def put(self, job: Job, outcome: Outcome) -> None:
        if (key := self._key(job)) is None:
            return
        stored = {f.name: getattr(outcome, f.name) for f in fields(outcome) if not f.metadata}
        self._lines[key] = _line(key, stored)
        if not is_store(self._path):
            write_bytes(self._path, _HEADER)
        try:
            with self._path.open("ab") as file:
                file.write(b"\n" + self._lines[key])
        except OSError as error:
            cause = f"cannot be written: {error.strerror}. Make room, and run again."
            raise InputError(f"{self._path}: {cause}") from None

    def tidy_bytes(self) -> bytes:
        """The file in an order that does not depend on who finished first."""
        return b"\n".join([_HEADER, *sorted(self._lines.values()), b""])

    def _key(self, job: Job) -> str | None:
        try:
            return self._fingerprints.of(job)
        except (UnknownSourceError, RecursionError):
            return None


def _line(key: str, outcome: object) -> bytes:
    entry = {"key": key, "code": code_version(), "outcome": outcome}
    return json.dumps(entry | {"crc32": zlib.crc32(json.dumps(entry).encode())}).encode()
