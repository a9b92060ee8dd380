"""Acceptance as papers and dashboards state it, turned into survival by position."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from dspark_sim.errors import InputError
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.schema import WHOLE, Section, invalid

ASSUMED_RATE = (
    "Only an accepted length was known, so every position has the same conditional rate. Results "
    "with fewer drafts rest on that."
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

    @property
    def name(self) -> str:
        """Of a trace that is generated from these in place."""
        stated = self.model_dump(exclude_none=True)
        return ", ".join(f"{key} {value}" for key, value in stated.items())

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


def check_survival(survival: Sequence[float], place: str) -> None:
    _check_rates(survival, place)
    for position, (before, now) in enumerate(pairwise(survival), start=2):
        if now > before:
            raise InputError(
                f"{place}: rises from {before:g} to {now:g} at position {position}, but a draft "
                "survives only if all before it do. Correct the figures; if each is the rate given "
                "the drafts before it, give them as conditional rates (--conditional)."
            )


def survival_from_conditional(rates: Sequence[float], place: str) -> list[float]:
    _check_rates(rates, place)
    return [float(value) for value in np.cumprod(rates)]


def survival_from_length(accept_len: float, gamma: int, place: str) -> list[float]:
    """Assumes one conditional rate at every position."""
    from scipy.optimize import brentq  # slow to load

    if not 1 <= accept_len <= gamma + 1:
        raise InputError(
            f"{place}: is {accept_len:g}, but a round of {gamma} drafts emits from 1 to "
            f"{gamma + 1} tokens, the bonus included. Correct it, or the drafts (--gamma)."
        )
    powers = np.arange(1, gamma + 1)
    rate = brentq(lambda rate: 1 + (rate**powers).sum() - accept_len, 0, 1)
    return survival_from_conditional([rate] * gamma, place)


def _check_rates(rates: Sequence[float], place: str) -> None:
    if not 1 <= len(rates) <= MAX_GAMMA:
        raise InputError(f"{place}: has {len(rates)} positions. Give from 1 to {MAX_GAMMA}.")
    for position, rate in enumerate(rates, start=1):
        if not 0 <= rate <= 1:
            raise InputError(
                f"{place}: is {rate:g} at position {position}. Give fractions from 0 to 1, such as "
                "0.8 for 80%."
            )
