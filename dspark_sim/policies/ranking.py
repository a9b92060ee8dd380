"""Sorting a step's candidate drafts by survival, in about linear time and without allocating."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import kernel

SURVIVAL_CUTOFF = 1e-6  # SGLang's: a draft less likely than this is never verified
_BUCKETS_PER_DRAFT = 2


class Ranking(NamedTuple):
    """Space to sort in. Results are left at the front of the first two arrays."""

    survival: NDArray[np.float64]
    request: NDArray[np.uint32]
    bucket_ends: NDArray[np.uint32]  # unsigned indices spare numba a check for negative ones


def new_ranking(max_drafts: int) -> Ranking:
    request, bucket_ends = np.zeros((2, max_drafts * _BUCKETS_PER_DRAFT + 2), dtype=np.uint32)
    return Ranking(np.zeros(max_drafts), request, bucket_ends)


@kernel
def rank_drafts(survival: NDArray[np.float64], ranking: Ranking) -> int:
    """Order the drafts in `survival` [R, gamma] from likeliest down, and return their number.

    Ties go to the lower position, then to the lower row. Survival never rises along a block, so
    every head of the ranking holds a prefix of each block.
    """
    count = _deal_into_buckets(survival, ranking)
    _insertion_sort(ranking, 0, count)
    return count


@kernel
def select_drafts(survival: NDArray[np.float64], budget: int, ranking: Ranking) -> int:
    """As `rank_drafts`, but only the first `budget` are found, and in no order."""
    count = _deal_into_buckets(survival, ranking)
    if budget >= count:
        return count
    bucket = _bucket(ranking.survival[budget], survival.size)  # the only one that the budget splits
    start = ranking.bucket_ends[int(bucket) - 1] if bucket else 0
    _insertion_sort(ranking, int(start), int(ranking.bucket_ends[bucket]))
    return budget


@kernel
def _deal_into_buckets(survival: NDArray[np.float64], ranking: Ranking) -> int:
    """A counting sort. It fills each bucket in tie order."""
    requests, gamma = survival.shape
    buckets = survival.size * _BUCKETS_PER_DRAFT
    ends = ranking.bucket_ends[:buckets]
    for bucket in range(buckets):
        ends[bucket] = 0
    for request in range(requests):
        for position in range(gamma):
            if survival[request, position] >= SURVIVAL_CUTOFF:
                ends[_bucket(survival[request, position], survival.size)] += 1
    count = 0
    for bucket in range(buckets):
        ends[bucket], count = count, count + ends[bucket]

    for position in range(gamma):
        for request in range(requests):
            value = survival[request, position]
            if value >= SURVIVAL_CUTOFF:
                own = _bucket(value, survival.size)
                place = ends[own]
                ranking.survival[place], ranking.request[place] = value, request
                ends[own] = place + 1
    return count


@kernel
def _bucket(survival: float, drafts: int) -> np.uint32:
    # Survivals crowd towards 0; the square root spreads them out.
    return np.uint32((1.0 - np.sqrt(survival)) * (drafts * _BUCKETS_PER_DRAFT))


@kernel
def _insertion_sort(ranking: Ranking, start: int, stop: int) -> None:
    survival, requests = ranking.survival[start:stop], ranking.request[start:stop]
    for index in range(1, len(survival)):
        value, request = survival[index], requests[index]
        while index > 0 and survival[index - 1] < value:
            survival[index], requests[index] = survival[index - 1], requests[index - 1]
            index -= 1
        survival[index], requests[index] = value, request
