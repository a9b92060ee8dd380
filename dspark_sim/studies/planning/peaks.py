"""Parts of timed traffic: its hours, and its busiest window."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from dspark_sim.experiment.inputs import Inputs
from dspark_sim.workloads.log import RequestLog
from dspark_sim.workloads.traffic import NS_PER_S, Period, Workload

HOUR_S = 3600
_SHORTEST_LAST_HOUR_S = 600  # a shorter rest joins the hour before


def hours_of(workload: Workload) -> list[tuple[float, float]]:
    """Starts and ends, in seconds. There are none unless there are two."""
    starts_s = np.arange(0.0, workload.span_s - _SHORTEST_LAST_HOUR_S, HOUR_S).tolist()
    return list(pairwise([*starts_s, workload.span_s])) if len(starts_s) > 1 else []


def part_of(workload: Workload, start_s: float, end_s: float) -> Workload | None:
    """As if the traffic began at `start_s`. None if nothing arrives before `end_s`."""
    if (log := workload.arrivals) is None:
        periods = _periods_within(workload.schedule, start_s, end_s)
        requests = round(sum(period.duration_s * period.rate for period in periods))
        return replace(workload, schedule=tuple(periods), requests=requests) if requests else None
    assert log.time_ns is not None
    edges_s = np.array([start_s, end_s if end_s < workload.span_s else np.inf])
    times_ns = log.time_ns[: workload.requests]
    first, end = np.searchsorted(times_ns, edges_s * workload.speed_up * NS_PER_S).tolist()
    if first == end:
        return None
    return replace(workload, arrivals=_rows_of(log, slice(first, end)), requests=end - first)


def on_busiest_window(inputs: Inputs) -> Inputs:
    """With `plan.busiest_s`, the experiment cut down to the window that holds the most tokens."""
    settings, length_s = inputs.settings, inputs.settings.plan.busiest_s
    workload = settings.workload
    if length_s is None:
        return inputs
    change: dict[str, object]
    if workload.schedule:
        periods = tuple(Period(own.duration_s, own.rate) for own in workload.schedule)
        edges_s = np.cumsum([0, *(own.duration_s for own in periods)])
        counts = np.cumsum([0, *(own.duration_s * own.rate for own in periods)])
        starts_s = np.sort([*edges_s, *(edges_s - length_s)]).clip(
            0, max(0, edges_s[-1] - length_s)
        )
        sizes = np.interp(starts_s + length_s, edges_s, counts) - np.interp(
            starts_s, edges_s, counts
        )
        start_s = float(starts_s[sizes.argmax()])
        durations_s = np.diff(edges_s.clip(start_s, start_s + length_s)).tolist()
        change = {
            "schedule": tuple(
                own.model_copy(update={"duration_s": duration_s})
                for own, duration_s in zip(workload.schedule, durations_s, strict=True)
                if duration_s > 0
            )
        }
    elif workload.arrivals and (log := inputs.request_log()) and log.time_ns is not None:
        tokens = np.cumsum(np.append(0, log.input_tokens + log.output_tokens), dtype=np.int64)
        ends = np.searchsorted(log.time_ns, log.time_ns + length_s * NS_PER_S)
        start_s = int(log.time_ns[(tokens[ends] - tokens[:-1]).argmax()]) / NS_PER_S
        left_s = (workload.arrivals.duration_s or np.inf) - start_s
        start_s += workload.arrivals.start_s
        window = {"start_s": start_s, "duration_s": min(length_s, left_s)}
        change = {"arrivals": workload.arrivals.model_copy(update=window), "requests": None}
    else:
        cause = "needs `workload.arrivals` or a `schedule`. Remove it."
        raise inputs.document.error(("plan", "busiest_s"), cause)
    note = f"This plan is for the busiest {length_s:,g} s alone, from {start_s:,.0f} s."
    changes = {"workload": workload.model_copy(update=change), "notes": [*settings.notes, note]}
    return replace(inputs, settings=settings.model_copy(update=changes), files={})


def _periods_within(periods: tuple[Period, ...], start_s: float, end_s: float) -> list[Period]:
    edges_s = np.cumsum([0, *(period.duration_s for period in periods)]).clip(start_s, end_s)
    cut = zip(periods, np.diff(edges_s).tolist(), strict=True)
    return [period._replace(duration_s=duration_s) for period, duration_s in cut if duration_s > 0]


def _rows_of(log: RequestLog, rows: slice) -> RequestLog:
    assert log.time_ns is not None
    origin_ns, hashes = log.time_ns[rows.start], log.hashes
    if hashes is not None:
        by_request = {
            key: getattr(hashes, key)[rows] for key in ("first", "blocks", "is_continued")
        }
        hashes = replace(hashes, **by_request)
    return replace(
        log,
        time_ns=log.time_ns[rows] - origin_ns,
        input_tokens=log.input_tokens[rows],
        output_tokens=log.output_tokens[rows],
        hashes=hashes,
        bucket_ns=None if log.bucket_ns is None else log.bucket_ns[rows] - origin_ns,
    )
