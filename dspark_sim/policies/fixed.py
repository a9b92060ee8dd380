"""Policies that verify every draft, and so need no kernel."""

from dataclasses import dataclass

from dspark_sim.policies.policy import Policy, Values
from dspark_sim.profiles.drafters import AUTOREGRESSIVE, Drafter
from dspark_sim.schema import Section


@dataclass(frozen=True)
class NoSpeculation(Policy):
    type_name = "none"
    keys = Section

    k: int = 0
    drafter: Drafter | None = None


@dataclass(frozen=True)
class Fixed(Policy):
    type_name = "fixed"
    drafter_kinds = ("block",)

    def default_name(self, values: Values) -> str:
        return f"{self.type_name}-{self.k}"


@dataclass(frozen=True)
class Mtp(Fixed):
    type_name = "mtp"
    drafter_kinds = ("autoregressive",)

    k: int = 1
    drafter: Drafter | None = AUTOREGRESSIVE


def fixed_length(drafter: Drafter, k: int) -> Policy:
    """The policy that makes and verifies k drafts with that drafter."""
    return (Fixed if drafter.is_parallel else Mtp)(k, drafter) if k else NoSpeculation()
