"""`plot`: a panel's curves on the caller's axes, in the caller's style and at any size."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, product
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.ticker import LogLocator, NullFormatter, PercentFormatter
from pandas.api.types import is_list_like

from dspark_sim.errors import InputError
from dspark_sim.experiment.comparison import Curve, Panel, is_steady
from dspark_sim.metrics.summary import SPEED, THROUGHPUT
from dspark_sim.report.curves import (
    LOAD_TITLES,
    LabelPlacer,
    add_legend,
    draw_best_fixed,
    draw_points,
    legend_name,
    mark_gains,
    marker_key,
    policy_styles,
)
from dspark_sim.report.fonts import choose_fonts, wrapped
from dspark_sim.report.style import INK, Styles, plain_numbers

# An axis takes the first title that fits it.
_TITLES = {
    THROUGHPUT: ["Throughput (output tok/s per GPU)", "Throughput (tok/s/GPU)", "tok/s/GPU"],
    SPEED: ["Speed per user (tok/s)", "tok/s/user"],
    "output_tok_s": ["Throughput (output tok/s)", "tok/s"],
    **{f"{s}_tpot_ms": [f"{s} TPOT (ms)".replace("mean", "Mean")] for s in ("mean", "p50", "p99")},
    **{f"{s}_ttft_ms": [f"{s} TTFT (ms)".replace("mean", "Mean")] for s in ("mean", "p99")},
    "accept_len": ["Accepted length (tokens)", "Accepted length"],
    "verify_len": ["Verified tokens per request", "Verified tokens"],
    "wasted_fraction": ["Wasted share of verified tokens", "Wasted share"],
    "slo_attainment": ["Requests that meet the SLO", "SLO met"],
    "goodput_tok_s": ["Goodput (tok/s)"],
    "goodput_req_s": ["Goodput (requests/s)"],
    **{name: [title] for name, title in LOAD_TITLES.items()},
}
_SHARES = ("wasted_fraction", "slo_attainment", "cached_fraction")
_SMALL_INCHES = 4  # on narrower axes, marks are finer and labels shorter
_SMALL_LEGEND_PT = (8, 7)
_CORNERS = ("upper right", "upper left", "lower left", "lower right")
_MAX_STRETCH = 2  # of the y axis, to make room for the legend


@dataclass(frozen=True)
class View:
    """The arguments of `dspark_sim.plot`."""

    policies: Sequence[str] | None
    highlight: str | None
    x: str
    y: str
    logx: bool
    logy: bool
    gains: bool
    intervals: bool
    best_fixed: bool
    legend: bool

    @property
    def is_frontier(self) -> bool:
        return {self.x, self.y} == {SPEED, THROUGHPUT}


def chosen_curves(panel: Panel, view: View) -> Panel:
    """The panel with only the chosen policies. Whatever is wrong with the view is refused here."""
    curves = panel.curves
    if view.policies is not None:
        names: list[Any] = list(view.policies) if is_list_like(view.policies) else [view.policies]
        found = (curve for name in names or [""] for curve in _named("policies", name, curves))
        curves = list(dict.fromkeys(found))
    shown = replace(panel, curves=curves)
    if view.highlight is not None:
        shown = replace(shown, highlight=_named("highlight", view.highlight, curves, one=True)[0])

    rows = pd.concat(curve.rows for curve in curves)
    rows = rows.drop(columns=[load for load in ("concurrency", "rate") if rows[load].isna().all()])
    numbers = [str(name) for name in rows.select_dtypes("number") if "_ci95" not in str(name)]
    for key, column, is_log in (("x", view.x, view.logx), ("y", view.y, view.logy)):
        if column not in numbers:
            raise _no_such(key, column, numbers)
        if is_log and not (rows[column].dropna() > 0).all():
            raise InputError(f"log{key}: {column} is 0 at some points. Use a linear scale.")
    if view.gains and (view.x, view.y) != (SPEED, THROUGHPUT):
        raise InputError(f"gains: are drawn on the frontier. Use x='{SPEED}' and y='{THROUGHPUT}'.")
    if view.gains and (panel.baseline not in curves or shown.featured in (None, panel.baseline)):
        raise InputError(
            f"gains: need the baseline, {panel.baseline.variant.label}, and another policy to "
            f"highlight. Choose from: {', '.join(c.variant.label for c in panel.curves)}."
        )
    if view.best_fixed and not panel.fixed:
        raise InputError("best_fixed: the experiment has no none, mtp or fixed policy. Add some.")
    return shown


def plot_panel(axes: Axes, panel: Panel, shown: Panel, view: View) -> None:
    """`shown` is from `chosen_curves`. A policy looks the same whichever others are shown."""
    is_small = axes.bbox.width / axes.figure.dpi < _SMALL_INCHES
    highlight = shown.featured if view.gains else shown.highlight
    styles = _own_styles(replace(panel, highlight=highlight), is_small)
    legend, drawn = {}, []
    for curve in shown.curves:
        rows = curve.rows.dropna(subset=[view.x, view.y])
        rows = rows.sort_values(SPEED) if view.is_frontier else rows
        joined = rows["on_frontier"] if view.is_frontier else is_steady(rows)
        name, style = legend_name(panel, curve), styles[curve.variant.label]
        draw_points(axes, rows, view.x, view.y, joined, style | {"label": name}, view.intervals)
        legend[name] = style
        drawn.append(rows)
    if view.best_fixed:
        width = 3.5 * styles[panel.baseline.variant.label]["linewidth"]
        legend["best fixed"] = draw_best_fixed(axes, panel, view.x, view.y, width)
    if panel.title:
        axes.set_title(wrapped(panel.title), parse_math=False)
    _scale(axes, axes.xaxis, view.x, view.logx)
    _scale(axes, axes.yaxis, view.y, view.logy)
    _lay_out(axes)
    _name_axis(axes.xaxis, view.x, axes.bbox.width)
    _name_axis(axes.yaxis, view.y, axes.bbox.height)
    choose_fonts(axes)
    _lay_out(axes)
    if view.legend:
        key = marker_key(pd.concat(drawn), with_beaten=view.is_frontier, is_brief=is_small)
        _place_legend(axes, legend, "\n".join(wrapped(text, 30) for text in key), is_small)
    if view.gains:
        _lay_out(axes)
        font_pt = 0.85 * mpl.rcParams["font.size"] * (0.9 if is_small else 1)
        mark_gains(axes, shown, None if is_small else 0.85 * font_pt, font_pt, is_small)


def _named(key: str, name: str, curves: list[Curve], one: bool = False) -> list[Curve]:
    """A label picks one policy, and a name all that a swept setting made of it."""
    found = [curve for curve in curves if curve.variant.label == name]
    found = found or [curve for curve in curves if curve.variant.name == name]
    if not found or (one and found[1:]):
        raise _no_such(key, name, (curve.variant.label for curve in curves))
    return found


def _no_such(key: str, value: object, choices: Iterable[str]) -> InputError:
    return InputError(f"{key}: {value!r} is not a choice. Choose from: {', '.join(choices)}.")


def _is_default(*keys: Any) -> bool:
    return all(mpl.rcParams[key] == mpl.rcParamsDefault[key] for key in keys)


def _own_styles(panel: Panel, is_small: bool) -> Styles:
    """The house's, in proportion to the caller's lines and markers, and in any colours they set."""
    styles = policy_styles(panel)
    for name, small in (("linewidth", 0.8), ("markersize", 0.65)):
        key: Any = f"lines.{name}"
        factor = mpl.rcParams[key] / mpl.rcParamsDefault[key]
        for style in styles.values():
            style[name] *= small if is_small and factor == 1 else factor
    colours = mpl.rcParams["axes.prop_cycle"].by_key().get("color")
    if colours and not _is_default("axes.prop_cycle"):
        by_weight = sorted(styles.values(), key=lambda style: -style.get("zorder", 0))
        for style, colour in zip(by_weight, cycle(colours)):
            style["color"] = colour
    for style in styles.values():
        style["color"] = mpl.rcParams["text.color"] if style["color"] == INK else style["color"]
    return styles


def _scale(axes: Axes, axis: Axis, column: str, is_log: bool) -> None:
    name = "x" if axis is axes.xaxis else "y"
    low, high = axis.get_data_interval()
    if is_log and np.isfinite(high):
        axes.set(**{f"{name}scale": "log"})
        axes.autoscale(axis=name)  # type: ignore[arg-type]
        if column == "concurrency":
            axis.set_major_locator(LogLocator(2))
            axis.set_minor_locator(LogLocator(2))
        elif high < 100 * low:
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_minor_formatter(NullFormatter())
    else:
        axes.set(**{f"{name}lim": (0, high * 1.08 if high > 0 else 1)})
    axis.set_major_formatter(PercentFormatter(1) if column in _SHARES else plain_numbers())


def _name_axis(axis: Axis, column: str, room_px: float) -> None:
    for title in _TITLES.get(column, [column]):
        label = axis.set_label_text(title, parse_math=False)
        if max(label.get_window_extent().size) <= room_px:
            return


def _lay_out(axes: Axes) -> None:
    """Matplotlib's default margins cut the labels off a small figure. Any others are kept."""
    figure = axes.get_figure(root=True)
    assert figure is not None
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        return
    sides = ("left", "bottom", "right", "top")
    usual = [mpl.rcParamsDefault[f"figure.subplot.{side}"] for side in sides]  # type: ignore[index]
    if figure.axes == [axes] and np.allclose(axes.get_position().extents, usual):
        box = axes.get_tightbbox()
        if box and axes.get_xlabel() and min(box.min) < 0:
            figure.tight_layout(pad=0.4)


def _place_legend(axes: Axes, styles: Styles, key: str, is_small: bool) -> None:
    """In a free corner or, failing that, above the curves or beside the axes."""
    sizes = [FontProperties(size=mpl.rcParams["legend.fontsize"]).get_size_in_points()]
    if is_small and _is_default("font.size", "legend.fontsize"):
        sizes = list(_SMALL_LEGEND_PT)
    tight = {"handlelength": 1.7, "handletextpad": 0.5, "labelspacing": 0.2, "columnspacing": 0.9}
    tight |= {"borderpad": 0.25, "borderaxespad": 0.25}
    spacing = {name: v for name, v in tight.items() if is_small and _is_default(f"legend.{name}")}

    def add(size: float, **options: Any) -> Any:
        options |= {"fontsize": size, "title_fontsize": 0.9 * size} | spacing
        legend = add_legend(axes, styles, title=key, **options)
        choose_fonts(legend)
        return legend

    if not _is_default("legend.loc"):
        add(sizes[0])
        return
    to_axes = axes.transAxes.inverted()
    ink = to_axes.transform(LabelPlacer(axes).ink)
    stretch, best = float(_MAX_STRETCH), None
    for size, columns, corner in product(sizes, (1, 2, 3), _CORNERS):
        box = add(size, ncols=columns, loc=corner).get_window_extent().transformed(to_axes)
        if (box.min < 0).any() or (box.max > 1).any():
            continue
        if not box.count_contains(ink):
            return
        below = ink[(ink[:, 0] >= box.x0) & (ink[:, 0] <= box.x1), 1]
        if "upper" in corner and (needed := (below.max() + 0.02) / box.y0) < stretch:
            stretch, best = needed, (size, columns, corner)
    if best is None:
        add(sizes[-1], loc="upper left", bbox_to_anchor=(1, 1))
        return
    add(best[0], ncols=best[1], loc=best[2])
    to_data = axes.transAxes + axes.transData.inverted()
    axes.set_ylim(top=to_data.transform((0, stretch))[1])
