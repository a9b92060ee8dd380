"""Sessions and the host tier against arithmetic, on steps of 10 ms."""

import json
from pathlib import Path

import numpy as np
import pytest

import dspark_sim
from dspark_sim.sim.scenario import build_cluster
from dspark_sim.workloads.lengths import Uniform
from dspark_sim.workloads.pauses import ExponentialPause
from dspark_sim.workloads.sessions import GeneratedSessions
from dspark_sim.workloads.traffic import Workload, generate
from tests.builders import FLAT, SLOPED, experiment, only_row, replay, scenario, simulate

# Prompts of 48, 80 and 112 tokens.
THREE_TURNS = {
    "sessions": {"turns": 3, "think_s": 2, "system_tokens": 32, "count": 1},
    "concurrency": 1,
    "input_tokens": 16,
    "output_tokens": 16,
}
VARIED = {"turns": {"type": "uniform", "min": 2, "max": 8}, "system_tokens": 64}
VARIED["think_s"] = {"type": "exponential", "mean": 0.5}


def whole_run(workload, **settings):
    return only_row(workload=workload, measure="whole-run", **settings)


def with_sessions(**changes):
    return THREE_TURNS | {"sessions": THREE_TURNS["sessions"] | changes}


def test_one_session_alone_takes_the_sum_of_its_calls_and_pauses():
    row = whole_run(THREE_TURNS, slo={"user_tok_s": 99})
    assert (row["completed"], row["sessions"], row["session_attainment"]) == (3, 1, 1)
    assert row["mean_session_s"] == pytest.approx(3 * 0.16 + 2 * 2)
    assert row["model_wait_fraction"] == pytest.approx(0.48 / 4.48)


def test_a_faster_policy_brings_the_next_call_sooner():
    policies = [{"type": "fixed", "k": 4}]  # 3 tokens a round
    assert whole_run(THREE_TURNS, policies=policies)["mean_session_s"] == pytest.approx(4.18)


@pytest.mark.parametrize(("method", "system_hit"), [("dspark", 32), ("eagle", 16)])
def test_each_prompt_holds_the_earlier_outputs_and_the_system_prompt(method, system_hit):
    """An output's last token is never computed, so its block cannot be hit."""
    settings = experiment(
        workload=with_sessions(count=2),
        measure="whole-run",
        engine={"prefix_cache": True},
        policies=[{"type": "fixed" if method == "dspark" else "mtp", "k": 1, "method": method}],
    )
    calls = dspark_sim.run(settings, workers=1, records=True).requests
    assert calls["session"].tolist() == [0, 0, 0, 1, 1, 1]
    assert calls["input_tokens"].tolist() == [48, 80, 112] * 2
    assert calls["cached_tokens"].tolist() == [0, 48, 80, system_hit, 48, 80]


def test_a_closed_loop_obeys_littles_law():
    workload = THREE_TURNS | {"sessions": VARIED | {"count": 1500}, "concurrency": 20}
    row = only_row(SLOPED, workload=workload, engine={"prefix_cache": True})
    assert row["sessions"] == 1500
    assert row["sessions_per_s"] * row["mean_session_s"] == pytest.approx(20, rel=0.02)


def test_a_rate_counts_sessions_and_too_high_a_one_is_overload():
    """Four slots serve 25 calls a second, which is 5 sessions."""
    workload = THREE_TURNS | {"sessions": VARIED, "concurrency": None, "rate": [2, 7]}
    summary = simulate(workload=workload, engine={"max_num_seqs": 4}).summary
    assert summary["overloaded"].tolist() == [False, True]
    assert summary["sessions_per_s"][0] == pytest.approx(2, rel=0.15)
    assert summary["output_tok_s"][1] == pytest.approx(25 * 16, rel=0.01)


@pytest.mark.parametrize(("think_s", "warns"), [(2, True), (0, False), (VARIED["think_s"], False)])
def test_equal_pauses_are_warned_of(think_s, warns):
    results = simulate(workload=with_sessions(think_s=think_s, count=8) | {"concurrency": 4})
    assert any("equally long" in warning for warning in results.warnings) == warns


@pytest.mark.parametrize(("read_ms", "warns"), [(0, True), (1e-6, False)])
def test_a_drafter_that_reads_long_contexts_for_free_is_warned_of(read_ms, warns):
    block = {"requests": [1], "ms": [1], "kv_read_ms_per_token": read_ms}
    profile = FLAT | {"kv_read_ms_per_token": 1e-5, "draft": {"block": block}}
    workload, policies = with_sessions(system_tokens=20_000), [{"type": "fixed", "k": 2}]
    results = simulate(profile, workload=workload, policies=policies, measure="whole-run")
    assert any("favours speculation" in warning for warning in results.warnings) == warns


def test_sessions_that_outgrow_the_model_are_told_its_context_first():
    results = simulate(FLAT | {"max_context": 70}, workload=THREE_TURNS, measure="whole-run")
    assert "the model's context of 70 tokens" in " ".join(results.warnings[:3])


def test_the_terminal_and_the_page_give_session_times_and_hits(cli):
    """Of 240 prompt tokens, 48 + 80 are hits."""
    settings = experiment(workload=THREE_TURNS, measure="whole-run", engine={"prefix_cache": True})
    Path("agents.yaml").write_text(json.dumps(settings))
    out = " ".join(cli("run", "agents.yaml", "--out", "out", "--workers", 1).out.split())
    assert "4.48 (11%)" in out and "53% of prompt tokens are hit on the GPU, and 0% are" in out
    page = Path("out/report.html").read_text()
    assert "<td>10.7%</td>" in page and "<td>53.3%</td><td>0.0%</td><td>0.0%</td>" in page


def test_a_session_depends_on_no_load():
    some = Uniform(type="uniform", min=1, max=9)
    pause = ExponentialPause(type="exponential", mean=1)
    sessions = GeneratedSessions(some, pause, 8, some, some, some)
    few, many = (
        generate(Workload(*load, 1, 1, count, sessions=sessions), 3, 1)
        for load, count in [((2, None), 5), ((None, 4.0), 9)]
    )
    for one, other in zip(
        [*few.calls, few.text_draws], [*many.calls, many.text_draws], strict=True
    ):
        assert (one == other[: len(one)]).all()


def test_a_session_goes_on_after_a_lost_call_and_counts_as_failed():
    row = whole_run(THREE_TURNS, engine={"kv_tokens": 100}, slo={"user_tok_s": 1})
    assert row[["completed", "rejected", "sessions", "failed_sessions"]].tolist() == [2, 1, 0, 1]
    assert np.isnan(row["mean_session_s"]) and row["session_attainment"] == 0


def test_the_times_of_survivors_are_not_compared():
    """Without drafts, calls of 30 tokens time out, and only sessions of short calls are left."""
    workload = THREE_TURNS | {"sessions": VARIED | {"count": 40}, "timeout_s": 0.2}
    workload["output_tokens"] = {"type": "choice", "values": [5, 5, 5, 30]}
    policies = [{"type": "none"}, {"type": "fixed", "k": 4}]
    results = simulate(workload=workload, policies=policies, measure="whole-run")
    assert (results.summary["failed_sessions"] > 0).tolist() == [True, False]
    assert "time to complete" not in " ".join(results.answer)
    assert "of sessions lost a call" in " ".join(results.warnings[:3])


@pytest.mark.parametrize("router", ["session-affine", "prefix-affine", "round-robin"])
def test_affine_routers_keep_a_session_on_its_replica(router):
    sessions = GeneratedSessions(4, 0.1, 0, 32, 32, 8)
    workload = Workload(4, None, 1, 1, 20, sessions=sessions)
    run = scenario(workload=workload, prefix_cache=True, replicas=3, router=router)
    calls = build_cluster(run, 0, 0).run().requests
    assert set(calls["rank"]) == {0, 1, 2}
    stays = len(set(calls[["session", "rank"]].tolist())) == 20
    assert stays == (router != "round-robin") == (not calls["recomputed_tokens"].any())


def tiered(arrivals, host_kv_tokens=99, **changes):
    """The GPU holds five blocks of 4 tokens, and a token loads in 2 ms."""
    host = {"host_kv_tokens": host_kv_tokens, "host_kv_ms_per_token": 2.0}
    changes = {"prefix_cache": True, "block_size": 4, "kv_tokens": 20} | host | changes
    return replay(arrivals, FLAT, **changes).requests


EVICTED = [(0, "aaaa", 1), (100, "bbbb", 1), (200, "aaaa", 1)]


@pytest.mark.parametrize(
    ("policy", "host_kv_tokens", "on_host"),
    [
        ("write_back", 0, 0),
        ("write_back", 4, 4),
        ("write_back", 12, 8),
        ("write_through", 16, 0),  # all of it holds copies of the second prompt
        ("write_through", 24, 4),
        ("write_through", 32, 8),
    ],
)
def test_hits_on_the_gpu_and_on_the_host_and_recomputed_tokens(policy, host_kv_tokens, on_host):
    last = tiered(EVICTED, host_kv_tokens, host_kv_policy=policy)[-1]
    found = last[["cached_tokens", "host_tokens", "recomputed_tokens"]].tolist()
    assert found == (4 + on_host, on_host, 8 - on_host)


@pytest.mark.parametrize(("prefill", "ttft_ms"), [("chunked", 16 + 10), ("first", 16)])
def test_vllm_loads_before_the_prefill_and_sglang_during_it(prefill, ttft_ms):
    assert tiered(EVICTED, prefill=prefill)[-1]["first_token_ns"] == (200 + ttft_ms) * 1e6


def test_under_vllm_steps_go_on_during_a_load():
    arrivals = [(0, "aaaa", 1), (100, "bbbbbbb", 1), (200, "aaaa", 1), (205, "c", 4)]
    *_, loading, other = tiered(arrivals, kv_tokens=32, host_kv_ms_per_token=10.0)
    assert (other["finish_ns"], loading["finish_ns"]) == (245e6, 290e6)


def test_a_large_host_tier_hits_as_much_as_unlimited_kv():
    workload = THREE_TURNS | {"sessions": VARIED | {"count": 40}, "concurrency": 10}
    engine = {"prefix_cache": True, "kv_tokens": [512, 10**9], "host_kv_tokens": [0, 10**6]}
    summary = simulate(workload=workload, measure="whole-run", engine=engine).summary
    small, tiers, large, _ = (row for _, row in summary.iterrows())
    assert tiers["host_hit_fraction"] > 0 == tiers["recomputed_fraction"]
    for row in (small, tiers):
        parts = row[["gpu_hit_fraction", "host_hit_fraction", "recomputed_fraction"]]
        assert parts.sum() == pytest.approx(large["cached_fraction"])
    assert small["recomputed_fraction"] > 0.1


@pytest.mark.parametrize("prune", [False, True])
def test_plan_finds_the_replicas_for_agents_and_the_agents_for_a_replica(prune):
    """Without pauses, a replica's four slots hold four sessions, and a fifth has to queue."""
    workload = with_sessions(think_s=0, count=24) | {"concurrency": 12}
    settings = {"workload": workload, "engine": {"max_num_seqs": 4}, "plan": {"sensitivity": 0}}
    settings["slo"] = {"ttft_ms": 25, "attainment": 0.99}
    settings["plan"]["prune"] = prune
    assert dspark_sim.plan(experiment(**settings), workers=1).table["replicas"].tolist() == [3]
    settings["plan"] = {"find": "load", "sensitivity": 0}
    found = dspark_sim.plan(experiment(**settings), workers=1)
    assert "up to 4 sessions in progress" in " ".join(found.answer)


def test_tune_does_not_take_sessions_for_a_batch_size(cli):
    workload = with_sessions(count=8) | {"concurrency": [2, 4]}
    Path("agents.yaml").write_text(json.dumps(experiment(workload=workload)))
    assert cli("tune", "agents.yaml", "--out", "out", "--workers", 1).status == 0
    assert "sessions pause" in " ".join(Path("out/settings.txt").read_text().split())
    assert not Path("out/vllm-schedule.json").exists()
