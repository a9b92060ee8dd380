"""Clients, a router and replicas, run until the measured requests are done."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import simpy
from numpy.typing import NDArray
from simpy.events import ProcessGenerator

from dspark_sim.sim.clock import Moment, Phase
from dspark_sim.sim.replica import Replica
from dspark_sim.sim.routers import ROUTERS, RouterName
from dspark_sim.sim.state import COUNTS, NONE
from dspark_sim.sim.step import Setup
from dspark_sim.workloads.traffic import Workload


class StepSizes(NamedTuple):
    fewest_tokens: int
    most_tokens: int
    most_requests: int


@dataclass(frozen=True)
class Records:
    """What a run leaves behind."""

    requests: NDArray[Any]  # REQUEST records of the requests that were sent, in that order
    window_ns: tuple[int, int]
    window_counts: dict[str, float]  # the fields of COUNTS, inside the window
    step_sizes: StepSizes


class Cluster:
    """The window opens once as many requests have left as the warm-up holds.

    It closes once as many more have left as are measured. Without a warm-up or a cool-down,
    that is the whole run.
    """

    def __init__(
        self,
        setup: Setup,
        workload: Workload,
        requests: NDArray[Any],
        replicas: int,
        router: RouterName,
        frontend_ns: int,
        one_step_per_call: bool = False,
    ) -> None:
        self.env = simpy.Environment()
        self.requests = requests
        self.replicas = [
            Replica(self.env, setup, requests, self._depart, one_step_per_call)
            for _ in range(replicas)
        ]
        self._workload = workload
        self._frontend_ns = frontend_ns
        self._route = ROUTERS[router](self.replicas)
        self._sent = self._departed = 0
        self._first_pending = workload.warm_up  # the measured requests before it have left
        self._vacancy: simpy.Event | None = None
        self._done = self.env.event()
        self._window_edges: list[tuple[int, NDArray[np.float64]]] = []
        if not workload.warm_up:
            self._mark_window_edge()
        self.env.process(self._send_requests())

    def run(self) -> Records:
        self.env.run(until=self._done)
        (start_ns, before), (end_ns, after) = self._window_edges
        replicas = np.concatenate([replica.state.own for replica in self.replicas])
        return Records(
            self.requests[: self._sent],
            (start_ns, end_ns),
            dict(zip(COUNTS.names or (), (after - before).tolist(), strict=True)),
            StepSizes(
                int(replicas["fewest_tokens"].min()),
                int(replicas["most_tokens"].max()),
                int(replicas["most_requests"].max()),
            ),
        )

    def _send_requests(self) -> ProcessGenerator:
        """Send each request once it is due and there is a vacancy. In a closed loop all are due."""
        env, cap = self.env, self._workload.concurrency
        due_ns, sent_ns, rejected = (self.requests[f] for f in ("due_ns", "sent_ns", "rejected"))
        for index in range(len(due_ns)):
            if cap is not None and self._sent - self._departed >= cap:
                self._vacancy = env.event()
                yield self._vacancy
                yield Moment(env, int(env.now), Phase.SEND)
            if due_ns[index] > env.now:
                yield Moment(env, int(due_ns[index]), Phase.SEND)
            sent_ns[index] = env.now
            self._sent += 1
            if rejected[index]:
                self.requests["finish_ns"][index] = env.now
                self._depart(1)
            elif self._frontend_ns:
                arrival = Moment(env, int(env.now) + self._frontend_ns, Phase.SEND)
                arrival.callbacks.append(partial(self._arrive, index))
            else:
                self._arrive(index)

    def _arrive(self, index: int, _: simpy.Event | None = None) -> None:
        next(self._route).submit(index)

    def _depart(self, count: int) -> None:
        self._departed += count
        if self._vacancy is not None:
            self._vacancy.succeed()
            self._vacancy = None

        edges, measured = self._window_edges, self._workload.measured
        if not edges and self._departed >= measured.start:
            self._mark_window_edge()
        if len(edges) == 1 and self._departed >= measured.stop:
            all_gone = self._departed == len(self.requests)
            if self.env.now > edges[0][0] or all_gone:
                self._mark_window_edge()
        if len(edges) == 2 and not self._done.triggered and self._all_measured_have_left():
            self._done.succeed()

    def _mark_window_edge(self) -> None:
        counts = np.sum([replica.counts_now() for replica in self.replicas], axis=0)
        self._window_edges.append((int(self.env.now), counts))

    def _all_measured_have_left(self) -> bool:
        finish_ns = self.requests["finish_ns"]
        while self._first_pending < self._workload.measured.stop:
            if not NONE < finish_ns[self._first_pending] <= self.env.now:
                return False
            self._first_pending += 1
        return True
