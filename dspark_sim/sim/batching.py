"""Who runs in a rank's step, and what the policy is shown of them."""

from dspark_sim.jit import inner_kernel
from dspark_sim.policies.rules import NO_HISTORY, Batch, Blocks, Rule
from dspark_sim.sim.chunked import schedule_chunked
from dspark_sim.sim.prefill_first import schedule_prefill_first
from dspark_sim.sim.prefix_cache import evict
from dspark_sim.sim.queues import skip_empty_turns, someone_is_due
from dspark_sim.sim.state import BEFORE_LATEST_STEP, TOTAL, Engine, PoolState, Rank, known_tokens


@inner_kernel
def begin_step(pool: PoolState, engine: Engine, replica: int) -> None:
    """Once for the replica, before its ranks form their batches."""
    if engine.pipeline_steps:
        skip_empty_turns(pool, engine, replica)
    pool.counts[replica, BEFORE_LATEST_STEP] = pool.counts[replica, TOTAL]
    pool.counts[replica, TOTAL].steps += 1
    pool.replicas[replica].step_ns = pool.replicas[replica].leaving = 0


@inner_kernel
def form_batch(rank: Rank, engine: Engine, rule: Rule, blocks: Blocks, now_ns: int) -> Batch:
    """The batch is `batch_size` requests of `rank.running`, from `batch_start` on."""
    if engine.prefill_first:
        budget = schedule_prefill_first(rank, engine, rule.k, now_ns)
    else:
        budget = schedule_chunked(rank, engine, rule.k, now_ns)
    evict(rank)
    rank.own.held_blocks = engine.kv_blocks - rank.own.free_blocks
    if someone_is_due(rank):
        _count_waits(rank, engine, budget)
    return _describe(rank, rule.lag, blocks)


@inner_kernel
def _count_waits(rank: Rank, engine: Engine, budget: int) -> None:
    if rank.own.running == engine.max_seqs:
        rank.counts.waits_for_slot += rank.own.waiting
    elif not budget:
        rank.counts.waits_for_budget += rank.own.waiting
    else:
        rank.counts.waits_for_kv += rank.own.waiting


@inner_kernel
def _describe(rank: Rank, lag: int, blocks: Blocks) -> Batch:
    """Sum up the scheduled requests, and show the policy each decode's block."""
    start, size = rank.own.batch_start, rank.own.batch_size
    decodes = base_tokens = certain_tokens = context_tokens = prefill_pairs = 0
    for place in range(start, start + size):
        request = rank.requests[rank.running[place]]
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
