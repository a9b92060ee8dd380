"""The `workload` section of an experiment."""

import os
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from dspark_sim.arrivals.options import ReadOptions
from dspark_sim.experiment.settings.kinds import (
    Domains,
    LengthSetting,
    Reference,
    SloSetting,
    Swept,
    Unswept,
)
from dspark_sim.limits import MOST_CONCURRENCY, MOST_MEASURED_REQUESTS, MOST_SECONDS
from dspark_sim.schema import WHOLE, Label, Section, invalid

# A key, another that it cannot stand beside, and what to do.
_CLASHES = (
    ("arrivals", "rate", "Use `load_multiplier`, or give the file as `lengths`."),
    ("arrivals", "schedule", "Remove one, or give the file as `lengths`."),
    ("arrivals", "lengths", "Remove one: a replayed file brings its own lengths."),
    ("arrivals", "burstiness", "Remove one: a replayed file brings its own bursts."),
    ("schedule", "rate", "Remove one."),
    ("schedule", "requests", "Remove `requests`: the schedule decides how many there are."),
)


class LengthsFile(ReadOptions):
    file: Reference


class ArrivalsFile(LengthsFile):
    jitter_s: Annotated[float, Field(ge=0, le=1e6)] = 0.0
    """Delay each arrival at random by up to this, to undo rounded times."""


def _as_section(value: Any) -> Any:
    return {"file": value} if isinstance(value, str | os.PathLike) else value


class PeriodSettings(Section):
    duration_s: Annotated[float, Field(ge=1e-9, le=MOST_SECONDS / 1000)]
    rate: Annotated[float, Field(ge=0, le=1e9)]


class ClassSettings(Section):
    """What a class leaves out comes from the workload, and `slo` from the experiment."""

    name: Label
    weight: Annotated[float, Field(gt=0, le=1e15)] = 1.0
    input_tokens: LengthSetting | None = None
    output_tokens: LengthSetting | None = None
    domains: Domains | None = None
    slo: SloSetting | None = None


class WorkloadSettings(Section):
    concurrency: Swept[Annotated[int, Field(ge=1, le=MOST_CONCURRENCY), WHOLE]] | None = None
    """Requests in flight over the whole cluster: a closed loop, or a cap on an open one."""
    rate: Swept[Annotated[float, Field(ge=1e-6, le=1e9)]] | None = None
    """Arrivals per second."""
    schedule: Annotated[Unswept[PeriodSettings], Field(min_length=1, max_length=1000)] | None = None
    """Rates that follow one another."""
    burstiness: Swept[Annotated[float, Field(ge=0.01, le=1e6)]] | None = None
    """The shape of the gamma gaps between arrivals. 1 is Poisson, and less is burstier."""
    arrivals: (
        Annotated[ArrivalsFile, BeforeValidator(_as_section, Reference | ArrivalsFile)] | None
    ) = None
    """A file to replay. It brings its own lengths."""
    load_multiplier: Swept[Annotated[float, Field(ge=1e-6, le=1e6)]] | None = None
    """Replays `arrivals` this much faster, or multiplies the rates of `schedule`."""
    lengths: (
        Annotated[LengthsFile, BeforeValidator(_as_section, Reference | LengthsFile)] | None
    ) = None
    """A file whose rows give the lengths of generated requests."""
    requests: Swept[Annotated[int, Field(ge=1, le=MOST_MEASURED_REQUESTS), WHOLE]] | None = None
    """Measured per repeat. The default grows with the load, or is all of `arrivals`."""
    input_tokens: Swept[LengthSetting] = [1024]
    output_tokens: Swept[LengthSetting] = [512]
    domains: Domains | None = None
    """Weights of the trace's domains. By default every recorded response is equally likely."""
    classes: Annotated[Unswept[ClassSettings], Field(min_length=1, max_length=100)] | None = None
    """Kinds of request, mixed at random by weight."""
    timeout_s: Swept[Annotated[float, Field(ge=1e-6, le=MOST_SECONDS)]] | None = None
    """A client gives up on a request that is not finished this long after it was sent."""

    @property
    def is_timed(self) -> bool:
        return bool(self.arrivals or self.schedule)

    @property
    def is_open(self) -> bool:
        return bool(self.rate) or self.is_timed

    @model_validator(mode="after")
    def _check_load(self) -> Self:
        if self.concurrency is None and not self.is_open:
            raise invalid("has no load. Set `concurrency`, `rate`, `schedule` or `arrivals`.")
        for key, other, fix in _CLASHES:
            if getattr(self, key) and getattr(self, other):
                raise invalid(f"cannot be used with `{key}`. {fix}", other)
        if self.load_multiplier and not self.is_timed:
            raise invalid("needs `arrivals` or a `schedule`. Sweep `rate`.", "load_multiplier")
        if self.burstiness and not self.is_open:
            raise invalid("has no effect on a closed loop. Set a `rate`.", "burstiness")
        if self.schedule and not any(period.rate for period in self.schedule):
            raise invalid("sends nothing. Give a period a rate above 0.", "schedule")
        return self

    @model_validator(mode="after")
    def _check_classes_and_lengths(self) -> Self:
        classes, from_file = self.classes or (), self.arrivals or self.lengths
        for index, kind in enumerate(classes):
            if kind.name in [other.name for other in classes[:index]]:
                raise invalid(f"two classes are named '{kind.name}'. Rename one.", "classes", index)
        for key in ("input_tokens", "output_tokens") if from_file else ():
            cause = "has no effect, because the file gives the lengths. Remove it."
            if len(getattr(self, key)) > 1:
                raise invalid(cause, key)
            for index, kind in enumerate(classes):
                if getattr(kind, key):
                    raise invalid(cause, "classes", index, key)
        return self
