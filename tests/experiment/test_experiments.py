"""Sweeps, results and the results folder, as users meet them."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pytest import approx

import dspark_sim
from dspark_sim.traces.files import write_trace
from tests.builders import FLAT, SLOPED, constant_trace, experiment, random_trace, simulate

CONTRACT_COLUMNS = """policy concurrency rate completed rejected output_tokens duration_s
output_tok_s output_tok_s_per_gpu mean_tpot_ms p50_tpot_ms p99_tpot_ms mean_ttft_ms p99_ttft_ms
user_tok_s accept_len verify_len wasted_fraction overloaded on_frontier output_tok_s_ci95
user_tok_s_ci95 preemptions"""
LOADS = {"concurrency": [1, 4, 16, 64], "requests": 64, "input_tokens": 16, "output_tokens": 64}


def write_experiment(**changes):
    settings = {"workload": LOADS, "policies": [{"type": "mtp"}, {"type": "dspark"}]} | changes
    Path("e.yaml").write_text(yaml.safe_dump(experiment(SLOPED, random_trace(), **settings)))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_run_writes_the_contract(cli):
    write_experiment(sla=[200, 5000])
    result = cli("run", "e.yaml")
    assert result.status == 0 and "warning" in result.err and "warning" not in result.out
    assert result.out.split("\n\n")[-1].startswith("Against mtp-1, dspark gives")
    files = contents("results/e")
    assert {"summary.csv", "gains.csv", "frontier.png", "frontier.svg", "report.html"} < set(files)

    summary = pd.read_csv("results/e/summary.csv", keep_default_na=False)
    assert set(CONTRACT_COLUMNS.split()) <= set(summary) and len(summary) == 8
    assert set(summary.rate) == set(summary.output_tok_s_ci95) == {""}
    assert summary.user_tok_s.tolist() == approx((1000 / summary.mean_tpot_ms).tolist())

    ours, theirs = (
        summary[(summary.policy == name) & summary.on_frontier].sort_values("user_tok_s")
        for name in ("dspark", "mtp-1")
    )
    matched = np.interp(200, theirs.user_tok_s, theirs.output_tok_s)
    speed = np.interp(matched, ours.output_tok_s[::-1], ours.user_tok_s[::-1])
    gains = pd.read_csv("results/e/gains.csv").set_index(["policy", "sla"])
    assert gains.speed_gain["dspark", 200] == approx(speed / 200 - 1, abs=1e-6)
    assert gains.throughput_gain["mtp-1", 200] == 0
    assert np.isnan(gains.throughput_gain["dspark", 5000])

    manifest = json.loads(files["manifest.json"])
    hashes = {entry["name"]: entry["sha256"] for entry in manifest["inputs"]}
    assert hashes["trace.parquet"] == hashlib.sha256(Path("trace.parquet").read_bytes()).hexdigest()
    assert manifest["resolved"]["policies"]["dspark"]["lag"] == 2
    again = dspark_sim.run(manifest["settings"]).summary
    assert again.output_tok_s.tolist() == approx(summary.output_tok_s.tolist())


def test_one_seed_gives_the_same_bytes_with_any_number_of_workers(cli):
    write_experiment(repeats=2, cluster={"replicas": 2})
    for workers in (1, 2, 3):
        assert cli("run", "e.yaml", "--workers", workers, "--out", workers).status == 0
    assert contents("1") == contents("2") == contents("3")
    cli("run", "e.yaml", "--set", "seed=1", "--out", "other", "--no-report")
    assert contents("other")["summary.csv"] != contents("1")["summary.csv"]


def test_a_point_does_not_depend_on_the_rest_of_the_sweep():
    write_experiment()
    whole = dspark_sim.run("e.yaml").summary.iloc[-1]
    alone = dspark_sim.run(
        "e.yaml", overrides=["workload.concurrency=64", "policies=[{type: dspark}]"]
    )
    assert alone.summary.mean_tpot_ms[0] == whole.mean_tpot_ms


def test_any_list_is_swept():
    outputs = [9, {"type": "uniform", "min": 2, "max": 20}]
    results = simulate(
        workload={"concurrency": [2, 4], "requests": 8, "output_tokens": outputs},
        engine={"max_num_seqs": [1, 8]},
        policies=[
            {"type": "fixed", "k": [1, 2]},
            {"name": "cut", "type": "threshold", "threshold": [0.5, 0.9]},
            {"type": "dspark", "mode": ["async", "sync"], "lag": [1, 2]},
        ],
        sla=100,
    )
    summary = results.summary
    names = ["fixed-1", "fixed-2", "cut", "dspark-lag1", "dspark", "dspark-sync"]
    assert summary.policy.unique().tolist() == names
    assert len(summary) == 7 * 8 and len(results.gains) == 7 * 4
    assert set(summary["workload.output_tokens"]) == {9, "uniform(min=2, max=20)"}
    cut = summary[summary.policy == "cut"]
    assert cut.groupby("threshold").verify_len.mean().to_dict() == approx({0.5: 5, 0.9: 1})
    ttft_ms = summary.groupby("max_num_seqs").mean_ttft_ms.min()
    assert ttft_ms[1] > ttft_ms[8]


def test_a_policy_plans_with_its_own_profile_and_replays_its_own_trace():
    steep = FLAT | {"verify": {"tokens": [1, 1000], "ms": [1, 1000]}}
    Path("steep.yaml").write_text(yaml.safe_dump(steep))
    write_trace(constant_trace(accepted=0), Path("poor.csv"))
    policies = [
        {"name": "right", "type": "dspark"},
        {"name": "wrong", "type": "dspark", "planner_profile": "steep.yaml"},
        {"name": "poor", "type": "dspark", "trace": "poor.csv"},
    ]
    summary = simulate(policies=policies, engine={"prefill": "none"}).summary
    assert summary.verify_len.tolist() == approx([5, 1, 5])
    assert summary.mean_tpot_ms.tolist() == approx([10 / 3, 10, 10])


def test_a_trace_without_confidences_serves_the_policies_that_need_none():
    trace = replace(constant_trace(), confidence=None)
    assert simulate(trace=trace, policies=[{"type": "fixed"}]).summary.accept_len[0] == approx(3)
    with pytest.raises(dspark_sim.InputError, match="reads confidences"):
        simulate(trace=trace, policies=[{"type": "dspark"}])


@pytest.mark.parametrize(
    ("workload", "warning", "expected"),
    [
        ({"concurrency": [1, 64]}, "straight lines across concurrency 1 to 64", True),
        ({"concurrency": [8, 12, 16, 24, 32, 48, 64]}, "straight lines", False),
        ({"concurrency": 64, "requests": 100}, "too short", True),
        ({"concurrency": 64}, "too short", False),
    ],
)
def test_a_thin_sweep_warns(workload, warning, expected):
    workload = {"input_tokens": 16, "output_tokens": 64} | workload
    policies = [{"type": "mtp"}, {"type": "dspark"}]
    results = simulate(SLOPED, random_trace(), workload=workload, policies=policies)
    assert any(warning in text for text in results.warnings) == expected


def test_an_sla_out_of_reach_and_a_short_whole_run_warn():
    workload = {"concurrency": [1, 64], "requests": 10, "output_tokens": 11}
    policies = [{"type": "none"}, {"type": "mtp"}]
    results = simulate(workload=workload, policies=policies, sla=999, measure="whole-run")
    warnings = " ".join(results.warnings)
    assert "at 999 tok/s/user (mtp-1 spans 200 to 200" in warnings and "too short" in warnings


def test_a_policy_that_is_always_above_the_sla_is_not_overlooked():
    """`fixed-2` never gets as slow as the SLA, so only its speed gain can be read."""
    policies = [{"type": "none"}, {"type": "fixed", "k": [1, 2]}, {"type": "dspark", "k": 1}]
    workload = {"concurrency": [1, 8, 64], "input_tokens": 1, "output_tokens": 61}
    results = simulate(SLOPED, workload=workload, policies=policies, sla=115)
    gains = results.gains.set_index("policy").throughput_gain
    assert np.isnan(gains["fixed-2"]) and gains["fixed-1"] > 0
    assert "fixed-2 is best" in results.answer[0]


def test_every_kind_of_source(monkeypatch):
    write_experiment()
    settings = yaml.safe_load(Path("e.yaml").read_text())
    from_numpy = settings | {"workload": LOADS | {"concurrency": 4 ** np.arange(4)}}
    expected = dspark_sim.run("e.yaml").summary
    for source in (settings, from_numpy, dspark_sim.Experiment(**settings)):
        pd.testing.assert_frame_equal(dspark_sim.run(source).summary, expected)

    # A path is relative to the file that names it, and one from --set to the current folder.
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    overrides = ["trace=../trace.parquet"]
    elsewhere = dspark_sim.run(Path("../e.yaml"), overrides=overrides).summary
    pd.testing.assert_frame_equal(elsewhere, expected)


def test_set_reaches_into_lists_and_new_sections():
    write_experiment(policies=[{"type": "mtp"}, {"name": "f", "type": "fixed"}])
    overrides = ["policies.mtp.k=3", "policies.0.k=2", "policies.f.k=1", "engine.kv_tokens=4e5"]
    results = dspark_sim.run("e.yaml", overrides=overrides)
    assert results.summary.groupby("policy").verify_len.max().to_dict() == approx(
        {"mtp-2": 3, "f": 2}
    )
    assert results.manifest["resolved"]["points"][0]["kv_tokens"] == 400_000


def test_earlier_results_are_replaced_whole(cli):
    write_experiment()
    assert cli("run", "e.yaml", "--out", "out").status == 0
    assert cli("run", "e.yaml", "--out", "out", "--no-report").status == 0
    tables = {"summary.csv", "gains.csv", "differences.csv", "repeats.csv"}
    assert set(contents("out")) == {*tables, "manifest.json", "points.jsonl"}


@pytest.mark.parametrize("name", ["notes.txt", "summary.csv", "manifest.json", "report.html"])
@pytest.mark.parametrize("beside_results", [False, True])
def test_a_folder_with_anything_else_is_never_overwritten(cli, name, beside_results):
    write_experiment()
    Path("out").mkdir()
    if beside_results and name != "summary.csv":
        cli("run", "e.yaml", "--out", "out", "--no-report")
    Path("out", name).write_text('{"mine": true}')
    before = contents("out")
    result = cli("run", "e.yaml", "--out", "out")
    assert result.status == 2 and "Simulating" not in result.err
    assert contents("out") == before


def test_init_list_and_schema(cli):
    assert cli("init").status == 0 and cli("init").status == 2
    small = ["--set", "workload.concurrency=2", "--no-report"]
    assert cli("run", "experiment.yaml", *small).status == 0
    listed = cli("list").out
    assert all(name in listed for name in ("quickstart", "smollm2-pair", "v4-flash-b300"))
    schema = json.loads(cli("schema").out)
    assert schema["required"] == ["version", "profile", "trace", "workload", "policies"]
    forms = schema["$defs"]["EngineSettings"]["properties"]["max_num_seqs"]["anyOf"]
    assert [(form["type"], form.get("minimum")) for form in forms] == [
        ("integer", 1),
        ("array", None),
    ]
