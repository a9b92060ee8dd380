"""The step of `step.py` with a policy written in Python: the same kernels, called one by one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from dspark_sim.jit import compiled_for, kernel
from dspark_sim.policies.policy import Policy
from dspark_sim.policies.protocol import Integers, Outcome, Step
from dspark_sim.policies.rules import Batch
from dspark_sim.policies.scripted import CheckedPolicy
from dspark_sim.profiles.costs import Costs, overhead_ms
from dspark_sim.sim.agenda import book_next_step, next_step
from dspark_sim.sim.batching import begin_step, form_batch
from dspark_sim.sim.charging import charge
from dspark_sim.sim.committing import commit
from dspark_sim.sim.state import NEVER_NS, NONE, NS_PER_MS, PoolState, rank_of
from dspark_sim.sim.step import Setup


@dataclass(frozen=True)
class Scripting:
    """What a pool needs, beyond its `Setup`, to run `policy.script`."""

    policy: Policy
    costs: Callable[[int], tuple[Costs, Costs]]  # true and believed, by drafts made a request
    catch_up_ms_per_token: tuple[float, float]  # true and believed
    class_names: Sequence[str]
    speed_floors: Sequence[float]  # by class


class _Turn(NamedTuple):
    """A rank's part in the step that is under way."""

    policy: CheckedPolicy
    decodes: Integers
    drafts: Integers
    accepted: Integers
    skipped: Integers | None  # the batch's requests, if the drafter did not run
    computed_before: Integers | None


class ScriptedSteps:
    def __init__(self, pool: PoolState, setup: Setup, scripting: Scripting) -> None:
        script, self._k = scripting.policy.script, scripting.policy.k
        assert script is not None
        self._pool, self._setup, self._scripting = pool, setup, scripting
        self._policies = [CheckedPolicy(script, self._k) for _ in pool.ranks]
        self._reads_confidence = script.reads_confidence
        self._setup_for = cache(self._new_setup)
        self._field = {name: pool.requests[name] for name in pool.requests.dtype.names or ()}
        self._class_names = np.array(scripting.class_names)
        self._speed_floors = np.array(scripting.speed_floors, dtype=np.float64)
        self._unread_tokens = np.zeros(len(pool.requests), dtype=np.int64)  # by the drafter
        self._has_skipped = False
        self._open = compiled_for(_open, pool, setup, 0, 0, 0)
        self._charge = compiled_for(_charge, pool, setup, 0, 0, Batch(0, 0, 0, 0, 0, 0), 0.0, 0)
        self._close = compiled_for(_close, pool, setup, 0, 0)

    def run_steps(self, pool: PoolState, setup: Setup, until_ns: int) -> tuple[int, int]:
        """As the kernel of that name."""
        now_ns, replica = pool.agenda[1].tolist()
        while now_ns < until_ns:
            ranks = range(replica, len(pool.ranks), len(pool.replicas))
            turns = [self._take_turn(replica, number, now_ns) for number in ranks]
            step_ns, needs_attention, next_ns, next_replica = self._close(
                pool, setup, replica, now_ns
            )
            for turn in filter(None, turns):
                self._look_back(turn, step_ns / NS_PER_MS)
            if needs_attention:
                return replica, next_ns
            now_ns, replica = next_ns, next_replica
        return NONE, now_ns

    def close(self) -> None:
        """Let go of the policies. Left to the cycle collector, their open files can lose data."""
        self._policies.clear()

    def _take_turn(self, replica: int, number: int, now_ns: int) -> _Turn | None:
        """Form the rank's batch, ask its policy, and charge the cost."""
        pool, policy = self._pool, self._policies[number]
        setup = self._setup_for(policy.draft_length())
        batch, start = self._open(pool, setup, replica, number, now_ns)
        if not batch.requests:
            return None
        members = pool.running[number, start : start + batch.requests].astype(np.int64)
        unread_tokens = self._unread(members, will_read=setup.rule.k > 0)
        offered = setup.blocks.offered[: batch.decodes].astype(np.int64)
        decodes = members[self._field["decoding"][members]]
        step = self._view(setup, batch, decodes, policy.steps + 1, unread_tokens, now_ns)
        drafts = setup.blocks.drafts[: batch.decodes] = policy.choose(step, offered)

        catch_up_ms = self._scripting.catch_up_ms_per_token[0] * unread_tokens * bool(setup.rule.k)
        self._charge(pool, setup, replica, number, batch, catch_up_ms, now_ns)
        accepted = np.minimum(setup.replay.accepted[setup.blocks.row[: batch.decodes]], drafts)
        if setup.rule.k:
            return _Turn(policy, decodes, drafts, accepted, None, None)
        return _Turn(policy, decodes, drafts, accepted, members, self._field["computed"][members])

    def _look_back(self, turn: _Turn, step_ms: float) -> None:
        if turn.skipped is not None:
            self._has_skipped = True
            passed_by = self._field["computed"][turn.skipped] - turn.computed_before
            self._unread_tokens[turn.skipped] += np.maximum(0, passed_by)
        if turn.policy.observes:
            finished = turn.decodes[self._field["finish_ns"][turn.decodes] != NONE]
            turn.policy.observe(Outcome(turn.drafts, turn.accepted, step_ms, finished))

    def _unread(self, members: Integers, will_read: bool) -> int:
        """A preempted request has lost its context, and with it what the drafter had missed."""
        if not self._has_skipped:
            return 0
        unread = np.minimum(self._unread_tokens[members], self._field["computed"][members])
        self._unread_tokens[members] = 0 if will_read else unread
        return int(unread.sum())

    def _view(
        self, setup: Setup, batch: Batch, decodes: Integers, number: int, unread: int, now_ns: int
    ) -> Step:
        field, planner, drafted = self._field, setup.rule.planner, setup.rule.k
        if self._reads_confidence:
            rows = setup.blocks.row[: batch.decodes]
            confidence = setup.replay.confidence[rows, :drafted].astype(np.float64)
        else:
            confidence = np.full((batch.decodes, drafted), np.nan)
        classes = field["request_class"][decodes]
        most_tokens = batch.base_tokens + batch.decodes * self._k
        fixed_ms = overhead_ms(planner, batch.requests, batch.context_tokens, batch.prefill_pairs)
        drafting, plain = (self._setup_for(k).rule.planner for k in (self._k, 0))
        return Step(
            confidence=confidence,
            offered=setup.blocks.offered[: batch.decodes].astype(np.int64),
            request=decodes.copy(),
            request_class=self._class_names[classes],
            speed_floor=self._speed_floors[classes],
            age_ms=(now_ns - field["sent_ns"][decodes]) / NS_PER_MS,
            decoding_ms=(now_ns - field["first_token_ns"][decodes]) / NS_PER_MS,
            generated_tokens=field["generated"][decodes].astype(np.int64),
            context_tokens=field["computed"][decodes].astype(np.int64),
            rounds=field["rounds"][decodes].astype(np.int64),
            number=number,
            now_ms=now_ns / NS_PER_MS,
            requests=batch.requests,
            base_tokens=batch.base_tokens,
            certain_tokens=batch.certain_tokens,
            step_ms=fixed_ms + planner.ms_by_tokens[: most_tokens + 1],
            draft_ms=_drafting_ms(drafting, plain, batch),
            catch_up_ms=self._scripting.catch_up_ms_per_token[1] * unread,
        )

    def _new_setup(self, drafted: int) -> Setup:
        costs, planner = self._scripting.costs(drafted)
        rule = self._setup.rule._replace(k=drafted, planner=planner)
        return self._setup._replace(rule=rule, costs=costs)


def _drafting_ms(drafting: Costs, plain: Costs, batch: Batch) -> float:
    by_requests = drafting.ms_by_requests[batch.requests] - plain.ms_by_requests[batch.requests]
    by_tokens = drafting.ms_by_tokens[batch.base_tokens] - plain.ms_by_tokens[batch.base_tokens]
    return float(by_requests + by_tokens)


@kernel
def _open(
    pool: PoolState, setup: Setup, replica: int, number: int, now_ns: int
) -> tuple[Batch, int]:
    """The rank's batch, and where in its running requests that starts."""
    if number == replica:  # its first rank
        begin_step(pool, setup.engine, replica)
    rank = rank_of(pool, replica, number)
    return form_batch(rank, setup.engine, setup.rule, setup.blocks, now_ns), rank.own.batch_start


@kernel
def _charge(
    pool: PoolState,
    setup: Setup,
    replica: int,
    number: int,
    batch: Batch,
    extra_ms: float,
    now_ns: int,
) -> None:
    rank = rank_of(pool, replica, number)
    charge(rank, setup.costs, batch, setup.blocks.drafts, 0, now_ns, extra_ms)


@kernel
def _close(pool: PoolState, setup: Setup, replica: int, now_ns: int) -> tuple[int, bool, int, int]:
    """The step's length, whether others must hear of its end, and when and where the next is."""
    commit(pool, setup.engine, setup.replay, replica)
    book_next_step(pool, replica, now_ns)
    own, (next_ns, next_replica) = pool.replicas[replica], next_step(pool)
    return own.step_ns, own.leaving > 0 or own.end_ns >= NEVER_NS, next_ns, next_replica
