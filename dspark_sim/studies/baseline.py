"""The baseline file: a run's inputs, and each point's values and digests by repeat."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, JsonValue, model_validator

from dspark_sim.errors import InputError
from dspark_sim.experiment.folder import manifest_of
from dspark_sim.experiment.grid import Values, describe
from dspark_sim.experiment.jobs import JobResult
from dspark_sim.experiment.sweep import Point, Sweep
from dspark_sim.files.disk import read_text
from dspark_sim.files.document import Document
from dspark_sim.files.json import check_characters, read_records
from dspark_sim.files.writing import is_written_through
from dspark_sim.limits import MAX_REPEATS
from dspark_sim.metrics.digest import DIGEST_PATTERN
from dspark_sim.metrics.summary import ATTAINMENT, SPEED, THROUGHPUT, by_repeat
from dspark_sim.schema import WHOLE, Section, invalid

OVERLOAD = "overload_score"
TAILS = ("p99_tpot_ms", "p99_ttft_ms")  # lower is better, and they are held only on request
_FORMAT = "dspark-sim baseline"
_MAX_MAGNITUDE = 1e60  # ratios of values within this, and their squares, stay finite
_Metric = Literal[
    "output_tok_s_per_gpu",
    "user_tok_s",
    "slo_attainment",
    "overload_score",
    "p99_tpot_ms",
    "p99_ttft_ms",
]
_SIMULATED = {"profile", "trace", "workload", "measure", "engine", "cluster", "slo"}
_DIGEST_CHARACTERS = 16


class Entry(Section):
    """One policy at one point, or one class of its requests."""

    policy: str
    at: dict[str, JsonValue]
    """The load, any other swept settings, and the class."""
    metrics: dict[_Metric, list[float | None]]
    """A value for each repeat; null where it is undefined."""
    digests: list[str] | None = None
    """One for each repeat, of every request's result. A class has none, nor has version 1."""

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
    version: Literal[1, 2] = 2
    seed: Annotated[int, Field(ge=0, lt=2**64), WHOLE]
    repeats: Annotated[int, Field(ge=1, le=MAX_REPEATS), WHOLE]
    inputs: dict[str, JsonValue]
    points: list[Entry]

    @model_validator(mode="after")
    def _check(self) -> Self:
        seen, fix = set(), "Restore the file, or write it again with --update."
        for index, entry in enumerate(self.points):
            if entry.key in seen:
                raise invalid(f"repeats an earlier point. {fix}", "points", index)
            seen.add(entry.key)
            if entry.digests is not None or (self.version > 1 and "class" not in entry.at):
                digests, at_digests = entry.digests or [], ("points", index, "digests")
                if len(digests) != self.repeats:
                    cause = f"has {len(digests)} values, not {self.repeats}."
                    raise invalid(f"{cause} {fix}", *at_digests)
                if not all(re.fullmatch(DIGEST_PATTERN, text, re.ASCII) for text in digests):
                    raise invalid(f"has a value that is not a digest. {fix}", *at_digests)
            for metric, values in entry.metrics.items():
                at = ("points", index, "metrics", metric)
                if len(values) != self.repeats:
                    raise invalid(f"has {len(values)} values, not {self.repeats}. {fix}", *at)
                if metric != OVERLOAD and any(value and value < 0 for value in values):
                    raise invalid(f"has a value below 0. {fix}", *at)
                sizes = [abs(value) for value in values if value]
                is_tiny = metric != OVERLOAD and min(sizes, default=1) < 1 / _MAX_MAGNITUDE
                if is_tiny or max(sizes, default=1) > _MAX_MAGNITUDE:
                    raise invalid(f"has a value that no run could give. {fix}", *at)
        return self

    @property
    def is_empty(self) -> bool:
        lists = (own for entry in self.points for own in entry.metrics.values())
        return all(value is None for own in lists for value in own)


class Difference(NamedTuple):
    name: str
    before: str
    now: str

    def __str__(self) -> str:
        return f"Input {self.name}: {self.before} became {self.now}"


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
    document.check_version(newest=2)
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

    def digests(texts: list[str] | None) -> str:
        lines = ",\n".join(f"      {_json(text)}" for text in texts or ())
        return f', "digests": [\n{lines}\n    ]' if texts else ""

    content = baseline.model_dump()
    inputs, points = members(content.pop("inputs"), 4), content.pop("points")
    entries = ",\n".join(
        f'    {{"policy": {_json(point["policy"])}, "at": {_json(point["at"])}, "metrics": {{\n'
        f"{members(point['metrics'], 6)}\n    }}{digests(point['digests'])}}}"
        for point in points
    )
    return (
        f'{{\n{members(content, 2)},\n  "inputs": {{\n{inputs}\n  }},\n'
        f'  "points": [\n{entries}\n  ]\n}}\n'
    ).encode()


def blank_entry(sweep: Sweep, point: Point) -> Entry:
    at = {sweep.load_axis: point.load[sweep.load_axis], **point.panel}
    return Entry(policy=point.variant.label, at=at, metrics={})


def entries_of(sweep: Sweep, point: Point, repeats: list[JobResult]) -> Iterator[Entry]:
    """The point, then its classes: a gain for one class can hide a loss for another."""
    settings, blank = sweep.inputs.settings, blank_entry(sweep, point)
    metrics = [outcome.metrics for outcome in repeats]
    names = [THROUGHPUT, SPEED, *([ATTAINMENT] if any(settings.slos) else []), *TAILS]
    values = {name: stored(by_repeat(metrics, name)) for name in names}
    if point.overload_probe is not None:
        values[OVERLOAD] = stored(outcome.overload_score for outcome in repeats)
    digests = [outcome.digest.text for outcome in repeats if outcome.digest]
    yield blank.model_copy(update={"metrics": values, "digests": digests})
    for number, kind in enumerate(settings.workload.classes or ()):
        metrics = [outcome.class_metrics[number] for outcome in repeats]
        names = [SPEED, *([ATTAINMENT] if settings.slos[number] else []), *TAILS]
        values = {name: stored(by_repeat(metrics, name)) for name in names}
        yield blank.model_copy(update={"at": blank.at | {"class": kind.name}, "metrics": values})


def inputs_of(sweep: Sweep) -> Values:
    """Settings at their defaults are left out, so that a release with more keys changes nothing."""
    inputs, manifest = sweep.inputs, manifest_of(sweep.inputs, {}, [])
    settings = inputs.settings.model_dump(mode="json", include=_SIMULATED, exclude_defaults=True)
    found = dict(_flattened(settings))
    for variant in dict.fromkeys(point.variant for point in sweep.points):
        keys = [key for key, value in variant.values.items() if value is not None]
        for key, value in variant.cells([key for key in keys if key != "name"]).items():
            found[f"policies.{variant.label}.{key}"] = value
    digests = {f"{file['kind']} {file['name']}": file["sha256"] for file in manifest["inputs"]}
    digests |= {f"policy source {k}": v for k, v in manifest["policy_sources"].items()}
    found |= {f"hash of {name}": digest[:_DIGEST_CHARACTERS] for name, digest in digests.items()}
    del manifest["versions"]["python"]
    return found | {f"version of {name}": text for name, text in manifest["versions"].items()}


def differences(before: Values, now: Values) -> list[Difference]:
    def shown(values: Values, name: str) -> str:
        value = values.get(name, "not set")
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    changed = (name for name in before | now if before.get(name) != now.get(name))
    return [Difference(name, shown(before, name), shown(now, name)) for name in changed]


def _as_float(value: JsonValue) -> JsonValue:
    return float(value) if isinstance(value, int) and abs(value) < 1e308 else value


def _json(value: JsonValue) -> str:
    return json.dumps(value, ensure_ascii=False)


def _flattened(settings: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value[0] if isinstance(value, list) and len(value) == 1 else value
