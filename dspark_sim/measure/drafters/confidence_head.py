"""A logistic head that predicts 1 - TV from what an ordinary draft model knows by itself."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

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
