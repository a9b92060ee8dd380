"""The target model: it writes the responses, and says how likely each of their tokens was."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dspark_sim.measure.sampling import distribution, draw

_MAX_IDLE_SHARE = 0.1  # of a batch: dropping finished rows copies the whole cache


@dataclass
class Response:
    """Its tensors are in host memory."""

    tokens: list[int] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)  # behind each token
    features: list[Tensor] = field(default_factory=list)  # of all the text but its last token


def layer_outputs(output: Any, layers: Sequence[int]) -> Tensor:
    """A forward pass's features: the outputs of `layers`, side by side. The last is normalised."""
    if not layers:
        return torch.empty((*output.logits.shape[:2], 0), device=output.logits.device)
    return torch.cat([output.hidden_states[layer + 1] for layer in layers], dim=-1)


@dataclass(frozen=True)
class Target:
    model: Any  # a Transformers causal language model
    vocab_size: int
    stop_tokens: frozenset[int]
    temperature: float

    @torch.no_grad()
    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        max_new_tokens: int,
        rng: np.random.Generator,
        on_tokens: Callable[[int], None],
        layers: Sequence[int] = (),
        keep_logits: bool = True,
    ) -> list[Response]:
        """Sample from the whole distribution: no top-k, top-p or penalty from the model's files."""
        device = self.model.device
        width = max(map(len, prompts))
        tokens = torch.tensor([[0] * (width - len(p)) + list(p) for p in prompts], device=device)
        mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=device)
        responses = [Response() for _ in prompts]
        unfinished = dict(enumerate(responses))  # by row of the batch
        cache = None
        for _ in range(max_new_tokens):
            output = self._next(tokens, mask, cache, bool(layers))
            cache, rows = output.get("cache"), list(unfinished)
            logits = output.logits[rows, -1, : self.vocab_size]
            drawn = tokens.new_zeros(len(tokens))
            drawn[rows] = draw(distribution(logits, self.temperature), rng)
            features = layer_outputs(output, layers).cpu()
            for row, token, own in zip(rows, drawn[rows].tolist(), logits.cpu(), strict=True):
                response = unfinished[row]
                tokens_read = 1 if response.tokens else len(prompts[row])
                response.features.append(features[row, -tokens_read:])
                response.tokens.append(token)
                if keep_logits:
                    response.logits.append(own)
                if token in self.stop_tokens:
                    del unfinished[row]
            on_tokens(len(rows))
            if not unfinished:
                break

            tokens = torch.cat([tokens, drawn[:, None]], dim=1)
            mask = torch.cat([mask, torch.ones_like(mask[:, :1])], dim=1)
            if len(unfinished) < len(tokens) * (1 - _MAX_IDLE_SHARE):
                going = torch.tensor(list(unfinished), device=device)
                tokens, mask = tokens[going], mask[going]
                unfinished = dict(enumerate(unfinished.values()))
                if cache is not None:
                    cache.reorder_cache(going)
        return responses

    def _next(self, tokens: Tensor, mask: Tensor, cache: Any, with_hidden: bool) -> Any:
        unseen = slice(None) if cache is None else slice(-1, None)
        inputs = self.model.prepare_inputs_for_generation(
            tokens[:, unseen],
            attention_mask=mask,
            position_ids=(mask.cumsum(1) - 1).clamp(min=0)[:, unseen],
            cache=cache,
            use_cache=True,
            is_first_iteration=cache is None,
            logits_to_keep=1,
        )
        return self.model(**inputs, output_hidden_states=with_hidden)
