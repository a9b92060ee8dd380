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
    """Requests are sent in the order of their ids, but for those that wait for another to leave.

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
        self._id_at = np.zeros(len(requests), np.int32).data  # by place in the order of sending
        self._followers: dict[int, list[int]] = {}  # by the id that they wait for
        self._measured = workload.measured
        self._departed = 0
        self._first_pending = workload.warm_up  # the measured requests before it have left
        self._vacancy: Moment | None = None
        self._watching = False
        if not workload.warm_up:
            self._mark_window_edge()
        env.process(self._send_requests())

    def sent_requests(self) -> Array[Request]:
        """In the order of sending. It is a view, unless that differs from the order of ids."""
        ids = np.asarray(self._id_at)[: self.sent]
        return self._requests[ids] if self._followers else self._requests[: self.sent]

    def reject(self, request_id: int) -> None:
        self._rejected[request_id] = True
        self._finish_ns[request_id] = int(self._env.now)
        self.depart(request_id)

    def depart(self, request_id: int) -> None:
        if self._followers:
            for follower in self._followers.get(request_id, ()):
                self._due_ns[follower] += int(self._env.now)
                Moment(self._env).at(self._due_ns[follower], Phase.SEND).then(self._send, follower)
        self._count_departure(request_id)

    def _count_departure(self, request_id: int) -> None:
        self._departed += 1
        if self._vacancy is not None:
            self._vacancy.at(self._env.now, Phase.SEND)
            self._vacancy = None

        edges = self.window_edges
        if not edges and self._departed >= self._measured.start:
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

    def _holding_places(self) -> int:
        return self.sent - self._departed

    def _send_requests(self) -> ProcessGenerator:
        """Send each request once it is due and there is a vacancy. In a closed loop all are due.

        One that waits for another is sent by that one's departure, and needs no vacancy.
        """
        env, cap, waits_for = self._env, self._workload.concurrency, self._requests["waits_for"]
        for follower in np.flatnonzero(waits_for != NONE).tolist():
            self._followers.setdefault(waits_for.item(follower), []).append(follower)
        for request_id in np.flatnonzero(waits_for == NONE).astype(np.int32).data:
            while cap is not None and self._holding_places() >= cap:
                self._vacancy = Moment(env)
                yield self._vacancy
            if self._due_ns[request_id] > env.now:
                yield Moment(env).at(self._due_ns[request_id], Phase.SEND)
            self._send(request_id)

    def _send(self, request_id: int) -> None:
        self._sent_ns[request_id] = int(self._env.now)
        self._id_at[self.sent] = request_id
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


class SessionClients(Clients):
    """The concurrency, the warm-up and the window count sessions instead of requests.

    A session holds its place from its first call until all its calls have left, served or not.
    """

    def __init__(
        self, env: simpy.Environment, workload: Workload, requests: Array[Request], *actions: Any
    ) -> None:
        super().__init__(env, workload, requests, *actions)
        self._session, self._waits_for = requests["session"].data, requests["waits_for"].data
        self._calls_left = np.bincount(requests["session"]).data
        self._begun, self._measured_left = 0, workload.requests

    def _send(self, request_id: int) -> None:
        self._begun += self._waits_for[request_id] == NONE
        super()._send(request_id)

    def _count_departure(self, request_id: int) -> None:
        session = self._session[request_id]
        self._calls_left[session] -= 1
        if not self._calls_left[session]:
            self._measured_left -= self._measured.start <= session < self._measured.stop
            super()._count_departure(request_id)

    def _measured_have_left(self) -> bool:
        return not self._measured_left

    def _holding_places(self) -> int:
        return self._begun - self._departed
