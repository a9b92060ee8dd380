"""`priced` against every fixed length, where each of its parts decides the result."""

import numpy as np
import pytest

import dspark_sim
from tests.builders import SLOPED, drawn_trace, random_trace, simulate, trace_of

RIVALS = [{"type": "dspark"}, {"type": "none"}, {"type": "fixed", "k": [1, 2, 3, 4]}]
POLICIES = [{"type": "priced"}, *RIVALS]
DECODING = {"concurrency": 32, "requests": 200, "input_tokens": 1, "output_tokens": 400}


def lead(summary):
    return summary.output_tok_s[0] / summary.output_tok_s[1:].max() - 1


def test_it_skips_a_drafter_that_does_not_pay():
    trace = drawn_trace(np.full((400, 4), 0.02), responses=8)
    summary = simulate(SLOPED, trace, policies=POLICIES, workload=DECODING).summary
    assert lead(summary) > -0.005 and summary.output_tok_s[0] > 1.05 * summary.output_tok_s[1]


def test_it_sees_through_a_head_that_is_too_modest():
    trace = trace_of(np.full(400, 4), np.full((400, 4), 0.1), responses=8)
    summary = simulate(SLOPED, trace, policies=POLICIES, workload=DECODING).summary
    assert summary.verify_len[0] == pytest.approx(5, abs=0.01) and summary.verify_len[1] < 2


def test_it_shortens_blocks_to_fit_the_token_budget():
    profile = SLOPED | {"verify": {"tokens": [1, 100], "ms": [10, 11]}}
    engine = {"max_num_batched_tokens": 64}
    results = simulate(profile, random_trace(), policies=POLICIES, workload=DECODING, engine=engine)
    assert lead(results.summary) > -0.01
    assert results.summary.output_tok_s[0] > 1.3 * results.summary.output_tok_s[1]


def test_it_leads_where_prompts_push_steps_over_a_cliff():
    workload = {"concurrency": 512, "input_tokens": 256, "output_tokens": 512}
    inputs = {"profile": "v4-flash-b300-fitted", "trace": "v4-flash-dspark", "workload": workload}
    results = dspark_sim.run(
        {"version": 1, "repeats": 1, "policies": POLICIES[:3]} | inputs, workers=1
    )
    assert lead(results.summary) > 0.03


def test_a_list_of_traces_gives_a_panel_that_equals_each_ones_own_run():
    traces = ["v4-flash-dspark", "smollm2-pair"]
    small = ["workload.concurrency=4", "workload.requests=8", "workload.output_tokens=12"]
    small += ["repeats=2", "profile=qwen3-8b-h100"]
    both = dspark_sim.run("league", overrides=[*small, f"trace={traces}"], workers=1)
    policies = "policies=[{name: dspark, type: dspark, k: 5}, {type: fixed, k: 5}]"
    one = dspark_sim.run("league", overrides=[*small, f"trace={traces[1]}", policies], workers=1)
    ours = both.summary.set_index(["trace", "policy"]).output_tok_s[traces[1]]
    assert ours[["dspark", "fixed-5"]].tolist() == one.summary.output_tok_s.tolist()
    assert set(both.differences.against) == {"dspark", "best-fixed"}
    assert both.differences.throughput_gain_ci95.notna().all()
