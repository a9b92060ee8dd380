"""Keeping compiled kernels between runs, and sharing them among processes.

Numba's own cache misses a changed callee in another file, fails on a full disk or a damaged file,
ignores a read-only folder, and imports the whole compiler before it loads anything.
"""

import atexit
import contextlib
import hashlib
import logging
import os
import pickle
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult

_SPARE_FOLDER = "DSPARK_SIM_SPARE_KERNELS"  # a run's workers inherit this variable
_LONGEST_WAIT_S = 90  # for a compiling process, which may have been suspended
_DIGEST_BYTES = hashlib.sha256().digest_size
_hopeless_locks: set[Path] = set()  # so that a process waits in vain only once


class KernelCache(NullCache):  # type: ignore[misc]
    """One file for each signature and kind of CPU: a digest, and then the compiled function."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"

    def holds(self, signature: Any, context: Any) -> bool:
        return self._read(signature, context) is not None

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (content := self._read(signature, context)) is None:
            return None
        return CompileResult._rebuild(context, *pickle.loads(content))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._file_name(signature, compiled.target_context)
        content = serialize.dumps(compiled._reduce())
        _in_a_writable_folder(lambda folder: _write(folder / name, content))

    def _read(self, signature: Any, context: Any) -> bytes | None:
        for folder in filter(None, (str(_lasting_folder()), os.environ.get(_SPARE_FOLDER))):
            with contextlib.suppress(OSError):
                stored = Path(folder, self._file_name(signature, context)).read_bytes()
                digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
                if digest == hashlib.sha256(content).digest():
                    return content
        return None

    def _file_name(self, signature: Any, context: Any) -> str:
        key = f"{_source_digest()} {signature} {context.codegen().magic_tuple()}"
        return f"{self._name}.{hashlib.sha256(key.encode()).hexdigest()[:16]}"


@contextlib.contextmanager
def one_process_at_a_time() -> Iterator[None]:
    """Where no lock can be had, the block runs without one."""
    with contextlib.ExitStack() as held:
        _in_a_writable_folder(lambda folder: _lock(folder / "compiling.lock", held))
        yield


def _lock(path: Path, held: contextlib.ExitStack) -> None:
    from filelock import FileLock  # slow to load, and only compiling needs it

    if path in _hopeless_locks:
        return
    try:
        held.enter_context(FileLock(path, _LONGEST_WAIT_S, is_singleton=True))
    except (TimeoutError, NotImplementedError):
        _hopeless_locks.add(path)


def _in_a_writable_folder(write: Callable[[Path], None]) -> None:
    try:
        _lasting_folder().mkdir(parents=True, exist_ok=True)
        write(_lasting_folder())
    except OSError as error:
        with contextlib.suppress(OSError):
            write(_spare_folder(error.strerror))


def _write(path: Path, content: bytes) -> None:
    """A reader that meets a part of it finds the digest wrong."""
    try:
        path.write_bytes(hashlib.sha256(content).digest() + content)
    except OSError:
        path.unlink(missing_ok=True)
        raise


@cache
def _lasting_folder() -> Path:
    root = numba.config.CACHE_DIR or os.environ.get("XDG_CACHE_HOME")
    return Path(root or os.path.expanduser("~/.cache")) / "dspark-sim" / _source_digest()  # noqa: PTH111


@cache
def _spare_folder(cause: str | None) -> Path:
    """Private to this run and its workers, and removed when it ends."""
    if _SPARE_FOLDER not in os.environ:
        logging.getLogger(__name__).warning(
            f"warning: {_lasting_folder()}: cannot keep the compiled simulator here ({cause}), so "
            "every run compiles it. Set NUMBA_CACHE_DIR to a writable folder."
        )
        os.environ[_SPARE_FOLDER] = tempfile.mkdtemp(prefix="dspark-sim-")
        atexit.register(shutil.rmtree, os.environ[_SPARE_FOLDER], ignore_errors=True)
    return Path(os.environ[_SPARE_FOLDER])


def kernel_sources() -> list[Path]:
    """The files that can define kernels, at any depth, and all that they import from."""
    root = Path(__file__).parent
    paths = {
        ".".join(path.parts[len(root.parts) - 1 :]).removesuffix(".py").encode(): path
        for path in root.rglob("*.py")
    }
    imports = {}
    for name, path in paths.items():
        pairs = re.findall(rb"\nfrom (dspark_sim\S*) import (.*)", b"\n" + path.read_bytes())
        imports[name] = {module for module, _ in pairs} | {
            b"%s.%s" % (module, own) for module, members in pairs for own in members.split(b", ")
        }
    found = [name for name, own in imports.items() if b"dspark_sim.jit" in own]
    for name in found:
        found += (imports[name] & imports.keys()) - {*found}
    return sorted(paths[name] for name in found)


@cache
def _source_digest() -> str:
    """Of everything that decides the compiled code, but for the CPU."""
    config = numba.config
    tools = (sys.version, numba.__version__, llvmlite.__version__, config.BOUNDSCHECK, config.OPT)
    digest = hashlib.sha256(repr(tools).encode())
    for source in kernel_sources():
        digest.update(source.read_bytes())
    return digest.hexdigest()[:16]


_source_digest()  # now, while the files on disk are the code that was loaded
