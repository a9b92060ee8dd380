"""Censored rounds: estimates against arithmetic, and against the rounds before they were cut."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from pytest import approx

from dspark_sim import InputError
from dspark_sim.traces.calibration import fit_temperatures, scale
from dspark_sim.traces.files import read_trace, write_trace
from dspark_sim.traces.statistics import acceptance, predicted_survival
from dspark_sim.traces.trimming import looks_trimmed
from tests.builders import random_trace, simulate

WHOLE = random_trace(rows=40_000, responses=400, dense=False)
ROWS = np.arange(40_000)
BY_CONFIDENCE = (predicted_survival(WHOLE.confidence) >= 0.3).sum(axis=1)
AT_RANDOM = np.random.default_rng(2).integers(0, 5, len(ROWS))


def cut(trace, verified):
    censored = (trace.accepted >= verified) & (verified < trace.gamma)
    accepted = np.minimum(trace.accepted, verified).astype(np.int8)
    return replace(trace, accepted=accepted, censored=censored)


def read(*lines):
    Path("t.csv").write_text("\n".join(lines))
    return read_trace(Path("t.csv"))


def test_kaplan_meier_by_hand():
    """Draft 1 passes 4 of 5 tests, draft 2 passes 2 of 3, and draft 3 passes 1 of 2."""
    rounds = [(0, 3), (1, 1), (1, 3), (2, 3), (3, 3), (0, 0)]
    trace = read(
        "request,round,accepted,verified", *(f"a,{n},{a},{v}" for n, (a, v) in enumerate(rounds))
    )
    assert trace.censored.tolist() == [False, True, False, False, False, True]
    assert acceptance(trace, np.arange(6)).conditional == approx([4 / 5, 2 / 3, 1 / 2])


def test_each_domain_has_its_own_rates():
    rows = ["a,0,x,1,0", "a,1,x,0,1", "b,0,y,0,0", "b,1,y,0,1"]
    trace = read("request,round,domain,accepted,censored", *rows)
    assert trace.replayed.tolist() == [1, 1, 0, 0]


@pytest.mark.parametrize(("verified", "confidences"), [(AT_RANDOM, False), (BY_CONFIDENCE, True)])
def test_statistics_and_replay_recover_the_uncut_rounds(verified, confidences):
    truth, trace = acceptance(WHOLE, ROWS), cut(WHOLE, verified)
    trace = trace if confidences else replace(trace, confidence=None)
    assert trace.accepted.mean() < WHOLE.accepted.mean() - 0.2
    estimate = acceptance(trace, ROWS)
    assert estimate.survival == approx(truth.survival, abs=0.01)
    if confidences:
        assert estimate.auc == approx(truth.auc, abs=0.015) and max(estimate.ece) < 0.015

    workload = {"concurrency": 8, "requests": 200, "input_tokens": 1, "output_tokens": 10_000}
    results = simulate(trace=trace, policies=[{"type": "fixed", "k": [1, 4]}], workload=workload)
    lengths = [1 + truth.survival[0], truth.accept_len]
    assert results.summary.accept_len.tolist() == approx(lengths, abs=0.03)
    assert any("rounds are censored" in text for text in results.warnings)


def test_without_confidences_informative_censoring_is_too_high_and_says_so():
    write_trace(replace(cut(WHOLE, BY_CONFIDENCE), confidence=None), Path("t.parquet"))
    trace = read_trace(Path("t.parquet"))
    assert acceptance(trace, ROWS).accept_len > acceptance(WHOLE, ROWS).accept_len + 0.1
    assert "too high" in trace.warnings[0]


def test_sts_is_not_misled_by_censoring():
    distorted = replace(WHOLE, confidence=scale(WHOLE.confidence, [0.5, 2, 1, 1]).astype("f4"))
    temperatures = fit_temperatures(cut(distorted, AT_RANDOM), ROWS)
    assert temperatures[:3] == approx([2, 0.5, 1], rel=0.12)


def test_a_position_that_nothing_tested_is_called_a_guess():
    write_trace(cut(WHOLE, np.full(len(ROWS), 2)), Path("t.parquet"))
    assert "tested draft 3, so" in read_trace(Path("t.parquet")).warnings[1]


def test_unmarked_trimming_is_noticed():
    assert looks_trimmed(cut(WHOLE, BY_CONFIDENCE))
    overconfident = WHOLE.confidence / (0.5 + 0.5 * WHOLE.confidence)
    assert not looks_trimmed(WHOLE) and not looks_trimmed(replace(WHOLE, confidence=overconfident))


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_stored_bound_is_never_in_accepted(name):
    """Version 1 refuses an empty `accepted`, so it cannot misread a file that lost its metadata."""
    trace = cut(random_trace(dense=False), AT_RANDOM[:400])
    write_trace(trace, Path(name))
    back = read_trace(Path(name))
    assert np.array_equal(back.accepted, trace.accepted)
    assert np.array_equal(back.censored, trace.censored)
    stored = pd.read_csv(name) if name == "t.csv" else pd.read_parquet(name)
    assert np.array_equal(stored.accepted.isna(), trace.censored)


def test_only_censored_traces_need_version_2():
    for version, trace in enumerate([WHOLE, cut(WHOLE, AT_RANDOM)], start=1):
        write_trace(trace, Path("t.parquet"))
        assert json.loads(pq.read_schema("t.parquet").metadata[b"dspark_sim"])["version"] == version


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("verified", "2,1", "line 2: `verified` is '1'.*at least `accepted`"),
        ("verify_len", "2,2", "line 2: `verify_len` is '2'.*above"),
        ("censored", "2,maybe", "line 2: `censored` is 'maybe'"),
        ("accepted_at_least", "2,1", "line 2: `accepted_at_least` is '1'.*empty"),
        ("accepted_at_least", ",x", "line 2: `accepted_at_least` is 'x'"),
        ("accepted_at_least", ",", "line 2: `accepted` is empty"),
        ("verified", "0,0", "no round of the domain 'all' verified a draft"),
    ],
)
def test_bad_marks(column, cells, message):
    with pytest.raises(InputError, match=f"t.csv.*{message}"):
        read(f"request,round,accepted,{column}", f"a,0,{cells}")
