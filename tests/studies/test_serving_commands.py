"""Serving commands, against the settings that vLLM 0.35.0 and SGLang 1.0.1 take and refuse."""

import json
import shlex
from dataclasses import replace
from itertools import pairwise

import pytest

from dspark_sim.policies.by_batch_size import ByBatchSize
from dspark_sim.policies.dspark import Dspark, Oracle
from dspark_sim.policies.fixed import NoSpeculation, fixed_length
from dspark_sim.profiles.drafters import METHODS
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.estimate.estimator import estimate_profile
from dspark_sim.provenance import Provenance
from dspark_sim.sim.scenario import PrefillPool
from dspark_sim.studies.tuning.commands import serving_commands
from dspark_sim.studies.tuning.served import ServingOptions
from tests.builders import FLAT, constant_trace, scenario

ONE_MS = {"requests": [1, 64], "ms": [1, 1]}
SCHEDULE = ByBatchSize(3, schedule=((1, 8, 3), (9, 64, 0)))


def fixed(method, k=3):
    return fixed_length(METHODS[method], k)


def deployed(policy, model="Qwen3-8B", hardware="1×H100 SXM", gpus=1, details=None, **changes):
    origin = {"model": model, "hardware": hardware, "details": details or {}}
    draft = {"block": ONE_MS, "autoregressive": ONE_MS}
    profile = FLAT | {"gpus": gpus, "draft": draft, "provenance": origin}
    return scenario(profile, policy=policy, max_num_seqs=64, **changes)


def words(command):
    return shlex.split(command.text.replace("\\\n", ""))


def flags(command):
    return dict(pairwise([*words(command), ""]))


def test_a_lookup_starts_in_vllm_as_it_was_recorded_and_untrimmed():
    lookup = {"prompt_lookup_min": 2, "prompt_lookup_max": 4}
    trace = replace(constant_trace(), provenance=Provenance(details=lookup))
    vllm, sglang = serving_commands(deployed(fixed("ngram"), trace=trace))
    config = json.loads(flags(vllm)["--speculative-config"])
    assert config == {"method": "ngram", "num_speculative_tokens": 3} | lookup
    assert "tree" in sglang.refusal and not vllm.notes
    for command in serving_commands(deployed(Dspark(4, METHODS["ngram"]))):
        assert "verifies every draft" in command.refusal


def test_whole_commands_for_dspark_by_confidence():
    vllm, sglang = serving_commands(deployed(Dspark(4)))
    drafter = "deepseek-ai/dspark_qwen3_8b_block7"
    assert " ".join(words(vllm)) == (
        "vllm serve Qwen/Qwen3-8B --tensor-parallel-size 1 --max-num-seqs 64 "
        '--max-num-batched-tokens 8192 --speculative-config {"method":"dspark",'
        f'"num_speculative_tokens":4,"model":"{drafter}","draft_sample_method":"probabilistic",'
        '"enable_adaptive_verification":true}'
    )
    assert " ".join(words(sglang)) == (
        "SGLANG_RAGGED_VERIFY_MODE=compact python -m sglang.launch_server "
        "--model-path Qwen/Qwen3-8B --tp-size 1 --max-running-requests 64 "
        "--chunked-prefill-size 8192 --speculative-algorithm DSPARK "
        f"--speculative-draft-model-path {drafter} --speculative-dspark-block-size 4 "
        "--speculative-dspark-sps-table-path sglang-table.json"
    )
    assert list(sglang.files) == ["sglang-table.json"]


def test_mtp_needs_no_path_and_all_three_of_sglangs_lengths():
    vllm, sglang = serving_commands(deployed(fixed("mtp", 5), "DeepSeek-V4-Flash"))
    assert "model" not in json.loads(vllm.speculative_config)
    assert " ".join(words(sglang)).endswith(
        "--speculative-algorithm NEXTN --speculative-num-steps 5 --speculative-eagle-topk 1 "
        "--speculative-num-draft-tokens 6 --speculative-use-rejection-sampling"
    )
    assert "has no MTP head" in serving_commands(deployed(fixed("mtp")))[0].notes[0]


def test_a_greedy_recording_is_served_greedily_by_its_own_drafter():
    trace, details = constant_trace(), {"temperature": 0.0, "target": "a/big", "drafter": "a/small"}
    trace = replace(trace, provenance=trace.provenance.model_copy(update={"details": details}))
    vllm, sglang = serving_commands(deployed(fixed("draft_model"), "a/big", trace=trace))
    config = {"method": "draft_model", "num_speculative_tokens": 3, "model": "a/small"}
    assert json.loads(vllm.speculative_config) == config
    assert "--speculative-use-rejection-sampling" not in words(sglang)


def test_limits_are_per_rank_in_vllm_and_totals_in_sglang():
    details = {"deployment": {"ep": 8, "kv": "fp8", "memory_fraction": 0.8}}
    own = deployed(fixed("dspark"), "DeepSeek-V4-Pro", gpus=2, details=details, dp_ranks=4)
    vllm, sglang = map(flags, serving_commands(own))
    sizes = {"--tensor-parallel-size": "2", "--data-parallel-size": "4", "--max-num-seqs": "64"}
    assert vllm.items() >= (sizes | {"--gpu-memory-utilization": "0.8"}).items()
    sizes = {"--tp-size": "8", "--attn-dp-size": "4", "--ep-size": "8"}
    totals = {"--max-running-requests": "256", "--chunked-prefill-size": "32768"}
    assert sglang.items() >= (sizes | totals).items()
    assert "--enable-expert-parallel" in vllm and "--enable-dp-lm-head" in sglang
    assert "--kv-cache-dtype" in vllm and "--kv-cache-dtype" in sglang


def test_an_estimated_profile_names_its_model_layout_and_architecture():
    deployment = Deployment(model="qwen3.6-35b-a3b", gpu="h200", tp=2, ep=2, kv="fp8")
    vllm, sglang = serving_commands(scenario(estimate_profile(deployment), policy=Dspark(4)))
    assert " ".join(words(vllm)).startswith(
        "vllm serve Qwen/Qwen3.6-35B-A3B --tensor-parallel-size 2 --enable-expert-parallel "
        "--kv-cache-dtype fp8 "
    )
    assert "gated delta" in sglang.refusal


@pytest.mark.parametrize(
    ("policy", "changes", "vllm", "sglang"),
    [
        (Dspark(4), {"model": "Qwen3.5-35B-A3B"}, "", "gated delta"),
        (Dspark(4), {"model": "Qwen/Qwen3-Next-80B-A3B-Instruct"}, "", "gated delta"),
        (fixed("dspark"), {"model": "Qwen3.5-35B-A3B"}, "", ""),
        (Dspark(4), {"hardware": "8 × A100-SXM4-80GB"}, "FlashAttention 2", ""),
        (Dspark(4), {"hardware": "1 × RTX-5090"}, "FlashAttention 2", ""),
        (Dspark(4), {"dp_ranks": 2}, "", "dense drafter"),
        (Dspark(4), {"dp_ranks": 2, "model": "DeepSeek-V4-Flash"}, "", ""),
        (Dspark(4), {"dp_ranks": 2, "model": "DeepSeek-V4-Flash", "gpus": 2}, "", "saves nothing"),
        (SCHEDULE, {}, "", "each batch size"),
        (SCHEDULE, {"dp_ranks": 2}, "data-parallel", "each batch size"),
        (Oracle(4), {}, "type oracle", "type oracle"),
    ],
)
def test_what_an_engine_refuses_has_a_reason_and_no_command(policy, changes, vllm, sglang):
    commands = serving_commands(deployed(policy, **changes))
    for command, cause in zip(commands, (vllm, sglang), strict=True):
        assert cause in command.refusal and bool(command.text) != bool(cause)


@pytest.mark.parametrize(("model", "refused"), [("V4.1-Flash", True), ("V4-Flash", False)])
def test_of_disaggregated_models_only_v4_1_must_be_static(model, refused):
    own = deployed(Dspark(4), f"DeepSeek-{model}")
    own = replace(own, prefill_pool=PrefillPool(own.profile, 1))
    assert bool(serving_commands(own)[1].refusal) == refused


@pytest.mark.parametrize("model", [None, "--trust-remote-code/x", "configs/mine.json"])
def test_what_is_unknown_is_a_placeholder_with_a_note(model):
    _, sglang = serving_commands(deployed(Dspark(4), model, None))
    assert flags(sglang)["--model-path"] == "MODEL"
    assert flags(sglang)["--speculative-draft-model-path"] == "DRAFTER_PATH"
    assert all(option in " ".join(sglang.notes) for option in ("--model", "--drafter", "--gated"))


def test_names_stay_one_word_and_plain_decoding_has_no_drafter():
    name = "it's $(here)"
    vllm, sglang = serving_commands(deployed(fixed("eagle")), ServingOptions(name, f"{name}2"))
    assert flags(vllm)["serve"] == flags(sglang)["--model-path"] == name
    assert json.loads(flags(vllm)["--speculative-config"])["model"] == f"{name}2"
    assert not any("specul" in own.text for own in serving_commands(deployed(NoSpeculation())))


def test_a_host_tier_is_sized_in_each_engines_own_unit():
    sized = FLAT | {"gpus": 2, "kv_bytes": {"context_tokens": 1, "per_token": 2**16}}
    vllm, sglang = serving_commands(scenario(sized, kv_tokens=2**19, host_kv_tokens=2**21))
    assert flags(vllm)["--kv-offloading-size"] == "256" and flags(sglang)["--hicache-ratio"] == "4"
