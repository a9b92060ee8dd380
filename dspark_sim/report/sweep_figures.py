"""The frontier, and metrics against load."""

import math
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from dspark_sim.experiment.answer import percent
from dspark_sim.experiment.comparison import Curve, Panel
from dspark_sim.experiment.results import Findings
from dspark_sim.report.frame import LOAD_TITLES, MOST_PANELS, Style, Styles, frame, wrapped
from dspark_sim.report.labels import LabelPlacer
from dspark_sim.report.style import (
    ACCENT,
    INK,
    MUTED,
    doubling_x_axis,
    house_style,
    line_style,
    plain_numbers,
)

_THROUGHPUT = "Throughput (output tok/s per GPU)"
_LOAD_METRICS = {
    "output_tok_s_per_gpu": _THROUGHPUT,
    "verify_len": "Verified tokens per request",
    "wasted_fraction": "Wasted share of verified tokens",
}
_SPEED, _PER_GPU = "user_tok_s", "output_tok_s_per_gpu"


@house_style()
def frontier_figure(findings: Findings) -> Figure:
    panels = findings.panels[:MOST_PANELS]
    columns = 1 if len(panels) == 1 else 2
    lines = math.ceil(len(panels) / columns)
    figure = Figure(figsize=(7.4, 5.2) if columns == 1 else (11, 0.8 + 4 * lines))
    styles = _styles(panels[0])
    all_axes = [figure.add_subplot(lines, columns, index + 1) for index in range(len(panels))]
    for axes, panel in zip(all_axes, panels, strict=True):
        draw_frontiers(axes, panel)

    load = LOAD_TITLES[findings.sweep.load_axis].lower()
    key = f"Small numbers: {load}. Arrows: gain over the baseline."
    summary = findings.results.summary
    if (summary[_SPEED].notna() & ~summary["on_frontier"] & ~summary["overloaded"]).any():
        key += " Hollow: beaten by another load."
    _frame(figure, findings, styles, key)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for axes, panel in zip(all_axes, panels, strict=True):
        _annotate(axes, panel, findings.sweep.load_axis)
    return figure


def draw_frontiers(axes: Axes, panel: Panel) -> None:
    """Each policy's line carries its label, for a legend."""
    styles = _styles(panel)
    for curve in panel.curves:
        rows = curve.rows[~curve.rows["overloaded"]].sort_values(_SPEED)
        style = styles[curve.contender.label] | {"label": _legend_name(panel, curve)}
        _draw_points(axes, rows, _SPEED, _PER_GPU, rows["on_frontier"], style)
    axes.set(xlabel="Speed per user (tok/s)", ylabel=_THROUGHPUT)
    if panel.title:
        axes.set_title(wrapped(panel.title), parse_math=False)
    axes.autoscale()
    axes.set_xlim(0, axes.get_xlim()[1] * 1.02)
    axes.set_ylim(0, axes.get_ylim()[1] * 1.04)
    axes.xaxis.set_major_formatter(plain_numbers())
    axes.yaxis.set_major_formatter(plain_numbers())


def _legend_name(panel: Panel, curve: Curve) -> str:
    role = " (baseline)" if curve is panel.baseline else " (bound)" if curve.is_bound else ""
    return curve.contender.label + role


@house_style()
def load_figure(findings: Findings) -> Figure:
    panels, load_axis = findings.panels[:MOST_PANELS], findings.sweep.load_axis
    figure = Figure(figsize=(12, 0.8 + 3.4 * len(panels)))
    styles = _styles(panels[0])
    spacing = {"wspace": 0.08}
    grid = figure.subplots(len(panels), len(_LOAD_METRICS), squeeze=False, gridspec_kw=spacing)
    for row, panel in zip(grid, panels, strict=True):
        for axes, (metric, title) in zip(row, _LOAD_METRICS.items(), strict=True):
            for curve in panel.curves:
                style = styles[curve.contender.label]
                _draw_points(axes, curve.rows, load_axis, metric, ~curve.rows["overloaded"], style)
            axes.set(xlabel=LOAD_TITLES[load_axis], ylabel=title, ylim=(0, None))
            loads = panel.baseline.rows[load_axis]
            if loads.max() >= 16 * loads.min():
                doubling_x_axis(axes)
            elif len(loads) <= 3:
                axes.set_xticks(loads)
            is_share = metric == "wasted_fraction"
            axes.yaxis.set_major_formatter(PercentFormatter(1) if is_share else plain_numbers())
        row[1].set_title(wrapped(panel.title))
    _frame(figure, findings, styles, "Hollow: overloaded." if load_axis != "concurrency" else "")
    return figure


def _styles(panel: Panel) -> Styles:
    """The baseline is black and the featured policy stands out; the others stay thin."""
    solid = {"linestyle": "-", "markersize": 4.5, "zorder": 3}
    styles = {
        panel.baseline.contender.label: solid | {"color": INK, "marker": "s", "linewidth": 1.5}
    }
    if panel.featured:
        accent = {"color": ACCENT, "marker": "o", "linewidth": 2, "zorder": 4}
        styles[panel.featured.contender.label] = solid | accent
    bound = {"color": MUTED, "linestyle": ":", "linewidth": 1.2, "marker": "none"}
    styles |= {curve.contender.label: bound for curve in panel.curves if curve.is_bound}
    labels = [curve.contender.label for curve in panel.curves]
    others = [label for label in labels if label not in styles]
    return {label: styles.get(label) or line_style(others.index(label)) for label in labels}


def _draw_points(
    axes: Axes, rows: pd.DataFrame, x: str, y: str, joined: "pd.Series[bool]", style: Style
) -> None:
    """A line through the `joined` rows, hollow markers for the others, and 95% bars on all."""
    if rows.empty:
        return
    hollow: Style = {**style, "linestyle": "none", "markerfacecolor": "white", "label": None}
    axes.plot(rows[x][joined], rows[y][joined], **style)
    axes.plot(rows[x][~joined], rows[y][~joined], **hollow)
    xerr, yerr = (rows[f"{c}_ci95"].fillna(0) if f"{c}_ci95" in rows else None for c in (x, y))
    axes.errorbar(
        rows[x], rows[y], yerr, xerr, "none", ecolor=style["color"], elinewidth=0.7, capsize=1.5
    )


def _annotate(axes: Axes, panel: Panel, load_axis: str) -> None:
    """From the baseline's point at each SLA, one arrow up and one across, as in the paper."""
    placer = LabelPlacer(axes)
    for line in axes.get_lines():
        placer.avoid(line.get_xydata(), joined=line.get_linestyle() != "None")

    featured = panel.featured or panel.baseline
    arrows = []
    for gain in featured.gains if panel.featured else ():
        x, y = gain.sla, gain.baseline_tok_s_per_gpu
        if not math.isnan(gain.throughput_gain):
            text = f"{percent(gain.throughput_gain)} throughput\nat {x:g} tok/s"
            arrows.append(((x, y), (x, y * (1 + gain.throughput_gain)), text))
        if not math.isnan(gain.speed_gain):
            text = f"{percent(gain.speed_gain)} speed"
            arrows.append(((x, y), (x * (1 + gain.speed_gain), y), text))
    look = {"arrowstyle": "-|>", "color": INK, "linewidth": 1, "shrinkA": 0, "shrinkB": 0}
    for start, end, _ in arrows:
        axes.annotate("", end, start, arrowprops=look, zorder=6)
        axes.plot(*start, "o", color=INK, markersize=3, zorder=7)
        placer.avoid([start, end])

    def label(text: str, at: tuple[float, float], **font: Any) -> Any:
        centred: Style = {
            "textcoords": "offset points",
            "ha": "center",
            "va": "center",
            "zorder": 8,
        }
        return axes.annotate(text, at, (0, 0), **centred, **font)

    for _, end, text in arrows:
        placer.place(label(text, end, fontsize=8.5, fontweight="bold", color=INK))
    for _, row in featured.frontier_rows.iterrows():
        load = label(f"{row[load_axis]:g}", (row[_SPEED], row[_PER_GPU]), fontsize=7, color=MUTED)
        placer.place(load, optional=True)


def _frame(figure: Figure, findings: Findings, styles: Styles, key: str) -> None:
    inputs, panel = findings.sweep.inputs, findings.panels[0]
    named = {_legend_name(panel, curve): styles[curve.contender.label] for curve in panel.curves}
    if inputs.settings.repeats > 1:
        key = f"Bars: 95% intervals over {inputs.settings.repeats} repeats. {key}"
    frame(figure, inputs, named, key, len(findings.panels))
