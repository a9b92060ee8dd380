"""The usual drafter of each method, as a model of its own."""

from typing import Any, NamedTuple

import numpy as np

from dspark_sim.profiles.estimate.architecture import Architecture, Attention, Checkpoint
from dspark_sim.profiles.estimate.shard import Shard
from dspark_sim.profiles.estimate.timing import Constants, forward_parts, kv_ms, read_ms

BLOCK_TOKENS = 8  # that a block drafter's pass holds for each request
_USUAL_DRAFTS = 3  # of an autoregressive drafter
_EAGLE_VOCABULARY = 32_000
_HEAD_SIZE = 128


class DraftModel(NamedTuple):
    checkpoint: Checkpoint
    description: str
    tokens_per_request: int = 1
    shares_embeddings: bool = True  # with the target, so that they take no memory
    reads_in_full: bool = True  # each of the target's tokens passes through all of it


def draft_models(target: Checkpoint) -> dict[str, DraftModel]:
    """By the profile's curve that each prices."""
    model = target.architecture
    hidden, vocabulary = model.hidden_size, model.vocab_size
    eagle = _dense(1, hidden, min(vocabulary, _EAGLE_VOCABULARY))
    models = {
        "block": DraftModel(
            _dense(5, hidden, vocabulary),
            "5 dense layers of the target's width",
            BLOCK_TOKENS,
            reads_in_full=False,
        ),
        "autoregressive": DraftModel(
            _dense(1, hidden, vocabulary), "1 dense layer, since the model has no MTP layer"
        ),
        "eagle": DraftModel(eagle, "1 dense layer, with 32,000 words", shares_embeddings=False),
        "draft_model": DraftModel(
            _dense(28, 2048, vocabulary), "a model like Qwen3-1.7B", shares_embeddings=False
        ),
    }
    if model.mtp_layers:
        models["autoregressive"] = DraftModel(_layers_of(target, 1), "the model's MTP layer")
    if model.residual_streams > 1:  # DeepSeek-V4's DSpark is made of its own layers
        own = {"checkpoint": _layers_of(target, 3), "description": "3 layers like the target's"}
        models["block"] = models["block"]._replace(**own)  # type: ignore[arg-type]
    return models


def pass_ms(own: Shard, target: Shard, c: Constants, requests: Any, tokens_each: Any) -> Any:
    """With what its drafts add to the target's states, which are kept for each of them."""
    moved = 4 * own.vocab_size * c.logit_passes + target.state_bytes
    window_ms = _attention_ms(own, target, c, tokens_each)[1]
    each_ms = kv_ms(own, c, moved) * tokens_each + window_ms * target.window_tokens
    return c.draft_pass_ms + sum(forward_parts(own, c, requests * tokens_each)) + requests * each_ms


def pass_read_ms(own: Shard, target: Shard, c: Constants, tokens_each: Any) -> Any:
    """For each token of context."""
    return _attention_ms(own, target, c, tokens_each)[0]


def _attention_ms(own: Shard, target: Shard, c: Constants, tokens_each: Any) -> list[Any]:
    """The drafter's own, and the target's for the drafts: they share a read, but not arithmetic."""
    drafts = np.maximum(_USUAL_DRAFTS, tokens_each - 1)
    passes = np.where(tokens_each > 1, 1, drafts)
    reads = read_ms(own, c, tokens_each), read_ms(target, c, 1 + drafts), read_ms(target, c)
    return [ms + (verifying - plain) / passes for ms, verifying, plain in zip(*reads, strict=True)]


def reading_ms_per_token(shard: Shard, c: Constants, in_full: Any) -> Any:
    """A block drafter only projects the target's states to its keys and values."""
    low, high = (sum(forward_parts(shard, c, tokens)) for tokens in (4096, 8192))
    return (high - low) / 4096 * (0.1 + 0.9 * in_full)


def _dense(layers: int, hidden: int, vocabulary: int) -> Checkpoint:
    heads = max(1, hidden // _HEAD_SIZE)
    attention = Attention(
        kind="full",
        layers=layers,
        heads=heads,
        kv_heads=8,
        params=2 * hidden * heads * _HEAD_SIZE,
        kv_params=2 * hidden * 8 * _HEAD_SIZE,
        kv_values=2 * 8 * _HEAD_SIZE,
        pair_flops=4 * heads * _HEAD_SIZE,
    )
    architecture = Architecture(
        hidden_size=hidden,
        vocab_size=vocabulary,
        tied_embeddings=True,
        attention=[attention],
        mlp_layers=layers,
        mlp_params=3 * hidden * 3 * hidden,
    )
    return Checkpoint(architecture=architecture)


def _layers_of(target: Checkpoint, layers: int) -> Checkpoint:
    """Like the target's plainest attention, after a projection of its state and a token."""
    model = target.architecture
    like = min(model.attention, key=lambda own: (own.state_bytes, own.compression, own.window))
    joined = like.copied_params + 2 * model.hidden_size**2 // layers
    experts = model.experts and model.experts.model_copy(update={"layers": layers})
    own = {
        "attention": [like.model_copy(update={"layers": layers, "copied_params": joined})],
        "experts": experts,
        "mlp_layers": 0 if experts else layers,
    }
    return target.model_copy(update={"architecture": model.model_copy(update=own)})
