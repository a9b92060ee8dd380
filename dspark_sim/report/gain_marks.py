"""The arrows and small numbers on a frontier."""

import math
from itertools import pairwise, product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike, NDArray

from dspark_sim.experiment.answer import percent
from dspark_sim.experiment.comparison import Panel
from dspark_sim.report.curves import PER_GPU, SPEED, owners_id
from dspark_sim.report.style import INK, MUTED, Style

_DISTANCES_PT = (3, 8, 16, 28, 44, 64, 90)
_LEADER_FROM_PT = 8
_ANGLES = np.radians(np.arange(45, 405, 22.5))
_DIRECTIONS = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
_MARKER_OUTLINE_PT = 2 * _DIRECTIONS[::2]
_SAMPLE_PX = 1.5
_CROSSING_WEIGHT = 100  # a leader through another label is worse than a label on a line
_COST_PER_COVERED_SAMPLE = 5  # against 1 for each point of distance


class LabelPlacer:
    """Works in pixels, so the figure's layout must be final."""

    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        self._ink: list[NDArray[np.float64]] = []  # points along everything drawn
        self._boxes: list[Bbox] = []
        self._px_per_pt = axes.figure.dpi / 72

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
        self._ink = [np.concatenate(self._ink)]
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


def _leader_end(anchor: NDArray[np.float64], box: Bbox) -> NDArray[np.float64]:
    """On the side that faces the anchor. A line to a corner would seem to pass the text by."""
    if box.containsx(anchor[0]):
        return np.clip(anchor, box.min, box.max)
    return np.array([np.clip(anchor[0], box.x0, box.x1), (box.y0 + box.y1) / 2])


_MAX_LOAD_LABELS = 30
_ARROW = {"arrowstyle": "-|>", "color": INK, "linewidth": 1, "shrinkA": 0, "shrinkB": 0}

Spot = tuple[float, float]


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


def mark_gains(axes: Axes, panel: Panel, load_axis: str, load_font_pt: float = 7) -> None:
    """The figure's layout must be final."""
    placer = LabelPlacer(axes)
    for line in axes.get_lines():
        placer.avoid(line.get_xydata(), joined=line.get_linestyle() != "None")
    for bars in axes.findobj(LineCollection):
        for ends in bars.get_segments():
            placer.avoid(ends)

    featured, arrows = panel.featured or panel.baseline, gain_arrows(panel)
    both = owners_id(panel, featured, panel.baseline)
    for start, end, _ in arrows:
        axes.annotate("", end, start, arrowprops=_ARROW | {"gid": both}, zorder=6)
        axes.plot(*start, "o", color=INK, markersize=3, zorder=7, gid=both)
        placer.avoid([start, end])
    for _, end, text in arrows:
        placer.place(_label(axes, text, end, size=8.5, weight="bold", color=INK, gid=both))

    loads = featured.frontier_rows[[load_axis, SPEED, PER_GPU]].to_numpy()
    picks = np.linspace(0, len(loads) - 1, min(len(loads), _MAX_LOAD_LABELS)).round().astype(int)
    look = {"size": load_font_pt, "color": MUTED, "gid": owners_id(panel, featured)}
    for load, x, y in loads[picks]:
        placer.place(_label(axes, f"{load:g}", (x, y), **look), optional=True)


def _label(axes: Axes, text: str, at: Spot, **look: Any) -> Annotation:
    centred: Style = {"textcoords": "offset points", "ha": "center", "va": "center", "zorder": 8}
    return axes.annotate(text, at, (0, 0), **centred, **look)
