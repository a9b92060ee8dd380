"""A training run's settings, its loss and its optimiser's loop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.nn.utils.rnn import pad_sequence

from dspark_sim.errors import InputError
from dspark_sim.measure.drafters.network import Network
from dspark_sim.measure.storage import load_tensors, save_tensors
from dspark_sim.measure.training.corpus import Text

_CROSS_ENTROPY_WEIGHT, _DISTANCE_WEIGHT, _CONFIDENCE_WEIGHT = 0.1, 0.9, 1.0
_WARM_UP_SHARE = 0.04
_COOL_DOWN_SHARE = 0.5
_MAX_GRADIENT_NORM = 1.0
_ORDER_STREAM, _ANCHOR_STREAM = range(2)

Kind = Literal["dspark", "dflash", "mtp", "confidence"]
Head = Literal["markov", "rnn", "gated"]


@dataclass(frozen=True)
class Training:
    target: str
    kind: Kind
    drafter: str | None  # the checkpoint that a `confidence` head is trained for
    head: Head
    gamma: int
    layers: int
    rank: int
    target_layers: tuple[int, ...] | None
    draft_vocab: int | None
    responses: int
    max_prompt_tokens: int
    max_new_tokens: int
    batch_size: int
    thinking: bool
    updates: int
    texts_per_update: int
    anchors: int
    learning_rate: float
    seed: int
    device: str
    precision: str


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
    slots = torch.arange(network.config.most_drafts, device=anchors.device)
    previous = anchors[..., None] + slots  # the index of the token before each slot
    in_text = previous < lengths[:, None, None]
    text = torch.arange(len(tokens), device=anchors.device)[:, None, None]
    at = (text, previous.clamp(max=features.shape[1] - 1))

    context = network.read_context(features, tokens[:, 1:])
    advance = network.open_blocks(context, anchors, tokens[at][..., 0])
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


class Trainer:
    """An update's draws depend on its number alone, so an interrupted run resumes exactly.

    While it trains, `fc` takes features that are divided by `feature_scales`.
    """

    def __init__(
        self,
        training: Training,
        network: Network,
        texts: Sequence[Text],
        feature_scales: Tensor,
        dtype: torch.dtype,
    ) -> None:
        self.history: list[Tensor] = []  # per update: the loss, then acceptance at each slot
        self._training, self._network, self._texts, self._dtype = training, network, texts, dtype
        self._feature_scales = feature_scales.to(network.fc.weight.device)
        self._learned = {name: p for name, p in network.named_parameters() if p.requires_grad}
        self._optimiser = torch.optim.AdamW(
            self._learned.values(), betas=(0.9, 0.95), weight_decay=0.0, fused=True
        )

    def run(self, state_file: Path, save_every: int, on_update: Callable[[int], None]) -> None:
        if state_file.exists():
            self._restore(load_tensors(state_file, "Delete it, and training starts again."))
        while len(self.history) < self._training.updates:
            self._update(len(self.history))
            if len(self.history) % save_every == 0:
                save_tensors(state_file, self._state())
            on_update(len(self.history))
        self._network.fc.weight.data /= self._feature_scales

    def _update(self, number: int) -> None:
        examples = self._examples(number)
        device_type = examples.tokens.device.type
        with torch.autocast(device_type, self._dtype, enabled=self._dtype != torch.float32):
            loss, acceptance = block_loss(self._network, examples)
        if not loss.isfinite():
            raise InputError(
                f"--learning-rate: the loss is not finite at update {number + 1}. Lower the rate, "
                "and choose another --out."
            )
        self._optimiser.zero_grad()
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self._learned.values(), _MAX_GRADIENT_NORM)
        self._optimiser.param_groups[0]["lr"] = self._learning_rate(number)
        self._optimiser.step()
        self.history.append(torch.cat([loss.detach()[None], acceptance]).cpu())

    def _examples(self, number: int) -> Examples:
        """Every text is used once before any is used again."""
        training, texts = self._training, []
        for count in range(training.texts_per_update):
            epoch, place = divmod(number * training.texts_per_update + count, len(self._texts))
            if not (count and place):
                order = self._stream(_ORDER_STREAM, epoch).permutation(len(self._texts))
            texts.append(self._texts[order[place]])
        rng = self._stream(_ANCHOR_STREAM, number)
        examples = draw_examples(texts, training.anchors, self._network, rng)
        return examples._replace(features=examples.features / self._feature_scales)

    def _stream(self, purpose: int, index: int) -> np.random.Generator:
        return np.random.default_rng([self._training.seed, index, purpose, 1])

    def _learning_rate(self, number: int) -> float:
        updates = self._training.updates
        warming = (number + 1) / math.ceil(_WARM_UP_SHARE * updates)
        cooling = (updates - number) / math.ceil(_COOL_DOWN_SHARE * updates)
        return self._training.learning_rate * min(1, warming, cooling)

    def _state(self) -> dict[str, Tensor]:
        state = {"history": torch.stack(self.history)}
        for name, parameter in self._learned.items():
            state[name] = parameter
            state |= {f"{name}/{key}": t for key, t in self._optimiser.state[parameter].items()}
        return state

    def _restore(self, state: dict[str, Tensor]) -> None:
        self.history = list(state["history"].clone())
        for name, parameter in self._learned.items():
            parameter.data.copy_(state[name])
            self._optimiser.state[parameter] = {
                key.removeprefix(f"{name}/"): tensor.to(parameter.device, copy=True)
                for key, tensor in state.items()
                if key.startswith(f"{name}/")
            }
