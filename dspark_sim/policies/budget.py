"""DSpark's scheduler: verify the drafts that give the most expected tokens per unit time.

`survival` lists every request's first draft, then every request's second, and so on. It never
rises along a block, so the likeliest drafts always include a prefix of each block.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel
from dspark_sim.policies.buckets import (
    SURVIVAL_CUTOFF,
    Buckets,
    deal,
    most_survival,
    nth_likeliest,
    sort_bucket,
)

Floats = NDArray[np.float64]

_ROUNDING = 1e-11  # rates within this share of each other may differ by rounding alone


class Price(NamedTuple):
    """A step with K drafts takes `overhead_ms + ms_by_drafts[K]`."""

    overhead_ms: float
    ms_by_drafts: Floats


@inner_kernel
def choose_budget(
    survival: Floats, certain_tokens: int, price: Price, early_stop: bool, buckets: Buckets
) -> int:
    """How many drafts to verify in all: the fewest that give the best rate.

    A step with K drafts is expected to emit `certain_tokens` plus the K largest survivals.
    """
    count, tokens = deal(survival, buckets), float(certain_tokens)
    if not early_stop:
        known_rate = _best_of_whole_buckets(buckets, count, tokens, price)
        budget, is_tied = _search(survival, buckets, count, tokens, price, known_rate, False)
        if not is_tied:
            return budget
    # Rounding settles a tie, so every draft must be added in order, whatever the buckets are.
    return _search(survival, buckets, count, tokens, price, 0.0, early_stop)[0]


@inner_kernel
def share_budget(
    survival: Floats, budget: int, buckets: Buckets, drafts: NDArray[np.int32]
) -> None:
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
        bucket, top = buckets.records[number], most_survival(number, count)
        if known_rate and not _may_reach(known_rate, bucket, top, drafts, tokens, price):
            drafts += bucket.drafts
            tokens += bucket.total_survival
            continue
        sort_bucket(survival, buckets, number)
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
    rate: float, bucket: Any, top: float, drafts: int, tokens: float, price: Price
) -> bool:
    """Whether some of a bucket's drafts, none likelier than `top`, could bring a step to `rate`."""
    for more in range(1, bucket.drafts + 1):
        if tokens + min(more * top, bucket.total_survival) >= rate * _step_ms(price, drafts + more):
            return True
    return False


@inner_kernel
def _step_ms(price: Price, drafts: int) -> float:
    return float(price.overhead_ms + price.ms_by_drafts[np.uint32(drafts)])
