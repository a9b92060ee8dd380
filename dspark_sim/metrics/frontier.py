"""Pareto frontiers of speed per user against throughput, and the gains between two of them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dspark_sim.metrics.intervals import Floats, ci95


@dataclass(frozen=True)
class Frontier:
    """Joined by straight lines, and undefined (NaN) beyond its ends."""

    tpot_ms: Floats  # [points, repeats]
    throughput: Floats  # [points, repeats]

    @cached_property
    def mean_speed(self) -> Floats:
        return np.asarray(1000 / self.tpot_ms.mean(axis=1))

    @cached_property
    def mean_throughput(self) -> Floats:
        return np.asarray(self.throughput.mean(axis=1))

    def throughput_at(self, speed: float) -> float:
        return _read(self.mean_speed, self.mean_throughput, speed)

    def speed_at(self, throughput: float) -> float:
        return _read(self.mean_throughput, self.mean_speed, throughput)

    def repeats(self) -> list["Frontier"]:
        pairs = zip(self.tpot_ms.T, self.throughput.T, strict=True)
        return [Frontier(tpot_ms[:, None], throughput[:, None]) for tpot_ms, throughput in pairs]


@dataclass(frozen=True)
class Gain:
    sla: float
    throughput_gain: float
    speed_gain: float
    throughput_gain_ci95: float
    speed_gain_ci95: float
    baseline_tok_s_per_gpu: float


def undominated(
    speed: Floats, throughput: Floats, eligible: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The eligible points that no other eligible point beats on one axis and matches on both."""
    eligible = eligible & np.isfinite(speed) & np.isfinite(throughput)
    points = np.stack([speed, throughput], axis=1)
    rivals = points[eligible, None]
    # Rounding error must not decide between equals.
    equal = np.isclose(rivals, points, rtol=1e-9, atol=0)
    beaten = ((rivals > points) | equal).all(axis=2) & ~equal.all(axis=2)
    return np.asarray(eligible & ~beaten.any(axis=0))


def gain_at(sla: float, policy: Frontier, baseline: Frontier) -> Gain:
    """The intervals are paired: both policies served the same requests in each repeat."""
    paired = [_gains(sla, *pair) for pair in zip(policy.repeats(), baseline.repeats(), strict=True)]
    gains = _gains(sla, policy, baseline)
    throughput_ci95, speed_ci95 = (ci95(column) for column in zip(*paired, strict=True))
    return Gain(sla, *gains, throughput_ci95, speed_ci95, baseline.throughput_at(sla))


def default_slas(baseline: Frontier) -> list[float]:
    """Round speeds about one and two thirds along the baseline's range, on a log scale."""
    if not len(baseline.mean_speed):
        return []
    slowest, fastest = baseline.mean_speed.min(), baseline.mean_speed.max()
    slas = set()
    for speed in np.geomspace(slowest, fastest, 4)[1:3]:
        roundings = (float(f"{speed:.{digits}g}") for digits in range(2, 7))
        slas.add(next((sla for sla in roundings if slowest <= sla <= fastest), float(slowest)))
    return sorted(slas)


def _gains(sla: float, policy: Frontier, baseline: Frontier) -> tuple[float, float]:
    throughput = baseline.throughput_at(sla)
    if not throughput > 0:
        return math.nan, math.nan
    return (
        round(policy.throughput_at(sla) / throughput - 1, 12) + 0.0,  # + 0.0 turns -0.0 into 0.0
        round(policy.speed_at(throughput) / sla - 1, 12) + 0.0,
    )


def _read(x: Floats, y: Floats, at: float) -> float:
    if not len(x):
        return math.nan
    order = np.argsort(x)
    return float(np.interp(at, x[order], y[order], left=math.nan, right=math.nan))
