"""Recipes: the summary figures that a synthetic trace is generated from, by domain."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dspark_sim.errors import InputError
from dspark_sim.files.document import Document
from dspark_sim.limits import MAX_GAMMA, MAX_SYNTHETIC_CONFIDENCES
from dspark_sim.provenance import Provenance
from dspark_sim.schema import WHOLE, Label, Section, invalid
from dspark_sim.traces.survival import (
    ASSUMED_RATE,
    check_survival,
    survival_from_conditional,
    survival_from_length,
)
from dspark_sim.traces.synthesis import RESPONSES, response_tokens, synthesise
from dspark_sim.traces.trace import Trace, join

_CORRECTIONS = 4
_SPREAD_CAVEAT = (
    "Its confidences are generated, with the spread of DSpark's head on Qwen3-4B unless an AUC was "
    "given. Difficulty varies as in smollm2-pair. Any gain from confidences rests on both."
)

_Rates = Annotated[list[float], Field(min_length=1, max_length=MAX_GAMMA)]
_Length = Annotated[float, Field(ge=1, le=MAX_GAMMA + 1)]
_Lengths = Annotated[list[_Length], Field(min_length=1, max_length=MAX_GAMMA)]


class Figures(Section):
    survival: _Rates | None = None
    conditional: _Rates | None = None
    accept_len: float | None = None
    """With `gamma`. One conditional rate is assumed at every position."""
    gamma: Annotated[int, Field(ge=1, le=MAX_GAMMA), WHOLE] | None = None
    accept_len_by_drafts: _Lengths | None = None
    """From separate runs that verified 1, 2, … drafts."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        kinds = ("survival", "conditional", "accept_len", "accept_len_by_drafts")
        if sum(getattr(self, kind) is not None for kind in kinds) != 1:
            raise invalid(f"needs exactly one of {', '.join(kinds)}.")
        if (self.gamma is None) != (self.accept_len is None):
            raise invalid("`gamma` and `accept_len` go together. Give both or neither.")
        try:
            self.as_survival()
        except InputError as error:
            raise invalid(str(error)) from None
        return self

    def as_survival(self) -> list[float]:
        if self.conditional:
            return survival_from_conditional(self.conditional, "conditional")
        if self.accept_len is not None and self.gamma:
            return survival_from_length(self.accept_len, self.gamma, "accept_len")
        if self.survival:
            check_survival(self.survival, "survival")
            return self.survival
        gains: list[float] = np.diff(self.accept_len_by_drafts or [], prepend=1).round(12).tolist()
        check_survival(gains, "the gain from each further draft")
        return gains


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
