"""Expanding a section's lists into every combination of their values."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from dspark_sim.schema import Section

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
