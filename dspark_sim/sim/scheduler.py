"""Planning a rank's next step, by the rules of vLLM 0.35.0 or of SGLang 1.0.1.

With asynchronous scheduling, a step is planned while others are in flight. Their drafts then count
as accepted for KV, and as rejected for the output's length.

A hit on the host is loaded while vLLM runs steps without the request, and during SGLang's prefill.
"""

import numpy as np

from dspark_sim.jit import Array, inner_kernel
from dspark_sim.sim.kv_cache import (
    blocks_for,
    cache_segments,
    find_prefix,
    hold_blocks,
    take_prefix,
)
from dspark_sim.sim.queues import admit_first_waiting, preempt
from dspark_sim.sim.state import Engine, Rank, Request, Scheduled, known_tokens, planned_tokens

# SGLang's admission keeps KV free for a share of the output that running requests still owe.
FIRST_RESERVE_RATIO = 0.7
_MIN_RESERVE_RATIO = 0.098
_RATIO_FALL_PER_STEP = (FIRST_RESERVE_RATIO - _MIN_RESERVE_RATIO) / 600
_MAX_RESERVED_TOKENS = 4096
_TOKENS_AFTER_RETRACTION = 20


@inner_kernel
def plan_step(rank: Rank, engine: Engine, k: int, now_ns: int) -> bool:
    """Add a plan with up to k drafts a request to the rank's plans. An empty one is dropped."""
    own = rank.own
    place = own.first_plan + own.plans
    place -= len(rank.plans) * (place >= len(rank.plans))
    if engine.prefill_first:
        size, budget = _plan_as_sglang(rank, engine, rank.scheduled[place], k, now_ns)
        rank.plans[place].loaded_ns = own.link_free_ns
    else:
        size, budget = _plan_as_vllm(rank, engine, rank.scheduled[place], k, now_ns)
    if not size:
        return False
    rank.plans[place].size, rank.plans[place].draft_length = size, k
    own.plans += 1
    own.planned_requests, own.held_blocks = size, engine.kv_blocks - own.free_blocks
    if own.running + engine.min_free_slots > engine.max_seqs:
        rank.counts.waits_for_slot += own.waiting
    elif budget <= engine.extra_budget:
        rank.counts.waits_for_budget += own.waiting
    else:
        rank.counts.waits_for_kv += own.waiting
    return True


@inner_kernel
def _plan_as_vllm(
    rank: Rank, engine: Engine, plan: Array[Scheduled], k: int, now_ns: int
) -> tuple[int, int]:
    """Running requests, then waiting ones, with chunks beside decodes.

    Returns the number of requests scheduled, and the token budget that is left.
    """
    own, budget, extra = rank.own, engine.max_batched_tokens, engine.extra_budget
    size = place = 0
    preempted = has_prefills = False
    while place < own.running and budget > extra:
        request_id = rank.running[np.uint32(place)]
        request = rank.requests[np.uint32(request_id)]
        tokens = _next_tokens(engine, request, budget - extra, k)
        if tokens and (request.decoding or request.loaded_ns <= now_ns):
            if not hold_blocks(rank, engine, request, tokens + engine.lookahead):
                preempt(rank, own.running - 1, True)
                preempted = True
                continue
            has_prefills |= not request.decoding
            _schedule(plan[np.uint32(size)], request_id, request, tokens, 0)
            if request.segments:
                cache_segments(rank, request, _hashable_tokens(engine, request))
            budget -= tokens + extra
            size += 1
        place += 1

    has_running = size > 0
    while not preempted and budget > extra and _may_admit(rank, engine):
        request_id = own.first_waiting
        request = rank.requests[request_id]
        hit = find_prefix(rank, engine, request)
        left, padding = known_tokens(request) - hit.tokens, 0
        # A last token is padded to a decode's size, so that the step can use a decode graph.
        if (
            left == 1
            and engine.pads_admissions
            and not has_prefills
            and (hit.tokens or has_running)
        ):
            padding = min(k, engine.max_batched_tokens - extra - 1)
            if 1 + padding > budget - extra:
                break
        tokens = min(left, budget - extra) + padding
        room = blocks_for(engine, hit.tokens + max(left, tokens + engine.lookahead))
        if room - hit.shared_blocks > own.free_blocks:
            break
        admit_first_waiting(rank)
        take_prefix(rank, engine, request, hit, now_ns)
        if request.loaded_ns > now_ns:
            hold_blocks(rank, engine, request, left)
            continue
        hold_blocks(rank, engine, request, tokens + engine.lookahead)
        _schedule(plan[size], request_id, request, tokens, padding)
        cache_segments(rank, request, _hashable_tokens(engine, request))
        budget -= tokens + extra
        size += 1
    return size, budget


@inner_kernel
def _plan_as_sglang(
    rank: Rank, engine: Engine, plan: Array[Scheduled], k: int, now_ns: int
) -> tuple[int, int]:
    """Prefills if there are any, and otherwise decodes. It returns the same."""
    own, budget, size = rank.own, engine.max_batched_tokens, 0
    if own.running:  # only the last can be an unfinished prefill
        request_id = rank.running[own.running - 1]
        request = rank.requests[request_id]
        if not request.decoding:
            _schedule(plan[0], request_id, request, _next_tokens(engine, request, budget, 0), 0)
            budget, size = budget - plan[0].tokens, 1

    is_delayed = not size and own.running > max(0, engine.max_seqs - engine.min_free_slots)
    reserved = 0.0
    for place in range(own.running if own.waiting and not is_delayed else 0):
        request = rank.requests[rank.running[place]]
        is_prefill = size and place == own.running - 1
        reserved += _owed_tokens(request) * (1.0 if is_prefill else own.reserve_ratio)
    while budget and not is_delayed and _may_admit(rank, engine):
        request_id = own.first_waiting
        request = rank.requests[request_id]
        hit = find_prefix(rank, engine, request)
        needed = known_tokens(request) + _owed_tokens(request) + reserved
        if needed > (own.free_blocks + hit.shared_blocks) * engine.block_size:
            break
        admit_first_waiting(rank)
        take_prefix(rank, engine, request, hit, now_ns)
        left = known_tokens(request) - hit.tokens
        hold_blocks(rank, engine, request, left)
        _schedule(plan[size], request_id, request, min(budget, left), 0)
        budget -= plan[size].tokens
        reserved += _owed_tokens(request)
        size += 1
    return size or _plan_sglang_decodes(rank, engine, plan, k), budget


@inner_kernel
def _plan_sglang_decodes(rank: Rank, engine: Engine, plan: Array[Scheduled], k: int) -> int:
    own, before = rank.own, rank.own.running
    while _missing_blocks(rank, engine, k) > own.free_blocks:
        preempt(rank, _least_advanced(rank), False)

    size = generated = limits = 0
    for place in range(own.running):
        request = rank.requests[rank.running[place]]
        tokens = _next_tokens(engine, request, engine.max_batched_tokens, k)
        if tokens:
            hold_blocks(rank, engine, request, _sglang_tokens_ahead(request, k))
            _schedule(plan[size], rank.running[place], request, tokens, 0)
            size += 1
        generated += request.generated
        limits += request.output_tokens
    if own.running < before:
        expected = generated + _TOKENS_AFTER_RETRACTION * own.running
        own.reserve_ratio = min(1.0, expected / (limits + 1))
    elif size:
        own.reserve_ratio = max(own.reserve_ratio - _RATIO_FALL_PER_STEP, _MIN_RESERVE_RATIO)
    return size


@inner_kernel
def _next_tokens(engine: Engine, request: Request, budget: int, k: int) -> int:
    """Its anchor and drafts, or the rest of its prefill, as far as the budget and the pool go."""
    if not request.decoding:
        return min(known_tokens(request) - planned_tokens(request), budget)
    if (
        request.generated + request.samples_in_flight >= request.output_tokens
        or engine.prefill_only
    ):
        return 0  # a step in flight is sure to be its last
    return max(
        0, min(1 + k, budget, engine.kv_blocks * engine.block_size - planned_tokens(request))
    )


@inner_kernel
def _schedule(
    entry: Scheduled, request_id: int, request: Request, tokens: int, padding: int
) -> None:
    entry.request, entry.tokens = request_id, tokens
    entry.chunk, entry.start = 0 if request.decoding else tokens - padding, planned_tokens(request)
    request.tokens_in_flight += tokens
    request.steps_in_flight += 1
    entry.samples = request.decoding or planned_tokens(request) >= known_tokens(request)
    request.decoding = entry.samples
    request.samples_in_flight += entry.samples
    left = request.output_tokens - request.generated - request.samples_in_flight
    entry.needs_drafts = entry.samples and left > 0


@inner_kernel
def _may_admit(rank: Rank, engine: Engine) -> bool:
    """A preempted request waits for the outcome of the steps that it was already in."""
    if not rank.own.waiting or rank.own.running == engine.max_seqs:
        return False
    return not rank.requests[rank.own.first_waiting].steps_in_flight


@inner_kernel
def _hashable_tokens(engine: Engine, request: Request) -> int:
    """vLLM caches a block as soon as it is scheduled, if the tokens in its hash are known."""
    return min(planned_tokens(request), known_tokens(request) - engine.hash_covers_next_token)


@inner_kernel
def _sglang_tokens_ahead(request: Request, k: int) -> int:
    """It holds KV for two rounds, one of which may be in flight."""
    return max(1 + k, 2 * (k + 1) * (k > 0) - request.tokens_in_flight)


@inner_kernel
def _missing_blocks(rank: Rank, engine: Engine, k: int) -> int:
    blocks = 0
    for place in range(rank.own.running):
        request = rank.requests[rank.running[place]]
        if _next_tokens(engine, request, 1, k):
            tokens = planned_tokens(request) + _sglang_tokens_ahead(request, k)
            blocks += max(0, blocks_for(engine, tokens) - request.kv_blocks)
    return blocks


@inner_kernel
def _least_advanced(rank: Rank) -> int:
    """The place of the fewest output tokens, then the longest prompt, then the last admitted."""
    chosen = 0
    for place in range(1, rank.own.running):
        one, best = rank.requests[rank.running[place]], rank.requests[rank.running[chosen]]
        if (one.generated, -one.input_tokens) <= (best.generated, -best.input_tokens):
            chosen = place
    return chosen


@inner_kernel
def _owed_tokens(request: Request) -> int:
    """A request's `max_new_tokens` is taken to be its output length."""
    return min(request.output_tokens - request.generated, _MAX_RESERVED_TOKENS)
