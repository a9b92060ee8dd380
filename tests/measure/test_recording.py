"""`trace record` on tiny random Hugging Face models."""

from pathlib import Path

import numpy as np
import pytest

from dspark_sim.traces.files import read_trace

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from dspark_sim.measure.drafters.draft_model import DraftModel, train_head
from dspark_sim.measure.prompts import Prompt, read_prompts, split_prompts
from dspark_sim.measure.record import BatchRecorder
from dspark_sim.measure.target import Target
from tests.tiny_models import (
    ARCHITECTURES,
    WORDS,
    last_logits,
    save_model,
    save_prompts,
    tiny_model,
)


@pytest.fixture
def record(cli):
    save_model("target", seed=0)
    save_model("drafter", seed=1)
    save_prompts()
    command = "trace record --target target --drafter drafter --prompts math=a.txt --prompts "
    command += "b.jsonl --gamma 3 --rows 300 --max-new-tokens 24 --batch-size 4 --out"
    return lambda out, *more: cli(*command.split(), out, *more)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_blocks_drafted_together_equal_each_drafted_alone(architecture):
    model, rng = tiny_model(architecture), np.random.default_rng(0)
    drafter = DraftModel(model, vocab_size=32, temperature=1.0)
    assert bool(drafter.tree_limit_tokens) == (
        architecture in ("llama", "qwen3", "gpt2", "mistral")
    )
    text = rng.integers(0, 32, 24).tolist()
    drafter.read(torch.tensor(text), None, first_anchor=3)
    for anchors in (range(3, 10), range(10, 24)):
        drafter.begin(torch.tensor(anchors))
        paths = [text[: anchor + 1] for anchor in anchors]
        for _ in range(4):
            logits, _ = drafter.advance(torch.tensor([path[-1] for path in paths]))
            alone = torch.stack([last_logits(model, path) for path in paths])
            torch.testing.assert_close(logits, alone, atol=1e-4, rtol=1e-4)
            for path in paths:  # follow the text, or leave it, or return to it
                follows = rng.random() < 0.6 and len(path) < len(text)
                path.append(text[len(path)] if follows else int(rng.integers(32)))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_padded_batch_is_sampled_from_each_prompts_own_distribution(architecture):
    model, prompts = tiny_model(architecture), [[5], [7, 8, 9, 10, 11], [3, 4]] * 2
    stop_tokens = frozenset(range(4))
    responses = Target(model, 32, stop_tokens, 1.0).generate(
        prompts * 3, 18, np.random.default_rng(0), lambda count: None, layers=[0]
    )
    assert len({len(response.tokens) for response in responses}) > 1
    for prompt, response in zip(prompts * 3, responses, strict=True):
        text = torch.tensor([prompt + response.tokens[:-1]])
        features = model(text, output_hidden_states=True).hidden_states[1][0]
        torch.testing.assert_close(torch.cat(response.features), features, atol=1e-4, rtol=1e-4)
        assert not stop_tokens & set(response.tokens[:-1])
        for index, logits in list(enumerate(response.logits))[::4]:
            alone = last_logits(model, prompt + response.tokens[:index])
            torch.testing.assert_close(logits, alone, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("architecture", "batched"), [("llama", True), ("mpt", False)])
def test_bfloat16_neither_hides_nor_invents_a_need_to_rerun(architecture, batched):
    model = tiny_model(architecture).to(torch.bfloat16)
    assert bool(DraftModel(model, 32, 1.0).tree_limit_tokens) == batched


def test_a_tokenizer_may_hold_a_token_that_the_models_lack(record):
    save_model("extra", seed=0, words=[*WORDS, "image"])
    assert record("t.parquet", "--target", "extra", "--drafter", "extra").status == 0


def test_the_heads_label_is_one_minus_total_variation():
    target, draft_model, text = tiny_model(seed=0), tiny_model(seed=1), [4, 9, 2, 7, 7]
    p, q = (
        torch.stack([(last_logits(model, text[:end]) / 0.5).softmax(0) for end in (2, 3, 4)])
        for model in (target, draft_model)
    )
    _, labels = DraftModel(draft_model, 32, 0.5).training_rows(torch.tensor(text), p)
    torch.testing.assert_close(labels, 1 - (p - q).abs().sum(1) / 2)


def test_the_head_recovers_a_logistic_law():
    features = 3 + 2 * torch.randn(2000, 12, generator=torch.Generator().manual_seed(0))
    labels = torch.sigmoid(features[:, 0] - 0.3 * features[:, 10] - 1)
    assert (train_head(features, labels)(features) - labels).abs().mean() < 0.01


def test_stages_share_no_prompt():
    prompts = [Prompt(domain, f"{domain}{index}") for domain in "ab" for index in range(23)]
    shares = split_prompts(prompts, seed=0)
    assert sorted(p.text for share in shares.values() for p in share) == sorted(
        p.text for p in prompts
    )
    assert all([p.domain for p in share[:4]] == list("abab") for share in shares.values())


def test_a_unicode_line_separator_stays_inside_its_prompt():
    Path("p.jsonl").write_text('{"prompt": "a\u2028b"}\r\n\n', encoding="utf-8-sig")
    assert read_prompts("chat", Path("p.jsonl")) == [Prompt("chat", "a\u2028b")]


@pytest.mark.parametrize("temperature", [0, 0.7])
def test_a_model_drafting_for_itself_is_always_accepted(record, temperature):
    assert record("t.parquet", "--drafter", "target", "--temperature", temperature).status == 0
    trace = read_trace(Path("t.parquet"))
    assert (trace.accepted[trace.visited_rows()] == 3).all()
    assert (trace.accepted[trace.bounds[1:] - 1] == 0).all()


def test_an_interrupted_recording_resumes_to_the_same_bytes(record, monkeypatch):
    recorded, stop_at, original = [], [None], BatchRecorder._record

    def counted(self, stage, *arguments):
        if len(recorded) == stop_at[0]:
            raise KeyboardInterrupt
        recorded.append(stage)
        return original(self, stage, *arguments)

    monkeypatch.setattr(BatchRecorder, "_record", counted)
    unbroken = record("whole.parquet")
    assert unbroken.status == 0 and "Rows for the trace" in unbroken.err
    batches = list(recorded)
    recorded.clear()
    for stop_at[0] in (1, len(batches) - 1):
        assert record("broken.parquet").status == 130
    stop_at[0] = None
    changed = record("broken.parquet", "--gamma", 2)
    assert changed.status == 2 and "other settings (gamma)" in changed.err
    assert record("broken.parquet").status == 0
    assert recorded == batches
    assert Path("broken.parquet").read_bytes() == Path("whole.parquet").read_bytes()

    trace = read_trace(Path("whole.parquet"))
    assert len(trace.accepted) >= 300 and set(trace.domains) == {"math", "b"}
    assert (trace.provenance.kind, len(trace.temperatures)) == ("measured", 3)
    assert not list(Path().glob("*.work"))
    assert "already exists" in record("whole.parquet").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--drafter", "shuffled"], "number their tokens differently"),
        (["--drafter", "truncated"], "cannot load 'truncated'"),
        (["--target", "./nowhere"], "cannot load './nowhere'"),
        (["--prompts", "bad.jsonl"], "bad.jsonl, line 2"),
        (["--prompts", "half.jsonl"], "half a character"),
        (["--temperature", "1e-40"], "--temperature"),
        (["--temperature", "nan"], "--temperature"),
        (["--prompts", "missing.txt"], "missing.txt"),
        (["--max-prompt-tokens", 1], "--max-prompt-tokens"),
        (["--max-new-tokens", 3], "--max-new-tokens"),
        (["--device", "tpu"], "--device"),
        (["--device", "cuda:99"], "no device"),
        (["--out", "a.txt"], ".parquet"),
    ],
)
def test_bad_input(record, arguments, cause):
    save_model("shuffled", seed=1, words=WORDS[::-1])
    save_model("truncated", seed=1)
    weights = Path("truncated/model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-100])
    Path("half.jsonl").write_text(r'{"prompt": "w2 \ud83d"}')
    Path("bad.jsonl").write_text('{"prompt": "w2"}\n{"text": 3}\n')
    result = record("t.parquet", *arguments)
    assert result.status == 2 and cause in result.err
    assert not Path("t.parquet").exists()
