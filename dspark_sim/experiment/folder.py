"""The results folder. Only one that is empty, or holds nothing but earlier results, is written.

Its manifest is there only while the files that it lists are, all from one run.
"""

import json
import os
import platform
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from dspark_sim import __version__
from dspark_sim.errors import InputError
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.store import LIBRARIES, STORE, Store, is_store
from dspark_sim.files.writing import (
    LOCK,
    is_partial,
    locked,
    remove_partials,
    restore_interrupted,
    staged_versions,
    worded_errors,
    write_together,
)

TOOL = "dspark-sim"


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


_MANIFEST = "manifest.json"
_DESKTOP_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}  # left by looking at a folder


@dataclass(frozen=True)
class ResultsFolder:
    path: Path
    store: Store

    def save(self, files: Mapping[str, bytes], manifest: dict[str, Any]) -> None:
        """Replaces all earlier results: an old figure must not stand beside new numbers."""
        names = {_MANIFEST, STORE, *files}
        obsolete = sorted(_earlier_results(self.path) - names)
        text = json.dumps(manifest | {"files": sorted(names)}, indent=2, ensure_ascii=False) + "\n"
        # A file's name may hold bytes that are not UTF-8, and these become JSON's own escapes.
        files = {**files, _MANIFEST: text.encode(errors="backslashreplace")}
        self.store.tidy()
        write_together(
            {self.path / name: content for name, content in files.items()},
            [self.path / name for name in obsolete],
        )


@contextmanager
def open_results_folder(path: Path, warn: Callable[[str], None]) -> Iterator[ResultsFolder]:
    """No other run can open it until the block ends."""
    with locked(path, warn):
        with worded_errors(path):
            if _restore_earlier_results(path):
                warn(f"{path}: a run was killed while saving. The folder is as before that save.")
            _earlier_results(path)
            remove_partials(path)
        yield ResultsFolder(path, Store(path, warn))


def _restore_earlier_results(folder: Path) -> bool:
    """The manifest is staged last. If it is whole, and none is in place, renaming had begun."""
    if os.path.lexists(folder / _MANIFEST):
        return False
    for staged in staged_versions(folder / _MANIFEST):
        if names := _listed_in(staged):
            in_order = [*sorted(names - {STORE, _MANIFEST}), _MANIFEST]
            restore_interrupted(staged, [folder / name for name in in_order])
            return True
    return False


def _earlier_results(folder: Path) -> set[str]:
    """Their names. Anything else in the folder is an error."""
    with worded_errors(folder):
        present = [path for path in folder.iterdir() if not is_partial(path.name)]
    listed, has_store = _listed_in(folder / _MANIFEST), is_store(folder / STORE)
    earlier = {path.name for path in present if path.name in listed and path.is_file()}
    if has_store:  # all that an interrupted run leaves
        earlier.add(STORE)
    foreign = sorted({path.name for path in present} - earlier - _DESKTOP_FILES - {LOCK})
    if foreign and has_store and not listed:
        raise InputError(
            f"{folder / _MANIFEST}: is missing or damaged, so '{foreign[0]}' cannot be told from "
            f"a file of yours, and nothing was written. Move away all but {STORE}, which keeps "
            "what was simulated, or choose another --out."
        )
    if foreign:
        raise InputError(
            f"{folder}: holds '{foreign[0]}', which is not a result of {TOOL}, so nothing was "
            "written. Move it away, or choose a new or empty folder with --out."
        )
    return earlier


def _listed_in(manifest_path: Path) -> set[str]:
    """Empty unless it is a whole manifest, of files in its own folder."""
    try:
        manifest = json.loads(manifest_path.read_bytes()) if manifest_path.is_file() else {}
        names = set(manifest["files"])
        is_plain = all(Path(name).name == name and name.strip(".") for name in names)
        return names if manifest["tool"] == TOOL and _MANIFEST in names and is_plain else set()
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        return set()
