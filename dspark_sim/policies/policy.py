"""A policy as users name it: what it drafts with, and what it plans with."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dspark_sim.policies import engines
from dspark_sim.policies.protocol import DraftPolicy
from dspark_sim.policies.rules import PREFIX, THRESHOLD, VERIFY_ALL, Rule
from dspark_sim.profiles.costs import Costs, tabulate
from dspark_sim.profiles.profile import DraftKind, Profile
from dspark_sim.traces.trace import Trace

PolicyType = Literal[
    "none",
    "mtp",
    "fixed",
    "threshold",
    "dspark",
    "sglang",
    "vllm",
    "oracle",
    "by-batch-size",
    "ema",
    "python",
]
SglangTable = Literal["exported", "additive", "sps"]

MAX_LAG = 8
DEFAULT_LAG = 2
DEFAULT_LAGS = {"dspark": DEFAULT_LAG, "sglang": 2, "vllm": 1}

_KINDS = {"threshold": THRESHOLD} | dict.fromkeys([*DEFAULT_LAGS, "oracle"], PREFIX)


@dataclass(frozen=True)
class Script:
    """A policy that is called from Python, between the kernels."""

    name: str  # for messages
    new: Callable[[], DraftPolicy]
    drafter: DraftKind = "block"
    reads_confidence: bool = True


@dataclass(frozen=True)
class Policy:
    type: PolicyType
    k: int = 0
    threshold: float = 0.0
    lag: int = 0  # for `dspark`, 0 is Algorithm 1
    table: SglangTable = "exported"  # these three are `sglang`'s
    align: bool = False
    graph_requests: int = engines.SGLANG_GRAPH_REQUESTS
    script: Script | None = None
    raw_confidences: bool = False

    @property
    def needs_confidence(self) -> bool:
        if self.script:
            return self.script.reads_confidence
        return self.type in _KINDS and not self.is_bound

    @property
    def is_bound(self) -> bool:
        """It sees outcomes, so no engine could run it."""
        return self.type == "oracle"

    @property
    def drafter(self) -> DraftKind | None:
        if self.script:
            return self.script.drafter
        if self.type == "none":
            return None
        return "autoregressive" if self.type == "mtp" else "block"

    def view_of(self, trace: Trace) -> Trace:
        """The trace, with the confidences that this policy sees."""
        if not (self.is_bound or self.raw_confidences):
            return trace
        trace = replace(trace, accepted=trace.replayed, censored=None)  # outcomes stay as they are
        if self.is_bound:
            outcomes = trace.accepted[:, None] > np.arange(self.k)
            return replace(trace, confidence=outcomes.astype(np.float32))
        from scipy.special import expit, logit  # slow to load

        assert trace.confidence is not None
        raw = expit(logit(trace.confidence) * np.array(trace.temperatures or 1.0))
        return replace(trace, confidence=raw.astype(np.float32), temperatures=None)

    def costs(
        self, profile: Profile, max_tokens: int, max_requests: int, drafted: int | None = None
    ) -> Costs:
        """Of steps in which the drafter makes `drafted` drafts a request; by default, k."""
        drafted = self.k if drafted is None else drafted
        passes = drafted if self.drafter == "autoregressive" else 1
        padding = int(np.diff(self._tiers, prepend=0).max(initial=0))
        drafter = self.drafter if drafted else None
        return tabulate(profile, drafter, passes, max_tokens + padding, max_requests)

    def planner(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        """What it believes that steps cost, given that profile."""
        if self.type == "sglang":
            table = (self.table, self.k, self._tiers)
            return engines.sglang_table(profile, *table, max_tokens, max_requests)
        if self.type == "vllm":
            return engines.vllm_table(profile, max_tokens, max_requests)
        return self.costs(profile, max_tokens, max_requests)

    def rule(self, planner: Costs) -> Rule:
        return Rule(
            kind=_KINDS.get(self.type, VERIFY_ALL),
            k=self.k,
            threshold=float(self.threshold),
            lag=self.lag,
            planner=planner,
            early_stop=self.lag == 0 and not self.is_bound,
            counts_prefill=self.type != "sglang",
            tiers=self._tiers,
            align=self.align,
        )

    @property
    def _tiers(self) -> engines.Integers:
        if self.type == "sglang":
            return engines.sglang_tiers(self.k, self.graph_requests)
        return np.zeros(0, dtype=np.int64)
