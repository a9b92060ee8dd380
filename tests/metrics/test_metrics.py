import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from dspark_sim.metrics.frontier import Frontier, default_slas, gain_at, undominated
from dspark_sim.metrics.intervals import ci95
from dspark_sim.workloads.lengths import Choice, Exponential, LogNormal, Uniform, lengths_at


def frontier(speeds, throughputs, scale_by_repeat=(1,)):
    tpot_ms = np.outer(1000 / np.array(speeds), np.ones(len(scale_by_repeat)))
    return Frontier(tpot_ms, np.outer(throughputs, scale_by_repeat))


def test_interval_is_students():
    values = [3.0, 4.5, 2.0, 8.0]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert ci95(values) == approx((high - low) / 2)
    assert math.isnan(ci95([1.0]))


def test_gains_are_read_between_points_and_never_beyond():
    baseline, policy = frontier([100, 50], [1000, 3000]), frontier([200, 60], [1000, 3800])
    gain = gain_at(75, policy, baseline)
    assert gain.throughput_gain == approx(3500 / 2000 - 1)
    assert gain.speed_gain == approx(150 / 75 - 1)
    too_slow = gain_at(55, policy, baseline)
    assert math.isnan(too_slow.throughput_gain) and too_slow.speed_gain == approx(110 / 55 - 1)
    too_fast = gain_at(150, policy, baseline)
    assert math.isnan(too_fast.throughput_gain) and math.isnan(too_fast.speed_gain)
    assert default_slas(baseline) == [63, 79]


def test_noise_that_both_policies_share_cancels():
    noise = (0.9, 1.0, 1.1)
    policy, baseline = (frontier([100, 50], [t, 3 * t], noise) for t in (1200, 1000))
    gain = gain_at(75, policy, baseline)
    assert (gain.throughput_gain, gain.throughput_gain_ci95) == approx((0.2, 0))


def test_undominated():
    speed = np.array([9, 5, 4, 5, 20, np.nan])
    throughput = np.array([1, 6, 5, 2, 20, 30])
    eligible = np.array([True, True, True, True, False, True])
    assert np.flatnonzero(undominated(speed, throughput, eligible)).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("length", "mean", "std"),
    [
        (Uniform(type="uniform", min=1, max=6), 3.5, math.sqrt(35 / 12)),
        (LogNormal(type="lognormal", mean=500, std=300), 500, 300),
        (Exponential(type="exponential", mean=200), 200, 200),
        (Choice(type="choice", values=[10, 20], weights=[4, 1]), 12, 4),
    ],
)
def test_length_distributions_have_their_moments(length, mean, std):
    lengths = lengths_at(length, np.arange(100_000) / 100_000)
    assert (lengths.mean(), lengths.std()) == approx((mean, std), rel=0.005)
    assert lengths.min() >= 1
