"""The networks of drafters that read the target's hidden states: DSpark, DFlash and an MTP head."""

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

from dspark_sim.measure.drafters.config import DrafterConfig, HeadType

WEIGHT_STD = 0.02  # of random weights

Rotation = tuple[Tensor, Tensor]  # RoPE's cosines and sines, [B, T, d]

# From the tokens [B, N, S] that precede the next S slots of N open blocks in each of B texts,
# to those slots' logits [B, N, S, draft vocabulary] and confidence logits [B, N, S].
Advance = Callable[[Tensor], tuple[Tensor, Tensor]]


class KeyValues(NamedTuple):
    keys: Tensor  # [B, heads, T, d]
    values: Tensor

    def concat(self, more: "KeyValues") -> "KeyValues":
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


class Context(NamedTuple):
    """A drafter's view of B texts: an entry for each token that the target has processed."""

    states: Tensor  # [B, T, H]
    by_layer: list[KeyValues]

    def concat(self, more: "Context") -> "Context":
        by_layer = [old.concat(new) for old, new in zip(self.by_layer, more.by_layer, strict=True)]
        return Context(torch.cat([self.states, more.states], dim=1), by_layer)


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
    def read_context(self, features: Tensor, next_tokens: Tensor, start: int = 0) -> Context:
        """Entries from index `start` on, given features [B, T, F] and the token after each."""

    @abstractmethod
    def open_blocks(self, context: Context, anchors: Tensor, anchor_tokens: Tensor) -> Advance:
        """One block at each index of `anchors` [B, N]. It sees the entries before that index."""

    def _rotation(self, positions: Tensor) -> Rotation:
        rotation: Rotation = self.rotary(self.fc.weight, positions)
        return rotation

    def _context(self, states: Tensor, key_inputs: Tensor, first_position: int) -> Context:
        positions = first_position + torch.arange(states.shape[1], device=states.device)
        rotation = self._rotation(positions[None])
        attentions = (layer.self_attn for layer in self.layers if isinstance(layer, Layer))
        return Context(states, [own.key_values(key_inputs, rotation) for own in attentions])

    def _confidence_logits(self, inputs: Tensor) -> Tensor:
        """Without a head, every draft is counted as certain."""
        if self.confidence_head is None:
            return torch.full_like(inputs[..., 0], torch.inf)
        logits: Tensor = self.confidence_head.proj(inputs)[..., 0]
        return logits


class MarkovHead(nn.Module):
    def __init__(self, config: DrafterConfig) -> None:
        super().__init__()
        drafted = config.draft_vocab_size or config.vocab_size
        self.markov_w1 = nn.Embedding(config.vocab_size, config.markov_rank)
        self.markov_w2 = nn.Linear(config.markov_rank, drafted, bias=False)

    def code(self, embedded: Tensor, hidden: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """What `markov_w2` turns into the bias, [..., S, r], and the state after the S slots."""
        return embedded, state


class GatedHead(MarkovHead):
    def __init__(self, config: DrafterConfig) -> None:
        super().__init__(config)
        self.gate_proj = nn.Linear(config.hidden_size + config.markov_rank, config.markov_rank)

    def code(self, embedded: Tensor, hidden: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        gate = torch.sigmoid(self.gate_proj(torch.cat([hidden, embedded], dim=-1)))
        return gate * embedded, state


class RecurrentHead(MarkovHead):
    def __init__(self, config: DrafterConfig) -> None:
        super().__init__(config)
        rank = config.markov_rank
        self.joint_proj = nn.Linear(2 * rank + config.hidden_size, 3 * rank)

    def code(self, embedded: Tensor, hidden: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        codes = []
        for slot in zip(embedded.unbind(-2), hidden.unbind(-2), strict=True):
            gate, candidate, output = self.joint_proj(torch.cat([state, *slot], -1)).chunk(3, -1)
            state = gate.sigmoid() * state + (1 - gate.sigmoid()) * candidate.tanh()
            codes.append(output.tanh())
        return torch.stack(codes, dim=-2), state


HEADS: dict[HeadType, type[MarkovHead]] = {
    "vanilla": MarkovHead,
    "gated": GatedHead,
    "rnn": RecurrentHead,
}


class BlockNetwork(Network):
    """DSpark and DFlash: one parallel pass drafts a whole block. DFlash has no sequential head."""

    def __init__(self, config: DrafterConfig) -> None:
        super().__init__(config)
        self.markov_head = HEADS[config.markov_head_type](config) if config.markov_rank else None

    def read_context(self, features: Tensor, next_tokens: Tensor, start: int = 0) -> Context:
        states = self.hidden_norm(self.fc(features))
        return self._context(states, states, start)  # it skips each layer's input norm

    def open_blocks(self, context: Context, anchors: Tensor, anchor_tokens: Tensor) -> Advance:
        hidden = self._backbone(context, anchors, anchor_tokens)
        base_logits = self.lm_head(hidden)
        state = hidden.new_zeros((*anchors.shape, self.config.markov_rank))
        done = 0

        def advance(previous: Tensor) -> tuple[Tensor, Tensor]:
            nonlocal state, done
            slots = slice(done, done := done + previous.shape[-1])
            logits, seen = base_logits[:, :, slots], hidden[:, :, slots]
            if head := self.markov_head:
                embedded = head.markov_w1(previous)
                code, state = head.code(embedded, seen, state)
                logits = logits + head.markov_w2(code)
                if self.config.confidence_head_with_markov:
                    seen = torch.cat([seen, embedded], dim=-1)
            return logits, self._confidence_logits(seen)

        return advance

    def _backbone(self, context: Context, anchors: Tensor, anchor_tokens: Tensor) -> Tensor:
        """Hidden states [B, N, drafts, H]. A block sees itself, and no other block."""
        size, device = self.config.block_size, anchors.device
        tokens = anchor_tokens.new_full((*anchors.shape, size), self.config.mask_token_id)
        tokens[..., 0] = anchor_tokens
        positions = anchors[..., None] + torch.arange(size, device=device)
        positions = positions.flatten(1)
        rotation = self._rotation(positions)

        entries = torch.arange(context.states.shape[1], device=device)
        sees_context = entries < anchors.repeat_interleave(size, dim=1)[..., None]
        block = torch.arange(anchors.shape[1] * size, device=device) // size
        sees_slot = (block == block[:, None]).expand(len(anchors), -1, -1)
        both_ways = torch.cat([sees_context, sees_slot], dim=-1)
        key_positions = torch.cat([entries.expand(len(anchors), -1), positions], dim=1)[:, None]

        states = self.embed_tokens(tokens.flatten(1))
        for index, (layer, earlier) in enumerate(zip(self.layers, context.by_layer, strict=True)):
            mask = both_ways
            if self.config.is_causal_in(index):
                mask = mask & (key_positions <= positions[..., None])
            if window := self.config.window(index):
                mask = mask & (key_positions > positions[..., None] - window)
            states, _ = layer(states, rotation, [earlier], mask)
        hidden: Tensor = self.norm(states).unflatten(1, (-1, size))
        return hidden[:, :, size - self.config.most_drafts :]


class UnrolledNetwork(Network):
    """A one-layer autoregressive head: MTP for the first draft, EAGLE-3 style for the rest.

    Its input joins a token with the state before it. That state is the target's while there is one,
    and the head's own output after that.
    """

    def __init__(self, config: DrafterConfig) -> None:
        super().__init__(config)
        self.embed_norm = rms_norm(config.hidden_size, config.for_transformers())
        self.join = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)

    def read_context(self, features: Tensor, next_tokens: Tensor, start: int = 0) -> Context:
        """Entry i stands at the position of its token, i + 1."""
        inputs = self._inputs(next_tokens, self.fc(features))
        return self._context(
            inputs, self.layers[0].get_submodule("input_layernorm")(inputs), start + 1
        )

    def open_blocks(self, context: Context, anchors: Tensor, anchor_tokens: Tensor) -> Advance:
        texts, blocks = anchors.shape
        entries = torch.arange(context.states.shape[1], device=anchors.device)
        mask = entries < anchors[..., None] - 1  # the anchor's own entry is the first slot
        own_slot = torch.eye(blocks, dtype=torch.bool, device=anchors.device).expand(texts, -1, -1)
        states = context.states.take_along_dim(anchors[..., None] - 1, dim=1)
        seen, done = [context.by_layer[0]], 0

        def advance(previous: Tensor) -> tuple[Tensor, Tensor]:
            nonlocal mask, states, done
            outputs = []
            for tokens in previous.unbind(-1):
                if done:
                    states = self._inputs(tokens, states)
                mask = torch.cat([mask, own_slot], dim=-1)
                states, own = self.layers[0](states, self._rotation(anchors + done), seen, mask)
                seen.append(own)
                outputs.append(states)
                done += 1
            hidden = self.norm(torch.stack(outputs, dim=2))
            return self.lm_head(hidden), self._confidence_logits(hidden)

        return advance

    def _inputs(self, tokens: Tensor, states_before: Tensor) -> Tensor:
        parts = [self.embed_norm(self.embed_tokens(tokens)), self.hidden_norm(states_before)]
        inputs: Tensor = self.join(torch.cat(parts, dim=-1))
        return inputs
