"""Qwen3 decoder layers whose keys and values may come from elsewhere than their queries."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers.models.qwen3.modeling_qwen3 import Qwen3MLP, Qwen3RMSNorm, rotate_half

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
