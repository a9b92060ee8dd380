"""A policy as users name it, and what each type drafts with."""

from dataclasses import dataclass
from typing import Literal

from dspark_sim.policies.rules import PREFIX, THRESHOLD, VERIFY_ALL, Rule
from dspark_sim.profiles.costs import Costs, tabulate
from dspark_sim.profiles.profile import DraftKind, Profile

PolicyType = Literal["none", "mtp", "fixed", "threshold", "dspark"]

MAX_LAG = 8
DEFAULT_LAG = 2

_KINDS = {"threshold": THRESHOLD, "dspark": PREFIX}


@dataclass(frozen=True)
class Policy:
    type: PolicyType
    k: int = 0
    threshold: float = 0.0
    lag: int = 0  # for `dspark`, 0 is Algorithm 1

    @property
    def needs_confidence(self) -> bool:
        return self.type in _KINDS

    @property
    def drafter(self) -> DraftKind | None:
        if self.type == "none":
            return None
        return "autoregressive" if self.type == "mtp" else "block"

    def costs(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        passes = self.k if self.drafter == "autoregressive" else 1
        return tabulate(profile, self.drafter, passes, max_tokens, max_requests)

    def rule(self, planner: Costs) -> Rule:
        kind = _KINDS.get(self.type, VERIFY_ALL)
        return Rule(kind, self.k, float(self.threshold), self.lag, planner)
