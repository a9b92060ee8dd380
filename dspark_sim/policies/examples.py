"""Policies to read and to copy."""

import numpy as np
from numpy.typing import ArrayLike

from dspark_sim.policies.protocol import Floats, Outcome, Step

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
        self._slot_of: dict[int, int] = {}  # by request
        self._free_slots: list[int] = []
        self._blocks = np.ones((0, lag, 0))  # by slot: a ring of its latest confidences

    def choose(self, step: Step) -> ArrayLike:
        slots = [self._slot_of.get(request, -1) for request in step.request.tolist()]
        while -1 in slots:
            index = slots.index(-1)
            slots[index] = self._new_slot(int(step.request[index]), step.confidence.shape[1])
        if not slots:
            return step.offered
        ring = (np.array(slots), step.rounds % self._lag)
        earlier = self._blocks[ring]
        earlier[step.rounds < self._lag] = 1.0
        self._blocks[ring] = step.confidence
        budget = best_budget(survival_of(earlier, step), step)
        return share(budget, survival_of(step.confidence, step))

    def observe(self, outcome: Outcome) -> None:
        self._free_slots += [self._slot_of.pop(request) for request in outcome.finished.tolist()]

    def _new_slot(self, request: int, k: int) -> int:
        if not self._free_slots:
            self._free_slots.append(len(self._blocks))
            self._blocks = np.resize(self._blocks, (len(self._blocks) + 1, self._lag, k))
        return self._slot_of.setdefault(request, self._free_slots.pop())


class GlobalSearch:
    """The best budget for the current block. It is not lossless, as `dspark-sim audit` shows."""

    def choose(self, step: Step) -> ArrayLike:
        survival = survival_of(step.confidence, step)
        return share(best_budget(survival, step), survival)
