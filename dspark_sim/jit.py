"""Compiling kernels with numba, and the typed records that they work on."""

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar, cast, get_type_hints, overload

import numba
import numpy as np
from numba import extending
from numba.core import cgutils, event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numpy.typing import NDArray

from dspark_sim.kernel_cache import KernelCache, one_process_at_a_time

Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")

# Without numba's runtime (`_nrt`), passing arrays between kernels costs no reference counting,
# which would otherwise take most of a small step.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True}
_MAX_PACKED_BYTES = 8192
_entries: dict[object, Any] = {}


Int64 = Annotated[int, np.int64]
Int32 = Annotated[int, np.int32]
UInt32 = Annotated[int, np.uint32]
Int8 = Annotated[int, np.int8]
Float64 = Annotated[float, np.float64]
Bool = Annotated[bool, np.bool_]

if TYPE_CHECKING:

    class Array(np.ndarray[Any, Any], Generic[Item]):
        """A NumPy array whose items have a type. A field's name gives that field's column."""

        @overload  # type: ignore[override, no-overload-impl]
        def __getitem__(self, key: int | np.integer | tuple[int, int]) -> Item: ...
        @overload
        def __getitem__(self, key: str) -> NDArray[Any]: ...
        @overload
        def __getitem__(self, key: slice | NDArray[Any]) -> "Array[Item]": ...
else:
    Array = np.ndarray[Any, Item]


class Record:
    """Declares the fields of a structured array, as `name: Int64`. It has no instances."""


@cache
def dtype_of(record: type) -> np.dtype[Any]:
    """The widest fields come first, so that none is padded."""
    hints = get_type_hints(record, include_extras=True)
    fields = [(name, np.dtype(hint.__metadata__[0])) for name, hint in hints.items()]
    return np.dtype(sorted(fields, key=lambda field: -field[1].alignment), align=True)


def new_records(record: type[Item], shape: int | tuple[int, ...], **values: Any) -> Array[Item]:
    """Zeros, but for the fields named."""
    records = np.zeros(shape, dtype_of(cast(type, record)))
    for name, value in values.items():
        records[name] = value
    return cast(Array[Item], records)


def new_integers(*shape: int) -> Array[Any]:
    return cast(Array[Any], np.zeros(shape, np.int32))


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
    return cast(Function, extending.register_jitable(**_INNER_OPTIONS, forceinline=True)(function))


def large_kernel(function: Function) -> Function:
    """An inner kernel that stays a call. Copied into the step, it would slow every policy."""
    return cast(Function, extending.register_jitable(**_INNER_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """An inner kernel that is copied into its callers, so it can return views of records."""
    return cast(Function, numba.njit(inline="always")(function))


def call_python(function_id: int, arguments: tuple[int, ...]) -> int:
    """From a kernel, call the function with that `id`. What it raises leaves the kernel.

    The caller keeps the function alive. It takes integers, and returns one.
    """
    return int(ctypes.cast(function_id, ctypes.py_object).value(*arguments))


@extending.intrinsic  # type: ignore[untyped-decorator]
def _call_python(_: Any, function_id: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        python = context.get_python_api(builder)
        boxed = [python.long_from_longlong(v) for v in cgutils.unpack_tuple(builder, values[1])]
        answer = python.call_function_objargs(builder.inttoptr(values[0], python.pyobj), boxed)
        for argument in boxed:
            python.decref(argument)
        with cgutils.if_unlikely(builder, cgutils.is_null(builder, answer)):
            context.call_conv.return_exc(builder)
        number = python.long_as_longlong(answer)
        python.decref(answer)
        return number

    return numba.int64(function_id, arguments), generate


extending.overload(call_python, inline="always", strict=False)(
    lambda function_id, arguments: (
        lambda function_id, arguments: _call_python(function_id, arguments)
    )
)


class Packed:
    """A named tuple of arrays, copied once into the form that kernels use.

    An entry that `compiled_for` gives for it takes `argument`, and converts no array in a call.
    """

    def __init__(self, value: tuple[Any, ...]) -> None:
        self.value = value
        self.argument: Any = value
        if not numba.config.DISABLE_JIT:
            self._memory = np.zeros(_MAX_PACKED_BYTES // 8, np.int64)
            self.argument = self._memory.ctypes.data
            compiled_for(_pack, self.argument, value)(self.argument, value)


class _PackedType(numba.types.NamedTuple):  # type: ignore[misc]
    """Python passes it as an address."""

    def __init__(self, plain: Any) -> None:
        super().__init__(plain.types, plain.instance_class)
        self.name = f"packed {plain}"  # kernels are cached by the names of their types


extending.register_model(_PackedType)(extending.models.TupleModel)


@extending.typeof_impl.register(Packed)  # type: ignore[untyped-decorator]
def _type_of(packed: Packed, _: Any) -> Any:
    return _PackedType(numba.typeof(packed.value))


@extending.unbox(_PackedType)  # type: ignore[untyped-decorator]
def _load(numba_type: Any, address: Any, call: Any) -> Any:
    pointer = call.context.get_value_type(numba_type).as_pointer()
    memory = call.builder.inttoptr(call.pyapi.long_as_longlong(address), pointer)
    return extending.NativeValue(call.builder.load(memory))


@extending.intrinsic  # type: ignore[untyped-decorator]
def _store(_: Any, address: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        assert context.get_abi_sizeof(values[1].type) <= _MAX_PACKED_BYTES
        builder.store(values[1], builder.inttoptr(values[0], values[1].type.as_pointer()))
        return context.get_dummy_value()

    return numba.none(address, value), generate


@kernel
def _pack(address: int, value: Any) -> None:
    _store(address, value)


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
    if isinstance(value, Packed):
        return Packed, _outline(value.value)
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
