"""Running a sweep, and what comes of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dspark_sim.errors import InputError
from dspark_sim.experiment.comparison import Panel, class_rows, compare, gains_table, repeats_table
from dspark_sim.experiment.differences import differences_table
from dspark_sim.experiment.execution import Progress, Runner
from dspark_sim.experiment.explanation import Explanation, explain
from dspark_sim.experiment.folder import manifest_of
from dspark_sim.experiment.headline import answer
from dspark_sim.experiment.jobs import Failure, Job, JobResult
from dspark_sim.experiment.ranking import listed
from dspark_sim.experiment.settings import Experiment
from dspark_sim.experiment.sweep import Point, Sweep
from dspark_sim.experiment.warnings import list_warnings


@dataclass(frozen=True, eq=False)
class Results:
    summary: pd.DataFrame = field(repr=False)
    """As summary.csv: one row per policy and point."""
    gains: pd.DataFrame = field(repr=False)
    """As gains.csv: one row per policy and `sla`."""
    answer: list[str]
    """The gains over the baseline, in sentences."""
    warnings: list[str]
    """All of them, with those that can move the answer most at the front."""
    manifest: dict[str, Any] = field(repr=False)
    """As manifest.json: settings, versions, input hashes and provenance."""
    classes: pd.DataFrame | None = field(default=None, repr=False)
    """As classes.csv, if the workload has classes."""
    requests: pd.DataFrame | None = field(default=None, repr=False)
    """As requests.parquet, if `records` was asked for."""
    timeline: pd.DataFrame | None = field(default=None, repr=False)
    """As timeline.csv, if `timeline` was asked for."""
    differences: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    """As differences.csv: gains at equal load, over the baseline and the best fixed length."""
    repeats: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    """As repeats.csv: one row per policy, point and repeat."""
    _panels: list[Panel] = field(default_factory=list, repr=False)  # for `plot`


class PointsFailedError(InputError):
    """Some points of a sweep failed. `results` holds the others."""

    results: Results


@dataclass(frozen=True)
class SweepRun:
    """The results, with the structure that figures and tables are drawn from."""

    results: Results
    sweep: Sweep
    failure: str  # empty if no point failed
    outcomes: list[list[JobResult]]  # by point and repeat
    explanation: Explanation | None

    @property
    def panels(self) -> list[Panel]:
        return self.results._panels

    def raise_if_any_failed(self) -> None:
        if self.failure:
            error = PointsFailedError(self.failure)
            error.results = self.results
            raise error


def run_points(
    points: Sequence[Point],
    settings: Experiment,
    runner: Runner,
    on_progress: Progress | None,
    records: bool = False,
    timeline: bool = False,
    digest: bool = False,
) -> list[list[JobResult] | Failure]:
    """Each point's repeats, or the first of them that failed. Only repeat 0 gets a timeline."""
    count = settings.repeats
    jobs = [
        Job(
            p.scenario,
            p.overload_probe,
            settings.seed,
            r,
            settings.slos,
            records,
            timeline and not r,
            digest=digest,
        )
        for p in points
        for r in range(count)
    ]
    results = runner.run(jobs, on_progress)
    return [
        next((result for result in own if isinstance(result, Failure)), None)
        or [result for result in own if isinstance(result, JobResult)]
        for own in (results[start : start + count] for start in range(0, len(jobs), count))
    ]


def run_sweep(
    sweep: Sweep,
    runner: Runner,
    on_progress: Progress | None = None,
    records: bool = False,
    timeline: bool = False,
    explained: bool = False,
    explained_load: float | None = None,
) -> SweepRun:
    settings = sweep.inputs.settings
    with runner:
        by_point = run_points(sweep.points, settings, runner, on_progress, records, timeline)
        causes = [own.cause if isinstance(own, Failure) else "" for own in by_point]
        failure = _describe_failures(sweep, causes)
        if all(causes):
            raise InputError(failure)

        outcomes = _blank_failures(by_point)
        summary, panels = compare(sweep, outcomes)
        explanation = explain(sweep, panels, explained_load, runner) if explained else None
    warnings = list_warnings(sweep, outcomes, summary, panels)
    if failure:
        summary["failure"] = causes
        warnings.insert(0, failure)
    rows = [
        class_rows(settings, sweep.cells(p), o) for p, o in zip(sweep.points, outcomes, strict=True)
    ]
    classes = pd.DataFrame([row for own in rows for row in own]) if rows[0] else None
    attained = _attained(sweep, summary if classes is None else classes)
    found = Results(
        summary,
        gains_table(sweep, panels),
        answer(panels, sweep.load_axis, settings.slos, attained),
        warnings,
        manifest_of(sweep.inputs, _resolved(sweep, panels), warnings),
        classes,
        _details(sweep, outcomes, "records") if records else None,
        _details(sweep, outcomes, "timeline") if timeline else None,
        differences_table(sweep, panels),
        repeats_table(sweep, outcomes),
        panels,
    )
    return SweepRun(found, sweep, failure, outcomes, explanation)


def _blank_failures(by_point: list[list[JobResult] | Failure]) -> list[list[JobResult]]:
    """A point that failed gets the metrics of one that did not, all undefined."""

    def blank(metrics: dict[str, float]) -> dict[str, float]:
        return dict.fromkeys(metrics, math.nan)

    repeats = next(own for own in by_point if not isinstance(own, Failure))
    first = repeats[0]
    classes = [blank(metrics) for metrics in first.class_metrics]
    undefined = JobResult(blank(first.metrics), blank(first.optional_metrics), classes, {}, 0.0, [])
    return [[undefined] * len(repeats) if isinstance(own, Failure) else own for own in by_point]


def _describe_failures(sweep: Sweep, causes: list[str]) -> str:
    places: dict[str, list[str]] = {}
    for point, cause in zip(sweep.points, causes, strict=True):
        if cause:
            places.setdefault(cause, []).append(sweep.place(point, with_panel=True))
    if not places:
        return ""
    count = sum(map(bool, causes))
    details = [f"{listed(own)}: {cause}" for cause, own in places.items()][:5]
    return f"{count} of {len(causes)} points failed, and have no results. {' '.join(details)}"


def _attained(sweep: Sweep, rows: pd.DataFrame) -> "pd.Series[bool]":
    """By point, whether every class with an SLO reaches its share. `rows` has a row for each."""
    slos, attained = sweep.inputs.settings.slos, pd.Series(True, range(len(sweep.points)))
    for number, slo in enumerate(slos):
        if slo is not None:
            attained &= rows["slo_attainment"].to_numpy()[number :: len(slos)] >= slo.attainment
    return attained


def _details(sweep: Sweep, outcomes: list[list[JobResult]], name: str) -> pd.DataFrame:
    tables: list[pd.DataFrame] = []
    for number, (point, repeats) in enumerate(zip(sweep.points, outcomes, strict=True)):
        for repeat, outcome in enumerate(repeats):
            if (table := getattr(outcome, name)) is not None:
                cells = sweep.cells(point) | {"point": number, "repeat": repeat}
                cells = {f"setting.{k}" if k in table else k: v for k, v in cells.items()}
                tables.append(table.assign(**cells)[[*cells, *table]])
    return pd.concat(tables, ignore_index=True)


def _resolved(sweep: Sweep, panels: list[Panel]) -> dict[str, Any]:
    inputs = sweep.inputs
    return {
        "baseline": sweep.baseline.label,
        "policies": {
            curve.variant.label: curve.variant.resolved(inputs) for curve in panels[0].curves
        },
        "points": [
            {
                **point.load,
                **point.panel,
                "requests": point.scenario.workload.requests,
                "warm_up_requests": point.scenario.workload.warm_up,
                "kv_tokens": point.scenario.kv_tokens,
                "gpus": point.scenario.gpus,
            }
            for point in sweep.points
            if point.variant is sweep.baseline
        ],
    }
