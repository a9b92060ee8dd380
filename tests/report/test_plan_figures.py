"""The labels of a plan's figure, against the boxes in which they are drawn."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from dspark_sim.report.plan_figures import _label_plans


def verdict(gpus):
    chosen = SimpleNamespace(attainment=np.full((3, 1), 0.96))
    return SimpleNamespace(chosen=chosen, case=SimpleNamespace(sought=lambda _: gpus))


@pytest.mark.parametrize(
    ("scale", "fleets", "labels"),
    [
        ("linear", [50, 24, 23, 23], ["23 / 24", "50"]),
        ("linear", [5, 6, 10], ["5", "6", "10"]),
        ("log", [2, 4, 1000, 1100], ["2", "4", "1,000 / 1,100"]),
    ],
)
def test_plans_share_a_label_only_where_two_would_touch(scale, fleets, labels):
    figure = Figure(figsize=(4.6, 3))
    axes = figure.subplots()
    axes.plot(fleets, [0.96] * len(fleets))
    axes.set_xscale(scale)
    _label_plans(axes, [verdict(gpus) for gpus in fleets], 0)
    figure.draw_without_rendering()
    assert [text.get_text() for text in axes.texts] == labels
    boxes = [text.get_window_extent() for text in axes.texts]
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
