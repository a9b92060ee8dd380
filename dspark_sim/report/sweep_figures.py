"""The figures of a sweep: the frontier, metrics against load, and runs over time."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dspark_sim.experiment.comparison import Panel
from dspark_sim.experiment.grid import describe
from dspark_sim.experiment.results import Findings
from dspark_sim.experiment.sweep import Point
from dspark_sim.report.curves import (
    LOAD_TITLES,
    MAX_PANELS,
    PER_GPU,
    SPEED,
    add_legend,
    draw_points,
    frame,
    legend_name,
    marker_key,
    owners_id,
    plotted,
    policy_styles,
)
from dspark_sim.report.fonts import choose_fonts, wrapped
from dspark_sim.report.gain_marks import gain_arrows, mark_gains
from dspark_sim.report.style import (
    MUTED,
    Styles,
    doubling_x_axis,
    fix_layout,
    house_style,
    plain_numbers,
    y_from_zero,
)

_THROUGHPUT = "Throughput (output tok/s per GPU)"
_LOAD_METRICS = {
    PER_GPU: _THROUGHPUT,
    "verify_len": "Verified tokens per request",
    "wasted_fraction": "Wasted share of verified tokens",
}


@house_style()
def frontier_figure(findings: Findings) -> Figure:
    panels = findings.panels[:MAX_PANELS]
    columns = 1 if len(panels) == 1 else 2
    lines = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(6.1, 4.7) if columns == 1 else (9.4, 4 * lines))
    styles = policy_styles(panels[0])
    all_axes = [figure.add_subplot(lines, columns, index + 1) for index in range(len(panels))]
    for axes, panel in zip(all_axes, panels, strict=True):
        draw_frontiers(axes, panel, styles)
        axes.set_title("\n".join(map(wrapped, panel_heading(panels, panel))))
    _frame(figure, findings, styles, frontier_key(findings))
    fix_layout(figure)
    for axes, panel in zip(all_axes, panels, strict=True):
        mark_gains(axes, panel, findings.sweep.load_axis)
    return figure


def plot_panel(axes: Axes, panel: Panel) -> None:
    """With a title and a legend, on axes whose style is the caller's."""
    styles = policy_styles(panel)
    draw_frontiers(axes, panel, styles)
    if panel.title:
        axes.set_title(wrapped(panel.title), parse_math=False)
    key = "\n".join(wrapped(text, 30) for text in marker_key(_plotted_rows([panel])))
    add_legend(axes, _by_legend_name(panel, styles), title=key, title_fontsize="small")
    choose_fonts(axes)


def draw_frontiers(axes: Axes, panel: Panel, styles: Styles) -> None:
    """Each policy's line carries its label, for a legend."""
    for curve in panel.curves:
        rows = plotted(curve).sort_values(SPEED)
        own = {"label": legend_name(panel, curve), "gid": owners_id(panel, curve)}
        style = styles[curve.variant.label] | own
        draw_points(axes, rows, SPEED, PER_GPU, rows["on_frontier"], style)
    axes.set(xlabel="Speed per user (tok/s)", ylabel=_THROUGHPUT)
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


def frontier_key(findings: Findings) -> list[str]:
    """Sentences that explain the marks which the figure has."""
    panels = findings.panels[:MAX_PANELS]
    rows, featured = _plotted_rows(panels), _featured_labels(panels)
    key = _bars_key(findings) if len(rows) else []
    if rows["on_frontier"].any():
        key.append(f"Small numbers: {LOAD_TITLES[findings.sweep.load_axis].lower()}.")
    if any(map(gain_arrows, panels)):
        whose = f" of {featured.pop()}" if len(featured) == 1 else ""
        key.append(f"Arrows: gain{whose} over the baseline.")
    return key + marker_key(rows)


@house_style()
def load_figure(findings: Findings) -> Figure:
    panels, load_axis = findings.panels[:MAX_PANELS], findings.sweep.load_axis
    figure = Figure(figsize=(10.3, 0.2 + 3.4 * len(panels)))
    styles = policy_styles(panels[0])
    spacing = {"wspace": 0.08}
    grid = figure.subplots(len(panels), len(_LOAD_METRICS), squeeze=False, gridspec_kw=spacing)
    for row, panel in zip(grid, panels, strict=True):
        for axes, (metric, title) in zip(row, _LOAD_METRICS.items(), strict=True):
            for curve in panel.curves:
                style = styles[curve.variant.label]
                draw_points(axes, curve.rows, load_axis, metric, ~curve.rows["overloaded"], style)
            axes.set(xlabel=LOAD_TITLES[load_axis], ylabel=title)
            y_from_zero(axes)
            _load_ticks(axes, panel.baseline.rows[load_axis], load_axis)
            is_share = metric == "wasted_fraction"
            axes.yaxis.set_major_formatter(PercentFormatter(1) if is_share else plain_numbers())
        row[1].set_title(wrapped(panel.title, 80))
    rows = pd.concat(curve.rows for panel in panels for curve in panel.curves)
    _frame(figure, findings, styles, _bars_key(findings) + marker_key(rows, with_beaten=False))
    return figure


def _load_ticks(axes: Axes, loads: "pd.Series[float]", load_axis: str) -> None:
    if loads.max() >= 16 * loads.min():
        doubling_x_axis(axes)
        return
    axes.xaxis.set_major_formatter(plain_numbers())
    if len(loads) <= 3:
        axes.set_xticks(loads)
    else:
        whole = load_axis == "concurrency"
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole))


def _plotted_rows(panels: list[Panel]) -> pd.DataFrame:
    return pd.concat(plotted(curve) for panel in panels for curve in panel.curves)


def _featured_labels(panels: list[Panel]) -> set[str]:
    return {panel.featured.variant.label for panel in panels if panel.featured}


def _bars_key(findings: Findings) -> list[str]:
    repeats = findings.sweep.inputs.settings.repeats
    return [f"Bars: 95% intervals over {repeats} repeats."] if repeats > 1 else []


def _by_legend_name(panel: Panel, styles: Styles) -> Styles:
    return {legend_name(panel, curve): styles[curve.variant.label] for curve in panel.curves}


def _frame(figure: Figure, findings: Findings, styles: Styles, key: list[str]) -> None:
    named = _by_legend_name(findings.panels[0], styles)
    frame(figure, findings.sweep.inputs, named, " ".join(key), len(findings.panels))


_MAX_COLUMNS = 4
_ROWS = {
    "waiting": "Requests waiting",
    "batch_size": "Batch size",
    "kv_tokens": "KV tokens in use",
    "drafts_per_step": "Drafts verified per step",
}
_DRAWN_POINTS = 200


@house_style()
def timeline_figure(findings: Findings) -> Figure:
    """A column for each load and pool, as far as they fit, and a line for each policy."""
    sweep, timeline = findings.sweep, findings.results.timeline
    assert timeline is not None
    columns: dict[str, list[tuple[Point, int, str]]] = {}
    for number, point in enumerate(sweep.points):
        title = describe({sweep.load_axis: point.load[sweep.load_axis], **point.panel})
        for pool in ("prefill", "decode") if point.scenario.prefill_pool else ("all",):
            own = title if pool == "all" else f"{title}, {pool} pool"
            columns.setdefault(own, []).append((point, number, pool))
    picks = np.unique(np.linspace(0, len(columns) - 1, _MAX_COLUMNS).round().astype(int))
    titles = [list(columns)[pick] for pick in picks]
    styles = {
        label: style | {"marker": "none", "linewidth": 1.1}
        for label, style in policy_styles(findings.panels[0]).items()
    }

    figure = Figure(figsize=(2.2 + 2.25 * len(titles), 7.8))
    grid = figure.subplots(len(_ROWS), len(titles), squeeze=False, sharex="col")
    has_kv_limit = False
    for column, title in zip(grid.T, titles, strict=True):
        for point, number, pool in columns[title]:
            rows = timeline[(timeline["point"] == number) & (timeline["pool"] == pool)]
            bins = np.arange(len(rows)) * _DRAWN_POINTS // max(1, len(rows))
            means = rows[["time_s", *_ROWS]].groupby(bins).mean()
            for axes, name in zip(column, _ROWS, strict=True):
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
    for axes, heading in zip(grid[:, 0], _ROWS.values(), strict=True):
        axes.set_ylabel(heading)
    key = "The first repeat. Waiting is a pool's total; the rest are per rank."
    if has_kv_limit:
        key += " Grey band: the size of the KV pool."
    if len(titles) < len(columns):
        key += f" timeline.csv holds all {len(columns)} columns."
    frame(figure, sweep.inputs, styles, key)
    return figure
