"""The service that a run gave: whether each request met its SLO, and whether it was overloaded."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from dspark_sim.metrics.intervals import Floats
from dspark_sim.metrics.sessions import spans_of
from dspark_sim.schema import Section
from dspark_sim.sim.cluster import Records
from dspark_sim.sim.state import NONE, NS_PER_MS
from dspark_sim.workloads.traffic import NS_PER_S, Workload

Flags = NDArray[np.bool_]
_MIN_SHORTFALL = 0.02  # of the arrivals
_NOISE_SIGMAS = 3
_LASTING_SHARE = 0.25  # of the span of timed traffic
MIN_LIFETIMES = 5  # as in the warm-up of a generated open loop
LIMITS = ("user_tok_s", "ttft_ms", "itl_ms", "e2e_ms", "deadline_s")
_Limit = Annotated[float, Field(gt=0)]


class Slo(Section):
    """A request meets the SLO when it meets every limit. A rejected request does not.

    Any wait at the client counts towards `ttft_ms` and `e2e_ms`.
    """

    user_tok_s: _Limit | None = None
    ttft_ms: _Limit | None = None
    itl_ms: _Limit | None = None
    """A request's longest gap between chunks."""
    e2e_ms: _Limit | None = None
    deadline_s: _Limit | None = None
    """From the first request's start to this one's end. `attainment` then defaults to 1."""
    attainment: Annotated[float, Field(gt=0, le=1)] = 0.95
    window_s: Annotated[float, Field(ge=1, le=1e9)] | None = None
    """A plan must reach `attainment` in every window of this length."""

    @model_validator(mode="before")
    @classmethod
    def _deadline_binds_all(cls, data: Any) -> Any:
        has_deadline = isinstance(data, dict) and data.get("deadline_s")
        return {"attainment": 1.0} | data if has_deadline else data

    @property
    def limits_ms(self) -> list[float]:
        """In the order of LIMITS, a speed being a time per token. Infinite where there is none."""
        tpot_ms = self.user_tok_s and 1000 / self.user_tok_s
        deadline_ms = self.deadline_s and 1000 * self.deadline_s
        limits = (tpot_ms, self.ttft_ms, self.itl_ms, self.e2e_ms, deadline_ms)
        return [limit or math.inf for limit in limits]


class Service(NamedTuple):
    """One entry per measured request. Times mean nothing where it was not served."""

    requests: NDArray[Any]
    served: Flags
    client_wait_ms: Floats  # at the client, by a cap on an open loop
    ttft_ms: Floats
    tpot_ms: Floats  # 0 for an output of one token
    taken_ms: Floats  # [LIMITS, requests]: what each limit is compared with
    limits_ms: Floats
    has_slo: Flags
    is_judged: bool  # some class has an SLO, though none of its requests may have been drawn

    @property
    def met(self) -> Flags:
        return np.asarray(self.served & (self.taken_ms <= self.limits_ms).all(axis=0))


def limits_ttft(slos: Sequence[Slo | None]) -> bool:
    """Whether any limit would notice a queue."""
    return any(slo and (slo.ttft_ms or slo.e2e_ms or slo.deadline_s) for slo in slos)


def measured_places(records: Records, workload: Workload) -> slice | Flags:
    if workload.sessions is None:
        return workload.measured
    session, measured = records.requests["session"], workload.measured
    return np.asarray((session >= measured.start) & (session < measured.stop))


def measured_requests(records: Records, workload: Workload) -> NDArray[Any]:
    return np.asarray(records.requests[measured_places(records, workload)])


def service(records: Records, workload: Workload, slos: Sequence[Slo | None] = (None,)) -> Service:
    """`slos` has one entry for each class, or one in all if there are no classes."""
    sent = measured_requests(records, workload)
    client_wait_ms = (sent["sent_ns"] - sent["due_ns"]) / NS_PER_MS * workload.is_open
    ttft_ms = (sent["first_token_ns"] - sent["sent_ns"]) / NS_PER_MS
    decode_ms = (sent["finish_ns"] - sent["first_token_ns"]) / NS_PER_MS
    tpot_ms = decode_ms / np.maximum(1, sent["output_tokens"] - 1)

    taken_ms = [
        tpot_ms,
        client_wait_ms + ttft_ms,
        sent["longest_gap_ns"] / NS_PER_MS,
        client_wait_ms + (sent["finish_ns"] - sent["sent_ns"]) / NS_PER_MS,
        (sent["finish_ns"] - sent["sent_ns"].min()) / NS_PER_MS,
    ]
    limits_ms = np.transpose([(slo or Slo()).limits_ms for slo in slos])[:, sent["request_class"]]
    has_slo = np.array([slo is not None for slo in slos])[sent["request_class"]]
    times_ms = (client_wait_ms, ttft_ms, tpot_ms, np.array(taken_ms), limits_ms)
    return Service(sent, ~sent["rejected"], *times_ms, has_slo, any(slos))


def miss_causes(served: Service, counts: dict[str, float]) -> dict[str, float]:
    """Shares of the requests, by the first reason that each missed its SLO.

    The `waits_for` entries share out the time spent in queues, by what the rank had run out of.
    """
    sent = served.requests
    never_began = sent["timed_out"] & (sent["generated"] == 0)
    unqueued_ms = served.ttft_ms - sent["queue_ns"] / NS_PER_MS
    too_slow, _, stalled, *_ = served.taken_ms > served.limits_ms
    running_ms = (sent["finish_ns"] - sent["sent_ns"] - sent["queue_ns"]) / NS_PER_MS
    too_slow |= running_ms > served.limits_ms[LIMITS.index("e2e_ms") :].min(axis=0)
    reasons = {
        "too_long": sent["rejected"] & ~sent["queue_full"] & ~sent["timed_out"],
        "preempted": sent["preemptions"] > 0,
        "queue_full": sent["queue_full"],
        "slow": (sent["timed_out"] & ~never_began) | (served.served & too_slow),
        "long_prefill": served.served & (unqueued_ms > served.limits_ms[LIMITS.index("ttft_ms")]),
        "stalled": served.served & stalled,
        "queued": np.True_,
    }
    unexplained, shares = served.has_slo & ~served.met, {}
    for name, applies in reasons.items():
        shares[name] = float((unexplained & applies).mean())
        unexplained &= ~applies
    waits = {name: count for name, count in counts.items() if name.startswith("waits_for")}
    return shares | {name: count / max(1, sum(waits.values())) for name, count in waits.items()}


def overload_score(records: Records, workload: Workload) -> float:
    """The backlog, in units of what a stable queue could show. Above 1 is overload."""
    return (_lasting_queue if workload.is_timed else _growth)(records, workload)


def lifetime_s(served: Service) -> float:
    """The mean life of a running request, without its queueing. Long ones count for longer."""
    ran = served.requests[served.requests["generated"] > 0]
    lives_s = (ran["finish_ns"] - ran["sent_ns"] - ran["queue_ns"]) / NS_PER_S
    return float((lives_s**2).sum() / lives_s.sum()) if lives_s.any() else 0.0


def is_short(workload: Workload, lifetimes_s: Sequence[float]) -> bool:
    """`lifetimes_s` has an entry for each repeat."""
    return workload.is_timed and bool(workload.span_s < MIN_LIFETIMES * np.mean(lifetimes_s))


def _growth(records: Records, workload: Workload) -> float:
    """The backlog's trend, from the middle of the warm-up to the last measured arrival."""
    sent_ns, finish_ns = records.requests["sent_ns"], records.requests["finish_ns"]
    if workload.sessions is not None:
        sent_ns, finish_ns, _ = spans_of(records.requests)
    measured = workload.measured
    arrivals = np.arange(measured.start // 2, measured.stop)
    if len(arrivals) < 2:
        return 0.0
    sent_ns = sent_ns[arrivals]
    left = np.searchsorted(np.sort(finish_ns[finish_ns != NONE]), sent_ns, side="right")
    backlog = np.maximum(0, arrivals + 1 - left)
    growth = np.polyfit(arrivals, backlog, deg=1)[0] * len(arrivals)
    return float(growth / _stable_limit(backlog.mean(), len(arrivals), workload))


def _lasting_queue(records: Records, workload: Workload) -> float:
    """The shortest that the queue gets over the last part of the span.

    A trend would mistake a peak for overload, if it came late or held most of the requests.
    """
    if not workload.span_s:
        return 0.0
    requests, end_ns = records.requests, workload.span_s * NS_PER_S
    sent_ns, start_ns = requests["sent_ns"], (1 - _LASTING_SHARE) * end_ns
    never_began = requests["first_token_ns"] == NONE
    left_ns = np.where(never_began, requests["finish_ns"], sent_ns + requests["queue_ns"])
    # A queue is at its shortest just before an arrival.
    times_ns = np.append(sent_ns[(sent_ns >= start_ns) & (sent_ns < end_ns)], end_ns)
    came, left = (np.searchsorted(np.sort(each), times_ns) for each in (sent_ns, left_ns))
    queue = (came - left).min()
    return float(queue / _stable_limit(queue, (1 - _LASTING_SHARE) * len(requests), workload))


def _stable_limit(backlog: float, arrivals: float, workload: Workload) -> float:
    # The difference between two Poisson counts of mean n has variance 2n. Bursts add to it.
    noise = _NOISE_SIGMAS * np.sqrt(2 * backlog / min(1, workload.burstiness))
    return float(max(noise, _MIN_SHORTFALL * arrivals))
