"""The best rate over many steps, with the drafter skipped while it does not repay its cost."""

import numpy as np
from numpy.typing import ArrayLike

from dspark_sim.policies.examples import share, survival_of
from dspark_sim.policies.protocol import Floats, Outcome, Step
from dspark_sim.policies.research.budget import EarlierBlocks, gain_by_budget, ms_by_budget

_KEPT_BLOCKS = 512
_KEPT_DRAFTS = 5000  # that confidences are checked against
_PRIOR_DRAFTS = 100  # drafts that are taken to have gone as expected
_PROBE_SHARE = 0.002  # of the time without drafts, spent on seeing whether they have improved


class LongRun:
    """Maximises tokens − price × time, where the price is the recent rate of decoding.

    Args:
        memory_steps: how far back the price looks.
        patience_steps: the loss, in steps' time, that is borne before switching the drafter.
    """

    def __init__(self, memory_steps: float = 100, patience_steps: float = 2) -> None:
        if not (memory_steps >= 1 and patience_steps >= 0):
            raise ValueError("memory_steps must be at least 1, and patience_steps at least 0")
        self._keep, self._patience_steps = 1 - 1 / memory_steps, patience_steps
        self._earlier = EarlierBlocks()
        self._blocks = np.zeros((0, 0))  # the latest confidences, of any request
        self._tokens = self._decode_ms = 0.0  # fading sums
        self._expected = self._accepted = 0.0  # drafts, halved now and then
        self._drafting = True
        self._regret_ms = 0.0  # what the other choice would have saved of late
        self._blind_ms = self._probe_ms = 0.0

    def draft_length(self, most: int) -> int:
        probe_is_due = self._blind_ms * _PROBE_SHARE > self._probe_ms
        return most if self._drafting or probe_is_due else 0

    def choose(self, step: Step) -> ArrayLike:
        requests, drafted = step.confidence.shape
        if not requests or not (drafted or self._blocks.size):
            return step.offered
        if drafted:
            drafts, saved_ms = self._verify(step)
        else:
            drafts, saved_ms = step.offered, self._imagine(step)
        self._blind_ms = 0.0 if drafted else self._blind_ms + step.step_ms[step.base_tokens]
        self._probe_ms = step.draft_ms + step.catch_up_ms
        self._reconsider(saved_ms - step.draft_ms, step)
        # Prefill is left out: every token brings its share of that, however soon it is emitted.
        decode_ms = step.step_ms[requests + np.sum(drafts)]
        self._decode_ms = self._keep * self._decode_ms + decode_ms
        return drafts

    def observe(self, outcome: Outcome) -> None:
        if requests := len(outcome.drafts):
            accepted = int(outcome.accepted.sum())
            self._tokens = self._keep * self._tokens + requests + accepted
            self._accepted += accepted

    def _verify(self, step: Step) -> tuple[ArrayLike, float]:
        """The drafts, and the time that they are expected to save."""
        gain = gain_by_budget(self._earlier.swap(step, self._recall(step)))
        ms = ms_by_budget(step, gain)
        budget = int(np.argmax(self._saved_ms(gain, ms, step)))
        survival = survival_of(step.confidence, step)
        expected = float(np.sort(survival, axis=None)[::-1][:budget].sum())
        saved_ms = self._ms_per_token(step) * expected * self._trust - (ms[budget] - ms[0])

        blocks = self._blocks.reshape(-1, len(survival))
        self._blocks = np.concatenate([step.confidence, blocks[:_KEPT_BLOCKS]])
        if self._expected > _KEPT_DRAFTS:
            self._expected, self._accepted = self._expected / 2, self._accepted / 2
        self._expected += expected
        return share(budget, survival), saved_ms

    def _imagine(self, step: Step) -> float:
        """The time that blocks like the latest would have saved in this step."""
        gain = gain_by_budget(np.cumprod(self._recall(step), axis=1, dtype=np.float64))
        return float(self._saved_ms(gain, ms_by_budget(step, gain), step).max())

    def _recall(self, step: Step) -> Floats:
        """A remembered block for each request, and other ones in the next step."""
        if not self._blocks.size:
            return np.ones(step.confidence.shape)
        rows = np.arange(len(step.request)) + step.number * len(step.request)
        return self._blocks.take(rows, axis=0, mode="wrap")

    def _saved_ms(self, gain: Floats, ms: Floats, step: Step) -> Floats:
        return np.asarray(self._ms_per_token(step) * self._trust * gain - (ms - ms[0]))

    def _ms_per_token(self, step: Step) -> float:
        if not self._tokens:
            return float(step.step_ms[len(step.request)] / len(step.request))
        return self._decode_ms / self._tokens

    @property
    def _trust(self) -> float:
        """Accepted over expected drafts, lest a boastful drafter be kept on."""
        return (self._accepted + _PRIOR_DRAFTS) / (self._expected + _PRIOR_DRAFTS)

    def _reconsider(self, advantage_ms: float, step: Step) -> None:
        """Switch once staying has cost more than switching would, as in renting skis."""
        regret_ms = -advantage_ms if self._drafting else advantage_ms
        self._regret_ms = max(0.0, self._regret_ms + regret_ms)
        switch_ms = self._patience_steps * step.step_ms[len(step.request)] + step.catch_up_ms
        if self._regret_ms > switch_ms:
            self._drafting, self._regret_ms = not self._drafting, 0.0
