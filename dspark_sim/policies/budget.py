"""DSpark's scheduler: verify the drafts that give the most expected tokens per unit time.

`survival` lists every request's first draft, then every request's second, and so on. It never rises
along a request's drafts, so the likeliest always form a prefix of them. Drafts are dealt into
buckets by survival, and only a bucket that matters is ever sorted.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import Array, Float64, Record, UInt32, inner_kernel, new_records
from dspark_sim.profiles.costs import Floats

SURVIVAL_CUTOFF = 1e-6  # SGLang's: a draft less likely than this is in no bucket
_DRAFTS_PER_BUCKET = 10
_MARGIN = 1e-9  # keeps a survival of exactly 1 in the last bucket
_ROUNDING = 1e-11  # rates within this share of each other may differ by rounding alone


class _Bucket(Record):
    total_survival: Float64
    drafts: UInt32
    last: UInt32  # the draft that was dealt into it last


class Buckets(NamedTuple):
    """Of n buckets, bucket b holds the survivals from b / n to (b + 1) / n.

    Indices are unsigned, which spares numba a check for negative ones.
    """

    records: Array[_Bucket]
    previous: NDArray[np.uint32]  # by draft: the one dealt before it into its bucket
    in_order: NDArray[np.float64]  # the survivals of the bucket that was sorted last


def new_buckets(max_drafts: int) -> Buckets:
    records = new_records(_Bucket, max_drafts // _DRAFTS_PER_BUCKET + 1)
    return Buckets(records, np.zeros(max_drafts, dtype=np.uint32), np.zeros(max_drafts))


class Price(NamedTuple):
    """A step with K drafts takes `fixed_ms + ms_by_drafts[K]`."""

    fixed_ms: float
    ms_by_drafts: Floats


@inner_kernel
def choose_budget(
    survival: Floats, certain_tokens: int, price: Price, early_stop: bool, buckets: Buckets
) -> int:
    """How many drafts to verify in all: the fewest that give the best rate.

    A step with K drafts is expected to emit `certain_tokens` plus the K largest survivals.
    """
    count, tokens = _deal(survival, buckets), float(certain_tokens)
    if not early_stop:
        known_rate = _best_of_whole_buckets(buckets, count, tokens, price)
        budget, is_tied = _search(survival, buckets, count, tokens, price, known_rate, False)
        if not is_tied:
            return budget
    # Rounding settles a tie, so every draft must be added in order, whatever the buckets are.
    return _search(survival, buckets, count, tokens, price, 0.0, early_stop)[0]


@inner_kernel
def share_budget(survival: Floats, budget: int, buckets: Buckets, drafts: Array[int]) -> None:
    """Fill `drafts` with each request's share of the `budget` likeliest.

    Ties go to the lower position, then to the lower request.
    """
    requests = len(drafts)
    drafts[:] = 0
    if not budget or not len(survival):
        return
    least = SURVIVAL_CUTOFF if budget >= len(survival) else nth_likeliest(survival, buckets, budget)
    excess = -budget
    for position in range(len(survival) // requests):
        own = survival[position * requests :]
        for request in range(requests):
            drafts[request] += own[request] >= least
            excess += own[request] >= least

    draft = len(survival)
    while excess > 0:
        draft -= 1
        if survival[draft] == least:
            drafts[draft % requests] -= 1
            excess -= 1


@inner_kernel
def _search(
    survival: Floats,
    buckets: Buckets,
    count: int,
    tokens: float,
    price: Price,
    known_rate: float,
    early_stop: bool,
) -> tuple[int, bool]:
    """The best budget, and whether another ties with it. Skips buckets short of `known_rate`."""
    drafts, budget, best_rate, second_rate = 0, 0, tokens / _step_ms(price, 0), 0.0
    for number in range(count - 1, -1, -1):
        bucket, top = buckets.records[number], _max_survival(number, count)
        if known_rate and not _may_reach(known_rate, bucket, top, drafts, tokens, price):
            drafts += bucket.drafts
            tokens += bucket.total_survival
            continue
        _sort_bucket(survival, buckets, number)
        for value in buckets.in_order[: bucket.drafts]:
            drafts += 1
            tokens += value
            rate = tokens / _step_ms(price, drafts)
            second_rate = max(second_rate, min(rate, best_rate))
            if rate > best_rate:
                budget, best_rate = drafts, rate
            elif early_stop:
                return budget, False
    return budget, second_rate >= best_rate * (1 - _ROUNDING)


@inner_kernel
def _best_of_whole_buckets(buckets: Buckets, count: int, tokens: float, price: Price) -> float:
    """A rate that some budget is known to reach."""
    drafts, best_rate = 0, 0.0
    for number in range(count - 1, -1, -1):
        drafts += buckets.records[number].drafts
        tokens += buckets.records[number].total_survival
        best_rate = max(best_rate, tokens / _step_ms(price, drafts))
    return best_rate * (1 - _ROUNDING)


@inner_kernel
def _may_reach(
    rate: float, bucket: _Bucket, top: float, drafts: int, tokens: float, price: Price
) -> bool:
    """Whether some of a bucket's drafts, none likelier than `top`, could bring a step to `rate`."""
    for more in range(1, bucket.drafts + 1):
        if tokens + min(more * top, bucket.total_survival) >= rate * _step_ms(price, drafts + more):
            return True
    return False


@inner_kernel
def _step_ms(price: Price, drafts: int) -> float:
    return float(price.fixed_ms + price.ms_by_drafts[np.uint32(drafts)])


@inner_kernel
def _deal(survival: NDArray[np.float64], buckets: Buckets) -> int:
    """Returns the number of buckets."""
    count = len(survival) // _DRAFTS_PER_BUCKET + 1
    for number in range(count):
        buckets.records[number].drafts = buckets.records[number].total_survival = 0
    for draft in range(len(survival)):
        value = survival[draft]
        if value >= SURVIVAL_CUTOFF:
            bucket = buckets.records[np.uint32(value * (count - _MARGIN))]
            bucket.drafts += 1
            bucket.total_survival += value
            buckets.previous[draft], bucket.last = bucket.last, draft
    return count


@inner_kernel
def _max_survival(number: int, count: int) -> float:
    """No draft in that bucket, of `count`, is likelier."""
    return (number + 1) / (count - _MARGIN)


@inner_kernel
def _sort_bucket(survival: NDArray[np.float64], buckets: Buckets, number: int) -> None:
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
    for number in range(_deal(survival, buckets) - 1, -1, -1):
        if nth <= buckets.records[number].drafts:
            _sort_bucket(survival, buckets, number)
            return float(buckets.in_order[nth - 1])
        nth -= buckets.records[number].drafts
    return SURVIVAL_CUTOFF
