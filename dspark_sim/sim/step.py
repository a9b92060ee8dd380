"""One step of a replica: plan the batch, ask the policy, charge the cost, commit."""

from typing import NamedTuple

import numpy as np

from dspark_sim.jit import Array, inlined, inner_kernel, kernel
from dspark_sim.policies.policy import NO_HISTORY, Decodes, Load, Rule, StepTotals
from dspark_sim.policies.table import choose, draft_length, observe
from dspark_sim.profiles.costs import Batch, Costs, StepCost, step_cost, stopped_early
from dspark_sim.sim.kv_cache import cache_segments
from dspark_sim.sim.queues import (
    book_next_step,
    first_loaded_ns,
    forget_stopped,
    leave_queue,
    next_step,
    stop_running,
)
from dspark_sim.sim.scheduler import plan_step
from dspark_sim.sim.state import (
    BEFORE_LATEST_STEP,
    NEVER_NS,
    NONE,
    NS_PER_MS,
    TOTAL,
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
        if not pool.replicas[replica].step_ns:  # nothing could be planned
            now_ns = first_loaded_ns(pool, replica)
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
    pool.counts[replica, BEFORE_LATEST_STEP] = pool.counts[replica, TOTAL]
    pool.replicas[replica].step_ns = pool.replicas[replica].leaving = 0
    for number in ranks:
        rank = rank_of(pool, replica, number)
        while rank.own.plans <= engine.pipeline_steps and (rank.own.running or rank.own.waiting):
            load = Load(rank.own.planned_requests, rank.own.running, rank.own.waiting)
            if not plan_step(rank, engine, draft_length(rule, number, (rule, load)), now_ns):
                break
        rank.own.batch_size = 0
        if rank.own.plans:
            batch = _start_batch(rank, engine, rule.lag, decodes, now_ns)
            padding = choose(rule, number, (rule, batch, decodes))  # fills decodes.drafts
            cost = _charge(rank, costs, batch, decodes, padding, now_ns)
            if tally.rows.size:
                count_step(tally, cost, batch, decodes, replay.accepted)
    for number in ranks:
        if pool.ranks[number].batch_size:
            totals = _commit(rank_of(pool, replica, number), engine, replay, pool.leaving[replica])
            observe(rule, number, (totals,))
    pool.counts[replica, TOTAL].steps += pool.replicas[replica].step_ns > 0


@inner_kernel
def _start_batch(rank: Rank, engine: Engine, lag: int, decodes: Decodes, now_ns: int) -> Batch:
    """Sum up the rank's oldest plan, and show the policy each decode's drafts."""
    plan, entries = rank.plans[rank.own.first_plan], rank.scheduled[rank.own.first_plan]
    rank.own.batch_size = plan.size
    count = prefill_tokens = prefills_ending = context_tokens = prefill_pairs = unread_tokens = 0
    needs_drafts = engine.prefill_first  # vLLM skips the drafter if nobody can use its drafts
    for place in range(plan.size):
        entry = entries[np.uint32(place)]
        request = rank.requests[np.uint32(entry.request)]
        needs_drafts |= entry.needs_drafts
        if request.unread:
            unread = min(request.unread, request.computed)  # a preemption may have dropped them
            unread_tokens += unread
            request.unread = 0 if plan.draft_length else unread
        if entry.chunk:
            chunk = int(entry.chunk)
            context_tokens += entry.start
            prefill_tokens += entry.tokens
            prefills_ending += entry.samples
            prefill_pairs += chunk * entry.start + chunk * (chunk + 1) // 2
            if request.enqueued_ns != NONE:
                request.queue_ns += now_ns - request.enqueued_ns
                request.enqueued_ns = NONE
            continue
        slot = np.uint32(count)
        context_tokens += known_tokens(request) - 1
        decodes.place[slot], decodes.row[slot] = place, request.row
        decodes.offered[slot] = entry.tokens - 1
        if lag:
            turn = np.uint32(request.rounds) % np.uint32(lag)
            earlier, request.recent_rows[turn] = request.recent_rows[turn], request.row
            decodes.lagged_row[slot] = earlier if request.rounds >= lag else NO_HISTORY
        count += 1
    return Batch(
        plan.size,
        plan.draft_length,
        context_tokens,
        prefill_pairs,
        unread_tokens,
        count,
        count + prefill_tokens,
        count + prefills_ending,
        int(not needs_drafts),
    )


@inner_kernel
def _charge(
    rank: Rank, costs: Costs, batch: Batch, decodes: Decodes, padding: int, now_ns: int
) -> StepCost:
    """Take on the policy's drafts, and make the replica's step at least as long as this batch."""
    tokens, entries = batch.base_tokens + padding, rank.scheduled[rank.own.first_plan]
    for slot in range(batch.decodes):
        entries[np.uint32(decodes.place[slot])].drafts = decodes.drafts[slot]
        tokens += decodes.drafts[slot]
    cost, replica = step_cost(costs, batch, tokens), rank.replica
    if decodes.stopped[batch.draft_length]:
        cost = stopped_early(cost, costs, batch, decodes.stopped)
    replica.step_ns = max(replica.step_ns, 1, int(min(cost.total_ms * NS_PER_MS + 0.5, NEVER_NS)))
    replica.step_ns = max(replica.step_ns, rank.plans[rank.own.first_plan].loaded_ns - now_ns)
    replica.end_ns = now_ns + replica.step_ns
    replica.fewest_tokens = min(replica.fewest_tokens, tokens)
    replica.most_tokens = max(replica.most_tokens, tokens)
    replica.most_requests = max(replica.most_requests, batch.requests)
    return cost


@inner_kernel
def _commit(rank: Rank, engine: Engine, replay: Replay, leaving: Array[int]) -> StepTotals:
    """Apply the step's outcome to the rank's requests, and list those that leave with it."""
    own, replica, counts = rank.own, rank.replica, rank.counts
    plan, entries = rank.plans[own.first_plan], rank.scheduled[own.first_plan]
    own.first_plan = own.first_plan + 1 if own.first_plan < engine.pipeline_steps else 0
    own.plans -= 1
    rounds = drafts = accepted = round_tokens = 0
    left_before = replica.leaving
    for place in range(plan.size):
        entry = entries[np.uint32(place)]
        request = rank.requests[np.uint32(entry.request)]
        request.steps_in_flight -= 1
        request.samples_in_flight -= entry.samples
        if request.finish_ns != NONE:  # it ended after this step was planned, which is wasted
            request.rounds += 1
            continue
        if entry.chunk:
            counts.prefill_tokens += entry.chunk
            computed, emitted = entry.chunk, int(entry.samples and not engine.prefill_only)
            counts.output_tokens += emitted
        else:
            survivors = min(replay.accepted[np.uint32(request.row)], entry.drafts)
            computed = emitted = min(survivors + 1, request.output_tokens - request.generated)
            request.rounds += request.is_running
            rounds, drafts = rounds + 1, drafts + entry.drafts
            accepted, round_tokens = accepted + survivors, round_tokens + emitted
        if emitted:
            _emit(request, emitted, not entry.chunk, replay, replica.end_ns)
        if request.is_running:  # or it was preempted meanwhile, and keeps only what it emitted
            request.computed += computed
            request.tokens_in_flight -= entry.tokens
            if not plan.draft_length:
                request.unread += computed
            if request.segments:
                cache_segments(rank, request, request.computed)
        if request.generated == request.output_tokens:
            request.finish_ns = replica.end_ns
        elif not (engine.prefill_only and entry.samples and request.is_running):
            continue
        leaving[replica.leaving] = entry.request
        replica.leaving += 1

    for place in range(left_before, replica.leaving):
        _leave(rank, leaving[place])
    if replica.leaving > left_before:
        forget_stopped(rank)
    counts.rounds += rounds
    counts.output_tokens += round_tokens
    counts.round_output_tokens += round_tokens
    counts.verified_tokens += rounds + drafts
    counts.rejected_drafts += drafts - accepted
    return StepTotals(plan.draft_length, rounds, accepted, replica.step_ns)


@inner_kernel
def _emit(request: Request, tokens: int, is_round: bool, replay: Replay, now_ns: int) -> None:
    if not request.generated:
        request.first_token_ns = now_ns  # that token is the anchor of the cursor's first row
    elif replay.dense or is_round:
        advance_cursor(request, replay, tokens if replay.dense else 1)
    if request.generated:
        request.longest_gap_ns = max(request.longest_gap_ns, now_ns - request.latest_token_ns)
    request.latest_token_ns = now_ns
    request.generated += tokens


@inner_kernel
def _leave(rank: Rank, request_id: int) -> None:
    request = rank.requests[request_id]
    if request.is_running:
        stop_running(rank, request)
    else:
        leave_queue(rank, request_id)
    request.segments = request.unread = 0  # a decode pool has no prefix cache, and nothing to read
