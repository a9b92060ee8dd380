"""`profile measure` on tiny configs. A fake stopwatch stands in wherever a time is asserted."""

import runpy
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dspark_sim.profiles.files import read_profile
from tests.builders import only_row

torch = pytest.importorskip("torch")

import transformers

from dspark_sim.measure.drafters import checkpoint
from dspark_sim.measure.drafters.config import config_for_target
from dspark_sim.measure.loading import Hardware, choose_hardware
from dspark_sim.measure.profiling import bench, random_model, stopwatch
from dspark_sim.measure.profiling.bench import Grid
from dspark_sim.measure.profiling.random_model import Needs
from dspark_sim.measure.ragged import RaggedModel
from tests.tiny_models import ATTENTION, CHECKPOINTS, SMALL, tiny_model

EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}


def save_config(folder, model_type="qwen3", **changes):
    sizes = (
        SMALL
        | ATTENTION
        | {"num_hidden_layers": 8, "head_dim": 8, "bos_token_id": 0, "eos_token_id": 0}
    )
    config = transformers.AutoConfig.for_model(model_type, **sizes | changes)
    config.save_pretrained(folder)
    return config


@pytest.fixture
def measure(cli, monkeypatch):
    monkeypatch.setattr(stopwatch, "_FLUSH_BYTES", 1024)
    save_config("model")
    command = "profile measure --model model --out p.yaml --repeats 3 --gamma 3 "
    command += "--context-tokens 24 --max-requests 4 --max-tokens 32"
    return lambda *more: cli(*command.split(), *more)


@pytest.fixture
def known_costs(monkeypatch):
    """Each piece of work reports a made-up time instead of running."""

    def layers_pass(engine, new, context_tokens):
        if len(new) > limit["requests"] and context_tokens == 24:
            raise torch.OutOfMemoryError
        pairs = new[0] * context_tokens + new[0] * (new[0] + 1) / 2 if new[0] > 4 else 0
        ms = 1 + 0.1 * sum(new) + len(new) * (0.05 + 0.002 * context_tokens) + 0.001 * pairs
        return ms * engine.model.config.num_hidden_layers

    limit = {"requests": 1000}
    monkeypatch.setattr(bench, "layers_pass", layers_pass)
    monkeypatch.setattr(bench, "head_and_sampling", lambda head, tokens, requests: tokens / 2)
    monkeypatch.setattr(bench, "draft_pass", lambda network, requests, _, slots: requests + slots)
    monkeypatch.setattr(bench, "context_pass", lambda network, tokens: 3 + tokens / 4)
    monkeypatch.setattr(stopwatch.Stopwatch, "time", lambda _, ms, capture: stopwatch.Timing(ms, 0))
    return limit


@pytest.mark.parametrize("layers", [8, 2])
def test_known_costs_are_recovered_from_all_layers_or_a_few(measure, known_costs, layers):
    assert measure("--layers", layers).status == 0
    profile = read_profile(Path("p.yaml"))
    tokens = np.array(profile.verify.tokens)
    assert tokens.tolist() == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32]
    assert profile.verify.ms == pytest.approx(8 + 0.8 * tokens + np.minimum(tokens, 16) / 2)
    assert (profile.host_ms_per_request, profile.kv_read_ms_per_token) == (0.4, 0.016)
    assert profile.prefill_attention_ms_per_pair == 0.008
    assert (profile.draft.block.ms, profile.draft.block.ms_per_token) == ([4, 5, 6, 7], 0.25)
    assert profile.draft.autoregressive.ms == [2, 3, 4, 5]
    assert any("2 of 8 layers" in own for own in profile.provenance.caveats) == (layers == 2)


def test_prefills_are_timed_after_the_largest_decodes_run_out_of_memory(measure, known_costs):
    known_costs["requests"] = 3
    assert measure().status == 0
    profile = read_profile(Path("p.yaml"))
    assert profile.verify.tokens == [1, 2, 3, 4, 6, 8, 24, 32] and profile.draft.block is not None
    assert "Memory ran out in the verify steps, at 2 of 10 sizes" in profile.provenance.caveats[-1]


def test_a_slope_is_found_although_an_earlier_probe_was_not_timed():
    probes, truth = Grid(3, 24, 4, 32, False).probes(), bench.Slopes(0.5, 0.25, 0.125)
    differences_ms = {i: truth.ms(more) - truth.ms(less) for i, (less, more) in enumerate(probes)}
    del differences_ms[0]
    assert bench.solve_slopes(probes, differences_ms) == (0, 0.25, 0.125)


def test_qwen3_32b_leaves_an_h100_room_for_its_largest_step(monkeypatch):
    sizes = {"hidden_size": 5120, "intermediate_size": 25600, "vocab_size": 151936, "head_dim": 128}
    heads = {"num_attention_heads": 64, "num_key_value_heads": 8}
    config = save_config("model", num_hidden_layers=64, **sizes, **heads)
    monkeypatch.setattr(random_model, "free_bytes", lambda device: 79 * 2**30)
    monkeypatch.setattr(random_model, "RaggedModel", lambda model, longest_tokens: model)
    needs = Grid(7, 1024, 256, 8192, graphs=True).needs(config.vocab_size)
    meta = Hardware(torch.device("meta"), torch.bfloat16)
    cut = random_model.build_random_model(config, "--model", meta, needs)
    kv_bytes = cut.layers * 256 * 1032 * 2 * 8 * 128 * 2
    logit_bytes = 2048 * 151936 * 4 * 6
    assert 60 < (cut.engine.num_parameters() * 2 + kv_bytes + logit_bytes) / 2**30 < 64


def test_experts_are_timed_with_grouped_mm():
    config = save_config("experts", "qwen3_moe", num_hidden_layers=1, **EXPERTS)
    model = random_model.build_random_model(config, "", choose_hardware("cpu"), Needs(64))
    experts = model.engine.model.base_model.layers[0].mlp.experts
    assert experts.config._experts_implementation == "grouped_mm"


def test_a_prefill_is_causal_without_a_mask(monkeypatch):
    """The flash kernel takes `is_causal`, or torch's own marker for a chunk after a context."""
    engine, calls = RaggedModel(tiny_model("qwen3"), 64), []

    def attention(query, keys, values, mask, is_causal, **_):
        calls.append((query.shape[2], mask if mask is None else mask.variant.name, is_causal))
        return query

    monkeypatch.setattr("dspark_sim.measure.ragged.scaled_dot_product_attention", attention)
    for context_tokens in (0, 8):
        bench.layers_pass(engine, [20], context_tokens)()
    assert calls == [(20, None, True)] * 2 + [(20, "LOWER_RIGHT", False)] * 2


def test_the_gpu_benchmark_runs_with_toy_sizes(monkeypatch, capsys):
    """Without NVIDIA's package, only the dense model has a profile to stand beside."""
    monkeypatch.setattr(stopwatch, "_FLUSH_BYTES", 1024)
    monkeypatch.setitem(sys.modules, "aisimulate_core", None)
    runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/gpu.py"))["main"](["--tiny"])
    printed = capsys.readouterr().out
    assert printed.count("decode, 1 × 8 tokens") == 2 and printed.count("NVIDIA, 1×H100") == 1
    assert read_profile(Path("results/gpu/qwen3-30b-a3b-tiny.yaml")).draft.block


def test_a_model_too_big_for_the_device_is_cut_to_what_fits(monkeypatch):
    config, cpu = save_config("model"), choose_hardware("cpu")
    three_layers = random_model._weight_bytes(config, 3, cpu)
    monkeypatch.setattr(random_model, "free_bytes", lambda device: (three_layers + 10) / 0.8)
    cut = random_model.build_random_model(config, "--model", cpu, Needs(64))
    assert (cut.layers, cut.engine.model.num_parameters() * 4) == (3, three_layers)
    assert cut.kv_bytes_per_token == pytest.approx(8 * 2 * 8 * 4)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--drafter", "model"],
        ["--model", "experts", "--precision", "bfloat16"],
        ["--model", CHECKPOINTS / "target", "--drafter", CHECKPOINTS / "rnn"],
    ],
)
def test_a_measured_profile_can_be_simulated(measure, arguments):
    save_config("experts", "qwen3_moe", **EXPERTS)
    assert measure("--layers", 2, *arguments).status == 0
    profile = read_profile(Path("p.yaml"))
    assert profile.provenance.kind == "measured" and "CPU" in profile.provenance.hardware
    assert profile.draft.block and profile.draft.autoregressive and profile.graph_limit is None
    assert only_row(profile.model_dump(), policies=[{"type": "dspark"}]).completed == 20


@torch.no_grad()
def test_no_piece_reads_a_value_back_so_each_could_be_captured_in_a_graph():
    """On the `meta` device, anything that depends on a tensor's values raises."""
    engine = random_model.build_random_model(
        save_config("m"), "", choose_hardware("cpu"), Needs(64)
    ).engine
    engine.allocate(2, 12)
    step = engine.plan([8, 8], [3, 1])
    step = replace(step, **{name: tensor.to("meta") for name, tensor in vars(step).items()})
    engine.model.to("meta")
    output = engine.forward(torch.zeros(4, dtype=torch.int64, device="meta"), step, headless=True)
    assert output.last_hidden_state.shape == (1, 4, 16)
    assert bench.head_and_sampling(engine.model.lm_head, 4, 2)()[1].shape == (2,)
    for layers, rank in ((2, 4), (None, 0)):
        config = config_for_target(engine.model.config, [0, 1], 3, layers, rank)
        network = checkpoint.new_network(config).to("meta")
        assert bench.draft_pass(network, 2, 8, 3)().shape == (2, 1)


@given(st.integers(1, 16), st.integers(1, 300), st.integers(8, 9000), st.booleans())
def test_every_decode_step_is_ragged_within_the_block(gamma, requests, tokens, graphs):
    grid = Grid(gamma, 100, requests, tokens, graphs)
    for step in [*grid.steps(), *(step for pair in grid.probes() for step in pair)]:
        if not step.is_prefill:
            lengths = bench.ragged_lengths(step.tokens, step.requests, gamma + 1)
            assert sum(lengths) == step.tokens and len(lengths) <= requests
            assert 1 <= min(lengths) <= max(lengths) <= gamma + 1
            assert len(set(lengths)) > 1 or len(lengths) < 2 or lengths[0] in (1, gamma + 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--device", "cuda:99"], "no device"),
        (["--model", "./nowhere"], "cannot load"),
        (["--model", "recurrent"], "cannot be timed"),
        (["--model", "windowed"], "full attention"),
        (["--model", "mixed", "--layers", 2], "its layers differ"),
        (["--drafter", CHECKPOINTS / "rnn"], "a vocabulary of 64"),
    ],
)
def test_bad_input(measure, arguments, cause):
    tiny_model("mamba").config.save_pretrained("recurrent")
    save_config("mixed", "qwen3_moe", mlp_only_layers=[0], **EXPERTS)
    tiny_model("mistral").config.save_pretrained("windowed")
    result = measure(*arguments)
    assert result.status == 2 and cause in result.err and not Path("p.yaml").exists()
