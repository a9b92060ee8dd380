"""Whether an open loop keeps up with its arrivals, and lasts long enough to fill the cluster."""

from collections.abc import Sequence

import numpy as np

from dspark_sim.metrics.service import Service
from dspark_sim.sim.cluster import Records
from dspark_sim.sim.state import NONE
from dspark_sim.workloads.traffic import NS_PER_S, Workload

_LEAST_SHORTFALL = 0.02  # of the arrivals
_NOISE_SIGMAS = 3
_LASTING_SHARE = 0.25  # of the span of timed traffic


def overload_score(records: Records, workload: Workload) -> float:
    """The backlog, in units of what a stable queue could show. Above 1 is overload."""
    return (_lasting_queue if workload.is_timed else _growth)(records, workload)


def _growth(records: Records, workload: Workload) -> float:
    """The backlog's trend, from the middle of the warm-up to the last measured arrival."""
    finish_ns, measured = records.requests["finish_ns"], workload.measured
    arrivals = np.arange(measured.start // 2, measured.stop)
    if len(arrivals) < 2:
        return 0.0
    sent_ns = records.requests["sent_ns"][arrivals]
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
    return float(max(noise, _LEAST_SHORTFALL * arrivals))


LEAST_LIFETIMES = 5  # as in the warm-up of a generated open loop


def lifetime_s(served: Service) -> float:
    """The mean life of a running request, without its queueing. Long ones count for longer."""
    ran = served.requests[served.requests["generated"] > 0]
    lives_s = (ran["finish_ns"] - ran["sent_ns"] - ran["queue_ns"]) / NS_PER_S
    return float((lives_s**2).sum() / lives_s.sum()) if lives_s.any() else 0.0


def is_short(workload: Workload, lifetimes_s: Sequence[float]) -> bool:
    """`lifetimes_s` has an entry for each repeat."""
    return workload.is_timed and bool(workload.span_s < LEAST_LIFETIMES * np.mean(lifetimes_s))
