"""N-gram lookup over a finished text, and its confidence from the match's length.

The lookup draws nothing, so at any temperature a draft is accepted exactly when it equals the
token that the target wrote.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit

MAX_MATCH_TOKENS = 64  # a longer match counts as this long
_PRIOR_WEIGHT = 0.1  # keeps a fit on few rows finite


@dataclass(frozen=True)
class Lookup:
    """Copies what followed the earliest match of the text's longest suffix within these lengths."""

    prompt_lookup_min: int
    prompt_lookup_max: int

    def blocks(
        self, tokens: Sequence[int], prompt_tokens: int, gamma: int
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Accepted drafts [T] and match lengths [T, gamma] for the T tokens after the prompt.

        A slot's match length is the number of tokens in front of it that agree with the copied
        text, if the drafts before it are accepted. It is 0 for a slot with nothing to copy, which
        is filled with the anchor, as in vLLM.
        """
        rows = len(tokens) - prompt_tokens
        accepted, lengths = np.zeros(rows, np.int64), np.zeros((rows, gamma), np.int64)
        first_end: dict[tuple[int, ...], int] = {}
        for end in range(1, len(tokens) + 1):
            source = end
            for n in range(self.prompt_lookup_min, min(self.prompt_lookup_max, end) + 1):
                if (found := first_end.setdefault(tuple(tokens[end - n : end]), end)) < end:
                    source = found
            if (row := end - 1 - prompt_tokens) < 0:
                continue
            copied = list(tokens[source : min(source + gamma, end)])
            if copied:
                lengths[row, : len(copied)] = _agreeing(tokens, source, end) + np.arange(
                    len(copied)
                )
            drafts = copied + [tokens[end - 1]] * (gamma - len(copied))
            is_right = [a == b for a, b in zip(drafts, tokens[end : end + gamma], strict=False)]
            accepted[row] = [*is_right, False].index(False)
        return accepted, lengths.clip(max=MAX_MATCH_TOKENS)


def _agreeing(tokens: Sequence[int], source: int, end: int) -> int:
    most = min(source, MAX_MATCH_TOKENS)
    return next((n for n in range(most) if tokens[source - 1 - n] != tokens[end - 1 - n]), most)


def fit_confidence(
    accepted: NDArray[np.integer], lengths: NDArray[np.integer]
) -> NDArray[np.float64]:
    """By match length, the chance that a draft is accepted if those before it are.

    Its log-odds are linear in the logarithm of the length, with a term of their own for length 0.
    They are fitted by maximum likelihood on the slots that verification reached.
    """
    slots, size = np.arange(lengths.shape[1]), MAX_MATCH_TOKENS + 1
    reached = np.bincount(lengths[accepted[:, None] >= slots], minlength=size)
    survived = np.bincount(lengths[accepted[:, None] > slots], minlength=size)
    length = np.arange(size)
    terms = np.column_stack([length == 0, length > 0, np.log(length.clip(min=1))])

    def loss(weights: NDArray[np.float64]) -> float:
        log_odds = terms @ weights
        misfit = reached @ np.logaddexp(0, log_odds) - survived @ log_odds
        return float(misfit + _PRIOR_WEIGHT * weights @ weights / 2)

    return np.asarray(expit(terms @ minimize(loss, np.zeros(3)).x)).round(4).clip(1e-4, 1 - 1e-4)
