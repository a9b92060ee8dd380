"""Sessions, in which each call is sent a pause after another has finished."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.limits import MAX_TOKENS
from dspark_sim.workloads.lengths import Length, lengths_at, mean_length
from dspark_sim.workloads.log import NS_PER_S, RequestLog, positions_within
from dspark_sim.workloads.pauses import Pause, pauses_at

Streams = Callable[[str], np.random.Generator]  # by purpose
_SAMPLED_CALLS = 10_000


class Calls(NamedTuple):
    """Session by session. Only a session's first call waits for none, and none for a later one."""

    session: NDArray[Any]
    waits_for: NDArray[Any]  # an index, or -1
    pause_ns: NDArray[np.int64]
    input_tokens: NDArray[np.int32]
    output_tokens: NDArray[np.int32]
    rows: NDArray[Any]  # of the file, if there is one

    def only(self, kept: NDArray[np.bool_]) -> "Calls":
        """No call that is kept may wait for one that is not."""
        waits_for = np.where(self.waits_for < 0, -1, (np.cumsum(kept) - 1)[self.waits_for])
        return Calls._make(column[kept] for column in self._replace(waits_for=waits_for))


@dataclass(frozen=True, eq=False, kw_only=True)
class SessionLog(RequestLog):
    """Recorded calls, in the order of `Calls`. Each session numbers its block hashes from 0."""

    bounds: NDArray[np.int64]  # where each session starts, and where the last ends
    waits_for: NDArray[Any]  # a place in the session, or -1
    pause_ns: NDArray[np.int64]
    shared_tokens: NDArray[Any]  # without hashes: those at its start that the call before had

    @property
    def sessions(self) -> int:
        return len(self.bounds) - 1

    @cached_property
    def sample(self) -> Calls:
        return self._calls_of(np.arange(self.sessions))

    def draw(self, count: int, streams: Streams) -> Calls:
        """One shuffled order, over and over, so that all are used equally often."""
        return self._calls_of(np.resize(streams("sessions").permutation(self.sessions), count))

    def _calls_of(self, sources: NDArray[Any]) -> Calls:
        sizes = np.diff(self.bounds)[sources]
        place = positions_within(sizes)
        rows = np.repeat(self.bounds[sources], sizes) + place
        return Calls(
            np.repeat(np.arange(len(sources)), sizes),
            np.where(place == 0, -1, np.arange(len(rows)) - place + self.waits_for[rows]),
            self.pause_ns[rows],
            self.input_tokens[rows],
            self.output_tokens[rows],
            rows,
        )


@dataclass(frozen=True)
class GeneratedSessions:
    """A prompt is the system prompt, every earlier turn with its output, and its new tokens."""

    turns: Length
    think_s: Pause
    system_tokens: int
    first_tokens: Length  # new in the first turn
    new_tokens: Length  # and in each later one
    output_tokens: Length

    @cached_property
    def sample(self) -> Calls:
        """For sizing a run. It is the same whatever the seed."""
        count = max(20, int(_SAMPLED_CALLS / mean_length(self.turns)))
        return self.draw(count, lambda purpose: np.random.default_rng(list(purpose.encode())))

    def draw(self, count: int, streams: Streams) -> Calls:
        turns = lengths_at(self.turns, streams("turns").random(count))
        turn = positions_within(turns)
        calls, is_first = len(turn), turn == 0
        outputs = lengths_at(self.output_tokens, streams("outputs").random(calls))
        new = lengths_at(self.new_tokens, streams("inputs").random(calls)).astype(np.int64)
        new[is_first] = lengths_at(self.first_tokens, streams("first inputs").random(count))
        before = np.cumsum(new + outputs) - (new + outputs)
        inputs = self.system_tokens + before - np.repeat(before[is_first], turns) + new
        if inputs.max() > MAX_TOKENS:
            raise InputError(
                f"a session's prompt grows to {inputs.max():,} tokens, over the limit of "
                f"{MAX_TOKENS:,}. Lower `turns` or the lengths, or give them a `max`."
            )
        pause_s = pauses_at(self.think_s, streams("pauses").random(calls)) * ~is_first
        return Calls(
            np.repeat(np.arange(count), turns),
            np.where(is_first, -1, np.arange(calls) - 1),
            np.rint(pause_s * NS_PER_S).astype(np.int64),
            inputs.astype(np.int32),
            outputs,
            np.zeros(calls, np.int64),
        )


Sessions = SessionLog | GeneratedSessions
