"""Which replica gets the next request."""

from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from operator import attrgetter
from typing import Literal

from dspark_sim.sim.replica import Replica

RouterName = Literal["least-loaded", "round-robin"]


def _least_loaded(replicas: Sequence[Replica]) -> Iterator[Replica]:
    """The fewest requests waiting or running; the first of those on a tie."""
    while True:
        yield min(replicas, key=attrgetter("load"))


ROUTERS: dict[RouterName, Callable[[Sequence[Replica]], Iterator[Replica]]] = {
    "least-loaded": _least_loaded,
    "round-robin": cycle,
}
