"""Synthetic dense traces, and the recipes that give their acceptance by domain.

Every token has a logit, and every draft position an offset. A draft's confidence is the sigmoid of
their sum, and it is accepted when that sum plus the token's noise is positive. The noise is
logistic, so the confidences are calibrated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from pydantic import Field, model_validator
from scipy.optimize import brentq
from scipy.special import expit, ndtri

from dspark_sim.errors import InputError
from dspark_sim.files.document import Document
from dspark_sim.limits import MAX_SYNTHETIC_CONFIDENCES
from dspark_sim.provenance import Provenance
from dspark_sim.schema import WHOLE, Label, Section, invalid
from dspark_sim.traces.statistics import Floats, area_under_curve
from dspark_sim.traces.survival import (
    ASSUMED_RATE,
    Figures,
    check_survival,
)
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace, join

# Shares of the variance of a token's score, fitted to the autocorrelation of smollm2-pair's
# confidences within a domain. `benchmarks/synthetic_fit.py` derives them, and `Spread`.
REQUEST_SHARE = 0.082
STRETCH_SHARES = {3.3: 0.251, 40.0: 0.096}  # by the tokens over which a stretch fades to 1/e
_OWN_SHARE = 1 - REQUEST_SHARE - sum(STRETCH_SHARES.values())

RESPONSES = 256  # per domain
_RESPONSE_TOKENS = 256  # about smollm2-pair's median
_MIN_ROUNDS = 32  # per response, which lengthens the responses of very long blocks
_TOLERANCE = 0.0003  # the error in survival at which fitting stops
_MAX_PASSES = 40
_MAX_SCALE = 40.0
_CORRECTIONS = 4  # passes that bring a trace to `accept_len_by_drafts`

# DSpark's spread puts over a third of tokens near certainty, which at a low survival would tell
# outcomes almost perfectly. So under the upper of these first survivals, the AUC falls from that
# spread's to that of the bundled recordings of weak drafters.
_WEAK_SURVIVALS, _WEAK_AUCS = (0.4, 0.52), (0.77, 0.93)  # over all tokens; a little less at anchors
_MIN_SURVIVAL_FOR_AUC = 0.001

_WEAK_CAVEAT = "The drafter is weak, so its AUC was lowered towards that of recorded ones, 0.75."
_SPREAD_CAVEAT = (
    "Its confidences are generated, with the spread of DSpark's head on Qwen3-4B unless an AUC was "
    "given. Difficulty varies as in smollm2-pair. Any gain from confidences rests on both."
)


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
    on_text, off_text = shared + np.sqrt(_OWN_SHARE) * rng.standard_normal((2, responses, tokens))
    return on_text, off_text


_DSPARK_SPREAD = Spread()


def synthesise(
    survival: Sequence[float],
    *,
    seed: int | Sequence[int] = 0,
    responses: int = RESPONSES,
    auc: float | None = None,
    overconfidence: float = 1.0,
    bias: float = 0.0,
    spread: Spread = _DSPARK_SPREAD,
) -> Trace:
    """A trace with this survival over the anchors that full-length replay visits.

    `auc` is wanted at position 1. Stated log-odds are `overconfidence` × the true ones + `bias`.
    """
    check_survival(survival, "survival")
    wanted, gamma = np.array(survival, dtype=np.float64), len(survival)
    tokens = response_tokens(survival)
    rng = np.random.default_rng(seed)
    # A response's last round may end gamma rows late; gamma more rows follow, each with a block.
    on_text, off_text = draw_scores(rng, responses, tokens + 3 * gamma)
    noise = rng.logistic(size=on_text.shape)

    if auc is None and _is_weak(survival):
        weak_auc = float(np.interp(survival[0], _WEAK_SURVIVALS, _WEAK_AUCS))
        scale = _scale_for(weak_auc, on_text[:, ::32].ravel(), wanted[0], spread)
        spread = replace(spread, scale=scale)
    outcomes = _Outcomes(spread.log_odds(on_text), noise, wanted)
    if auc is not None:
        for _ in range(2):  # the spread moves the anchors that it is judged on
            scale = _scale_for(auc, outcomes.at_anchors(on_text)[0], wanted[0], spread)
            outcomes = _Outcomes(replace(spread, scale=scale).log_odds(on_text), noise, wanted)
        spread = replace(spread, scale=scale)

    # Each response ends where a round does, so replay enters the next at its first row, and
    # visits exactly the anchors that were fitted.
    lengths = outcomes.walked_tokens() + gamma
    kept = np.arange(outcomes.accepted.shape[1]) < lengths[:, None]
    accepted = outcomes.accepted[kept]
    seen = np.where(
        np.arange(gamma) <= accepted[:, None],  # past its first rejection, a block is off the text
        sliding_window_view(outcomes.logits.astype(np.float32), gamma, axis=1)[kept],
        sliding_window_view(spread.log_odds(off_text).astype(np.float32), gamma, axis=1)[kept],
    )
    seen += _calibrated_offsets(outcomes.at_anchors(outcomes.logits), wanted)
    return Trace(
        accepted=accepted,
        confidence=expit(overconfidence * seen + bias).astype(np.float32, copy=False),
        bounds=np.concatenate([[0], np.cumsum(lengths)]),
        domains=(DEFAULT_DOMAIN,) * responses,
        gamma=gamma,
        dense=True,
        provenance=Provenance(kind="synthetic", source="Generated from survival by position."),
    )


def _is_weak(survival: Sequence[float]) -> bool:
    return _MIN_SURVIVAL_FOR_AUC <= survival[0] < _WEAK_SURVIVALS[1]


def response_tokens(survival: Sequence[float]) -> int:
    return max(_RESPONSE_TOKENS, int(_MIN_ROUNDS * (1 + np.sum(survival))))


class _Outcomes:
    """Outcomes for every row, fitted so that the anchors they lead to have the wanted survival."""

    def __init__(self, logits: Floats, noise: Floats, wanted: Floats) -> None:
        self.logits, self._gamma = logits, len(wanted)
        margin = logits + noise
        offsets = _calibrated_offsets(
            sliding_window_view(logits, self._gamma, axis=1)[:, ::32].reshape(-1, self._gamma).T,
            wanted,
        )
        least_error, best = np.inf, offsets
        for _ in range(_MAX_PASSES):
            self._walk(margin, offsets)
            reached = self.accepted[self._anchors] > np.arange(self._gamma)[:, None]
            error = np.abs(reached.mean(axis=1) - wanted).max()
            if error <= _TOLERANCE:
                return
            if error < least_error:
                least_error, best = error, offsets
            offsets = _offsets_matching_survival(self.at_anchors(margin), wanted, offsets)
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


def _calibrated_offsets(logits: Floats, wanted: Floats) -> Floats:
    """Offsets that give the wanted mean predicted survival. `logits` is [gamma, blocks]."""
    offsets = []
    predicted = np.ones(logits.shape[1])
    for own, now, before in zip(logits, wanted, [1.0, *wanted], strict=False):
        offsets.append(_offset_for(own, predicted, now / before) if now else -np.inf)
        predicted = predicted * expit(own + offsets[-1])
    return np.array(offsets)


def _offset_for(logits: Floats, weights: Floats, rate: float) -> float:
    def excess(offset: float) -> float:
        return float(weights @ expit(logits + offset) - rate * weights.sum())

    low, high = -logits.max() - 30, -logits.min() + 30
    if excess(high) <= 0:
        return np.inf
    return -np.inf if excess(low) >= 0 else brentq(excess, low, high, xtol=1e-4)


def _offsets_matching_survival(margin: Floats, wanted: Floats, offsets: Floats) -> Floats:
    """The nearest offsets at which just the wanted share of these blocks survives each position."""
    moved = offsets.copy()
    alive = np.arange(margin.shape[1])
    for position, survivors in enumerate(np.rint(wanted * len(alive)).astype(int)):
        own = margin[position, alive]
        if np.isfinite(offsets[position]):
            needs = np.concatenate([[-np.inf], np.sort(-own), [np.inf]])
            survivors = min(survivors, len(alive))
            moved[position] = np.clip(
                offsets[position], needs[survivors] + 1e-9, needs[survivors + 1]
            )
        alive = alive[own > -moved[position]]
    return moved


def _scale_for(auc: float, score: Floats, rate: float, spread: Spread) -> float:
    """The scale at which calibrated confidences of these first drafts have the wanted AUC."""

    def excess(scale: float) -> float:
        logits = replace(spread, scale=scale).log_odds(score)
        confidence = expit(logits + _offset_for(logits, np.ones(len(logits)), rate))
        if (reached := area_under_curve(score, confidence)) is None:
            raise InputError(f"AUC is undefined at a first survival of {rate:g}. Leave it out.")
        return reached - auc

    if excess(_MAX_SCALE) < 0:
        raise InputError(f"an AUC of {auc:g} is out of reach at this survival. Lower it.")
    return 0.0 if excess(0.0) >= -1e-9 else brentq(excess, 0.0, _MAX_SCALE, xtol=1e-3)


class Recipe(Section):
    version: Literal[1]
    domains: Annotated[dict[Label, Figures], Field(min_length=1, max_length=64)]
    seed: Annotated[int, Field(ge=0, lt=2**64), WHOLE] = 0
    responses: Annotated[int, Field(ge=32, le=4096), WHOLE] = RESPONSES
    """Per domain."""
    auc: Annotated[float, Field(ge=0.5, le=0.99)] | None = None
    overconfidence: Annotated[float, Field(ge=0.1, le=10)] = 1.0
    bias: Annotated[float, Field(ge=-10, le=10)] = 0.0
    provenance: Provenance = Provenance()

    @model_validator(mode="after")
    def _check(self) -> Self:
        survivals = {name: figures.as_survival() for name, figures in self.domains.items()}
        gammas = {name: len(survival) for name, survival in survivals.items()}
        if len(set(gammas.values())) > 1:
            found = ", ".join(f"{gamma} in {name}" for name, gamma in gammas.items())
            raise invalid(f"differ in their drafts: {found}. Give all as many.", "domains")
        per_response = sum(len(own) * response_tokens(own) for own in survivals.values())
        if (count := self.responses * per_response) > MAX_SYNTHETIC_CONFIDENCES:
            cause = f"makes {count:,} confidences, over the limit of {MAX_SYNTHETIC_CONFIDENCES:,}"
            raise invalid(f"{cause}. Lower it.", "responses")
        if self.provenance.kind not in ("unknown", "synthetic"):
            raise invalid("a generated trace is synthetic. Remove it.", "provenance", "kind")
        return self


def read_recipe(path: Path) -> Recipe:
    document = Document.read(path)
    document.check_version(newest=1)
    return document.validate(Recipe)


def generate(recipe: Recipe, origin: str = "the recipe") -> Trace:
    parts = []
    for index, (name, figures) in enumerate(recipe.domains.items()):
        try:
            part = _one_domain(recipe, figures, index)
        except InputError as error:
            raise InputError(f"{origin}: in the domain '{name}', {error}") from None
        parts.append(replace(part, domains=(name,) * recipe.responses))
    given = recipe.provenance
    caveats = [*given.caveats, _SPREAD_CAVEAT]
    if recipe.auc is None and any(_is_weak(own.as_survival()) for own in recipe.domains.values()):
        caveats.append(_WEAK_CAVEAT)
    if any(figures.gamma and figures.gamma > 1 for figures in recipe.domains.values()):
        caveats.append(ASSUMED_RATE)
    if (recipe.overconfidence, recipe.bias) != (1, 0):
        caveats.append(
            f"It is miscalibrated on purpose: log-odds × {recipe.overconfidence:g} "
            f"{recipe.bias:+g}."
        )
    settings = recipe.model_dump(mode="json", exclude={"provenance"}, exclude_none=True)
    details = given.details | {"recipe": settings}
    made = {"kind": "synthetic", "caveats": caveats, "details": details}
    return replace(join(parts), provenance=given.model_copy(update=made))


def _one_domain(recipe: Recipe, figures: Figures, index: int) -> Trace:
    def attempt(survival: list[float]) -> Trace:
        options = recipe.model_dump(include={"responses", "auc", "overconfidence", "bias"})
        return synthesise(survival, seed=[recipe.seed, index], **options)

    survival = figures.as_survival()
    trace = attempt(survival)
    if lengths := figures.accept_len_by_drafts:
        # Shorter rounds start more often in easy text, so the gains are not quite the survivals.
        for _ in range(_CORRECTIONS):
            misses = [want - _accept_len(trace, k) for k, want in enumerate(lengths, start=1)]
            corrected = np.clip(survival + np.diff([0, *misses]), 0, 1)
            survival = np.minimum.accumulate(corrected).tolist()
            trace = attempt(survival)
    return trace


def _accept_len(trace: Trace, drafts: int) -> float:
    capped = replace(trace, accepted=np.minimum(trace.accepted, drafts))
    return 1 + float(capped.accepted[capped.visited_rows()].mean())
