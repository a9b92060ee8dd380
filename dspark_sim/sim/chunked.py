"""Continuous batching as vLLM v1 does it: prefill chunks and decodes share a step."""

from typing import Any

from dspark_sim.jit import inner_kernel
from dspark_sim.sim.kv import blocks_for, hold_blocks, next_tokens
from dspark_sim.sim.prefix_cache import blocks_in_use_by_others
from dspark_sim.sim.queues import admit_first_waiting, preempt, someone_is_due
from dspark_sim.sim.state import Engine, Rank, known_tokens


@inner_kernel
def schedule_chunked(rank: Rank, engine: Engine, k: int, now_ns: int) -> int:
    """Schedule running requests, then waiting ones. Returns the token budget that is left."""
    own = rank.own
    budget = engine.max_batched_tokens
    size = 0
    preempted = False
    while size < own.running and budget > 0:
        request = rank.requests[rank.running[size]]
        if _schedule(own, engine, request, budget, k):
            budget -= request.scheduled
            size += 1
        else:
            preempt(rank, own.running - 1, True)
            preempted = True

    while someone_is_due(rank) and own.running < engine.max_seqs and budget and not preempted:
        request = rank.requests[own.first_waiting]
        blocks = blocks_for(engine, known_tokens(request) + k)
        if blocks - blocks_in_use_by_others(rank, request) > own.free_blocks:
            break
        admit_first_waiting(rank, engine, now_ns)
        _schedule(own, engine, request, budget, k)
        budget -= request.scheduled
        size += 1
    own.batch_start, own.batch_size = 0, size
    return budget


@inner_kernel
def _schedule(own: Any, engine: Engine, request: Any, budget: int, k: int) -> bool:
    """Give a request its tokens for this step, with KV for k more. False if the KV is not there."""
    request.scheduled = next_tokens(engine, request, budget, k)
    return hold_blocks(own, engine, request, request.computed + request.scheduled + k)
