"""Generating the requests of one run."""

import math
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.workloads.lengths import (
    Length,
    lengths_at,
    mean_length,
    mixture,
    representative_lengths,
    sampled,
    weighted_picks,
)
from dspark_sim.workloads.log import NS_PER_S as NS_PER_S
from dspark_sim.workloads.log import RequestLog, positions_within
from dspark_sim.workloads.sessions import Calls, Sessions, Streams

_CLOSED_LOOP_REQUESTS = 300
OPEN_LOOP_REQUESTS = 2000  # random arrivals need more requests for the same precision
_CLOSED_LOOP_SESSIONS, OPEN_LOOP_SESSIONS = 50, 300


class Period(NamedTuple):
    duration_s: float
    rate: float
    domains: Mapping[str, float] | None = None  # None for the workload's


@dataclass(frozen=True)
class RequestClass:
    name: str
    weight: float
    input_tokens: Length
    output_tokens: Length
    domains: Mapping[str, float] | None = None  # None for the workload's


@dataclass(frozen=True)
class Workload:
    """An open loop has a `rate`, a `schedule` or `arrivals`, and `concurrency` then caps it.

    With `sessions`, the load and the three counts of requests are of sessions instead.
    """

    concurrency: int | None
    rate: float | None
    input_tokens: Length
    output_tokens: Length
    requests: int  # those that are measured
    warm_up: int = 0  # sent before them
    cool_down: int = 0  # sent after them, at most, to keep up the load until they finish
    domains: Mapping[str, float] | None = None
    burstiness: float = 1.0  # the shape of the gamma gaps between arrivals; 1 is Poisson
    schedule: tuple[Period, ...] = ()
    arrivals: RequestLog | None = None  # replayed, with its own lengths
    speed_up: float = 1.0  # of `arrivals`
    jitter_s: float = 0.0  # in the time of `arrivals`
    lengths: RequestLog | None = None  # its rows are drawn at random
    classes: tuple[RequestClass, ...] = ()
    timeout_s: float | None = None
    sessions: Sessions | None = None

    @property
    def is_open(self) -> bool:
        return self.rate is not None or self.is_timed

    @property
    def is_timed(self) -> bool:
        """Its load changes over a set time, so it has no steady state and is measured whole."""
        return self.arrivals is not None or bool(self.schedule)

    @property
    def log(self) -> RequestLog | None:
        """The file that the lengths come from."""
        return self.lengths if self.arrivals is None else self.arrivals

    @property
    def span_s(self) -> float:
        """The whole schedule, or from a replay's first arrival to its last. 0 if not timed."""
        if self.arrivals is not None:
            return self.arrivals.duration_s(self.requests) / self.speed_up
        return sum(period.duration_s for period in self.schedule)

    @property
    def mean_rate(self) -> float | None:
        """Requests offered per second. None for a closed loop, or if all come at once."""
        if not self.is_timed:
            return self.rate
        return self.requests / self.span_s if self.span_s else None

    @property
    def calls_per_session(self) -> float:
        if self.sessions is None:
            return 1.0
        return float(np.bincount(self.sessions.sample.session).mean())

    def overall_lengths(self) -> tuple[Length, Length]:
        """Input and output over all classes or rows, closely enough to size a run."""
        if (rows := self.log if self.sessions is None else self.sessions.sample) is not None:
            return sampled(rows.input_tokens), sampled(rows.output_tokens)
        if not self.classes:
            return self.input_tokens, self.output_tokens
        return (
            mixture([(kind.weight, kind.input_tokens) for kind in self.classes]),
            mixture([(kind.weight, kind.output_tokens) for kind in self.classes]),
        )

    def simulated_tokens(self, step_tokens: float = math.inf) -> float:
        """What a run's time follows: output tokens, and one for each `step_tokens` of prompt."""
        input_tokens, output_tokens = map(mean_length, self.overall_lengths())
        requests = (self.warm_up + self.requests) * self.calls_per_session
        return requests * (output_tokens + input_tokens / step_tokens)

    @property
    def measured(self) -> slice:
        return slice(self.warm_up, self.warm_up + self.requests)

    @property
    def total_requests(self) -> int:
        return self.warm_up + self.requests + self.cool_down


@dataclass(frozen=True)
class Traffic:
    """One entry per request, in the order in which they are sent."""

    due_ns: NDArray[np.int64]  # the earliest that each may be sent
    input_tokens: NDArray[np.int32]
    output_tokens: NDArray[np.int32]
    full_tokens: NDArray[np.int32]  # prompt and output, before the first wave is cut short
    text_draws: NDArray[np.float64]  # [requests, 2]: they pick its rows of the trace
    request_class: NDArray[np.int8]
    log_rows: NDArray[np.int64]  # empty without a file
    calls: Calls | None = None  # with sessions. A later call's `due_ns` is then its pause.


def request_counts(
    in_flight: float, output_tokens: Length, closed: bool, requests: int | None, steady: bool
) -> tuple[int, int, int]:
    """Measured, warm-up and cool-down requests for a load that keeps about `in_flight` running."""
    lives = representative_lengths(output_tokens)
    lives /= lives.mean()
    # Long requests hold their slots for longer, so those running outlive the average request.
    # This many requests pass during the life of a running one.
    turnover = in_flight * float(np.mean(lives**2))
    if requests is None:
        least = _CLOSED_LOOP_REQUESTS if closed else OPEN_LOOP_REQUESTS
        requests = max(least, math.ceil(10 * turnover))
    if not steady:
        return requests, 0, 0
    warm_up = max(math.ceil((3 if closed else 5) * turnover), requests // 10)
    return requests, warm_up, requests + math.ceil(in_flight * (8 + 2 * lives.max()))


def session_counts(
    in_progress: float, lives: NDArray[Any], closed: bool, count: int | None, steady: bool
) -> tuple[int, int, int]:
    """As `request_counts`. A session is many requests, so fewer turnovers give as much."""
    lives = lives / lives.mean()
    turnover = in_progress * float(np.mean(lives**2))
    if count is None:
        least = _CLOSED_LOOP_SESSIONS if closed else OPEN_LOOP_SESSIONS
        count = max(least, math.ceil((2 if closed else 4) * turnover))
    if not steady:
        return count, 0, 0
    cool_down = math.ceil(in_progress * (3 + 2 * lives.max())) + (0 if closed else count)
    return count, math.ceil((2 if closed else 4) * turnover), cool_down


def random_stream(purpose: str, seed: int, repeat: int) -> np.random.Generator:
    return np.random.default_rng([zlib.crc32(purpose.encode()), repeat, seed])


def generate(workload: Workload, seed: int, repeat: int) -> Traffic:
    """Request i's draws depend only on the seed, the repeat and i."""
    count = workload.total_requests
    stream = partial(random_stream, seed=seed, repeat=repeat)
    if workload.sessions is not None:
        return _generate_calls(workload, workload.sessions.draw(count, stream), stream)
    request_class = np.zeros(count, dtype=np.int8)
    if workload.classes:
        weights = [kind.weight for kind in workload.classes]
        request_class[:] = weighted_picks(weights, stream("classes").random(count))

    rows = np.zeros(0, dtype=np.int64)
    if workload.arrivals is not None:
        due_ns, rows = _replay(workload, workload.arrivals, stream("jitter"))
    else:
        due_ns = _draw_arrivals(workload, stream("arrivals"))
    if workload.lengths is not None:
        rows = (stream("rows").random(count) * len(workload.lengths)).astype(np.int64)

    if (log := workload.log) is not None:
        input_tokens, output_tokens = log.input_tokens[rows], log.output_tokens[rows]
    else:
        kinds = workload.classes or (workload,)
        inputs, outputs = [k.input_tokens for k in kinds], [k.output_tokens for k in kinds]
        input_tokens = _draw_lengths(inputs, request_class, stream("inputs"))
        output_tokens = _draw_lengths(outputs, request_class, stream("outputs"))
    full_tokens = input_tokens + output_tokens
    if workload.concurrency is not None:
        # The first wave starts part-way through, or equal lengths would finish together for ever.
        # Even spacing would last for ever too, and no two prefills would share a step.
        wave = min(workload.concurrency, workload.warm_up)
        output_tokens[:wave] = np.ceil(output_tokens[:wave] * (1 - stream("stagger").random(wave)))
    text_draws = stream("text").random((count, 2))
    return Traffic(
        due_ns, input_tokens, output_tokens, full_tokens, text_draws, request_class, rows
    )


def _generate_calls(workload: Workload, calls: Calls, stream: Streams) -> Traffic:
    text_draws, sizes = stream("text").random((len(calls.session), 2)), np.bincount(calls.session)
    # The first wave stops part-way through, or all contexts would grow and end together.
    wave, kept_sizes = min(workload.concurrency or 0, workload.warm_up), sizes.copy()
    kept_sizes[:wave] = np.ceil(sizes[:wave] * (1 - stream("stagger").random(wave)))
    kept = positions_within(sizes) < kept_sizes[calls.session]
    calls = calls.only(kept)
    due_ns, lengths = calls.pause_ns.copy(), (calls.input_tokens, calls.output_tokens)
    due_ns[calls.waits_for < 0] = _draw_arrivals(workload, stream("arrivals"))
    classes = np.zeros(len(due_ns), np.int8)
    return Traffic(due_ns, *lengths, np.add(*lengths), text_draws[kept], classes, calls.rows, calls)


def own_domains(
    workload: Workload, traffic: Traffic
) -> Iterator[tuple[Mapping[str, float], slice | NDArray[np.bool_]]]:
    """The weights that replace the workload's, each with its requests. A later one overrides."""
    ends_ns = np.cumsum([period.duration_s for period in workload.schedule]) * NS_PER_S
    edges = [0, *np.searchsorted(traffic.due_ns, ends_ns[:-1]), None]
    for number, period in enumerate(workload.schedule):
        if period.domains is not None:
            yield period.domains, slice(edges[number], edges[number + 1])
    for number, kind in enumerate(workload.classes):
        if kind.domains is not None:
            yield kind.domains, traffic.request_class == number


def _draw_arrivals(workload: Workload, random: np.random.Generator) -> NDArray[np.int64]:
    def gaps(count: int) -> NDArray[np.float64]:
        """Of mean 1."""
        if workload.burstiness == 1:
            return -np.log1p(-random.random(count))
        return random.standard_gamma(workload.burstiness, count) / workload.burstiness

    count = workload.total_requests
    due_ns = np.zeros(count, dtype=np.int64)
    if workload.schedule:
        # The schedule's expected count is spread over it, each period's share by its rate.
        durations_s, rates = np.transpose([(0, 0), *(own[:2] for own in workload.schedule)])
        expected, passed = np.cumsum(durations_s * rates), np.cumsum(gaps(count + 1))
        shares = passed[:-1] / max(passed[-1], np.finfo(float).tiny)
        due_ns[:] = np.interp(shares * expected[-1], expected, np.cumsum(durations_s)) * NS_PER_S
    elif workload.rate is not None:
        due_ns[1:] = np.cumsum(gaps(count - 1) / workload.rate) * NS_PER_S
    return due_ns


def _replay(
    workload: Workload, log: RequestLog, random: np.random.Generator
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """When each request is due, and its row of the log."""
    assert log.time_ns is not None
    time_ns, rows = log.time_ns[: workload.requests], np.arange(workload.requests)
    if log.bucket_ns is not None:  # Poisson arrivals, given each bucket's count
        start_ns, end_ns = log.bucket_ns[rows].clip(0, time_ns[-1]).T
        time_ns = start_ns + (random.random(len(rows)) * (end_ns - start_ns)).astype(int)
        rows = np.argsort(time_ns, kind="stable")
        time_ns = time_ns[rows]
    if workload.jitter_s:
        time_ns = time_ns + (random.random(len(rows)) * workload.jitter_s * NS_PER_S).astype(int)
        order = np.argsort(time_ns, kind="stable")
        time_ns, rows = time_ns[order] - time_ns.min(), rows[order]
    return np.rint(time_ns / workload.speed_up).astype(np.int64), rows


def _draw_lengths(
    by_class: list[Length], request_class: NDArray[np.int8], random: np.random.Generator
) -> NDArray[np.int32]:
    shares = random.random(len(request_class))
    tokens = np.zeros(len(shares), dtype=np.int32)
    for number, length in enumerate(by_class):
        members = request_class == number
        tokens[members] = lengths_at(length, shares[members])
    return tokens
