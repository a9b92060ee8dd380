"""Writes that never leave half a file."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from dspark_sim.errors import InputError

PARTIAL_SUFFIX = ".partial"


def write_bytes(path: Path, content: bytes) -> None:
    write_files(path.parent, {path.name: content})


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write every file aside, then move them all into place: a full disk replaces none."""
    partials = {name: folder / f".{name}.{os.getpid()}{PARTIAL_SUFFIX}" for name in files}
    name = ""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            partials[name].write_bytes(content)
        for name, partial in partials.items():
            partial.replace(folder / name)
    except OSError as error:
        raise InputError(
            f"{folder / name}: cannot be written: {error.strerror}. Choose another place."
        ) from None
    finally:
        for partial in partials.values():
            with contextlib.suppress(OSError):
                partial.unlink()
