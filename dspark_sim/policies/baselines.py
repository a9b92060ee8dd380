"""Published policies to compare with. Each follows a summary of its paper, and not its code."""

import numpy as np
from numpy.typing import ArrayLike

from dspark_sim.policies.examples import share, survival_of
from dspark_sim.policies.protocol import Batch, Floats, Outcome, Step


class SmartSpec:
    """After arXiv 2406.14066: the one length that gives the most expected tokens per unit of time.

    Args:
        memory_drafts: how many drafts the moving mean of acceptance looks back over.
        probe_steps: after so many steps without drafts it makes one, to update that mean.
    """

    reads_confidence = False

    def __init__(self, memory_drafts: float = 500, probe_steps: int = 1000) -> None:
        self._memory_drafts, self._probe_steps = memory_drafts, probe_steps
        self._accepted, self._judged, self._idle_steps = 7.0, 10.0, 0

    def draft_length(self, most: int, batch: Batch) -> int:
        tokens = np.cumsum((self._accepted / self._judged) ** np.arange(most + 1))
        length = int(np.argmax(tokens / batch.ms_by_length))
        return length or int(self._idle_steps >= self._probe_steps)

    def choose(self, step: Step) -> ArrayLike:
        self._idle_steps = 0 if step.confidence.shape[1] else self._idle_steps + 1
        return step.offered

    def observe(self, outcome: Outcome) -> None:
        judged = np.minimum(outcome.accepted + 1, outcome.drafts).sum()  # up to the first rejection
        keep = np.exp(-judged / self._memory_drafts)
        self._accepted = keep * self._accepted + outcome.accepted.sum()
        self._judged = keep * self._judged + judged


class Tetris:
    """After arXiv 2502.15197: draft `extra` more than `drafts`, and verify the batch's likeliest.

    Args:
        drafts: the mean number that a request verifies.
    """

    def __init__(self, drafts: int = 3, extra: int = 2) -> None:
        self._drafts, self._extra = drafts, extra

    def draft_length(self, most: int) -> int:
        return min(most, self._drafts + self._extra)

    def choose(self, step: Step) -> ArrayLike:
        return share(self._drafts * len(step.request), survival_of(step.confidence, step))


class SpecDecPlusPlus:
    """After arXiv 2405.19715: stop once a rejection so far is likelier than `threshold`."""

    def __init__(self, threshold: float = 0.5) -> None:
        self._threshold = threshold

    def keep_drafting(self, step: Step) -> ArrayLike:
        return np.asarray(1 - step.confidence.prod(axis=1) <= self._threshold)

    def choose(self, step: Step) -> ArrayLike:
        return step.offered


class Bandit:
    """After arXiv 2505.15141: an upper confidence bound on each length's tokens per unit of time.

    Batch sizes within a factor of two share a bandit. The lengths start at 1, because one step
    without drafts would book the drafter's catching up to the next length.

    Args:
        exploration: the width of the bound, as a share of the best rate.
    """

    reads_confidence = False

    def __init__(self, exploration: float = 0.5) -> None:
        self._exploration = exploration
        self._totals: dict[int, Floats] = {}  # by size: steps, tokens per request and ms, by length
        self._size = self._length = 0  # of the latest step

    def draft_length(self, most: int, batch: Batch) -> int:
        size = len(batch.request).bit_length()
        steps, tokens, ms = self._totals.setdefault(size, np.zeros((3, most)))
        if not steps.all():
            return 1 + int(np.argmin(steps))
        rate, width = tokens / ms, np.sqrt(np.log(steps.sum()) / steps)
        return 1 + int(np.argmax(rate + self._exploration * rate.max() * width))

    def choose(self, step: Step) -> ArrayLike:
        self._size, self._length = len(step.request).bit_length(), step.confidence.shape[1]
        return step.offered

    def observe(self, outcome: Outcome) -> None:
        if self._size and self._size in self._totals:
            tokens = 1 + outcome.accepted.mean()
            self._totals[self._size][:, self._length - 1] += 1, tokens, outcome.step_ms
