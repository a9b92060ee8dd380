"""The baseline file: JSON, with a line for each input and for each metric of each point."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, model_validator

from dspark_sim.errors import InputError
from dspark_sim.experiment.settings.grid import describe
from dspark_sim.files.disk import read_text
from dspark_sim.files.document import Document
from dspark_sim.files.json_records import read_records
from dspark_sim.files.json_text import check_characters
from dspark_sim.files.writing import is_written_through
from dspark_sim.limits import MOST_REPEATS
from dspark_sim.schema import WHOLE, Section, invalid

OVERLOAD = "overload_score"
_FORMAT = "dspark-sim baseline"
_WIDEST = 1e60  # ratios of values within this, and their squares, stay finite
_Metric = Literal["output_tok_s_per_gpu", "user_tok_s", "slo_attainment", "overload_score"]


class Entry(Section):
    """One policy at one point, or one class of its requests."""

    policy: str
    at: dict[str, JsonValue]
    """The load, any other swept settings, and the class."""
    metrics: dict[_Metric, list[float | None]]
    """A value for each repeat; null where it is undefined."""

    @property
    def place(self) -> str:
        return describe(self.at)

    @property
    def key(self) -> tuple[str, str]:
        """Other tools rewrite 8.0 as 8, and reorder keys."""
        at = {k: _as_float(v) for k, v in self.at.items()}
        return self.policy, json.dumps(at, sort_keys=True)

    @property
    def values(self) -> dict[str, list[float]]:
        return {
            metric: [math.nan if value is None else value for value in repeats]
            for metric, repeats in self.metrics.items()
        }


class Baseline(Section):
    format: Literal["dspark-sim baseline"] = "dspark-sim baseline"
    version: Literal[1] = 1
    seed: Annotated[int, Field(ge=0, lt=2**64), WHOLE]
    repeats: Annotated[int, Field(ge=1, le=MOST_REPEATS), WHOLE]
    inputs: dict[str, JsonValue]
    points: list[Entry]

    @model_validator(mode="after")
    def _check(self) -> Self:
        seen, fix = set(), "Restore the file, or write it again with --update."
        for index, entry in enumerate(self.points):
            if entry.key in seen:
                raise invalid(f"repeats an earlier point. {fix}", "points", index)
            seen.add(entry.key)
            for metric, values in entry.metrics.items():
                at = ("points", index, "metrics", metric)
                if len(values) != self.repeats:
                    raise invalid(f"has {len(values)} values, not {self.repeats}. {fix}", *at)
                if metric != OVERLOAD and any(value and value < 0 for value in values):
                    raise invalid(f"has a value below 0. {fix}", *at)
                sizes = [abs(value) for value in values if value]
                is_tiny = metric != OVERLOAD and min(sizes, default=1) < 1 / _WIDEST
                if is_tiny or max(sizes, default=1) > _WIDEST:
                    raise invalid(f"has a value that no run could give. {fix}", *at)
        return self

    @property
    def is_empty(self) -> bool:
        lists = (own for entry in self.points for own in entry.metrics.values())
        return all(value is None for own in lists for value in own)


def stored(values: Iterable[float]) -> list[float | None]:
    """New values are rounded as old ones were, so that no change is exactly 0."""
    return [float(f"{value:.6g}") if math.isfinite(value) else None for value in values]


def read_baseline(path: Path) -> Baseline:
    if not os.path.lexists(path):
        raise InputError(f"{path}: there is no baseline here. Write one with --update.")
    record, *others = read_records(path)
    if others or record.data.get("format") != _FORMAT:
        raise InputError(f"{path}: is not a baseline. Give a file that --update wrote.")
    check_characters(record.data, record.place)
    document = Document(record.data, record.place)
    document.check_version(newest=1)
    baseline = document.validate(Baseline)
    if baseline.is_empty:
        raise InputError(f"{path}: holds no values to compare with. Write it again with --update.")
    return baseline


def read_replaceable(path: Path) -> Baseline | None:
    """A damaged baseline, as a merge leaves it, may be replaced. Any other file may not."""
    if not os.path.lexists(path) or is_written_through(path):
        return None
    if (text := read_text(path)).strip() and f'"{_FORMAT}"' not in text:
        raise InputError(f"{path}: is not a baseline, so it was kept. Choose another --baseline.")
    try:
        return read_baseline(path)
    except InputError as error:
        if "is newer than this release" in str(error):
            raise
        return None


def baseline_bytes(baseline: Baseline) -> bytes:
    def members(values: dict[str, JsonValue], indent: int) -> str:
        return ",\n".join(f"{' ' * indent}{_json(k)}: {_json(v)}" for k, v in values.items())

    content = baseline.model_dump()
    inputs, points = members(content.pop("inputs"), 4), content.pop("points")
    entries = ",\n".join(
        f'    {{"policy": {_json(point["policy"])}, "at": {_json(point["at"])}, "metrics": {{\n'
        f"{members(point['metrics'], 6)}\n    }}}}"
        for point in points
    )
    return (
        f'{{\n{members(content, 2)},\n  "inputs": {{\n{inputs}\n  }},\n'
        f'  "points": [\n{entries}\n  ]\n}}\n'
    ).encode()


def _as_float(value: JsonValue) -> JsonValue:
    return float(value) if isinstance(value, int) and abs(value) < 1e308 else value


def _json(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)
