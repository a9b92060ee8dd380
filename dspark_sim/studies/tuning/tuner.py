"""Choosing settings for each panel of an experiment, and measuring them on other random numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.folder import manifest_of
from dspark_sim.experiment.grid import Values
from dspark_sim.experiment.policies import PolicyVariant
from dspark_sim.experiment.ranking import listed, ranked
from dspark_sim.experiment.sweep import Point, Sweep
from dspark_sim.files.table import csv_bytes
from dspark_sim.metrics.intervals import Change
from dspark_sim.metrics.summary import SPEED, THROUGHPUT
from dspark_sim.sim.presets import Preset
from dspark_sim.studies.tuning.candidates import DraftSource, StageProgress, Trial, Trials, best_of
from dspark_sim.studies.tuning.commands import ENGINE_NAMES, Files
from dspark_sim.studies.tuning.engine_configs import Chooser, EngineConfig
from dspark_sim.studies.tuning.served import ServingOptions

BEST_LENGTH = "best-length"


class Measured(NamedTuple):
    """On the seed that nothing was chosen on."""

    trial: Trial
    references: list[Trial]  # under the same batching: plain decoding, then a baseline that drafts

    def gain(self, metric: str, reference: int = 0) -> Change:
        return self.trial.gain_over(self.references[reference], metric)


@dataclass(frozen=True)
class Load:
    """Only `by_config` is under the engines' batching. The rest is under the experiment's."""

    value: float
    search: list[Trial]  # by length, from 0, on the seed to choose on
    drafting: Measured  # the best length above 0
    by_config: dict[str, Measured]

    @property
    def length(self) -> int:
        return best_of(self.search).length

    @property
    def references(self) -> list[Trial]:
        return self.drafting.references

    @property
    def plain(self) -> Trial:
        return self.references[0]

    @property
    def settings(self) -> dict[str, Measured]:
        best = self.drafting if self.length else Measured(self.plain, self.references)
        return {BEST_LENGTH: best} | self.by_config


@dataclass(frozen=True)
class Advice:
    """For one panel."""

    prefix: str  # of its files' names
    loads: list[Load]
    configs: list[EngineConfig]
    withheld: list[str]  # which configs cannot be given, and why


@dataclass(frozen=True)
class Tuning:
    sweep: Sweep
    source: DraftSource
    seeds: tuple[int, int]  # chosen on, and measured on
    advice: list[Advice]
    warnings: list[str]

    @property
    def manifest(self) -> dict[str, Any]:
        resolved = {
            "drafter": self.source.drafter.kind,
            "trace": self.source.trace_name,
            "chosen_on_seed": self.seeds[0],
            "measured_on_seed": self.seeds[1],
            "withheld": list(dict.fromkeys(text for own in self.advice for text in own.withheld)),
        }
        return manifest_of(self.sweep.inputs, resolved, self.warnings)

    @property
    def files(self) -> dict[str, bytes]:
        loads = [load for own in self.advice for load in own.loads]
        tables = {
            "tune.csv": [row for load in loads for row in _gain_rows(load)],
            "lengths.csv": [
                {"k": k, **_cells(trial), "best": k == load.length}
                for load in loads
                for k, trial in enumerate(load.search)
            ],
        }
        return {name: csv_bytes(pd.DataFrame(rows)) for name, rows in tables.items()} | {
            own.prefix + name: content
            for own in self.advice
            for config in own.configs
            for name, content in config.files.items()
        }


def run_tuning(
    sweep: Sweep,
    source: DraftSource,
    serving: ServingOptions,
    runner: Runner,
    folder: Path,
    on_progress: StageProgress,
) -> Tuning:
    """`folder` is where the files will be, for the flags that name them."""
    panels: dict[str, list[Point]] = {}
    for point in sorted(sweep.points, key=lambda point: point.load[sweep.load_axis]):
        if point.variant is sweep.baseline:
            panels.setdefault(repr(point.panel), []).append(point)
    trials, advice = Trials(sweep, runner, on_progress), []
    with runner:
        for number, points in enumerate(panels.values(), start=1):
            prefix = ""
            if len(panels) > 1:
                prefix, trials.panel_note = f"panel-{number}-", f" panel {number} of {len(panels)}"
            files = Files(folder, prefix, source.trace_name)
            advice.append(advise(Chooser(trials, source, points, serving, files)))
    warnings = [*_list_warnings(sweep, advice), *trials.assumptions()]
    return Tuning(sweep, source, trials.seeds, advice, ranked(warnings))


def advise(chooser: Chooser) -> Advice:
    trials, points, baseline = chooser.trials, chooser.points, chooser.trials.sweep.baseline
    searches, chosen = chooser.search_lengths(None), chooser.configs()
    references = [chooser.source.fixed(0), *[baseline] * bool(baseline.policy.drafter)]

    def measure(rows: list[list[PolicyVariant]], engine: Preset | None) -> list[list[Measured]]:
        runs = trials.run("gains", points, [references + row for row in rows], True, engine)
        count = len(references)
        return [[Measured(trial, own[:count]) for trial in own[count:]] for own in runs]

    drafting = measure([[best_of(search[1:]).point.variant] for search in searches], None)
    loads = [
        Load(point.load[trials.sweep.load_axis], search, own, {})
        for point, search, (own,) in zip(points, searches, drafting, strict=True)
    ]
    for engine in ENGINE_NAMES:
        if variants := [config.variant for config in chosen if config.command.engine == engine]:
            for load, row in zip(loads, measure([variants] * len(points), engine), strict=True):
                load.by_config.update({own.trial.point.variant.name: own for own in row})
    return Advice(chooser.files.prefix, loads, chosen, chooser.withheld)


def _list_warnings(sweep: Sweep, advice: list[Advice]) -> Iterator[str]:
    loads = [load for own in advice for load in own.loads]
    trials = [
        t for load in loads for own in load.settings.values() for t in (*own.references, own.trial)
    ]
    if sweep.inputs.settings.repeats == 1:
        yield "One repeat gives no intervals: lengths and gains may be noise."
    if any(sweep.inputs.settings.slos):
        yield "Settings are chosen without regard to the SLO. `plan` sizes a fleet for it."
    if places := _places(sweep, (trial for trial in trials if trial.overloaded)):
        yield f"Overloaded: {listed(places)}. Speeds there depend on the run's length."
    rejecting = (t for t in trials if any(outcome.metrics["rejected"] for outcome in t.repeats))
    if places := _places(sweep, rejecting):
        yield f"Requests were rejected, and speeds leave them out: {listed(places)}."
    if places := [
        f"{load.value:g}"
        for load in loads
        if not (len(loads) == 1 and load.plain.is_batch)
        and load.plain.point.scenario.workload.requests
        < 2 * (load.plain.point.load["concurrency"] or 0)
    ]:
        yield (
            f"The runs are too short for load {listed(places)}. Raise `workload.requests`, or for "
            "an offline batch set one load and `measure: whole-run`."
        )


def _places(sweep: Sweep, trials: Iterator[Trial]) -> list[str]:
    return list(dict.fromkeys(sweep.place(trial.point) for trial in trials))


def _cells(trial: Trial) -> Values:
    means = {metric: trial.mean(metric) for metric in (THROUGHPUT, SPEED, "duration_s")}
    return {**trial.point.load, **trial.point.panel, **means, "overloaded": trial.overloaded}


def _gain_rows(load: Load) -> Iterator[Values]:
    for index, reference in enumerate(load.references):
        for name, own in load.settings.items():
            row: Values = {"setting": name, "k": load.length if name == BEST_LENGTH else None}
            row |= _cells(own.trial) | {"against": reference.point.variant.label}
            for column, metric in (("throughput_gain", THROUGHPUT), ("speed_gain", SPEED)):
                row[column], row[f"{column}_ci95"] = own.gain(metric, index)
            yield row
