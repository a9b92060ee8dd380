"""Compiling kernels with numba, and keeping them between runs."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

_KERNEL_PACKAGES = ("policies", "profiles", "sim", "traces")
_OPTIONS = {"_nrt": False, "forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing.

    Without numba's runtime (`_nrt`), passing arrays between kernels costs no reference counting,
    which would otherwise take most of a small step.
    """
    compiled = numba.njit(function, **_OPTIONS)
    users_folder = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(_cache_folder(users_folder))
    try:
        with contextlib.suppress(RuntimeError, AttributeError):  # nowhere to write, or JIT is off
            compiled.enable_caching()
    finally:
        numba.config.CACHE_DIR = users_folder
    return cast(Function, compiled)


def inner_kernel(function: Function) -> Function:
    """A kernel that only kernels may call. Having no entry from Python, it compiles faster."""
    return cast(Function, register_jitable(**_OPTIONS, no_cpython_wrapper=True)(function))


def compiled_for(function: Any, *arguments: Any) -> Any:
    """A kernel's entry for arguments like these. It spares each call a walk over their types."""
    return function.compile(tuple(map(numba.typeof, arguments)))


@cache
def _cache_folder(users_folder: str) -> Path:
    """Named by the kernels' source, because numba misses a changed callee in another file."""
    digest = hashlib.sha256(f"bounds checks: {numba.config.BOUNDSCHECK}".encode())
    here = Path(__file__)
    sources = [path for name in _KERNEL_PACKAGES for path in (here.parent / name).glob("*.py")]
    for source in [here, *sorted(sources)]:
        digest.update(source.read_bytes())
    root = users_folder or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(root) / "dspark-sim" / digest.hexdigest()[:16]


@contextlib.contextmanager
def on_first_compile(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` once if a kernel has to be compiled, rather than loaded, inside the block."""
    notify_once = cache(notify)

    class Listener(event.Listener):  # type: ignore[misc]
        def on_start(self, _: Any) -> None:
            notify_once()

        def on_end(self, _: Any) -> None:
            pass

    with event.install_listener("numba:compile", Listener()):
        yield
