"""The engines' ways of choosing one draft length for the whole batch, without confidences."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from numpy.typing import ArrayLike
from pydantic import Field

from dspark_sim.limits import MAX_GAMMA
from dspark_sim.policies.engines import SGLANG_GRAPH_REQUESTS, sglang_tiers
from dspark_sim.policies.protocol import Outcome, Step
from dspark_sim.schema import Section


class ByBatchSize:
    """vLLM's `num_speculative_tokens_per_batch_size`. A step's size governs the next draft."""

    reads_confidence = False

    def __init__(self, ranges: Sequence[Sequence[int]]) -> None:
        """Rising [from, to, k]. A gap, and all beyond the last range, keep the k before."""
        self._starts, self._lengths = [own[0] for own in ranges], [own[2] for own in ranges]
        self._requests = 1

    def draft_length(self, most: int) -> int:
        return min(most, self._lengths[bisect_right(self._starts, self._requests) - 1])

    def choose(self, step: Step) -> ArrayLike:
        self._requests = step.requests
        return step.offered


class EmaSlot(Section):
    """SGLang's adaptive settings for a range of batch sizes, under its names."""

    candidate_steps: Annotated[list[Annotated[int, Field(ge=0, le=MAX_GAMMA)]], Field(min_length=1)]
    ema_alpha: Annotated[float, Field(gt=0, le=1)] = 0.2
    warmup_batches: Annotated[int, Field(ge=0)] = 10
    update_interval: Annotated[int, Field(ge=1)] = 5
    up_hysteresis: float = 0.0
    down_hysteresis: float = -0.25
    ceiling_coeff: Annotated[float, Field(ge=0, le=1e300)] = 0.0


DEFAULT_EMA_SLOTS = {
    1: EmaSlot(candidate_steps=[1, 3, 5, 7]),
    8: EmaSlot(candidate_steps=[0, 1, 3], down_hysteresis=0.0),
    32: EmaSlot(candidate_steps=[0, 1], down_hysteresis=0.0),
    64: EmaSlot(candidate_steps=[0], down_hysteresis=0.0),
}


@dataclass
class _Tracker:
    """One slot's length, and the mean accepted drafts that it follows."""

    slot: EmaSlot
    candidates: list[int]
    index: int
    ema: float
    batches: int = 0

    @property
    def steps(self) -> int:
        return self.candidates[self.index]

    def hear(self, mean_accepted: float) -> None:
        slot = self.slot
        if self.steps:
            self.ema += slot.ema_alpha * (mean_accepted - self.ema)
        self.batches += 1
        past_warm_up = self.batches - slot.warmup_batches
        if past_warm_up > 0 and past_warm_up % slot.update_interval == 0:
            self._move()

    def _move(self) -> None:
        slot, candidates, start, top = (
            self.slot,
            self.candidates,
            self.index,
            len(self.candidates) - 1,
        )
        if not self.steps:
            self.index = min(top, self.index + 1)
            self.ema = self.steps - 1 if self.ema < 0 else self.ema
            return
        while (
            self.index
            and self.ema <= max(candidates[self.index - 1] - 0.5, 0.5) + slot.down_hysteresis
        ):
            self.index -= 1
        while start <= self.index < top and self.ema > self.steps - 0.5 + slot.up_hysteresis:
            self.index += 1
        if self.index <= start and slot.ceiling_coeff:
            ceiling = max(1, math.ceil(self.ema * slot.ceiling_coeff))
            self.index = min(self.index, max(0, bisect_right(candidates, ceiling) - 1))


class Ema:
    """SGLang's `--speculative-adaptive`: the length follows a moving mean of accepted drafts."""

    reads_confidence = False

    def __init__(self, slots: Mapping[int, EmaSlot], k: int) -> None:
        """`slots` go by the least batch size that they serve. Candidates above `k` become `k`."""
        self._starts = sorted(slots)
        self._trackers = []
        for start in self._starts:
            candidates = sorted({min(k, steps) for steps in slots[start].candidate_steps})
            index = candidates.index(k) if k in candidates else len(candidates) // 2
            self._trackers.append(_Tracker(slots[start], candidates, index, candidates[index] - 1))
        self._graph_requests = sglang_tiers(0, SGLANG_GRAPH_REQUESTS).tolist()
        self._drafted_by = self._next = self._trackers[0]

    def draft_length(self, most: int) -> int:
        self._drafted_by = self._next
        return min(most, self._next.steps)

    def choose(self, step: Step) -> ArrayLike:
        if decodes := len(step.offered):
            padded = next((size for size in self._graph_requests if size >= decodes), decodes)
            self._next = self._trackers[max(0, bisect_right(self._starts, padded) - 1)]
        return step.offered

    def observe(self, outcome: Outcome) -> None:
        if len(outcome.accepted):
            self._drafted_by.hear(float(outcome.accepted.mean()))
