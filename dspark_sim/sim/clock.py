"""The order of things that happen at the same instant."""

from enum import IntEnum

import simpy
from simpy.events import EventPriority


class Phase(IntEnum):
    """Steps end, then clients send, then steps start.

    SimPy would otherwise break ties by when events were scheduled, and that differs with the
    number of steps per kernel call. Its own priorities, 0 and 1, come first.
    """

    STEP_END = 2
    SEND = 3
    STEP_START = 4


class Moment(simpy.Event):
    """A timeout that ends at an absolute time, in one phase of that instant."""

    def __init__(self, env: simpy.Environment, time_ns: int, phase: Phase) -> None:
        super().__init__(env)
        self._ok, self._value = True, None  # born triggered, as simpy.Timeout is
        env.schedule(self, EventPriority(phase), time_ns - env.now)
