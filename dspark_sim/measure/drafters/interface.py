"""What the recorder and the live loop need of any drafter."""

from typing import Protocol

import torch
from torch import Tensor

from dspark_sim.measure.drafters.network import Network


class FeatureDrafter:
    def __init__(self, network: Network) -> None:
        self._network = network

    @torch.no_grad()
    def read(self, tokens: Tensor, features: Tensor, first_anchor: int) -> None:
        self._tokens = tokens
        self._memory = self._network.remember(features[None], tokens[None, 1:])

    @torch.no_grad()
    def extend(self, tokens: Tensor, features: Tensor) -> None:
        known = len(self._tokens) - 1
        more = self._network.remember(features[None, known:], tokens[None, known + 1 :], known)
        self._tokens, self._memory = tokens, self._memory.then(more)

    @torch.no_grad()
    def begin(self, anchors: Tensor) -> None:
        anchor_tokens = self._tokens[anchors]
        self._advance = self._network.open_blocks(self._memory, anchors[None], anchor_tokens[None])

    @torch.no_grad()
    def advance(self, previous: Tensor) -> tuple[Tensor, Tensor]:
        logits, confidence = (
            part[0, :, 0].float() for part in self._advance(previous[None, :, None])
        )
        if (token_ids := self._network.draft_token_ids) is not None:
            everything = logits.new_full((len(logits), self._network.config.vocab_size), -torch.inf)
            logits = everything.index_copy_(1, token_ids, logits)
        return logits, confidence.sigmoid()


class Drafter(Protocol):
    """Drafts many blocks over one text at once, slot by slot.

    `features` are the target's, [T - 1, F] for a text of T tokens: the last token has none yet.
    """

    def read(self, tokens: Tensor, features: Tensor, first_anchor: int) -> None:
        """Take a text whose anchors will lie at `first_anchor` or later."""

    def extend(self, tokens: Tensor, features: Tensor) -> None:
        """Take the same text, grown longer. Its last token will be the only anchor."""

    def begin(self, anchors: Tensor) -> None:
        """Open one block at each index. A block sees the text up to its anchor and no further."""

    def advance(self, previous: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [N, V] and confidence [N] of each block's next slot.

        `previous` holds the anchors' tokens for the first slot, then the drafts just drawn.
        """
