"""Who runs in a rank's step, by vLLM's rules or by SGLang's, and what the policy is shown."""

import numpy as np

from dspark_sim.jit import inner_kernel
from dspark_sim.policies.policy import NO_HISTORY, Decodes
from dspark_sim.profiles.costs import Batch
from dspark_sim.sim.kv_cache import (
    blocks_for,
    blocks_in_use_by_others,
    evict,
    hold_blocks,
    next_tokens,
)
from dspark_sim.sim.queues import admit_first_waiting, preempt, skip_empty_turns, someone_is_due
from dspark_sim.sim.state import (
    BEFORE_LATEST_STEP,
    TOTAL,
    Engine,
    PoolState,
    Rank,
    RankState,
    Request,
    known_tokens,
)

# SGLang's admission keeps KV free for a share of the output that running requests still owe.
FIRST_RESERVE_RATIO = 0.7
_MIN_RESERVE_RATIO = 0.098
_RATIO_FALL_PER_STEP = (FIRST_RESERVE_RATIO - _MIN_RESERVE_RATIO) / 600
_MAX_RESERVED_TOKENS = 4096
_TOKENS_AFTER_RETRACTION = 20


@inner_kernel
def begin_step(pool: PoolState, engine: Engine, replica: int) -> None:
    """Once for the replica, before its ranks form their batches."""
    if engine.pipeline_steps:
        skip_empty_turns(pool, engine, replica)
    pool.counts[replica, BEFORE_LATEST_STEP] = pool.counts[replica, TOTAL]
    pool.counts[replica, TOTAL].steps += 1
    pool.replicas[replica].step_ns = pool.replicas[replica].leaving = 0


@inner_kernel
def form_batch(rank: Rank, engine: Engine, lag: int, decodes: Decodes, now_ns: int) -> Batch:
    """The batch is `batch_size` requests of `rank.running`, from `batch_start` on."""
    if engine.prefill_first:
        budget = _schedule_as_sglang(rank, engine, rank.own.draft_length, now_ns)
    else:
        budget = _schedule_as_vllm(rank, engine, rank.own.draft_length, now_ns)
    evict(rank)
    rank.own.held_blocks = engine.kv_blocks - rank.own.free_blocks
    if someone_is_due(rank):
        _count_waits(rank, engine, budget)
    return _describe(rank, lag, decodes)


@inner_kernel
def _count_waits(rank: Rank, engine: Engine, budget: int) -> None:
    if rank.own.running == engine.max_seqs:
        rank.counts.waits_for_slot += rank.own.waiting
    elif not budget:
        rank.counts.waits_for_budget += rank.own.waiting
    else:
        rank.counts.waits_for_kv += rank.own.waiting


@inner_kernel
def _describe(rank: Rank, lag: int, decodes: Decodes) -> Batch:
    """Sum up the scheduled requests, and show the policy each decode's drafts."""
    start, size, length = rank.own.batch_start, rank.own.batch_size, rank.own.draft_length
    count = base_tokens = certain_tokens = context_tokens = prefill_pairs = unread_tokens = 0
    for place in range(start, start + size):
        request = rank.requests[np.uint32(rank.running[np.uint32(place)])]
        context_tokens += request.computed
        if request.unread:
            unread = min(request.unread, request.computed)  # a preemption may have dropped them
            unread_tokens += unread
            request.unread = 0 if length else unread
        if request.decoding:
            decodes.row[count] = request.row
            decodes.offered[count] = request.scheduled - 1
            if lag:
                turn = np.uint32(request.rounds) % np.uint32(lag)
                earlier = request.recent_rows[turn]
                decodes.lagged_row[count] = earlier if request.rounds >= lag else NO_HISTORY
                request.recent_rows[turn] = request.row
            count += 1
            base_tokens += 1
            certain_tokens += 1
        else:
            chunk = request.scheduled
            base_tokens += chunk
            certain_tokens += request.computed + chunk == known_tokens(request)
            prefill_pairs += chunk * request.computed + chunk * (chunk + 1) // 2
    return Batch(
        size,
        length,
        context_tokens,
        prefill_pairs,
        unread_tokens,
        count,
        base_tokens,
        certain_tokens,
    )


@inner_kernel
def _schedule_as_vllm(rank: Rank, engine: Engine, k: int, now_ns: int) -> int:
    """Running requests, then waiting ones, with chunks beside decodes. Returns the budget left."""
    own = rank.own
    budget = engine.max_batched_tokens
    size = 0
    preempted = False
    while size < own.running and budget > 0:
        request = rank.requests[np.uint32(rank.running[size])]
        if _schedule(own, engine, request, budget, k):
            budget -= request.scheduled
            size += 1
        else:
            preempt(rank, own.running - 1, True)
            preempted = True

    while someone_is_due(rank) and own.running < engine.max_seqs and budget and not preempted:
        request = rank.requests[own.first_waiting]
        blocks = blocks_for(engine, known_tokens(request) + k + engine.extra_lookahead)
        if blocks - blocks_in_use_by_others(rank, request) > own.free_blocks:
            break
        admit_first_waiting(rank, engine, now_ns)
        _schedule(own, engine, request, budget, k)
        budget -= request.scheduled
        size += 1
    own.batch_start, own.batch_size = 0, size
    return budget


@inner_kernel
def _schedule(own: RankState, engine: Engine, request: Request, budget: int, k: int) -> bool:
    """Give a request its tokens for this step, and KV with lookahead. False if there is none."""
    request.scheduled = next_tokens(engine, request, budget, k)
    lookahead = k + engine.extra_lookahead
    return hold_blocks(own, engine, request, request.computed + request.scheduled + lookahead)


@inner_kernel
def _schedule_as_sglang(rank: Rank, engine: Engine, k: int, now_ns: int) -> int:
    """Prefills if there are any, and otherwise decodes. Returns the budget that prefills leave."""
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
    for request_id in rank.running[: own.running if own.waiting else 0]:
        request = rank.requests[request_id]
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
    for request_id in rank.running[: own.running]:
        request = rank.requests[request_id]
        hold_blocks(own, engine, request, request.computed + ahead)
        request.scheduled = next_tokens(engine, request, engine.max_batched_tokens, k)
        generated += request.generated
        limits += request.output_tokens
    if own.running < before:
        expected = generated + _TOKENS_AFTER_RETRACTION * own.running
        own.reserve_ratio = min(1.0, expected / (limits + 1))
    else:
        own.reserve_ratio = max(own.reserve_ratio - _RATIO_FALL_PER_STEP, _MIN_RESERVE_RATIO)


@inner_kernel
def _missing_blocks(rank: Rank, engine: Engine, ahead: int) -> int:
    blocks = 0
    for request_id in rank.running[: rank.own.running]:
        request = rank.requests[request_id]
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
def _owed_tokens(request: Request) -> int:
    """A request's `max_new_tokens` is taken to be its output length."""
    return int(min(request.output_tokens - request.generated, _MAX_RESERVED_TOKENS))
