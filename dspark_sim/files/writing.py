"""Writes that never leave half a file, and one writer to a folder.

New content is staged under a hidden name beside its place, and then renamed.
"""

import contextlib
import errno
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import takewhile
from pathlib import Path
from typing import TextIO

from dspark_sim.errors import InputError

LOCK = ".dspark-sim.lock"
PARTIAL_SUFFIX = ".partial"
_PARTIAL = re.compile(r"\..+\.[0-9a-f]+(-old)?\.partial", re.DOTALL)
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP)


def write_bytes(path: Path, content: bytes) -> None:
    """A link is followed. A pipe or a device is written to, and never replaced."""
    with write_errors(path):
        if own := _own_output(path):
            own.flush()
            with open(own.fileno(), "wb", closefd=False) as stream:
                stream.write(content)
        elif is_written_through(path):
            path.write_bytes(content)
        else:
            target = Path(os.path.realpath(path)) if path.is_symlink() else path
            with contextlib.ExitStack() as cleanup:
                _stage(target, content, cleanup).replace(target)


def write_files(folder: Path, files: Mapping[str, bytes], obsolete: Iterable[str] = ()) -> None:
    """Write `files` and remove `obsolete`. Nothing changes until all new content is on the disk.

    The old files all leave before a new one comes. The last of `files` leaves first and comes
    last, so it stands only beside a whole set. Meanwhile both of its versions are hidden files,
    which an interruption leaves behind.
    """
    staged = {}
    with contextlib.ExitStack() as cleanup:
        for name, content in files.items():
            with write_errors(folder / name):
                staged[name] = _stage(folder / name, content, cleanup)
        cleanup.pop_all()
    *others, last = files
    old = _partial_path(folder / last, "-old")
    with write_errors(folder / last, outcome="The files beside it are incomplete."):
        with contextlib.suppress(FileNotFoundError):
            (folder / last).replace(old)
        for name in (*obsolete, *others):
            (folder / name).unlink(missing_ok=True)
        for name in files:
            staged[name].replace(folder / name)
    _remove(old)


def is_partial(name: str) -> bool:
    return bool(_PARTIAL.fullmatch(name))


def remove_partials(folder: Path) -> None:
    """For a caller that knows itself to be the folder's only writer."""
    for path in folder.iterdir():
        if is_partial(path.name):
            _remove(path)


def is_written_through(path: Path) -> bool:
    """A pipe, a device or this process's own output: writing to it replaces nothing."""
    is_stream = path.exists() and not (path.is_file() or path.is_dir())
    return is_stream or _own_output(path) is not None


def check_writable(path: Path) -> None:
    """Refuse, before any long work, a file that plainly cannot be written."""
    with write_errors(path):
        if is_written_through(path):
            return
        _refuse_folder(path)
        parent = next(p for p in Path(os.path.realpath(path)).parents if os.path.lexists(p))
        if not parent.is_dir():
            raise OSError(errno.ENOTDIR, os.strerror(errno.ENOTDIR))
        if not os.access(parent, os.W_OK | os.X_OK):
            raise OSError(errno.EACCES, "Its folder is read-only")


@contextlib.contextmanager
def write_errors(
    path: Path, instead: str = "another place", outcome: str = "What was there is kept."
) -> Iterator[None]:
    """Turns an `OSError` into a message for the user."""
    try:
        yield
    except OSError as error:
        cause = error.strerror
        if isinstance(error, FileExistsError | NotADirectoryError):
            cause = "A file stands where a folder must be"
        fix = "Make room and run again, or choose" if error.errno in _NO_ROOM else "Choose"
        message = f"{path}: cannot be written: {cause}. {outcome} {fix} {instead}."
        raise InputError(message) from None


@contextlib.contextmanager
def locked(folder: Path, warn: Callable[[str], None]) -> Iterator[None]:
    """Makes the folder if need be, and removes it again if nothing is written to it."""
    from filelock import FileLock, Timeout  # slow to load

    with contextlib.ExitStack() as held:
        missing = takewhile(lambda path: not os.path.lexists(path), [folder, *folder.parents])
        for path in reversed(list(missing)):
            held.callback(_remove, path, Path.rmdir)
        with write_errors(folder, "another place with --out"):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                held.enter_context(FileLock(folder / LOCK, timeout=0.1))
            except Timeout:
                raise InputError(
                    f"{folder}: another dspark-sim is writing here, so nothing was done. Wait for "
                    "it to end, or choose another --out."
                ) from None
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                warn(f"{folder}: cannot be locked ({error}). Let no other run write there.")
        held.callback(_remove, folder / LOCK)  # while it is held, or a rival's could be removed
        yield


def _stage(path: Path, content: bytes, cleanup: contextlib.ExitStack) -> Path:
    _refuse_folder(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = _partial_path(path)
    cleanup.callback(_remove, staged)
    with staged.open("xb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())  # some disks admit only now that they are full
    return staged


def _partial_path(path: Path, mark: str = "") -> Path:
    """The name is cut, so that the whole fits in 255 bytes."""
    return path.parent / f".{path.name:.50}.{os.urandom(4).hex()}{mark}{PARTIAL_SUFFIX}"


def _own_output(path: Path) -> TextIO | None:
    """`/dev/stdout` links to whatever the shell opened, which may be a log with more in it."""
    for stream in (sys.__stdout__, sys.__stderr__) if path.is_symlink() else ():
        with contextlib.suppress(OSError, ValueError):
            if stream and os.path.samestat(path.stat(), os.fstat(stream.fileno())):
                return stream
    return None


def _refuse_folder(path: Path) -> None:
    if path.is_dir():
        raise OSError(errno.EISDIR, "It is a folder")


def _remove(path: Path, remove: Callable[[Path], None] = Path.unlink) -> None:
    with contextlib.suppress(OSError):
        remove(path)
