"""One step of a replica: form the batch, ask the policy, charge the cost, commit."""

from typing import NamedTuple

from dspark_sim.jit import inner_kernel, kernel
from dspark_sim.policies.rules import Blocks, Rule, choose_drafts
from dspark_sim.profiles.costs import Costs
from dspark_sim.sim.agenda import book_next_step, next_step
from dspark_sim.sim.batching import begin_step, form_batch
from dspark_sim.sim.charging import charge
from dspark_sim.sim.committing import commit
from dspark_sim.sim.state import NEVER_NS, NONE, Engine, PoolState, rank_of
from dspark_sim.traces.replay import Replay


class Setup(NamedTuple):
    """What a pool's replicas share. `blocks` holds nothing from one batch to the next."""

    engine: Engine
    rule: Rule
    costs: Costs
    replay: Replay
    blocks: Blocks


@inner_kernel
def step(pool: PoolState, setup: Setup, replica: int, now_ns: int) -> None:
    """The replica's ranks each run a batch of their own, and all wait for the slowest."""
    engine, rule, costs, replay, blocks = setup
    begin_step(pool, engine, replica)
    for number in range(replica, len(pool.ranks), len(pool.replicas)):
        rank = rank_of(pool, replica, number)
        batch = form_batch(rank, engine, rule, blocks, now_ns)
        if batch.requests:
            padding = choose_drafts(rule, batch, blocks, replay.confidence)  # fills blocks.drafts
            charge(rank, costs, batch, blocks.drafts, padding, now_ns)
    commit(pool, engine, replay, replica)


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
