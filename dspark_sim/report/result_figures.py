"""The figures of a sweep: frontier, load and timeline."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dspark_sim.experiment.comparison import Panel, is_steady
from dspark_sim.experiment.grid import describe
from dspark_sim.experiment.results import SweepRun
from dspark_sim.experiment.sweep import Point
from dspark_sim.metrics.summary import SPEED, THROUGHPUT
from dspark_sim.report.curves import (
    MAX_PANELS,
    draw_best_fixed,
    draw_points,
    frame,
    gain_arrows,
    legend_name,
    load_ticks,
    load_title,
    mark_gains,
    marker_key,
    owners_id,
    plotted,
    policy_styles,
)
from dspark_sim.report.fonts import wrapped
from dspark_sim.report.style import (
    MUTED,
    Styles,
    fix_layout,
    house_style,
    plain_numbers,
    y_from_zero,
)

_THROUGHPUT_TITLE = "Throughput (output tok/s per GPU)"
_LOAD_METRICS = {
    THROUGHPUT: _THROUGHPUT_TITLE,
    "verify_len": "Verified tokens per request",
    "wasted_fraction": "Wasted share of verified tokens",
}
_MAX_TIMELINE_COLUMNS = 4
_TIMELINE_ROWS = {
    "waiting": "Requests waiting",
    "batch_size": "Batch size",
    "kv_tokens": "KV tokens in use",
    "drafts_per_step": "Drafts verified per step",
}
_TIMELINE_POINTS = 200


@house_style()
def frontier_figure(run: SweepRun) -> Figure:
    panels = run.panels[:MAX_PANELS]
    columns = 1 if len(panels) == 1 else 2
    lines = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(6.1, 4.7) if columns == 1 else (9.4, 4 * lines))
    styles = policy_styles(panels[0])
    all_axes = [figure.add_subplot(lines, columns, index + 1) for index in range(len(panels))]
    for axes, panel in zip(all_axes, panels, strict=True):
        draw_frontiers(axes, panel, styles)
        axes.set_title("\n".join(map(wrapped, panel_heading(panels, panel))))
    _frame(figure, run, styles, frontier_key(run))
    fix_layout(figure)
    for axes, panel in zip(all_axes, panels, strict=True):
        mark_gains(axes, panel)
    return figure


def draw_frontiers(axes: Axes, panel: Panel, styles: Styles) -> None:
    """Each policy's line carries its label, for a legend."""
    for curve in panel.curves:
        rows = plotted(curve).sort_values(SPEED)
        own = {"label": legend_name(panel, curve), "gid": owners_id(panel, curve)}
        style = styles[curve.variant.label] | own
        draw_points(axes, rows, SPEED, THROUGHPUT, rows["on_frontier"], style)
    if panel.has_best_fixed:
        draw_best_fixed(axes, panel, SPEED, THROUGHPUT, 7)
    axes.set(xlabel="Speed per user (tok/s)", ylabel=_THROUGHPUT_TITLE)
    if _plotted_rows([panel]).empty:
        text = "No point has a speed per user"
        axes.text(0.5, 0.5, text, ha="center", color=MUTED, transform=axes.transAxes)
        axes.set(xticks=[], yticks=[])
        return
    axes.set_xlim(0, axes.dataLim.x1 * 1.07)
    y_from_zero(axes, headroom=1.09)
    axes.xaxis.set_major_formatter(plain_numbers())
    axes.yaxis.set_major_formatter(plain_numbers())


def panel_heading(panels: list[Panel], panel: Panel) -> list[str]:
    """Its settings, and whose gain the arrows show if that differs between the panels."""
    if len(_featured_labels(panels)) > 1 and panel.featured:
        return [panel.title, f"Arrows and numbers: {panel.featured.variant.label}"]
    return [panel.title] if panel.title else []


def frontier_key(run: SweepRun) -> list[str]:
    """Sentences that explain the marks which the figure has."""
    panels = run.panels[:MAX_PANELS]
    rows, featured = _plotted_rows(panels), _featured_labels(panels)
    key = _bars_key(run) if len(rows) else []
    if rows["on_frontier"].any():
        load = load_title(run.sweep.load_axis, "sessions" in run.results.summary)
        key.append(f"Small numbers: {load.lower()}.")
    if any(map(gain_arrows, panels)):
        whose = f" of {featured.pop()}" if len(featured) == 1 else ""
        key.append(f"Arrows: gain{whose} over the baseline.")
    if len(rows) and panels[0].has_best_fixed:
        key.append("Pale band: the best fixed length at each load.")
    return key + marker_key(rows)


@house_style()
def load_figure(run: SweepRun) -> Figure:
    panels, load_axis = run.panels[:MAX_PANELS], run.sweep.load_axis
    figure = Figure(figsize=(10.3, 0.2 + 3.4 * len(panels)))
    styles = policy_styles(panels[0])
    spacing = {"wspace": 0.08}
    grid = figure.subplots(len(panels), len(_LOAD_METRICS), squeeze=False, gridspec_kw=spacing)
    for row, panel in zip(grid, panels, strict=True):
        for axes, (metric, title) in zip(row, _LOAD_METRICS.items(), strict=True):
            for curve in panel.curves:
                style = styles[curve.variant.label]
                draw_points(axes, curve.rows, load_axis, metric, is_steady(curve.rows), style)
            axes.set(xlabel=load_title(load_axis, "sessions" in run.results.summary), ylabel=title)
            y_from_zero(axes)
            load_ticks(axes, panel.baseline.rows[load_axis], load_axis)
            is_share = metric == "wasted_fraction"
            axes.yaxis.set_major_formatter(PercentFormatter(1) if is_share else plain_numbers())
        row[1].set_title(wrapped(panel.title, 80))
    rows = pd.concat(curve.rows for panel in panels for curve in panel.curves)
    _frame(figure, run, styles, _bars_key(run) + marker_key(rows, with_beaten=False))
    return figure


@house_style()
def timeline_figure(run: SweepRun) -> Figure:
    """A column for each load and pool, as far as they fit, and a line for each policy."""
    sweep, timeline = run.sweep, run.results.timeline
    assert timeline is not None
    columns: dict[str, list[tuple[Point, int, str]]] = {}
    for number, point in enumerate(sweep.points):
        title = describe({sweep.load_axis: point.load[sweep.load_axis], **point.panel})
        for pool in ("prefill", "decode") if point.scenario.prefill_pool else ("all",):
            own = title if pool == "all" else f"{title}, {pool} pool"
            columns.setdefault(own, []).append((point, number, pool))
    picks = np.unique(np.linspace(0, len(columns) - 1, _MAX_TIMELINE_COLUMNS).round().astype(int))
    titles = [list(columns)[pick] for pick in picks]
    styles = {
        label: style | {"marker": "none", "linewidth": 1.1}
        for label, style in policy_styles(run.panels[0]).items()
    }

    figure = Figure(figsize=(2.2 + 2.25 * len(titles), 7.8))
    grid = figure.subplots(len(_TIMELINE_ROWS), len(titles), squeeze=False, sharex="col")
    has_kv_limit = False
    for column, title in zip(grid.T, titles, strict=True):
        for point, number, pool in columns[title]:
            rows = timeline[(timeline["point"] == number) & (timeline["pool"] == pool)]
            bins = np.arange(len(rows)) * _TIMELINE_POINTS // max(1, len(rows))
            means = rows[["time_s", *_TIMELINE_ROWS]].groupby(bins).mean()
            for axes, name in zip(column, _TIMELINE_ROWS, strict=True):
                axes.plot(means["time_s"], means[name], **styles[point.variant.label])
        owner = point.scenario.prefill_pool if pool == "prefill" else point.scenario
        if owner and owner.kv_tokens:
            column[2].axhline(owner.kv_tokens, color=MUTED, linewidth=3, alpha=0.35)
            has_kv_limit = True
        for axes in column:
            y_from_zero(axes)
            axes.yaxis.set_major_formatter(plain_numbers())
        column[0].set_title(wrapped(title, 26))
        column[-1].set_xlabel("Time (s)")
    for axes, heading in zip(grid[:, 0], _TIMELINE_ROWS.values(), strict=True):
        axes.set_ylabel(heading)
    key = "The first repeat. Waiting is a pool's total; the rest are per rank."
    if has_kv_limit:
        key += " Grey band: the size of the KV pool."
    if len(titles) < len(columns):
        key += f" timeline.csv holds all {len(columns)} columns."
    frame(figure, sweep.inputs, styles, key)
    return figure


def _plotted_rows(panels: list[Panel]) -> pd.DataFrame:
    return pd.concat(plotted(curve) for panel in panels for curve in panel.curves)


def _featured_labels(panels: list[Panel]) -> set[str]:
    return {panel.featured.variant.label for panel in panels if panel.featured}


def _bars_key(run: SweepRun) -> list[str]:
    repeats = run.sweep.inputs.settings.repeats
    return [f"Bars: 95% intervals over {repeats} repeats."] if repeats > 1 else []


def _by_legend_name(panel: Panel, styles: Styles) -> Styles:
    return {legend_name(panel, curve): styles[curve.variant.label] for curve in panel.curves}


def _frame(figure: Figure, run: SweepRun, styles: Styles, key: list[str]) -> None:
    named = _by_legend_name(run.panels[0], styles)
    frame(figure, run.sweep.inputs, named, " ".join(key), len(run.panels))
