"""The clients: they send requests, give up on late ones, and know when the run is over."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, Self

import numpy as np
import simpy
from numpy.typing import NDArray
from simpy.events import ProcessGenerator

from dspark_sim.jit import Array
from dspark_sim.sim.state import NONE, Request
from dspark_sim.workloads.traffic import NS_PER_S, Workload


class Phase(IntEnum):
    """SimPy would otherwise break ties by when events were scheduled.

    Its own priorities, 0 and 1, come first. Steps start after every event of their instant.
    """

    STEP_END = 2
    TIME_OUT = 3
    SEND = 4
    SAMPLE = 5


class Moment(simpy.Event):
    """An event at an absolute time, in one phase of that instant."""

    def at(self, time_ns: float, phase: Phase) -> Self:
        self._ok, self._value = True, None  # triggered from now on, as simpy.Timeout is
        self.env.schedule(self, phase, time_ns - self.env.now)  # type: ignore[arg-type]
        return self

    def then(self, action: Callable[[int], None], subject: int) -> None:
        self.callbacks.append(lambda _: action(subject))


class Clients:
    """Requests are sent in the order of their ids.

    The warm-up, the measured requests and the cool-down are places in the order of sending. The
    window opens once as many requests have left as the warm-up holds, and closes once as many
    more have left as are measured.
    """

    def __init__(
        self,
        env: simpy.Environment,
        workload: Workload,
        requests: Array[Request],
        send: Callable[[int], None],
        abort: Callable[[int], None],
        counts_now: Callable[[], NDArray[np.float64]],
    ) -> None:
        self.sent = 0
        self.done = False
        self.window_edges: list[tuple[int, NDArray[np.float64]]] = []
        self._env, self._workload, self._requests = env, workload, requests
        self._deliver, self._abort, self._counts_now = send, abort, counts_now
        self._due_ns, self._sent_ns, self._finish_ns, self._rejected = (
            requests[field].data for field in ("due_ns", "sent_ns", "finish_ns", "rejected")
        )
        self._id_at: Any = range(len(requests))  # by place in the order of sending
        self._unprompted: Any = self._id_at  # the ids that wait for no other request
        self._measured = workload.measured
        self._begun = self._departed = 0
        self._next_edge = workload.warm_up  # in departures
        self._first_pending = workload.warm_up  # the measured requests before it have left
        self._vacancy: Moment | None = None
        self._watching = False
        if not workload.warm_up:
            self._mark_window_edge()
        env.process(self._send_requests())

    def sent_requests(self) -> Array[Request]:
        """In the order of sending."""
        return self._requests[: self.sent]

    def reject(self, request_id: int) -> None:
        self._rejected[request_id] = True
        self._finish_ns[request_id] = int(self._env.now)
        self.depart(request_id)

    def depart(self, request_id: int) -> None:
        self._departed += 1
        if self._vacancy is not None:
            self._vacancy.at(self._env.now, Phase.SEND)
            self._vacancy = None

        if self._departed < self._next_edge:
            return
        edges = self.window_edges
        if not edges:
            self._mark_window_edge()
        if len(edges) == 1 and self._departed >= self._measured.stop:
            all_gone = self._departed == self._workload.total_requests
            if self._env.now > edges[0][0] or all_gone:
                self._mark_window_edge()
        if len(edges) == 2 and not self.done:
            self.done = self._measured_have_left()

    def _measured_have_left(self) -> bool:
        self._first_pending = self._first_in_flight(self._first_pending)
        return bool(self._first_pending >= self._measured.stop)

    def _send_requests(self) -> ProcessGenerator:
        """Send each request once it is due and there is a vacancy. In a closed loop all are due."""
        env, cap = self._env, self._workload.concurrency
        for request_id in self._unprompted:
            while cap is not None and self._begun - self._departed >= cap:
                self._vacancy = Moment(env)
                yield self._vacancy
            if self._due_ns[request_id] > env.now:
                yield Moment(env).at(self._due_ns[request_id], Phase.SEND)
            self._begun += 1
            self._send(request_id)

    def _send(self, request_id: int) -> None:
        self._sent_ns[request_id] = int(self._env.now)
        self.sent += 1
        if self._rejected[request_id]:  # it can never fit
            self.reject(request_id)
            return
        self._deliver(request_id)
        if self._workload.timeout_s is not None and not self._watching:
            self._watching, timeout_ns = True, round(self._workload.timeout_s * NS_PER_S)
            self._env.process(self._time_out_from(self.sent - 1, timeout_ns))

    def _time_out_from(self, place: int, timeout_ns: int) -> ProcessGenerator:
        """Deadlines come in the order of sending, so only the oldest request needs watching."""
        while (place := self._first_in_flight(place)) < self.sent:
            request_id = self._id_at[place]
            yield Moment(self._env).at(self._sent_ns[request_id] + timeout_ns, Phase.TIME_OUT)
            if self._first_in_flight(place) == place:
                self._requests["timed_out"][request_id] = True
                self._abort(request_id)
                self.reject(request_id)
        self._watching = False

    def _first_in_flight(self, place: int) -> int:
        now_ns = self._env.now
        while place < self.sent and NONE < self._finish_ns[self._id_at[place]] <= now_ns:
            place += 1
        return place

    def _mark_window_edge(self) -> None:
        self.window_edges.append((int(self._env.now), self._counts_now()))
        self._next_edge = self._measured.stop


class SessionClients(Clients):
    """The concurrency, the warm-up and the window count sessions instead of requests.

    A session holds its place from its first call until all its calls have left, served or not.
    Each later call is sent by the departure of the one that it waits for, and needs no vacancy.
    """

    def __init__(
        self, env: simpy.Environment, workload: Workload, requests: Array[Request], *actions: Any
    ) -> None:
        super().__init__(env, workload, requests, *actions)
        waits_for = requests["waits_for"]
        self._id_at = np.zeros(len(requests), np.int32).data
        self._unprompted = np.flatnonzero(waits_for == NONE).tolist()
        # The calls that wait for call i are those from bound i up to bound i + 1.
        self._followers = np.argsort(waits_for, kind="stable").data
        self._bounds = np.bincount(waits_for + 1, minlength=len(requests) + 1).cumsum().data
        self._session = requests["session"].data
        self._calls_left = np.bincount(requests["session"]).data
        self._measured_left = workload.requests

    def sent_requests(self) -> Array[Request]:
        return self._requests[np.asarray(self._id_at[: self.sent])]

    def depart(self, request_id: int) -> None:
        for follower in self._followers[self._bounds[request_id] : self._bounds[request_id + 1]]:
            self._due_ns[follower] += int(self._env.now)
            Moment(self._env).at(self._due_ns[follower], Phase.SEND).then(self._send, follower)
        session = self._session[request_id]
        self._calls_left[session] -= 1
        if not self._calls_left[session]:
            self._measured_left -= self._measured.start <= session < self._measured.stop
            super().depart(request_id)

    def _send(self, request_id: int) -> None:
        self._id_at[self.sent] = request_id
        super()._send(request_id)

    def _measured_have_left(self) -> bool:
        return not self._measured_left
