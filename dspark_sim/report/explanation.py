"""Figures of why a policy wins: its steps at one load, and the best fixed length at each."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dspark_sim.experiment.comparison import Curve, Panel, is_steady
from dspark_sim.experiment.differences import GAIN_COLUMNS, best_at_each_load, differences
from dspark_sim.experiment.explanation import Explanation
from dspark_sim.metrics.summary import METRIC_NAMES
from dspark_sim.profiles.costs import verify_ms
from dspark_sim.report.curves import add_legend, load_ticks, load_title, policy_styles
from dspark_sim.report.fonts import choose_fonts, wrapped
from dspark_sim.report.style import (
    COLOURS,
    INK,
    MUTED,
    Styles,
    add_caption,
    add_title,
    doubling_x_axis,
    house_style,
    plain_numbers,
    y_from_zero,
)
from dspark_sim.report.tables import PART_NAMES

_SIZE_INCHES = (4.4, 3.7)  # can still be read at a phone's width
_BINS_PER_DOUBLING = 6
_RARE_SHARE = 0.002  # of steps, at either end, that the histogram may leave out
_PART_COLOURS = dict(zip(PART_NAMES, [*COLOURS[:4], "#BBBBBB", COLOURS[4]], strict=True))


@house_style()
def explanation_figures(explanation: Explanation) -> dict[str, Figure]:
    """By the name of their files."""
    panel = explanation.panel
    styles = policy_styles(panel)
    # Pale fills need colours that are far apart, and the few that are shown can have them.
    others = [c for c in explanation.leading if c not in (panel.featured, panel.baseline)]
    colours = {curve: styles[curve.variant.label]["color"] for curve in explanation.leading}
    colours |= dict(zip(others, COLOURS, strict=False))
    figures = {
        "step-time": _time_figure(explanation),
        "step-sizes": _sizes_figure(explanation, colours),
        "positions": _positions_figure(explanation, colours),
    }
    if panel.has_best_fixed and len(panel.baseline.rows) > 1:
        figures["best-fixed"] = _best_fixed_figure(panel, styles)
    return figures


def _time_figure(explanation: Explanation) -> Figure:
    figure = Figure(figsize=_SIZE_INCHES)
    axes, steps = figure.subplots(), explanation.steps
    places, total_ms = np.arange(len(steps)), np.zeros(len(steps))
    legend = {}
    for part, name in PART_NAMES.items():
        ms = np.array([own.ms_by_part[part] for own in steps.values()])
        bars = axes.barh(places, ms, 0.7, total_ms, color=_PART_COLOURS[part], zorder=2)
        legend[name] = {"color": _PART_COLOURS[part], "linewidth": 7, "solid_capstyle": "butt"}
        total_ms += ms
    axes.bar_label(bars, [f"{ms:.3g}" for ms in total_ms], padding=3, fontsize=8.5)
    axes.set_yticks(places, [wrapped(curve.variant.label, 16, 2) for curve in steps])
    axes.set(xlabel="Mean time of a step (ms)", xlim=(0, total_ms.max() * 1.13))
    axes.invert_yaxis()
    axes.grid(visible=False, axis="y")
    return _finish(figure, "Where a step's time goes", legend, _where(explanation))


def _sizes_figure(explanation: Explanation, colours: dict[Curve, str]) -> Figure:
    figure = Figure(figsize=_SIZE_INCHES)
    axes, limit = figure.subplots(), explanation.profile.graph_limit
    counts = {curve: explanation.steps[curve].steps_by_tokens for curve in explanation.leading}
    ends = [
        np.searchsorted(np.cumsum(own) / own.sum(), [_RARE_SHARE, 1 - _RARE_SHARE])
        for own in counts.values()
    ]
    fewest, most = max(1, int(np.min(ends) / 1.3)), int(np.max([*np.ravel(ends), limit or 1]) * 1.4)
    # A bin ends at the graph limit, so that none holds steps from both sides of it.
    powers = np.arange(-30 * _BINS_PER_DOUBLING, 30 * _BINS_PER_DOUBLING) / _BINS_PER_DOUBLING
    edges = np.unique(np.floor((limit or 1) * 2**powers)) + 0.5
    edges = edges[max(0, np.searchsorted(edges, fewest) - 1) : np.searchsorted(edges, most) + 1]
    legend: Styles = {}
    for curve, own in counts.items():
        shares = np.histogram(np.arange(len(own)), edges, weights=own / own.sum())[0]
        colour = colours[curve]
        axes.stairs(shares, edges, color=colour, fill=True, alpha=0.25, zorder=2)
        axes.stairs(shares, edges, color=colour, linewidth=1.1, zorder=3)
        legend[curve.variant.label] = {"color": colour, "linewidth": 1.5}
    axes.set(xlabel="Tokens in the step", ylabel="Share of steps", xlim=(edges[0], edges[-1]))
    y_from_zero(axes, 1.12)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))

    cost = axes.twinx()
    tokens = np.unique([*np.geomspace(fewest, most, 600).astype(np.int64), limit or most])
    legend["cost (right)"] = {"color": COLOURS[2], "linewidth": 2}
    cost.plot(tokens, verify_ms(explanation.profile, tokens), **legend["cost (right)"])
    if limit:
        legend["graph limit"] = {"color": INK, "linewidth": 0.9, "linestyle": "--"}
        cost.axvline(limit + 0.5, **legend["graph limit"])
    cost.set_ylabel("The target's pass (ms)")
    cost.grid(visible=False)
    cost.spines["right"].set_visible(True)
    y_from_zero(cost)
    doubling_x_axis(axes)
    return _finish(figure, "Step sizes over the cost curve", legend, _where(explanation))


def _positions_figure(explanation: Explanation, colours: dict[Curve, str]) -> Figure:
    figure = Figure(figsize=_SIZE_INCHES)
    axes, legend = figure.subplots(), {}
    drafting = [curve for curve in explanation.leading if curve.variant.policy.k]
    width = 0.8 / max(1, len(drafting))
    for number, curve in enumerate(drafting):
        own, colour = explanation.steps[curve], colours[curve]
        places = np.arange(len(own.verified_by_position)) + 0.6 + (number + 0.5) * width
        axes.bar(places, own.verified_by_position, 0.9 * width, color=colour, alpha=0.25, zorder=2)
        axes.bar(places, own.accepted_by_position, 0.9 * width, color=colour, zorder=3)
        legend[curve.variant.label] = {"color": colour, "linewidth": 7, "solid_capstyle": "butt"}
    if not drafting:
        axes.text(0.5, 0.5, "No drafts", ha="center", color=MUTED, transform=axes.transAxes)
    axes.set(xlabel="Position of the draft", ylabel="Share of rounds", ylim=(0, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(visible=False, axis="x")
    return _finish(figure, "Drafts verified (pale) and accepted", legend, _where(explanation))


def _best_fixed_figure(panel: Panel, styles: Styles) -> Figure:
    figure = Figure(figsize=_SIZE_INCHES)
    lengths, gains = figure.subplots(2, 1, sharex=True)
    curve, fixed = panel.featured or panel.baseline, panel.fixed
    if curve.is_fixed:
        curve = next(other for other in panel.curves if not other.is_fixed)
    loads, style = curve.rows[panel.load_axis], styles[curve.variant.label]
    found = differences(panel, curve, fixed)
    best = [fixed[number].variant.policy.k for number in best_at_each_load(panel, fixed)]
    look = {"color": COLOURS[0], "marker": "s", "markersize": 3.5, "drawstyle": "steps-mid"}
    lengths.plot(loads, np.where(found["reference_overloaded"], np.nan, best), **look)
    lengths.plot(loads, (curve.rows["verify_len"] - 1).where(is_steady(curve.rows)), **style)
    lengths.set_ylabel("Drafts verified")
    y_from_zero(lengths, 1.1)
    lengths.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    lengths.yaxis.set_major_formatter(plain_numbers())

    column = GAIN_COLUMNS[panel.deciding_metric]
    gain = found[column].mask(found["overloaded"] | found["reference_overloaded"])
    gains.axhline(0, color=COLOURS[0], linewidth=1.2)
    gains.errorbar(loads, gain, found[f"{column}_ci95"].fillna(0), elinewidth=0.7, **style)
    gains.set(xlabel=load_title(panel.load_axis, "sessions" in panel.baseline.rows))
    gains.set_ylabel(f"Gain in\n{METRIC_NAMES[panel.deciding_metric]}")
    gains.yaxis.set_major_formatter(lambda value, _: f"{100 * value:z.4g}%".replace("-", "−"))
    gains.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    load_ticks(gains, loads, panel.load_axis)
    legend = {"best fixed length": look, curve.variant.label: style}
    caption = f"Simulated{f' with {panel.title}' if panel.title else ''}. Bars: 95% intervals."
    return _finish(figure, "The best fixed length, and the gain over it", legend, caption)


def _where(explanation: Explanation) -> str:
    panel = explanation.panel
    settings = f", with {panel.title}" if panel.title else ""
    return f"Simulated: the first repeat at {panel.load_axis} {explanation.load:g}{settings}."


def _finish(figure: Figure, title: str, legend: Styles, caption: str) -> Figure:
    axes: Axes = figure.axes[0]
    if legend:
        columns = 3 if max(map(len, legend)) <= 12 else 2
        options = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "borderaxespad": 0.1}
        compact = {"fontsize": 8.5, "handlelength": 1.4, "columnspacing": 1.2}
        choose_fonts(add_legend(axes, legend, 18, ncols=columns, **options, **compact))
    add_title(figure, title)
    add_caption(figure, caption)
    return figure
