"""DSpark's scheduler, on a cost table that is corrected from the times of real steps."""

import numpy as np
from numpy.typing import ArrayLike

from dspark_sim.policies.examples import share, survival_of
from dspark_sim.policies.protocol import Floats, Outcome, Step
from dspark_sim.policies.research.budget import EarlierBlocks, gain_by_budget, ms_by_budget

# Each band of tokens ends on a round size, as CUDA graphs do: 1 to 8, 10, 12, 14, 16, 20, ...
_BAND_ENDS = np.unique(np.outer(2 ** np.arange(13), np.arange(1, 9)))
_BANDS = len(_BAND_ENDS) + 1
_OCTAVES = np.arange(13)  # of requests
_NOISE = 0.05  # of a step's time, that the correction cannot express
_DRIFT = 1e-6  # of the prior's variance, regained in each step


class LearnedCosts:
    """A Kalman filter on: time = the table's × a factor by tokens + an offset by requests.

    Args:
        optimism: standard deviations taken off each time, so that untried sizes get tried.
    """

    def __init__(self, optimism: float = 1.0) -> None:
        if not optimism >= 0:
            raise ValueError("optimism must be at least 0")
        self._optimism = optimism
        self._earlier = EarlierBlocks()
        self._mean = np.append(np.ones(_BANDS), np.zeros(len(_OCTAVES)))  # factors, then offsets
        self._covariance = _PRIOR.copy()
        self._unit_ms = 0.0  # of the offsets
        self._step: Step | None = None

    def choose(self, step: Step) -> ArrayLike:
        self._step = step
        self._unit_ms = self._unit_ms or float(step.step_ms[1])
        gain = gain_by_budget(self._earlier.swap(step))
        rate = (step.certain_tokens + gain) / self._hoped_ms(step, ms_by_budget(step, gain))
        return share(int(np.argmax(rate)), survival_of(step.confidence, step))

    def observe(self, outcome: Outcome) -> None:
        assert self._step is not None
        tokens = self._step.base_tokens + int(outcome.drafts.sum())
        terms = self._offset_terms(self._step)
        terms[_BAND_ENDS.searchsorted(tokens)] = self._step.step_ms[tokens]
        spread = self._covariance @ terms
        variance = terms @ spread + (_NOISE * outcome.step_ms) ** 2
        self._mean += spread * (outcome.step_ms - terms @ self._mean) / variance
        self._covariance += _DRIFT * _PRIOR - np.outer(spread, spread) / variance

    def _hoped_ms(self, step: Step, table_ms: Floats) -> Floats:
        """The corrected time for each budget, lowered by its uncertainty."""
        band = _BAND_ENDS.searchsorted(step.base_tokens + np.arange(len(table_ms)))
        terms = self._offset_terms(step)
        spread = self._covariance @ terms
        ms = table_ms * self._mean[band] + terms @ self._mean
        variance = table_ms * (table_ms * self._covariance.diagonal()[band] + 2 * spread[band])
        deviation = np.sqrt(np.maximum(variance + terms @ spread, 0))
        ms = np.maximum(ms, 1e-3 * table_ms)
        return np.asarray(ms / (1 + self._optimism * deviation / ms))

    def _offset_terms(self, step: Step) -> Floats:
        nearness = 1 - np.abs(_OCTAVES - min(np.log2(step.requests), _OCTAVES[-1]))
        return np.append(np.zeros(_BANDS), self._unit_ms * np.maximum(nearness, 0))


def _prior() -> Floats:
    """Errors are shared by all sizes, or by those within a few octaves, or are a size's own."""
    covariance = np.zeros((_BANDS + len(_OCTAVES),) * 2)
    band_octaves = np.log2(np.append(_BAND_ENDS, 2 * _BAND_ENDS[-1]))
    for part, octaves in ((slice(_BANDS), band_octaves), (slice(_BANDS, None), _OCTAVES)):
        apart = np.abs(octaves[:, None] - octaves)
        covariance[part, part] = 0.25 + 0.25 * np.exp(-apart / 4)
    return covariance


_PRIOR = _prior()
