"""Policies to read and to copy."""

import numpy as np
from numpy.typing import ArrayLike

from dspark_sim.policies.protocol import Floats, Step

_CUTOFF = 1e-6


def survival_of(confidence: Floats, step: Step) -> Floats:
    """[k, R], so that a stable sort breaks ties as the built-in scheduler does."""
    survival = np.cumprod(confidence, axis=1).T
    offered = np.arange(len(survival))[:, None] < step.offered
    return np.where(offered & (survival >= _CUTOFF), survival, 0)


def best_budget(survival: Floats, step: Step) -> int:
    """The number of drafts that gives the most expected tokens per unit of time."""
    ranked = np.sort(survival[survival > 0])[::-1]
    tokens = np.cumsum(np.append(step.certain_tokens, ranked))
    return int(np.argmax(tokens / step.step_ms[step.base_tokens :][: len(tokens)]))


def share(budget: int, survival: Floats) -> ArrayLike:
    """Each request's part of the `budget` likeliest drafts."""
    likeliest = np.argsort(-survival, axis=None, kind="stable")[
        : min(budget, np.count_nonzero(survival))
    ]
    return np.bincount(likeliest % max(1, survival.shape[1]), minlength=survival.shape[1])


class Dspark:
    """The built-in `dspark`, in Python: an earlier block sets the budget, this one shares it."""

    def __init__(self, lag: int = 2) -> None:
        self._lag = lag
        self._blocks: dict[tuple[int, int], list[float]] = {}  # by request and round

    def choose(self, step: Step) -> ArrayLike:
        certain = [1.0] * step.confidence.shape[1]
        keys = list(zip(step.request.tolist(), step.rounds.tolist(), strict=True))
        earlier = [self._blocks.pop((request, n - self._lag), certain) for request, n in keys]
        self._blocks.update(zip(keys, step.confidence.tolist(), strict=True))
        budget = best_budget(survival_of(np.reshape(earlier, step.confidence.shape), step), step)
        return share(budget, survival_of(step.confidence, step))


class GlobalSearch:
    """The best budget for the current block. It is not lossless, as `dspark-sim audit` shows."""

    def choose(self, step: Step) -> ArrayLike:
        survival = survival_of(step.confidence, step)
        return share(best_budget(survival, step), survival)
