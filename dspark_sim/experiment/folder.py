"""The results folder. Only one that is empty, or holds nothing but earlier results, is written.

Its manifest is there only while the files that it lists are, all from one run. A save
that is interrupted leaves no manifest, and the next run rebuilds the files from the store.
"""

import json
import os
import platform
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from dspark_sim import __version__
from dspark_sim.errors import InputError
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.store import LIBRARIES, STORE, Store, is_store
from dspark_sim.files.disk import read_bytes
from dspark_sim.files.writing import (
    LOCK,
    PARTIAL_SUFFIX,
    is_partial,
    locked,
    remove_partials,
    write_errors,
    write_files,
)
from dspark_sim.limits import REQUEST_LOG

TOOL = "dspark-sim"
_MANIFEST = "manifest.json"
_COMMANDS = {"summary.csv": "run", "plan.csv": "plan", "tune.csv": "tune"}  # by what only it writes
_KEPT = re.compile(rf"earlier-({'|'.join(_COMMANDS.values())})(-\d+)?")
_DESKTOP_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}  # left by looking at a folder


def manifest_of(inputs: Inputs, resolved: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    """It holds no clock time, so that one seed gives the same bytes."""
    return {
        "version": 1,
        "tool": TOOL,
        "versions": {
            TOOL: __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in LIBRARIES},
        },
        "settings": inputs.settings.model_dump(mode="json"),
        "resolved": resolved,
        "inputs": [
            {
                "kind": file.kind,
                "name": file.name,
                "sha256": file.sha256,
                "provenance": file.content.provenance.model_dump(mode="json"),
            }
            for file in inputs.files.values()
        ],
        "policy_sources": inputs.script_digests,
        "warnings": warnings,
    }


@dataclass(frozen=True)
class ResultsFolder:
    path: Path
    store: Store
    warn: Callable[[str], None]

    def save(self, files: Mapping[str, bytes], manifest: dict[str, Any]) -> None:
        """Replaces all earlier results: an old figure must not stand beside new numbers."""
        names = {_MANIFEST, STORE, *files}
        earlier = _earlier_results(self.path)
        obsolete = sorted(earlier - names)
        for name in _COMMANDS.keys() & obsolete if _MANIFEST in earlier else ():
            self._keep(earlier, _COMMANDS[name])
        text = json.dumps(manifest | {"files": sorted(names)}, indent=2, ensure_ascii=False) + "\n"
        # A file's name may hold bytes that are not UTF-8, and these become JSON's own escapes.
        files = {**files, _MANIFEST: text.encode(errors="backslashreplace")}
        self.store.rewrite()
        write_files(self.path, files, obsolete)
        remove_partials(self.path)

    def _keep(self, names: set[str], command: str) -> None:
        """Another command's results are copied whole before any of them is replaced."""
        places = (self.path / f"earlier-{command}{f'-{n}' * (n > 1)}" for n in count(1))
        place = next(place for place in places if not os.path.lexists(place))
        in_order = [*sorted(names - {_MANIFEST}), _MANIFEST]
        write_files(place, {name: read_bytes(self.path / name, REQUEST_LOG) for name in in_order})
        self.warn(f"{self.path}: held the results of `{command}`, which are now in {place}.")


@contextmanager
def open_results_folder(path: Path, warn: Callable[[str], None]) -> Iterator[ResultsFolder]:
    """No other run can open it until the block ends."""
    with locked(path, warn):
        with write_errors(path):
            _earlier_results(path)
            if _listed_by_interrupted_saves(path):
                warn(f"{path}: is incomplete, as a run stopped while saving. This run replaces it.")
            else:
                remove_partials(path)
        yield ResultsFolder(path, Store(path, warn), warn)


def _earlier_results(folder: Path) -> set[str]:
    """Their names. Anything else in the folder is an error."""
    with write_errors(folder):
        present = [path for path in folder.iterdir() if not is_partial(path.name)]
    present = [path for path in present if not (_KEPT.fullmatch(path.name) and path.is_dir())]
    listed = _listed_in(folder / _MANIFEST) or _listed_by_interrupted_saves(folder)
    has_store = is_store(folder / STORE)
    earlier = {path.name for path in present if path.name in listed and path.is_file()}
    if has_store:  # all that an interrupted run leaves
        earlier.add(STORE)
    unknown = sorted({path.name for path in present} - earlier - _DESKTOP_FILES - {LOCK})
    if unknown and has_store and not listed:
        raise InputError(
            f"{folder / _MANIFEST}: is missing or damaged, so '{unknown[0]}' cannot be told from "
            f"a file of yours, and nothing was written. Move away all but {STORE}, which keeps "
            "what was simulated, or choose another --out."
        )
    if unknown:
        raise InputError(
            f"{folder}: holds '{unknown[0]}', which is not a result of {TOOL}, so nothing was "
            "written. Move it away, or choose a new or empty folder with --out."
        )
    return earlier


def _listed_by_interrupted_saves(folder: Path) -> set[str]:
    """The old and the new manifest stay hidden in the folder until a save has ended."""
    if os.path.lexists(folder / _MANIFEST):
        return set()
    return set().union(*map(_listed_in, folder.glob(f".{_MANIFEST}.*{PARTIAL_SUFFIX}")))


def _listed_in(manifest_path: Path) -> set[str]:
    """Empty unless it is a whole manifest, of files in its own folder."""
    try:
        manifest = json.loads(manifest_path.read_bytes()) if manifest_path.is_file() else {}
        names = set(manifest["files"])
        is_plain = all(Path(name).name == name and name.strip(".") for name in names)
        return names if manifest["tool"] == TOOL and _MANIFEST in names and is_plain else set()
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return set()
