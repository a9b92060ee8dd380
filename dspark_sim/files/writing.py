"""Writes that never leave half a file, and one writer to a folder.

New content is staged under a hidden name beside its place, and then renamed.
"""

import contextlib
import errno
import os
import re
import sys
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TextIO

from dspark_sim.errors import InputError

PARTIAL_SUFFIX = ".partial"
_HIDDEN = re.compile(r"\.(?P<name>.+)\.(?P<token>[0-9a-f]+)(?P<old>-old)?\.partial", re.DOTALL)
_LONGEST_NAME_BYTES = 200  # that leaves room for the rest of a hidden name
_STALE_S = 600  # no live writer leaves a hidden file alone for this long
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def write_bytes(path: Path, content: bytes) -> None:
    """A link is followed. A pipe or a device is written to, and never replaced."""
    with worded_errors(path):
        if own := _own_output(path):
            own.flush()
            with open(own.fileno(), "wb", closefd=False) as stream:
                stream.write(content)
        elif _is_stream(path):
            path.write_bytes(content)
        else:
            write_together({Path(os.path.realpath(path)) if path.is_symlink() else path: content})


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    write_together({folder / name: content for name, content in files.items()})


def write_together(files: Mapping[Path, bytes], obsolete: Sequence[Path] = ()) -> None:
    """Write all of `files` and remove `obsolete`, or after an error change nothing.

    The old files all leave before a new one comes. The last of `files` leaves first and comes
    last, so even after a kill it stands only beside a whole set.
    """
    swap, paths = _Swap(os.urandom(4).hex()), [*obsolete, *files]
    displaced = paths if len(paths) > 1 else []  # a single rename needs no undoing
    staged = [swap.new(path) for path in reversed(list(files))]
    try:
        for path, content in files.items():
            with worded_errors(path):
                _stage(path, swap.new(path), content)
    except BaseException:
        _remove(staged)
        raise
    try:
        for path in reversed(displaced):
            with worded_errors(path), contextlib.suppress(FileNotFoundError):
                path.replace(swap.old(path))
        for path in files:
            with worded_errors(path):
                swap.new(path).replace(path)
    except BaseException:
        with contextlib.suppress(OSError):  # then both sets stay, for `restore_interrupted`
            swap.undo(list(files) if displaced else [], displaced)
            _remove(staged)
        raise
    _remove(map(swap.old, displaced))


def staged_versions(path: Path) -> list[Path]:
    """The files that a killed writer meant to put at `path`."""
    return [
        file for file, name in _hidden(path.parent) if name["name"] == path.name and not name["old"]
    ]


def restore_interrupted(staged_last: Path, files: Sequence[Path]) -> None:
    """Undo the killed `write_together` of `files`, of which `staged_last` is the last, staged."""
    hidden = dict(_hidden(staged_last.parent))
    swap = _Swap(hidden[staged_last]["token"])
    own = [file.with_name(n["name"]) for file, n in hidden.items() if n["token"] == swap.token]
    with worded_errors(staged_last.parent):
        swap.undo(files, [*(path for path in own if path not in files), *files])
        staged_last.unlink()


def remove_partials(folder: Path) -> None:
    """For a caller that knows itself to be the folder's only writer."""
    _remove(file for file, _ in _hidden(folder))


def is_partial(name: str) -> bool:
    return bool(_HIDDEN.fullmatch(name))


def is_written_through(path: Path) -> bool:
    """A pipe, a device or this process's own output: writing to it replaces nothing."""
    return _is_stream(path) or _own_output(path) is not None


def check_writable(path: Path) -> None:
    """Refuse, before any long work, a file that plainly cannot be written."""
    with worded_errors(path):
        if is_written_through(path):
            return
        _refuse_folder(path)
        parent = next(p for p in Path(os.path.realpath(path)).parents if os.path.lexists(p))
        if not parent.is_dir():
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        if not os.access(parent, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, "Its folder is read-only")


@contextlib.contextmanager
def worded_errors(path: Path, instead: str = "another place") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = error.strerror
        if isinstance(error, FileExistsError | NotADirectoryError):
            cause = "A file stands where a folder must be"
        fix = "Make room and run again, or choose" if error.errno in _NO_ROOM else "Choose"
        raise InputError(
            f"{path}: cannot be written: {cause}. What was there is kept. {fix} {instead}."
        ) from None


@dataclass(frozen=True)
class _Swap:
    """The hidden names of one write."""

    token: str

    def new(self, path: Path) -> Path:
        return path.parent / f".{_short_name(path)}.{self.token}{PARTIAL_SUFFIX}"

    def old(self, path: Path) -> Path:
        return path.parent / f".{_short_name(path)}.{self.token}-old{PARTIAL_SUFFIX}"

    def undo(self, written: Sequence[Path], displaced: Sequence[Path]) -> None:
        """Every rename, backwards. It may be interrupted, and called again."""
        for path in reversed(written):
            if not self.new(path).exists() and path.exists():
                path.replace(self.new(path))
        for path in displaced:
            if os.path.lexists(self.old(path)):
                self.old(path).replace(path)


def _stage(path: Path, staged: Path, content: bytes) -> None:
    _refuse_folder(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        own = (file for file, name in _hidden(path.parent) if name["name"] == _short_name(path))
        _remove(file for file in own if time.time() - file.lstat().st_ctime > _STALE_S)
    with staged.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # some disks admit only now that they are full


def _hidden(folder: Path) -> list[tuple[Path, re.Match[str]]]:
    names = filter(None, map(_HIDDEN.fullmatch, os.listdir(folder)))  # noqa: PTH208 (far faster)
    return [(folder / name.string, name) for name in names]


def _short_name(path: Path) -> str:
    name = os.fsencode(path.name)
    return path.name if len(name) <= _LONGEST_NAME_BYTES else f"{zlib.crc32(name):x}"


def _own_output(path: Path) -> TextIO | None:
    """`/dev/stdout` links to whatever the shell opened, which may be a log with more in it."""
    for stream in (sys.__stdout__, sys.__stderr__) if path.is_symlink() else ():
        with contextlib.suppress(OSError, ValueError):
            if stream and os.path.samestat(path.stat(), os.fstat(stream.fileno())):
                return stream
    return None


def _is_stream(path: Path) -> bool:
    return path.exists() and not (path.is_file() or path.is_dir())


def _refuse_folder(path: Path) -> None:
    if path.is_dir():
        raise OSError(errno.EISDIR, "It is a folder")


def _remove(paths: Iterable[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()


LOCK = ".dspark-sim.lock"


@contextlib.contextmanager
def locked(folder: Path, warn: Callable[[str], None]) -> Iterator[None]:
    """Makes the folder if need be, and removes it again if nothing is written to it."""
    made = list(takewhile(lambda path: not os.path.lexists(path), [folder, *folder.parents]))
    try:
        with worded_errors(folder, "another place with --out"):
            descriptor = _acquire(folder, warn)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if _is_current(descriptor, folder / LOCK):
                    (folder / LOCK).unlink()
            os.close(descriptor)
    finally:
        with contextlib.suppress(OSError):
            for path in made:
                path.rmdir()


def _acquire(folder: Path, warn: Callable[[str], None]) -> int:
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            _lock(descriptor)
        except BlockingIOError:
            os.close(descriptor)
            raise InputError(
                f"{folder}: another dspark-sim is writing here, so nothing was done. Wait for it "
                "to end, or choose another --out."
            ) from None
        except OSError as error:
            warn(f"{folder}: cannot be locked ({error}). Let no other run write there meanwhile.")
        if _is_current(descriptor, folder / LOCK):
            return descriptor
        os.close(descriptor)  # its last holder removed it after we had opened it


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        raise OSError("Windows has no flock")
    import fcntl

    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def _is_current(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
