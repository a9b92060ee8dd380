"""Numbers as cells of a table."""

import math

UNDEFINED = "–"


def number(value: float | None, spec: str) -> str:
    return UNDEFINED if value is None or math.isnan(value) else format(value, spec)
