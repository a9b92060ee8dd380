"""The clients: they send requests, give up on late ones, and know when the run is over."""

from collections.abc import Callable
from typing import Any

import numpy as np
import simpy
from numpy.typing import NDArray
from simpy.events import ProcessGenerator

from dspark_sim.sim.clock import Moment, Phase
from dspark_sim.sim.state import NONE
from dspark_sim.workloads.traffic import NS_PER_S, Workload


class Clients:
    """The window opens once as many requests have left as the warm-up holds.

    It closes once as many more have left as are measured. Without a warm-up or a cool-down,
    that is the whole run.
    """

    def __init__(
        self,
        env: simpy.Environment,
        workload: Workload,
        requests: NDArray[Any],
        send: Callable[[int], None],
        abort: Callable[[int], None],
        counts_now: Callable[[], NDArray[np.float64]],
    ) -> None:
        self.sent = 0
        self.done = False
        self.window_edges: list[tuple[int, NDArray[np.float64]]] = []
        self._env, self._workload, self._requests = env, workload, requests
        self._send, self._abort, self._counts_now = send, abort, counts_now
        self._finish_ns = requests["finish_ns"].data
        self._measured = workload.measured
        self._departed = 0
        self._first_pending = workload.warm_up  # the measured requests before it have left
        self._vacancy: Moment | None = None
        self._watching = False
        if not workload.warm_up:
            self._mark_window_edge()
        env.process(self._send_requests())

    def reject(self, index: int) -> None:
        self._requests["rejected"][index] = True
        self._finish_ns[index] = int(self._env.now)
        self.depart()

    def depart(self) -> None:
        self._departed += 1
        if self._vacancy is not None:
            self._vacancy.at(self._env.now, Phase.SEND)
            self._vacancy = None

        edges = self.window_edges
        if not edges and self._departed >= self._measured.start:
            self._mark_window_edge()
        if len(edges) == 1 and self._departed >= self._measured.stop:
            all_gone = self._departed == len(self._requests)
            if self._env.now > edges[0][0] or all_gone:
                self._mark_window_edge()
        if len(edges) == 2 and not self.done:
            self._first_pending = self._first_in_flight(self._first_pending)
            self.done = self._first_pending >= self._measured.stop

    def _send_requests(self) -> ProcessGenerator:
        """Send each request once it is due and there is a vacancy. In a closed loop all are due."""
        env, cap = self._env, self._workload.concurrency
        due_ns, sent_ns, too_long = (
            self._requests[field].data for field in ("due_ns", "sent_ns", "rejected")
        )
        for index in range(len(due_ns)):
            if cap is not None and self.sent - self._departed >= cap:
                self._vacancy = Moment(env)
                yield self._vacancy
            if due_ns[index] > env.now:
                yield Moment(env).at(due_ns[index], Phase.SEND)
            sent_ns[index] = int(env.now)
            self.sent += 1
            if too_long[index]:
                self.reject(index)
                continue
            self._send(index)
            if self._workload.timeout_s is not None and not self._watching:
                self._watching = True
                env.process(self._time_out_from(index, round(self._workload.timeout_s * NS_PER_S)))

    def _time_out_from(self, index: int, timeout_ns: int) -> ProcessGenerator:
        """Deadlines come in the order of sending, so only the oldest request needs watching."""
        while (index := self._first_in_flight(index)) < self.sent:
            deadline_ns = self._requests["sent_ns"].item(index) + timeout_ns
            yield Moment(self._env).at(deadline_ns, Phase.TIME_OUT)
            if self._first_in_flight(index) == index:
                self._requests["timed_out"][index] = True
                self._abort(index)
                self.reject(index)
        self._watching = False

    def _first_in_flight(self, index: int) -> int:
        while index < self.sent and NONE < self._finish_ns[index] <= self._env.now:
            index += 1
        return index

    def _mark_window_edge(self) -> None:
        self.window_edges.append((int(self._env.now), self._counts_now()))
