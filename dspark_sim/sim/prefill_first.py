"""Batching as SGLang does it: a step of prefills whenever there are any, and otherwise decodes."""

from typing import Any

from dspark_sim.jit import inner_kernel
from dspark_sim.sim.kv import blocks_for, hold_blocks, next_tokens
from dspark_sim.sim.prefix_cache import blocks_in_use_by_others
from dspark_sim.sim.queues import admit_first_waiting, preempt, someone_is_due
from dspark_sim.sim.state import Engine, Rank, known_tokens

# Admission keeps KV free for a share of the output that running requests still owe.
FIRST_RESERVE_RATIO = 0.7
_LEAST_RESERVE_RATIO = 0.098
_RATIO_FALL_PER_STEP = (FIRST_RESERVE_RATIO - _LEAST_RESERVE_RATIO) / 600
_MAX_RESERVED_TOKENS = 4096
_TOKENS_AFTER_RETRACTION = 20


@inner_kernel
def schedule_prefill_first(rank: Rank, engine: Engine, k: int, now_ns: int) -> int:
    """Returns the token budget that prefills leave."""
    own = rank.own
    budget = _schedule_prefills(rank, engine, now_ns)
    if own.running and own.batch_start == own.running:
        _schedule_decodes(rank, engine, k)
        own.batch_start = 0
    own.batch_size = own.running - own.batch_start
    return budget


@inner_kernel
def _schedule_prefills(rank: Rank, engine: Engine, now_ns: int) -> int:
    """They are the end of `rank.running`, where an unfinished one can only be the last."""
    own, budget = rank.own, engine.max_batched_tokens
    own.batch_start = own.running
    if own.running and not rank.requests[rank.running[own.running - 1]].decoding:
        own.batch_start -= 1
        unfinished = rank.requests[rank.running[own.batch_start]]
        unfinished.scheduled = next_tokens(engine, unfinished, budget, 0)
        budget -= unfinished.scheduled

    reserved = 0.0
    for index in rank.running[: own.running if own.waiting else 0]:
        request = rank.requests[index]
        reserved += _owed_tokens(request) * (own.reserve_ratio if request.decoding else 1.0)
    while someone_is_due(rank) and own.running < engine.max_seqs and budget:
        request = rank.requests[own.first_waiting]
        blocks = own.free_blocks + blocks_in_use_by_others(rank, request)
        if known_tokens(request) + _owed_tokens(request) + reserved > blocks * engine.block_size:
            break
        admit_first_waiting(rank, engine, now_ns)
        hold_blocks(own, engine, request, known_tokens(request))
        request.scheduled = next_tokens(engine, request, budget, 0)
        budget -= request.scheduled
        reserved += _owed_tokens(request)
    return budget


@inner_kernel
def _schedule_decodes(rank: Rank, engine: Engine, k: int) -> None:
    own, ahead = rank.own, 2 * (k + 1) if k else 1
    before = own.running
    while _missing_blocks(rank, engine, ahead) > own.free_blocks:
        preempt(rank, _least_advanced(rank), False)

    generated = limits = 0
    for index in rank.running[: own.running]:
        request = rank.requests[index]
        hold_blocks(own, engine, request, request.computed + ahead)
        request.scheduled = next_tokens(engine, request, engine.max_batched_tokens, k)
        generated += request.generated
        limits += request.output_tokens
    if own.running < before:
        expected = generated + _TOKENS_AFTER_RETRACTION * own.running
        own.reserve_ratio = min(1.0, expected / (limits + 1))
    else:
        own.reserve_ratio = max(own.reserve_ratio - _RATIO_FALL_PER_STEP, _LEAST_RESERVE_RATIO)


@inner_kernel
def _missing_blocks(rank: Rank, engine: Engine, ahead: int) -> int:
    blocks = 0
    for index in rank.running[: rank.own.running]:
        request = rank.requests[index]
        blocks += max(0, blocks_for(engine, request.computed + ahead) - request.kv_blocks)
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
def _owed_tokens(request: Any) -> int:
    """A request's `max_new_tokens` is taken to be its output length."""
    return int(min(request.output_tokens - request.generated, _MAX_RESERVED_TOKENS))
