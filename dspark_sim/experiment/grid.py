"""Settings that take one value or a list, and the expansion of lists into every combination."""

import math
import os
from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, GetPydanticSchema, Tag

from dspark_sim.limits import MAX_SWEPT_VALUES
from dspark_sim.metrics.service import Slo
from dspark_sim.schema import Section, invalid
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
    if not isinstance(value, Section):
        return value
    fields = value.model_dump(exclude_defaults=True)
    return f"{fields.pop('type')}({describe(fields)})"


def describe(values: Values) -> str:
    return ", ".join(
        f"{key}={value:g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in values.items()
    )


T = TypeVar("T")


def _as_list(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, range):
        value = value[: MAX_SWEPT_VALUES + 1]  # enough to be refused
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise invalid(f"{value} is listed twice. Remove one.", index)
    return values


def _one_or_many(core_schema: Any, handler: Any) -> Any:
    many = handler(core_schema)
    return {"anyOf": [many["items"], many]}


Swept = Annotated[
    list[T],
    Field(min_length=1, max_length=MAX_SWEPT_VALUES),
    BeforeValidator(_as_list),
    AfterValidator(_distinct),
    GetPydanticSchema(get_pydantic_json_schema=_one_or_many),
]


def _length_kind(value: Any) -> str:
    if isinstance(value, dict):
        return f"<{value.get('type')}>"
    return f"<{getattr(value, 'type', 'constant')}>"


LengthSetting = Annotated[
    Annotated[Tokens, Tag("<constant>")]
    | Annotated[Uniform, Tag("<uniform>")]
    | Annotated[LogNormal, Tag("<lognormal>")]
    | Annotated[Exponential, Tag("<exponential>")]
    | Annotated[Choice, Tag("<choice>")],
    Discriminator(
        _length_kind,
        custom_error_type="length",
        custom_error_message="must be a number, or a distribution whose `type` is uniform, "
        "lognormal, exponential or choice",
    ),
]
Reference = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]
References = Annotated[
    Annotated[Reference, Tag("<one>")] | Annotated[Swept[Reference], Tag("<many>")],
    Discriminator(lambda value: "<many>" if isinstance(value, list | tuple) else "<one>"),
]
# A list that is one value, and is not swept.
Unswept = Annotated[
    tuple[T, ...], BeforeValidator(lambda value: tuple(value) if isinstance(value, list) else value)
]


def _has_a_limit(slo: Slo) -> Slo:
    if not (slo.user_tok_s or slo.ttft_ms):
        raise invalid("sets no limit. Add `user_tok_s`, `ttft_ms`, or both.")
    return slo


def _has_a_weight(weights: dict[str, float]) -> dict[str, float]:
    if not any(weights.values()):
        raise invalid("give at least one domain a weight above 0.")
    return weights


SloSetting = Annotated[Slo, AfterValidator(_has_a_limit)]
Domains = Annotated[
    dict[str, Annotated[float, Field(ge=0, le=1e15)]], AfterValidator(_has_a_weight)
]
