"""What a policy written in Python is shown, and what it answers."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Step:
    """A step before its drafts are chosen. Arrays of length R are of its decoding requests."""

    confidence: Floats
    """[R, k]: the chance that each draft is accepted, given that those before it are."""
    offered: Integers
    """The most drafts that each request may verify: k, unless the token budget has run out."""
    request: Integers
    """Numbers that tell requests apart, from step to step."""
    request_class: NDArray[np.str_]
    speed_floor: Floats
    """Its SLO in tok/s, or 0."""
    age_ms: Floats
    """Since it was sent."""
    decoding_ms: Floats
    """Since its first token."""
    generated_tokens: Integers
    context_tokens: Integers
    rounds: Integers
    """Its steps of decoding so far. Preemption sets it back to 0."""

    number: int
    """Of the step, from 1."""
    now_ms: float
    requests: int
    """In the step, prefills included."""
    base_tokens: int
    """Already in the step: anchors and prefill chunks."""
    certain_tokens: int
    """Emitted whatever is verified."""
    step_ms: Floats
    """`step_ms[b]`: the planner's time for this step with b tokens in all. It reaches as far as
    whole blocks would take it, and includes drafting unless that was skipped."""
    draft_ms: float
    """The planner's time for drafting whole blocks in this step, whether or not that is done."""
    catch_up_ms: float
    """What the drafter needs to read the tokens that it was skipped for. A step that drafts pays
    this on top of `step_ms`."""
    waiting: int = 0
    """Requests in the queue."""
    free_kv_tokens: float = math.inf
    graph_tokens: Integers = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """The sizes that steps are padded to, rising. `step_ms` includes the padding."""


@dataclass(frozen=True, slots=True)
class Batch:
    """The requests before a step is planned. Arrays of length R are of those past their prefill."""

    request: Integers
    generated_tokens: Integers
    context_tokens: Integers

    running: int
    """Requests, prefills included."""
    waiting: int
    free_kv_tokens: float
    max_tokens: int
    """The token budget. A request takes one more of it than it has drafts made."""
    ms_by_length: Floats
    """`ms_by_length[k]`: the planner's time to make and verify k drafts for each of the R."""
    catch_up_ms: float


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of the `Step` that the policy saw last, in the same order."""

    drafts: Integers
    accepted: Integers
    step_ms: float
    """What the step really took."""
    finished: Integers = field(default_factory=lambda: np.zeros(0, dtype=np.int64))
    """The `request` numbers of those that ended with it, so that their state can be dropped."""


class DraftPolicy(Protocol):
    """Each replica gets an instance of its own, so a policy may keep state.

    It may also define:

    - `observe(self, outcome: Outcome) -> None`, called after each step.
    - `draft_length(self, most: int) -> int`, called before each step is formed: how many drafts
      the drafter makes. 0 skips the drafter. A further parameter named `batch` is given a `Batch`.
    - `keep_drafting(self, step: Step) -> ArrayLike`, called between the passes of an autoregressive
      drafter with the confidences so far: whether to go on, for each request or for all.
    - `reads_confidence = False`, to run on traces without confidences. They are then NaN.
    """

    def choose(self, step: Step) -> ArrayLike:
        """Drafts to verify for each request, from 0 to `step.offered`."""
