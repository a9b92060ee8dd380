"""A request's way from its client through the pools, and the run that moves time on."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import simpy
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.jit import Array
from dspark_sim.sim.clients import Clients, Moment, Phase, SessionClients
from dspark_sim.sim.pool import Pool, StepSizes
from dspark_sim.sim.routers import Router
from dspark_sim.sim.state import COUNT_NAMES, NEVER_NS, NONE, NS_PER_MS, Request
from dspark_sim.sim.statistics import StepStatistics, statistics_between
from dspark_sim.workloads.traffic import Workload


@dataclass(frozen=True)
class Records:
    """What a run leaves behind."""

    requests: Array[Request]  # those that were sent, in that order
    window_ns: tuple[int, int]
    window_counts: dict[str, float]  # the fields of `Counts`, inside the window
    step_sizes: StepSizes
    prefill_step_sizes: StepSizes | None = None  # of the prefill pool
    step_statistics: StepStatistics | None = None  # of the pool that decodes, if asked for


class Stage(NamedTuple):
    """A pool, and the way to it."""

    pool: Pool
    route: Router
    delay_ms: float
    delay_ms_per_token: float = 0.0  # of the prompt


class Cluster:
    """One stage, or a prefill stage and then a decode stage."""

    def __init__(
        self,
        env: simpy.Environment,
        stages: list[Stage],
        workload: Workload,
        requests: Array[Request],
        one_step_per_call: bool = False,
    ) -> None:
        self.env, self.requests = env, requests
        self.pools = [stage.pool for stage in stages]
        self._stages = stages
        self._timed_out = requests["timed_out"].data
        self._one_step_per_call = one_step_per_call
        self.pools[0].on_leave = self._hand_over
        self.pools[-1].on_leave = self._finish
        self._tallies: list[NDArray[np.float64]] = []
        send = partial(self._travel if stages[0].delay_ms else self._arrive, stages[0])
        clients = Clients if workload.sessions is None else SessionClients
        self.clients = clients(env, workload, requests, send, self._abort, self._at_window_edge)

    def run(self) -> Records:
        try:
            while not self.clients.done:
                self.advance()
        finally:
            for pool in self.pools:
                pool.close()
        (start_ns, before), (end_ns, after) = self.clients.window_edges
        first, last = self._tallies
        return Records(
            self.clients.sent_requests(),
            (start_ns, end_ns),
            dict(zip(COUNT_NAMES, (after - before).tolist(), strict=True)),
            self.pools[-1].step_sizes(),
            self.pools[0].step_sizes() if self.pools[1:] else None,
            statistics_between(first, last, self.pools[-1].setup.rule.k) if last.size else None,
        )

    def advance(self) -> None:
        """Run steps that start before the next event or, if there are none, that event.

        Any event may bring work, and so may the end of the other pool's next step.
        """
        pool, other = self.pools[0], self.pools[-1]
        if other.next_step_ns < pool.next_step_ns:
            pool, other = other, pool
        until_ns = min(self.env.peek(), NEVER_NS)
        if until_ns <= pool.next_step_ns:
            self.env.step()
            return
        if self._one_step_per_call:
            until_ns = pool.next_step_ns + 1
        elif other is not pool:
            until_ns = min(until_ns, other.next_step_ns + 1)
        pool.run_steps(int(until_ns))

    def _travel(self, stage: Stage, request_id: int) -> None:
        delay_ms = stage.delay_ms
        if stage.delay_ms_per_token:
            delay_ms += stage.delay_ms_per_token * self.requests["input_tokens"].item(request_id)
        # Even a free transfer waits until every step that ends now has ended.
        arrival_ns = int(self.env.now) + round(delay_ms * NS_PER_MS)
        if arrival_ns >= NEVER_NS:
            raise InputError("the run would last for centuries. Check the KV transfer's times.")
        Moment(self.env).at(arrival_ns, Phase.SEND).then(partial(self._arrive, stage), request_id)

    def _arrive(self, stage: Stage, request_id: int) -> None:
        if not self._timed_out[request_id] and not stage.pool.submit(
            request_id, stage.route(request_id)
        ):
            self.requests["queue_full"][request_id] = True
            self.clients.reject(request_id)

    def _hand_over(self, request_id: int) -> None:
        self.requests["handed_over"][request_id] = True
        self.requests["rank"][request_id] = NONE
        self._travel(self._stages[-1], request_id)

    def _finish(self, request_id: int) -> None:
        if not self._timed_out[request_id]:
            self.clients.depart(request_id)

    def _abort(self, request_id: int) -> None:
        self.pools[-1 if self.requests["handed_over"][request_id] else 0].abort(request_id)

    def _at_window_edge(self) -> NDArray[np.float64]:
        """Returns the counts so far."""
        self._tallies.append(self.pools[-1].setup.tally.rows.copy())
        return np.asarray(np.sum([pool.counts_now() for pool in self.pools], axis=0))
