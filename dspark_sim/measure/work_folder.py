"""Folders that keep a long job's finished pieces, so that the same command can resume it."""

import contextlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dspark_sim.errors import InputError
from dspark_sim.files.json import read_object
from dspark_sim.files.writing import PARTIAL_SUFFIX, write_bytes

_SETTINGS_FILE = "settings.json"


def open_work_folder(folder: Path, settings: dict[str, Any]) -> None:
    """Start a work folder, or check that the one there was started with the same settings."""
    marker = folder / _SETTINGS_FILE
    content = json.dumps({"version": 1, **settings}, indent=2)
    if not marker.exists():
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise InputError(f"{folder}: holds something else. Move it, or choose another place.")
        write_bytes(marker, content.encode())
        return
    try:
        found = read_object(marker).data
    except InputError:
        raise InputError(f"{marker}: is damaged. Delete {folder} to start again.") from None
    if changed := [key for key, value in json.loads(content).items() if found.get(key) != value]:
        raise InputError(
            f"{marker}: this work was started with other settings ({', '.join(changed)}). "
            f"Repeat them to resume, or delete {folder} to start again."
        )


def remove_work_folder(folder: Path, patterns: Iterable[str]) -> None:
    """Anything in it that the job did not write stays, and the folder with it."""
    for pattern in (*patterns, f".*{PARTIAL_SUFFIX}", _SETTINGS_FILE):
        for path in folder.glob(pattern):
            path.unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()
