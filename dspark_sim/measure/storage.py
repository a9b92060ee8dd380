"""Tensor files, and the work folders that let the same command resume a long job.

Tensors are stored as safetensors or as plain NumPy arrays, so reading them runs no code.
"""

import contextlib
import hashlib
import io
import json
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
from numpy.typing import NDArray
from torch import Tensor

from dspark_sim.errors import InputError
from dspark_sim.files.json import read_object
from dspark_sim.files.writing import PARTIAL_SUFFIX, write_bytes

Arrays = dict[str, NDArray[Any]]

_SETTINGS_FILE = "settings.json"


def digest(prompts: object) -> str:
    """Stands for the prompts in a work folder's settings."""
    return hashlib.sha256(ascii(prompts).encode()).hexdigest()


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


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(packed, metadata={"format": "pt"})


def save_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    write_bytes(path, tensor_bytes(tensors))


def load_tensors(path: Path, fix: str) -> dict[str, Tensor]:
    """The file is mapped, not read, so it may be larger than memory."""
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: is truncated or damaged ({error}). {fix}") from None


def save_arrays(path: Path, arrays: Arrays) -> None:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    write_bytes(path, buffer.getvalue())


def load_arrays(path: Path) -> Arrays:
    try:
        with np.load(path, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        raise InputError(f"{path}: is damaged. Delete it, and it is recorded again.") from None
