"""Calibration with an offset beside each temperature."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from pytest import approx
from scipy.special import expit, logit

from dspark_sim.policies.dspark import Dspark
from dspark_sim.traces.calibration import held_out_errors, rescaled_to, with_temperatures
from dspark_sim.traces.files import read_trace, write_trace
from tests.builders import random_trace


def biased(rows=400):
    """Its log-odds are those of a calibrated trace, less 1 and then doubled."""
    true = random_trace(rows, gamma=2, dense=False)
    return replace(true, confidence=expit(2 * (logit(true.confidence) - 1)))


def test_a_known_bias_is_found_and_sts_is_written_without_it(cli):
    write_trace(trace := biased(20_000), Path("t.parquet"))
    alone = cli("trace", "calibrate", "t.parquet", "--sts-out", "alone.json")
    assert "Add --offsets" in alone.out
    options = ("--offsets", "--out", "c.parquet", "--sts-out", "sts.json")
    result = cli("trace", "calibrate", "t.parquet", *options)
    calibrated = read_trace(Path("c.parquet"))
    assert calibrated.temperatures == approx([2, 2], rel=0.05)
    assert calibrated.offsets == approx([1, 1], abs=0.05)
    assert max(held_out_errors(trace, with_offsets=True)) < 0.02 < 0.1 < min(held_out_errors(trace))
    written, best = (json.loads(Path(name).read_text()) for name in ("sts.json", "alone.json"))
    assert "cannot carry offsets" in result.err and written["temperatures"] == best["temperatures"]
    assert cli("trace", "calibrate", "t.parquet", "--offsets", "--sts-in", "sts.json").status == 2


def test_raw_undoes_any_number_of_calibrations():
    raw = biased()
    once = with_temperatures(raw, [2, 3], [1, -0.5])
    twice = with_temperatures(with_temperatures(once, [0.5, 1.5]), [1.2, 0.8], [0.3, 0.2])
    for trace in (once, twice):
        seen = Dspark(2, confidences="raw").view_of(trace)
        np.testing.assert_allclose(seen.confidence, raw.confidence, atol=1e-5)
    replaced = rescaled_to(twice, [2, 2])
    assert replaced.offsets is None
    np.testing.assert_allclose(replaced.confidence, expit(logit(raw.confidence) / 2), atol=1e-4)
