"""What the recorder and the live loop need of any drafter."""

from typing import Protocol

from torch import Tensor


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
