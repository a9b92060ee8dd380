"""Acceptance as papers and dashboards state it, turned into survival by position."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.optimize import brentq

from dspark_sim.errors import InputError
from dspark_sim.limits import MAX_GAMMA

ASSUMED_RATE = (
    "Only an accepted length was known, so every position has the same conditional rate. Results "
    "with fewer drafts rest on that."
)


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
