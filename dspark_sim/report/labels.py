"""Placing labels where they cover no other label, and as little of the lines as can be."""

import math
from itertools import pairwise, product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike, NDArray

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
