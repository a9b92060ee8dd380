"""Reads that fail with a clear message, and writes that never leave half a file."""

import codecs
import contextlib
import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

from dspark_sim.errors import InputError

PARTIAL_SUFFIX = ".partial"


def read_bytes(path: Path) -> bytes:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: is a Git LFS pointer, not the file itself. Run `git lfs pull`.")
    return content


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with a byte-order mark, with every line ending turned into `\\n`."""
    content = read_bytes(path)
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: is not UTF-8 text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def checked_unicode(text: str, place: str) -> str:
    """An escape in JSON or YAML can spell half a character, which nothing can write or tokenise."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        half = ascii(text[error.start])
        raise InputError(f"{place}: {half} is half a character. Complete or remove it.") from None
    return text


def sha256(path: Path) -> str:
    return hashlib.sha256(read_bytes(path)).hexdigest()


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
