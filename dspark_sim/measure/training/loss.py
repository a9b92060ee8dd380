"""The paper's three-term, position-weighted loss (section 3.3), on blocks at random anchors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from dspark_sim.measure.drafters.network import Network
from dspark_sim.measure.training.corpus import Text

_CROSS_ENTROPY_WEIGHT, _DISTANCE_WEIGHT, _CONFIDENCE_WEIGHT = 0.1, 0.9, 1.0


class Examples(NamedTuple):
    tokens: Tensor  # [B, T + 1], padded like the next three
    features: Tensor  # [B, T, F]
    last_states: Tensor  # [B, T, H]
    log_normalisers: Tensor  # [B, T]
    lengths: Tensor  # [B]: T, for each text
    anchors: Tensor  # [B, N]; one at the text's length stands for no block


def draw_examples(
    texts: Sequence[Text], anchors: int, network: Network, rng: np.random.Generator
) -> Examples:
    """Up to `anchors` distinct anchors in each response."""
    device, config = network.fc.weight.device, network.config
    lengths = [len(text.states) for text in texts]
    chosen = torch.tensor(lengths)[:, None].repeat(1, anchors)
    for row, text, length in zip(chosen, texts, lengths, strict=True):
        own = text.prompt_tokens + rng.permutation(length - text.prompt_tokens)[:anchors]
        row[: len(own)] = torch.from_numpy(own)

    def padded(field: str) -> Tensor:
        return pad_sequence([getattr(text, field) for text in texts], batch_first=True).to(device)

    states = padded("states").float()
    return Examples(
        padded("tokens"),
        states[..., : config.feature_size],
        states[..., -config.hidden_size :],
        padded("log_normalisers"),
        torch.tensor(lengths, device=device),
        chosen.to(device),
    )


def block_loss(network: Network, examples: Examples) -> tuple[Tensor, Tensor]:
    """The loss, and the mean chance of acceptance at each slot when the text is teacher-forced."""
    tokens, features, last_states, log_normalisers, lengths, anchors = examples
    slots = torch.arange(network.config.block_size, device=anchors.device)
    previous = anchors[..., None] + slots  # the index of the token before each slot
    in_text = previous < lengths[:, None, None]
    text = torch.arange(len(tokens), device=anchors.device)[:, None, None]
    at = (text, previous.clamp(max=features.shape[1] - 1))

    memory = network.remember(features, tokens[:, 1:])
    advance = network.open_blocks(memory, anchors, tokens[at][..., 0])
    logits, confidence_logits = advance(tokens[at])
    with torch.no_grad():  # only the sampled positions are projected to logits
        p = network.lm_head(last_states[at]).float().sub_(log_normalisers[at][..., None]).exp_()
    losses, overlap = slot_losses(logits, confidence_logits.float(), p)

    weights = in_text * torch.exp(-slots / len(slots))
    by_slot = (overlap * in_text).sum((0, 1)) / in_text.sum((0, 1)).clamp(min=1)
    return (losses * weights).sum() / weights.sum().clamp(min=1), by_slot


def slot_losses(logits: Tensor, confidence_logits: Tensor, p: Tensor) -> tuple[Tensor, Tensor]:
    """Each slot's loss, and its 1 - TV. `p` sums to less than one over a reduced vocabulary.

    Cross-entropy is taken against p. That is the mean of taking it against the response's token,
    which was drawn from p, without the noise.
    """
    log_q = torch.log_softmax(logits, dim=-1, dtype=torch.float32)
    distance = (log_q.exp() - p).abs().sum(-1) + (1 - p.sum(-1))
    overlap = (1 - distance.detach() / 2).clamp(0, 1)
    confidence_loss = binary_cross_entropy_with_logits(confidence_logits, overlap, reduction="none")
    return (
        _CROSS_ENTROPY_WEIGHT * -(p * log_q).sum(-1)
        + _DISTANCE_WEIGHT * distance
        + _CONFIDENCE_WEIGHT * confidence_loss
    ), overlap
