"""A step's drafts, dealt into buckets by survival. Only a bucket that matters is ever sorted."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel

SURVIVAL_CUTOFF = 1e-6  # SGLang's: a draft less likely than this is in no bucket
_DRAFTS_PER_BUCKET = 10
_SHY = 1e-9  # keeps a survival of exactly 1 in the last bucket

_BUCKET = np.dtype([("total_survival", np.float64), ("drafts", np.uint32), ("last", np.uint32)])


class Buckets(NamedTuple):
    """Of n buckets, bucket b holds the survivals from b / n to (b + 1) / n.

    Indices are unsigned, which spares numba a check for negative ones.
    """

    records: NDArray[Any]
    previous: NDArray[np.uint32]  # by draft: the one dealt before it into its bucket
    in_order: NDArray[np.float64]  # the survivals of the bucket that was sorted last


def new_buckets(most_drafts: int) -> Buckets:
    records = np.zeros(most_drafts // _DRAFTS_PER_BUCKET + 1, dtype=_BUCKET)
    return Buckets(records, np.zeros(most_drafts, dtype=np.uint32), np.zeros(most_drafts))


@inner_kernel
def deal(survival: NDArray[np.float64], buckets: Buckets) -> int:
    """Returns the number of buckets."""
    count = len(survival) // _DRAFTS_PER_BUCKET + 1
    for number in range(count):
        buckets.records[number].drafts = buckets.records[number].total_survival = 0
    for draft in range(len(survival)):
        value = survival[draft]
        if value >= SURVIVAL_CUTOFF:
            bucket = buckets.records[np.uint32(value * (count - _SHY))]
            bucket.drafts += 1
            bucket.total_survival += value
            buckets.previous[draft], bucket.last = bucket.last, draft
    return count


@inner_kernel
def most_survival(number: int, count: int) -> float:
    """No draft in that bucket, of `count`, is likelier."""
    return (number + 1) / (count - _SHY)


@inner_kernel
def sort_bucket(survival: NDArray[np.float64], buckets: Buckets, number: int) -> None:
    """Fill `in_order`, likeliest first. A Shell sort, since a bucket can hold every draft."""
    values, size = buckets.in_order, int(buckets.records[number].drafts)
    draft = buckets.records[number].last
    for place in range(size - 1, -1, -1):
        values[place], draft = survival[draft], buckets.previous[draft]
    gap = size
    while gap > 1:
        gap = gap // 4 | 1
        for place in range(gap, size):
            value = values[place]
            while place >= gap and values[place - gap] < value:
                values[place] = values[place - gap]
                place -= gap
            values[place] = value


@inner_kernel
def nth_likeliest(survival: NDArray[np.float64], buckets: Buckets, nth: int) -> float:
    """Counting from 1. If there are fewer drafts above the cutoff, the cutoff."""
    for number in range(deal(survival, buckets) - 1, -1, -1):
        if nth <= buckets.records[number].drafts:
            sort_bucket(survival, buckets, number)
            return float(buckets.in_order[nth - 1])
        nth -= buckets.records[number].drafts
    return SURVIVAL_CUTOFF
