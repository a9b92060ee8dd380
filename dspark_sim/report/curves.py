"""What every figure of results shares: each policy's style, the legend and the caption."""

import math
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from dspark_sim.experiment.comparison import Curve, Panel
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.report.fonts import choose_fonts, wrapped
from dspark_sim.report.style import (
    ACCENT,
    INK,
    MUTED,
    Style,
    Styles,
    add_caption,
    add_title,
    dashes,
    line_style,
)
from dspark_sim.workloads.log_reader import LogFile

SPEED, PER_GPU = "user_tok_s", "output_tok_s_per_gpu"
OWNERS_PREFIX = "policies-"


def policy_styles(panel: Panel) -> Styles:
    """By label. The baseline is black and the featured policy stands out; the others stay thin."""
    solid = {"linestyle": "-", "markersize": 4.5, "zorder": 3}
    styles = {panel.baseline.variant.label: solid | {"color": INK, "marker": "s", "linewidth": 1.5}}
    if panel.featured:
        accent = {"color": ACCENT, "marker": "o", "linewidth": 2, "zorder": 4}
        styles[panel.featured.variant.label] = solid | accent
    bounds = (curve for curve in panel.curves if curve.is_bound)
    for index, curve in enumerate(bounds):
        faint = {"color": MUTED, "linestyle": dashes(index + 2), "marker": "o", "markersize": 2.5}
        styles[curve.variant.label] = line_style(index) | faint
    labels = [curve.variant.label for curve in panel.curves]
    others = [label for label in labels if label not in styles]
    styles |= {label: line_style(index) for index, label in enumerate(others)}
    return {label: styles[label] for label in labels}


def legend_name(panel: Panel, curve: Curve) -> str:
    role = " (baseline)" if curve is panel.baseline else " (bound)" if curve.is_bound else ""
    return curve.variant.label + role


def owners_id(panel: Panel, *curves: Curve) -> str:
    """The `gid` of whatever means nothing without these curves, which the page hides with them."""
    return OWNERS_PREFIX + "-".join(str(panel.curves.index(curve)) for curve in curves)


def plotted(curve: Curve) -> pd.DataFrame:
    """The rows that have a place in the plane of the frontier."""
    return curve.rows.dropna(subset=[SPEED, PER_GPU])


def draw_points(
    axes: Axes, rows: pd.DataFrame, x: str, y: str, joined: "pd.Series[bool]", style: Style
) -> None:
    """A line through the `joined` rows, and hollow markers for the others, all with 95% bars.

    Overloaded rows get only a cross.
    """
    xs, ys = rows[x].to_numpy(), rows[y].to_numpy()
    on_line, overloaded = joined.to_numpy(), rows["overloaded"].to_numpy()
    axes.plot(xs[on_line], ys[on_line], **style)
    for chosen, look in (
        (~on_line & ~overloaded, {"markerfacecolor": "white"}),
        (overloaded, {"marker": "x", "markersize": 5.5}),
    ):
        if chosen.any():
            apart: Style = style | look | {"linestyle": "none", "label": None}
            axes.plot(xs[chosen], ys[chosen], **apart)
    steady = rows[~overloaded]
    xerr, yerr = (steady[f"{c}_ci95"].fillna(0) if f"{c}_ci95" in rows else None for c in (x, y))
    if any(widths is not None and widths.any() for widths in (xerr, yerr)):
        thin: Style = {"ecolor": style["color"], "elinewidth": 0.7, "capsize": 1.5}
        bars = axes.errorbar(steady[x], steady[y], yerr, xerr, "none", **thin)
        for part in bars.get_children():
            part.set(gid=style.get("gid"), zorder=style.get("zorder", 2) - 0.1)


def marker_key(rows: pd.DataFrame, with_beaten: bool = True) -> list[str]:
    """A sentence for each special marker that these rows get."""
    beaten = ~rows["on_frontier"] & ~rows["overloaded"]
    sentences = {
        "Hollow: beaten by another load of the same policy.": with_beaten and beaten.any(),
        "Crosses: overloaded.": rows["overloaded"].any(),
    }
    return [sentence for sentence, applies in sentences.items() if applies]


MAX_PANELS = 12
LOAD_TITLES = {
    "concurrency": "Concurrent requests",
    "rate": "Offered load (requests/s)",
    "load_multiplier": "Load multiplier",
}
_LEGEND_ROWS, _MAX_LEGEND_ENTRIES = 20, 60


def frame(figure: Figure, inputs: Inputs, styles: Styles, key: str, panels: int = 1) -> None:
    """The figure grows by what is added, so that long or many names take no room from the axes."""
    on_top = sorted(styles, key=lambda name: -styles[name].get("zorder", 0))[:_MAX_LEGEND_ENTRIES]
    named = {name: style for name, style in styles.items() if name in on_top}
    columns = math.ceil(len(named) / _LEGEND_ROWS)
    legend = add_legend(figure, named, loc="outside right center", ncols=columns, handlelength=2.8)
    choose_fonts(legend)
    legend_width, legend_height = (px / figure.dpi for px in legend.get_window_extent().size)
    figure.set_figwidth(figure.get_figwidth() + legend_width)

    sentences = [*_origins(inputs), key]
    if panels > MAX_PANELS:
        sentences.append(f"Only the first {MAX_PANELS} of {panels} panels are drawn.")
    if len(named) < len(styles):
        sentences.append(f"The legend names {len(named)} of {len(styles)} policies.")
    texts = [add_title(figure, inputs.settings.title)] if inputs.settings.title else []
    texts.append(add_caption(figure, " ".join(sentences)))
    heights = [text.get_window_extent().height / figure.dpi for text in texts]
    # The legend is centred on the figure, so it must clear the taller text at both ends.
    clear_of_texts = legend_height + 2 * max(heights) + 0.2
    figure.set_figheight(max(figure.get_figheight() + sum(heights), clear_of_texts))


def add_legend(owner: Figure | Axes, styles: Styles, **options: Any) -> Legend:
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = owner.legend(handles, ["label"] * len(handles), **options)
    for text, name in zip(legend.get_texts(), styles, strict=True):
        # Given directly, a name that starts with `_` would be hidden.
        text.set(text=wrapped(name, 28), parse_math=False)
    return legend


def _origins(inputs: Inputs) -> list[str]:
    sentences = ["Simulated."]
    for file in inputs.files.values():
        origin = file.content.provenance
        facts = ", ".join(filter(None, [origin.kind, origin.model]))
        if isinstance(file.content, LogFile):
            facts = f"{len(file.content.log):,} requests"
        sentences.append(f"{file.kind.capitalize()}: {file.name} ({facts}).")
    return sentences
