"""DSpark and DFlash: one parallel pass drafts a whole block. DFlash has no sequential head."""

import torch
from torch import Tensor, nn

from dspark_sim.measure.drafters.config import DrafterConfig, HeadType
from dspark_sim.measure.drafters.network import Advance, Memory, Network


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
    def __init__(self, config: DrafterConfig) -> None:
        super().__init__(config)
        self.markov_head = HEADS[config.markov_head_type](config) if config.markov_rank else None

    def remember(self, features: Tensor, next_tokens: Tensor, start: int = 0) -> Memory:
        context = self.hidden_norm(self.fc(features))
        return self._memory(context, context, start)  # it skips each layer's input norm

    def open_blocks(self, memory: Memory, anchors: Tensor, anchor_tokens: Tensor) -> Advance:
        hidden = self._backbone(memory, anchors, anchor_tokens)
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

    def _backbone(self, memory: Memory, anchors: Tensor, anchor_tokens: Tensor) -> Tensor:
        """Hidden states [B, N, block, H]. A block sees itself in both directions, and no other."""
        size, device = self.config.block_size, anchors.device
        tokens = anchor_tokens.new_full((*anchors.shape, size), self.config.mask_token_id)
        tokens[..., 0] = anchor_tokens
        positions = anchors[..., None] + torch.arange(size, device=device)
        rotation = self._rotation(positions.flatten(1))

        entries = torch.arange(memory.states.shape[1], device=device)
        sees_context = entries < anchors.repeat_interleave(size, dim=1)[..., None]
        block = torch.arange(anchors.shape[1] * size, device=device) // size
        sees_slot = (block == block[:, None]).expand(len(anchors), -1, -1)
        mask = torch.cat([sees_context, sees_slot], dim=-1)

        states = self.embed_tokens(tokens.flatten(1))
        for layer, context in zip(self.layers, memory.by_layer, strict=True):
            states, _ = layer(states, rotation, [context], mask)
        hidden: Tensor = self.norm(states).unflatten(1, (-1, size))
        return hidden
