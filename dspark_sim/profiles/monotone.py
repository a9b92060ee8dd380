"""Fitting monotone curves to step times, for the least relative error."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import nnls

from dspark_sim.profiles.costs import Floats

_SMOOTHING = 1e-3  # only enough to choose among fits that are equally good


class Errors(NamedTuple):
    """Sizes of relative errors."""

    steps: int
    median: float
    p90: float
    worst: float

    @classmethod
    def between(cls, predicted: ArrayLike, actual: ArrayLike) -> "Errors":
        errors = np.abs(np.divide(predicted, actual) - 1)
        return cls(errors.size, *np.quantile(errors, [0.5, 0.9, 1]).round(4).tolist())


class Axis(NamedTuple):
    """A curve to find: where it may bend, and where each timed step lies on it."""

    knots: Sequence[int]
    at: ArrayLike


def fit_monotone(
    ms: Floats, axes: Sequence[Axis], linear: Sequence[ArrayLike] = ()
) -> tuple[list[Floats], Floats]:
    """Write `ms` as a sum of monotone curves and of `linear` terms, none of them negative.

    Returns each curve at its knots, and the linear terms' factors. The first curve holds the
    constant, and the others start at 0.
    """
    ramps = [_ramps(axis) for axis in axes]
    terms = np.column_stack([np.ones(len(ms)), *ramps, *linear]) / ms[:, None]
    ends = np.cumsum([1, *(ramp.shape[1] for ramp in ramps)])
    bends = [
        _bends(axis.knots, start, terms.shape[1]) for axis, start in zip(axes, ends, strict=False)
    ]
    system = np.vstack([terms, np.vstack(bends) * _SMOOTHING / np.median(ms)])
    scale = np.maximum(np.linalg.norm(system, axis=0), 1e-300)
    wanted = (np.arange(len(system)) < len(ms)).astype(float)
    solution = nnls(system / scale, wanted, maxiter=100 * len(scale))[0] / scale
    constant, *rises, factors = np.split(solution, ends)
    curves = [np.cumsum([0, *rise]) for rise in rises]
    return [curves[0] + constant, *curves[1:]], factors


def _ramps(axis: Axis) -> Floats:
    """A column for each segment: how much of it lies below the step."""
    below = np.subtract.outer(np.asarray(axis.at, dtype=float), axis.knots[:-1])
    return np.asarray(np.clip(below / np.diff(axis.knots), 0, 1))


def _bends(knots: Sequence[int], first_column: int, columns: int) -> Floats:
    """A row for each inner knot: the change of slope there, over the shorter segment."""
    widths = np.diff(knots)
    slopes = np.eye(len(widths), columns, first_column) / widths[:, None]
    return np.asarray(np.diff(slopes, axis=0) * np.minimum(widths[:-1], widths[1:])[:, None])
