"""What every drafter that reads the target's hidden states is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.models.qwen3.modeling_qwen3 import (
    Qwen3MLP,
    Qwen3RMSNorm,
    Qwen3RotaryEmbedding,
    rotate_half,
)

from dspark_sim.measure.drafters.config import DrafterConfig

Rotation = tuple[Tensor, Tensor]  # RoPE's cosines and sines, [B, T, d]


class KeyValues(NamedTuple):
    keys: Tensor  # [B, heads, T, d]
    values: Tensor

    def then(self, more: "KeyValues") -> "KeyValues":
        return KeyValues(*(torch.cat(pair, dim=2) for pair in zip(self, more, strict=True)))


def rms_norm(size: int, config: Any) -> nn.Module:
    norm: nn.Module = Qwen3RMSNorm(size, eps=config.rms_norm_eps)
    return norm


class Attention(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        hidden, bias, self.head_dim = config.hidden_size, config.attention_bias, config.head_dim
        self.q_proj = nn.Linear(hidden, config.num_attention_heads * self.head_dim, bias)
        self.k_proj = nn.Linear(hidden, config.num_key_value_heads * self.head_dim, bias)
        self.v_proj = nn.Linear(hidden, config.num_key_value_heads * self.head_dim, bias)
        self.o_proj = nn.Linear(config.num_attention_heads * self.head_dim, hidden, bias)
        self.q_norm, self.k_norm = rms_norm(self.head_dim, config), rms_norm(self.head_dim, config)

    def key_values(self, states: Tensor, rotation: Rotation) -> KeyValues:
        values = self._by_head(self.v_proj(states))
        keys = _rotated(self.k_norm(self._by_head(self.k_proj(states))), rotation)
        return KeyValues(*(t.to(values.dtype).transpose(1, 2).contiguous() for t in (keys, values)))

    def forward(
        self, states: Tensor, rotation: Rotation, seen: Sequence[KeyValues], mask: Tensor
    ) -> Tensor:
        """The parts of `seen` are read where they lie, and `mask` [B, Q, keys] spans them all.

        Heads that share keys become extra query rows, so that no key is copied.
        """
        queries = _rotated(self.q_norm(self._by_head(self.q_proj(states))), rotation)
        (texts, count), kv_heads = states.shape[:2], seen[0].keys.shape[1]
        by_group = queries.reshape(texts, count, kv_heads, -1, self.head_dim).permute(0, 2, 3, 1, 4)
        rows = (by_group.flatten(2, 3) * self.head_dim**-0.5).to(seen[0].keys.dtype)
        scores = torch.cat([rows @ part.keys.mT for part in seen], dim=-1)
        by_query = scores.view(*by_group.shape[:-1], -1).masked_fill(
            ~mask[:, None, None], -torch.inf
        )
        weights = by_query.softmax(-1, torch.float32).to(rows.dtype).flatten(2, 3)
        shares = torch.split(weights, [part.keys.shape[2] for part in seen], dim=-1)
        mixed = torch.stack(
            [own @ part.values for own, part in zip(shares, seen, strict=True)]
        ).sum(0)
        output: Tensor = self.o_proj(mixed.view(by_group.shape).permute(0, 3, 1, 2, 4).flatten(2))
        return output

    def _by_head(self, projected: Tensor) -> Tensor:
        return projected.reshape(*projected.shape[:-1], -1, self.head_dim)


class Layer(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.input_layernorm = rms_norm(config.hidden_size, config)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = rms_norm(config.hidden_size, config)
        self.mlp = Qwen3MLP(config)

    def forward(
        self, states: Tensor, rotation: Rotation, earlier: Sequence[KeyValues], mask: Tensor
    ) -> tuple[Tensor, KeyValues]:
        """New states [B, Q, H], and their own keys. `mask` spans `earlier`, and then those."""
        normalised = self.input_layernorm(states)
        own = self.self_attn.key_values(normalised, rotation)
        states = states + self.self_attn(normalised, rotation, [*earlier, own], mask)
        return states + self.mlp(self.post_attention_layernorm(states)), own


def _rotated(heads: Tensor, rotation: Rotation) -> Tensor:
    cos, sin = (part[:, :, None] for part in rotation)
    rotated: Tensor = heads * cos + rotate_half(heads) * sin
    return rotated


# From the tokens [B, N, S] that precede the next S slots of N open blocks in each of B texts,
# to those slots' logits [B, N, S, draft vocabulary] and confidence logits [B, N, S].
Advance = Callable[[Tensor], tuple[Tensor, Tensor]]


class Memory(NamedTuple):
    """A drafter's view of B texts: an entry for each token that the target has processed."""

    states: Tensor  # [B, T, H]
    by_layer: list[KeyValues]

    def then(self, more: "Memory") -> "Memory":
        by_layer = [old.then(new) for old, new in zip(self.by_layer, more.by_layer, strict=True)]
        return Memory(torch.cat([self.states, more.states], dim=1), by_layer)


class ConfidenceHead(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.proj = nn.Linear(inputs, 1)


class Network(nn.Module, ABC):
    """Attributes are named as the released checkpoints name their tensors."""

    draft_token_ids: Tensor | None  # the target's id for each row of `lm_head`, if it is reduced

    def __init__(self, config: DrafterConfig) -> None:
        super().__init__()
        self.config, qwen, hidden = config, config.for_transformers(), config.hidden_size
        self.embed_tokens = nn.Embedding(config.vocab_size, hidden)
        self.fc = nn.Linear(config.feature_size, hidden, bias=False)
        self.hidden_norm, self.norm = rms_norm(hidden, qwen), rms_norm(hidden, qwen)
        self.layers = nn.ModuleList(Layer(qwen) for _ in range(config.num_hidden_layers))
        self.lm_head = nn.Linear(hidden, config.draft_vocab_size or config.vocab_size, bias=False)
        self.confidence_head = None
        if config.enable_confidence_head:
            markov_inputs = config.markov_rank if config.confidence_head_with_markov else 0
            self.confidence_head = ConfidenceHead(hidden + markov_inputs)
        reduced = torch.arange(config.draft_vocab_size) if config.draft_vocab_size else None
        self.register_buffer("draft_token_ids", reduced)
        with torch.device("cpu"):  # computed, never loaded, so it must exist when nothing else does
            self.rotary = Qwen3RotaryEmbedding(qwen)

    @abstractmethod
    def remember(self, features: Tensor, next_tokens: Tensor, start: int = 0) -> Memory:
        """Entries from index `start` on, given features [B, T, F] and the token after each."""

    @abstractmethod
    def open_blocks(self, memory: Memory, anchors: Tensor, anchor_tokens: Tensor) -> Advance:
        """One block at each index of `anchors` [B, N]. It sees the entries before that index."""

    def _rotation(self, positions: Tensor) -> Rotation:
        rotation: Rotation = self.rotary(self.fc.weight, positions)
        return rotation

    def _memory(self, states: Tensor, key_inputs: Tensor, first_position: int) -> Memory:
        positions = first_position + torch.arange(states.shape[1], device=states.device)
        rotation = self._rotation(positions[None])
        attentions = (layer.self_attn for layer in self.layers if isinstance(layer, Layer))
        return Memory(states, [own.key_values(key_inputs, rotation) for own in attentions])

    def _confidence_logits(self, inputs: Tensor) -> Tensor:
        """Without a head, every draft is counted as certain."""
        if self.confidence_head is None:
            return torch.full_like(inputs[..., 0], torch.inf)
        logits: Tensor = self.confidence_head.proj(inputs)[..., 0]
        return logits
