"""How a policy's points are drawn and named, in every figure of a sweep."""

import pandas as pd
from matplotlib.axes import Axes

from dspark_sim.experiment.results.comparison import Curve, Panel
from dspark_sim.report.style import ACCENT, INK, MUTED, Style, Styles, dashes, line_style

SPEED, PER_GPU = "user_tok_s", "output_tok_s_per_gpu"
OWNERS_PREFIX = "policies-"


def policy_styles(panel: Panel) -> Styles:
    """By label. The baseline is black and the featured policy stands out; the others stay thin."""
    solid = {"linestyle": "-", "markersize": 4.5, "zorder": 3}
    styles = {
        panel.baseline.contender.label: solid | {"color": INK, "marker": "s", "linewidth": 1.5}
    }
    if panel.featured:
        accent = {"color": ACCENT, "marker": "o", "linewidth": 2, "zorder": 4}
        styles[panel.featured.contender.label] = solid | accent
    bounds = (curve for curve in panel.curves if curve.is_bound)
    for index, curve in enumerate(bounds):
        faint = {"color": MUTED, "linestyle": dashes(index + 2), "marker": "o", "markersize": 2.5}
        styles[curve.contender.label] = line_style(index) | faint
    labels = [curve.contender.label for curve in panel.curves]
    others = [label for label in labels if label not in styles]
    styles |= {label: line_style(index) for index, label in enumerate(others)}
    return {label: styles[label] for label in labels}


def legend_name(panel: Panel, curve: Curve) -> str:
    role = " (baseline)" if curve is panel.baseline else " (bound)" if curve.is_bound else ""
    return curve.contender.label + role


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
