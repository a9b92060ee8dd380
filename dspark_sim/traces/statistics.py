"""Acceptance and calibration of a trace, over the anchors visited when all drafts are verified."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dspark_sim.traces.trace import Trace

CALIBRATION_BINS = 15  # equal widths, as in SGLang's fit

Floats = NDArray[np.float64]
Outcomes = NDArray[Any]  # true or false, or the chance of true where it is not known


@dataclass(frozen=True)
class Acceptance:
    """Lists run over draft positions. None stands for a value that the rows leave undefined."""

    anchors: int
    accept_len: float
    survival: list[float]
    conditional: list[float | None]
    auc: list[float | None]
    ece: list[float | None]


def acceptance(trace: Trace, rows: NDArray[np.int64]) -> Acceptance:
    survived = trace.outcomes(rows)
    survival = survived.mean(axis=0).tolist()
    auc: list[float | None] = [None] * trace.gamma
    ece: list[float | None] = [None] * trace.gamma
    if trace.confidence is not None:
        pairs = list(zip(predicted_survival(trace.confidence[rows]).T, survived.T, strict=True))
        auc = [area_under_curve(*pair) for pair in pairs]
        ece = [calibration_error(*pair) for pair in pairs]
    reached = zip(survival, [1.0, *survival], strict=False)
    conditional = [now / before if before else None for now, before in reached]
    return Acceptance(len(rows), 1 + sum(survival), survival, conditional, auc, ece)


def acceptance_by_domain(trace: Trace, rows: NDArray[np.int64]) -> dict[str, Acceptance]:
    return {name: acceptance(trace, own) for name, own in trace.by_domain(rows).items()}


def predicted_survival(confidence: NDArray[np.floating]) -> Floats:
    return np.cumprod(confidence, axis=1, dtype=np.float64)


def area_under_curve(predicted: Floats, observed: Outcomes) -> float | None:
    """The chance that a survivor was ranked above a failure, ties counting half."""
    hits = float(observed.sum())
    misses = len(observed) - hits
    if not (hits and misses):
        return None
    ranks = pd.Series(predicted).rank().to_numpy()
    return float(((ranks - 0.5) @ observed / hits - hits / 2) / misses)


def reliability(predicted: Floats, observed: Outcomes) -> tuple[Floats, Floats, Floats]:
    """Per non-empty bin of predictions: its count, mean prediction and observed rate."""
    bins = np.minimum((predicted * CALIBRATION_BINS).astype(np.int64), CALIBRATION_BINS - 1)
    counts = np.bincount(bins).astype(np.float64)
    filled = counts > 0
    return (
        counts[filled],
        np.bincount(bins, predicted)[filled] / counts[filled],
        np.bincount(bins, observed)[filled] / counts[filled],
    )


def calibration_error(predicted: Floats, observed: Outcomes) -> float:
    counts, mean_predicted, observed_rate = reliability(predicted, observed)
    return float(np.average(np.abs(mean_predicted - observed_rate), weights=counts))


@lru_cache(maxsize=64)
def accept_len(trace: Trace, k: int) -> float:
    """Tokens that a round emits when k drafts are verified."""
    return 1 + float(np.minimum(trace.replayed[trace.visited_rows()], k).mean()) if k else 1.0
