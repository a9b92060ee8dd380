"""A target with a drafter that fits it, and the interface that every drafter has."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from dspark_sim.errors import InputError
from dspark_sim.measure import loading
from dspark_sim.measure.drafters import checkpoint
from dspark_sim.measure.drafters.config import DrafterConfig
from dspark_sim.measure.drafters.draft_model import DraftModel
from dspark_sim.measure.drafters.network import Network
from dspark_sim.measure.loading import Encoder, Hardware
from dspark_sim.measure.target import Target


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


class FeatureDrafter:
    """A `Drafter` around a network that reads the target's hidden states."""

    def __init__(self, network: Network) -> None:
        self._network = network

    @torch.no_grad()
    def read(self, tokens: Tensor, features: Tensor, first_anchor: int) -> None:
        self._tokens = tokens
        self._context = self._network.read_context(features[None], tokens[None, 1:])

    @torch.no_grad()
    def extend(self, tokens: Tensor, features: Tensor) -> None:
        known = len(self._tokens) - 1
        more = self._network.read_context(features[None, known:], tokens[None, known + 1 :], known)
        self._tokens, self._context = tokens, self._context.concat(more)

    @torch.no_grad()
    def begin(self, anchors: Tensor) -> None:
        anchor_tokens = self._tokens[anchors]
        self._advance = self._network.open_blocks(self._context, anchors[None], anchor_tokens[None])

    @torch.no_grad()
    def advance(self, previous: Tensor) -> tuple[Tensor, Tensor]:
        logits, confidence = (
            part[0, :, 0].float() for part in self._advance(previous[None, :, None])
        )
        if (token_ids := self._network.draft_token_ids) is not None:
            everything = logits.new_full((len(logits), self._network.config.vocab_size), -torch.inf)
            logits = everything.index_copy_(1, token_ids, logits)
        return logits, confidence.sigmoid()


@dataclass(frozen=True)
class ModelPair:
    target: Target
    drafter: DraftModel | FeatureDrafter
    checkpoint: DrafterConfig | None  # None for an ordinary language model
    encode: Callable[[str], list[int]]
    context_tokens: float

    @property
    def target_layers(self) -> list[int]:
        return self.checkpoint.target_layer_ids if self.checkpoint else []

    @property
    def has_confidence(self) -> bool:
        return self.checkpoint is None or self.checkpoint.enable_confidence_head

    def new_drafter(self) -> Drafter:
        """One for another text, sharing the weights: `read` replaces all of a drafter's state."""
        return copy(self.drafter)


def load_pair(
    target: str, drafter: str, temperature: float, hardware: Hardware, thinking: bool | None = None
) -> ModelPair:
    tokenizer = loading.load_tokenizer(target, "--target")
    target_config = loading.load_config(target, "--target")
    own: DraftModel | FeatureDrafter
    if config := checkpoint.read_config(drafter, "--drafter"):
        checkpoint.check_fits_target(config, target_config, drafter, "--drafter")
        model = loading.load_model(target, "--target", hardware)
        own = FeatureDrafter(checkpoint.load_network(drafter, config, "--drafter", hardware, model))
        vocab_size, context_tokens = config.vocab_size, loading.context_tokens(target_config)
        if thinking is None:  # as it was trained; the released drafters were evaluated without
            thinking = any(run.get("thinking") for run in config.dspark_sim.runs)
    else:
        draft_config = loading.load_config(drafter, "--drafter")
        vocab_size = _shared_vocab_size(tokenizer, target_config, draft_config, target, drafter)
        own = DraftModel(
            loading.load_model(drafter, "--drafter", hardware), vocab_size, temperature
        )
        context_tokens = loading.context_tokens(target_config, draft_config)
        model = loading.load_model(target, "--target", hardware)
    return ModelPair(
        loading.as_target(model, tokenizer, vocab_size, temperature),
        own,
        config,
        Encoder(tokenizer, vocab_size, thinking),
        context_tokens,
    )


def _shared_vocab_size(
    tokenizer: Any, target_config: Any, draft_config: Any, target: str, drafter: str
) -> int:
    target_vocab = tokenizer.get_vocab()
    draft_vocab = loading.load_tokenizer(drafter, "--drafter").get_vocab()
    if len(target_vocab.items() & draft_vocab.items()) < min(len(target_vocab), len(draft_vocab)):
        raise InputError(
            f"--drafter: '{drafter}' and '{target}' number their tokens differently, so one cannot "
            "verify the other's drafts. Choose a draft model from the target's family."
        )
    # Models of one family pad their output layers to different widths.
    vocab_size: int = min(target_config.vocab_size, draft_config.vocab_size)
    if vocab_size < min(target_config.vocab_size, max(target_vocab.values()) + 1):
        raise InputError(
            f"--drafter: the models share {vocab_size:,} tokens, but the tokenizer of '{target}' "
            f"has {len(target_vocab):,}. Choose a draft model from the target's family."
        )
    return vocab_size
