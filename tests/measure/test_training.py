"""`drafter train` on a tiny random target."""

import json
import math
from pathlib import Path

import numpy as np
import pytest

from dspark_sim.traces.files import read_trace
from dspark_sim.traces.statistics import acceptance

torch = pytest.importorskip("torch")

from safetensors.torch import load_file

from dspark_sim.cli import options
from dspark_sim.measure.drafters import checkpoint
from dspark_sim.measure.loading import choose_hardware, load_model
from dspark_sim.measure.models import FeatureDrafter
from dspark_sim.measure.target import layer_outputs
from dspark_sim.measure.training import corpus
from dspark_sim.measure.training.train import choose_target_layers
from dspark_sim.measure.training.trainer import Trainer, block_loss, draw_examples, slot_losses
from tests.tiny_models import (
    CHECKPOINTS,
    WORDS,
    save_model,
    save_oracle_target,
    save_prompts,
    save_tokenizer,
    tiny_model,
)

CPU = choose_hardware("cpu")


@pytest.fixture
def train(cli):
    save_model("target", seed=0)
    save_prompts()
    command = "drafter train --target target --prompts a.txt --gamma 3 --layers 1 --rank 16 "
    command += "--responses 24 --batch-size 8 --max-new-tokens 20 --anchors 8 --updates 6 --out"
    return lambda out, *more: cli(*command.split(), out, *more)


@pytest.mark.parametrize("kind", [["--head", "markov"], ["--kind", "mtp", "--draft-vocab", 28]])
def test_training_raises_acceptance_on_unseen_prompts(train, cli, kind):
    lengths = []
    for updates in (1, 150):
        more = ["--updates", updates, "--learning-rate", 0.02, "--keep-responses", "responses"]
        assert train(f"d{updates}", *kind, *more, "--responses", 96).status == 0
        command = f"trace record --target target --drafter d{updates} --prompts a.txt --prompts "
        result = cli(*f"{command} b.jsonl --max-new-tokens 20".split())
        assert "40 of 80 prompts were trained on" in result.err
        trace = read_trace(Path(f"d{updates}.parquet"))
        lengths.append(acceptance(trace, trace.visited_rows()).accept_len)
    assert lengths[1] > lengths[0] + 0.2 and set(trace.domains) == {"b"}
    target, drafter = (load_file(f"{name}/model.safetensors") for name in ("target", "d150"))
    assert torch.equal(drafter["embed_tokens.weight"], target["model.embed_tokens.weight"])
    drafted = drafter.get("draft_token_ids", slice(None))
    assert torch.equal(drafter["lm_head.weight"], target["lm_head.weight"][drafted])


def test_a_slots_loss_by_hand():
    """The third token, with p = 0.1, is outside the draft vocabulary."""
    q, p, confidence = torch.tensor([0.5, 0.5]), torch.tensor([0.7, 0.2]), torch.tensor(0.8)
    found, overlap = slot_losses(q.log(), confidence.logit(), p)
    confidence_loss = -0.7 * math.log(0.8) - 0.3 * math.log(0.2)
    assert overlap == pytest.approx(0.7)
    assert found == pytest.approx(0.1 * 0.9 * math.log(2) + 0.9 * 0.6 + confidence_loss)


@torch.no_grad()
def test_a_batchs_loss_equals_that_of_its_slots_taken_one_by_one():
    name = str(CHECKPOINTS / "rnn")
    network = checkpoint.load_network(name, checkpoint.read_config(name, ""), "", CPU)
    target = load_model(str(CHECKPOINTS / "target"), "", CPU)
    network.lm_head.weight.copy_(target.lm_head.weight)
    drafter, texts, total, total_weight = FeatureDrafter(network), [], 0.0, 0.0
    for length in (7, 13):
        tokens = torch.arange(length) * length % 60
        output = target(tokens[None, :-1], output_hidden_states=True)
        states, logits = layer_outputs(output, [0, 2, 3])[0], output.logits[0]
        texts.append(corpus.Text(tokens, 3, states, logits.logsumexp(-1)))
        drafter.read(tokens, states[:, :64], 3)
        for anchor in range(3, length - 1):
            drafter.begin(torch.tensor([anchor]))
            for slot, at in enumerate(range(anchor, min(anchor + 5, length - 1))):
                own, confidence = drafter.advance(tokens[at][None])
                own_loss, _ = slot_losses(own, confidence.logit(), logits[at].softmax(-1))
                total += math.exp(-slot / 5) * float(own_loss)
                total_weight += math.exp(-slot / 5)
    examples = draw_examples(texts, 12, network, np.random.default_rng(0))
    assert block_loss(network, examples)[0] == pytest.approx(total / total_weight, rel=1e-4)


def test_default_layers_are_those_of_the_released_checkpoints():
    assert choose_target_layers(None, 36) == (1, 9, 17, 25, 33)
    assert choose_target_layers(None, 40) == (1, 10, 19, 28, 37)


def test_an_interrupted_run_loses_one_interval_and_ends_in_the_same_bytes(train, monkeypatch):
    options = ("--head", "rnn", "--save-every", 2, "--precision", "bfloat16")
    assert train("whole", *options).status == 0
    done, stops = [], {("_write_batch", 2), ("_update", 3)}
    for owner, name in ((corpus, "_write_batch"), (Trainer, "_update")):

        def counted(*arguments, name=name, original=getattr(owner, name)):  # noqa: B008
            if (name, arguments[-1]) in stops:
                stops.remove((name, arguments[-1]))
                raise KeyboardInterrupt
            done.append(arguments[-1])
            return original(*arguments)

        monkeypatch.setattr(owner, name, counted)
    assert [train("broken", *options).status for _ in range(2)] == [130, 130]
    assert "other settings (anchors)" in train("broken", *options, "--anchors", 4).err
    assert train("broken", *options).status == 0
    assert done == [0, 1, 2] + [0, 1, 2] + [2, 3, 4, 5]  # noqa: RUF005
    for file in ("model.safetensors", "config.json"):
        assert Path("broken", file).read_bytes() == Path("whole", file).read_bytes()
    assert not list(Path().glob("*.work"))


def test_a_trained_drafter_has_the_released_tensors(train):
    assert train("gated", "--head", "gated", "--layers", 2).status == 0
    released = load_file(CHECKPOINTS / "gated" / "model.safetensors")
    assert load_file("gated/model.safetensors").keys() == released.keys()
    assert json.loads(Path("gated/config.json").read_text())["architectures"] == [
        "Qwen3DSparkModel"
    ]


def test_a_confidence_head_is_added_without_changing_the_drafter(train):
    save_oracle_target("qwen")
    given = CHECKPOINTS / "parallel"
    assert train("out", "--target", "qwen", "--kind", "confidence", "--drafter", given).status == 0
    before, after = (load_file(folder / "model.safetensors") for folder in (given, Path("out")))
    assert all(torch.equal(after.pop(key), tensor) for key, tensor in before.items())
    assert len(after) == 2 and all(tensor.any() for tensor in after.values())


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--target", "gpt2-like"], "not built like Llama"),
        (["--target-layers", "0,2"], "0 to 1"),
        (["--target-layers", "a"], "--target-layers"),
        (["--kind", "confidence"], "go together"),
        (["--kind", "confidence", "--drafter", "target"], "ordinary language model"),
        (["--kind", "confidence", "--drafter", CHECKPOINTS / "rnn"], "a vocabulary of 64"),
        (["--kind", "mtp", "--head", "rnn"], "--head"),
        (["--learning-rate", "nan"], "--learning-rate"),
        (["--precision", "int4"], "--precision"),
        (["--keep-responses", "target"], "holds something else"),
        (["--out", "target"], "already exists"),
    ],
)
def test_bad_input(train, arguments, cause):
    tiny_model("gpt2").save_pretrained("gpt2-like")
    save_tokenizer("gpt2-like", WORDS)
    result = train("out", *arguments)
    assert result.status == 2 and cause in result.err
    assert not list(Path().glob("out*"))


def test_without_torch_the_message_names_the_extra(train, cli, monkeypatch):
    monkeypatch.setattr(options, "find_spec", lambda name: None)
    for result in (train("out"), cli("trace", "record", "--target", "a", "--drafter", "b")):
        assert result.status == 2 and "`torch` extra" in result.err
