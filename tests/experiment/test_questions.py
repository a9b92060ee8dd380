"""Each experiment of docs/studies.md, made small, points the way that the page says."""

import pytest

import dspark_sim


def throughput(name, concurrency, *overrides):
    small = ["repeats=1", "workload.requests=500", f"workload.concurrency={concurrency}"]
    summary = dspark_sim.run(name, overrides=[*small, *overrides], workers=1).summary
    return summary.set_index("policy").output_tok_s


def test_calibration_gains_little_and_an_oracle_much():
    tok_s = throughput("confidence-quality", 256)
    assert tok_s["raw"] < tok_s["calibrated"] < 1.03 * tok_s["raw"]
    assert tok_s["oracle"] > 1.1 * tok_s["calibrated"]


def test_the_synchronous_scheduler_stalls_and_lag_hardly_matters():
    tok_s = throughput("scheduler-lag", 24)
    assert tok_s["sync"] < 0.6 * tok_s["lag-2"]
    assert tok_s["lag-1"] == pytest.approx(tok_s["lag-2"], rel=0.02)


def test_a_missing_cliff_costs_more_than_a_wrong_scale():
    tok_s = throughput("wrong-table", 256)
    assert tok_s["no-cliff"] < 0.7 * tok_s["true-costs"]
    assert tok_s["start-up"] == pytest.approx(tok_s["true-costs"], rel=0.02)


def test_longer_contexts_favour_longer_blocks():
    short, long = (
        throughput("context-length", 128, f"workload.input_tokens={tokens}").drop("dspark").argmax()
        for tokens in (128, 8192)
    )
    assert short < long


def test_sglang_trails_vllm_at_high_load_even_if_it_fills_its_graphs():
    tok_s = throughput("sglang-vllm", 128)
    assert tok_s["sglang"] < tok_s["sglang-aligned"] < tok_s["vllm"]
