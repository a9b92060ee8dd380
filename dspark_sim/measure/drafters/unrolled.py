"""A one-layer autoregressive head: MTP for the first draft, EAGLE-3 style for the rest.

Its input joins a token with the state before it. That state is the target's while there is one,
and the head's own output after that.
"""

import torch
from torch import Tensor, nn

from dspark_sim.measure.drafters.config import DrafterConfig
from dspark_sim.measure.drafters.network import Advance, Memory, Network, rms_norm


class UnrolledNetwork(Network):
    def __init__(self, config: DrafterConfig) -> None:
        super().__init__(config)
        self.embed_norm = rms_norm(config.hidden_size, config.for_transformers())
        self.join = nn.Linear(2 * config.hidden_size, config.hidden_size, bias=False)

    def remember(self, features: Tensor, next_tokens: Tensor, start: int = 0) -> Memory:
        """Entry i stands at the position of its token, i + 1."""
        inputs = self._inputs(next_tokens, self.fc(features))
        return self._memory(
            inputs, self.layers[0].get_submodule("input_layernorm")(inputs), start + 1
        )

    def open_blocks(self, memory: Memory, anchors: Tensor, anchor_tokens: Tensor) -> Advance:
        texts, blocks = anchors.shape
        entries = torch.arange(memory.states.shape[1], device=anchors.device)
        mask = entries < anchors[..., None] - 1  # the anchor's own entry is the first slot
        own_slot = torch.eye(blocks, dtype=torch.bool, device=anchors.device).expand(texts, -1, -1)
        states = memory.states.take_along_dim(anchors[..., None] - 1, dim=1)
        seen, done = [memory.by_layer[0]], 0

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
