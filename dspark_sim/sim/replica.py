"""A replica as SimPy sees it: it takes requests, runs steps, and reports what has finished."""

from collections.abc import Callable
from typing import Any

import numpy as np
import simpy
from numpy.typing import NDArray
from simpy.events import ProcessGenerator

from dspark_sim.errors import InputError
from dspark_sim.sim.batching import enqueue
from dspark_sim.sim.clock import Moment, Phase
from dspark_sim.sim.state import NEVER_NS, new_replica_state
from dspark_sim.sim.step import Setup, run_steps


class Replica:
    def __init__(
        self,
        env: simpy.Environment,
        setup: Setup,
        requests: NDArray[Any],
        on_finished: Callable[[int], None],
        one_step_per_call: bool,
    ) -> None:
        self.state = new_replica_state(setup.engine, requests)
        self.load = 0  # requests waiting or running
        self._env = env
        self._setup = setup
        self._on_finished = on_finished
        self._one_step_per_call = one_step_per_call
        self._step_end_ns = 0

    def submit(self, index: int) -> None:
        ahead, since_step_ns = self._setup.engine.pipeline_steps, self._env.now - self._step_end_ns
        enqueue(self.state.own, self.state.requests, index, ahead, int(since_step_ns))
        self.load += 1
        if self.load == 1:
            self._env.process(self._work())

    def counts_now(self) -> NDArray[np.float64]:
        """The fields of COUNTS so far. A step in progress counts by the share that has passed."""
        total, before = self.state.counts.view(np.int64).reshape(2, -1)
        to_come_ns = max(0, self._step_end_ns - self._env.now)
        share_to_come = to_come_ns / max(1, self.state.own["step_ns"][0])
        return np.asarray(total - share_to_come * (total - before))

    def _work(self) -> ProcessGenerator:
        env = self._env
        while self.load:
            now_ns = int(env.now)
            if env.peek() == now_ns:
                yield Moment(env, now_ns, Phase.STEP_START)
            # Any event may bring work, so no step may start at or after the next one.
            until_ns = now_ns if self._one_step_per_call else int(min(env.peek(), NEVER_NS))
            self._step_end_ns, finished = run_steps(self.state, self._setup, now_ns, until_ns)
            if not now_ns < self._step_end_ns < NEVER_NS:
                raise InputError("the run would last for centuries. Check the profile's times.")
            yield Moment(env, self._step_end_ns, Phase.STEP_END)
            if finished:
                self.load -= finished
                self._on_finished(finished)
