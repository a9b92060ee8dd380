"""A sweep's warnings: its assumptions, and where its loads or gains mislead."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from dspark_sim.experiment.points.sweep import Sweep
from dspark_sim.experiment.results.assumptions import list_assumptions, listed
from dspark_sim.experiment.results.comparison import Curve, Panel, held_back, too_few_requests
from dspark_sim.experiment.running.jobs import JobResult

_WIDEST_LOAD_RATIO = 1.5
_LEAST_ARRIVALS = 10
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
    warnings = list_assumptions(sweep.inputs, sweep.points, outcomes)
    warnings += _about_load(sweep, summary)
    warnings += _about_absences(sweep, summary)
    warnings += _about_unread_gains(panels)
    warnings += _about_interpolation(panels, sweep.load_axis)
    if sweep.inputs.settings.repeats == 1:
        warnings.append("One repeat gives no intervals: differences may be noise.")
    return list(dict.fromkeys(warnings))


def _places(sweep: Sweep, selected: "pd.Series[bool]") -> str:
    return listed([sweep.place(sweep.points[row]) for row in np.flatnonzero(selected)])


def _about_absences(sweep: Sweep, summary: pd.DataFrame) -> Iterator[str]:
    """A point that failed, or had every request rejected, has a warning of its own."""
    for column, text in _ABSENCES.items():
        if (empty := summary[column].isna() & (summary["completed"] > 0)).any():
            yield text.format(_places(sweep, empty))


def _about_load(sweep: Sweep, summary: pd.DataFrame) -> Iterator[str]:
    where = partial(_places, sweep)
    limits = summary.reindex(columns=["queue_full", "timed_out"], fill_value=0)
    too_long = (summary["rejected"] - limits.sum(axis=1)).round(6)
    for counts, cause in (
        (too_long, "prompt and output together can never fit the KV pool"),
        (limits["queue_full"], "a queue was full. Latencies leave them out"),
        (limits["timed_out"], "they timed out. Latencies leave them out"),
    ):
        if (counts > 0).any():
            yield (
                f"Up to {counts.max():g} requests per repeat were rejected, because {cause}: "
                f"{where(counts > 0)}."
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
        yield (
            "Fewer requests were measured than twice the concurrency, so the run is too short "
            f"to show that load: {where(few)}. Raise `workload.requests`."
        )
    measured = summary["completed"] + summary["rejected"]
    if (thin := summary["concurrency"].isna() & (measured < _LEAST_ARRIVALS)).any():
        yield (
            f"Fewer than {_LEAST_ARRIVALS} arrivals were measured, so throughput and latencies "
            f"say little about that rate: {where(thin)}. Send more requests."
        )


def _about_unread_gains(panels: list[Panel]) -> Iterator[str]:
    for panel in panels:
        if (featured := panel.featured) is None:
            continue
        unread = [f"{gain.sla:g}" for gain in featured.gains if np.isnan(gain.throughput_gain)]
        if unread:
            spans = " and ".join(_speed_span(curve) for curve in (panel.baseline, featured))
            yield (
                f"No throughput gain can be read at {listed(unread)} tok/s/user: {spans}. "
                "Widen the loads, or change `sla`."
            )


def _speed_span(curve: Curve) -> str:
    speeds = curve.frontier_rows["user_tok_s"]
    span = f"spans {speeds.min():,.0f} to {speeds.max():,.0f}" if len(speeds) else "has no frontier"
    return f"{curve.contender.label} {span}"


def _about_interpolation(panels: list[Panel], load_axis: str) -> Iterator[str]:
    """The intervals do not show this error, and on a coarse sweep it is by far the larger."""
    gaps = set()
    for curve, column, at in (reading for panel in panels for reading in _readings(panel)):
        rows = curve.frontier_rows.sort_values(column)
        either_side = (rows[rows[column] <= at].tail(1), rows[rows[column] >= at].head(1))
        loads = pd.concat(either_side)[load_axis]
        low, high = loads.min(), loads.max()
        if high > _WIDEST_LOAD_RATIO * low and (load_axis != "concurrency" or high > low + 1):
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
