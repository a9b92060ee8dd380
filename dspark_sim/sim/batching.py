"""Continuous batching as vLLM v1 does it: who runs in a step, and who holds KV blocks."""

from typing import Any

from dspark_sim.jit import kernel
from dspark_sim.policies.rules import NO_HISTORY, Batch, Blocks, Rule
from dspark_sim.sim.state import NONE, Engine, ReplicaState


@kernel
def form_batch(state: ReplicaState, engine: Engine, rule: Rule, blocks: Blocks) -> Batch:
    """Schedule running requests, then waiting ones. The batch is the front of `state.running`."""
    own = state.own[0]
    budget = engine.max_batched_tokens
    size = 0
    preempted = False
    while size < own.running and budget > 0:
        request = state.requests[state.running[size]]
        if _schedule(own, engine, request, budget, rule.k):
            budget -= request.scheduled
            size += 1
        else:
            _preempt_last_admitted(state)
            preempted = True

    if not own.running and state.requests[own.first_waiting].earliest_turn > own.turn:
        own.turn += engine.pipeline_steps  # the planned steps would be empty
    while own.first_waiting != NONE and own.running < engine.max_seqs and budget and not preempted:
        request = state.requests[own.first_waiting]
        if request.earliest_turn > own.turn:
            break
        if _blocks_for(engine, known_tokens(request) + rule.k) > own.free_blocks:
            break
        _admit_first_waiting(state, engine)
        _schedule(own, engine, request, budget, rule.k)
        budget -= request.scheduled
        size += 1
    own.turn += 1
    return _describe(state, size, rule.lag, blocks)


@kernel
def known_tokens(request: Any) -> int:
    return int(request.input_tokens + request.generated)


@kernel
def enqueue(own_record: Any, requests: Any, index: int, ahead: int, since_step_ns: int) -> None:
    """A busy engine has planned `ahead` steps. `since_step_ns` is negative while a step runs."""
    own = own_record[0]
    busy = since_step_ns < 0 or (since_step_ns == 0 and own.running > 0)
    requests[index].earliest_turn = own.turn + ahead if busy else 0
    requests[index].next_waiting = NONE
    if own.first_waiting == NONE:
        own.first_waiting = index
    else:
        requests[own.last_waiting].next_waiting = index
    own.last_waiting = index


@kernel
def release_blocks(own: Any, request: Any) -> None:
    own.free_blocks += request.kv_blocks
    request.kv_blocks = 0


@kernel
def _schedule(own: Any, engine: Engine, request: Any, budget: int, k: int) -> bool:
    """Give a request its tokens for this step, with KV for k more. False if the KV is not there."""
    wanted = 1 + k if request.decoding else known_tokens(request) - request.computed
    room = engine.kv_blocks * engine.block_size - request.computed
    request.scheduled = min(wanted, budget, room)
    reach = request.computed + request.scheduled + k
    if reach > request.kv_blocks * engine.block_size:
        extra = _blocks_for(engine, reach) - request.kv_blocks
        if extra > own.free_blocks:
            return False
        own.free_blocks -= extra
        request.kv_blocks += extra
    return True


@kernel
def _blocks_for(engine: Engine, tokens: int) -> int:
    """Lookahead stops at the size of the pool, as vLLM's stops at `max_model_len`."""
    return min((tokens + engine.block_size - 1) // engine.block_size, engine.kv_blocks)


@kernel
def _admit_first_waiting(state: ReplicaState, engine: Engine) -> None:
    own = state.own[0]
    request = state.requests[own.first_waiting]
    state.running[own.running] = own.first_waiting
    own.running += 1
    own.first_waiting = request.next_waiting
    if engine.prompts_arrive_computed and request.generated == 0:
        request.computed = request.input_tokens - 1  # the last one is rerun for the first output


@kernel
def _preempt_last_admitted(state: ReplicaState) -> None:
    """It loses its KV and heads the queue, to recompute its prompt and its output so far."""
    own = state.own[0]
    own.running -= 1
    index = state.running[own.running]
    request = state.requests[index]
    release_blocks(own, request)
    request.computed = request.rounds = 0
    request.decoding = False
    request.preemptions += 1
    if own.first_waiting == NONE:
        own.last_waiting = index
    request.next_waiting = own.first_waiting
    own.first_waiting = index


@kernel
def _describe(state: ReplicaState, size: int, lag: int, blocks: Blocks) -> Batch:
    """Sum up the scheduled requests, and show the policy each decode's block."""
    decodes = base_tokens = certain_tokens = context_tokens = prefill_pairs = 0
    for index in state.running[:size]:
        request = state.requests[index]
        context_tokens += request.computed
        if request.decoding:
            blocks.row[decodes] = request.row
            blocks.offered[decodes] = request.scheduled - 1
            if lag:
                earlier = request.recent_rows[request.rounds % lag]
                blocks.lagged_row[decodes] = earlier if request.rounds >= lag else NO_HISTORY
                request.recent_rows[request.rounds % lag] = request.row
            decodes += 1
            base_tokens += 1
            certain_tokens += 1
        else:
            chunk = request.scheduled
            base_tokens += chunk
            certain_tokens += request.computed + chunk == known_tokens(request)
            prefill_pairs += chunk * request.computed + chunk * (chunk + 1) // 2
    return Batch(size, decodes, base_tokens, certain_tokens, context_tokens, prefill_pairs)
