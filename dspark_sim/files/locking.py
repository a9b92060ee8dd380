"""One writer to a folder. The lock is the kernel's, so it ends with its process."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path

from dspark_sim.errors import InputError
from dspark_sim.files.writing import worded_errors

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
