"""What every drafter that reads the target's hidden states is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from transformers.models.qwen3.modeling_qwen3 import Qwen3RotaryEmbedding

from dspark_sim.measure.drafters.config import DrafterConfig
from dspark_sim.measure.drafters.layers import KeyValues, Layer, Rotation, rms_norm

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
