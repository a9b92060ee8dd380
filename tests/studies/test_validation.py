"""`validate` against docs/validation.md: an error may not grow, and the page may not go stale."""

import re
from pathlib import Path

import pandas as pd
import pytest

import dspark_sim
from dspark_sim.files.bundled import bundled
from dspark_sim.profiles.files import read_profile
from dspark_sim.studies.validation import cases, paper
from dspark_sim.studies.validation.paper import paper_profile
from tests.builders import ROOT

ERROR = r"([-+]?\d+\.\d+)(%| points| tokens)"
SLACK = {"%": 0.3, " points": 0.5, " tokens": 0.03}


def documented(name):
    page = (ROOT / "docs/validation.md").read_text(encoding="utf-8")
    section = page.split(f"\n## {name}\n")[1].split("\n## ")[0]
    rows = re.findall(rf"^\| (.+?) \| {ERROR} \|.*?(met|MISSED|)\W*$", section, re.MULTILINE)
    return {what: (float(size), unit, verdict) for what, size, unit, verdict in rows}


def test_every_error_is_the_documented_one(cli):
    result = cli("validate", "--out", "out", "--workers", 2)
    assert result.status == 0
    tables = re.findall(r"^Errors\n(.*?)\n\n", result.out, re.MULTILINE | re.DOTALL)
    for name, table in zip(cases.CASES, tables, strict=True):
        rows = re.findall(rf"^(\S.+?)  +{ERROR}.*?(met|MISSED|) *$", table, re.MULTILINE)
        stated = documented(name)
        assert rows and [what for what, *_ in rows] == list(stated)
        for what, size, unit, verdict in rows:
            growth = abs(float(size)) - abs(stated[what][0])
            assert growth <= SLACK[unit], f"{name}: {what} grew to {size}{unit}"
            assert growth >= -SLACK[unit], f"{name}: {what} fell to {size}{unit}. Update the page."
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
