"""A sweep's results as tables of text, for the terminal and the page."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from dspark_sim.experiment.comparison import Panel, many_sessions_failed, mostly_rejected, percent
from dspark_sim.experiment.differences import GAIN_COLUMNS, differences
from dspark_sim.experiment.explanation import Explanation
from dspark_sim.experiment.results import SweepRun
from dspark_sim.metrics.summary import METRIC_NAMES
from dspark_sim.report.text import UNDEFINED, number

# Column, heading, format.
_METRICS = (
    ("output_tok_s_per_gpu", "tok/s/GPU", ",.0f"),
    ("user_tok_s", "tok/s/user", ",.1f"),
    ("p99_tpot_ms", "p99 TPOT (ms)", ",.2f"),
    ("mean_ttft_ms", "mean TTFT (ms)", ",.1f"),
    ("accept_len", "accepted (tok/step)", ".2f"),
    ("verify_len", "verified (tok/step)", ".2f"),
    ("wasted_fraction", "wasted", ".1%"),
    ("slo_attainment", "SLO met", ".1%"),
    ("cached_fraction", "cached", ".1%"),
    ("preemptions", "preempted", ",.0f"),
    ("rejected", "rejected", ",.0f"),
)
_SESSION_METRICS = (
    ("mean_session_s", "mean time (s)", ",.1f"),
    ("p99_session_s", "p99 time (s)", ",.1f"),
    ("model_wait_fraction", "waiting for the model", ".1%"),
    ("session_attainment", "SLO met throughout", ".1%"),
    ("failed_sessions", "failed", ",.0f"),
)
_CACHE_METRICS = (
    ("gpu_hit_fraction", "hit on the GPU", ".1%"),
    ("host_hit_fraction", "hit on the host", ".1%"),
    ("recomputed_fraction", "recomputed", ".1%"),
)
_CLASS_INTERVALS = ("user_tok_s", "mean_ttft_ms", "slo_attainment")  # more would not fit a terminal
_SHORT_TABLE_LOADS = 3
PART_NAMES = {
    "verify": "verify",
    "draft": "draft",
    "kv_read": "KV read",
    "prefill": "prefill",
    "host": "host",
    "padding": "padding",
}


class TextTable(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def short_tables(panel: Panel, load_axis: str) -> list[TextTable]:
    """Both axes of the frontier, and any sessions' times."""
    tables = [_short_table(panel, load_axis, "tok/s/GPU at tok/s/user", _both_axes)]
    if "mean_session_s" in panel.baseline.rows:
        subject = "seconds a session (share spent waiting for the model)"
        tables.append(_short_table(panel, load_axis, subject, _session_time))
    return tables


def _short_table(
    panel: Panel, load_axis: str, subject: str, cell: Callable[[Any], str]
) -> TextTable:
    """A row per policy, at the lowest, a middle and the highest load."""
    count = len(panel.baseline.rows)
    picks = range(count) if count <= _SHORT_TABLE_LOADS else (0, count // 2, count - 1)
    loads = [f"{load_axis} {panel.baseline.rows[load_axis].iloc[pick]:g}" for pick in picks]
    rows = [
        [
            curve.variant.label,
            *(_flaw(row) or cell(row) for _, row in curve.rows.iloc[list(picks)].iterrows()),
        ]
        for curve in panel.curves
    ]
    title = ": ".join(filter(None, [panel.title, subject]))
    return TextTable(title, ["policy", *loads], rows)


def points_table(panel: Panel, load_axis: str, warnings: list[list[str]]) -> TextTable:
    """`warnings` are by row of the summary. The page's script relies on the order of columns."""
    metrics = [metric for metric in _METRICS if metric[0] in panel.baseline.rows]
    rows = [
        [
            curve.variant.label,
            f"{row[load_axis]:g}",
            *(_cell(row, column, spec, with_interval=True) for column, _, spec in metrics),
            "overloaded" if row["overloaded"] else "yes" if row["on_frontier"] else "no",
            " ".join(warnings[index]),
        ]
        for curve in panel.curves
        for index, row in zip(curve.rows.index, curve.rows.to_dict("records"), strict=True)
    ]
    headings = [heading for _, heading, _ in metrics]
    return TextTable(panel.title, ["policy", load_axis, *headings, "on frontier", "warnings"], rows)


def session_table(panel: Panel, load_axis: str) -> TextTable:
    return _table_of(panel, load_axis, _SESSION_METRICS)


def cache_table(panel: Panel, load_axis: str) -> TextTable:
    return _table_of(panel, load_axis, _CACHE_METRICS)


def _table_of(panel: Panel, load_axis: str, wanted: Sequence[tuple[str, str, str]]) -> TextTable:
    """It has no rows if the run has none of those metrics."""
    metrics = [metric for metric in wanted if metric[0] in panel.baseline.rows]
    rows = [
        [
            curve.variant.label,
            f"{row[load_axis]:g}{' (overloaded)' * bool(row['overloaded'])}",
            *(_cell(row, column, spec, with_interval=True) for column, _, spec in metrics),
        ]
        for curve in (panel.curves if metrics else ())
        for row in curve.rows.to_dict("records")
    ]
    return TextTable(panel.title, ["policy", load_axis, *(own[1] for own in metrics)], rows)


def class_table(run: SweepRun) -> TextTable:
    sweep, classes = run.sweep, run.results.classes
    if classes is None:
        return TextTable("", [], [])
    metrics = [metric for metric in _METRICS if metric[0] in classes]
    classes_per_point = len(classes) // len(sweep.points)
    rows = [
        [
            sweep.place(sweep.points[index // classes_per_point], with_panel=True),
            row["class"],
            *(_cell(row, column, spec, column in _CLASS_INTERVALS) for column, _, spec in metrics),
        ]
        for index, row in enumerate(classes.to_dict("records"))
    ]
    return TextTable("", ["point", "class", *(heading for _, heading, _ in metrics)], rows)


def gain_table(panel: Panel) -> TextTable:
    rows = [
        [
            curve.variant.label,
            f"{gain.sla:g}",
            number(gain.baseline_tok_s_per_gpu, ",.0f"),
            _gain_cell(gain.throughput_gain, gain.throughput_gain_ci95),
            _gain_cell(gain.speed_gain, gain.speed_gain_ci95),
        ]
        for curve in panel.curves
        if curve is not panel.baseline
        for gain in curve.gains
    ]
    headings = ["policy", "tok/s/user", "baseline tok/s/GPU", "throughput gain", "speed gain"]
    return TextTable(panel.title, headings, rows)


def difference_table(panel: Panel) -> TextTable:
    """The featured policy's gains at each load."""
    if (curve := panel.featured) is None:
        return TextTable("", [], [])
    label, column = curve.variant.label, GAIN_COLUMNS[panel.deciding_metric]

    def cell(row: dict[Hashable, Any]) -> str:
        if row["overloaded"] and row["reference_overloaded"]:
            return "both overloaded"
        if row["overloaded"] or row["reference_overloaded"]:
            return f"{label if row['overloaded'] else row['reference']} overloaded"
        return _gain_cell(row[column], row[f"{column}_ci95"])

    headings = [panel.load_axis, f"over {panel.baseline.variant.label}"]
    columns = [
        [f"{load:g}" for load in curve.rows[panel.load_axis]],
        list(map(cell, differences(panel, curve, [panel.baseline]).to_dict("records"))),
    ]
    if not curve.is_fixed and panel.fixed not in ([], [panel.baseline]):
        best = differences(panel, curve, panel.fixed)
        headings += ["over the best fixed", "which is"]
        columns += [list(map(cell, best.to_dict("records"))), list(best["reference"])]
    subject = f"Gain of {label} in {METRIC_NAMES[panel.deciding_metric]} at equal load"
    title = ": ".join(filter(None, [panel.title, subject]))
    return TextTable(title, headings, [list(row) for row in zip(*columns, strict=True)])


def step_table(explanation: Explanation) -> TextTable:
    rows = [
        [
            curve.variant.label,
            *(f"{steps.ms_by_part[part]:.2f}" for part in PART_NAMES),
            f"{sum(steps.ms_by_part.values()):.2f}",
        ]
        for curve, steps in explanation.steps.items()
    ]
    return TextTable("", ["policy", *PART_NAMES.values(), "step"], rows)


def _gain_cell(gain: float, ci95: float) -> str:
    return UNDEFINED if math.isnan(gain) else percent(gain, ci95)


def _flaw(row: "pd.Series[float]") -> str:
    if row["overloaded"]:
        return "overloaded"
    return "mostly rejected" if mostly_rejected(row.to_frame().T).item() else ""


def _session_time(row: "pd.Series[float]") -> str:
    if many_sessions_failed(row.to_frame().T).item():
        return f"{row['failed_sessions'] / (row['sessions'] + row['failed_sessions']):.0%} failed"
    seconds, share = row["mean_session_s"], row["model_wait_fraction"]
    return f"{number(seconds, ',.0f' if seconds >= 10 else '.2f')} ({number(share, '3.0%')})"


def _both_axes(row: "pd.Series[float]") -> str:
    throughput, speed = row["output_tok_s_per_gpu"], row["user_tok_s"]
    cells = [number(value, ",.0f" if value >= 10 else ".2f") for value in (throughput, speed)]
    return f"{cells[0]} at {cells[1]:>5}"


def _cell(row: Mapping[Any, Any], column: str, spec: str, with_interval: bool) -> str:
    ci95 = row.get(f"{column}_ci95", math.nan) if with_interval else math.nan
    if 0 < row[column] < 10 and spec == ",.0f":
        spec = ".3g"  # a mean of 0.3 rejections is not 0
    return number(row[column], spec) + ("" if math.isnan(ci95) else f" ±{ci95:{spec}}")
