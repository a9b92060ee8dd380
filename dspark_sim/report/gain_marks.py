"""The arrows and small numbers on a frontier."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation

from dspark_sim.experiment.results.answer import percent
from dspark_sim.experiment.results.comparison import Panel
from dspark_sim.report.curves import PER_GPU, SPEED, owners_id
from dspark_sim.report.labels import LabelPlacer
from dspark_sim.report.style import INK, MUTED, Style

_MOST_LOAD_LABELS = 30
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
    picks = np.linspace(0, len(loads) - 1, min(len(loads), _MOST_LOAD_LABELS)).round().astype(int)
    look = {"size": load_font_pt, "color": MUTED, "gid": owners_id(panel, featured)}
    for load, x, y in loads[picks]:
        placer.place(_label(axes, f"{load:g}", (x, y), **look), optional=True)


def _label(axes: Axes, text: str, at: Spot, **look: Any) -> Annotation:
    centred: Style = {"textcoords": "offset points", "ha": "center", "va": "center", "zorder": 8}
    return axes.annotate(text, at, (0, 0), **centred, **look)
