"""What a validation case returns, and the pieces that the cases share."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dspark_sim.metrics.summary import Metrics
from dspark_sim.studies.fit.runs import Run
from dspark_sim.workloads.lengths import Length
from dspark_sim.workloads.traffic import Workload, request_counts

PUBLISHED = Path(__file__).with_name("published")


class Point(NamedTuple):
    series: str
    concurrency: float
    metric: str  # a column of `summary.csv`
    predicted: float
    measured: float
    was_fitted: bool = False

    @property
    def error(self) -> float:
        return self.predicted / self.measured - 1


class ErrorFigure(NamedTuple):
    """One statistic of a case's errors, such as their median, and the most that it should be."""

    what: str
    error: float
    aim: float | None = None
    unit: str = "%"  # of the measured value; or "points" of a gain, or "tokens"

    @property
    def verdict(self) -> str:
        return "" if self.aim is None else "met" if abs(self.error) <= self.aim else "MISSED"

    @property
    def aim_text(self) -> str:
        return "" if self.aim is None else self.text(self.aim).lstrip("+")

    def text(self, value: float) -> str:
        if self.unit == "tokens":
            return f"{value:.2f} tokens"
        return f"{value:.1%}" if self.unit == "%" else f"{value * 100:+.1f} points"


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    fitted: str
    assumed: str
    points: list[Point]
    errors: list[ErrorFigure]
    notes: list[str]


def published(name: str) -> pd.DataFrame:
    return pd.read_csv(PUBLISHED / f"{name}.csv")


def points_of(series: str, run: Run, predicted: Metrics, was_fitted: bool) -> Iterator[Point]:
    for metric, measured in run.measured.items():
        concurrency = run.workload.concurrency or math.nan
        yield Point(series, concurrency, metric, predicted[metric], measured, was_fitted)


def error_size(points: Iterable[Point], metric: str, percentile: float) -> float:
    sizes = [abs(point.error) for point in points if point.metric == metric]
    return float(np.percentile(sizes, percentile))


def steady_loop(concurrency: int, input_tokens: Length, output_tokens: Length) -> Workload:
    counts = request_counts(concurrency, output_tokens, True, max(400, 5 * concurrency), True)
    return Workload(concurrency, None, input_tokens, output_tokens, *counts)
