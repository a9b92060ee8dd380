"""A sweep's warnings: where its loads or gains mislead, beside what it assumes."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from dspark_sim.experiment.assumptions import list_assumptions
from dspark_sim.experiment.comparison import (
    Curve,
    Panel,
    held_back,
    many_sessions_failed,
    measured_count,
    mostly_rejected,
    too_few_requests,
)
from dspark_sim.experiment.jobs import JobResult
from dspark_sim.experiment.ranking import listed, major, minor, plain, ranked
from dspark_sim.experiment.sweep import Sweep

_MAX_LOAD_RATIO = 1.5
_MIN_ARRIVALS = 10
# By a column that stands for those that are undefined with it.
_ABSENCES = {
    "mean_tpot_ms": (
        "TPOT and speed per user are empty, and there is no frontier, where a repeat completed no "
        "request of more than one token: {}. A one-token output meets any SLO on speed."
    ),
    "accept_len": "Accepted and verified lengths are empty where a repeat saw no decoding: {}.",
    "output_tok_s": "Throughput is empty where a repeat's measured window had no length: {}.",
}


def list_warnings(
    sweep: Sweep, outcomes: list[list[JobResult]], summary: pd.DataFrame, panels: list[Panel]
) -> list[str]:
    warnings = [*_about_absences(sweep, summary), *_about_load(sweep, summary)]
    warnings += list_assumptions(sweep.inputs, sweep.points, outcomes)
    warnings += _about_unread_gains(panels)
    warnings += _about_interpolation(panels, sweep.load_axis)
    if sweep.inputs.settings.repeats == 1:
        warnings.append("One repeat gives no intervals: differences may be noise.")
    return ranked(warnings)


def _places(sweep: Sweep, selected: "pd.Series[bool]") -> str:
    return listed([sweep.place(sweep.points[row]) for row in np.flatnonzero(selected)])


def _about_absences(sweep: Sweep, summary: pd.DataFrame) -> Iterator[str]:
    """A point that failed, or had every request rejected, has a warning of its own."""
    for column, text in _ABSENCES.items():
        if (empty := summary[column].isna() & (summary["completed"] > 0)).any():
            yield major(text, _places(sweep, empty))


def _tightest_limit(sweep: Sweep) -> str:
    scenarios = [point.scenario for point in sweep.points]
    context = min(own.profile.max_context or math.inf for own in scenarios)
    if context < min(own.kv_tokens or math.inf for own in scenarios):
        return f"the model's context of {context:,} tokens"
    return "the KV pool" if context == math.inf else "the KV pool or the model's context"


def _about_load(sweep: Sweep, summary: pd.DataFrame) -> Iterator[str]:
    where = partial(_places, sweep)
    limits = summary.reindex(columns=["queue_full", "timed_out"], fill_value=0)
    too_long = (summary["rejected"] - limits.sum(axis=1)).round(6)
    if (lost := mostly_rejected(summary)).any():
        yield major("Mostly rejected, so left off the frontier and all gains: {}.", where(lost))
    for counts, cause in (
        (too_long, f"prompt and output together can never fit {_tightest_limit(sweep)}"),
        (limits["queue_full"], "a queue was full. Latencies leave them out"),
        (limits["timed_out"], "they timed out. Latencies leave them out"),
    ):
        if (counts > 0).any():
            yield (major if (counts > summary["completed"]).any() else plain)(
                f"Up to {counts.max():g} requests per repeat were rejected, because {cause}: "
                f"{where(counts > 0)}."
            )
    if (failing := many_sessions_failed(summary) & ~lost).any():
        yield major(
            f"Up to {(summary['failed_sessions'] / measured_count(summary)).max():.0%} of sessions "
            f"lost a call: {where(failing)}. Their times there are those of the rest, which are "
            "the shorter ones, and so are not compared."
        )
    if summary["overloaded"].any():
        yield (
            "Overloaded, and left off the frontier, because the backlog kept growing: "
            f"{where(summary['overloaded'])}. Latencies there depend on the run's length."
        )
    if (capped := held_back(summary)).any():
        yield (
            f"The concurrency cap held requests at the client: {where(capped)}. TTFT "
            "leaves that wait out (see mean_client_wait_ms), and less than the "
            "offered rate may have been served."
        )
    if (few := too_few_requests(summary)).any():
        unit, key = ("sessions", "sessions.count") if "sessions" in summary else ("requests",) * 2
        yield major(
            f"Fewer {unit} were measured than twice the concurrency, so the run is too short "
            f"to show that load: {where(few)}. Raise `workload.{key}`."
        )
    if (thin := summary["concurrency"].isna() & (measured_count(summary) < _MIN_ARRIVALS)).any():
        yield major(
            f"Fewer than {_MIN_ARRIVALS} arrivals were measured, so throughput and latencies "
            f"say little about that rate: {where(thin)}. Send more requests."
        )


def _about_unread_gains(panels: list[Panel]) -> Iterator[str]:
    for panel in panels:
        if (featured := panel.featured) is None:
            continue
        unread = [f"{gain.sla:g}" for gain in featured.gains if np.isnan(gain.throughput_gain)]
        if unread:
            spans = " and ".join(_speed_span(curve) for curve in (panel.baseline, featured))
            yield minor(
                "No throughput gain can be read at {}. Widen the loads, or change `sla`.",
                f"{listed(unread)} tok/s/user ({spans})",
            )


def _speed_span(curve: Curve) -> str:
    speeds = curve.frontier_rows["user_tok_s"]
    span = f"spans {speeds.min():,.0f} to {speeds.max():,.0f}" if len(speeds) else "has no frontier"
    return f"{curve.variant.label} {span}"


def _about_interpolation(panels: list[Panel], load_axis: str) -> Iterator[str]:
    """The intervals do not show this error, and on a coarse sweep it is by far the larger."""
    gaps = set()
    for curve, column, at in (reading for panel in panels for reading in _readings(panel)):
        rows = curve.frontier_rows.sort_values(column)
        either_side = (rows[rows[column] <= at].tail(1), rows[rows[column] >= at].head(1))
        loads = pd.concat(either_side)[load_axis]
        low, high = loads.min(), loads.max()
        if high > _MAX_LOAD_RATIO * low and (load_axis != "concurrency" or high > low + 1):
            gaps.add((low, high))
    if gaps:
        spans = listed([f"{low:g} to {high:g}" for low, high in sorted(gaps)])
        yield (
            f"Gains are read off straight lines across {load_axis} {spans}. That can be wrong by "
            "much more than their intervals. Add loads in between."
        )


def _readings(panel: Panel) -> Iterator[tuple[Curve, str, float]]:
    """Where frontiers are read for the featured gains: the curve, the column and its value."""
    if (featured := panel.featured) is None:
        return
    for gain in featured.gains:
        if not np.isnan(gain.throughput_gain):
            yield featured, "user_tok_s", gain.sla
        if not np.isnan(gain.speed_gain):
            yield featured, "output_tok_s_per_gpu", gain.baseline_tok_s_per_gpu
        if not (np.isnan(gain.throughput_gain) and np.isnan(gain.speed_gain)):
            yield panel.baseline, "user_tok_s", gain.sla
