"""One step of a replica: form the batch, ask the policy, charge the cost, commit."""

from typing import NamedTuple

import numpy as np

from dspark_sim.jit import Array, inlined, inner_kernel, kernel
from dspark_sim.policies.policy import Decodes, Rule, StepTotals
from dspark_sim.policies.table import choose, draft_length, observe
from dspark_sim.profiles.costs import Batch, Costs, StepCost, step_cost
from dspark_sim.sim.kv_cache import release_blocks, share_computed_segments
from dspark_sim.sim.queues import book_next_step, next_step
from dspark_sim.sim.scheduler import begin_step, form_batch
from dspark_sim.sim.state import (
    NEVER_NS,
    NONE,
    NS_PER_MS,
    Engine,
    PoolState,
    Rank,
    Request,
    known_tokens,
    rank_of,
)
from dspark_sim.sim.statistics import Tally, count_step
from dspark_sim.traces.replay import Replay, advance_cursor


class Setup(NamedTuple):
    """What a pool's replicas share. `decodes` holds nothing from one batch to the next."""

    engine: Engine
    rule: Rule
    costs: Costs
    replay: Replay
    decodes: Decodes
    tally: Tally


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


@inlined
def step(pool: PoolState, setup: Setup, replica: int, now_ns: int) -> None:
    """The replica's ranks each run a batch of their own, and all wait for the slowest."""
    engine, rule, costs, replay, decodes, tally = setup
    ranks = range(replica, len(pool.ranks), len(pool.replicas))
    begin_step(pool, engine, replica)
    for number in ranks:
        rank = rank_of(pool, replica, number)
        rank.own.draft_length = draft_length(rule, number, (rule,))
        batch = form_batch(rank, engine, rule.lag, decodes, now_ns)
        if batch.requests:
            padding = choose(rule, number, (rule, batch, decodes))  # fills decodes.drafts
            cost = _charge(rank, costs, batch, decodes.drafts, padding, now_ns)
            if tally.rows.size:
                count_step(tally, cost, batch, decodes, replay.accepted)
    for number in ranks:
        totals = _commit(rank_of(pool, replica, number), engine, replay, pool.leaving[replica])
        if totals.requests:
            observe(rule, number, (totals,))
    pool.replicas[replica].turn += 1


@inner_kernel
def _charge(
    rank: Rank, costs: Costs, batch: Batch, drafts: Array[int], padding: int, now_ns: int
) -> StepCost:
    """Take on the policy's drafts, and make the replica's step at least as long as this batch."""
    tokens = batch.base_tokens + padding
    for slot in range(batch.decodes):
        rank.drafts[slot] = drafts[slot]
        tokens += drafts[slot]
    cost, replica = step_cost(costs, batch, tokens), rank.replica
    replica.step_ns = max(replica.step_ns, 1, int(min(cost.total_ms * NS_PER_MS + 0.5, NEVER_NS)))
    replica.end_ns = now_ns + replica.step_ns
    replica.fewest_tokens = min(replica.fewest_tokens, tokens)
    replica.most_tokens = max(replica.most_tokens, tokens)
    replica.most_requests = max(replica.most_requests, batch.requests)
    return cost


@inner_kernel
def _commit(rank: Rank, engine: Engine, replay: Replay, leaving: Array[int]) -> StepTotals:
    """Apply the step's outcome to the rank's requests, and list those that leave with it."""
    own, replica = rank.own, rank.replica
    staying, batch_end = own.batch_start, own.batch_start + own.batch_size
    decodes = drafts = accepted = emitted = 0
    for place in range(own.batch_start, own.running):
        request_id = rank.running[np.uint32(place)]
        request = rank.requests[np.uint32(request_id)]
        leaves, computed = False, request.computed
        if place < batch_end and request.decoding:
            drafts += rank.drafts[decodes]
            accepted += _commit_round(request, rank.drafts[decodes], replay)
            emitted += request.computed - computed
            decodes += 1
        elif place < batch_end:
            leaves = _commit_prefill(rank, engine, request, replay)
        if not own.draft_length:
            request.unread += max(0, request.computed - computed)

        if request.generated == request.output_tokens:
            request.finish_ns, leaves = replica.end_ns, True
        if leaves:
            release_blocks(rank, request)
            leaving[replica.leaving] = request_id
            replica.leaving += 1
        else:
            rank.running[staying] = request_id
            staying += 1
    own.running = staying
    counts = rank.counts
    counts.rounds += decodes
    counts.output_tokens += emitted
    counts.round_output_tokens += emitted
    counts.verified_tokens += decodes + drafts
    counts.rejected_drafts += drafts - accepted
    return StepTotals(own.batch_size, decodes, accepted, replica.step_ns)


@inner_kernel
def _commit_round(request: Request, drafts: int, replay: Replay) -> int:
    """Returns how many of the drafts were accepted."""
    accepted: int = min(replay.accepted[np.uint32(request.row)], drafts)
    emitted = min(accepted + 1, request.output_tokens - request.generated)
    request.generated += emitted
    request.computed += emitted
    request.rounds += 1
    advance_cursor(request, replay, emitted if replay.dense else 1)
    return accepted


@inner_kernel
def _commit_prefill(rank: Rank, engine: Engine, request: Request, replay: Replay) -> bool:
    """Returns whether the request now moves on to the decode pool."""
    request.computed += request.scheduled
    rank.counts.prefill_tokens += request.scheduled
    if request.segments:
        share_computed_segments(rank, engine, request)
    if request.computed < known_tokens(request):
        return False
    if engine.prefill_only:
        request.computed = request.segments = 0  # the decode pool has no prefix cache
        request.unread = 0  # and its drafter reads the prompt with the transfer
        return True
    if request.generated == 0:
        request.first_token_ns = rank.replica.end_ns  # it is the anchor of the cursor's first row
    elif replay.dense:
        advance_cursor(request, replay, 1)
    request.generated += 1
    request.decoding = True
    rank.counts.output_tokens += 1
    return False
