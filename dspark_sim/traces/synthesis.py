"""A dense trace from survival by position.

Every token has an ease, in log-odds, and every draft position an offset. A draft's confidence is
the sigmoid of their sum, and it is accepted when that sum plus the token's luck is positive. Luck
is logistic, so the confidences are calibrated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from dspark_sim.errors import InputError
from dspark_sim.provenance import Provenance
from dspark_sim.traces.statistics import Floats, area_under_curve
from dspark_sim.traces.survival import check_survival
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace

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


RESPONSES = 256
_RESPONSE_TOKENS = 256  # about smollm2-pair's median
_FEWEST_ROUNDS = 32  # per response, which lengthens the responses of very long blocks
_AIM = 0.0003  # the error in survival at which fitting stops
_MAX_PASSES = 40
_FIGURE_6 = Spread()
_WIDEST_SCALE = 40.0


def synthesise(
    survival: Sequence[float],
    *,
    seed: int | Sequence[int] = 0,
    responses: int = RESPONSES,
    auc: float | None = None,
    overconfidence: float = 1.0,
    bias: float = 0.0,
    spread: Spread = _FIGURE_6,
) -> Trace:
    """A trace with this survival over the anchors that full-length replay visits.

    `auc` is wanted at position 1. Stated log-odds are `overconfidence` × the true ones + `bias`.
    """
    check_survival(survival, "survival")
    wanted, gamma = np.array(survival, dtype=np.float64), len(survival)
    tokens = response_tokens(survival)
    rng = np.random.default_rng(seed)
    # A response's last round may end gamma rows late; gamma more rows follow, each with a block.
    on_text, astray = draw_scores(rng, responses, tokens + 3 * gamma)
    luck = rng.logistic(size=on_text.shape)

    text = _Text(spread.log_odds(on_text), luck, wanted)
    if auc is not None:
        for _ in range(2):  # the spread moves the anchors that it is judged on
            scale = _scale_for(auc, text.at_anchors(on_text)[0], wanted[0], spread)
            text = _Text(replace(spread, scale=scale).log_odds(on_text), luck, wanted)
        spread = replace(spread, scale=scale)

    # Each response ends where a round does, so replay enters the next at its first row, and
    # visits exactly the anchors that were fitted.
    lengths = text.walked_tokens() + gamma
    kept = np.arange(text.accepted.shape[1]) < lengths[:, None]
    accepted = text.accepted[kept]
    seen = np.where(
        np.arange(gamma) <= accepted[:, None],  # past its first rejection, a block is off the text
        sliding_window_view(text.ease.astype(np.float32), gamma, axis=1)[kept],
        sliding_window_view(spread.log_odds(astray).astype(np.float32), gamma, axis=1)[kept],
    )
    seen += _calibrated_offsets(text.at_anchors(text.ease), wanted)
    return Trace(
        accepted=accepted,
        confidence=expit(overconfidence * seen + bias).astype(np.float32, copy=False),
        bounds=np.concatenate([[0], np.cumsum(lengths)]),
        domains=(DEFAULT_DOMAIN,) * responses,
        gamma=gamma,
        dense=True,
        provenance=Provenance(kind="synthetic", source="Generated from survival by position."),
    )


def response_tokens(survival: Sequence[float]) -> int:
    return max(_RESPONSE_TOKENS, int(_FEWEST_ROUNDS * (1 + np.sum(survival))))


class _Text:
    """Outcomes for every row, fitted so that the anchors they lead to have the wanted survival."""

    def __init__(self, ease: Floats, luck: Floats, wanted: Floats) -> None:
        self.ease, self._gamma = ease, len(wanted)
        margin = ease + luck
        offsets = _calibrated_offsets(
            sliding_window_view(ease, self._gamma, axis=1)[:, ::32].reshape(-1, self._gamma).T,
            wanted,
        )
        least_error, best = np.inf, offsets
        for _ in range(_MAX_PASSES):
            self._walk(margin, offsets)
            reached = self.accepted[self._anchors] > np.arange(self._gamma)[:, None]
            error = np.abs(reached.mean(axis=1) - wanted).max()
            if error <= _AIM:
                return
            if error < least_error:
                least_error, best = error, offsets
            offsets = _offsets_meeting_quotas(self.at_anchors(margin), wanted, offsets)
        self._walk(margin, best)

    def at_anchors(self, by_token: Floats) -> Floats:
        """[gamma, anchors]: the values of the tokens that each visited anchor drafts."""
        return np.ascontiguousarray(sliding_window_view(by_token, self._gamma, 1)[self._anchors].T)

    def walked_tokens(self) -> NDArray[np.int64]:
        emitted = self.accepted[self._anchors] + 1
        return np.bincount(self._anchors[0], emitted).astype(np.int64)

    def _walk(self, margin: Floats, offsets: Floats) -> None:
        blocks = sliding_window_view(margin, self._gamma, axis=1)
        surviving = np.ones(blocks.shape[:2], dtype=np.bool_)
        self.accepted: NDArray[np.int8] = np.zeros_like(surviving, dtype=np.int8)
        for position, offset in enumerate(offsets):
            surviving &= blocks[:, :, position] > -offset
            self.accepted += surviving

        visited = np.zeros_like(surviving)
        response = np.arange(len(margin))
        row = np.zeros_like(response)
        while len(response):
            visited[response, row] = True
            row = row + self.accepted[response, row] + 1
            unfinished = row < margin.shape[1] - 3 * self._gamma
            response, row = response[unfinished], row[unfinished]
        self._anchors = np.nonzero(visited)


def _calibrated_offsets(ease: Floats, wanted: Floats) -> Floats:
    """Offsets at which the mean predicted survival is the wanted one. `ease` is [gamma, blocks]."""
    offsets = []
    predicted = np.ones(ease.shape[1])
    for own, now, before in zip(ease, wanted, [1.0, *wanted], strict=False):
        offsets.append(_offset_for(own, predicted, now / before) if now else -np.inf)
        predicted = predicted * expit(own + offsets[-1])
    return np.array(offsets)


def _offset_for(ease: Floats, weights: Floats, rate: float) -> float:
    def excess(offset: float) -> float:
        return float(weights @ expit(ease + offset) - rate * weights.sum())

    low, high = -ease.max() - 30, -ease.min() + 30
    if excess(high) <= 0:
        return np.inf
    return -np.inf if excess(low) >= 0 else brentq(excess, low, high, xtol=1e-4)


def _offsets_meeting_quotas(margin: Floats, wanted: Floats, offsets: Floats) -> Floats:
    """The nearest offsets at which just the wanted share of these blocks survives each position."""
    moved = offsets.copy()
    alive = np.arange(margin.shape[1])
    for position, quota in enumerate(np.rint(wanted * len(alive)).astype(int)):
        own = margin[position, alive]
        if np.isfinite(offsets[position]):
            needs = np.concatenate([[-np.inf], np.sort(-own), [np.inf]])
            quota = min(quota, len(alive))
            moved[position] = np.clip(offsets[position], needs[quota] + 1e-9, needs[quota + 1])
        alive = alive[own > -moved[position]]
    return moved


def _scale_for(auc: float, score: Floats, rate: float, spread: Spread) -> float:
    """The scale at which calibrated confidences of these first drafts have the wanted AUC."""

    def excess(scale: float) -> float:
        ease = replace(spread, scale=scale).log_odds(score)
        confidence = expit(ease + _offset_for(ease, np.ones(len(ease)), rate))
        if (reached := area_under_curve(score, confidence)) is None:
            raise InputError(f"AUC is undefined at a first survival of {rate:g}. Leave it out.")
        return reached - auc

    if excess(_WIDEST_SCALE) < 0:
        raise InputError(f"an AUC of {auc:g} is out of reach at this survival. Lower it.")
    return 0.0 if excess(0.0) >= -1e-9 else brentq(excess, 0.0, _WIDEST_SCALE, xtol=1e-3)
