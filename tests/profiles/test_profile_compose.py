"""`profile compose`, against a stand-in for NVIDIA's package whose costs are known."""

import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace as Space

import numpy as np
import pytest
from pytest import approx

from dspark_sim.files.bundled import bundled
from dspark_sim.profiles.costs import verify_ms
from dspark_sim.profiles.files import read_profile

BUNDLED = ["qwen3-8b-h100", "qwen3-8b-h200", "v4-flash-b200", "v4-pro-b300"]
PER_REQUEST, PER_CONTEXT, PER_PAIR, PER_PROJECTION, HEAD = 0.004, 5e-5, 8e-7, 0.01, 0.5


def gemm_ms(tokens):
    return 6 + 0.02 * np.maximum(tokens - 128, 0)


class Engine:
    """`dense` has our terms, `fused` times projections with attention, `bent` is neither."""

    def __init__(self, model, gpu, backend, backend_version, tp_size, speculation=None, **options):
        if 32 % tp_size:
            raise AssertionError(f"num_heads 32 should be divisible by tp_size {tp_size} ")
        assert ("moe_ep_size" in options) == ("fused" in model)
        if backend != "vllm":
            raise RuntimeError("perf data directory not found")
        self.model, self.speculation = model, speculation

    def decode_step_per_op(self, n, context, _):
        read_ms = PER_CONTEXT * n * context * (context / 1000 if "bent" in self.model else 1)
        ops = {"ffn_gemm": gemm_ms(n), "logits_gemm": HEAD}
        if "fused" in self.model:
            ops["mla_block"] = PER_PROJECTION * n + PER_CONTEXT * n * max(context - 128, 0)
        else:
            ops |= {"qkv_gemm": PER_PROJECTION * n, "attention": PER_REQUEST * n + read_ms}
        if self.speculation:
            ops["draft_layers"] = self.speculation["draft_config"]["num_hidden_layers"] + n / 100
        return [(name, float(ms), 0, "silicon") for name, ms in ops.items()]

    def predict_prefill_latency(self, n, length, prefix):
        chunk, pairs = length - prefix, sum(range(prefix + 1, length + 1))
        each = PER_PROJECTION * chunk + PER_CONTEXT * prefix + PER_PAIR * pairs
        return gemm_ms(n * chunk) + HEAD + n * (each + PER_REQUEST * ("fused" not in self.model))

    def run_static_per_op(self, batch_size, isl, osl, mode):
        per_token = {"qkv_gemm": 1, "draft_qkv_gemm": 0.003, "draft_head_gemm": 1}
        return [(name, ms * isl, 0, "silicon") for name, ms in per_token.items()], []


def kv_cache(model, *_, **options):
    if "huge" in model:
        raise ValueError("no KV budget: non-KV memory exceeds the limit")
    return {"total_kv_size_bytes": 4_000_000_000}


def model_of(name, config, _):
    state_bytes, precision = 1_280_000 * ("fused" in name), Space(name="fp8")
    return Space(
        model_family="DEEPSEEK" if "fused" in name else "LLAMA",
        get_kvcache_bytes_per_sequence=lambda tokens: (
            state_bytes + 500 * config["kvcache_quant_mode"] * tokens
        ),
        config=Space(**{f"{part}_quant_mode": precision for part in ("gemm", "kvcache", "moe")}),
    )


def config_of(name):
    shape = {"layers": 30, "n": 32, "n_kv": 8, "context": 40_000, "raw_config": {}}
    return shape | {"num_experts": 64 * ("fused" in name)}


@pytest.fixture
def compose(cli, monkeypatch):
    sdk = Space(
        EngineHandle=Space(compile=Engine),
        ModelConfig=dict,
        estimate_kv_cache=kv_cache,
        common=Space(
            DefaultHFModels={"lab/dense", "lab/fused", "lab/bent", "lab/huge"},
            SupportedSystems={"h100_sxm", "h100_pcie"},
            KVCacheQuantMode=(modes := {"bfloat16": 2, "fp8": 1}),
            FMHAQuantMode=modes,
        ),
        models=Space(get_model=model_of),
        perf_database=Space(resolve_query_version=lambda *_: "1.0"),
        utils=Space(get_model_config_from_model_path=config_of),
    )
    monkeypatch.setitem(sys.modules, "aisimulate_core", Space(sdk=sdk))
    monkeypatch.setitem(sys.modules, "aisimulate_core.sdk", sdk)
    monkeypatch.setattr("dspark_sim.profiles.compose.version", lambda _: "0")

    def run(model, *flags):
        arguments = ("--model", model, "--gpu", "H100", "--out", "composed.yaml", *flags)
        result = cli("profile", "compose", *arguments)
        if result.status == 0:
            result.profile = read_profile(Path("composed.yaml"))
        return result

    return run


def test_known_costs_are_recovered(compose):
    profile = compose("dense", "--tp", 2).profile
    tokens = np.array([1, 100, 128, 1000, 16_000])
    expected = gemm_ms(tokens) + HEAD + PER_PROJECTION * tokens
    assert verify_ms(profile, tokens) == approx(expected, rel=1e-3)
    assert profile.host_ms_per_request == approx(PER_REQUEST, rel=1e-3)
    assert profile.kv_read_ms_per_token == approx(PER_CONTEXT, rel=1e-3)
    assert profile.prefill_attention_ms_per_pair == approx(PER_PAIR, rel=1e-3)
    assert (profile.draft.block.ms[-1], profile.draft.autoregressive.ms[0]) == (10.12, 1.01)
    assert profile.draft.block.ms_per_token == approx(0.001)  # keys and values are a third
    assert profile.draft.autoregressive.ms_per_token == approx(0.003)
    assert (profile.gpus, profile.kv_tokens, profile.provenance.kind) == (2, 4e6, "composed")
    assert profile.provenance.hardware == "2×H100 SXM, TP2"
    assert max(e["worst"] for e in profile.provenance.details["error_held_out"].values()) < 1e-3


def test_fused_attention_and_fixed_state(compose):
    profile = compose("lab/fused", "--tp", 4, "--gamma", 5).profile
    slope = np.diff(verify_ms(profile, np.array([256, 1256])))[0] / 1000
    assert slope == approx(0.02 + PER_PROJECTION, rel=0.03)
    assert profile.kv_read_ms_per_token == approx(PER_CONTEXT, rel=0.03)
    assert profile.kv_tokens == 2_000_000  # at 1,280 tokens, half of a request's bytes are state
    layers_ms = 6 + 5 * PER_PROJECTION + PER_CONTEXT * (1280 - 128)
    assert profile.draft.block.ms[0] == approx(HEAD + layers_ms * 3 / 30, rel=1e-3)
    assert "estimates" in " ".join(profile.provenance.caveats)


def test_a_poor_reduction_is_reported(compose):
    result = compose("bent")
    worst = result.profile.provenance.details["error_held_out"]["verify"]["worst"]
    assert worst > 0.3 and f"at most {worst:.1%}" in " ".join(result.profile.provenance.caveats)
    assert f"{worst:.1%}" in result.out.split("90th percentile")[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["lab/dence"], "does not know 'lab/dence'. Did you mean 'dense'?"),
        (["dense", "--gpu", "tpu"], "Choose from: h100, h100_pcie"),
        (["dense", "--tp", 3], "divisible by tp_size 3. Try another --tp"),
        (["dense", "--ep", 2], "has no experts"),
        (["fused", "--tp", 4, "--ep", 3], "does not divide"),
        (["dense", "--backend", "sglang"], "not timed with that engine"),
        (["dense", "--context", 50_000], "allow 40,000 at most"),
        (["huge"], "no memory for KV. Raise --tp"),
    ],
)
def test_bad_deployments(compose, arguments, message):
    result = compose(*arguments)
    assert result.status == 2 and message in result.err and not Path("composed.yaml").exists()


def test_without_the_package(compose, monkeypatch):
    monkeypatch.setitem(sys.modules, "aisimulate_core", None)
    result = compose("dense")
    assert result.status == 2 and "[nvidia]" in result.err


@pytest.mark.parametrize(
    ("requests", "width", "ms"), [(1, 1, 7.33), (128, 1, 15.98), (128, 8, 30.5)]
)
def test_the_h100_profile_gives_nvidias_times(requests, width, ms):
    profile = read_profile(bundled("profile")["qwen3-8b-h100"])
    each = profile.host_ms_per_request + 1280 * profile.kv_read_ms_per_token
    assert verify_ms(profile, np.array(requests * width)) + requests * each == approx(ms, rel=0.03)


@pytest.mark.parametrize(("kv", "said", "tokens"), [("auto", "bf16", 4e6), ("fp8", "fp8", 8e6)])
def test_the_kv_type_is_chosen_and_said(compose, kv, said, tokens):
    result = compose("dense", "--kv", kv)
    assert result.profile.kv_tokens == tokens and f"assumes {said} KV" in result.out


@pytest.mark.skipif(not find_spec("aisimulate_core"), reason="needs the nvidia extra")
@pytest.mark.parametrize("name", BUNDLED)
def test_bundled_profiles_are_what_their_commands_make(cli, name):
    profile = read_profile(bundled("profile")[name])
    assert (
        cli(*shlex.split(profile.provenance.details["command"])[1:], "--out", "p.yaml").status == 0
    )
    assert read_profile(Path("p.yaml")) == profile
