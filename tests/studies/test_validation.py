"""`validate`: no error against published measurements may grow."""

import re
from pathlib import Path

import pandas as pd
import pytest

import dspark_sim
from dspark_sim.files.bundled import bundled
from dspark_sim.profiles.estimate.estimator import estimate_profile
from dspark_sim.profiles.files import read_profile
from dspark_sim.report.validation import case_figure
from dspark_sim.studies.validation import corpus, paper
from dspark_sim.studies.validation.corpus_runs import public_runs
from dspark_sim.studies.validation.paper import paper_profile

# By case: each error that `validate` prints, its unit, and whether it meets its aim.
ERRORS = {
    "qwen3-32b": {
        "throughput, median": (1.4, "%", "met"),
        "throughput, 90th percentile": (3.4, "%", "met"),
        "throughput, largest": (5.3, "%", ""),
        "TPOT, median": (1.7, "%", "met"),
        "TTFT, median": (3.4, "%", ""),
        "throughput lost with our k, largest": (3.9, "%", "MISSED"),
        "enough KV: throughput, median": (1.4, "%", ""),
        "enough KV: throughput, 90th percentile": (3.4, "%", ""),
        "enough KV: TPOT, median": (1.6, "%", ""),
        "enough KV: TPOT, 90th percentile": (3.3, "%", ""),
        "enough KV: TTFT, median": (2.6, "%", ""),
        "enough KV: TTFT, 90th percentile": (10.1, "%", ""),
        "KV-limited: throughput, median": (1.5, "%", ""),
        "KV-limited: throughput, 90th percentile": (2.9, "%", ""),
        "KV-limited: TPOT, median": (2.6, "%", ""),
        "KV-limited: TPOT, 90th percentile": (4.3, "%", ""),
        "KV-limited: TTFT, median": (7.4, "%", ""),
        "KV-limited: TTFT, 90th percentile": (18.8, "%", ""),
    },
    "qwen3.5-35b": {
        "nothing fitted: throughput, largest from concurrency 8": (8.0, "%", "met"),
        "nothing fitted: TPOT, largest from concurrency 8": (7.6, "%", "met"),
        "host time fitted: throughput, largest from concurrency 1": (7.9, "%", "met"),
        "host time fitted: TPOT, largest from concurrency 1": (7.6, "%", "met"),
        "as a steady loop: throughput, largest from concurrency 8": (10.2, "%", ""),
        "as a steady loop: TPOT, largest from concurrency 8": (17.8, "%", ""),
    },
    "v4-flash": {
        "adaptive: throughput, median": (2.7, "%", ""),
        "adaptive: throughput, largest": (17.0, "%", "MISSED"),
        "adaptive: TPOT, largest": (15.3, "%", "MISSED"),
        "adaptive: throughput, largest up to 128": (4.7, "%", ""),
        "adaptive: TPOT, largest up to 128": (3.7, "%", ""),
        "adaptive, with 1.2 ms for scheduling: throughput, largest": (13.2, "%", ""),
        "fitted arms: throughput, largest": (3.9, "%", ""),
        "fitted arms: fixed 7's fall from 64 to 128": (0.4, "points", "met"),
    },
    "paper": {
        "V4-Flash: verified tokens, largest from 32 to 200": (0.67, "tokens", "MISSED"),
        "V4-Flash: verified tokens, largest from 32 to 200, if drafting is free": (
            0.41,
            "tokens",
            "",
        ),
        "V4-Flash: speed gain at 80 tok/s/user": (14.8, "points", ""),
        "V4-Flash: speed gain at 120 tok/s/user": (18.5, "points", ""),
        "V4-Flash, recorded head: verified tokens, largest from 32 to 200": (0.44, "tokens", "met"),
        "V4-Flash, recorded head: speed gain at 80 tok/s/user": (32.0, "points", ""),
        "V4-Flash, recorded head: speed gain at 120 tok/s/user": (36.6, "points", ""),
        "V4-Pro: verified tokens, largest from 32 to 200": (0.63, "tokens", "MISSED"),
        "V4-Pro: verified tokens, largest from 32 to 200, if drafting is free": (
            0.39,
            "tokens",
            "",
        ),
        "V4-Pro: speed gain at 35 tok/s/user": (8.6, "points", ""),
        "V4-Pro: speed gain at 50 tok/s/user": (14.5, "points", ""),
    },
}
# An error's ceiling is its size above plus this. It may not fall further than this either, so
# that an improvement brings the ceiling down with it.
SLACK = {"%": 0.3, "points": 0.5, "tokens": 0.03}
ROW = r"^(\S.+?)  +[-+]?(\d+\.\d+) ?(%|points|tokens).*?(met|MISSED|) *$"


def test_every_error_is_under_its_ceiling(cli):
    result = cli("validate", *(f"--case={name}" for name in ERRORS), "--out", "out", "--workers", 2)
    assert result.status == 0
    tables = re.findall(r"^Errors\n(.*?)\n\n", result.out, re.MULTILINE | re.DOTALL)
    for name, table in zip(ERRORS, tables, strict=True):
        rows, stated = re.findall(ROW, table, re.MULTILINE), ERRORS[name]
        assert [what for what, *_ in rows] == list(stated)
        for what, size, unit, verdict in rows:
            growth = float(size) - stated[what][0]
            assert growth <= SLACK[unit], f"{name}: {what} grew to {size} {unit}"
            assert growth >= -SLACK[unit], f"{name}: {what} fell to {size} {unit}. Update ERRORS."
            assert (unit, verdict) == stated[what][1:]
        assert Path(f"out/{name}.png").stat().st_size > 10_000

    points = pd.read_csv("out/qwen3-32b.csv")
    assert set(points[points.was_fitted].series.str[-3:]) == {"k=0", "k=6"}
    points = pd.read_csv("out/v4-flash.csv")
    assert set(points[~points.was_fitted].series) == {"adaptive"}


@pytest.mark.parametrize("model", paper.MODELS)
def test_the_papers_profiles_are_the_fitted_ones(model):
    profile = read_profile(bundled("profile")[model.lower().replace("v4", "paper")])
    assert profile == paper_profile(model, paper.MTP_ACCEPT_LEN)


def test_mtp_1_on_the_papers_profile_gives_back_the_papers_line():
    """Figure 7 marks 10,612 tok/s/GPU at 80 tok/s/user: 133 requests a GPU."""
    overrides = ["workload.concurrency=133", "repeats=1"]
    mtp = dspark_sim.run("paper-flash", overrides=overrides, workers=1).summary.iloc[0]
    assert (mtp.output_tok_s_per_gpu, mtp.user_tok_s) == pytest.approx((10_612, 80), rel=0.04)


def test_an_unknown_case(cli):
    result = cli("validate", "--case", "papr")
    assert result.status == 2 and "Did you mean 'paper'" in result.err


def test_estimates_against_every_twentieth_run_of_the_corpus():
    """The whole case takes a CPU minute."""
    case = corpus.validate(every=20)
    errors = {figure.what: 100 * figure.error for figure in case.errors}
    assert errors["TPOT, median"] == pytest.approx(12.3, abs=0.5)
    assert errors["TPOT, 90th percentile"] == pytest.approx(29.0, abs=2)
    assert not any(point.was_fitted for point in case.points)
    assert len(case_figure(case).axes) == 4


def test_the_corpus_is_judged_on_constants_that_estimates_do_not_use():
    for run in {run.family: run for run in public_runs()}.values():
        assert corpus.held_out_profile(run).verify != estimate_profile(run.deployment).verify
