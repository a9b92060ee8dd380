"""How easy each token of a synthetic text is to draft."""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from dspark_sim.traces.statistics import Floats

# Shares of the variance of a token's score, fitted to the autocorrelation of smollm2-pair's
# confidences within a domain. `benchmarks/synthetic_fit.py` derives every constant here.
REQUEST_SHARE = 0.082
STRETCH_SHARES = {3.3: 0.251, 40.0: 0.096}  # by the tokens over which a stretch fades to 1/e
_OWN_SHARE = 1 - REQUEST_SHARE - sum(STRETCH_SHARES.values())


@dataclass(frozen=True)
class Spread:
    """Turns a normal score into log-odds. The defaults are fitted to DSpark's Figure 6."""

    scale: float = 1.0
    skew: float = 9.0  # the easy half is this much steeper: many tokens are nearly certain

    def log_odds(self, score: Floats) -> Floats:
        return self.scale * np.where(score > 0, self.skew * score, score)


def draw_scores(rng: np.random.Generator, responses: int, tokens: int) -> tuple[Floats, Floats]:
    """Standard normal scores, [responses, tokens], of a text and of a drafter that has left it.

    The two share their request and their stretches, and differ in each token's own part.
    """
    evenly_spaced = ndtri((rng.permutation(responses) + 0.5) / responses)
    shared = np.sqrt(REQUEST_SHARE) * evenly_spaced[:, None]
    for fade_tokens, share in STRETCH_SHARES.items():
        kept = np.exp(-1 / fade_tokens)
        stretch = rng.standard_normal((responses, tokens))
        stretch[:, 1:] *= np.sqrt(1 - kept**2)
        for token in range(1, tokens):
            stretch[:, token] += kept * stretch[:, token - 1]
        shared = shared + np.sqrt(share) * stretch
    on_text, astray = shared + np.sqrt(_OWN_SHARE) * rng.standard_normal((2, responses, tokens))
    return on_text, astray
