"""The results folder. Only one that is empty, or holds nothing but earlier results, is written."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dspark_sim.errors import InputError
from dspark_sim.experiment.manifest import TOOL
from dspark_sim.experiment.store import STORE, Store, is_store
from dspark_sim.files.writing import PARTIAL_SUFFIX, write_files

_MANIFEST = "manifest.json"
_DESKTOP_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}  # left by looking at a folder


def check_folder(folder: Path) -> set[str]:
    """The names of the earlier results in `folder`. Anything else in it is an error."""
    if not os.path.lexists(folder):
        parent = next(path for path in folder.absolute().parents if os.path.lexists(path))
        _check_writable(parent)
        return set()
    _check_writable(folder)
    names = {path.name for path in folder.iterdir()} - _DESKTOP_FILES
    partials = {name for name in names if name.startswith(".") and name.endswith(PARTIAL_SUFFIX)}
    earlier = {name for name in _listed_in_manifest(folder) & names if (folder / name).is_file()}
    if is_store(folder / STORE):  # all that an interrupted run leaves
        earlier.add(STORE)
    if foreign := sorted(names - partials - earlier):
        raise InputError(
            f"{folder}: holds '{foreign[0]}', which is not a result of {TOOL}, so nothing was "
            "written. Choose a new or empty folder with --out."
        )
    return earlier


def save_results(
    folder: Path, files: Mapping[str, bytes], manifest: dict[str, Any], store: Store | None
) -> None:
    earlier = check_folder(folder)
    if store is not None:
        files = {**files, STORE: store.tidy_bytes()}
    manifest = manifest | {"files": sorted([_MANIFEST, *files])}
    manifest_bytes = (json.dumps(manifest, indent=2, ensure_ascii=False) + "\n").encode()
    write_files(folder, {_MANIFEST: manifest_bytes, **files})
    for stale in earlier - {_MANIFEST, *files}:  # an old figure must not stand beside new numbers
        (folder / stale).unlink(missing_ok=True)


def _check_writable(folder: Path) -> None:
    if not (folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK)):
        raise InputError(f"{folder}: is not a folder that can be written. Choose another --out.")


def _listed_in_manifest(folder: Path) -> set[str]:
    try:
        manifest = json.loads((folder / _MANIFEST).read_bytes())
        return set(manifest["files"]) if manifest["tool"] == TOOL else set()
    except (OSError, ValueError, KeyError, TypeError):
        return set()
