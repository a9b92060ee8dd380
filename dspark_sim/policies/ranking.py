"""Sorting a step's candidate drafts by survival, in about linear time and without allocating."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import kernel

SURVIVAL_CUTOFF = 1e-6  # SGLang's: a draft less likely than this is never verified
_FEW_DRAFTS = 32  # up to here, buckets cost more than they save


class Ranking(NamedTuple):
    """Space to sort in. Indices are unsigned, which spares numba a check for negative ones."""

    survival: NDArray[np.float64]  # results are left at the front of these two
    request: NDArray[np.uint32]
    bucket_of_draft: NDArray[np.uint32]
    bucket_ends: NDArray[np.uint32]


def new_ranking(max_drafts: int) -> Ranking:
    return Ranking(np.zeros(max_drafts), *np.zeros((3, max_drafts + 1), dtype=np.uint32))


@kernel
def rank_drafts(survival: NDArray[np.float64], ranking: Ranking) -> int:
    """Order the drafts in `survival` [gamma, R] from likeliest down, and return their number.

    Ties go to the lower position, then to the lower request. Survival never rises along a block,
    so every head of the ranking holds a prefix of each block.
    """
    if survival.size <= _FEW_DRAFTS:
        count = _list_in_tie_order(survival, ranking)
    else:
        count = _deal_into_buckets(survival, ranking)
    _insertion_sort(ranking, 0, count)
    return count


@kernel
def select_drafts(survival: NDArray[np.float64], budget: int, ranking: Ranking) -> int:
    """As `rank_drafts`, but only the first `budget` are found, and in no order."""
    if survival.size <= _FEW_DRAFTS or budget >= survival.size:
        count = _list_in_tie_order(survival, ranking)
        start, stop = 0, count
    else:
        count = _deal_into_buckets(survival, ranking)
        split = np.searchsorted(ranking.bucket_ends[: survival.size + 1], budget, side="right")
        start = int(ranking.bucket_ends[split - 1]) if split else 0
        stop = int(ranking.bucket_ends[split])
    if budget < count:
        _insertion_sort(ranking, start, stop)
    return min(budget, count)


@kernel
def _list_in_tie_order(survival: NDArray[np.float64], ranking: Ranking) -> int:
    count = 0
    for position in range(survival.shape[0]):
        for request in range(survival.shape[1]):
            ranking.survival[count], ranking.request[count] = survival[position, request], request
            count += survival[position, request] >= SURVIVAL_CUTOFF
    return count


@kernel
def _deal_into_buckets(survival: NDArray[np.float64], ranking: Ranking) -> int:
    """A counting sort, with a last bucket for the hopeless. Each bucket fills in tie order."""
    gamma, requests = survival.shape
    buckets, ends = survival.size, ranking.bucket_ends
    for position in range(gamma):
        row, own = survival[position], ranking.bucket_of_draft[position * requests :]
        for request in range(requests):
            # Survivals crowd towards 0; the square root spreads them out.
            depth = 1.0 - np.sqrt(row[request]) if row[request] >= SURVIVAL_CUTOFF else 1.0
            own[request] = np.int32(depth * buckets)

    for bucket in range(buckets + 1):
        ends[bucket] = 0
    for draft in range(survival.size):
        ends[ranking.bucket_of_draft[draft]] += 1
    filled = 0
    for bucket in range(buckets + 1):
        ends[bucket], filled = filled, filled + ends[bucket]

    for position in range(gamma):
        row, own = survival[position], ranking.bucket_of_draft[position * requests :]
        for request in range(requests):
            place = ends[own[request]]
            ends[own[request]] = place + 1
            ranking.survival[place], ranking.request[place] = row[request], request
    return int(ends[buckets - 1])


@kernel
def _insertion_sort(ranking: Ranking, start: int, stop: int) -> None:
    survival, requests = ranking.survival[start:stop], ranking.request[start:stop]
    for index in range(1, len(survival)):
        value, request = survival[index], requests[index]
        while index > 0 and survival[index - 1] < value:
            survival[index], requests[index] = survival[index - 1], requests[index - 1]
            index -= 1
        survival[index], requests[index] = value, request
