"""Sorting a step's candidate drafts by survival, in about linear time and without allocating."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import kernel

SURVIVAL_CUTOFF = 1e-6  # SGLang's: a draft less likely than this is never verified


class Ranking(NamedTuple):
    """Space for `rank_drafts`, which leaves its result at the front of the first two arrays."""

    survival: NDArray[np.float64]
    request: NDArray[np.int32]
    bucket_ends: NDArray[np.int32]


def new_ranking(max_drafts: int) -> Ranking:
    size = max_drafts + 2
    return Ranking(np.zeros(size), np.zeros(size, np.int32), np.zeros(size, np.int32))


@kernel
def rank_drafts(survival: NDArray[np.float64], ranking: Ranking) -> int:
    """Order the drafts in `survival` [R, gamma] from likeliest down, and return how many there are.

    Ties go to the lower position, then to the lower row. Survival never rises along a block, so
    every head of the ranking holds a prefix of each block.
    """
    requests, gamma = survival.shape
    buckets = requests * gamma
    ends = ranking.bucket_ends
    ends[: buckets + 1] = 0
    for request in range(requests):
        for position in range(gamma):
            if survival[request, position] >= SURVIVAL_CUTOFF:
                ends[_bucket(survival[request, position], buckets) + 1] += 1
    for bucket in range(buckets):
        ends[bucket + 1] += ends[bucket]

    # The buckets are filled in tie order, and the insertion is stable.
    for position in range(gamma):
        for request in range(requests):
            value = survival[request, position]
            if value >= SURVIVAL_CUTOFF:
                bucket = _bucket(value, buckets)
                ranking.survival[ends[bucket]] = value
                ranking.request[ends[bucket]] = request
                ends[bucket] += 1
    count = int(ends[buckets])
    _insertion_sort(ranking, count)
    return count


@kernel
def _bucket(survival: float, buckets: int) -> int:
    # Survivals crowd towards 0; the square root spreads them out.
    return int((1.0 - np.sqrt(survival)) * (buckets - 1))


@kernel
def _insertion_sort(ranking: Ranking, count: int) -> None:
    survival, requests = ranking.survival, ranking.request
    for index in range(1, count):
        value, request = survival[index], requests[index]
        while index > 0 and survival[index - 1] < value:
            survival[index], requests[index] = survival[index - 1], requests[index - 1]
            index -= 1
        survival[index], requests[index] = value, request
