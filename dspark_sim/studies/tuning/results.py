"""Tuning every panel of an experiment, and the files that come of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dspark_sim.experiment.points.sweep import Point, Sweep
from dspark_sim.experiment.results.assumptions import listed
from dspark_sim.experiment.results.manifest import manifest_of
from dspark_sim.experiment.running.execute import Runner
from dspark_sim.experiment.settings.grid import Values
from dspark_sim.files.table import csv_bytes
from dspark_sim.studies.paired import SPEED, THROUGHPUT
from dspark_sim.studies.tuning.candidates import Drafter
from dspark_sim.studies.tuning.trials import StageProgress, Trial, Trials
from dspark_sim.studies.tuning.tuner import BEST_LENGTH, Advice, Load, advise


@dataclass(frozen=True)
class Tuning:
    sweep: Sweep
    drafter: Drafter
    seeds: tuple[int, int]  # chosen on, and measured on
    advice: list[Advice]
    warnings: list[str]

    @property
    def manifest(self) -> dict[str, Any]:
        resolved = {
            "drafter": self.drafter.kind,
            "trace": self.drafter.trace_name,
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
            for offer in own.offers
            for name, content in offer.files.items()
        }


def run_tuning(
    sweep: Sweep, drafter: Drafter, runner: Runner, folder: Path, on_progress: StageProgress
) -> Tuning:
    """`folder` is where the files will be, for the flags that name them."""
    panels: dict[str, list[Point]] = {}
    for point in sorted(sweep.points, key=lambda point: point.load[sweep.load_axis]):
        if point.contender is sweep.baseline:
            panels.setdefault(repr(point.panel), []).append(point)
    trials, advice = Trials(sweep, runner, on_progress), []
    with runner:
        for number, points in enumerate(panels.values(), start=1):
            prefix = ""
            if len(panels) > 1:
                prefix, trials.panel_note = f"panel-{number}-", f" panel {number} of {len(panels)}"
            advice.append(advise(trials, drafter, points, folder, prefix))
    warnings = [*trials.assumptions(), *_cautions(sweep, advice)]
    return Tuning(sweep, drafter, trials.seeds, advice, list(dict.fromkeys(warnings)))


def _cautions(sweep: Sweep, advice: list[Advice]) -> Iterator[str]:
    loads = [load for own in advice for load in own.loads]
    trials = [trial for load in loads for trial in (*load.rivals, *load.settings.values())]
    if sweep.inputs.settings.repeats == 1:
        yield "One repeat gives no intervals: lengths and gains may be noise."
    if any(sweep.inputs.settings.slos):
        yield "Settings are chosen without regard to the SLO. `plan` sizes a fleet for it."
    if places := [sweep.place(trial.point) for trial in trials if trial.overloaded]:
        yield f"Overloaded: {listed(places)}. Speeds there depend on the run's length."
    rejecting = (t for t in trials if any(outcome.metrics["rejected"] for outcome in t.repeats))
    if places := [sweep.place(trial.point) for trial in rejecting]:
        yield f"Requests were rejected, and speeds leave them out: {listed(places)}."
    if places := [
        f"{load.value:g}"
        for load in loads
        if load.plain.point.scenario.workload.requests
        < 2 * (load.plain.point.load["concurrency"] or 0)
    ]:
        yield f"The runs are too short for load {listed(places)}. Raise `workload.requests`."


def _cells(trial: Trial) -> Values:
    means = {metric: trial.mean(metric) for metric in (THROUGHPUT, SPEED)}
    return {**trial.point.load, **trial.point.panel, **means, "overloaded": trial.overloaded}


def _gain_rows(load: Load) -> Iterator[Values]:
    for rival in load.rivals:
        for name, trial in load.settings.items():
            row: Values = {"setting": name, "k": load.length if name == BEST_LENGTH else None}
            row |= _cells(trial) | {"against": rival.point.contender.label}
            for column, metric in (("throughput_gain", THROUGHPUT), ("speed_gain", SPEED)):
                row[column], row[f"{column}_ci95"] = trial.gain_over(rival, metric)
            yield row
