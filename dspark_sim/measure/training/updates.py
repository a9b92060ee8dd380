"""The optimiser's loop. An update's draws depend on its number alone, so it resumes exactly."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dspark_sim.errors import InputError
from dspark_sim.measure.drafters.network import Network
from dspark_sim.measure.tensor_files import load_tensors, save_tensors
from dspark_sim.measure.training.corpus import Text
from dspark_sim.measure.training.loss import Examples, block_loss, draw_examples
from dspark_sim.measure.training.settings import Training

_WARM_UP_SHARE = 0.04
_COOL_DOWN_SHARE = 0.5
_MOST_GRADIENT_NORM = 1.0
_ORDER_STREAM, _ANCHOR_STREAM = range(2)


class Trainer:
    """While it trains, `fc` takes features that are divided by `feature_scales`."""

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
        torch.nn.utils.clip_grad_norm_(self._learned.values(), _MOST_GRADIENT_NORM)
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
