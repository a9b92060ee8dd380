"""Which replica starts a step next: a tournament tree, whose nodes hold (start, replica)."""

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel
from dspark_sim.sim.state import NEVER_NS, PoolState

_ROOT = 1


def new_agenda(replicas: int) -> NDArray[np.int64]:
    return np.full((2 * replicas, 2), NEVER_NS, dtype=np.int64)


@inner_kernel
def next_step(pool: PoolState) -> tuple[int, int]:
    """When it starts, or NEVER_NS, and on which replica."""
    return pool.agenda[_ROOT, 0], pool.agenda[_ROOT, 1]


@inner_kernel
def book_next_step(pool: PoolState, replica: int, now_ns: int) -> None:
    """A replica that has requests goes on as soon as its latest step has ended."""
    start_ns = NEVER_NS
    for number in range(replica, len(pool.ranks), len(pool.replicas)):
        if pool.ranks[number].running or pool.ranks[number].waiting:
            start_ns = max(now_ns, pool.replicas[replica].end_ns)

    tree, node = pool.agenda, len(pool.replicas) + replica
    tree[node, 0], tree[node, 1] = start_ns, replica
    while node > _ROOT:
        node //= 2
        winner = 2 * node + (tree[2 * node + 1, 0] < tree[2 * node, 0])
        tree[node, 0], tree[node, 1] = tree[winner, 0], tree[winner, 1]
