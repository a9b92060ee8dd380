"""Plans against arithmetic, queueing theory and exhaustive search."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import dspark_sim
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.studies.planning import trials
from dspark_sim.studies.planning.sensitivity import scaled_acceptance
from dspark_sim.studies.planning.trials import smallest_passing
from tests.builders import FLAT, PER_TOKEN, drawn_trace, experiment

# A step takes 1 ms for each request in it, so 100 tok/s allows ten to a replica.
CLOSED = {
    "workload": {"concurrency": 47, "requests": 94, "input_tokens": 1, "output_tokens": 11},
    "measure": "whole-run",
    "slo": {"user_tok_s": 99.9, "attainment": 1},
}
QUICK = {"sensitivity": 0}


def plan(profile=PER_TOKEN, **settings):
    return dspark_sim.plan(experiment(profile, **CLOSED | {"plan": QUICK} | settings), workers=1)


def evenly_spaced(rate, input_tokens, output_tokens, count=150):
    rows = "".join(f"{row / rate},{input_tokens},{output_tokens}\n" for row in range(count))
    Path("a.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n" + rows)
    return {"arrivals": "a.csv"}


@given(st.integers(1, 70), st.integers(1, 70), st.integers(1, 64), st.integers(1, 9))
def test_the_search_finds_the_least_that_passes(answer, guess, limit, stride):
    def passes(number):
        assert 1 <= number <= limit
        yield from ()
        return number >= answer

    with pytest.raises(StopIteration) as stop:
        next(smallest_passing(passes, guess, limit, stride))
    assert stop.value.value == (answer if answer <= limit else None)


def test_the_fleet_its_cost_its_headroom_and_its_sensitivity(cli):
    """47 requests need five replicas, which hold 50. Search 10% slower leave nine to a replica."""
    settings = experiment(PER_TOKEN | {"gpus": 2}, **CLOSED, plan={"price_per_gpu_hour": 3.6})
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    result = cli("plan", "e.yaml", "--out", "out")
    assert result.status == 0 and "on 10 GPUs (5 replicas)" in result.out
    row = pd.read_csv("out/plan.csv").iloc[0]
    assert (row.policy, row.feasible, row.replicas, row.gpus) == ("none", True, 5, 10)
    assert (row.slo_attainment, row.highest_load, row.binds) == (1, 50, "compute")
    assert row.headroom == approx(3 / 47)
    assert row.goodput_tok_s == row.output_tok_s == approx(5000, rel=0.07)
    assert row.cost_per_million_output_tokens == approx(36 / 3600 / row.output_tok_s * 1e6)
    assert row.filter(like="gpus_if").tolist() == [12, 10, 10, 10]
    assert Path("out/attainment.png").stat().st_size > 10_000

    before = Path("out/plan.csv").read_bytes()
    again = cli("plan", "e.yaml", "--out", "out", "--no-report")
    assert "simulated 0" in again.err and Path("out/plan.csv").read_bytes() == before


def test_each_policy_and_profile_gets_its_fleet_and_price():
    Path("half.yaml").write_text(yaml.safe_dump(PER_TOKEN | {"host_ms_per_request": 1}))
    settings = experiment(
        PER_TOKEN, **CLOSED, policies=[{"type": "none"}, {"type": "fixed", "k": 4}]
    )
    settings["workload"] = CLOSED["workload"] | {"output_tokens": 13}
    prices = {"profile.yaml": 1, "half.yaml": 10}
    settings |= {"profile": list(prices), "plan": QUICK | {"price_per_gpu_hour": prices}}
    table = dspark_sim.plan(settings, workers=1).table
    # A token costs 1, 5/3, 2 and 2 ms, so a replica holds 10, 6, 5 and 5 requests.
    assert table.replicas.tolist() == [5, 8, 10, 10]
    assert table.cost_per_hour.tolist() == [5, 8, 100, 100]


def test_the_highest_load_on_a_given_fleet(cli):
    Path("e.yaml").write_text(yaml.safe_dump(experiment(PER_TOKEN, **CLOSED)))
    assert cli("plan", "e.yaml", "--replicas", 3, "--out", "out").status == 0
    row = pd.read_csv("out/plan.csv").iloc[0]
    assert (row.replicas, row.concurrency, row.highest_load) == (3, 30, 30)
    assert (row.load_if_steps_slower, row.load_if_steps_faster) == (27, 33)


def test_the_highest_rate_is_what_queueing_theory_gives():
    """In M/D/1 a share 1 - utilisation does not wait, so 60% allows 40 requests of 10 ms."""
    found = plan(
        FLAT,
        workload={"rate": 30, "input_tokens": 1, "output_tokens": 1},
        engine={"max_num_seqs": 1},
        slo={"ttft_ms": 10, "attainment": 0.6},
        plan=QUICK | {"find": "load"},
    )
    row = found.table.iloc[0]
    assert 38 <= row.rate <= 40.5 and row.binds == "queueing"
    assert row.slo_attainment == approx(1 - row.rate / 100, abs=0.015)


def test_kv_binds_when_it_holds_fewer_than_compute_allows():
    found = plan(FLAT, engine={"kv_tokens": 4 * 16}, slo={"ttft_ms": 10, "attainment": 1})
    assert found.table[["replicas", "binds"]].to_numpy().tolist() == [[12, "KV"]]


def test_a_fleet_that_falls_behind_does_not_pass_on_speed_alone():
    """Four slots of 0.1 s serve 40 requests a second, all at the same speed."""
    found = plan(FLAT, workload=evenly_spaced(100, 1, 10, 600), engine={"max_num_seqs": 4})
    assert found.table[["replicas", "binds"]].to_numpy().tolist() == [[3, "queueing"]]


def test_the_split_is_the_cheapest_of_all():
    Path("prefill.yaml").write_text(yaml.safe_dump(PER_TOKEN | {"gpus": 2}))
    cluster = {"prefill_replicas": 1, "prefill_profile": "prefill.yaml", "kv_transfer_ms": 1}
    settings = {
        "workload": evenly_spaced(100, 25, 41, count=60),
        "slo": {"user_tok_s": 150, "ttft_ms": 150, "attainment": 1},
    }
    row = plan(cluster=cluster, **settings).table.iloc[0]
    sizes = {"replicas": list(range(1, 9)), "prefill_replicas": list(range(1, 6))}
    grid = dspark_sim.run(experiment(PER_TOKEN, cluster=cluster | sizes, **settings)).summary
    good = grid[(grid.slo_attainment == 1) & ~grid.overloaded]
    assert row.gpus == (good.replicas + 2 * good.prefill_replicas).min()
    assert row.gpus == row.replicas + 2 * row.prefill_replicas and row.prefill_replicas > 1


def test_every_class_must_reach_its_own_share():
    classes = [{"name": "bulk", "weight": 20}, {"name": "vip", "slo": {"user_tok_s": 199}}]
    found = plan(
        workload=CLOSED["workload"] | {"classes": classes},
        slo={"user_tok_s": 10, "attainment": 0.5},
    )
    assert found.table.replicas[0] == 10
    assert found.classes.slo_attainment.tolist() == [1, 1]


def test_a_fleet_that_fails_on_fresh_seeds_is_not_reported(monkeypatch):
    """Here the search's seeds see steps twice as fast as fresh ones do."""
    slow = open_experiment(experiment(PER_TOKEN | {"host_ms_per_request": 1}))
    slow_profile, job = slow.profile("profile.yaml", ()), trials.Job

    def unlucky(scenario, probe, seed, repeat, slos):
        scenario = replace(scenario, profile=slow_profile) if repeat >= 1000 else scenario
        return job(scenario, probe, seed, repeat, slos)

    monkeypatch.setattr(trials, "Job", unlucky)
    found = plan()
    fresh = found.trials[found.trials.seeds == "fresh"]
    assert fresh.replicas.iloc[0] == 5 and not fresh.passes.iloc[:-1].any()
    assert found.table.replicas[0] == fresh.replicas.iloc[-1] >= 10


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"slo": {"user_tok_s": 1001}}, "are decoded too slowly. The median speed is 1,000"),
        ({"slo": {"ttft_ms": 0.5}}, "too late even without queueing"),
        ({"engine": {"kv_tokens": 8, "block_size": 1}}, "can never fit the KV pool"),
        ({"plan": {"max_replicas": 4}}, "Even on 4 GPUs"),
        ({"slo": {"user_tok_s": 1001}, "plan": {"find": "load"}}, "Even at concurrency 1,"),
    ],
)
def test_when_nothing_meets_the_slo_the_plan_says_why(cli, changes, cause):
    Path("e.yaml").write_text(yaml.safe_dump(experiment(PER_TOKEN, **CLOSED | changes)))
    result = cli("plan", "e.yaml", "--out", "out", "--no-report")
    row = pd.read_csv("out/plan.csv").iloc[0]
    assert result.status == 1 and cause in result.out and cause in row.reason
    assert not row.feasible and np.isnan(row.gpus)


def test_a_plan_needs_an_slo_and_a_price_for_each_profile():
    with pytest.raises(dspark_sim.InputError, match="needs an `slo`"):
        plan(slo=None)
    with pytest.raises(dspark_sim.InputError, match="no price for the profile"):
        plan(plan={"price_per_gpu_hour": {"other": 1}})


@pytest.mark.parametrize(("k", "factor"), list(product([1, 4], [0.9, 1.1])))
def test_scaled_acceptance_moves_accepted_drafts_and_stays_calibrated(k, factor):
    trace = drawn_trace(np.random.default_rng(2).beta(2, 1, (100_000, 4)), seed=3, responses=10)
    scaled = scaled_acceptance(trace, k, factor)
    before, after = (np.minimum(each.accepted, k).mean() for each in (trace, scaled))
    assert after / before == approx(factor, abs=0.01)
    survival = np.cumprod(scaled.confidence, axis=1).mean(axis=0, dtype=np.float64)
    assert survival == approx(scaled.survived(np.arange(100_000)).mean(axis=0), abs=0.006)
