"""Placing labels where they cover no other label, and as little of the lines as can be."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.transforms import Bbox
from numpy.typing import ArrayLike

_DISTANCES_PT = (3, 8, 16, 28, 44, 64, 90)
_LEADER_FROM_PT = 16
_DIRECTIONS = 12
_SAMPLE_PX = 1.5
_COST_PER_COVERED_SAMPLE = 5  # against 1 for each point of distance


class LabelPlacer:
    """Works in pixels, so the figure's layout must be final."""

    def __init__(self, axes: Axes) -> None:
        self._axes = axes
        self._ink = np.empty((0, 2))
        self._boxes: list[Bbox] = []
        self._px_per_pt = axes.figure.dpi / 72

    def avoid(self, x: ArrayLike, y: ArrayLike) -> None:
        """Keep labels off the line through these data points."""
        corners = self._axes.transData.transform(np.column_stack([x, y]))
        corners = corners[np.isfinite(corners).all(axis=1)]
        pieces = [self._ink, corners]
        for start, end in zip(corners, corners[1:], strict=False):  # noqa: RUF007
            pieces.append(np.linspace(start, end, min(2000, int(math.dist(start, end) / _SAMPLE_PX))))
        self._ink = np.concatenate(pieces)

    def place(self, label: Annotation, optional: bool = False) -> None:
        """Move `label` to a free spot near its point. An optional one is dropped if none is near."""
        size = label.get_window_extent().padded(1.5 * self._px_per_pt).size
        anchor = self._axes.transData.transform(label.xy)
        best: tuple[float, float, Bbox] | None = None
        for distance in _DISTANCES_PT[: 2 if optional else None]:
            for angle in math.pi / 4 + np.arange(_DIRECTIONS) * 2 * math.pi / _DIRECTIONS:
                direction = np.array([math.cos(angle), math.sin(angle)])
                clearance = direction / np.abs(direction).max() * size / 2
                corner = anchor + direction * distance * self._px_per_pt + clearance - size / 2
                box = Bbox.from_bounds(*corner, *size)
                covered = box.count_contains(self._ink)
                cost = distance + _COST_PER_COVERED_SAMPLE * covered
                if self._is_free(box) and not (optional and covered) and (not best or cost < best[0]):
                    best = (cost, distance, box)
        if best is None:
            label.remove()
            return
        _, chosen_distance, box = best
        self._boxes.append(box)
        centre = box.get_points().mean(axis=0)
        label.xyann = tuple((centre - anchor) / self._px_per_pt)
        if chosen_distance >= _LEADER_FROM_PT:
            edge = np.clip(anchor, box.min, box.max)
            x, y = self._axes.transData.inverted().transform([anchor, edge]).T
            self._axes.plot(x, y, color=label.get_color(), linewidth=0.5, zorder=5)
            self.avoid(x, y)

    def _is_free(self, box: Bbox) -> bool:
        frame = self._axes.bbox
        inside = frame.contains(*box.min) and frame.contains(*box.max)
        return inside and not any(box.overlaps(other) for other in self._boxes)
