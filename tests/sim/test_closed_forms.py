"""The simulator against arithmetic and queueing theory."""

import math

import numpy as np
import pytest
from pytest import approx

from dspark_sim.policies.dspark import Dspark
from dspark_sim.policies.fixed import Fixed
from dspark_sim.sim.scenario import build_cluster
from dspark_sim.workloads.lengths import Exponential
from dspark_sim.workloads.traffic import Workload
from tests.builders import (
    FLAT,
    SLOPED,
    constant_trace,
    drawn_trace,
    only_row,
    random_trace,
    scenario,
    simulate,
    trace_of,
)

DRAFTING = FLAT | {
    "gpus": 2,
    "draft": {
        "block": {"requests": [1, 1000], "ms": [3, 3]},
        "autoregressive": {"requests": [1, 1000], "ms": [1, 1]},
    },
}
ONE_REQUEST = {"concurrency": 1, "requests": 1}


@pytest.mark.parametrize("measure", ["steady", "whole-run"])
@pytest.mark.parametrize(
    ("policy", "step_ms", "emitted", "verified"),
    [
        ({"type": "none"}, 10, 1, 1),
        ({"type": "mtp"}, 11, 2, 2),
        ({"type": "mtp", "k": 3}, 13, 3, 4),
        ({"type": "fixed", "k": 1}, 13, 2, 2),
        ({"type": "fixed", "k": 4}, 13, 3, 5),
        ({"type": "threshold", "threshold": 0.7}, 13, 3, 5),
        ({"type": "threshold", "threshold": 0.71}, 13, 1, 1),
        ({"type": "dspark"}, 13, 3, 5),
        ({"type": "dspark", "k": 1, "mode": "sync"}, 13, 2, 2),
    ],
)
def test_flat_costs(policy, step_ms, emitted, verified, measure):
    """One step gives the first token, and 60 / emitted steps give the rest."""
    workload = {"concurrency": 8, "requests": 80, "input_tokens": 50, "output_tokens": 61}
    trace = constant_trace(accepted=2, confidence=0.7)
    row = only_row(DRAFTING, trace, workload=workload, policies=[policy], measure=measure)
    # When all move together and each has one token to go, the drafter is skipped.
    skipped_ms = (step_ms - 10) * (emitted == 1 and measure == "whole-run")
    latency_s = ((1 + 60 / emitted) * step_ms - skipped_ms) / 1000
    tpot_ms = step_ms / emitted - skipped_ms / 60
    assert row.output_tok_s == approx(8 * 61 / latency_s)
    assert row.output_tok_s_per_gpu == approx(row.output_tok_s / 2)
    assert [row.mean_tpot_ms, row.p99_tpot_ms] == approx([tpot_ms] * 2)
    assert row.user_tok_s == approx(1000 / tpot_ms)
    assert row.mean_ttft_ms == approx(step_ms)
    assert (row.accept_len, row.verify_len) == approx((emitted, verified))
    assert row.wasted_fraction == approx((verified - emitted) / verified)
    assert (row.completed, row.output_tokens) == (80, 80 * 61)


@pytest.mark.parametrize("k", [1, 2, 5])
def test_accepted_length_is_a_geometric_sum(k):
    trace = drawn_trace(np.full((100_000, 5), 0.8), responses=100)
    workload = {"concurrency": 16, "requests": 100, "output_tokens": 2000}
    row = only_row(trace=trace, workload=workload, policies=[{"type": "fixed", "k": k}])
    assert row.accept_len == approx((1 - 0.8 ** (k + 1)) / 0.2, rel=0.01)


@pytest.mark.parametrize("utilisation", [0.3, 0.7])
def test_md1_waiting_time(utilisation):
    """One request at a time, for 5 steps of 10 ms. Pollaczek and Khinchine give the wait."""
    workload = {"rate": utilisation / 0.05, "requests": 30_000, "output_tokens": 5}
    row = only_row(workload=workload, engine={"max_num_seqs": 1}, repeats=2)
    assert row.mean_ttft_ms - 10 == approx(utilisation * 50 / (2 * (1 - utilisation)), rel=0.05)
    assert not row.overloaded


def test_littles_law():
    """The load is sampled from the replicas; the time in the system comes from the records."""
    workload = Workload(None, 30.0, 20, Exponential(type="exponential", mean=40), requests=3000)
    policy = Dspark(k=4, lag=2)
    run = scenario(SLOPED, random_trace(), policy=policy, workload=workload, replicas=2)
    cluster, loads = build_cluster(run, 0, 0), []

    def sample():
        while True:
            yield cluster.env.timeout(7_000_001)
            loads.append(cluster.pools[0].loads.sum())

    cluster.env.process(sample())
    requests = cluster.run().requests
    stay_s = (requests["finish_ns"] - requests["sent_ns"]).mean() / 1e9
    assert np.mean(loads) == approx(30 * stay_s, rel=0.04)


def test_closed_loop_obeys_littles_law():
    workload = {"concurrency": 32, "requests": 1000, "input_tokens": 100, "output_tokens": 200}
    row = only_row(SLOPED, random_trace(), workload=workload, policies=[{"type": "dspark"}])
    stay_s = (row.mean_ttft_ms + 199 * row.mean_tpot_ms) / 1000
    assert row.output_tok_s / 200 * stay_s == approx(32, rel=0.01)


def test_chunked_prefill_and_every_cost_term():
    """A 10-token prompt in chunks of 4, 4 and 2, then one decode on a context of 10."""
    profile = {
        "version": 1,
        "verify": {"tokens": [1, 11], "ms": [1, 11]},
        "host_ms_per_step": 100,
        "host_ms_per_request": 1000,
        "kv_read_ms_per_token": 0.5,
        "prefill_attention_ms_per_pair": 0.01,
    }
    workload = ONE_REQUEST | {"input_tokens": 10, "output_tokens": 2}
    row = only_row(profile, workload=workload, engine={"max_num_batched_tokens": 4})
    assert row.mean_ttft_ms == approx(10 + 3 * 1100 + 0.5 * (0 + 4 + 8) + 0.01 * 55)
    assert row.mean_tpot_ms == approx(1 + 1100 + 0.5 * 10)


def test_a_decode_pool_computes_one_token_of_the_prompt():
    workload = ONE_REQUEST | {"input_tokens": 5000, "output_tokens": 2}
    assert only_row(SLOPED, workload=workload, engine={"prefill": "none"}).mean_ttft_ms == 5


def test_a_step_pads_up_to_its_graph():
    profile = {"version": 1, "graph_limit": 8, "verify": {"tokens": [1, 4, 8], "ms": [1, 2, 7]}}
    workload = {"concurrency": [2, 4, 5], "input_tokens": 1, "output_tokens": 20}
    assert simulate(profile, workload=workload).summary.mean_tpot_ms.tolist() == approx([2, 2, 7])


def test_preemption_recomputes_the_last_admitted():
    """Two requests of 4 + 4 tokens in a pool of 10.

    They hold 4 + 4, then 5 + 5. In step 3 the second gives way with 2 tokens out. The first ends
    with step 4; step 5 recomputes the second's 6 tokens and emits its third, and step 6 its last.
    """
    run = scenario(workload=Workload(2, None, 4, 4, requests=2), block_size=1, kv_tokens=10)
    records = build_cluster(run, 0, 0).run()
    assert (records.requests["finish_ns"] / 1e6).tolist() == [40, 60]
    assert records.requests["preemptions"].tolist() == [0, 1]
    assert records.window_counts["prefill_tokens"] == 4 + 4 + 6


@pytest.mark.parametrize(("kv_tokens", "second_starts"), [(26, False), (28, True)])
def test_lookahead_takes_kv(kv_tokens, second_starts):
    """A prompt of 10 with 4 drafts needs 14 slots, so two of them need 28."""
    workload, policy = Workload(2, None, 10, 1, requests=2), Fixed(k=4)
    run = scenario(workload=workload, policy=policy, block_size=1, kv_tokens=kv_tokens)
    first, second = build_cluster(run, 0, 0).run().requests["finish_ns"]
    assert (first == second) == second_starts


def test_only_what_can_never_fit_is_rejected():
    lengths = {"type": "choice", "values": [32, 33]}
    workload = {"concurrency": 3, "requests": 400, "input_tokens": lengths, "output_tokens": 32}
    policies = [{"type": "none"}, {"type": "dspark"}]
    results = simulate(workload=workload, engine={"kv_tokens": 64}, policies=policies)
    summary = results.summary
    assert (summary.completed + summary.rejected).tolist() == [400, 400]
    assert summary.rejected[0] == summary.rejected[1] == approx(200, abs=30)
    assert any("rejected" in warning for warning in results.warnings)


@pytest.mark.parametrize("measure", ["steady", "whole-run"])
@pytest.mark.parametrize("load", [{"concurrency": 2}, {"rate": 5}])
def test_rejecting_everything_leaves_metrics_undefined(load, measure):
    workload = load | {"requests": 10, "input_tokens": 1, "output_tokens": 64}
    row = only_row(workload=workload, engine={"kv_tokens": 64}, measure=measure)
    assert not row.output_tok_s > 0 and math.isnan(row.accept_len)
    assert (row.completed, row.rejected, row.on_frontier) == (0, 10, False)
    assert math.isnan(row.user_tok_s)


def test_one_token_outputs_have_no_tpot():
    row = only_row(workload={"concurrency": 4, "output_tokens": 1})
    assert math.isnan(row.mean_tpot_ms) and math.isnan(row.accept_len)
    assert row.output_tok_s == approx(400)


@pytest.mark.parametrize("router", ["round-robin", "least-loaded"])
def test_replicas_share_the_load(router):
    workload = {"concurrency": 12, "requests": 120, "input_tokens": 1, "output_tokens": 50}
    cluster = {"replicas": 3, "router": router}
    row = only_row(SLOPED, workload=workload, cluster=cluster, measure="whole-run")
    assert row.output_tok_s_per_gpu == approx(4 / (5.2 / 1000))


def test_least_loaded_waits_less_than_round_robin():
    workload = {"rate": 12, "output_tokens": {"type": "exponential", "mean": 25}}
    cluster = {"replicas": 4, "router": ["round-robin", "least-loaded"]}
    summary = simulate(workload=workload, cluster=cluster, engine={"max_num_seqs": 1}).summary
    assert summary.mean_ttft_ms[1] < 0.7 * summary.mean_ttft_ms[0]


@pytest.mark.parametrize("measure", ["steady", "whole-run"])
@pytest.mark.parametrize("requests", [50, 2000])
def test_overload_is_reported_and_kept_off_the_frontier(measure, requests):
    """Sixteen slots of one second each serve 16 requests a second."""
    workload = {"rate": [2, 14, 18, 1000], "requests": requests, "output_tokens": 100}
    engine = {"max_num_seqs": 16, "prefill": "none"}
    summary = simulate(workload=workload, engine=engine, measure=measure, repeats=2).summary
    assert summary.overloaded.tolist() == [False, False, True, True]
    assert not summary.on_frontier[2:].any()
    if measure == "steady":
        assert summary.output_tok_s[3] == approx(1600)


LONG_TAIL = {"type": "choice", "values": [10, 2000], "weights": [49, 1]}  # mean 49.8


def test_a_long_tail_has_built_up_before_the_window_opens():
    """A step costs 1 ms a token, so 49.8 output tokens cost 48.8 + 200 ms with their prompt."""
    profile = FLAT | {"verify": {"tokens": [1, 10_000], "ms": [1, 10_000]}}
    workload = {"concurrency": 64, "input_tokens": 200, "output_tokens": LONG_TAIL}
    row = only_row(profile, workload=workload, repeats=3)
    assert row.output_tok_s == approx(1000 * 49.8 / 248.8, rel=0.05)


def test_overload_by_a_long_tail_is_found():
    """Sixteen slots serve 1,600 tokens a second, or 32 requests."""
    workload = {"rate": [24, 40], "output_tokens": LONG_TAIL}
    summary = simulate(workload=workload, engine={"max_num_seqs": 16}, repeats=3).summary
    assert summary.overloaded.tolist() == [False, True]


def test_equal_lengths_are_not_locked_into_even_spacing():
    """A step with any prefill costs 30 ms, not 10. With 64 requests at random phases of a cycle
    of 64 steps, a share (63/64)^64 of the steps has none."""
    profile = FLAT | {"graph_limit": 64, "verify": {"tokens": [64, 65, 9999], "ms": [10, 30, 30]}}
    workload = {"concurrency": 64, "input_tokens": 100, "output_tokens": 64}
    row = only_row(profile, workload=workload, repeats=20)
    assert row.output_tok_s == approx(64_000 / (30 - 20 * (63 / 64) ** 64), rel=0.03)
    assert row.output_tok_s_ci95 > 0


def test_a_cap_holds_arrivals_at_the_client():
    workload = {"rate": 1000, "concurrency": 4, "output_tokens": 20}
    results = simulate(workload=workload, slo={"ttft_ms": 100})
    assert results.summary.mean_client_wait_ms[0] > 1000
    assert "meet the SLO: none for none" in results.answer[0]
    row = results.summary.iloc[0]
    assert (row.output_tok_s, row.mean_ttft_ms, row.overloaded) == (approx(400), 10, False)
    assert any("less than the offered rate" in warning for warning in results.warnings)


def test_a_short_wait_at_the_client_is_within_a_loose_slo():
    workload = {"rate": 12, "concurrency": 4, "output_tokens": 20}
    results = simulate(workload=workload, slo={"ttft_ms": 2000})
    assert results.summary.mean_client_wait_ms[0] > results.summary.mean_ttft_ms[0] / 2
    assert "meet the SLO: 4 for none" in results.answer[0]


def test_slo_counts_requests_that_meet_both_limits():
    """Four requests share one slot: first tokens come after 10, 110, 210 and 310 ms."""
    workload = {"concurrency": 4, "requests": 4, "output_tokens": 10}
    settings = {"workload": workload, "engine": {"max_num_seqs": 1}, "measure": "whole-run"}
    results = simulate(**settings, slo={"user_tok_s": 100, "ttft_ms": 250, "attainment": 0.75})
    assert results.summary.slo_attainment[0] == 0.75
    assert "meet the SLO: 4 for none" in results.answer[0]
    assert only_row(**settings, slo={"user_tok_s": 101, "ttft_ms": 250}).slo_attainment == 0


def test_domain_mix():
    """Easy requests take 1 + 20 steps for 101 tokens, and hard ones 1 + 100."""
    trace = trace_of([4] * 100 + [0] * 100, np.ones((200, 4)), 4, ["easy"] * 2 + ["hard"] * 2)

    def tpot_ms(**domains):
        workload = {"concurrency": 8, "requests": 2000, "output_tokens": 101, "domains": domains}
        return only_row(trace=trace, workload=workload, policies=[{"type": "fixed"}]).mean_tpot_ms

    assert (tpot_ms(easy=1), tpot_ms(easy=0, hard=1)) == approx((2, 10))
    assert tpot_ms(easy=3, hard=1) == approx(4, rel=0.06)


def test_the_end_of_a_response_is_not_replayed_as_rejections():
    trace = trace_of(([3] * 8 + [2, 1, 0]) * 2, np.ones((22, 3)), responses=2)
    workload = ONE_REQUEST | {"output_tokens": 601}
    row = only_row(trace=trace, workload=workload, policies=[{"type": "fixed", "k": 2}])
    assert row.accept_len == 3


def test_rounds_are_replayed_in_order_and_called_approximate():
    trace = trace_of([3, 0, 1] * 4, np.ones((12, 3)), dense=False)
    workload = ONE_REQUEST | {"output_tokens": 1 + 7 * 10}
    results = simulate(trace=trace, workload=workload, policies=[{"type": "fixed"}])
    assert results.summary.accept_len[0] == approx(7 / 3)
    assert any("approximate" in warning for warning in results.warnings)
