"""Student's interval for a mean over repeats, and for the paired change between two runs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Change(NamedTuple):
    """A mean difference, and half the width of its 95% interval."""

    mean: float
    ci95: float  # NaN from one pair

    def describe(self, unit: str = "%") -> str:
        interval = "" if math.isnan(self.ci95) else f" ± {100 * self.ci95:.1f}"
        return "undefined" if math.isnan(self.mean) else f"{100 * self.mean:+.1f}{interval}{unit}"


def half_width(values: Sequence[float] | Floats, quantile: float) -> Floats:
    """From the mean over the first axis to this quantile of Student's t. NaN from one repeat."""
    repeats = np.asarray(values)
    if len(repeats) < 2:
        return np.full(repeats.shape[1:], math.nan)
    from scipy.special import stdtrit  # slow to load

    spread = np.std(repeats - repeats[0], axis=0, ddof=1)  # exactly 0 for equal values
    return np.asarray(stdtrit(len(repeats) - 1, quantile) * spread / math.sqrt(len(repeats)))


def ci95(values: Sequence[float] | Floats) -> float:
    """Half the width of the two-sided 95% interval for the mean."""
    return float(half_width(values, 0.975))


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
