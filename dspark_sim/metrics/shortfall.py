"""Where a run falls short of its SLO: in which windows of time, and by how much at each limit."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dspark_sim.metrics.intervals import Floats
from dspark_sim.metrics.service import Flags, Service, Slo
from dspark_sim.workloads.traffic import NS_PER_S, Workload

DEFAULT_WINDOW_S = 60.0


class Window(NamedTuple):
    """Of the requests that were due in it."""

    start_s: float
    end_s: float
    requests: float
    met: float

    @property
    def attainment(self) -> float:
        return self.met / self.requests


class Shortfall(NamedTuple):
    """Of one class. A factor multiplies a limit's time, and is infinite if none is enough."""

    windows: list[Window]  # those that hold a request
    factors: list[float]  # by limit: what reaches the attainment if only that limit changes
    common_factor: float  # and if all do

    @classmethod
    def of_lists(cls, stored: list[Any]) -> "Shortfall":
        return cls([Window(*window) for window in stored[0]], *stored[1:])


def shortfalls(served: Service, workload: Workload, slos: Sequence[Slo | None]) -> list[Shortfall]:
    start_ns = served.requests["due_ns" if workload.is_open else "sent_ns"]
    times_s = (start_ns - (0 if workload.is_timed else start_ns.min())) / NS_PER_S
    found, met = [], served.met
    for number, slo in enumerate(slos):
        own = served.requests["request_class"] == number
        if slo is None or not own.any():
            found.append(Shortfall([], [], 0.0))
            continue
        edges_s = _edges_s(workload, slo, max(workload.span_s, times_s.max()))
        places = np.searchsorted(edges_s[1:-1], times_s[own], side="right")
        held, places = np.unique(places, return_inverse=True)
        columns = (edges_s[held], edges_s[held + 1], np.bincount(places))
        rows = np.column_stack([*columns, np.bincount(places, met[own])])
        binding = places if slo.window_s else np.zeros_like(places)
        factors = _factors(served, own, binding, slo.attainment)
        found.append(Shortfall([Window(*row) for row in rows.tolist()], factors[:-1], factors[-1]))
    return found


def _edges_s(workload: Workload, slo: Slo, span_s: float) -> Floats:
    """A last window of under half the length joins the one before, or a few requests would rule."""
    if workload.schedule and not slo.window_s:
        return np.cumsum([0.0, *(period.duration_s for period in workload.schedule)])
    length_s = slo.window_s or DEFAULT_WINDOW_S
    return np.append(np.arange(max(1, round(span_s / length_s))) * length_s, span_s)


def _factors(served: Service, own: Flags, groups: Any, attainment: float) -> list[float]:
    """For each limit and then for all, the least that lets every group reach `attainment`."""
    ratios = np.where(served.served[own], (served.taken_ms / served.limits_ms)[:, own], math.inf)
    alone = [
        np.where((np.delete(ratios, limit, axis=0) <= 1).all(axis=0), ratios[limit], math.inf)
        for limit in range(len(ratios))
    ]
    sizes = np.bincount(groups)
    ranks = np.cumsum(sizes) - sizes + np.ceil(sizes * attainment - 1e-9).clip(1).astype(int) - 1
    has_limit = [*np.isfinite(served.limits_ms[:, own.argmax()]), True]
    return [
        float(values[np.lexsort((values, groups))][ranks].max()) if is_set else math.inf
        for values, is_set in zip([*alone, ratios.max(axis=0)], has_limit, strict=True)
    ]
