"""Running points on chosen random numbers, and comparing them repeat by repeat."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspark_sim.experiment.execution import Progress, Runner
from dspark_sim.experiment.jobs import Failure, JobResult
from dspark_sim.experiment.results import run_repeats
from dspark_sim.experiment.settings import Experiment
from dspark_sim.experiment.sweep import Point
from dspark_sim.metrics.summary import Metrics, ci95

THROUGHPUT, SPEED, ATTAINMENT = "output_tok_s_per_gpu", "user_tok_s", "slo_attainment"
METRIC_NAMES = {THROUGHPUT: "throughput", SPEED: "speed per user", ATTAINMENT: "SLO attainment"}


class Change(NamedTuple):
    mean: float
    ci95: float  # NaN from one pair

    def describe(self, unit: str = "%") -> str:
        interval = "" if math.isnan(self.ci95) else f" ± {100 * self.ci95:.1f}"
        return "undefined" if math.isnan(self.mean) else f"{100 * self.mean:+.1f}{interval}{unit}"


def run_points(
    points: Sequence[Point], settings: Experiment, runner: Runner, on_progress: Progress | None
) -> list[list[JobResult] | Failure]:
    """Each point's repeats, or the first of them that failed."""
    return [
        next((result for result in own if isinstance(result, Failure)), None)
        or [result for result in own if isinstance(result, JobResult)]
        for own in run_repeats(points, settings, runner, on_progress)
    ]


def by_repeat(repeats: Sequence[Metrics], metric: str) -> list[float]:
    if metric == SPEED:
        return [1000 / (metrics["mean_tpot_ms"] or math.nan) for metrics in repeats]
    return [metrics[metric] for metrics in repeats]


def paired_change(before: Sequence[float], after: Sequence[float], relative: bool = True) -> Change:
    """Over the repeats that both define. A relative change is a share of the mean before."""
    pairs = np.array([before, after], dtype=np.float64)
    old, new = pairs[:, ~np.isnan(pairs).any(axis=0)]
    if not len(old):
        return Change(math.nan, math.nan)
    scale = float(old.mean()) if relative else 1.0
    if not scale:
        return Change(math.inf if new.any() else 0.0, 0.0)
    return Change(float((new - old).mean()) / scale, ci95((new - old) / scale))
