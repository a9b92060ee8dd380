"""Non-negative, robust least squares through a simulator that is slow and slightly noisy.

A run's times are close to linear in the costs. So one finite-difference Jacobian serves for
several steps, and for questions that would otherwise need a new fit each.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linprog, nnls

Floats = NDArray[np.float64]
Errors = Callable[[Floats], Floats]  # from parameters to weighted relative errors

_PROBE = 0.05  # large, to rise above the noise of requests that change places
_ROBUST_ERROR = 0.02  # larger errors count about linearly, so one odd run cannot steer the fit
_RIDGE = 0.01  # shares a cost evenly between terms that the runs cannot tell apart
_REWEIGHTINGS = 8


@dataclass(frozen=True)
class Linearised:
    """Errors near `point`. A parameter is scaled so that 1 would be a large value for it."""

    point: Floats
    errors: Floats
    jacobian: Floats  # [errors, parameters]

    @property
    def loss(self) -> float:
        robust = 2 * _ROBUST_ERROR * (np.hypot(self.errors, _ROBUST_ERROR) - _ROBUST_ERROR)
        return float(robust.sum() + np.square(_RIDGE * self.point).sum())

    def moved_to(self, point: Floats) -> "Linearised":
        return replace(self, point=point, errors=self.errors + self.jacobian @ (point - self.point))

    def without(self, index: int, tied_to: int | None = None) -> "Linearised":
        """With one parameter held at 0, or held equal to another."""
        point, jacobian = self.point.copy(), self.jacobian.copy()
        point[index] = 0 if tied_to is None else point[tied_to]
        if tied_to is not None:
            jacobian[:, tied_to] += jacobian[:, index]
        errors = self.moved_to(point).errors
        return Linearised(np.delete(point, index), errors, np.delete(jacobian, index, axis=1))

    def solved(self, rows: NDArray[np.bool_] | None = None) -> "Linearised":
        """At the best point for `rows`, or for all of them."""
        used = np.ones(len(self.errors)) if rows is None else rows
        wanted, ridge = self.jacobian @ self.point - self.errors, _RIDGE * np.eye(len(self.point))
        best = replace(self, errors=np.zeros_like(self.errors))
        for _ in range(_REWEIGHTINGS):
            weights = used * np.sqrt(_ROBUST_ERROR / np.hypot(best.errors, _ROBUST_ERROR))
            matrix = np.vstack([self.jacobian * weights[:, None], ridge])
            best = self.moved_to(nnls(matrix, np.pad(wanted * weights, (0, len(ridge))))[0])
        return best

    def allowed_ranges(self, tolerance: float) -> Floats:
        """[parameters, 2]: how far each can go, the others making up for it, before any error
        moves by `tolerance`."""
        both_ways = np.vstack([self.jacobian, -self.jacobian])
        limits = both_ways @ self.point + tolerance
        ranges = np.empty((len(self.point), 2))
        for index, own in enumerate(np.eye(len(self.point))):
            low, high = (linprog(sign * own, both_ways, limits).x for sign in (1, -1))
            ranges[index] = (
                0 if low is None else low[index],
                np.inf if high is None else high[index],
            )
        return ranges


def linearise(errors_at: Errors, point: Floats) -> Linearised:
    errors = errors_at(point)
    columns = [(errors_at(point + _PROBE * own) - errors) / _PROBE for own in np.eye(len(point))]
    return Linearised(point, errors, np.stack(columns, axis=1))


def descend(errors_at: Errors, start: Linearised, trials: int) -> Linearised:
    """Step towards the linear model's best point, keeping what the simulator confirms."""
    best, reach = start, 1.0
    for _ in range(trials):
        point = best.point + reach * (best.solved().point - best.point)
        trial = replace(best, point=point, errors=errors_at(point))
        best, reach = (trial, 1.0) if trial.loss < best.loss else (best, reach / 3)
    return best
