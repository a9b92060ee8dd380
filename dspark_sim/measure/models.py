"""A target, and a drafter that fits it."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

from dspark_sim.errors import InputError
from dspark_sim.measure import loading
from dspark_sim.measure.drafters import checkpoint
from dspark_sim.measure.drafters.config import DrafterConfig
from dspark_sim.measure.drafters.draft_model import DraftModel
from dspark_sim.measure.drafters.interface import Drafter, FeatureDrafter
from dspark_sim.measure.loading import Encoder, Hardware
from dspark_sim.measure.target import Target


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
        own = FeatureDrafter(checkpoint.load_network(drafter, config, "--drafter", hardware))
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
