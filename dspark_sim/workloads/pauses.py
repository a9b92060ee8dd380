"""Distributions of the seconds between a session's calls. Their keys are those of lengths."""

from typing import Annotated

import numpy as np
from pydantic import Field

from dspark_sim.limits import MAX_PAUSE_S
from dspark_sim.workloads.lengths import Choice, Exponential, Floats, LogNormal, Uniform

Seconds = Annotated[float, Field(ge=0, le=MAX_PAUSE_S)]
_Positive = Annotated[float, Field(ge=1e-9, le=MAX_PAUSE_S)]


class UniformPause(Uniform):
    min: Seconds  # type: ignore[assignment]
    max: Seconds  # type: ignore[assignment]

    def quantile(self, share: Floats) -> Floats:
        return self.min + share * (self.max - self.min)


class LogNormalPause(LogNormal):
    min: Seconds = 0.0  # type: ignore[assignment]
    max: Seconds = MAX_PAUSE_S  # type: ignore[assignment]
    mean: _Positive
    std: _Positive


class ExponentialPause(Exponential):
    min: Seconds = 0.0  # type: ignore[assignment]
    max: Seconds = MAX_PAUSE_S  # type: ignore[assignment]
    mean: _Positive


class ChoicePause(Choice):
    values: Annotated[list[Seconds], Field(min_length=1)]  # type: ignore[assignment]


Pause = float | UniformPause | LogNormalPause | ExponentialPause | ChoicePause


def pauses_at(pause: Pause, share: Floats) -> Floats:
    return pause.quantile(share) if hasattr(pause, "quantile") else np.full(len(share), pause)
