"""One step of a replica: form the batch, ask the policy, charge the cost, commit."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel, kernel
from dspark_sim.policies.rules import Batch, Blocks, Rule, choose_drafts
from dspark_sim.profiles.costs import Costs, overhead_ms
from dspark_sim.sim.agenda import book_next_step, next_step
from dspark_sim.sim.batching import form_batch
from dspark_sim.sim.prefix_cache import release_blocks, share_computed_chunks
from dspark_sim.sim.queues import skip_empty_turns
from dspark_sim.sim.state import (
    BEFORE_LATEST_STEP,
    NEVER_NS,
    NONE,
    NS_PER_MS,
    TOTAL,
    Engine,
    PoolState,
    Rank,
    known_tokens,
    rank_of,
)
from dspark_sim.traces.tape import Tape, advance_cursor


class Setup(NamedTuple):
    """What a pool's replicas share. `blocks` holds nothing from one batch to the next."""

    engine: Engine
    rule: Rule
    costs: Costs
    tape: Tape
    blocks: Blocks


@inner_kernel
def step(pool: PoolState, setup: Setup, replica: int, now_ns: int) -> None:
    """The replica's ranks each run a batch of their own, and all wait for the slowest."""
    engine, rule, costs, tape, blocks = setup
    begin(pool, engine, replica)
    for number in range(replica, len(pool.ranks), len(pool.replicas)):
        rank = rank_of(pool, replica, number)
        batch = form_batch(rank, engine, rule, blocks, now_ns)
        if batch.requests:
            padding = choose_drafts(rule, batch, blocks, tape.confidence)
            charge(rank, costs, batch, blocks.drafts, padding, 0.0, now_ns)
    commit(pool, setup, replica)


@kernel
def run_steps(pool: PoolState, setup: Setup, until_ns: int) -> tuple[int, int]:
    """Run the pool's steps in order while they start before `until_ns` and no request leaves.

    Returns the replica whose step needs attention, or NONE, and when the next step starts.
    """
    now_ns, replica = next_step(pool)
    while now_ns < until_ns:
        step(pool, setup, replica, now_ns)
        book_next_step(pool, replica, now_ns)
        if pool.replicas[replica].leaving or pool.replicas[replica].end_ns >= NEVER_NS:
            return replica, next_step(pool)[0]
        now_ns, replica = next_step(pool)
    return NONE, now_ns


@inner_kernel
def begin(pool: PoolState, engine: Engine, replica: int) -> None:
    if engine.pipeline_steps:
        skip_empty_turns(pool, engine, replica)
    pool.counts[replica, BEFORE_LATEST_STEP] = pool.counts[replica, TOTAL]
    pool.counts[replica, TOTAL].steps += 1
    pool.replicas[replica].step_ns = pool.replicas[replica].leaving = 0


@inner_kernel
def charge(
    rank: Rank,
    costs: Costs,
    batch: Batch,
    drafts: NDArray[np.int32],
    padding: int,
    extra_ms: float,
    now_ns: int,
) -> None:
    """Take on the policy's drafts, and make the replica's step at least as long as this batch."""
    tokens = batch.base_tokens + padding
    for slot in range(batch.decodes):
        rank.drafts[slot] = drafts[slot]
        tokens += drafts[slot]
    step_ms = costs.ms_by_tokens[tokens] + extra_ms
    step_ms += overhead_ms(costs, batch.requests, batch.context_tokens, batch.prefill_pairs)
    replica = rank.replica
    replica.step_ns = max(replica.step_ns, 1, int(min(step_ms * NS_PER_MS + 0.5, NEVER_NS)))
    replica.end_ns = now_ns + replica.step_ns
    replica.fewest_tokens = min(replica.fewest_tokens, tokens)
    replica.most_tokens = max(replica.most_tokens, tokens)
    replica.most_requests = max(replica.most_requests, batch.requests)


@inner_kernel
def commit(pool: PoolState, setup: Setup, replica: int) -> None:
    for number in range(replica, len(pool.ranks), len(pool.replicas)):
        _commit_rank(
            rank_of(pool, replica, number), setup.engine, setup.tape, pool.leaving[replica]
        )
    pool.replicas[replica].turn += 1


@inner_kernel
def _commit_rank(rank: Rank, engine: Engine, tape: Tape, leaving: NDArray[np.int32]) -> None:
    """Apply the step's outcome to the rank's requests, and list those that leave with it."""
    own, replica = rank.own, rank.replica
    slot, staying, batch_end = 0, own.batch_start, own.batch_start + own.batch_size
    for place in range(own.batch_start, own.running):
        index = rank.running[place]
        request = rank.requests[index]
        leaves = False
        if place < batch_end and request.decoding:
            _commit_round(request, rank.drafts[slot], tape, rank.counts)
            slot += 1
        elif place < batch_end:
            leaves = _commit_prefill(rank, engine, request, tape)

        if request.generated == request.output_tokens:
            request.finish_ns, leaves = replica.end_ns, True
        if leaves:
            release_blocks(rank, request)
            leaving[replica.leaving] = index
            replica.leaving += 1
        else:
            rank.running[staying] = index
            staying += 1
    own.running = staying


@inner_kernel
def _commit_round(request: Any, drafts: int, tape: Tape, counts: Any) -> None:
    accepted = min(tape.accepted[request.row], drafts)
    emitted = min(accepted + 1, request.output_tokens - request.generated)
    request.generated += emitted
    request.computed += emitted
    request.rounds += 1
    advance_cursor(request, tape, emitted if tape.dense else 1)
    counts.rounds += 1
    counts.output_tokens += emitted
    counts.round_output_tokens += emitted
    counts.verified_tokens += drafts + 1
    counts.rejected_drafts += drafts - accepted


@inner_kernel
def _commit_prefill(rank: Rank, engine: Engine, request: Any, tape: Tape) -> bool:
    """Returns whether the request now moves on to the decode pool."""
    request.computed += request.scheduled
    rank.counts.prefill_tokens += request.scheduled
    if request.chunks:
        share_computed_chunks(rank, engine, request)
    if request.computed < known_tokens(request):
        return False
    if engine.prefill_only:
        request.computed = request.chunks = 0  # the decode pool has no prefix cache
        return True
    if request.generated == 0:
        request.first_token_ns = rank.replica.end_ns  # it is the anchor of the cursor's first row
    elif tape.dense:
        advance_cursor(request, tape, 1)
    request.generated += 1
    request.decoding = True
    rank.counts.output_tokens += 1
    return False
