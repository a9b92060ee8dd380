"""Each engine's defaults and refusals, and the rules that no recorded schedule covers.

A step takes 10 ms on FLAT, and 1 ms a token on PER_TOKEN.
"""

import json
from pathlib import Path

import pytest

from dspark_sim import InputError
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.sweep import expand
from dspark_sim.policies.by_batch_size import ByBatchSize
from dspark_sim.policies.fixed import Fixed, Mtp
from dspark_sim.profiles.drafters import BLOCK, METHODS
from tests.builders import (
    FLAT,
    PER_TOKEN,
    constant_trace,
    experiment,
    only_row,
    scenario,
    simulate,
    times_ms,
)

POLICIES = [{"type": "none"}, {"type": "fixed"}]


def scenarios(profile=FLAT, **settings):
    sweep = expand(open_experiment(experiment(profile, **{"policies": POLICIES} | settings)))
    return [point.scenario for point in sweep.points]


def test_each_preset_has_its_engines_defaults():
    def limits(**engine):
        return [
            (s.prefill, s.max_num_seqs, s.block_size, s.engine.pipeline_steps)
            for s in scenarios(engine=engine)
        ]

    assert limits() == [("chunked", 1024, 16, 0)] * 2
    assert limits(preset="vllm") == [("chunked", 1024, 64, 1)] * 2
    assert limits(preset="sglang") == [("first", 1024, 16, 1), ("first", 48, 16, 1)]
    assert limits(preset="sglang", max_num_seqs=7, prefill="none") == [("none", 7, 16, 1)] * 2
    (run, _) = scenarios(FLAT | {"pipeline_steps": 0}, engine={"preset": "vllm"})
    assert run.engine.pipeline_steps == 0


@pytest.mark.parametrize(
    ("hardware", "limits"),
    [("2×B300, TP2", (1024, 16384)), ("1 × H100", (1024, 8192)), ("8 A100", (256, 2048))],
)
def test_vllms_limits_follow_the_gpu(hardware, limits):
    run, _ = scenarios(FLAT | {"provenance": {"hardware": hardware}}, engine={"preset": "vllm"})
    assert (run.max_num_seqs, run.max_num_batched_tokens) == limits


def test_a_lookup_costs_nothing_but_its_drafts_are_verified():
    """Every lookup misses. A prompt of 8 takes 8 ms, and each later token 1 + 3."""
    profile = PER_TOKEN | {"draft": {"block": {"requests": [1, 8], "ms": [5, 9], "kv_share": 0.5}}}
    lookup, missing = Fixed(3, METHODS["ngram"]), constant_trace(accepted=0)
    assert times_ms([(0, 8, 3)], profile, missing, policy=lookup) == [(8, 16)]

    policies = [{"type": "fixed", "method": ["dspark", "ngram"]}]
    settings = {"policies": policies, "profile": profile | {"kv_tokens": 800}}
    block, ngram = scenarios(**settings, engine={"max_num_batched_tokens": 64})
    limits = [(s.kv_tokens, s.engine.lookahead, s.engine.max_seqs) for s in (block, ngram)]
    assert limits == [(400, 4, 16), (800, 0, 64)]
    under_sglang = scenarios(**settings, engine={"preset": "sglang"})
    assert [(s.max_num_seqs, s.engine.min_free_slots) for s in under_sglang] == [(48, 4), (48, 1)]
    with pytest.raises(InputError, match="refuses n-gram lookup with data-parallel"):
        scenarios(**settings, engine={"preset": "sglang"}, cluster={"dp_ranks": 2})


@pytest.mark.parametrize(
    ("method", "trace", "warning"),
    [
        ("ngram", "smollm2-ngram", None),
        ("ngram", "smollm2-dspark", "not recorded with n-gram lookup"),
        ("dspark", "smollm2-ngram", "Set `method: ngram`"),
    ],
)
def test_a_lookup_is_not_mixed_up_with_a_model(method, trace, warning):
    policies = [{"type": kind, "method": method, "trace": trace} for kind in ("fixed", "dspark")]
    text = " ".join(simulate(policies=policies).warnings)
    assert ("no block draft cost" in text) == (method != "ngram")
    assert warning in text if warning else "The trace 'smollm2-ngram' is of" not in text


def test_sglangs_defaults_are_totals_over_its_ranks():
    _, run = scenarios(engine={"preset": "sglang"}, cluster={"dp_ranks": 4})
    assert (run.max_num_seqs, run.max_num_batched_tokens) == (12, 2048)
    _, run = scenarios(FLAT | {"dp_ranks": 4}, engine={"preset": "sglang"})
    assert (run.max_num_seqs, run.max_num_batched_tokens) == (12, 2048)


@pytest.mark.parametrize(
    ("engine", "key", "refused", "served", "cause"),
    [
        ("vllm", "hardware", "1 × A100", "1 × H100", "FlashAttention 2"),
        ("sglang", "model", "Qwen3-8B", "DeepSeek-V4-Flash", "dense drafter"),
    ],
)
def test_where_an_engine_cannot_schedule_by_confidence(engine, key, refused, served, cause):
    settings = {"engine": {"preset": engine}, "policies": [{"type": engine}]}
    assert scenarios(FLAT | {"dp_ranks": 2, "provenance": {key: served}}, **settings)
    with pytest.raises(InputError, match=cause):
        scenarios(FLAT | {"dp_ranks": 2, "provenance": {key: refused}}, **settings)


@pytest.mark.parametrize(("engine", "cached"), [({}, 512), ({"prefix_cache": False}, 0)])
def test_a_preset_caches_prefixes_if_the_log_has_hashes(engine, cached):
    row = {"input_length": 600, "output_length": 2, "hash_ids": [1, 2]}
    Path("log.jsonl").write_text("\n".join(json.dumps(row | {"timestamp": t}) for t in (0, 900)))
    results = simulate(workload={"arrivals": "log.jsonl"}, engine={"preset": "vllm"} | engine)
    assert results.summary.get("cached_fraction", [0])[0] == cached / 1200


@pytest.mark.parametrize(
    ("engine", "policy", "cause"),
    [
        (
            {"preset": "vllm", "max_num_batched_tokens": 512},
            {"type": "none"},
            "below `max_num_seqs`",
        ),
        (
            {"preset": "vllm", "max_num_batched_tokens": 5, "max_num_seqs": 1},
            {"type": "fixed", "method": "dflash"},
            r"lookahead \(5\)",
        ),
        ({"preset": "sglang"}, {"type": "ema", "drafter": "block"}, "only EAGLE and MTP"),
        ({"preset": "sglang"}, {"type": "sglang"}, "gated delta"),
        ({"max_num_batched_tokens": 1}, {"type": "mtp", "method": "draft_model"}, "for itself"),
        ({}, {"type": "mtp", "method": "dflash"}, "Choose from: mtp, eagle, draft_model"),
        ({}, {"type": "ema", "method": "eagle", "drafter": "block"}, "not of the kind block"),
    ],
)
def test_what_would_not_start_is_refused(engine, policy, cause):
    profile = FLAT | {"provenance": {"model": "Qwen/Qwen3.5-35B-A3B"}}
    with pytest.raises(InputError, match=cause):
        scenarios(profile, engine=engine, policies=[policy])


@pytest.mark.parametrize(("cap", "slots"), [(7, 1), (8, 2), (12, 2), (13, 3), (18, 3), (19, 4)])
def test_sglang_waits_for_free_slots_under_a_block_drafter(cap, slots):
    """Request i ends after i + 1 rounds of three tokens, and one more request is waiting."""
    arrivals = [(0, 1, 4 + 3 * i) for i in range(cap)] + [(0, 1, 1)]
    settings = {"prefill": "first", "preset": "sglang", "max_num_seqs": cap}
    profile = FLAT | {"pipeline_steps": 0}
    assert times_ms(arrivals, profile, policy=Fixed(4), **settings)[-1][0] == 10 * (slots + 2)
    assert times_ms(arrivals, profile, policy=Mtp(4), **settings)[-1][0] == 30


def test_sglangs_graphs_reach_its_cap_on_requests():
    """Past its largest graph it would verify all four drafts, which never pay here."""
    workload = {"concurrency": 300, "requests": 300, "input_tokens": 1, "output_tokens": 8}
    policies = [{"type": "sglang"}, {"name": "short", "type": "sglang", "graph_requests": 256}]
    rows = simulate(PER_TOKEN, workload=workload, policies=policies, measure="whole-run").summary
    assert rows.verify_len[0] < 2 and rows.verify_len[1] == 5


@pytest.mark.parametrize(("method", "slots"), [("dspark", 5), ("dflash", 4), ("eagle", 20)])
def test_a_block_drafters_pass_must_fit_the_budget(method, slots):
    run = scenario(policy=Fixed(4, METHODS[method]), max_num_batched_tokens=20)
    assert run.engine.max_seqs == slots


def test_admission_needs_room_for_the_prompt_but_not_for_lookahead_past_it():
    """The first holds 2 + 4 tokens, and the second's prompt of 10 just fits beside them."""
    settings = {"policy": Mtp(4), "block_size": 1, "max_num_batched_tokens": 6}
    arrivals = [(0, 2, 1), (0, 10, 1)]
    assert times_ms(arrivals, kv_tokens=16, **settings)[1] == (20, 20)
    assert times_ms(arrivals, kv_tokens=15, **settings)[1] == (30, 30)


@pytest.mark.parametrize(("drafter", "step_ms"), [(BLOCK, 10.5), (METHODS["eagle"], 12.5)])
def test_a_length_of_0_in_vllms_schedule_is_not_free(drafter, step_ms):
    curve = {"requests": [1], "ms": [2], "ms_per_token": 0.5}
    profile = FLAT | {"draft": {"block": curve, "autoregressive": curve}}
    policy = ByBatchSize(3, drafter, schedule=((1, 1, 0), (2, 9, 3)))
    assert times_ms([(0, 1, 100)], profile, policy=policy)[0][0] == step_ms


@pytest.mark.parametrize(("kind", "step_ms"), [("fixed", 10), ("dspark", 10 + 1 + 4 * 0.5)])
def test_only_scheduling_by_confidence_pays_for_it(kind, step_ms):
    profile = FLAT | {"scheduling": {"ms_per_step": 1, "ms_per_request": 0.5}}
    workload = {"concurrency": 4, "requests": 4, "input_tokens": 2, "output_tokens": 31}
    row = only_row(profile, policies=[{"type": kind}], workload=workload, measure="whole-run")
    assert row.mean_tpot_ms == pytest.approx(step_ms / 3)
