"""vLLM's `num_speculative_tokens_per_batch_size`: a step's size sets the next draft length."""

from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import AfterValidator, Field

from dspark_sim.jit import Array, Int64, Record, inner_kernel, new_records
from dspark_sim.limits import MAX_BATCH_REQUESTS, MAX_GAMMA
from dspark_sim.policies.policy import DrafterKeys, Kernels, Load, Policy, Rule, Values
from dspark_sim.profiles.costs import Costs
from dspark_sim.profiles.drafters import AUTOREGRESSIVE, Drafter
from dspark_sim.profiles.profile import Profile
from dspark_sim.schema import WHOLE, Unswept, invalid

Schedule = tuple[tuple[int, ...], ...]  # from, to, drafts


def _checked(schedule: Schedule) -> Schedule:
    if not any(own[2:] and own[2] for own in schedule):
        raise invalid("never drafts. Use a policy of type none.")
    last = 0
    for index, own in enumerate(schedule):
        if len(own) != 3 or own[2] > MAX_GAMMA:
            raise invalid(f"write it as [from, to, drafts up to {MAX_GAMMA}].", index)
        if not last < own[0] <= own[1] or (index == 0 and own[0] != 1):
            raise invalid("ranges must start at 1, rise, and not overlap.", index)
        last = own[1]
    return schedule


class _Keys(DrafterKeys):
    schedule: (
        Annotated[Unswept[Unswept[Annotated[int, Field(ge=0), WHOLE]]], AfterValidator(_checked)]
        | None
    ) = None
    """vLLM's `num_speculative_tokens_per_batch_size`: [from, to, drafts] for each range."""


class _Range(Record):
    """It lasts until the next one starts, so a gap keeps the length before it."""

    min_requests: Int64
    drafts: Int64


@inner_kernel
def _draft_length(ranges: Array[_Range], rule: Rule, load: Load) -> int:
    current = 0
    while current + 1 < len(ranges) and ranges[current + 1].min_requests <= load.planned:
        current += 1
    return ranges[current].drafts


@dataclass(frozen=True)
class ByBatchSize(Policy):
    type_name = "by-batch-size"
    keys = _Keys
    required = {"schedule": "[[1, 16, 5], [17, 128, 1]]"}
    kernels = Kernels(_Range, draft_length=_draft_length)
    pads_admissions = False

    drafter: Drafter | None = AUTOREGRESSIVE
    schedule: Schedule = ()

    @classmethod
    def build(cls, values: Values, gamma: int) -> Self:
        return super().build(values, max(drafts for *_, drafts in values["schedule"]))

    def costs(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        """A length of 0 is not free: the drafter keeps its KV up to date."""
        assert self.drafter is not None
        return (
            super()
            .costs(profile, max_tokens, max_requests)
            ._replace(always_reads=True, min_passes=int(not self.drafter.is_parallel))
        )

    def memory(self) -> Array[_Range]:
        ranges = [own for own in self.schedule if own[0] <= MAX_BATCH_REQUESTS]
        starts, drafts = [own[0] for own in ranges], [min(self.k, own[2]) for own in ranges]
        return new_records(_Range, len(ranges), min_requests=starts, drafts=drafts)
