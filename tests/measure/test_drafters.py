"""The drafter networks and their checkpoints, against DeepSpec's outputs and plain arithmetic."""

import json
import shutil
from pathlib import Path

import pytest

from dspark_sim.traces.files import read_trace

torch = pytest.importorskip("torch")

import safetensors.torch
import transformers
from transformers.models.qwen3 import modeling_qwen3

from dspark_sim.measure.drafters import checkpoint
from dspark_sim.measure.drafters.config import UNROLLED_ARCHITECTURE, DrafterConfig
from dspark_sim.measure.loading import Encoder, choose_hardware, load_model
from dspark_sim.measure.models import FeatureDrafter, load_pair
from dspark_sim.measure.target import layer_outputs
from tests.tiny_models import CHECKPOINTS, save_model, save_oracle_target

EXPECTED = json.loads((CHECKPOINTS / "expected.json").read_text())
TOKENS = torch.tensor(EXPECTED["tokens"])
CPU = choose_hardware("cpu")
NO_ANCHOR = {"sample_from_anchor": False}


def load(name):
    name = str(CHECKPOINTS / name)
    return checkpoint.load_network(name, checkpoint.read_config(name, "--drafter"), "", CPU)


def unrolled_network():
    torch.manual_seed(0)
    changes = {"architectures": [UNROLLED_ARCHITECTURE], "markov_rank": 0, "num_hidden_layers": 1}
    config = load("markov").config.model_copy(update=changes | {"layer_types": None})
    return checkpoint.new_network(config)


@pytest.fixture(scope="module")
def features():
    target = load_model(str(CHECKPOINTS / "target"), "--target", CPU).requires_grad_(False)
    return layer_outputs(target(TOKENS[None, :-1], output_hidden_states=True), [0, 2])[0]


def teacher_forced(drafter, anchors):
    """Logits [N, 5, V] and confidences [N, 5]."""
    drafter.begin(anchors)
    slots = [drafter.advance(TOKENS[anchors + slot]) for slot in range(5)]
    return [torch.stack(part, dim=1) for part in zip(*slots, strict=True)]


@pytest.mark.parametrize("name", ["markov", "rnn", "gated", "parallel"])
def test_blocks_equal_deepspecs(name, features):
    cases, drafter = EXPECTED["drafters"][name], FeatureDrafter(load(name))
    drafter.read(TOKENS, features, first_anchor=1)
    logits, confidence = teacher_forced(drafter, torch.tensor([c["anchor_index"] for c in cases]))
    assert (logits - torch.tensor([case["logits"] for case in cases])).abs().max() < 1e-4
    if name != "parallel":
        assert (confidence - torch.tensor([c["confidence"] for c in cases])).abs().max() < 1e-4


def variant(name, **changes):
    """A fixture's weights under other keys."""
    folder = str(CHECKPOINTS / name)
    config = DrafterConfig.model_validate(load(name).config.model_dump() | changes)
    return checkpoint.load_network(folder, config, "", CPU)


@torch.no_grad()
def block_logits(network, features, anchors=(9, 14)):
    """[N, drafts, V], teacher-forced."""
    anchors = torch.tensor(anchors)
    previous = TOKENS[anchors[:, None] + torch.arange(network.config.most_drafts)][None]
    context = network.read_context(features[None], TOKENS[None, 1:])
    return network.open_blocks(context, anchors[None], previous[..., 0])(previous)[0][0]


def test_without_sampling_from_the_anchor_each_mask_predicts_its_own_position(features):
    cases = EXPECTED["drafters"]["parallel"]
    network = variant("parallel", sample_from_anchor=False)
    logits = block_logits(network, features, [case["anchor_index"] for case in cases])
    assert (logits - torch.tensor([case["logits"][1:] for case in cases])).abs().max() < 1e-4


SLIDING = {"layer_types": ["sliding_attention"] * 2, "sliding_window": 100}


@pytest.mark.parametrize(
    ("keys", "causal"),
    [
        ({}, False),
        ({"is_causal": True}, True),
        ({"dflash_config": {"causal": True}}, True),
        ({"is_causal": False, "dflash_config": {"causal": True}}, False),
        (SLIDING, True),
        (SLIDING | {"dflash_config": {"causal": False}}, False),
    ],
)
def test_only_in_a_causal_block_do_later_slots_change_nothing(keys, causal, features):
    long, short = (block_logits(variant("markov", block_size=n, **keys), features) for n in (5, 2))
    assert torch.allclose(long[:, :2], short, atol=1e-4) == causal


def test_a_sliding_layer_sees_its_window_and_nothing_before(features):
    network = variant("markov", **SLIDING | {"sliding_window": 4})
    for index, seen in ((5, False), (6, True)):  # the anchor at 9 sees 6 to 9
        changed = features.clone()
        changed[index] *= -1
        before, after = (block_logits(network, own, [9]) for own in (features, changed))
        assert torch.equal(before, after) != seen


def save_as_speculators(folder, **changes):
    """The fixture `markov` with every other token drafted, and no embedding or head of its own."""
    layers = json.loads((CHECKPOINTS / "markov" / "config.json").read_text())
    del layers["target_layer_ids"], layers["num_target_layers"], layers["architectures"]
    top = [key for key in layers if any(s in key for s in ("block", "mask", "markov", "confid"))]
    config = {key: layers.pop(key) for key in top} | {
        "architectures": ["DSparkDraftModel"],
        "speculators_model_type": "dspark",
        "speculators_config": {"proposal_methods": [{"speculative_tokens": 3}]},
        "transformer_layer_config": layers,
        "aux_hidden_state_layer_ids": [1, 3],
        "draft_vocab_size": 32,
    }
    tensors = load("markov").state_dict()
    del tensors["embed_tokens.weight"], tensors["lm_head.weight"]
    tensors["markov_head.markov_w2.weight"] = tensors["markov_head.markov_w2.weight"][::2].clone()
    tensors |= {"d2t": torch.arange(32), "t2d": torch.arange(64) % 2 == 0}
    Path(folder).mkdir()
    Path(folder, "config.json").write_text(json.dumps(config | changes))
    safetensors.torch.save_file(tensors, Path(folder, "model.safetensors"))


def test_a_speculators_checkpoint_drafts_as_its_weights_do_in_the_released_layout(features):
    save_oracle_target("target")
    save_as_speculators("nested")
    pair, released = load_pair("target", "nested", 1.0, CPU), variant("markov", **NO_ANCHOR)
    released.embed_tokens = pair.target.model.get_input_embeddings()
    released.lm_head = pair.target.model.get_output_embeddings()
    assert pair.target_layers == [0, 2]
    pair.drafter.read(TOKENS, features, first_anchor=1)
    pair.drafter.begin(torch.tensor([9, 14]))
    for slot, expected in enumerate(block_logits(released, features).unbind(1)):
        logits, _ = pair.drafter.advance(TOKENS[[9 + slot, 14 + slot]])
        torch.testing.assert_close(logits[:, ::2], expected[:, ::2], atol=1e-4, rtol=1e-4)
        assert logits[:, 1::2].isneginf().all()


@torch.no_grad()
def test_the_unrolled_head_equals_a_causal_layer_fed_its_own_outputs(features):
    network = unrolled_network()
    config = network.config.for_transformers()
    config._attn_implementation = "sdpa"
    layer = modeling_qwen3.Qwen3DecoderLayer(config, 0)
    layer.load_state_dict(network.layers[0].state_dict())
    drafter, anchors = FeatureDrafter(network), torch.tensor([1, 6, 7, 15])
    drafter.read(TOKENS, features, first_anchor=1)
    for anchor, logits in zip(anchors, teacher_forced(drafter, anchors)[0], strict=True):
        states = network.fc(features[:anchor])
        for slot in range(5):
            positions = torch.arange(1, len(states) + 1)
            embedded = network.embed_norm(network.embed_tokens(TOKENS[positions]))
            inputs = network.join(torch.cat([embedded, network.hidden_norm(states)], dim=-1))
            rotation = network.rotary(inputs, positions[None])
            output = layer(inputs[None], position_embeddings=rotation)[0, -1:]
            alone = network.lm_head(network.norm(output))[0]
            torch.testing.assert_close(logits[slot], alone, atol=1e-4, rtol=1e-4)
            states = torch.cat([states, output])


@pytest.mark.parametrize("name", ["rnn", "unrolled"])
def test_drafting_sees_no_later_text_and_equals_training(name, features):
    network = unrolled_network() if name == "unrolled" else load(name)
    anchors = torch.tensor([4, 9, 10, 17])
    previous = TOKENS[anchors[:, None] + torch.arange(5)]
    context = network.read_context(features[None], TOKENS[None, 1:])
    trained, _ = network.open_blocks(context, anchors[None], previous[None, :, 0])(previous[None])
    drafter = FeatureDrafter(network)
    drafter.read(TOKENS[:2], features[:1], first_anchor=1)
    for anchor, expected in zip(anchors, trained[0], strict=True):
        drafter.extend(TOKENS[: anchor + 1], features[:anchor])
        logits, _ = teacher_forced(drafter, anchor[None])
        torch.testing.assert_close(logits[0], expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["markov", "rnn", "gated", "parallel"])
def test_saving_gives_back_the_released_layout(name):
    checkpoint.save_network(load(name), Path("saved"))
    folders = (Path("saved"), CHECKPOINTS / name)
    saved, original = (json.loads((f / "config.json").read_text()) for f in folders)
    assert saved == original
    saved, original = (safetensors.torch.load_file(f / "model.safetensors") for f in folders)
    torch.testing.assert_close(saved, original, atol=0, rtol=0)


def test_a_sharded_checkpoint_in_bfloat16_with_older_rope_keys_loads():
    tensors = {key: tensor.bfloat16() for key, tensor in load("markov").state_dict().items()}
    config = json.loads((CHECKPOINTS / "markov" / "config.json").read_text())
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    Path("config.json").write_text(json.dumps(config))
    file_of = {key: f"{index % 2}.safetensors" for index, key in enumerate(tensors)}
    Path("model.safetensors.index.json").write_text(json.dumps({"weight_map": file_of}))
    for file in set(file_of.values()):
        safetensors.torch.save_file({k: t for k, t in tensors.items() if file_of[k] == file}, file)
    hardware = choose_hardware("cpu", "bfloat16")
    network = checkpoint.load_network(".", checkpoint.read_config(".", ""), "", hardware)
    torch.testing.assert_close(network.state_dict(), tensors)
    torch.testing.assert_close(network.rotary.inv_freq, load("markov").rotary.inv_freq)


def test_thinking_is_switched_through_the_chat_template():
    save_model("target", seed=0)
    tokenizer = transformers.AutoTokenizer.from_pretrained("target")
    tokenizer.chat_template = (
        "{{ messages[0].content }}{% if enable_thinking is false %} w9{% endif %}"
    )
    assert [Encoder(tokenizer, 32, mode)("w5") for mode in (None, False)] == [[5], [5, 9]]


@pytest.fixture
def record(cli):
    save_oracle_target("target")
    shutil.copytree(CHECKPOINTS / "markov", "markov")
    command = "trace record --target target --drafter markov --rows 200 --max-new-tokens 20"
    return lambda *more: cli(*command.split(), *more)


def test_a_target_and_a_checkpoint_are_all_that_recording_needs(record, monkeypatch):
    monkeypatch.setattr("dspark_sim.measure.record.ANCHORS_PER_PASS", 8)
    assert record().status == 0
    trace = read_trace(Path("markov.parquet"))
    assert (trace.gamma, len(trace.temperatures)) == (5, 5)
    assert set(trace.domains) == {"math", "code", "chat"}
    assert "model-written" in trace.provenance.caveats[-1]
    assert list(trace.provenance.details["stages"]) == ["calibration", "trace"]


def test_a_speculators_checkpoint_is_recorded_at_the_length_that_it_states(record):
    save_as_speculators("nested")
    assert "blocks of 4" in record("--drafter", "nested", "--gamma", 5).err
    assert record("--drafter", "nested").status == 0
    assert read_trace(Path("nested.parquet")).gamma == 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"aux_hidden_state_layer_ids": [0, 3]}, "aux_hidden_state_layer_ids"),
        ({"aux_hidden_state_layer_ids": [1, 5]}, "reads layer 5"),
        ({"transformer_layer_config": None}, "transformer_layer_config"),
        ({"speculators_model_type": "eagle3"}, "layout that cannot be read"),
        ({"draft_vocab_size": 64}, "draft_token_ids has no place"),
        ({"block_size": 1}, "leaves no slot"),
    ],
)
def test_a_speculators_config_that_does_not_fit_is_refused(record, changes, cause):
    save_as_speculators("nested", **changes)
    result = record("--drafter", "nested")
    assert result.status == 2 and cause in result.err


def test_a_checkpoint_without_a_confidence_head_gives_a_trace_without_confidences(record):
    result = record("--drafter", CHECKPOINTS / "parallel", "--gamma", 3, "--precision", "bfloat16")
    assert result.status == 0 and "no confidence head" in result.err
    trace = read_trace(Path("parallel.parquet"))
    assert trace.confidence is None and trace.gamma == 3


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"architectures": ["Gemma4DSparkModel"]}, "layout that cannot be read"),
        ({"architectures": ["LlamaForCausalLMEagle3"]}, "layout that cannot be read"),
        ({"vocab_size": 128}, "a vocabulary of 128, but --target has 64"),
        ({"num_target_layers": 36}, "a layer count of 36"),
        ({"target_layer_ids": [0, 4]}, "target_layer_ids: names a layer"),
        ({"markov_head_type": "lstm"}, "markov_head_type"),
        ({"markov_head_type": "gated"}, "gate_proj.bias is missing"),
        ({"enable_confidence_head": False}, "confidence_head.proj.bias has no place"),
        ({"markov_rank": 4}, "has the shape [1, 40], not [1, 36]"),
        ({"block_size": None}, "block_size"),
        ({"layer_types": ["sliding_attention"] * 2}, "layer_types"),
        ({"rope_parameters": {"rope_type": "spiral"}}, "config.json is unusable"),
        ({"dspark_sim": {"version": 2}}, "dspark_sim.version"),
    ],
)
def test_a_config_that_does_not_fit_is_refused(record, changes, cause):
    config = Path("markov/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | changes))
    result = record()
    assert result.status == 2 and cause in result.err


@pytest.mark.parametrize(
    ("file", "cause"), [("model.safetensors", "truncated"), ("config.json", "not JSON")]
)
def test_a_truncated_checkpoint_is_refused(record, file, cause):
    path = Path("markov", file)
    path.write_bytes(path.read_bytes()[:-100])
    result = record()
    assert result.status == 2 and file in result.err and cause in result.err


def test_pickled_weights_and_overlong_blocks_are_refused(record):
    assert "blocks of 5" in record("--gamma", 6).err
    Path("markov/model.safetensors").rename("markov/pytorch_model.bin")
    assert "Pickled weights are never read" in record().err
