"""Tuning, on a profile whose best lengths can be worked out by hand."""

import json
import re
import shlex
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import dspark_sim
from dspark_sim.traces.calibration import with_temperatures
from dspark_sim.traces.files import write_trace
from tests.builders import SLOPED, constant_trace, experiment, random_trace

# 10 ms up to 16 tokens, then 2 ms a token. Every draft is accepted, so the best length is the
# longest that keeps a step within 16 tokens.
ONE_MS = {"requests": [1, 1024], "ms": [1, 1]}
KNEE = {
    "version": 1,
    "gpus": 1,
    "pipeline_steps": 0,
    "verify": {"tokens": [1, 16, 1016], "ms": [10, 10, 2010]},
    "draft": {"block": ONE_MS, "autoregressive": ONE_MS},
}
SURE = constant_trace(accepted=3, gamma=3, confidence=0.99)
LOADS = {"concurrency": [2, 4, 5, 8, 16], "requests": 80, "input_tokens": 8, "output_tokens": 120}
SMALL = LOADS | {"concurrency": [4, 16], "requests": 32, "output_tokens": 48}


@pytest.fixture
def tune(cli):
    def run(profile=KNEE, trace=SURE, flags=(), status=0, **settings):
        usual = {"repeats": 2, "workload": SMALL, "engine": {"prefill": "none"}}
        content = experiment(profile, trace, **usual | settings)
        Path("e.yaml").write_text(yaml.safe_dump(content))
        result = cli("tune", "e.yaml", "--out", "my out", "--workers", 1, *flags)
        assert result.status == status, result.err
        return result

    return run


def table(name):
    return pd.read_csv(f"my out/{name}.csv")


def pasted():
    return shlex.split(Path("my out/settings.txt").read_text().replace("\\\n", ""), comments=True)


def after(flag):
    return [value for word, value in pairwise(pasted()) if word == flag]


def test_every_stage_shows_its_progress_from_start_to_end(tune):
    """Two loads and two repeats: of four lengths, two alignments, and plain beside each setting."""
    logged = tune().err
    stages = {"lengths": 16, "lengths in vLLM": 16, "alignment in SGLang": 8}
    for stage, runs in (stages | {"gains": 8, "gains in vLLM": 12, "gains in SGLang": 8}).items():
        assert all(f"Tuning: {stage}: {done} of {runs}\n" in logged for done in (0, runs))


@pytest.mark.parametrize(("repeats", "verb"), [(2, "still pays"), (1, "may still pay")])
def test_a_gain_is_claimed_only_beyond_its_noise(tune, repeats, verb):
    result = tune(workload=SMALL | {"concurrency": 2}, repeats=repeats)
    assert f"Speculation {verb} at the highest" in result.out


def test_lengths_gains_and_break_even_by_hand(tune):
    result = tune(workload=LOADS)
    assert table("lengths").query("best").k.tolist() == [3, 3, 2, 1, 0]
    # One step gives the first token, and 119 follow k + 1 at a time. Plain takes 120 of 10 ms.
    by_hand = [1200 / (11 * steps) - 1 for steps in (31, 31, 41, 61)] + [0]
    for setting in ("best-length", "vllm-schedule"):
        gains = table("tune").query(f"setting == {setting!r}").throughput_gain
        assert gains.tolist() == pytest.approx(by_hand, abs=0.005)
    assert "stops paying between concurrency 8 and 16" in result.out
    assert re.search(r"length 1 gives -5[23]\.\d ± ", result.out)  # 32 / 43 ms against 16 / 10
    assert after("--max-num-seqs") == ["1024"] * 2
    usual = {"method": "dspark", "num_speculative_tokens": 3, "model": "DRAFTER_PATH"}
    usual |= {"draft_sample_method": "probabilistic"}
    assert [json.loads(text) for text in after("--speculative-config")] == [
        usual
        | {
            "num_speculative_tokens_per_batch_size": [
                [1, 4, 3],
                [5, 6, 2],
                [7, 11, 1],
                [12, 1024, 0],
            ],
        },
        usual | {"enable_adaptive_verification": True},
    ]


def test_a_schedule_drafts_where_its_length_of_0_would_cost_more(tune):
    """At 16 requests a step takes 10 ms plain, 40 with an idle MTP head, and 72 with one draft."""
    slow = KNEE | {"draft": {"autoregressive": {"requests": [1, 2, 16], "ms": [1, 1, 30]}}}
    tune(slow, constant_trace(1, 1), workload=SMALL | {"concurrency": [2, 16]})
    assert table("lengths").query("best").k.tolist() == [1, 0]
    config = json.loads(Path("my out/vllm-schedule.json").read_text())
    assert config["num_speculative_tokens_per_batch_size"] == [[1, 1024, 1]]
    gain = table("tune").query("setting == 'vllm-schedule'").throughput_gain.iloc[-1]
    assert gain == pytest.approx(48 * 10 / (25 * 72) - 1, abs=0.02)


def test_an_open_loop_gets_its_best_length_for_both_engines(tune):
    workload = {"rate": 2, "requests": 20, "input_tokens": 8, "output_tokens": 40}
    policies = [{"type": "mtp", "method": "eagle"}]
    flags = ["--model", "my/model", "--drafter", "my eagle3"]
    tune(trace=constant_trace(2, 4), workload=workload, policies=policies, flags=flags, repeats=1)
    assert after("serve") == after("--model-path") == ["my/model"]
    assert json.loads(*after("--speculative-config")) == {
        "method": "eagle3",
        "num_speculative_tokens": 2,
        "model": "my eagle3",
        "draft_sample_method": "probabilistic",
    }
    assert after("--speculative-algorithm") + after("--speculative-num-steps") == ["EAGLE3", "2"]


def test_the_schedule_counts_the_requests_of_one_replica(tune):
    tune(cluster={"replicas": 2}, workload=SMALL | {"concurrency": [8, 16]})
    config = json.loads(Path("my out/vllm-schedule.json").read_text())
    assert config["num_speculative_tokens_per_batch_size"] == [[1, 5, 3], [6, 1024, 1]]


def test_sglang_gets_no_sts_file_for_a_trace_with_offsets(tune):
    tune(trace=with_temperatures(SURE, [1.0, 1.5, 2.0], [0.5] * 3))
    assert "cannot carry the offsets" in " ".join(Path("my out/settings.txt").read_text().split())
    assert not Path("my out/sglang-sts.json").exists()


def test_sglangs_files_are_as_it_reads_them(tune):
    tune(trace=with_temperatures(SURE, [1.0, 1.5, 2.0]))
    assert "SGLANG_RAGGED_VERIFY_MODE=compact" in pasted()
    assert after("--speculative-algorithm") == ["DSPARK"]
    assert after("--speculative-dspark-block-size") == ["3"]
    assert after("--max-running-requests") == ["1024"]
    sts = json.loads(Path(*after("--speculative-dspark-confidence-sts-path")).read_text())
    assert sts["temperatures"] == [1.0, 1.5, 2.0]

    costs = json.loads(Path(*after("--speculative-dspark-sps-table-path")).read_text())
    requests, tokens = costs["bs_probes"], costs["m_probes"]
    assert min(np.diff(requests).min(), np.diff(tokens).min(), costs["bias_seconds"]) > 0
    assert (requests[-1], tokens[-1]) == (1024, 4096)  # past the last probe, tokens look free
    alpha = np.interp(5, requests, costs["alpha_seconds"])
    theta = np.interp(20, tokens, costs["theta_seconds"])
    assert costs["bias_seconds"] + alpha + theta == pytest.approx(0.018 + 0.001)


def test_gains_are_those_of_the_pasted_settings_on_another_seed(tune, cli):
    """Each runs under its own engine's batching, whichever the experiment has."""
    trace = with_temperatures(random_trace(), [2.0] * 4)
    engine = {"prefill": "first", "max_num_seqs": 8, "max_num_batched_tokens": 64}
    tune(SLOPED, trace, seed=7, policies=[{"type": "mtp"}, {"type": "fixed"}], engine=engine)
    cli("profile", "import", "my out/sglang-table.json", "--as-planner", "--out", "planner.yaml")
    schedule = json.loads(after("--speculative-config")[0])["num_speculative_tokens_per_batch_size"]
    align = "--speculative-dspark-align-verify-tokens-to-graph-tier" in pasted()
    policies = [
        {"type": "mtp"},
        {
            "name": "vllm-schedule",
            "type": "by-batch-size",
            "schedule": schedule,
            "drafter": "block",
        },
        {"name": "vllm-adaptive", "type": "vllm", "confidences": "raw"},
        {"type": "sglang", "planner_profile": "planner.yaml", "align": align},
    ]

    def engine_gains(seed, preset, prefill, own):
        overrides = [f"seed={seed}", f"policies={json.dumps(policies[:1] + own)}"]
        overrides += [f"engine.preset={preset}", f"engine.prefill={prefill}"]
        rates = dspark_sim.run("e.yaml", overrides=overrides, workers=1).summary.output_tok_s
        by_policy = rates.to_numpy().reshape(-1, 2)
        return by_policy[1:] / by_policy[0] - 1

    def gains(seed):
        vllm = engine_gains(seed, "vllm", "chunked", policies[1:3])
        sglang = engine_gains(seed, "sglang", "first", policies[3:])
        return pytest.approx(np.vstack([vllm, sglang]).T.ravel(), abs=1e-5)

    found = table("tune").query("against == 'mtp-1' and setting != 'best-length'")
    assert found.throughput_gain.to_numpy() == gains(8)
    assert found.throughput_gain.to_numpy() != gains(7)
    assert (found.throughput_gain_ci95 > 0).all()


def test_the_drafter_and_trace_are_a_policys_own(tune):
    write_trace(constant_trace(accepted=1, gamma=2), Path("mtp.parquet"))
    policies = [{"type": "mtp", "trace": "mtp.parquet"}, {"type": "dspark"}]
    assert "block drafter and the trace 'trace.parquet'" in tune(policies=policies).out
    result = tune(policies=policies, flags=["--policy", "mtp-1"])
    assert "autoregressive drafter and the trace 'mtp.parquet'" in result.out
    assert table("lengths").query("best").k.tolist() == [1, 0]
    assert not Path("my out/sglang-table.json").exists()
    assert "mtp-1" in tune(policies=policies, flags=["--policy", "mtp"], status=2).err


@pytest.mark.parametrize(
    ("change", "said", "files"),
    [
        ({}, "has no temperatures", "sglang-table vllm-adaptive vllm-schedule"),
        ({"trace": replace(SURE, confidence=None)}, "has no confidences", "vllm-schedule"),
        ({"profile": KNEE | {"draft": {}}}, "upper bounds", "vllm-adaptive vllm-schedule"),
        ({"trace": constant_trace(0, 3)}, "pays at no concurrency", "sglang-table vllm-adaptive"),
        (
            {"workload": {"rate": 5, "requests": 40, "output_tokens": 8}, "repeats": 1},
            "in an open loop",
            "sglang-table vllm-adaptive vllm-fixed",
        ),
        ({"flags": ["--gated-delta"]}, "# sglang-fixed: ", "vllm-adaptive vllm-schedule"),
        ({"cluster": {"dp_ranks": 2}}, "for a dense drafter", "vllm-adaptive vllm-fixed"),
    ],
)
def test_what_cannot_be_offered_is_said(tune, change, said, files):
    assert said in tune(**change).out
    written = {path.stem for path in Path("my out").glob("*.json")} - {"manifest"}
    assert written == set(files.split())


def test_each_panel_has_its_own_settings(tune):
    tune(engine={"prefill": "none", "max_num_seqs": [8, 64]})
    configs = [json.loads(Path(f"my out/panel-{n}-vllm-schedule.json").read_text()) for n in (1, 2)]
    assert [config["num_speculative_tokens_per_batch_size"] for config in configs] == [
        [[1, 5, 3], [6, 8, 1]],
        [[1, 8, 3], [9, 64, 0]],
    ]
    assert all(Path(path).exists() for path in after("--speculative-dspark-sps-table-path"))


def test_a_drafter_is_tuned_on_its_own_profile_and_kv_pool(tune):
    """With its share, the pool holds one request. Its steps give a token, and then k + 1 each."""
    own = KNEE | {"kv_tokens": 640, "draft": {"block": ONE_MS | {"ms": [6, 6], "kv_share": 0.1}}}
    Path("own.yaml").write_text(yaml.safe_dump(own))
    policies = [{"type": "none"}, {"type": "fixed", "profile": "own.yaml"}]
    engine = {"prefill": "none", "block_size": 64}
    tune(policies=policies, workload=SMALL | {"concurrency": 4}, engine=engine)
    expected = [4 / 0.010, 48 / (24 * 0.016 + 0.010), 48 / (17 * 0.016), 48 / (13 * 0.016)]
    assert table("lengths").output_tok_s_per_gpu.tolist() == pytest.approx(expected)


def test_under_a_preset_each_engine_has_its_own_limits(tune):
    policies = [{"type": "none"}, {"type": "mtp"}]
    engine = {"prefill": "none", "preset": "sglang"}
    out = tune(policies=policies, workload=SMALL | {"concurrency": 2}, engine=engine).out
    assert "--max-running-requests 48 " in out and "--max-num-seqs 1024 " in out
