"""Distributions over a vocabulary, and draws that do not depend on the device's generator."""

import numpy as np
import torch
from torch import Tensor


def distribution(logits: Tensor, temperature: float) -> Tensor:
    """Probabilities [N, V]. At temperature 0 all the mass is on the largest logit."""
    if temperature == 0:
        zeros = torch.zeros_like(logits, dtype=torch.float32)
        return zeros.scatter_(1, logits.argmax(-1, keepdim=True), 1.0)
    return torch.softmax(logits.float() / temperature, dim=-1)


def uniforms(count: int, rng: np.random.Generator, device: torch.device) -> Tensor:
    return torch.from_numpy(rng.random(count, dtype=np.float32)).to(device)


def draw(weights: Tensor, rng: np.random.Generator) -> Tensor:
    """One token per row, in proportion to `weights`, which need not sum to one."""
    return draw_at(weights, uniforms(len(weights), rng, weights.device))


def draw_at(weights: Tensor, chances: Tensor) -> Tensor:
    """As `draw`, given a uniform number in [0, 1) for each row."""
    cumulative = weights.cumsum(-1)
    # A level in (0, total] lands on a token of positive weight.
    level = (1 - chances)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, level)[:, 0].clamp(max=weights.shape[-1] - 1)


def verify_drafts(
    drafts: Tensor, q: Tensor, p: Tensor, rng: np.random.Generator
) -> tuple[int, int]:
    """Rejection sampling: how many of the L drafts are accepted, and the token that follows them.

    Draft k was drawn from `q[k]`. `p` has L + 1 rows; the last is for the bonus token.
    """
    slots = torch.arange(len(drafts), device=p.device)
    kept = uniforms(len(drafts), rng, p.device) * q[slots, drafts] < p[slots, drafts]
    accepted = int(kept.cumprod(0).sum())
    weights = p[accepted]
    if accepted < len(drafts):
        weights = (weights - q[accepted]).clamp(min=0)
    return accepted, int(draw(weights[None], rng))
