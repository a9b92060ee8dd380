"""The parts of a figure of results: each policy's curve, its labels, the legend and the caption."""

import math
from itertools import pairwise, product
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.text import Annotation
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike, NDArray

from dspark_sim.experiment.comparison import Curve, Panel, is_steady, mostly_rejected, percent
from dspark_sim.experiment.differences import best_rows
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.metrics.summary import SPEED, THROUGHPUT
from dspark_sim.report.fonts import choose_fonts, wrapped
from dspark_sim.report.style import (
    ACCENT,
    COLOURS,
    INK,
    MUTED,
    Style,
    Styles,
    add_caption,
    add_title,
    dashes,
    doubling_x_axis,
    line_style,
    plain_numbers,
)
from dspark_sim.workloads.log_file import LogFile

OWNERS_PREFIX = "policies-"
MAX_PANELS = 12
LOAD_TITLES = {
    "concurrency": "Concurrent requests",
    "rate": "Offered load (requests/s)",
    "load_multiplier": "Load multiplier",
}
_LEGEND_ROWS, _MAX_LEGEND_ENTRIES = 20, 60
_DISTANCES_PT = (3, 8, 16, 28, 44, 64, 90)
_LEADER_FROM_PT = 8
_ANGLES = np.radians(np.arange(45, 405, 22.5))
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_MARKER_OUTLINE_PT = 2 * _DIRECTIONS[::2]
_SAMPLE_PX = 1.5
_CROSSING_WEIGHT = 100  # a leader through another label is worse than a label on a line
_COST_PER_COVERED_SAMPLE = 5  # against 1 for each point of distance
_MAX_LOAD_LABELS = 30
_ARROW = {"arrowstyle": "-|>", "linewidth": 1, "shrinkA": 0, "shrinkB": 0}

Spot = tuple[float, float]


class LabelPlacer:
    """Works in pixels, so the figure's layout must be final. It avoids what is drawn already."""

    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        self._ink: list[NDArray[np.float64]] = [np.empty((0, 2))]  # points along everything drawn
        legend = axes.get_legend()
        self._boxes: list[Bbox] = [legend.get_window_extent()] if legend else []
        self._px_per_pt = axes.figure.dpi / 72
        for line in axes.get_lines():
            self.avoid(line.get_xydata(), joined=line.get_linestyle() != "None")
        for bars in axes.findobj(LineCollection):
            for ends in bars.get_segments():
                self.avoid(ends)

    @property
    def ink(self) -> NDArray[np.float64]:
        return np.concatenate(self._ink)

    def avoid(self, points: ArrayLike, joined: bool = True) -> None:
        """Keep labels off these data points [N, 2], and off the line through them."""
        corners = self._axes.transData.transform(np.reshape(points, (-1, 2)))
        corners = corners[np.isfinite(corners).all(axis=1)]
        marker = _MARKER_OUTLINE_PT * self._px_per_pt
        self._ink.append((corners[:, None] + marker).reshape(-1, 2))
        for start, end in pairwise(corners) if joined else ():
            self._ink.append(np.linspace(start, end, int(math.dist(start, end) / _SAMPLE_PX)))

    def place(self, label: Annotation, optional: bool = False) -> None:
        """Move `label` to the best free spot. An optional one must be close and cover nothing."""
        size = np.array(label.get_window_extent().padded(self._px_per_pt).size)
        anchor = self._axes.transData.transform(label.xy)
        reach = size + _DISTANCES_PT[0 if optional else -1] * self._px_per_pt
        self._ink = [self.ink]
        nearby = self._ink[0][(np.abs(self._ink[0] - anchor) <= reach).all(axis=1)]
        best, least_cost = None, math.inf
        for distance, direction in product(_DISTANCES_PT[: 1 if optional else None], _DIRECTIONS):
            if distance >= least_cost:
                break
            clearance = direction / np.abs(direction).max() * size / 2
            centre = anchor + direction * distance * self._px_per_pt + clearance
            box = Bbox([centre - size / 2, centre + size / 2])
            covered = box.count_contains(nearby)
            if (optional and covered) or not self._is_free(box):
                continue
            leader = np.linspace(anchor, _leader_end(anchor, box), 50)
            covered += sum(other.count_contains(leader) for other in self._boxes) * _CROSSING_WEIGHT
            cost = distance + _COST_PER_COVERED_SAMPLE * covered
            if cost < least_cost and not (optional and covered):
                best, least_cost = (distance, centre, box), cost
        if best is None:
            label.remove()
            return
        distance, centre, box = best
        self._boxes.append(box)
        label.xyann = tuple((centre - anchor) / self._px_per_pt)
        if distance >= _LEADER_FROM_PT:
            ends = [anchor, _leader_end(anchor, box)]
            leader = self._axes.transData.inverted().transform(ends)
            colour, owners = label.get_color(), label.get_gid()
            self._axes.plot(*leader.T, color=colour, linewidth=0.5, zorder=5, gid=owners)
            self.avoid(leader)

    def _is_free(self, box: Bbox) -> bool:
        frame = self._axes.bbox
        inside = frame.contains(*box.min) and frame.contains(*box.max)
        return inside and not any(box.overlaps(other) for other in self._boxes)


def policy_styles(panel: Panel) -> Styles:
    """By label. The baseline is black and the featured policy stands out; the others stay thin."""
    solid = {"linestyle": "-", "markersize": 4.5, "zorder": 3}
    styles = {panel.baseline.variant.label: solid | {"color": INK, "marker": "s", "linewidth": 1.5}}
    if panel.featured:
        accent = {"color": ACCENT, "marker": "o", "linewidth": 2, "zorder": 4}
        styles[panel.featured.variant.label] = solid | accent
    oracles = (
        curve for curve in panel.curves if curve.sees_outcomes and curve is not panel.featured
    )
    for index, curve in enumerate(oracles):
        faint = {"color": MUTED, "linestyle": dashes(index + 2), "marker": "o", "markersize": 2.5}
        styles[curve.variant.label] = line_style(index) | faint
    labels = [curve.variant.label for curve in panel.curves]
    others = [label for label in labels if label not in styles]
    styles |= {label: line_style(index) for index, label in enumerate(others)}
    return {label: styles[label] for label in labels}


def legend_name(panel: Panel, curve: Curve) -> str:
    role = (
        " (baseline)"
        if curve is panel.baseline
        else " (sees outcomes)"
        if curve.sees_outcomes
        else ""
    )
    return curve.variant.label + role


def owners_id(panel: Panel, *curves: Curve) -> str:
    """The `gid` of whatever means nothing without these curves, which the page hides with them."""
    return OWNERS_PREFIX + "-".join(str(panel.curves.index(curve)) for curve in curves)


def plotted(curve: Curve) -> pd.DataFrame:
    """The rows that have a place in the plane of the frontier."""
    return curve.rows.dropna(subset=[SPEED, THROUGHPUT])


def draw_points(
    axes: Axes,
    rows: pd.DataFrame,
    x: str,
    y: str,
    joined: "pd.Series[bool]",
    style: Style,
    intervals: bool = True,
) -> None:
    """A line through the `joined` rows, and hollow markers for the others, all with 95% bars.

    Rows whose load is not served get only a cross.
    """
    xs, ys = rows[x].to_numpy(), rows[y].to_numpy()
    on_line, overloaded = joined.to_numpy(), ~is_steady(rows).to_numpy()
    axes.plot(xs[on_line], ys[on_line], **style)
    for chosen, look in (
        (~on_line & ~overloaded, {"markerfacecolor": axes.get_facecolor()}),
        (overloaded, {"marker": "x", "markersize": 1.35 * style["markersize"]}),
    ):
        if chosen.any():
            apart: Style = style | look | {"linestyle": "none", "label": None}
            axes.plot(xs[chosen], ys[chosen], **apart)
    steady = rows[~overloaded]
    xerr, yerr = (steady[f"{c}_ci95"].fillna(0) if f"{c}_ci95" in rows else None for c in (x, y))
    if intervals and any(widths is not None and widths.any() for widths in (xerr, yerr)):
        thin: Style = {"ecolor": style["color"], "elinewidth": 0.7, "capsize": 1.5}
        bars = axes.errorbar(steady[x], steady[y], yerr, xerr, "none", **thin)
        for part in bars.get_children():
            part.set(gid=style.get("gid"), zorder=style.get("zorder", 2) - 0.1)


def draw_best_fixed(axes: Axes, panel: Panel, x: str, y: str, width_pt: float) -> Style:
    """A band under the best fixed length at each load. Returns its style."""
    rows = best_rows(panel, panel.fixed)
    rows = rows[is_steady(rows)]
    style: Style = {"color": COLOURS[0], "alpha": 0.2, "linewidth": width_pt, "linestyle": "-"}
    axes.plot(*rows[[x, y]].to_numpy().T, zorder=1.6, gid=owners_id(panel, *panel.fixed), **style)
    return style


def marker_key(rows: pd.DataFrame, with_beaten: bool = True, is_brief: bool = False) -> list[str]:
    """A sentence for each special marker that these rows get."""
    beaten = "beaten" if is_brief else "beaten by another load of the same policy"
    causes = {"overloaded": rows["overloaded"], "mostly rejected": mostly_rejected(rows)}
    crossed = " or ".join(cause for cause, applies in causes.items() if applies.any())
    lines = {
        f"Hollow: {beaten}.": with_beaten and (~rows["on_frontier"] & is_steady(rows)).any(),
        f"Crosses: {crossed}.": crossed,
    }
    return [line for line, applies in lines.items() if applies]


def load_title(load_axis: str, of_sessions: bool) -> str:
    title = LOAD_TITLES[load_axis]
    return title.replace("requests", "sessions") if of_sessions else title


def load_ticks(axes: Axes, loads: "pd.Series[float]", load_axis: str) -> None:
    if loads.max() >= 16 * loads.min():
        doubling_x_axis(axes)
        return
    axes.xaxis.set_major_formatter(plain_numbers())
    if len(loads) <= 3:
        axes.set_xticks(loads)
    else:
        whole = load_axis == "concurrency"
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10], integer=whole))


def frame(figure: Figure, inputs: Inputs, styles: Styles, key: str, panels: int = 1) -> None:
    """The figure grows by what is added, so that long or many names take no room from the axes."""
    on_top = sorted(styles, key=lambda name: -styles[name].get("zorder", 0))[:_MAX_LEGEND_ENTRIES]
    named = {name: style for name, style in styles.items() if name in on_top}
    columns = math.ceil(len(named) / _LEGEND_ROWS)
    legend = add_legend(figure, named, loc="outside right center", ncols=columns, handlelength=2.8)
    choose_fonts(legend)
    legend_width, legend_height = (px / figure.dpi for px in legend.get_window_extent().size)
    figure.set_figwidth(figure.get_figwidth() + legend_width)

    lines = [*_origins(inputs), key]
    if panels > MAX_PANELS:
        lines.append(f"Only the first {MAX_PANELS} of {panels} panels are drawn.")
    if len(named) < len(styles):
        lines.append(f"The legend names {len(named)} of {len(styles)} policies.")
    texts = [add_title(figure, inputs.settings.title)] if inputs.settings.title else []
    texts.append(add_caption(figure, " ".join(lines)))
    heights = [text.get_window_extent().height / figure.dpi for text in texts]
    # The legend is centred on the figure, so it must clear the taller text at both ends.
    clear_of_texts = legend_height + 2 * max(heights) + 0.2
    figure.set_figheight(max(figure.get_figheight() + sum(heights), clear_of_texts))


def add_legend(owner: Figure | Axes, styles: Styles, width: int = 28, **options: Any) -> Legend:
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = owner.legend(handles, ["label"] * len(handles), **options)
    for text, name in zip(legend.get_texts(), styles, strict=True):
        # Given directly, a name that starts with `_` would be hidden.
        text.set(text=wrapped(name, width), parse_math=False)
    return legend


def gain_arrows(panel: Panel) -> list[tuple[Spot, Spot, str]]:
    """From the baseline's point at each SLA, one arrow up and one across, as in the paper."""
    arrows = []
    for gain in panel.featured.gains if panel.featured else ():
        x, y = gain.sla, gain.baseline_tok_s_per_gpu
        if not math.isnan(gain.throughput_gain):
            text = f"{percent(gain.throughput_gain)} throughput\nat {x:g} tok/s"
            arrows.append(((x, y), (x, y * (1 + gain.throughput_gain)), text))
        if not math.isnan(gain.speed_gain):
            text = f"{percent(gain.speed_gain)} speed"
            arrows.append(((x, y), (x * (1 + gain.speed_gain), y), text))
    return arrows


def mark_gains(
    axes: Axes,
    panel: Panel,
    load_font_pt: float | None = 7,
    gain_font_pt: float = 8.5,
    is_brief: bool = False,
) -> None:
    """With the featured policy's loads, given a font for them. The layout must be final."""
    placer, ink = LabelPlacer(axes), mpl.rcParams["text.color"]
    featured, arrows = panel.featured or panel.baseline, gain_arrows(panel)
    both = owners_id(panel, featured, panel.baseline)
    for start, end, _ in arrows:
        axes.annotate("", end, start, arrowprops=_ARROW | {"gid": both, "color": ink}, zorder=6)
        axes.plot(*start, "o", color=ink, markersize=3, zorder=7, gid=both)
        placer.avoid([start, end])
    for _, end, text in arrows:
        shown = text.split()[0] if is_brief else text
        placer.place(
            _label(axes, shown, end, size=gain_font_pt, weight="bold", color=ink, gid=both)
        )
    if load_font_pt is None:
        return

    loads = featured.frontier_rows[[panel.load_axis, SPEED, THROUGHPUT]].to_numpy()
    picks = np.linspace(0, len(loads) - 1, min(len(loads), _MAX_LOAD_LABELS)).round().astype(int)
    look = {"size": load_font_pt, "color": MUTED, "gid": owners_id(panel, featured)}
    for load, x, y in loads[picks]:
        placer.place(_label(axes, f"{load:g}", (x, y), **look), optional=True)


def _origins(inputs: Inputs) -> list[str]:
    lines = ["Simulated."]
    for file in inputs.files.values():
        origin = file.content.provenance
        facts = ", ".join(filter(None, [origin.kind, origin.model]))
        if isinstance(file.content, LogFile):
            facts = f"{len(file.content.log):,} requests"
        lines.append(f"{file.kind.capitalize()}: {file.name} ({facts}).")
    return lines


def _leader_end(anchor: NDArray[np.float64], box: Bbox) -> NDArray[np.float64]:
    """On the side that faces the anchor. A line to a corner would seem to pass the text by."""
    if box.containsx(anchor[0]):
        return np.clip(anchor, box.min, box.max)
    return np.array([np.clip(anchor[0], box.x0, box.x1), (box.y0 + box.y1) / 2])


def _label(axes: Axes, text: str, at: Spot, **look: Any) -> Annotation:
    centred: Style = {"textcoords": "offset points", "ha": "center", "va": "center", "zorder": 8}
    return axes.annotate(text, at, (0, 0), **centred, **look)
