"""`prefix_schedule`: the simulator's scheduler, for arrays of the caller's own."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dspark_sim.errors import InputError
from dspark_sim.jit import Array, kernel, new_integers
from dspark_sim.policies.budget import Buckets, Price, choose_budget, new_buckets, share_budget
from dspark_sim.profiles.costs import Floats


def prefix_schedule(
    confidence: ArrayLike,
    step_ms: ArrayLike,
    history: ArrayLike | Sequence[ArrayLike | None] | None = None,
    early_stop: bool = False,
) -> NDArray[np.int64]:
    """How many drafts to verify for each request, by the kernel that the simulator runs.

    Args:
        confidence: conditional confidences [R, gamma] of the current blocks.
        step_ms: `step_ms[b]` is the cost of a step of b tokens, anchors included. The entries from
            R to R * (gamma + 1) are read.
        history: confidences [R, gamma] of an earlier step, which then set the total budget. A row
            of None is a request without history, counted as certain to be accepted.
        early_stop: stop at the first draft that does not raise throughput (Algorithm 1), instead
            of searching all budgets. With neither this nor `history`, the choice depends on the
            drafts themselves, and decoding is not lossless.
    """
    survival = _survival("confidence", confidence)
    gamma, requests = survival.shape
    if requests == 0:
        return np.zeros(0, dtype=np.int64)
    if isinstance(history, Sequence):
        history = [np.ones(gamma) if row is None else row for row in history]
    budget_survival = survival if history is None else _survival("history", history)
    if budget_survival.shape != survival.shape:
        raise InputError(f"history must have the shape of confidence, {(requests, gamma)}.")

    most_tokens = requests * (gamma + 1)
    ms_by_drafts = _array("step_ms", step_ms, dimensions=1)[requests : most_tokens + 1]
    if len(ms_by_drafts) <= requests * gamma:
        raise InputError(f"step_ms is too short: give a cost for every size up to {most_tokens}.")
    if not (ms_by_drafts > 0).all():
        raise InputError(f"step_ms must be positive from index {requests} to {most_tokens}.")

    drafts = new_integers(requests)
    price, buckets = Price(0.0, ms_by_drafts), new_buckets(survival.size)
    _schedule(survival.ravel(), budget_survival.ravel(), price, bool(early_stop), buckets, drafts)
    return np.array(drafts, np.int64)


@kernel
def _schedule(
    survival: Floats,
    budget_survival: Floats,
    price: Price,
    early_stop: bool,
    buckets: Buckets,
    drafts: Array[int],
) -> None:
    budget = choose_budget(budget_survival, len(drafts), price, early_stop, buckets)
    share_budget(survival, budget, buckets, drafts)


def _survival(name: str, confidence: Any) -> Floats:
    values = _array(name, confidence, dimensions=2)
    if not ((values >= 0) & (values <= 1)).all():
        raise InputError(f"{name} must hold probabilities from 0 to 1.")
    return np.ascontiguousarray(np.cumprod(values, axis=1).T, dtype=np.float64)


def _array(name: str, values: Any, dimensions: int) -> Floats:
    try:
        array = np.array(values, dtype=np.float64, order="C")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be a rectangular array of numbers.") from None
    if array.ndim != dimensions:
        raise InputError(f"{name} must have {dimensions} dimensions, but has shape {array.shape}.")
    return array
