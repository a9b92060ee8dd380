"""Reads that fail with a clear message."""

import codecs
import contextlib
import gzip
import hashlib
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dspark_sim.errors import InputError

BLOCK_CHARACTERS = 2**23


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            if file.peek().startswith(b"version https://git-lfs"):
                cause = "is a Git LFS pointer, not the file itself. Run `git lfs pull`."
                raise InputError(f"{path}: {cause}")
            yield file
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path}: is not a whole gzip file ({error}). Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None


def read_bytes(path: Path) -> bytes:
    with open_bytes(path) as file:
        return file.read()


def read_text(path: Path) -> str:
    return "".join(text for _, text in text_blocks(path))


def text_blocks(path: Path) -> Iterator[tuple[int, str]]:
    """Runs of whole lines, each with the number of its first line and with `\\n` for line endings.

    The file is UTF-8, or UTF-16 with a byte-order mark, and may be gzipped.
    """
    with open_bytes(path) as raw:
        file: Any = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(b"\x1f\x8b") else raw
        is_utf16 = file.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        stream = io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig", "surrogateescape")
        line, text = 1, ""
        try:
            while text := stream.read(BLOCK_CHARACTERS) + stream.readline():
                text.encode()  # fails on bytes that could not be decoded
                yield line, text
                line += text.count("\n")
        except UnicodeError as error:
            line += text.count("\n", 0, error.start) if type(error) is UnicodeEncodeError else 0
            raise InputError(f"{path}, line {line}: is not UTF-8 text. Save it as UTF-8.") from None


def checked_unicode(text: str, place: str) -> str:
    """An escape in JSON or YAML can spell half a character, which nothing can write or tokenise."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        half = ascii(text[error.start])
        raise InputError(f"{place}: {half} is half a character. Complete or remove it.") from None
    return text


def sha256(path: Path) -> str:
    with open_bytes(path) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
