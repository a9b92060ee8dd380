"""Settings that take one value or a list, and the expansion of lists into every combination."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any

from pydantic import AfterValidator, Discriminator, Field, Tag

from dspark_sim.metrics.service import LIMITS, Slo
from dspark_sim.profiles.estimate.deployment import Deployment, ProfileReferences
from dspark_sim.schema import Reference, Section, Swept, invalid
from dspark_sim.traces.survival import Figures
from dspark_sim.workloads import pauses
from dspark_sim.workloads.lengths import Choice, Exponential, LogNormal, Tokens, Uniform

Values = dict[str, Any]
Options = dict[str, list[Any]]


def options_of(*sections: Section) -> Options:
    fields = (field for section in sections for field in section)
    return {key: value if isinstance(value, list) else [value] for key, value in fields}


def swept_keys(options: Options) -> list[str]:
    return [key for key, values in options.items() if len(values) > 1]


def combination_count(options: Options) -> int:
    return math.prod(map(len, options.values()))


def combinations(options: Options) -> Iterator[Values]:
    return (dict(zip(options, values, strict=True)) for values in product(*options.values()))


def as_cell(value: Any) -> Any:
    """A setting's value as it stands in a table."""
    if isinstance(value, Deployment | Figures):
        return value.name
    if not isinstance(value, Section):
        return value
    fields = value.model_dump(exclude_defaults=True)
    return f"{fields.pop('type')}({describe(fields)})"


def describe(values: Values) -> str:
    return ", ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in values.items()
    )


def _length_kind(value: Any) -> str:
    if isinstance(value, dict):
        return f"<{value.get('type')}>"
    return f"<{getattr(value, 'type', 'constant')}>"


_BY_TYPE = Discriminator(
    _length_kind,
    custom_error_type="length",
    custom_error_message="must be a number, or a distribution whose `type` is uniform, "
    "lognormal, exponential or choice",
)
LengthSetting = Annotated[
    Annotated[Tokens, Tag("<constant>")]
    | Annotated[Uniform, Tag("<uniform>")]
    | Annotated[LogNormal, Tag("<lognormal>")]
    | Annotated[Exponential, Tag("<exponential>")]
    | Annotated[Choice, Tag("<choice>")],
    _BY_TYPE,
]
PauseSetting = Annotated[
    Annotated[pauses.Seconds, Tag("<constant>")]
    | Annotated[pauses.UniformPause, Tag("<uniform>")]
    | Annotated[pauses.LogNormalPause, Tag("<lognormal>")]
    | Annotated[pauses.ExponentialPause, Tag("<exponential>")]
    | Annotated[pauses.ChoicePause, Tag("<choice>")],
    _BY_TYPE,
]
References = Annotated[
    Annotated[Reference, Tag("<one>")] | Annotated[ProfileReferences, Tag("<many>")],
    Discriminator(
        lambda value: "<many>" if isinstance(value, list | tuple | dict | Section) else "<one>"
    ),
]
TraceReference = Annotated[
    Annotated[Reference, Tag("<named>")] | Annotated[Figures, Tag("<generated>")],
    Discriminator(lambda value: "<generated>" if isinstance(value, dict | Figures) else "<named>"),
]
TraceReferences = Annotated[
    Annotated[TraceReference, Tag("<one>")] | Annotated[Swept[TraceReference], Tag("<many>")],
    Discriminator(lambda value: "<many>" if isinstance(value, list | tuple) else "<one>"),
]


def _has_a_limit(slo: Slo) -> Slo:
    if not any(getattr(slo, limit) for limit in LIMITS):
        raise invalid("sets no limit. Add `user_tok_s`, `ttft_ms`, `itl_ms` or `e2e_ms`.")
    return slo


def _has_a_weight(weights: dict[str, float]) -> dict[str, float]:
    if not any(weights.values()):
        raise invalid("give at least one domain a weight above 0.")
    return weights


SloSetting = Annotated[Slo, AfterValidator(_has_a_limit)]
Domains = Annotated[
    dict[str, Annotated[float, Field(ge=0, le=1e15)]], AfterValidator(_has_a_weight)
]
