"""An ordinary causal language model as a drafter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import DynamicCache

from dspark_sim.measure.sampling import distribution

_SHAPE_FEATURES = 8
_HIDDEN_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
_SHAPE_PENALTY = 1e-5


def draft_features(logits: Tensor, hidden: Tensor, temperature: float) -> Tensor:
    """The shape of the drafter's distribution, then its last hidden state.

    All of it is known before the draft is drawn, which keeps scheduling on it lossless.
    """
    log_q = torch.log_softmax(logits.float() / (temperature or 1.0), dim=-1).clamp(min=-80)
    q = log_q.exp()
    entropy = -(q * log_q).sum(-1).clamp(max=0)
    top = q.topk(min(5, q.shape[-1]), dim=-1).values
    shape = [
        entropy,
        entropy.sqrt(),
        (entropy + 1e-3).log(),
        top[:, 0],
        top[:, 0].logit(eps=1e-4),
        top[:, 1],
        top.sum(-1),
        top.square().sum(-1),
    ]
    return torch.cat([torch.stack(shape, dim=1), hidden.float()], dim=1)


@dataclass(frozen=True)
class ConfidenceHead:
    weight: Tensor
    bias: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        return torch.sigmoid(features @ self.weight.to(features) + self.bias.to(features))


def train_head(features: Tensor, labels: Tensor) -> ConfidenceHead:
    """Minimise cross-entropy against `labels`. The last quarter of the rows picks the penalty."""
    cut = max(1, len(labels) * 3 // 4)

    def held_out_loss(penalty: float) -> float:
        head = _fit(features[:cut], labels[:cut], penalty)
        logits = features[cut:] @ head.weight + head.bias
        return float(binary_cross_entropy_with_logits(logits, labels[cut:], reduction="sum"))

    return _fit(features, labels, min(_HIDDEN_PENALTIES, key=held_out_loss))


def _fit(features: Tensor, labels: Tensor, hidden_penalty: float) -> ConfidenceHead:
    mean, scale = features.mean(0), features.std(0, correction=0).clamp(min=1e-4)
    standard = (features - mean) / scale
    penalty = torch.full_like(mean, hidden_penalty)
    penalty[:_SHAPE_FEATURES] = _SHAPE_PENALTY
    weight = torch.zeros_like(mean, requires_grad=True)
    bias = torch.zeros(1, requires_grad=True)
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=300, line_search_fn="strong_wolfe")

    def loss_with_gradient() -> Tensor:
        optimiser.zero_grad()
        loss = binary_cross_entropy_with_logits(standard @ weight + bias, labels)
        loss = loss + (penalty * weight.square()).sum()
        torch.autograd.backward(loss)
        return loss.detach()

    optimiser.step(loss_with_gradient)  # type: ignore[no-untyped-call]
    raw_weight = weight.detach() / scale
    return ConfidenceHead(raw_weight, bias.detach() - mean @ raw_weight)


class DraftModel:
    """Drafts one token per pass, for many blocks at once.

    While a block's drafts equal the text, one pass over the text already holds its answers.
    Blocks that have left the text are branches of a tree: they share the text's keys and values,
    and a mask shows each only its own ancestors. A model that cannot be masked like that
    (recurrent layers, ALiBi, a text longer than its window) reruns each branch whole.
    """

    _tokens: Tensor
    _cache: Any

    def __init__(self, model: Any, vocab_size: int, temperature: float) -> None:
        self._model = model
        self._vocab_size = vocab_size
        self._temperature = temperature
        self.head: Callable[[Tensor], Tensor] = lambda features: features[:, 0]
        self.tree_limit_tokens = _attention_window(model)  # longer texts are rerun
        if not (self._takes_positions() and self._tree_matches_rerun()):
            self.tree_limit_tokens = 0

    def read(self, tokens: Tensor, features: Tensor, first_anchor: int) -> None:
        self._read(tokens, first_anchor)

    @torch.no_grad()
    def extend(self, tokens: Tensor, features: Tensor) -> None:
        if self._cache is None:
            return self._read(tokens, len(tokens) - 1)
        self._drop_branches()
        unread = tokens[len(self._tokens) :]
        self._tokens, self._first_anchor = tokens, len(tokens) - 1
        self._text_logits, self._text_features = self._forward(unread, 1, cache=self._cache)

    @torch.no_grad()
    def _read(self, tokens: Tensor, first_anchor: int) -> None:
        self._tokens, self._first_anchor = tokens, first_anchor
        self._cache = DynamicCache() if self.tree_limit_tokens else None
        self._text_logits, self._text_features = self._forward(
            tokens, len(tokens) - first_anchor, cache=self._cache
        )

    def begin(self, anchors: Tensor) -> None:
        self._anchors = anchors
        self._fed = anchors.new_empty((len(anchors), 0))  # per block: its anchor, then its drafts
        self._on_text = torch.ones_like(anchors, dtype=torch.bool)
        self._last_shared = anchors.clone()  # per block: the last index it shares with the text
        self._branch_of_key = anchors.new_empty(0)  # per cached token after the text: its block
        self._drop_branches()

    def _drop_branches(self) -> None:
        if self._cache is not None and (extra := self._cache.get_seq_length() - len(self._tokens)):
            self._cache.crop(-extra)

    @torch.no_grad()
    def advance(self, previous: Tensor) -> tuple[Tensor, Tensor]:
        positions = self._anchors + self._fed.shape[1]
        in_text = positions.clamp(max=len(self._tokens) - 1)
        self._fed = torch.cat([self._fed, previous[:, None]], dim=1)
        self._on_text &= (positions == in_text) & (previous == self._tokens[in_text])
        self._last_shared = torch.where(self._on_text, positions, self._last_shared)

        logits = self._text_logits[in_text - self._first_anchor]
        features = self._text_features[in_text - self._first_anchor]
        branches = torch.nonzero(~self._on_text)[:, 0]
        if len(branches):
            if int(positions.max()) < self.tree_limit_tokens:
                answer = self._extend_tree(branches, positions[branches])
            else:
                answer = self._rerun(branches)
            logits[branches], features[branches] = answer
        return logits, self.head(features)

    def training_rows(self, tokens: Tensor, target_probs: Tensor) -> tuple[Tensor, Tensor]:
        """Head features, and their label 1 - TV, for the last `len(target_probs)` tokens."""
        self._read(tokens[:-1], len(tokens) - 1 - len(target_probs))
        q = distribution(self._text_logits, self._temperature)
        overlap = torch.minimum(q, target_probs).sum(-1).clamp(max=1)
        return self._text_features.cpu(), overlap.cpu()

    def _extend_tree(self, branches: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        self._branch_of_key = torch.cat([self._branch_of_key, branches])
        text_indices = torch.arange(len(self._tokens), device=branches.device)
        sees_text = text_indices <= self._last_shared[branches, None]
        visible = torch.cat([sees_text, self._branch_of_key == branches[:, None]], dim=1)
        mask = torch.zeros_like(visible, dtype=self._model.dtype)
        mask.masked_fill_(~visible, torch.finfo(mask.dtype).min)
        return self._forward(
            self._fed[branches, -1],
            len(branches),
            cache=self._cache,
            attention_mask=mask[None, None],
            position_ids=positions[None],
        )

    def _rerun(self, branches: Tensor) -> tuple[Tensor, Tensor]:
        answers = [
            self._forward(torch.cat([self._tokens[: self._anchors[block]], self._fed[block]]), 1)
            for block in branches
        ]
        logits, features = zip(*answers, strict=True)
        return torch.cat(logits), torch.cat(features)

    def _forward(self, tokens: Tensor, keep: int, **inputs: Any) -> tuple[Tensor, Tensor]:
        """Logits and head features after each of the last `keep` tokens."""
        output = self._model(
            input_ids=tokens[None],
            use_cache=inputs.get("cache") is not None,
            output_hidden_states=True,
            logits_to_keep=keep,
            **inputs,
        )
        logits = output.logits[0, -keep:, : self._vocab_size].float()
        hidden = output.hidden_states[-1][0, -keep:]
        return logits, draft_features(logits, hidden, self._temperature)

    @torch.no_grad()
    def _takes_positions(self) -> bool:
        """ALiBi and recurrent models ignore `position_ids`. Rounding cannot blur this test."""
        tokens = torch.arange(4, device=self._model.device) % self._vocab_size
        near, far = (self._forward(tokens, 1, position_ids=tokens[None] * gap) for gap in (1, 3))
        return not torch.equal(near[0], far[0])

    def _tree_matches_rerun(self) -> bool:
        """Try a small tree. Architectures differ too much to be told apart by their names."""
        tokens = torch.arange(12, device=self._model.device) % (self._vocab_size - 1)
        anchors = torch.tensor([1, 4, 7], device=tokens.device)
        try:
            self._read(tokens, 0)
            self.begin(anchors)
            self.advance(tokens[anchors])
            self.advance(tokens[anchors + 1] + 1)
            tree_logits, _ = self.advance(tokens[anchors])
        except Exception:  # each architecture refuses the mask or the cache in its own way
            return False
        with torch.no_grad():
            rerun_logits, _ = self._rerun(torch.arange(len(anchors)))
        tolerance = 1e-3 if self._model.dtype == torch.float32 else 0.1
        return bool((tree_logits - rerun_logits).std() <= tolerance * rerun_logits.std())


def _attention_window(model: Any) -> float:
    """How many tokens the most short-sighted layer sees."""
    config = model.config.get_text_config()
    if getattr(config, "window_size", None):
        return 0  # GPT-Neo's window counts cache slots, which branches also fill
    names = ("sliding_window", "attention_chunk_size")
    return min(getattr(config, name, None) or float("inf") for name in names)
