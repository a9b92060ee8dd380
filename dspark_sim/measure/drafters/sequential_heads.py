"""DSpark's sequential heads: a cheap bias on a slot's logits from the token drafted before it."""

import torch
from torch import Tensor, nn

from dspark_sim.measure.drafters.config import DrafterConfig, HeadType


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
