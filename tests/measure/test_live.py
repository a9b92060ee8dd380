"""Live speculative decoding on tiny models: it is lossless, and replay predicts it."""

from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.stats import chisquare

from dspark_sim import InputError
from dspark_sim.policies.dspark import Dspark
from dspark_sim.policies.fixed import Fixed, Mtp
from dspark_sim.policies.table import new_rule
from dspark_sim.policies.threshold import Threshold
from dspark_sim.profiles.profile import Profile

torch = pytest.importorskip("torch")

from dspark_sim.measure.drafters.draft_model import ConfidenceHead
from dspark_sim.measure.live import LiveLoop, replay_errors, run_trial
from dspark_sim.measure.loading import choose_hardware
from dspark_sim.measure.models import load_pair
from dspark_sim.measure.ragged import RaggedModel
from dspark_sim.measure.sampling import verify_drafts
from tests.tiny_models import (
    CHECKPOINTS,
    last_logits,
    save_oracle_target,
    save_tokenizer,
    tiny_model,
)

CONCURRENCY = 4
PROFILE = Profile.model_validate({"version": 1, "verify": {"tokens": [1, 101], "ms": [8, 48]}})
POLICIES = {
    "mtp-1": Mtp(1),
    "fixed": Fixed(4),
    "threshold": Threshold(4, threshold=0.5),
    "sync": Dspark(4, lag=0),
    "lag-1": Dspark(4, lag=1),
    "lag-2": Dspark(4, lag=2),
}


def live_loop(drafter, policy, temperature):
    """The drafter `near` is the target with a little noise, so that it is often accepted."""
    save_oracle_target("target")
    hardware = choose_hardware("cpu")
    if drafter == "near":
        model = load_pair("target", "target", 1, hardware).target.model.requires_grad_(False)
        torch.manual_seed(0)
        for weight in model.parameters():
            weight += 0.15 * weight.std() * torch.randn_like(weight)
        model.save_pretrained("near")
        save_tokenizer("near", [f"w{index}" for index in range(64)])
        pair = load_pair("target", "near", temperature, hardware)
        pair.drafter.head = ConfidenceHead(
            torch.randn(40) / 5 * (torch.arange(40) >= 8), torch.ones(1)
        )
    else:
        pair = load_pair("target", str(CHECKPOINTS / drafter), temperature, hardware)
    pair = replace(pair, target=replace(pair.target, stop_tokens=frozenset([7])))
    engine = RaggedModel(pair.target.model, 64)
    engine.allocate(CONCURRENCY, 64)
    rule = new_rule(policy, policy.costs(PROFILE, 100, CONCURRENCY))
    return LiveLoop(pair, engine, rule, max_new_tokens=24, rng=np.random.default_rng(0))


def prompts(count):
    rng = np.random.default_rng(1)
    return [rng.integers(8, 60, rng.integers(1, 9)).tolist() for _ in range(count)]


@pytest.mark.parametrize(("drafter", "policy"), [*product(["near"], POLICIES), ("rnn", "lag-2")])
def test_greedy_output_is_the_targets_own_and_replay_is_exact(drafter, policy):
    policy = POLICIES[policy]
    loop = live_loop(drafter, policy, temperature=0)
    outputs, live, replayed = run_trial(loop, policy, PROFILE, prompts(7))
    plain = load_pair("target", str(CHECKPOINTS / "rnn"), 0, choose_hardware("cpu")).target
    plain = replace(plain, stop_tokens=loop.pair.target.stop_tokens)
    alone = plain.generate(prompts(7), 24, loop.rng, lambda count: None)
    assert outputs == [response.tokens for response in alone]
    assert replayed == live
    assert live.accept_len > 1.1 or drafter == "rnn"
    assert (1 < live.verify_len < policy.k + 1) == policy.needs_confidence


@pytest.mark.parametrize("policy", ["fixed", "threshold", "lag-2"])
def test_sampled_replay_is_within_sampling_error(policy):
    loop = live_loop("near", POLICIES[policy], temperature=1)
    groups = np.array_split(np.array(prompts(60), dtype=object), 10)
    trials = [run_trial(loop, POLICIES[policy], PROFILE, own) for own in groups]
    for error, ci95 in replay_errors(trials):
        assert abs(error) <= 1.5 * ci95 < 0.15  # Student's t is beyond that once in a hundred


def test_rejection_sampling_emits_the_targets_distribution():
    p, q = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.1, 0.8]]), torch.tensor([[0.2, 0.3, 0.5]])
    rng, seen = np.random.default_rng(0), Counter()
    for draft in rng.choice(3, 4000, p=[0.2, 0.3, 0.5]):
        accepted, token = verify_drafts(torch.tensor([draft]), q, p, rng)
        seen[(draft, token) if accepted else (token,)] += 1
    kept = torch.minimum(p[0], q[0])
    expected = {(a, b): float(kept[a] * p[1, b]) for a, b in product(range(3), repeat=2)}
    expected[0,] = 0.5  # the only token that q proposes too rarely
    assert set(seen) == set(expected)
    shares = np.array(list(expected.values()))
    assert chisquare([seen[key] for key in expected], 4000 * shares / shares.sum()).pvalue > 0.01


def test_a_ragged_pass_equals_each_request_alone():
    plain, engine = tiny_model("qwen3"), RaggedModel(tiny_model("qwen3"), 16)
    engine.allocate(3, 16)
    texts, known = [[3, 4, 5, 6, 7], [9], [8, 2, 2, 1]], [2, 1, 3]
    for slot, text in enumerate(texts):
        engine.forward(torch.tensor(text[: known[slot]]), engine.plan([0], [known[slot]], slot))
    logits = engine.forward(torch.tensor([5, 6, 7, 1]), engine.plan(known, [3, 0, 1])).logits[0]
    alone = [last_logits(plain, text) for text in (texts[0][:3], texts[0][:4], *texts[::2])]
    torch.testing.assert_close(logits, torch.stack(alone), atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_a_prefill_in_chunks_equals_one_plain_pass():
    engine, text = RaggedModel(tiny_model("qwen3"), 16), torch.arange(3, 12)
    engine.allocate(1, 16)
    chunks = [engine.forward(text[a:b], engine.plan([a], [b - a])) for a, b in ((0, 4), (4, 9))]
    logits, plain = torch.cat([own.logits for own in chunks], 1), tiny_model("qwen3")(text[None])
    torch.testing.assert_close(logits, plain.logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("architecture", ["mistral", "bloom", "lfm2", "mamba"])
def test_other_kinds_of_attention_are_refused(architecture):
    with pytest.raises(InputError, match="full attention"):
        RaggedModel(tiny_model(architecture), 32)
