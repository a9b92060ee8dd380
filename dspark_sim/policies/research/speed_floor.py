"""Drafts go to the requests that are about to miss their speed floor."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from dspark_sim.policies.examples import share, survival_of
from dspark_sim.policies.protocol import Floats, Step
from dspark_sim.policies.research.budget import EarlierBlocks, gain_by_budget, ms_by_budget

_SOFTNESS = 0.3  # of `lead_tokens`: the lead over which urgency fades
_EASY_MARGIN = 1.5  # a floor this many times below the batch's speed needs no help
_HORIZON_S = 1.0


class SpeedFloor:
    """Maximises weighted tokens per unit of time. Weights come from earlier steps alone.

    Args:
        boost: what a late request's tokens are worth, beyond the 1 that any token is.
        lead_tokens: the lead over its floor at which a request gets half of that.
    """

    def __init__(self, boost: float = 10, lead_tokens: float = 25) -> None:
        if not (boost >= 0 and lead_tokens > 0):
            raise ValueError("boost must be at least 0, and lead_tokens above 0")
        self._boost, self._lead_tokens = boost, lead_tokens
        self._earlier = EarlierBlocks()

    def choose(self, step: Step) -> ArrayLike:
        if not len(step.request):
            return step.offered
        weight = self._weights(step)
        gain = gain_by_budget(self._earlier.swap(step) * weight)
        certain = step.certain_tokens + (weight - 1).sum()
        budget = int(np.argmax((certain + gain) / ms_by_budget(step, gain)))
        return share(budget, survival_of(step.confidence, step) * weight)

    def _weights(self, step: Step) -> Floats:
        tokens, decoding_s = step.generated_tokens - 1, step.decoding_ms / 1000
        lead = tokens - step.speed_floor * decoding_s
        # Every request starts without a lead, but one with an easy floor will soon have it.
        batch_tok_s = tokens.sum() / max(decoding_s.sum(), 1e-9)
        lead += _HORIZON_S * np.maximum(batch_tok_s - _EASY_MARGIN * step.speed_floor, 0)
        urgency = expit((1 - lead / self._lead_tokens) / _SOFTNESS)
        return np.asarray(1 + self._boost * urgency * (step.speed_floor > 0))
