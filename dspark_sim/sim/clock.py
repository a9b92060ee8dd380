"""The order of things that happen at the same instant."""

from collections.abc import Callable
from enum import IntEnum

import simpy
from simpy.events import EventPriority


class Phase(IntEnum):
    """SimPy would otherwise break ties by when events were scheduled.

    Its own priorities, 0 and 1, come first. Steps start after every event of their instant.
    """

    STEP_END = 2
    TIME_OUT = 3
    SEND = 4
    SAMPLE = 5


class Moment(simpy.Event):
    """A timeout that ends at an absolute time, in one phase of that instant."""

    def __init__(self, env: simpy.Environment, time_ns: int, phase: Phase) -> None:
        super().__init__(env)
        self._ok, self._value = True, None  # born triggered, as simpy.Timeout is
        env.schedule(self, EventPriority(phase), time_ns - env.now)

    def then(self, action: Callable[[int], None], subject: int) -> None:
        self.callbacks.append(lambda _: action(subject))
