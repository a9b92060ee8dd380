"""Compiling kernels with numba."""

import contextlib
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import register_jitable

from dspark_sim.kernel_cache import KernelCache, one_process_at_a_time

Function = TypeVar("Function", bound=Callable[..., Any])

# Without numba's runtime (`_nrt`), passing arrays between kernels costs no reference counting,
# which would otherwise take most of a small step.
_OPTIONS = {"_nrt": False, "forceinline": True, "error_model": "numpy", "no_cfunc_wrapper": True}
_entries: dict[object, Any] = {}


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function, targetoptions={"nopython": True, **_OPTIONS})
        self._cache = KernelCache(function)

    def compile(self, signature: Any) -> Any:
        """A process that waits for its turn then finds what the one before it compiled."""
        if signature in self.overloads or self._cache.holds(signature, self.targetctx):
            return super().compile(signature)
        with global_compiler_lock, one_process_at_a_time():
            return super().compile(signature)


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, and keep it for later runs."""
    return function if numba.config.DISABLE_JIT else cast(Function, _Kernel(function))


def inner_kernel(function: Function) -> Function:
    """A kernel that only kernels may call. Having no entry from Python, it compiles faster."""
    return cast(Function, register_jitable(**_OPTIONS, no_cpython_wrapper=True)(function))


def compiled_for(function: Any, *arguments: Any) -> Any:
    """A kernel's entry for arguments like these. It spares each call a walk over their types."""
    if numba.config.DISABLE_JIT:
        return function
    key = (function, _outline(arguments))
    if key not in _entries:
        _entries[key] = function.compile(tuple(map(numba.typeof, arguments)))
    return _entries[key]


def _outline(value: Any) -> object:
    """All that decides its numba type, which takes longer to find than a small run takes."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    return (type(value), *map(_outline, value)) if isinstance(value, tuple) else type(value)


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
