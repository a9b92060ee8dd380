"""What a step costs. Charging, planning, fitting and exporting all call `step_cost`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel
from dspark_sim.profiles.drafters import BLOCK, Drafter
from dspark_sim.profiles.profile import Profile, RequestCurve

Floats = NDArray[np.float64]


class Batch(NamedTuple):
    """A step before its drafts are chosen."""

    requests: int
    draft_length: int = 0  # drafts made for each request. At 0 the drafter is skipped.
    context_tokens: int = 0  # whose KV the requests already hold
    prefill_pairs: int = 0  # of a prefilled token and a token that it attends to
    unread_tokens: int = 0  # that the drafter was skipped for, and has to catch up on
    decodes: int = 0  # requests that are past their prefill: only they have drafts
    base_tokens: int = 0  # anchors and prefill chunks
    certain_tokens: int = 0  # requests that emit a token whatever is verified
    skips_passes: int = 0  # 1 if nobody could use new drafts, so the drafter only reads


class Costs(NamedTuple):
    """A profile's terms for one drafter. The curves are indexed by a count, or an array of them."""

    verify_ms: Any  # by tokens
    host_ms: Any  # by requests
    draft_pass_ms: Any  # by requests
    max_passes: int = 0
    draft_ms_per_token: float = 0.0
    catch_up_ms_per_token: float = 0.0
    kv_read_ms_per_token: float = 0.0
    prefill_attention_ms_per_pair: float = 0.0
    window_tokens: int = 0
    window_read_ms_per_token: float = 0.0
    window_attention_ms_per_pair: float = 0.0
    pass_read_ms_per_token: float = 0.0
    always_reads: bool = False  # the drafter never falls behind, even at a length of 0
    min_passes: int = 0


class StepCost(NamedTuple):
    """A step's time, and two ways to divide it. Each is an array if a count was one."""

    total_ms: Any

    by_tokens_ms: Any
    by_requests_ms: Any  # the same however many drafts are verified

    verify_ms: Any
    draft_ms: Any
    host_ms: Any
    kv_read_ms: Any
    prefill_attention_ms: Any


@inner_kernel
def step_cost(costs: Costs, batch: Batch, tokens: Any) -> StepCost:
    """Of the batch with `tokens` in all. From Python, its counts may be arrays."""
    passes = max(min(batch.draft_length, costs.max_passes), costs.min_passes)
    reads = passes > 0 or costs.always_reads
    verify_ms, host_ms = costs.verify_ms[tokens], costs.host_ms[batch.requests]
    pass_ms = (
        costs.draft_pass_ms[batch.requests] + costs.pass_read_ms_per_token * batch.context_tokens
    )
    passes_ms = (0 if batch.skips_passes else passes) * pass_ms
    reading_ms = (costs.draft_ms_per_token if reads else 0.0) * tokens
    catch_up_ms = (
        costs.catch_up_ms_per_token if passes and not costs.always_reads else 0.0
    ) * batch.unread_tokens
    kv_read_ms = costs.kv_read_ms_per_token * batch.context_tokens
    attention_ms = costs.prefill_attention_ms_per_pair * batch.prefill_pairs
    if costs.window_tokens:  # as if every request had the batch's mean context
        most_read = costs.window_tokens * batch.requests
        most_pairs = costs.window_tokens * (batch.base_tokens - batch.decodes)
        read = batch.context_tokens
        read = read - (read - most_read) * (read > most_read)  # `min`, for arrays too
        pairs = batch.prefill_pairs
        pairs = pairs - (pairs - most_pairs) * (pairs > most_pairs)
        kv_read_ms = kv_read_ms + costs.window_read_ms_per_token * read
        attention_ms = attention_ms + costs.window_attention_ms_per_pair * pairs

    by_tokens_ms = verify_ms + reading_ms + catch_up_ms
    by_requests_ms = host_ms + passes_ms + kv_read_ms + attention_ms
    return StepCost(
        by_tokens_ms + by_requests_ms,
        by_tokens_ms,
        by_requests_ms,
        verify_ms,
        passes_ms + reading_ms + catch_up_ms,
        host_ms,
        kv_read_ms,
        attention_ms,
    )


@inner_kernel
def stopped_early(cost: StepCost, costs: Costs, batch: Batch, stopped: NDArray[Any]) -> StepCost:
    """The cost if `stopped[n]` decodes take no part in pass n. Without any, it does not run."""
    saved_ms = 0.0
    read_ms = costs.pass_read_ms_per_token * batch.context_tokens  # shared evenly by the requests
    for number in range(1, 0 if batch.skips_passes else batch.draft_length + 1):
        saved_ms += costs.draft_pass_ms[batch.requests] + read_ms
        if not stopped[number] or stopped[number] < batch.decodes:
            left = batch.requests - stopped[number]
            saved_ms -= costs.draft_pass_ms[left] + read_ms * left / max(batch.requests, 1)
    return StepCost(
        cost.total_ms - saved_ms,
        cost.by_tokens_ms,
        cost.by_requests_ms - saved_ms,
        cost.verify_ms,
        cost.draft_ms - saved_ms,
        cost.host_ms,
        cost.kv_read_ms,
        cost.prefill_attention_ms,
    )


def costs_of(
    profile: Profile, drafter: Drafter | None = None, k: int = 1, by_confidence: bool = False
) -> Costs:
    """With a drafter that makes up to `k` drafts. Kernels need it tabulated."""
    curve = drafter.curve(profile) if drafter else None
    window = profile.window
    return Costs(
        _Curve(partial(verify_ms, profile)),
        _Curve(partial(_host_ms, profile, by_confidence)),
        _Curve(partial(_ms_by_requests, curve)),
        drafter.passes(k) if drafter else 0,
        float(curve.ms_per_token) if curve else 0.0,
        float(drafter.catch_up_ms_per_token(profile, k)) if drafter else 0.0,
        float(profile.kv_read_ms_per_token),
        float(profile.prefill_attention_ms_per_pair),
        window.tokens if window else 0,
        float(window.kv_read_ms_per_token) if window else 0.0,
        float(window.prefill_attention_ms_per_pair) if window else 0.0,
        float(curve.kv_read_ms_per_token) if curve else 0.0,
    )


def tabulate(costs: Costs, max_tokens: int, max_requests: int) -> Costs:
    tokens, requests = np.arange(max_tokens + 1), np.arange(max_requests + 1)
    return costs._replace(
        verify_ms=costs.verify_ms[tokens],
        host_ms=costs.host_ms[requests],
        draft_pass_ms=costs.draft_pass_ms[requests],
    )


def lookup_table(ms_by_tokens: Floats, ms_by_requests: Floats) -> Costs:
    """An engine's table of whole steps, which knows nothing of their parts."""
    return Costs(ms_by_tokens, ms_by_requests, np.zeros_like(ms_by_requests))


def decode_costs(
    profile: Profile, max_requests: int, max_tokens: int, context_tokens: int = 0
) -> tuple[Floats, Floats]:
    """Decode steps with a block drafter: ms by tokens, and by requests of that context."""
    costs = costs_of(profile, BLOCK)
    requests: Any = np.arange(max_requests + 1)
    by_tokens = step_cost(costs, Batch(0, draft_length=1), np.arange(max_tokens + 1))
    by_requests = step_cost(costs, Batch(requests, 1, context_tokens * requests), 0)
    return by_tokens.by_tokens_ms, by_requests.by_requests_ms


class _Curve:
    """Indexed like a table, but computed only where it is read."""

    def __init__(self, ms_at: Callable[[Any], Floats]) -> None:
        self._ms_at = ms_at

    def __getitem__(self, counts: Any) -> Floats:
        return self._ms_at(np.asarray(counts))


def _host_ms(profile: Profile, by_confidence: bool, requests: NDArray[np.int64]) -> Floats:
    linear_ms = profile.host_ms_per_step + profile.host_ms_per_request * requests
    if by_confidence and (scheduling := profile.scheduling):
        linear_ms = linear_ms + scheduling.ms_per_step + scheduling.ms_per_request * requests
    return linear_ms + _ms_by_requests(profile.by_requests, requests)


def _ms_by_requests(curve: RequestCurve | None, requests: NDArray[np.int64]) -> Floats:
    return interpolate(curve.requests, curve.ms, requests) if curve else np.zeros(requests.shape)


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
    """The mean over the last doubling, so that a level last segment does not make tokens free."""
    if len(sizes) == 1:
        return 0.0
    start = max(sizes[0], sizes[-1] / 2)
    return max(0.0, (ms[-1] - float(np.interp(start, sizes, ms))) / (sizes[-1] - start))
