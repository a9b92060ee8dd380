"""A profile turned into the lookup tables that a step is priced with."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import kernel
from dspark_sim.profiles.profile import DraftKind, Profile

Floats = NDArray[np.float64]


class Costs(NamedTuple):
    ms_by_tokens: Floats  # verifying, and the drafter's reading of the same tokens
    ms_by_requests: Floats  # drafting and host time
    kv_read_ms_per_token: float
    prefill_attention_ms_per_pair: float


@kernel
def overhead_ms(costs: Costs, requests: int, context_tokens: int, prefill_pairs: int) -> float:
    """The part of a step's time that does not depend on how many drafts are verified."""
    ms: float = costs.ms_by_requests[requests]
    ms += costs.kv_read_ms_per_token * context_tokens
    return ms + costs.prefill_attention_ms_per_pair * prefill_pairs


def tabulate(
    profile: Profile, drafter: DraftKind | None, passes: int, max_tokens: int, max_requests: int
) -> Costs:
    tokens, requests = np.arange(max_tokens + 1), np.arange(max_requests + 1)
    by_tokens = verify_ms(profile, tokens)
    by_requests = profile.host_ms_per_step + profile.host_ms_per_request * requests
    if own := profile.by_requests:
        by_requests = by_requests + interpolate(own.requests, own.ms, requests)
    if curve := profile.draft_curve(drafter):
        by_requests = by_requests + passes * interpolate(curve.requests, curve.ms, requests)
        by_tokens = by_tokens + curve.ms_per_token * tokens
    return Costs(
        by_tokens,
        by_requests,
        float(profile.kv_read_ms_per_token),
        float(profile.prefill_attention_ms_per_pair),
    )


def catch_up_ms_per_token(profile: Profile, drafter: DraftKind | None, k: int) -> float:
    """A drafter's time to read a token. Unless stated, that of one more token in its own pass."""
    curve = profile.draft_curve(drafter)
    if curve is None:
        return 0.0
    requests = max(1, curve.requests[-1] - curve.requests[0])
    tokens = requests * (k if drafter == "block" else 1)
    return curve.ms_per_token or max(0.0, curve.ms[-1] - curve.ms[0]) / tokens


def verify_ms(profile: Profile, tokens: NDArray[np.int64]) -> Floats:
    sizes, ms = profile.verify.tokens, profile.verify.ms
    if profile.graph_limit is None:
        return interpolate(sizes, ms, tokens)
    graphs = int(np.searchsorted(sizes, profile.graph_limit, side="right"))
    if len(sizes) - graphs >= 2:
        eager = interpolate(sizes[graphs:], ms[graphs:], tokens)
    else:  # too few points outside the graphs to have a slope of their own
        slope = _final_slope(sizes[:graphs], ms[:graphs])
        eager = ms[-1] + slope * np.maximum(tokens - sizes[-1], 0)
    graph = np.searchsorted(sizes[:graphs], tokens)
    return np.where(graph < graphs, np.take(ms, graph, mode="clip"), eager)


def interpolate(sizes: Sequence[int], ms: Sequence[float], at: NDArray[np.int64]) -> Floats:
    """Linear between points and level before the first. Past the last, the final slope goes on."""
    beyond = np.maximum(at - sizes[-1], 0)
    return np.asarray(np.interp(at, sizes, ms) + _final_slope(sizes, ms) * beyond)


def _final_slope(sizes: Sequence[int], ms: Sequence[float]) -> float:
    """The mean over the last doubling, so that a final shelf does not make tokens free."""
    if len(sizes) == 1:
        return 0.0
    start = max(sizes[0], sizes[-1] / 2)
    return max(0.0, (ms[-1] - float(np.interp(start, sizes, ms))) / (sizes[-1] - start))
