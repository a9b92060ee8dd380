"""Import this first, with NUMBA_DISABLE_JIT=1, and the simulator runs as plain Python."""

from functools import cache

import numpy as np

from dspark_sim import jit


def field(name):
    def read(record):
        value = record[name]
        return value if value.ndim else value.item()

    return property(read, lambda record, value: record.__setitem__(name, value))


@cache
def with_attributes(record, dtype_of=jit.dtype_of):
    """Kernels read fields as attributes. `np.record` would hide one called `size`."""
    dtype = dtype_of(record)
    return np.dtype((type("Fields", (np.void,), {n: field(n) for n in dtype.names}), dtype))


jit.dtype_of = with_attributes

from dspark_sim.sim import scenario


def widened(trace, lay_out=scenario.lay_out):
    """Numba adds small integers in 64 bits, and NumPy does not."""
    replay = lay_out(trace)
    return replay._replace(accepted=replay.accepted.astype(np.int64))


scenario.lay_out = widened
