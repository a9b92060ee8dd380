"""The order of things that happen at the same instant."""

from collections.abc import Callable
from enum import IntEnum
from typing import Self

import simpy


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
