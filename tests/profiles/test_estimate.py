"""Estimates against published model sizes, arithmetic done by hand, and limits of physics."""

import json
import re
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import yaml
from pytest import approx

import dspark_sim
from dspark_sim.errors import InputError
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.sweep import expand
from dspark_sim.profiles.costs import Batch, costs_of, step_cost
from dspark_sim.profiles.drafters import METHODS
from dspark_sim.profiles.estimate import timing
from dspark_sim.profiles.estimate.catalogue import catalogue, find_model
from dspark_sim.profiles.estimate.configs import checkpoint_of
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.estimate.estimator import DoesNotFitError, Replica, estimate_profile
from dspark_sim.profiles.estimate.gpus import data_sheets, find_gpu
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.planning.sensitivity import perturbations
from tests.builders import FLAT, scenario, simulate

DENSE = {
    "model_type": "llama",
    "hidden_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "intermediate_size": 100,
    "vocab_size": 1000,
    "max_position_embeddings": 512,
}
EMBEDDINGS, ATTENTION, MLP = 2 * 1000 * 64, 2 * 64 * 64 + 2 * 64 * 16, 3 * 64 * 100
KV = 2 * 2 * 8 * 2  # bytes for a token in a layer
MIXTURE = {"n_routed_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 10}
LATENT = {"kv_lora_rank": 12, "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8}
LATENT_PARAMS = 64 * 8 * 12 + 64 * 16 + 12 * 8 * 16 + 8 * 8 * 64
LINEAR = {
    "full_attention_interval": 4,
    "linear_num_key_heads": 2,
    "linear_key_head_dim": 8,
    "linear_num_value_heads": 4,
    "linear_value_head_dim": 8,
    "linear_conv_kernel_dim": 4,
}
MAMBA = {
    "hybrid_override_pattern": "M-M*",
    "mamba_num_heads": 4,
    "mamba_head_dim": 8,
    "ssm_state_size": 16,
    "n_groups": 1,
    "conv_kernel": 4,
    "mlp_hidden_act": "relu2",
}


def replica(config=None, **keys):
    if config:
        Path("model.json").write_text(json.dumps(config))
    return Replica.of(Deployment(**{"model": "model.json", "gpu": "h100"} | keys))


@pytest.mark.parametrize(
    ("changes", "params", "kv_bytes"),
    [
        ({}, 4 * (ATTENTION + MLP), (4 * KV, 0, 0)),
        ({"tie_word_embeddings": True}, 4 * (ATTENTION + MLP) - 64_000, (4 * KV, 0, 0)),
        (
            {"sliding_window": 9, "layer_types": ["sliding_attention"] * 3 + ["full_attention"]},
            4 * (ATTENTION + MLP),
            (KV, 3 * KV, 0),
        ),
        ({"sliding_window": 9, "use_sliding_window": False}, 4 * (ATTENTION + MLP), (4 * KV, 0, 0)),
        (
            MIXTURE | {"first_k_dense_replace": 1, "n_shared_experts": 1},
            4 * ATTENTION + MLP + 3 * (7 * 3 * 64 * 10 + 64 * 6),
            (4 * KV, 0, 0),
        ),
        (LATENT, 4 * (LATENT_PARAMS + MLP), (4 * 16 * 2, 0, 0)),
        (
            LINEAR,
            ATTENTION + 4 * MLP + 3 * (64 * (16 + 16 + 32 + 32 + 8) + 32 * 64),
            (KV, 0, 3 * 2 * (32 * 8 + 64 * 3)),
        ),
        (
            MAMBA,
            ATTENTION + 2 * 64 * 100 + 2 * (64 * (32 + 32 + 16 + 16 + 4) + 32 * 64),
            (KV, 0, 2 * 2 * (32 * 16 + 64 * 3)),
        ),
    ],
)
@pytest.mark.parametrize("nested", [False, True])
def test_parameters_and_kv_by_hand(changes, params, kv_bytes, nested):
    own = replica({"text_config": DENSE | changes} if nested else DENSE | changes)
    size = own.kv_bytes()
    assert own.checkpoint.architecture.params == EMBEDDINGS + params
    assert (size.per_token, size.per_window_token, size.per_request) == kv_bytes


@pytest.mark.parametrize(
    ("model", "billions", "active", "kv_bytes"),
    [  # as their makers state them
        ("Qwen3-32B", 32.8, 32.8, 2 * 64 * 8 * 128 * 2),
        ("Llama-3.3-70B-Instruct", 70.6, 70.6, 327_680),
        ("Qwen3-235B-A22B", 235, 22, 192_512),
        ("DeepSeek-R1-0528", 671, 37, 70_272),
        ("Kimi-K2.5", 1026, 32, 70_272),
        ("gpt-oss-120b", 116.8, 5.7, 36_864),
        ("Qwen3.5-397B-A17B", 397, 17, 30_720),
        ("DeepSeek-V4-Flash", 284, 13.5, None),
        ("GLM-5", 744, 41, None),
        ("gemma-4-26B-A4B-it", 25.2, 3.8, None),
        ("NVIDIA-Nemotron-3-Nano-30B-A3B-BF16", 31.6, 3.6, 6144),
        ("Mixtral-8x7B-v0.1", 46.7, 12.9, 131_072),
    ],
)
def test_the_catalogue_has_the_known_sizes(model, billions, active, kv_bytes):
    own = replica(model=model)
    assert own.checkpoint.architecture.params / 1e9 == approx(billions, rel=0.005)
    assert own.checkpoint.architecture.active_params / 1e9 == approx(active, rel=0.03)
    assert kv_bytes in (None, own.kv_bytes().per_token)


@pytest.mark.parametrize(
    ("stated", "weights", "kv"),
    [
        ({"quant_method": "fp8"}, "fp8", "bf16"),
        ({"quant_method": "awq", "bits": 4}, "int4", "bf16"),
        ({"quant_method": "gptq", "bits": 4}, "int4", "bf16"),
        ({"quant_method": "mxfp4"}, "mxfp4", "bf16"),
        ({"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}, "nvfp4", "fp8"),
        ({"config_groups": {"a": {"weights": {"type": "float", "num_bits": 8}}}}, "fp8", "bf16"),
    ],
)
def test_quantisation_and_the_kv_that_goes_with_it(stated, weights, kv):
    own = replica(DENSE | {"quantization_config": stated})
    assert (own.checkpoint.weights, own.kv) == (weights, kv)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"layer_types": ["hyena"] * 4}, "layer_types has 'hyena', a kind of layer"),
        ({"hybrid_override_pattern": "M*X*"}, "has 'X'"),
        ({"mamba_d_state": 16}, "'mamba_d_state' describes"),
        ({"sparse_attention_config": {"k": 1}}, "'sparse_attention_config' describes"),
        ({"hidden_size": None}, "lacks the key 'hidden_size'"),
        ({"n_routed_experts": 8}, "lacks the key 'num_experts_per_tok'"),
        ({"model_type": "qwen3"}, "lacks the key 'head_dim'"),
        ({"model_type": "mistral", "num_key_value_heads": None}, "key 'num_key_value_heads'"),
        ({"vocab_size": None, "vocab_sise": 9}, "'vocab_sise' a misspelling"),
        ({"vocab_size": "many"}, "vocab_size: is 'many'"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 8}}, "'gptq' with these"),
    ],
)
def test_a_config_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        checkpoint_of(DENSE | changes, "config.json")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--model Qwen3-32C --gpu h100", "Did you mean 'Qwen/Qwen3-32B'"),
        ("--model Qwen3-32B --gpu h2000", "Did you mean 'h200'"),
        ("--model Qwen3-32B --gpu h100 --tp 3", "Choose from: 1, 2, 4, 8"),
        ("--model Qwen3-32B --gpu h100 --ep 2", "has no experts"),
        ("--model gpt-oss-20b --gpu h100 --ep 2", "must divide the replica's 1 GPUs"),
        ("--model Llama-3.3-70B-Instruct --gpu l40s", "The smallest `tp` that fits is 4."),
        ("--model Qwen3-8B --gpu h100 --memory-fraction 90", "memory_fraction"),
    ],
)
def test_bad_options(cli, options, message):
    result = cli("profile", "estimate", *options.split(), "--out", "p.yaml")
    assert (result.status, message in result.err, Path("p.yaml").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("changes", "caveat"),
    [
        ({"model_type": "acme"}, "'acme' is not known, so the model is assumed to be a dense"),
        ({"model_type": None}, "is missing, so the model is assumed to be a dense"),
        ({"model_type": "acme"} | MIXTURE, "assumed to have just what its keys describe"),
        ({"_name_or_path": "acme/Model-AWQ"}, "`--weights int4`"),
    ],
)
def test_what_a_config_leaves_open_is_a_caveat(changes, caveat):
    assert replica(DENSE).checkpoint.caveats == []
    assert caveat in replica(DENSE | changes).profile().provenance.caveats[0]


@pytest.mark.parametrize(
    ("path", "weights"),
    [
        ("M-FP8/config.json", "fp8"),
        ("m_nvfp4.json", "nvfp4"),
        ("M-MXFP4/snapshots/0a/config.json", "mxfp4"),
        ("M-quantized.w4a16/config.json", "int4"),
        ("M-GPTQ-Int8/config.json", "fp8"),
        ("fp8/M-BF16/config.json", None),
        ("hawq-8B/config.json", None),
    ],
)
def test_a_name_that_says_quantised_is_a_caveat_until_weights_are_given(path, weights):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(json.dumps(DENSE))
    found = replica(model=path).checkpoint
    assert found.weights == "bf16"
    assert re.findall(r"--weights (\w+)", str(found.caveats)) == [weights] * bool(weights)
    assert replica(model=path, weights="bf16").checkpoint.caveats == []
    Path(path).write_text(json.dumps(DENSE | {"quantization_config": {"quant_method": "fp8"}}))
    assert replica(model=path).checkpoint.caveats == []


def test_other_names_go_to_hugging_face(monkeypatch):
    def download(name, file):
        if (name, file) != ("a/b", "config.json"):
            raise huggingface_hub.errors.EntryNotFoundError("404")
        Path(file).write_text(json.dumps(DENSE))
        return file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert find_model("a/b").architecture.hidden_size == 64
    with pytest.raises(InputError, match=r"Hugging Face did not give it.*'Qwen/Qwen3-32B'"):
        find_model("Qwen/Qwen3-32C")


def test_gpus_by_any_spelling_or_a_users_sheet():
    assert find_gpu("a100") is find_gpu("A100-SXM4-80GB") is find_gpu("NVIDIA A100 sxm4 80gb")
    assert all(gpu.source and find_gpu(gpu.name.upper()) is gpu for gpu in data_sheets())
    Path("mine.yaml").write_text("memory_gib: 80\nbandwidth_gb_s: 1000\nbf16_tflops: 300\n")
    profile = replica(model="Qwen3-8B-FP8", gpu="mine.yaml").profile()
    assert re.search("no run had the GPU mine.*mine has no fp8", str(profile.provenance.caveats))


@pytest.mark.parametrize("model", list(catalogue())[::4])
def test_no_step_beats_the_data_sheet(model):
    own = replica(model=model, gpu="b300", tp=4, weights="nvfp4")
    try:
        verify = own.profile().verify
    except DoesNotFitError as error:
        assert own.checkpoint.architecture.params * 0.5625 > 4 * 250e9, error
        return
    architecture, gpu = own.checkpoint.architecture, own.gpu
    active = (architecture.active_params - 2 * architecture.head_params) / 4
    assert verify.ms == sorted(verify.ms)
    assert verify.ms[0] > active * 0.5 / gpu.bandwidth_gb_s / 1e6
    assert verify.ms[-1] > 2 * active * verify.tokens[-1] / gpu.fp4_tflops / 1e9


def test_experts_touched_against_drawn_routing():
    shard, c = replica(model="Qwen3-30B-A3B").shard, timing.Constants(routing_evenness=1e6)
    draws = np.random.default_rng(0).random((200, 16, 128)).argsort()[..., :8]
    drawn = np.mean([len(np.unique(step)) for step in draws]) / 128
    assert timing.touched_share(shard, c, 1) == approx(8 / 128)
    assert timing.touched_share(shard, c, 16) == approx(drawn, rel=0.03)


def test_the_pool_follows_the_kv_type_and_kv_heads():
    def pool(**keys):
        return replica(model="Qwen3-32B-FP8", **keys).kv_tokens()

    assert pool(kv="fp8") == approx(2 * pool(), abs=1)
    eight, sixteen = (replica(model="Qwen3-32B", tp=tp).kv_bytes() for tp in (8, 16))
    assert eight.per_token == sixteen.per_token == 262_144 // 8


def test_a_window_caps_what_is_read_and_kept():
    window = {"tokens": 100, "kv_read_ms_per_token": 0.5, "prefill_attention_ms_per_pair": 0.01}
    size = {"context_tokens": 200, "per_token": 1, "per_window_token": 4, "per_request": 400}
    profile = Profile.model_validate(FLAT | {"window": window, "kv_bytes": size, "kv_tokens": 900})

    def cost(**batch):
        return step_cost(costs_of(profile), Batch(2, **batch), 2)

    assert [cost(context_tokens=n).kv_read_ms for n in (60, 5000)] == [30, 100]
    assert cost(base_tokens=11, decodes=1, prefill_pairs=9000).prefill_attention_ms == 10
    assert profile.kv_tokens_at(800) == 900 * 5 / 2  # 5 bytes a token at 200, and 2 at 800


def test_a_drafters_attention_is_charged_for_each_pass():
    curve = {"requests": [1], "ms": [1.0], "kv_read_ms_per_token": 0.01}
    costs = costs_of(
        Profile.model_validate(FLAT | {"draft": {"eagle": curve}}), METHODS["eagle"], 3
    )
    assert step_cost(costs, Batch(1, draft_length=3, context_tokens=200), 4).draft_ms == 9


def test_a_request_longer_than_the_context_is_rejected_and_counted():
    workload = {"concurrency": 2, "requests": 10, "input_tokens": [69, 70], "output_tokens": 31}
    results = simulate(FLAT | {"max_context": 100}, workload=workload)
    assert list(results.summary.rejected) == [0, 10]
    assert any("the model's context" in warning for warning in results.warnings)


def test_a_plan_varies_steps_by_the_profiles_band():
    own = scenario(FLAT | {"error_band": {"low": -0.25, "high": 0.5}})
    for band, factors in ((own.profile.band, (1.5, 0.75)), (None, (1.1, 0.9))):
        varied = perturbations(0.1, band)
        ms = [varied[name](own).profile.verify.ms[0] for name in ("steps_slower", "steps_faster")]
        assert ms == approx([own.profile.verify.ms[0] * factor for factor in factors])


IN_PLACE = {
    "version": 1,
    "repeats": 1,
    "profile": {"model": "Qwen/Qwen3-32B", "gpu": ["h100", "h200"], "tp": 2},
    "trace": {"accept_len": 2.8, "gamma": 3},
    "workload": {"concurrency": 8, "requests": 64},
    "policies": [{"type": "none"}, {"type": "mtp", "k": 3, "method": "eagle"}],
}


def test_profiles_and_a_trace_in_place(cli):
    results = dspark_sim.run(IN_PLACE, workers=1)
    summary = results.summary.set_index(["policy", "gpu"])
    assert summary.accept_len["mtp-3", "h100"] == approx(2.8, rel=0.03)
    assert summary.mean_tpot_ms["none", "h200"] < summary.mean_tpot_ms["none", "h100"]
    assert any("estimated" in text and "% longer" in text for text in results.warnings[:3])

    options = "--model Qwen/Qwen3-32B --gpu h200 --tp 2 --out p.yaml"
    assert cli("profile", "estimate", *options.split()).status == 0
    assert (
        read_profile(Path("p.yaml")) == expand(open_experiment(IN_PLACE)).points[1].scenario.profile
    )
    shown = cli("profile", "show", "p.yaml").out
    assert re.search(r"weights +30\.51\b", shown)  # 32.76 billion of 2 bytes, over two GPUs
    assert yaml.safe_load(Path("p.yaml").read_text())["provenance"]["kind"] == "estimated"


def test_an_estimate_sets_ranks_batching_and_each_policys_pool():
    mixture = {"model": "gpt-oss-120b", "gpu": "b200", "dp": 4, "ep": 4, "engine": "sglang"}
    own = {"type": "none", "name": "own", "profile": {"model": "Qwen3-8B", "gpu": "a100"}}
    settings = IN_PLACE | {"profile": mixture, "policies": [*IN_PLACE["policies"], own]}
    plain, drafting, other = (point.scenario for point in expand(open_experiment(settings)).points)
    assert (plain.dp_ranks, plain.gpus, plain.prefill) == (4, 4, "first")
    assert drafting.kv_tokens < plain.kv_tokens
    assert other.profile == estimate_profile(Deployment(model="Qwen3-8B", gpu="a100"))
    assert (other.gpus, other.prefill) == (1, "chunked")
    with pytest.raises(InputError, match=r"cluster\.dp_ranks: .* is for 4"):
        expand(open_experiment(settings | {"cluster": {"dp_ranks": 2}}))
