"""What the gate keeps of a run: its inputs, and each point's values by repeat."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from dspark_sim.experiment.points.sweep import Point, Sweep
from dspark_sim.experiment.results.manifest import manifest_of
from dspark_sim.experiment.running.jobs import JobResult
from dspark_sim.experiment.settings.grid import Values
from dspark_sim.studies.checking.baseline import OVERLOAD, Entry, stored
from dspark_sim.studies.paired import ATTAINMENT, SPEED, THROUGHPUT, by_repeat

_SIMULATED = {"profile", "trace", "workload", "measure", "engine", "cluster", "slo"}
_DIGEST_CHARACTERS = 16


class Difference(NamedTuple):
    name: str
    before: str
    now: str

    def __str__(self) -> str:
        return f"Input {self.name}: {self.before} became {self.now}"


def blank_entry(sweep: Sweep, point: Point) -> Entry:
    at = {sweep.load_axis: point.load[sweep.load_axis], **point.panel}
    return Entry(policy=point.contender.label, at=at, metrics={})


def entries_of(sweep: Sweep, point: Point, repeats: list[JobResult]) -> Iterator[Entry]:
    """The point, then its classes: a gain for one class can hide a loss for another."""
    settings, blank = sweep.inputs.settings, blank_entry(sweep, point)
    metrics = [outcome.metrics for outcome in repeats]
    names = [THROUGHPUT, SPEED, *([ATTAINMENT] if any(settings.slos) else [])]
    values = {name: stored(by_repeat(metrics, name)) for name in names}
    if point.overload_probe is not None:
        values[OVERLOAD] = stored(outcome.overload_score for outcome in repeats)
    yield blank.model_copy(update={"metrics": values})
    for number, kind in enumerate(settings.workload.classes or ()):
        metrics = [outcome.class_metrics[number] for outcome in repeats]
        names = [SPEED, *([ATTAINMENT] if settings.slos[number] else [])]
        values = {name: stored(by_repeat(metrics, name)) for name in names}
        yield blank.model_copy(update={"at": blank.at | {"class": kind.name}, "metrics": values})


def inputs_of(sweep: Sweep) -> Values:
    """Settings at their defaults are left out, so that a release with more keys changes nothing."""
    inputs, manifest = sweep.inputs, manifest_of(sweep.inputs, {}, [])
    settings = inputs.settings.model_dump(mode="json", include=_SIMULATED, exclude_defaults=True)
    found = dict(_flattened(settings))
    for contender in dict.fromkeys(point.contender for point in sweep.points):
        keys = [key for key, value in contender.values.items() if value is not None]
        for key, value in contender.cells([key for key in keys if key != "name"]).items():
            found[f"policies.{contender.label}.{key}"] = value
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


def _flattened(settings: Values, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value[0] if isinstance(value, list) and len(value) == 1 else value
