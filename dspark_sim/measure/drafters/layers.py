"""Qwen3 decoder layers whose keys and values may come from elsewhere than their queries."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention
from transformers.models.qwen3.modeling_qwen3 import Qwen3MLP, Qwen3RMSNorm, rotate_half

Rotation = tuple[Tensor, Tensor]  # RoPE's cosines and sines, [B, T, d]


class KeyValues(NamedTuple):
    keys: Tensor  # [B, T, heads, d]
    values: Tensor

    def then(self, more: "KeyValues") -> "KeyValues":
        return KeyValues(*(torch.cat(pair, dim=1) for pair in zip(self, more, strict=True)))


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
        return KeyValues(keys.to(values.dtype), values)

    def forward(self, states: Tensor, rotation: Rotation, seen: KeyValues, mask: Tensor) -> Tensor:
        queries = _rotated(self.q_norm(self._by_head(self.q_proj(states))), rotation)
        by_head = (tensor.transpose(1, 2) for tensor in (queries.to(seen.keys.dtype), *seen))
        queries, keys, values = by_head
        mixed = scaled_dot_product_attention(queries, keys, values, mask[:, None], enable_gqa=True)
        output: Tensor = self.o_proj(mixed.transpose(1, 2).flatten(2))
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
        self, states: Tensor, rotation: Rotation, context: KeyValues, mask: Tensor
    ) -> tuple[Tensor, KeyValues]:
        """New states [B, Q, H], and `context` with their own keys appended, which `mask` covers."""
        normalised = self.input_layernorm(states)
        seen = context.then(self.self_attn.key_values(normalised, rotation))
        states = states + self.self_attn(normalised, rotation, seen, mask)
        return states + self.mlp(self.post_attention_layernorm(states)), seen


def _rotated(heads: Tensor, rotation: Rotation) -> Tensor:
    cos, sin = (part[:, :, None] for part in rotation)
    rotated: Tensor = heads * cos + rotate_half(heads) * sin
    return rotated
