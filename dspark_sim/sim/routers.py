"""Which rank of a pool gets a request. A rank's load is its requests, waiting or running."""

from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Literal

import numpy as np

from dspark_sim.sim.kv_cache import count_cached_segments
from dspark_sim.sim.pool import Pool

RouterName = Literal[
    "least-loaded", "round-robin", "power-of-two", "prefix-affine", "session-affine"
]
Router = Callable[[int], int]

# Without a bound, one system prompt would draw every request to one rank.
_AFFINE_LOAD_RATIO = 1.25
_AFFINE_LOAD_SLACK = 4


def _least_loaded(pool: Pool, _: np.random.Generator) -> Router:
    """The first of them on a tie."""
    return lambda request_id: int(pool.loads.argmin())


def _round_robin(pool: Pool, _: np.random.Generator) -> Router:
    turns = cycle(range(len(pool.loads)))
    return lambda request_id: next(turns)


def _power_of_two(pool: Pool, random: np.random.Generator) -> Router:
    """The less loaded of two different ranks, drawn at random."""
    ranks = len(pool.loads)

    def draw_pairs() -> Iterator[list[int]]:
        while True:
            first, hop = random.integers(0, [ranks, max(1, ranks - 1)], (1024, 2)).T
            yield from np.column_stack([first, (first + 1 + hop) % ranks]).tolist()

    pairs = draw_pairs()
    return lambda request_id: min(next(pairs), key=pool.loads.item)


def _prefix_affine(pool: Pool, _: np.random.Generator) -> Router:
    """The longest cached prefix among ranks that are not much busier than the least loaded."""
    loads, cached = pool.loads, np.zeros_like(pool.loads)

    def route(request_id: int) -> int:
        count_cached_segments(pool.state.cache, pool.state.requests, request_id, cached)
        cached[loads > _AFFINE_LOAD_RATIO * loads.min() + _AFFINE_LOAD_SLACK] = -1
        best = np.flatnonzero(cached == cached.max())
        return int(best[loads[best].argmin()])

    return route


def _session_affine(pool: Pool, _: np.random.Generator) -> Router:
    """A session stays where it began: on the least loaded rank that has had the fewest."""
    loads, given, sessions = pool.loads, np.zeros_like(pool.loads), pool.state.requests["session"]
    rank_of: dict[int, int] = {}

    def route(request_id: int) -> int:
        session = sessions.item(request_id)
        if session not in rank_of:
            least = np.flatnonzero(loads == loads.min())
            rank_of[session] = int(least[given[least].argmin()])
            given[rank_of[session]] += 1
        return rank_of[session]

    return route


def new_router(name: RouterName, pool: Pool, random: np.random.Generator) -> Router:
    return ROUTERS[name](pool, random) if len(pool.loads) > 1 else lambda request_id: 0


ROUTERS: dict[RouterName, Callable[[Pool, np.random.Generator], Router]] = {
    "least-loaded": _least_loaded,
    "round-robin": _round_robin,
    "power-of-two": _power_of_two,
    "prefix-affine": _prefix_affine,
    "session-affine": _session_affine,
}
