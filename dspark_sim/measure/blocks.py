"""The unbiased rule: draft a block at every token of a response that the target wrote alone."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dspark_sim.measure.drafters.interface import Drafter
from dspark_sim.measure.sampling import distribution, draw, uniforms

ANCHORS_PER_PASS = 192  # bounds memory: a pass holds a few [anchors, vocabulary] arrays


def record_blocks(
    drafter: Drafter,
    tokens: Tensor,
    features: Tensor,
    prompt_tokens: int,
    target_probs: Tensor,
    gamma: int,
    temperature: float,
    rng: np.random.Generator,
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Accepted drafts [T] and confidences [T, gamma] for the T tokens after the prompt.

    `target_probs[t]` is the distribution that the response's token t was drawn from.
    """
    response = tokens[prompt_tokens:]
    drafter.read(tokens, features, prompt_tokens)
    accepted, confidence = [], []
    for anchors in torch.split(torch.arange(len(response), device=tokens.device), ANCHORS_PER_PASS):
        drafter.begin(prompt_tokens + anchors)
        drafts = response[anchors]
        surviving = torch.ones_like(anchors, dtype=torch.bool)
        survived, slot_confidences = [], []
        for slot in range(1, gamma + 1):
            logits, slot_confidence = drafter.advance(drafts)
            surviving = surviving & (anchors + slot < len(response))
            position = (anchors + slot).clamp(max=len(response) - 1)
            drafts, surviving = _draft_given_output(
                distribution(logits, temperature),
                target_probs[position],
                response[position],
                surviving,
                rng,
            )
            survived.append(surviving)
            slot_confidences.append(slot_confidence)
        accepted.append(torch.stack(survived, dim=1).sum(dim=1))
        confidence.append(torch.stack(slot_confidences, dim=1))
    return torch.cat(accepted).cpu().numpy(), torch.cat(confidence).float().cpu().numpy()


def _draft_given_output(
    q: Tensor, p: Tensor, emitted: Tensor, surviving: Tensor, rng: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Draw each block's draft, and whether it survives, given the token that the target emitted.

    The emitted token was the accepted draft with probability min(1, q/p). If it was not, the
    rejected draft came from (q - p)+. A block that has already failed runs on freely from q:
    feeding it the target's tokens instead would leak the outcome into later confidences.
    """
    rows = torch.arange(len(q), device=q.device)
    kept = surviving & (uniforms(len(q), rng, q.device) * p[rows, emitted] < q[rows, emitted])
    rejected, free = surviving & ~kept, ~surviving
    drafts = emitted.clone()
    drafts[rejected] = draw((q[rejected] - p[rejected]).clamp(min=0), rng)
    drafts[free] = draw(q[free], rng)
    return drafts, kept
