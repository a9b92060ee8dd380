"""The engines' schedulers, against SGLang's own answers and cases worked by hand."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from dspark_sim import InputError
from dspark_sim.policies.by_batch_size import ByBatchSize
from dspark_sim.policies.ema import DEFAULT_SLOTS, Ema, EmaSlot
from dspark_sim.policies.engines import Sglang, Vllm
from dspark_sim.policies.policy import NO_HISTORY, new_decodes
from dspark_sim.policies.table import ask_rule, lone_step, new_rule
from dspark_sim.profiles.profile import Profile
from dspark_sim.profiles.sglang_tables import AdditiveTable, SpsTable
from dspark_sim.traces.calibration import with_temperatures
from tests.builders import FLAT, SLOPED, constant_trace, only_row, random_trace, simulate

ORACLE = json.loads((Path(__file__).parents[1] / "fixtures/sglang-schedules.json").read_text())[
    "cases"
]
LONG = {"concurrency": 1, "requests": 1, "input_tokens": 1, "output_tokens": 601}


def profile_of(tokens, ms, **more):
    return Profile.model_validate({"version": 1, "verify": {"tokens": tokens, "ms": ms}, **more})


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("case", ORACLE, ids=lambda case: case["id"])
def test_sglang_with_its_own_table_equals_its_compact_mode(case, align):
    table = {"sps": SpsTable, "additive": AdditiveTable}[case["table_kind"]](**case["table"])
    fields = table.profile_fields(as_planner=True)
    gamma, now = case["gamma"], case["confidences"]
    policy = Sglang(gamma, lag=2, align=align, graph_requests=64)
    rule = new_rule(
        policy, policy.planner(Profile.model_validate({"version": 1, **fields}), 1024, 128)
    )
    history, count = case["history_confidences"] or now, len(now)
    confidence = np.array(now + [own or now[0] for own in history], dtype=np.float32)
    decodes = new_decodes(count, gamma, confidence)
    decodes.row[:], decodes.offered[:] = range(count), gamma
    decodes.lagged_row[:] = [count + row if own else NO_HISTORY for row, own in enumerate(history)]
    padding = lone_step(rule, decodes, 0, np.zeros(count, np.int64))
    expected = case["expected_compact"]["align_on" if align else "align_off"]
    assert (decodes.drafts + 1).tolist() == expected["verify_lens"]
    assert count + decodes.drafts.sum() + padding == expected["graph_tokens"]


def test_sglang_pays_for_its_graphs_padding():
    """Nine requests verify whole blocks of five tokens, in the graph for ten."""
    profile = FLAT | {"verify": {"tokens": [1, 45, 50], "ms": [10, 10, 20]}}
    workload = LONG | {"concurrency": 9, "requests": 9}
    rows = simulate(
        profile,
        workload=workload,
        measure="whole-run",
        policies=[{"type": "fixed"}, {"type": "sglang"}],
    ).summary
    assert rows.verify_len.tolist() == [5, 5]
    assert rows.mean_tpot_ms.tolist() == pytest.approx([10 / 3, 20 / 3])


def test_sglang_verifies_whole_blocks_beyond_its_largest_graph():
    policy, steep = Sglang(3, lag=2, graph_requests=4), profile_of([1, 100], [1, 100])
    rule = new_rule(policy, policy.planner(steep, 100, 10))
    assert [ask_rule(rule, [[[0.1] * 3] * 3] * n, 3).sum() for n in (4, 5)] == [0, 15]


def test_sglangs_steps_per_second_table_is_read_at_the_probe_below():
    draft = {"block": {"requests": [1, 2], "ms": [1, 2]}}
    profile = profile_of([1, 101], [1, 101], draft=draft, kv_read_ms_per_token=1)
    table = Sglang(3, table="sps", graph_requests=3).planner(profile, 100, 10)
    assert table.verify_ms[[1, 4, 7, 8, 11, 12, 100]].tolist() == [5, 5, 5, 10, 10, 15, 15]
    assert not table.host_ms.any() and table.kv_read_ms_per_token == 0


def test_sglangs_additive_table_is_linear_across_graph_padding():
    padded = profile_of([1, 32, 64, 128], [1, 60, 64, 96], graph_limit=128)
    table = Sglang(3, table="additive", graph_requests=32).planner(padded, 200, 32)
    assert table.verify_ms[[2, 32, 96, 200]].tolist() == pytest.approx([2, 32, 80, 96])


def test_vllms_table_is_monotone_and_read_at_the_size_above():
    profile = profile_of([1, 4, 8, 16, 32], [1, 3, 2, 9, 17], graph_limit=8, host_ms_per_step=5)
    table = Vllm(3).planner(profile, 64, 10)
    assert table.verify_ms[[1, 2, 5, 8, 9, 16, 24, 64]].tolist() == [1, 3, 3, 3, 9, 9, 13, 33]
    assert not table.host_ms.any()
    smooth = Vllm(3).planner(profile_of([1, 9000], [1, 9000]), 8192, 10).verify_ms
    assert smooth[[3, 9, 17, 449, 513, 1000]].tolist() == pytest.approx([4, 10, 20, 512, 768, 1000])


def test_vllm_counts_prefill_tokens_and_sglang_does_not():
    cliff, blocks = (
        profile_of([1, 16, 17, 200], [10, 10, 100, 100], graph_limit=16),
        [[[0.9] * 3] * 3] * 4,
    )
    drafts = []
    for policy in (Vllm(3, lag=1), Sglang(3, lag=2)):
        drafts.append(
            ask_rule(new_rule(policy, policy.planner(cliff, 200, 20)), blocks, 3, prefills=8).sum()
        )
    assert drafts == [4, 12]


def test_the_oracle_verifies_only_what_is_accepted_and_beats_dspark_on_smooth_costs():
    workload = {"concurrency": [4, 64], "requests": 200, "input_tokens": 1, "output_tokens": 100}
    results = simulate(
        SLOPED,
        random_trace(),
        workload=workload,
        policies=[{"type": "oracle"}, {"type": "dspark"}, {"type": "fixed", "k": 1}],
    )
    oracle, dspark = results.summary[:2], results.summary[2:4]
    assert not oracle.wasted_fraction.any()
    assert (oracle.output_tok_s.values > dspark.output_tok_s.values).all()
    assert "oracle" not in " ".join(results.answer) and any(
        "no bound" in w for w in results.warnings
    )


def test_raw_confidences_undo_the_temperatures():
    sharpened = with_temperatures(constant_trace(confidence=0.75), [0.5] * 4)  # to 0.9
    policy = {"type": "threshold", "threshold": 0.8, "confidences": ["calibrated", "raw"]}
    assert simulate(trace=sharpened, policies=[policy]).summary.verify_len.tolist() == [5, 1]


def draft_lengths(policy, batch_sizes, accepted=0):
    rule = new_rule(policy, policy.planner(profile_of([1], [1]), 1, 1))
    return [ask_rule(rule, [[[0.5] * 7]] * size, 7, accepted=accepted)[0] for size in batch_sizes]


def test_by_batch_size_inherits_over_gaps():
    policy = ByBatchSize(7, schedule=((1, 16, 5), (33, 128, 0), (129, 130, 9)))
    lengths = draft_lengths(policy, [16, 17, 32, 33, 900])
    assert lengths == [5, 5, 5, 0, 7]


@pytest.mark.parametrize(
    ("concurrency", "tpot_ms"), [(1, (10 + 3) / 3), (2, (10 + 1) / 2), (3, 11 - 1 / 600)]
)
def test_by_batch_size_pays_a_pass_for_each_draft_that_it_makes(concurrency, tpot_ms):
    """At a length of 0 it still pays one, in every step but the last."""
    profile = FLAT | {"draft": {"autoregressive": {"requests": [1], "ms": [1]}}}
    policy = {"type": "by-batch-size", "schedule": [[1, 1, 3], [2, 2, 1], [3, 9, 0]]}
    workload = LONG | {"concurrency": concurrency, "requests": concurrency}
    no_confidences = replace(constant_trace(), confidence=None)
    row = only_row(
        profile, no_confidences, policies=[policy], workload=workload, measure="whole-run"
    )
    assert row.mean_tpot_ms == pytest.approx(tpot_ms)


def ema_lengths(slots, accepted, steps, requests=1):
    return draft_lengths(Ema(7, slots=slots), [requests] * steps, accepted)


def test_ema_follows_sglangs_rules():
    # After 15 batches the mean is 2 + 4 × 0.8¹⁵ = 2.14: below 4.25 and 2.25, but above 0.25.
    assert ema_lengths(DEFAULT_SLOTS, 2, 30) == [7] * 15 + [3] * 15
    # Nothing is accepted, so it falls to 0, and tries one draft at every other interval.
    assert ema_lengths(DEFAULT_SLOTS, 0, 31, 8)[1:] == [1] * 15 + [0] * 5 + [1] * 5 + [0] * 5
    assert ema_lengths(DEFAULT_SLOTS, 7, 20, 61)[1:] == [0] * 19  # 61 is padded to 64
    slot = EmaSlot(candidate_steps=[1, 2, 4], warmup_batches=0, update_interval=1, ema_alpha=1)
    assert ema_lengths({1: slot}, 9, 3) == [2, 4, 4]
    assert ema_lengths({1: slot.model_copy(update={"ceiling_coeff": 0.5})}, 9, 3) == [2, 4, 2]


def test_ema_reads_sglangs_config():
    slots = {"warmup_batches": 0, 1: {"candidate_steps": [1, 4]}}
    row = only_row(
        trace=constant_trace(accepted=0), policies=[{"type": "ema", "slots": slots}], workload=LONG
    )
    assert row.verify_len == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize(
    "schedule", [[[2, 4, 1]], [[1, 4, 1], [4, 8, 0]], [[1, 4]], [[1, 4, 0]], []]
)
def test_a_bad_schedule_is_refused(schedule):
    with pytest.raises(InputError, match="schedule"):
        simulate(policies=[{"type": "by-batch-size", "schedule": schedule}])
