"""Distributions of token counts. Each turns uniform draws into lengths."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from dspark_sim.limits import MAX_TOKENS
from dspark_sim.schema import WHOLE, Section, invalid

Tokens = Annotated[int, Field(ge=1, le=MAX_TOKENS), WHOLE]
Floats = NDArray[np.float64]


class _Clipped(Section):
    min: Tokens = 1
    max: Tokens = MAX_TOKENS

    @model_validator(mode="after")
    def _check_range(self) -> Self:
        if self.min > self.max:
            raise invalid(f"is above `max` ({self.max}). Lower it.", "min")
        return self


class Uniform(_Clipped):
    type: Literal["uniform"]
    min: Tokens
    max: Tokens

    def quantile(self, share: Floats) -> Floats:
        return np.floor(self.min + share * (self.max - self.min + 1))


class LogNormal(_Clipped):
    """`mean` and `std` are those of the lengths, before they are clipped to `min` and `max`."""

    type: Literal["lognormal"]
    mean: Annotated[float, Field(ge=1, le=MAX_TOKENS)]
    std: Annotated[float, Field(gt=0, le=MAX_TOKENS)]

    def quantile(self, share: Floats) -> Floats:
        from scipy.special import ndtri  # slow to load

        variance = np.log1p((self.std / self.mean) ** 2)
        tokens = self.mean * np.exp(np.sqrt(variance) * ndtri(share) - variance / 2)
        return np.asarray(np.clip(tokens, self.min, self.max))


class Exponential(_Clipped):
    type: Literal["exponential"]
    mean: Annotated[float, Field(ge=1, le=MAX_TOKENS)]

    def quantile(self, share: Floats) -> Floats:
        return np.asarray(np.clip(-self.mean * np.log1p(-share), self.min, self.max))


class Choice(Section):
    type: Literal["choice"]
    values: Annotated[list[Tokens], Field(min_length=1)]
    weights: list[Annotated[float, Field(gt=0, le=1e15)]] | None = None

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.weights is not None and len(self.weights) != len(self.values):
            raise invalid(f"give one weight for each of the {len(self.values)} values.", "weights")
        return self

    def quantile(self, share: Floats) -> Floats:
        picks = weighted_picks(self.weights or [1.0] * len(self.values), share)
        return np.array(self.values, dtype=np.float64)[picks]


Distribution = Uniform | LogNormal | Exponential | Choice
Length = int | Distribution


def weighted_picks(weights: list[float], share: Floats) -> NDArray[np.int64]:
    cumulative = np.cumsum(weights)
    picks = np.searchsorted(cumulative, share * cumulative[-1], side="right")
    return np.asarray(np.minimum(picks, len(weights) - 1))


def sampled(tokens: NDArray[np.int32]) -> Choice:
    """The distribution of up to 20,000 of these lengths, evenly spaced."""
    values, counts = np.unique(tokens[:: 1 + len(tokens) // 20_000], return_counts=True)
    return Choice.model_construct(type="choice", values=values.tolist(), weights=counts.tolist())


def mixture(parts: list[tuple[float, Length]]) -> Choice:
    values, weights = [], []
    for weight, length in parts:
        lengths, counts = np.unique(representative_lengths(length), return_counts=True)
        values += lengths.tolist()
        weights += (weight * counts / counts.sum()).tolist()
    return Choice.model_construct(type="choice", values=values, weights=weights)


def lengths_at(length: Length, share: Floats) -> NDArray[np.int32]:
    if isinstance(length, int):
        return np.full(len(share), length, dtype=np.int32)
    return np.rint(length.quantile(share)).astype(np.int32)


def representative_lengths(length: Length) -> Floats:
    """Lengths at evenly spaced quantiles, for sizing a run without drawing anything."""
    count = 1 if isinstance(length, int) else 20_000
    return lengths_at(length, (np.arange(count) + 0.5) / count).astype(np.float64)


def mean_length(length: Length) -> float:
    return float(representative_lengths(length).mean())
