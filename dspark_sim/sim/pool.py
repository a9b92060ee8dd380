"""Equal replicas as SimPy sees them: they take requests, run steps, and report who has left."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import simpy
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.jit import Array, Packed, compiled_for, new_integers, new_records
from dspark_sim.sim.clients import Moment, Phase
from dspark_sim.sim.queues import abort, enqueue, new_agenda
from dspark_sim.sim.scheduler import FIRST_RESERVE_RATIO
from dspark_sim.sim.state import (
    NEVER_NS,
    NONE,
    Cache,
    Counts,
    Engine,
    Plan,
    PoolState,
    RankState,
    Replica,
    Request,
    Scheduled,
)
from dspark_sim.sim.step import Setup, run_steps


class StepSizes(NamedTuple):
    fewest_tokens: int
    most_tokens: int
    most_requests: int


class Pool:
    on_leave: Callable[[int], None]  # told each request as its last step here ends

    def __init__(
        self,
        env: simpy.Environment,
        setup: Setup,
        replicas: int,
        dp_ranks: int,
        requests: Array[Request],
        cache: Cache,
    ) -> None:
        self.setup = setup
        self.state = _new_state(setup.engine, replicas, dp_ranks, requests, cache)
        self.loads = np.zeros(replicas * dp_ranks, dtype=np.int64)  # waiting or running, by rank
        self.next_step_ns = NEVER_NS
        self.callbacks: list[object] = []  # kept alive for the kernels, which know only their ids
        self._env = env
        # From Python, one item of an array's `data` is quicker to reach.
        self._loads, self._rank_of = self.loads.data, requests["rank"].data
        self._end_ns, self._leaving = (self.state.replicas[f].data for f in ("end_ns", "leaving"))
        self._leavers = [ids.data for ids in self.state.leaving]
        self._packed = state, own = Packed(self.state), Packed(setup)
        entry = compiled_for(run_steps, state, own, 0)
        self._run_steps = partial(entry, state.argument, own.argument)
        entry = compiled_for(enqueue, state, 0, 0, 0, 0)
        self._enqueue = partial(entry, state.argument, setup.engine.max_queue)

    def submit(self, request_id: int, rank: int) -> bool:
        """False if the rank's queue is full."""
        next_step_ns = self._enqueue(rank, request_id, self._env.now)
        if next_step_ns == NONE:
            return False
        self.next_step_ns = next_step_ns
        self._loads[rank] += 1
        return True

    def abort(self, request_id: int) -> None:
        if self._rank_of[request_id] != NONE:
            found, self.next_step_ns = abort(self.state, request_id, int(self._env.now))
            self._loads[self._rank_of[request_id]] -= found

    def run_steps(self, until_ns: int) -> None:
        """Start steps before `until_ns`, up to the first whose end others must hear of."""
        replica, self.next_step_ns = self._run_steps(until_ns)
        if replica != NONE:
            end_ns = self._end_ns[replica]
            if end_ns >= NEVER_NS:
                raise InputError("the run would last for centuries. Check the profile's times.")
            Moment(self._env).at(end_ns, Phase.STEP_END).then(self._end_step, replica)

    def counts_now(self) -> NDArray[np.float64]:
        """The fields of `Counts` so far. A step in progress counts by the share that has passed."""
        replicas = self.state.replicas
        total, before = (
            self.state.counts.view(np.int64).reshape(len(replicas), 2, -1).swapaxes(0, 1)
        )
        to_come_ns = np.maximum(0, replicas["end_ns"] - self._env.now)
        share_to_come = to_come_ns / np.maximum(1, replicas["step_ns"])
        return np.asarray((total - share_to_come[:, None] * (total - before)).sum(axis=0))

    def step_sizes(self) -> StepSizes:
        replicas = self.state.replicas
        return StepSizes(
            int(replicas["fewest_tokens"].min()),
            int(replicas["most_tokens"].max()),
            int(replicas["most_requests"].max()),
        )

    def close(self) -> None:
        """Let go of Python policies. Left to the cycle collector, their files can lose data."""
        self.callbacks.clear()
        del self._run_steps  # it would call them

    def _end_step(self, replica: int) -> None:
        for request_id in self._leavers[replica][: self._leaving[replica]]:
            self._loads[self._rank_of[request_id]] -= 1
            self.on_leave(request_id)


def _new_state(
    engine: Engine, replicas: int, dp_ranks: int, requests: Array[Request], cache: Cache
) -> PoolState:
    records = new_records(Replica, replicas, fewest_tokens=engine.max_batched_tokens)
    ranks = new_records(
        RankState,
        replicas * dp_ranks,
        free_blocks=engine.kv_blocks,
        reserve_ratio=FIRST_RESERVE_RATIO,
        **dict.fromkeys(("first_waiting", "last_waiting"), NONE),
    )
    slots = min(engine.max_seqs, len(requests))
    running, ring = new_integers(len(ranks), slots), (len(ranks), engine.pipeline_steps + 1)
    plans: Any = new_records(Plan, ring)
    scheduled: Any = new_records(Scheduled, (*ring, slots))
    leaving = new_integers(replicas, dp_ranks * slots)
    counts, agenda = new_records(Counts, (replicas, 2)), new_agenda(replicas)
    return PoolState(
        records, counts, leaving, agenda, ranks, running, plans, scheduled, requests, cache
    )
