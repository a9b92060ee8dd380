"""The target model: it writes the responses, and says how likely each of their tokens was."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dspark_sim.measure.sampling import distribution, draw


@dataclass
class Response:
    tokens: list[int] = field(default_factory=list)
    logits: list[Tensor] = field(default_factory=list)  # behind each token, in host memory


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
    ) -> list[Response]:
        """Sample from the whole distribution: no top-k, top-p or penalty from the model's files."""
        device = self.model.device
        width = max(map(len, prompts))
        tokens = torch.tensor([[0] * (width - len(p)) + list(p) for p in prompts], device=device)
        mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=device)
        responses = [Response() for _ in prompts]
        unfinished = responses
        cache = None
        for _ in range(max_new_tokens):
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
            output = self.model(**inputs)
            cache = output.get("cache")
            logits = output.logits[:, -1, : self.vocab_size].clone()
            drawn = draw(distribution(logits, self.temperature), rng)
            for response, token, row in zip(unfinished, drawn.tolist(), logits.cpu(), strict=True):
                response.tokens.append(token)
                response.logits.append(row)
            on_tokens(len(unfinished))

            going = [i for i, token in enumerate(drawn.tolist()) if token not in self.stop_tokens]
            if not going:
                break
            tokens = torch.cat([tokens, drawn[:, None]], dim=1)[going]
            mask = torch.cat([mask, torch.ones_like(mask[:, :1])], dim=1)[going]
            if cache is not None and len(going) < len(unfinished):
                cache.reorder_cache(torch.tensor(going, device=device))
            unfinished = [unfinished[i] for i in going]
        return responses
