"""The smallest and the most extreme runs, for every built-in policy, against arithmetic.

Unless a test says otherwise, a step takes 10 ms whatever it holds, and drafting is free.
"""

import re
from pathlib import Path

import numpy as np
import pytest
import yaml
from pytest import approx

from dspark_sim import InputError
from dspark_sim.policies import research
from dspark_sim.policies.table import POLICY_TYPES
from tests.builders import FLAT, PER_TOKEN, constant_trace, experiment, simulate

RESEARCH = ("LongRun", "SpeedFloor", "LearnedCosts")
TRUSTING = ["mtp", "fixed", "by-batch-size", "ema"]  # these never read a confidence
PLANNING = ["threshold", "dspark", "sync", "sglang", "vllm", *RESEARCH]

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
both_modes = pytest.mark.parametrize("prefill", ["chunked", "first"])


def policies(k):
    entries = {
        "none": {"type": "none"},
        **{kind: {"type": kind, "k": k} for kind in ("mtp", "fixed", "dspark", "sglang", "vllm")},
        "priced": {"type": "priced", "k": k},
        "sync": {"type": "dspark", "mode": "sync"},
        "threshold": {"type": "threshold", "threshold": 0.5},
        "oracle": {"type": "oracle"},
        "by-batch-size": {"type": "by-batch-size", "schedule": [[1, 1024, k]]},
        "ema": {"type": "ema", "slots": {"1": {"candidate_steps": [k]}}},
        **{n: {"type": "python", "policy": f"dspark_sim.policies.research:{n}"} for n in RESEARCH},
    }
    return [{"name": name} | entry for name, entry in entries.items()]


def settings_of(prefill, k=2, engine=None, **workload):
    return {
        "policies": policies(k),
        "measure": "whole-run",
        "repeats": 1,
        "engine": {"prefill": prefill} | (engine or {}),
        "workload": {"input_tokens": 8, "output_tokens": 13} | workload,
    }


def sure(k=2):
    return constant_trace(accepted=k, gamma=k, confidence=1)


def summary_of(settings, trace=None, profile=FLAT, undefined="rate|mean_client_wait_ms"):
    """Only intervals and the columns that `undefined` matches are empty, and wholly so."""
    summary = simulate(profile, trace or sure(), **settings).summary.set_index("policy")
    numbers = summary.select_dtypes("number")
    empty = [column for column in numbers if re.fullmatch(f"{undefined}|.*_ci95", column)]
    assert numbers[empty].isna().all(axis=None)
    assert list(numbers.columns[~np.isfinite(numbers).all()]) == empty
    return summary


def expect(rows, **values):
    for column, value in values.items():
        assert rows[column].to_dict() == approx(dict.fromkeys(rows.index, value)), column


def test_every_type_of_policy_is_here():
    assert {entry["type"] for entry in policies(1)} == set(POLICY_TYPES)
    assert set(RESEARCH) == set(research.__all__)


@both_modes
def test_one_token_outputs(prefill):
    """The prefill emits the only token, so nothing is ever decoded."""
    never_decoded = r".*tpot.*|user_tok_s.*|(accept_len|verify_len|wasted_fraction).*"
    summary = summary_of(
        settings_of(prefill, concurrency=4, requests=12, output_tokens=1),
        undefined=f"rate|mean_client_wait_ms|{never_decoded}",
    )
    expect(summary, completed=12, output_tokens=12, duration_s=0.03, output_tok_s=400)
    expect(summary, mean_ttft_ms=10, p99_ttft_ms=10, on_frontier=False)


@both_modes
@pytest.mark.parametrize("k", [1, 2])
def test_one_request_whose_drafts_are_certain(prefill, k):
    """After the first token, twelve more come k + 1 to a step."""
    summary = summary_of(settings_of(prefill, k, concurrency=1, requests=1), sure(k))
    for rows, per_step in ((summary.loc[["none"]], 1), (summary.drop("none"), k + 1)):
        duration_s = 0.01 * (1 + 12 / per_step)
        expect(rows, completed=1, duration_s=duration_s, output_tok_s=13 / duration_s)
        expect(rows, mean_ttft_ms=10, mean_tpot_ms=10 / per_step, p99_tpot_ms=10 / per_step)
        expect(rows, accept_len=per_step, verify_len=per_step, wasted_fraction=0)


@both_modes
@pytest.mark.parametrize("k", [1, 2])
def test_confidences_of_0_that_are_right(prefill, k):
    trace = constant_trace(accepted=0, gamma=k, confidence=0)
    summary = summary_of(settings_of(prefill, k, concurrency=1, requests=2), trace)
    expect(summary, accept_len=1, mean_tpot_ms=10, output_tok_s=100)
    # SGLang's smallest graph holds a lone request's whole block, so it verifies that.
    wasteful = [*TRUSTING, "sglang"]
    expect(summary.loc[wasteful], verify_len=k + 1, wasted_fraction=k / (k + 1))
    expect(summary.drop(wasteful), verify_len=1, wasted_fraction=0)


@both_modes
def test_confidences_of_0_that_are_wrong(prefill):
    trace = constant_trace(accepted=2, gamma=2, confidence=0)
    summary = summary_of(settings_of(prefill, concurrency=1, requests=2), trace)
    lucky = [*TRUSTING, "sglang", "oracle"]
    expect(summary.loc[lucky], accept_len=3, mean_tpot_ms=10 / 3)
    expect(summary.drop(lucky), accept_len=1, mean_tpot_ms=10)


@both_modes
def test_confidences_of_1_that_are_wrong(prefill):
    trace = constant_trace(accepted=0, gamma=2, confidence=1)
    summary = summary_of(settings_of(prefill, concurrency=4, requests=8), trace)
    expect(summary, accept_len=1, mean_tpot_ms=10, output_tok_s=400)
    expect(summary.loc[TRUSTING + PLANNING], verify_len=3, wasted_fraction=2 / 3)
    expect(summary.loc[["none", "oracle"]], verify_len=1, wasted_fraction=0)


@both_modes
def test_certain_drafts_that_gain_nothing(prefill):
    """At 1 ms a token every budget ties, and whichever is taken gives 1 ms a token."""
    summary = summary_of(settings_of(prefill, concurrency=1, requests=2), profile=PER_TOKEN)
    expect(summary, mean_ttft_ms=8, wasted_fraction=0)
    expect(summary.loc[["none", *TRUSTING]], mean_tpot_ms=1)
    assert summary.mean_tpot_ms.between(1, 14 / 12).all()  # the last step may overshoot by two


@both_modes
def test_a_kv_pool_that_holds_one_request(prefill):
    """A request fills its one block, so four that are sent together are served in turn."""
    engine = {"kv_tokens": 21, "block_size": 21}
    summary = summary_of(settings_of(prefill, engine=engine, concurrency=4, requests=4))
    for rows, steps in ((summary.loc[["none"]], 13), (summary.drop("none"), 5)):
        expect(rows, completed=4, rejected=0, preemptions=0, duration_s=4 * steps / 100)
        expect(rows, mean_ttft_ms=10 + 1.5 * 10 * steps, mean_tpot_ms=10 * (steps - 1) / 12)


@both_modes
def test_a_kv_pool_of_one_requests_tokens_loses_none_to_preemption(prefill):
    engine = {"kv_tokens": 21, "block_size": 1}
    summary = summary_of(settings_of(prefill, engine=engine, concurrency=4, requests=8))
    expect(summary, completed=8, rejected=0, output_tokens=8 * 13)
    assert (summary.output_tok_s * summary.duration_s).tolist() == approx([8 * 13] * len(summary))


@both_modes
def test_a_kv_pool_one_token_short_rejects_every_request(prefill):
    engine = {"kv_tokens": 20, "block_size": 1}
    results = simulate(**settings_of(prefill, engine=engine, concurrency=4, requests=4))
    expect(results.summary, completed=0, rejected=4, output_tokens=0, on_frontier=False)
    assert not np.isinf(results.summary.select_dtypes("number")).any(axis=None)
    assert results.answer == ["No request completed: all were rejected."]


@both_modes
def test_an_overloaded_open_loop(prefill):
    """One slot serves a request in 20 ms, or 30 ms without drafts, and one comes every 1 ms."""
    rows = "".join(f"{row / 1000},8,3\n" for row in range(50))
    Path("a.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n" + rows)
    settings = settings_of(prefill, engine={"max_num_seqs": 1}) | {
        "workload": {"arrivals": "a.csv"}
    }
    summary = summary_of(settings, undefined="concurrency")
    for rows, service_ms in ((summary.loc[["none"]], 30), (summary.drop("none"), 20)):
        expect(rows, overloaded=True, on_frontier=False, output_tok_s=3000 / service_ms)
        expect(rows, completed=50, mean_ttft_ms=10 + 24.5 * (service_ms - 1))


@both_modes
@pytest.mark.parametrize("output_tokens", [1, 13])
def test_one_request_of_a_steady_loop(prefill, output_tokens):
    """The window lasts from one departure to the next, so it holds one request's work."""
    settings = settings_of(prefill, concurrency=1, requests=1, output_tokens=output_tokens)
    summary = simulate(FLAT, sure(), **settings | {"measure": "steady"}).summary.set_index("policy")
    for rows, per_step in ((summary.loc[["none"]], 1), (summary.drop("none"), 3)):
        duration_s = 0.01 * (1 + (output_tokens - 1) / per_step)
        expect(rows, completed=1, duration_s=duration_s, output_tok_s=output_tokens / duration_s)


# Settings, the statuses of run, plan, tune and check, and what they must explain.
EDGES = {
    "one token": (
        settings_of("chunked", concurrency=1, requests=4, output_tokens=1)
        | {"repeats": 2, "slo": {"ttft_ms": 1}},
        [0, 1, 0, 0],
        ["TPOT and speed per user are empty", "lengths are empty"],
    ),
    "one request": (
        settings_of("first", rate=1, requests=1) | {"slo": {"ttft_ms": 1}},
        [0, 1, 0, 0],
        ["Fewer than 10 arrivals", "One repeat gives no intervals"],
    ),
    "all rejected": (
        settings_of("first", engine={"kv_tokens": 16}, concurrency=2, requests=4),
        [0, 1, 2, 0],
        ["can never fit the KV pool", "guards nothing"],
    ),
    "overloaded": (
        settings_of("chunked", engine={"max_num_seqs": 1}, rate=1000, output_tokens=2, requests=20),
        [0, 1, 0, 0],
        ["left off the frontier", "the backlog keeps growing"],
    ),
}


@pytest.mark.parametrize("edge", EDGES)
def test_the_commands_and_the_report_cope(cli, edge):
    settings, statuses, explanations = EDGES[edge]
    kept = [entry for entry in policies(2) if entry["name"] in ("mtp", "dspark")]
    usual = {"slo": {"user_tok_s": 50}, "plan": {"sensitivity": 0, "max_replicas": 1}}
    content = experiment(FLAT, sure(), **usual | settings | {"policies": kept})
    Path("e.yaml").write_text(yaml.safe_dump(content))
    lines = ("run --out out", "plan --no-report", "tune", "check --baseline b.json --update")
    results = [cli(*line.split(), "e.yaml", "--workers", 1) for line in lines]
    assert [result.status for result in results] == statuses
    printed = "".join(result.out + result.err for result in results)
    assert all(explanation in printed for explanation in explanations)
    page = re.sub(r"(?s)<script.*?</script>|<[^>]*>", " ", Path("out/report.html").read_text())
    tables = [path.read_text() for path in Path().rglob("*.csv")]
    assert not re.findall(r"(?i)\b(?:nan|inf)\b", "\n".join([printed, page, *tables]))


def test_a_transfer_that_would_never_end_is_refused_in_words():
    with pytest.raises(InputError, match=r"centuries\. Check the KV transfer"):
        simulate(
            FLAT,
            workload={"concurrency": 1, "requests": 1, "input_tokens": 10**7, "output_tokens": 2},
            cluster={"prefill_replicas": 1, "kv_transfer_ms_per_token": 3.6e6},
            measure="whole-run",
        )


def test_points_that_failed_are_not_called_rejected():
    def fails_when_alone(step):
        return step.offered + 0 // (step.requests - 1)

    policies = [{"type": "python", "policy": fails_when_alone}]
    workload = {"concurrency": 2, "requests": 2, "input_tokens": 2, "output_tokens": 4}
    with pytest.raises(InputError) as caught:
        simulate(
            policies=policies,
            workload=workload,
            engine={"max_num_seqs": [1, 2]},
            measure="whole-run",
        )
    assert caught.value.results.answer[0].endswith("=1: Every point failed, so there is no result.")
