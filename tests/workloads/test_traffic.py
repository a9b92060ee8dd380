"""Replayed, bursty, scheduled and mixed traffic, and looking inside a run."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pytest import approx

import dspark_sim
from dspark_sim.workloads.traffic import Period, Workload, generate
from tests.builders import FLAT, PER_TOKEN, experiment, log_of, only_row, simulate, trace_of


def write_arrivals(*requests):
    lines = ["arrived_at,num_prefill_tokens,num_decode_tokens"]
    Path("a.csv").write_text("\n".join(lines + [",".join(map(str, row)) for row in requests]))
    return "a.csv"


def test_a_replay_measures_the_whole_file_at_each_multiplier(cli):
    """Requests of 0.1 s arrive at 0, 1 and 4 s."""
    file = write_arrivals((10, 8, 10), (11, 8, 10), (12, 0, 0), (14, 8, 10))
    workload = {"arrivals": file, "load_multiplier": [1, 4]}
    Path("e.yaml").write_text(yaml.safe_dump(experiment(workload=workload)))
    result = cli("run", "e.yaml", "--out", "out")
    assert "Vidur format, times in s: 3 requests over 4 s (0.75 a second)" in result.out
    assert "1 with zero tokens" in result.out and "zero input or output" in result.err
    summary = pd.read_csv("out/summary.csv")
    assert summary[["load_multiplier", "rate", "completed", "duration_s"]].to_numpy().tolist() == [
        [1, 0.75, 3, 4.1],
        [4, 3, 3, 1.1],
    ]
    settings = json.loads(Path("out/manifest.json").read_text())["settings"]
    assert dspark_sim.run(settings).summary.duration_s.tolist() == [4.1, 1.1]


def test_a_replay_is_overloaded_when_its_queue_grows():
    """Sixteen slots of 0.1 s each serve 160 requests a second."""
    file = write_arrivals(*[(row / 100, 1, 10) for row in range(1000)])
    workload = {"arrivals": file, "load_multiplier": [1.5, 1.8]}
    summary = simulate(workload=workload, engine={"max_num_seqs": 16}).summary
    assert summary.overloaded.tolist() == [False, True]


def test_jitter_spreads_a_grid_and_keeps_each_requests_lengths():
    log = log_of([(3000 * (row // 500), row + 1, 1) for row in range(2000)])
    workload = Workload(None, None, 1, 1, 2000, arrivals=log, jitter_s=3, speed_up=2)
    traffic = generate(workload, 0, 0)
    gaps_s = np.diff(traffic.due_ns) / 1e9
    assert gaps_s.min() >= 0 and (gaps_s.mean(), gaps_s.std()) == approx((0.003, 0.003), rel=0.1)
    assert sorted(traffic.input_tokens[:500]) == list(range(1, 501))


def test_a_files_lengths_stay_in_their_pairs_under_generated_arrivals():
    Path("l.csv").write_text("num_prefill_tokens,num_decode_tokens\n10,2\n10,2\n10,2\n70,9\n")
    settings = experiment(workload={"lengths": "l.csv", "rate": 20})
    requests = dspark_sim.run(settings, records=True).requests
    shares = requests.value_counts(["input_tokens", "output_tokens"], normalize=True).to_dict()
    assert shares == approx({(10, 2): 0.75, (70, 9): 0.25}, abs=0.03)
    assert requests.sent_s.diff().mean() == approx(1 / 20, rel=0.06)


@pytest.mark.parametrize("shape", [0.25, 1, 4])
def test_gamma_gaps_have_their_moments(shape):
    gaps_s = (
        np.diff(generate(Workload(None, 8.0, 1, 1, 100_000, burstiness=shape), 0, 0).due_ns) / 1e9
    )
    assert (gaps_s.mean(), gaps_s.std()) == approx((1 / 8, 1 / 8 / shape**0.5), rel=0.03)


def test_a_schedule_sends_each_period_its_rate():
    schedule = (Period(100, 10), Period(50, 0), Period(10, 900))
    due_s = generate(Workload(None, None, 1, 1, 10_000, schedule=schedule), 0, 0).due_ns / 1e9
    assert np.histogram(due_s, [0, 100, 150, 160])[0] == approx([1000, 0, 9000], rel=0.08)
    periods = [period._asdict() for period in schedule]
    row = only_row(workload={"schedule": periods, "load_multiplier": 0.1, "output_tokens": 2})
    assert (row.completed, row.rate) == (1000, 1000 / 160)


def test_classes_have_their_own_lengths_text_and_slo():
    """Easy text gives 5 tokens a step, or 500 tok/s, and hard text 100 tok/s."""
    trace = trace_of([4] * 100 + [0] * 100, np.ones((200, 4)), 4, ["easy"] * 2 + ["hard"] * 2)
    classes = [
        {"name": "quick", "weight": 3, "domains": {"easy": 1}},
        {"name": "slow", "output_tokens": 21, "slo": {"user_tok_s": 101}},
    ]
    workload = {"concurrency": 8, "requests": 1000, "output_tokens": 11, "classes": classes}
    results = simulate(
        trace=trace,
        workload=workload | {"domains": {"hard": 1}},
        policies=[{"type": "fixed"}],
        slo={"user_tok_s": 400, "attainment": 0.5},
        measure="whole-run",
    )
    (row,), (quick, slow) = results.summary.itertuples(), results.classes.itertuples()
    assert (quick.user_tok_s, slow.user_tok_s) == approx((500, 100))
    assert (quick.slo_attainment, slow.slo_attainment) == (1, 0)
    assert row.slo_attainment == quick.completed / 1000 == approx(0.75, abs=0.04)
    assert slow.output_tokens == 21 * slow.completed
    assert row.goodput_tok_s == approx(11 * quick.completed / row.duration_s)
    assert "every class meets its SLO: none for" in results.answer[0]


def test_rejections_count_against_the_slo_and_are_told_apart():
    """One runs, one waits until it times out, one finds the queue full, and one cannot fit."""
    file = write_arrivals((0, 1, 5), (0.001, 1, 50), (0.002, 1, 1), (0.003, 999, 1))
    settings = experiment(
        workload={"arrivals": file, "timeout_s": 0.1},
        engine={"max_num_seqs": 1, "max_queue": 1, "kv_tokens": 64},
        slo={"ttft_ms": 1000},
    )
    results = dspark_sim.run(settings, records=True)
    row = results.summary.iloc[0]
    assert (row.rejected, row.queue_full, row.timed_out, row.slo_attainment) == (3, 1, 1, 0.25)
    assert row.goodput_tok_s == approx(5 / 0.101)
    assert results.requests.status.tolist() == ["completed", "timed_out", "queue_full", "too_long"]
    assert sum("per repeat were rejected" in warning for warning in results.warnings) == 3


def test_caches_and_pools_from_the_settings():
    """The second prompt has half of its blocks cached. Decoding takes 10 ms a step."""
    lines = [
        {"timestamp": time, "input_length": 1024, "output_length": 1, "hash_ids": [0, last]}
        for time, last in ((0, 1), (5000, 2))
    ]
    Path("m.jsonl").write_text("\n".join(map(json.dumps, lines)))
    Path("prefill.yaml").write_text(yaml.safe_dump(PER_TOKEN | {"gpus": 3}))
    pool = {"prefill_replicas": 1, "prefill_profile": "prefill.yaml", "kv_transfer_ms": 6}
    summary = simulate(
        workload={"arrivals": "m.jsonl"}, engine={"prefix_cache": [False, True]}, cluster=pool
    ).summary
    assert summary.cached_fraction.tolist() == [0, 0.25]
    assert summary.mean_ttft_ms.tolist() == [1024 + 16, 768 + 16]
    assert summary.output_tok_s_per_gpu.tolist() == approx((summary.output_tok_s / 4).tolist())


def test_several_profiles_are_swept():
    Path("other.yaml").write_text(yaml.safe_dump(FLAT | {"host_ms_per_step": 5}))
    summary = dspark_sim.run(experiment() | {"profile": ["profile.yaml", "other.yaml"]}).summary
    assert dict(summary[["profile", "mean_tpot_ms"]].to_numpy()) == {
        "profile.yaml": 10,
        "other.yaml": 15,
    }


def test_records_and_the_timeline_agree_with_the_summary(cli):
    """Six clients share four slots, and each running request verifies three drafts."""
    settings = experiment(
        workload={"concurrency": 6, "requests": 60, "input_tokens": 100, "output_tokens": 61},
        engine={"max_num_seqs": 4, "block_size": 1},
        policies=[{"type": "fixed", "k": 3}],
        repeats=2,
    )
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    assert cli("run", "e.yaml", "--out", "plain", "--no-report").status == 0
    assert cli("run", "e.yaml", "--out", "out", "--records", "--timeline").status == 0
    assert Path("out/summary.csv").read_bytes() == Path("plain/summary.csv").read_bytes()

    requests, summary = pd.read_parquet("out/requests.parquet"), pd.read_csv("out/summary.csv")
    assert len(requests) == 120 and requests.ttft_ms.mean() == approx(summary.mean_ttft_ms[0])
    assert (requests.ttft_ms - requests.queue_ms).tolist() == approx([10] * 120)
    timeline = pd.read_csv("out/timeline.csv")
    typical = timeline.median(numeric_only=True)
    assert (typical.waiting, typical.batch_size, typical.drafts_per_step) == approx((2, 4, 12))
    assert timeline.kv_tokens.mean() == approx(4 * (100 + 30 + 4), rel=0.03)
    assert "Over time" in Path("out/report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"workload": {"arrivals": "a.csv", "rate": 1}}, "rate: cannot be used with `arrivals`"),
        ({"workload": {"arrivals": "b.csv"}}, "arrivals: no file at 'b.csv'"),
        ({"workload": {"arrivals": "a.csv", "requests": 3}}, "the file gives 2"),
        ({"workload": {"arrivals": {"file": "a.csv", "start_s": 9}}}, "It spans 1 s"),
        ({"workload": {"rate": 1, "load_multiplier": 2}}, "needs `arrivals` or a `schedule`"),
        ({"workload": {"schedule": [{"duration_s": 1, "rate": 0}]}}, "sends nothing"),
        ({"workload": {"rate": 1, "classes": [{"name": "a"}] * 2}}, r"classes\[1\]: two classes"),
        (
            {"workload": {"rate": 1, "classes": [{"name": "a", "domains": {"x": 1}}]}},
            "no such domain",
        ),
        ({"engine": {"max_queue": 4}}, "closed loop"),
        ({"engine": {"prefix_cache": True}}, "needs `workload.arrivals`"),
        (
            {"engine": {"prefix_cache": True}, "workload": {"arrivals": "a.csv"}},
            "needs block hashes",
        ),
        ({"cluster": {"router": "prefix-affine"}}, "needs `engine.prefix_cache"),
        ({"cluster": {"kv_transfer_ms": 1}}, "without a prefill pool"),
    ],
)
def test_settings_that_cannot_work_are_refused(changes, message):
    write_arrivals((0, 1, 1), (1, 1, 1))
    with pytest.raises(dspark_sim.InputError, match=message):
        simulate(**changes)


@pytest.mark.parametrize(("user_tok_s", "share"), [(99, 1), (101, 0)])
def test_a_class_without_an_slo_counts_in_neither_attainment_nor_goodput(user_tok_s, share):
    classes = [{"name": "batch", "weight": 9}, {"name": "chat", "slo": {"user_tok_s": user_tok_s}}]
    workload = {"concurrency": 8, "requests": 200, "output_tokens": 5, "classes": classes}
    results = simulate(workload=workload, measure="whole-run")
    (row,), (_, chat) = results.summary.itertuples(), results.classes.itertuples()
    assert row.slo_attainment == share
    assert row.goodput_tok_s == approx(share * 5 * chat.completed / row.duration_s)
