"""What a decode step with a block drafter costs, and whether a scheduler can plan with that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dspark_sim.profiles.costs import decode_costs, verify_ms
from dspark_sim.profiles.profile import Profile

_USUAL_LOADS = (1, 4, 16, 64, 256)
_LEAST_SAVING = 0.01  # of a step's time, when every draft is dropped
_FEWEST_SIZES = 2  # with one, a scheduler that reads by floor keeps all drafts or none


class Load(NamedTuple):
    """Decode steps of one size, from anchors alone to full blocks."""

    requests: int
    full_tokens: int
    anchors_ms: float
    full_ms: float
    saving: float  # the most that trimming can take off `full_ms`, as a share of it
    listed_sizes: int  # above the anchors, up to the full blocks


def usual_loads(profile: Profile, gamma: int) -> list[int]:
    """Those whose full blocks the profile covers."""
    last = profile.verify.tokens[-1]
    return [requests for requests in _USUAL_LOADS if requests * (gamma + 1) <= last] or [1]


def examine(
    profile: Profile, concurrency: Sequence[int], gamma: int, context_tokens: int
) -> list[Load]:
    most = max(concurrency)
    by_tokens, by_requests = decode_costs(profile, most, most * (gamma + 1), context_tokens)
    sizes, ms = np.array(profile.verify.tokens), np.array(profile.verify.ms)
    # A point that only squares off a level segment, just before the next size, tells nothing new.
    corners = np.flatnonzero((np.diff(sizes)[1:] == 1) & (np.diff(ms)[:-1] == 0)) + 1
    sizes = np.delete(sizes, corners[np.diff(sizes)[corners - 1] > 1])

    def load(requests: int) -> Load:
        full = requests * (gamma + 1)
        step_ms = by_tokens[requests : full + 1] + by_requests[requests]
        listed = int(((sizes > requests) & (sizes <= full)).sum())
        saving = 1 - step_ms.min() / step_ms[-1]
        return Load(requests, full, step_ms[0], step_ms[-1], saving, listed)

    return [load(requests) for requests in concurrency]


def planning_warnings(profile: Profile, loads: Sequence[Load]) -> Iterator[str]:
    """Sentences that follow "The profile", as those of `Profile.warnings` do."""
    last = profile.verify.tokens[-1]

    def where(selected: Sequence[Load]) -> str:
        return f"at concurrency {', '.join(str(load.requests) for load in selected)}"

    if flat := [load for load in loads if load.saving < _LEAST_SAVING]:
        yield (
            f"can never trim to any purpose {where(flat)}: dropping drafts saves at most "
            f"{max(load.saving for load in flat):.2%} of a step, so a scheduler verifies nearly "
            "all of them."
        )
    if coarse := [
        load
        for load in loads
        if load.listed_sizes < min(_FEWEST_SIZES, load.full_tokens - load.requests)
        and load.requests < last
    ]:
        first = coarse[0]
        yield (
            f"is too coarse {where(coarse)}: from {first.requests + 1:,} to {first.full_tokens:,} "
            f"tokens it lists {'one size' if first.listed_sizes else 'no size'}, so what a draft "
            "costs there is a guess. Time more sizes."
        )
    if beyond := [load for load in loads if load.full_tokens > last]:
        yield (
            f"ends at {last:,} tokens, but full blocks {where(beyond)} need up to "
            f"{max(load.full_tokens for load in beyond):,}. Their cost is extrapolated."
        )
    at_end, past_end = verify_ms(profile, np.array([last, 2 * last]))
    if past_end <= at_end:
        yield f"does not rise at its end, so tokens past {last:,} look free."
