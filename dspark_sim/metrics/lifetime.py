"""Whether timed traffic lasts long enough to fill a cluster that starts empty."""

from collections.abc import Sequence

import numpy as np

from dspark_sim.metrics.service import Service
from dspark_sim.workloads.traffic import NS_PER_S, Workload

LEAST_LIFETIMES = 5  # as in the warm-up of a generated open loop


def lifetime_s(served: Service) -> float:
    """The mean life of a running request, without its queueing. Long ones count for longer."""
    ran = served.requests[served.requests["generated"] > 0]
    lives_s = (ran["finish_ns"] - ran["sent_ns"] - ran["queue_ns"]) / NS_PER_S
    return float((lives_s**2).sum() / lives_s.sum()) if lives_s.any() else 0.0


def is_short(workload: Workload, lifetimes_s: Sequence[float]) -> bool:
    """`lifetimes_s` has an entry for each repeat."""
    return workload.is_timed and bool(workload.span_s < LEAST_LIFETIMES * np.mean(lifetimes_s))
