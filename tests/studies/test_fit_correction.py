"""`profile fit --start`: a few runs correct a profile, and the rest of it keeps its shape."""

from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from dspark_sim.profiles.costs import verify_ms
from dspark_sim.profiles.files import read_profile, write_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.fit import factors
from dspark_sim.studies.fit.next_runs import Load, loads_around, next_runs, uncertainty
from dspark_sim.studies.fit.runs import simulate
from tests.studies.test_fit import TRUTH, measured, run_of, save, vllm_result


def start(floor, slope, **changes):
    """`TRUTH`, with small steps and the drafter off by one factor, and large steps by another."""
    fields = TRUTH.model_dump(exclude_unset=True) | {
        "gpus": 2,
        "verify": {"tokens": [1, 100, 8192], "ms": [10 * floor, 11 * floor, 700 * slope]},
        "draft": {"autoregressive": {"requests": [1, 101], "ms": [0.8 * floor, floor]}},
        "kv_read_ms_per_token": 2e-4 * slope,
        "kv_tokens": 50_000,
        "provenance": {"kind": "estimated", "details": {"deployment": {"gpu": "h100", "ep": 2}}},
    }
    write_profile(Profile.model_validate(fields | changes), Path("start.yaml"))
    return "start.yaml"


def fit(cli, results, start, *arguments):
    result = cli("profile", "fit", *save(results), "--start", start, "--out", "p.yaml", *arguments)
    assert result.status == 0, result.err
    return read_profile(Path("p.yaml")), result


def error(profile, k, load):
    ours, truth = (simulate(run_of(k, load), own)["mean_tpot_ms"] for own in (profile, TRUTH))
    return abs(ours / truth - 1)


def test_one_run_corrects_the_level_and_lends_the_drafter(cli):
    profile, result = fit(cli, [measured(run_of(0, 8), TRUTH)], start(0.7, 0.7))
    assert error(profile, 0, 8) < factors.NOISE["TPOT"] and error(profile, 0, 1) < 0.06
    assert error(profile, 3, 8) < 0.1
    assert (profile.gpus, profile.kv_tokens, profile.provenance.kind) == (2, 50_000, "fitted")
    assert "costs are estimated" in result.err and "The run to make next" in result.out
    assert profile.provenance.details["deployment"] == {"gpu": "h100", "ep": 2}
    assert profile.band.low < -0.05 and profile.band.high > 0.05


def test_two_runs_correct_the_slope(cli):
    profile, _ = fit(cli, [measured(run_of(0, load), TRUTH) for load in (1, 64)], start(1.3, 0.7))
    assert max(error(profile, 0, load) for load in (1, 4, 24, 64)) < 0.04


def test_a_right_profile_stays_as_it_is(cli):
    profile, _ = fit(cli, [measured(run_of(0, 8), TRUTH)], start(1, 1))
    tokens = np.array([1, 50, 100, 3000, 8192])
    assert verify_ms(profile, tokens) == approx(verify_ms(TRUTH, tokens), rel=0.001)
    assert profile.draft.autoregressive.ms == approx([0.8, 1.0], rel=0.001)


def test_a_drafter_that_the_start_lacks_is_found(cli):
    results = [measured(run_of(k, 4), TRUTH) for k in (0, 4)]
    arguments = ["--drafter", "autoregressive", "--kv-tokens", 9000]
    profile, _ = fit(cli, results, start(1, 1, draft={}), *arguments)
    assert error(profile, 2, 4) < 0.03 and profile.kv_tokens == 9000


def test_the_next_run_is_unlike_those_made():
    lone = Load(1, 1000, 200)
    wanted = loads_around(TRUTH, [lone])
    first, second = next_runs(TRUTH, wanted, [lone], count=2)
    assert first.concurrency >= 16 and first != second
    made = ([], [lone], [lone, lone], [lone, first], [lone, first, second])
    spreads = [uncertainty(TRUTH, wanted, own) for own in made]
    assert spreads == sorted(spreads, reverse=True) and spreads[3] < 0.7 * spreads[2]


@pytest.mark.parametrize(
    ("changes", "arguments", "cause"),
    [({}, ["--gpus", 4], "has 2"), ({"kv_tokens": 100}, [], "--kv-tokens")],
)
def test_a_start_that_contradicts_the_runs(cli, changes, arguments, cause):
    arguments = [*save([vllm_result()]), "--start", start(1, 1, **changes), *arguments]
    result = cli("profile", "fit", *arguments, "--out", "p.yaml")
    assert result.status == 2 and cause in result.err
