"""Reads that fail with a clear message, and that stop at a limit."""

import contextlib
import hashlib
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import webencodings
from xopen import xopen

from dspark_sim import limits
from dspark_sim.errors import InputError
from dspark_sim.limits import GB, MB, REQUEST_LOG, WHOLE_FILE, FileLimit

BLOCK_CHARACTERS = 2**23
_START_CHARACTERS = 100_000
_SAVE_IT = "Save it to a file, and give that."


def check_size(path: Path, size: int, limit: FileLimit, verb: str = "is") -> None:
    if size > limit.max_bytes:
        maximum = _in_units(limit.max_bytes)
        raise InputError(
            f"{path}: {verb} over the limit of {maximum} for {limit.kind}. {limit.fix}"
        )


def check_rows(path: Path, rows: int, limit: FileLimit) -> None:
    if limit.max_rows and rows > limit.max_rows:
        maximum = f"{limit.max_rows:,} rows"
        raise InputError(f"{path}: is over the limit of {maximum} for {limit.kind}. {limit.fix}")


def first_bytes(path: Path) -> bytes:
    """Enough to tell the format by. The file is then read again, so a pipe is refused."""
    with _open(path, None) as file:
        return file.read(512)


def first_text(path: Path) -> str:
    """As `first_bytes`."""
    with _open(path, None) as raw:
        return next(_decoded(path, raw, WHOLE_FILE, _START_CHARACTERS), (1, ""))[1]


def read_bytes(path: Path, limit: FileLimit = WHOLE_FILE) -> bytes:
    with _open(path, limit) as file:
        return file.read()


def read_text(path: Path, limit: FileLimit = WHOLE_FILE) -> str:
    return "".join(text for _, text in text_blocks(path, limit))


def text_blocks(path: Path, limit: FileLimit) -> Iterator[tuple[int, str]]:
    """Runs of text, each with the number of its first line and with `\\n` for line endings.

    They are whole lines if `limit` counts rows. The file is UTF-8, or UTF-16 with a byte-order
    mark, and may be compressed.
    """
    with _open(path, limit) as raw:
        yield from _decoded(path, raw, limit, BLOCK_CHARACTERS)


def sha256(path: Path) -> str:
    """Of a file that has been read, and so is within its own limit."""
    with _open(path, REQUEST_LOG) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextlib.contextmanager
def _open(path: Path, limit: FileLimit | None) -> Iterator[io.BufferedReader]:
    """Without a limit, only the start will be read."""
    try:
        is_pipe = path.exists() and not (path.is_file() or path.is_dir())
        if is_pipe and not limit:
            raise InputError(f"{path}: is a pipe or a device, but is read twice. {_SAVE_IT}")
        with path.open("rb") as opened:
            file: Any = opened
            file.raw.name = ""  # or xopen would trust a `.gz` that is left on an unpacked file
            if is_pipe and limit:
                file = _drained(path, file, limit)
            elif limit:
                check_size(path, path.stat().st_size, limit)
            if file.peek().startswith(b"version https://git-lfs"):
                cause = "is a Git LFS pointer, not the file itself. Run `git lfs pull`."
                raise InputError(f"{path}: {cause}")
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}. Check the path.") from None


def _drained(path: Path, pipe: io.BufferedReader, limit: FileLimit) -> io.BufferedReader:
    content: Any = io.BytesIO()
    while content.write(pipe.read(MB)):
        check_size(path, content.tell(), limit)
        check_size(path, content.tell(), FileLimit("a pipe", _SAVE_IT, limits.MAX_PIPE_BYTES))
    content.seek(0)
    return io.BufferedReader(content)


def _decoded(
    path: Path, raw: io.BufferedReader, limit: FileLimit, characters: int
) -> Iterator[tuple[int, str]]:
    line, text = 1, ""
    try:
        file: Any = xopen(raw, "rb", threads=0)
        _, encoding = webencodings.decode(file.peek(3)[:3], "utf-8")  # by the mark, never a guess
        with io.TextIOWrapper(file, encoding.name, "surrogateescape") as stream:
            text = stream.read(1).removeprefix("\ufeff")
            while text := text + stream.read(characters - len(text)):
                if limit.max_rows:
                    text += _rest_of_line(path, stream, line, text)
                _check_unpacked(path, raw.tell(), file.tell(), limit)
                text.encode()  # fails on bytes that could not be decoded
                yield line, text
                line, text = line + text.count("\n"), ""
                check_rows(path, line - 2, limit)  # less a header
    except UnicodeError as error:
        line += text.count("\n", 0, error.start) if type(error) is UnicodeEncodeError else 0
        raise InputError(f"{path}, line {line}: is not UTF-8 text. Save it as UTF-8.") from None
    except Exception as error:  # each of xopen's decompressors has error classes of its own
        if isinstance(error, InputError | MemoryError) or getattr(error, "errno", None):
            raise
        cause = f"is not a whole gzip, bzip2, xz or zstd file ({error})"
        raise InputError(f"{path}: {cause}. Copy it again.") from None


def _rest_of_line(path: Path, stream: io.TextIOBase, first_line: int, text: str) -> str:
    maximum = limits.MAX_LINE_CHARACTERS
    room = maximum - (len(text) - text.rfind("\n") - 1)
    rest = stream.readline(max(0, room) + 1)
    if len(rest.rstrip("\n")) > room:
        line = first_line + text.count("\n")
        raise InputError(
            f"{path}, line {line}: is over the limit of {maximum:,} characters for a line. Put one "
            "row on each line."
        )
    return rest


def _check_unpacked(path: Path, packed: int, unpacked: int, limit: FileLimit) -> None:
    check_size(path, unpacked, limit, "unpacks to")
    if unpacked > max(limits.FREE_GZIP_BYTES, limits.MAX_GZIP_RATIO * packed):
        raise InputError(
            f"{path}: unpacks to over the limit of {limits.MAX_GZIP_RATIO} times its size. If "
            "that is right, unpack it yourself."
        )


def _in_units(size: int) -> str:
    return f"{size / GB:g} GB" if size >= GB else f"{size / MB:g} MB"
