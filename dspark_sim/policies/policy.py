"""What every type of policy has: its keys, its drafter, its belief about costs, and its kernels.

A kernel sees confidences and costs, never the outcome of a draft that has not been verified.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dspark_sim.jit import Array, inner_kernel, new_integers
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.policies.budget import Buckets, new_buckets
from dspark_sim.profiles.costs import Batch, Costs, costs_of, tabulate
from dspark_sim.profiles.drafters import BLOCK, DRAFTERS, METHODS, Drafter
from dspark_sim.profiles.estimate.deployment import ProfileReferences
from dspark_sim.profiles.profile import Profile
from dspark_sim.schema import WHOLE, Section, Swept, invalid
from dspark_sim.traces.trace import Trace

MAX_LAG = 8
DEFAULT_LAG = 2
NO_HISTORY = -1

Values = Mapping[str, Any]  # one value for each key of a policy's entry, or None

if TYPE_CHECKING:
    DrafterName = str
    Method = str
else:
    DrafterName, Method = Literal[tuple(DRAFTERS)], Literal[tuple(METHODS)]


class Rule(NamedTuple):
    """A policy as the step holds it."""

    kernels: int  # their number in the table of types
    k: int  # the most drafts for a request
    lag: int  # how many steps back `Decodes.lagged_row` looks
    planner: Costs  # what the policy believes that a step costs
    memory: NDArray[np.uint8]  # its records: a row for each rank


class Decodes(NamedTuple):
    """One slot for each decoding request of the batch in hand, and space for the scheduler."""

    confidence: NDArray[np.float32]  # the trace's, by row
    place: Array[int]  # in the step's plan
    row: Array[int]  # of the request's current drafts
    lagged_row: Array[int]  # of its drafts `lag` steps back, or NO_HISTORY
    offered: Array[int]  # drafts that the token budget has room for
    drafts: Array[int]  # the policy's answer
    stopped: Array[int]  # by pass, from 1: the decodes that the drafter has stopped for
    survival: NDArray[np.float64]  # by position, then by slot
    ms_by_drafts: NDArray[np.float64]
    buckets: Buckets


class Load(NamedTuple):
    """A rank's requests, before its next step is planned."""

    planned: int  # in its latest plan
    running: int
    waiting: int


class StepTotals(NamedTuple):
    """What came of a rank's step."""

    draft_length: int
    decodes: int
    accepted_drafts: int
    step_ns: int


class Kernels(NamedTuple):
    """A policy's inner kernels, each optional. The first argument is the rank's `memory`."""

    memory: type  # a `Record`
    draft_length: Callable[[Any, Rule, Load], int] | None = None
    """Drafts for each request of the next plan. The default is k."""
    choose: Callable[[Any, Rule, Batch, Decodes], int] | None = None
    """Fills `drafts`, and returns the tokens of padding. The default is to verify all."""
    observe: Callable[[Any, StepTotals], int] | None = None
    """Hears the outcome, and returns 0."""


class LengthKeys(Section):
    k: Swept[Annotated[int, Field(ge=1, le=MAX_GAMMA), WHOLE]] | None = None
    """Drafts per request. The default is 1 for `mtp`, and otherwise the trace's whole block."""
    method: Swept[Method] | None = None
    """The kind of drafter, as vLLM names it. The default is `mtp` or `dspark`, by the type."""


class ConfidenceKeys(LengthKeys):
    confidences: Swept[Literal["calibrated", "raw"]] | None = None
    """`raw` undoes the trace's temperatures and offsets."""


class PlannerKeys(LengthKeys):
    planner_profile: ProfileReferences | None = None
    """The costs that the policy believes. Steps are still charged by `profile`."""


class DrafterKeys(LengthKeys):
    drafter: Swept[DrafterName] | None = None
    """Which draft cost is charged: `block` for `python`, and otherwise `autoregressive`."""


@dataclass(frozen=True)
class Policy:
    """A subclass is one `type` of an experiment. A field is set by the key of the same name."""

    type_name: ClassVar[str]
    keys: ClassVar[type[Section]] = LengthKeys  # those of its entry, besides `name` and `trace`
    required: ClassVar[Mapping[str, str]] = {}  # keys that it needs, each with an example
    kernels: ClassVar[Kernels | None] = None
    drafter_kinds: ClassVar[tuple[str, ...]] = ()  # the one that it must have, if any
    pads_admissions: ClassVar[bool] = True  # under vLLM's batching, a last token to 1 + k
    sees_outcomes: ClassVar[bool] = False  # so no engine could run it
    fits_length: ClassVar[bool] = False  # it shortens its blocks to fit the token budget
    prominence: ClassVar[int] = 0  # a report features the policy that has the most

    k: int
    drafter: Drafter | None = BLOCK
    lag: int = 0
    confidences: str = "calibrated"

    @classmethod
    def check(cls, entry: Any) -> None:
        """Raise `invalid` if keys of its entry contradict each other."""
        for method in entry.method or ():
            kinds = entry.drafter or cls.drafter_kinds
            if kinds and any(METHODS[method].kind != kind for kind in kinds):
                fitting = [name for name, own in METHODS.items() if own.kind == kinds[0]]
                cause = f"{method} is not of the kind {' and '.join(kinds)}."
                raise invalid(f"{cause} Choose from: {', '.join(fitting)}.", "method")

    @classmethod
    def build(cls, values: Values, gamma: int) -> Self:
        """`gamma` is the number of drafts that the trace has for each round."""
        given = {f.name: values[f.name] for f in fields(cls) if values.get(f.name) is not None}
        if "drafter" in given:
            given["drafter"] = DRAFTERS[given["drafter"]]
        if values.get("method"):
            given["drafter"] = METHODS[values["method"]]
        given.setdefault("k", getattr(cls, "k", gamma))
        return cls(**given)

    def default_name(self, values: Values) -> str:
        parts = [self.name_stem(values)] + [f"k{self.k}"] * (values["k"] is not None)
        if self.lag != type(self).lag:
            parts.append(f"lag{self.lag}" if self.lag else "sync")
        return "-".join(parts)

    def name_stem(self, values: Values) -> str:
        return self.type_name

    def resolved(self) -> dict[str, Any]:
        """The values that its keys took, where a default may have stood in."""
        return {"k": self.k, "lag": self.lag or None}

    @property
    def needs_confidence(self) -> bool:
        return issubclass(self.keys, ConfidenceKeys)

    def view_of(self, trace: Trace) -> Trace:
        """The trace, with the confidences that this policy sees."""
        if self.confidences != "raw":
            return trace
        # Outcomes stay as they are.
        return replace(trace, accepted=trace.replayed, censored=None).uncalibrated()

    def costs(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        costs = costs_of(profile, self.drafter, self.k, self.needs_confidence)
        return tabulate(costs, max_tokens, max_requests)

    def planner(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        """What it believes that steps cost, given that profile."""
        return self.costs(profile, max_tokens, max_requests)

    def with_max_requests(self, max_requests: int) -> Self:
        """On an engine that runs no more than that many."""
        return self

    def planner_tokens(self, profile: Profile) -> int:
        """How far `planner` tabulates that profile, if that may be past the token budget."""
        return 0

    def memory(self) -> Array[Any] | None:
        """Records of `kernels.memory`: its settings, and its state before the first step."""
        return None


def new_decodes(slots: int, k: int, confidence: NDArray[np.float32]) -> Decodes:
    place, row, lagged_row, offered, drafts = new_integers(5, slots)
    survival, buckets = np.zeros(slots * k), new_buckets(slots * k)
    return Decodes(
        confidence,
        place,
        row,
        lagged_row,
        offered,
        drafts,
        new_integers(k + 1),
        survival,
        np.zeros(slots * k + 1),
        buckets,
    )


@inner_kernel
def verify_all(batch: Batch, decodes: Decodes) -> None:
    for slot in range(batch.decodes):
        decodes.drafts[slot] = decodes.offered[slot]
