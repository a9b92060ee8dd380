"""Choosing settings for each panel of an experiment, and measuring them on other random numbers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.folder import manifest_of
from dspark_sim.experiment.grid import Values
from dspark_sim.experiment.ranking import listed, ranked
from dspark_sim.experiment.sweep import Point, Sweep
from dspark_sim.files.table import csv_bytes
from dspark_sim.metrics.summary import SPEED, THROUGHPUT
from dspark_sim.studies.tuning import engine_flags
from dspark_sim.studies.tuning.candidates import DraftSource, StageProgress, Trial, Trials
from dspark_sim.studies.tuning.engine_flags import EngineConfig

BEST_LENGTH = "best-length"


@dataclass(frozen=True)
class Load:
    value: float
    search: list[Trial]  # by length, from 0, on the seed to choose on
    plain: Trial  # this and the rest are on the other seed
    drafting: Trial  # the best length above 0
    baseline: Trial | None  # the experiment's, if it drafts
    by_config: dict[str, Trial]

    @property
    def length(self) -> int:
        return _length(_best(self.search))

    @property
    def settings(self) -> dict[str, Trial]:
        return {BEST_LENGTH: self.drafting if self.length else self.plain} | self.by_config

    @property
    def references(self) -> list[Trial]:
        return [self.plain, self.baseline] if self.baseline else [self.plain]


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
    sweep: Sweep, source: DraftSource, runner: Runner, folder: Path, on_progress: StageProgress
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
            advice.append(advise(trials, source, points, folder, prefix))
    warnings = [*_list_warnings(sweep, advice), *trials.assumptions()]
    return Tuning(sweep, source, trials.seeds, advice, ranked(warnings))


def advise(
    trials: Trials, source: DraftSource, points: list[Point], folder: Path, prefix: str
) -> Advice:
    """`points` are the panel's loads, rising."""
    lengths = [source.fixed(k) for k in range(source.trace.gamma + 1)]
    searches = trials.run("lengths", points, [lengths] * len(points), held_out=False)
    chosen, withheld = _choose(trials, source, searches, folder, prefix)

    baseline = trials.sweep.baseline
    others = [config.variant for config in chosen] + [baseline] * bool(baseline.policy.drafter)
    rows = [[lengths[0], _best(search[1:]).point.variant, *others] for search in searches]
    loads = [
        Load(
            plain.point.load[trials.sweep.load_axis],
            search,
            plain,
            drafting,
            rest[-1] if baseline.policy.drafter else None,
            {config.name: trial for config, trial in zip(chosen, rest, strict=False)},
        )
        for search, (plain, drafting, *rest) in zip(
            searches, trials.run("gains", points, rows, held_out=True), strict=True
        )
    ]
    return Advice(prefix, loads, chosen, withheld)


def _choose(
    trials: Trials, source: DraftSource, searches: list[list[Trial]], folder: Path, prefix: str
) -> tuple[list[EngineConfig], list[str]]:
    points, best = [search[0].point for search in searches], [_best(own) for own in searches]
    scenario, chosen, withheld = points[-1].scenario, [], []
    lengths = {_batch_size(trial): _length(trial) for trial in reversed(best)}
    if scenario.workload.is_open:
        withheld.append(
            "No batch-size schedule: in an open loop the batch size moves with the arrivals and "
            "with the length itself. Sweep `workload.concurrency` alone to get one."
        )
    elif not any(lengths.values()):
        withheld.append("No batch-size schedule: it would never draft.")
    else:
        chosen.append(engine_flags.vllm_schedule(source, scenario, lengths))

    if cause := engine_flags.why_no_scheduler(source):
        return chosen, [*withheld, f"No adaptive verification and no SGLang settings: {cause}"]
    chosen.append(engine_flags.vllm_adaptive(source, scenario))
    if scenario.profile.draft.block is None:
        withheld.append(
            "No SGLang settings: its cost table must include drafting, and the profile has no "
            "block draft cost. Add `draft.block`, with zeros if `verify` includes it."
        )
        return chosen, withheld
    variants = engine_flags.sglang_configs(source, scenario, folder, prefix)
    rows = [[own.variant for own in variants]] * len(points)
    pairs = trials.run("SGLang's alignment", points, rows, held_out=False)
    gains = [aligned.gain_over(usual, usual.objective).mean for usual, aligned in pairs]
    return [*chosen, variants[bool(np.nansum(gains) > 0)]], withheld


def _best(search: list[Trial]) -> Trial:
    return max(search, key=lambda trial: trial.score)


def _length(trial: Trial) -> int:
    return trial.point.variant.policy.k


def _batch_size(trial: Trial) -> int:
    """A rank's share of a closed loop, or as much of it as the engine ever ran at once."""
    scenario = trial.point.scenario
    share = (scenario.workload.concurrency or 1) / (scenario.replicas * scenario.dp_ranks)
    most = max(outcome.step_sizes[0].most_requests for outcome in trial.repeats)
    return max(1, min(round(share), int(most)))


def _list_warnings(sweep: Sweep, advice: list[Advice]) -> Iterator[str]:
    loads = [load for own in advice for load in own.loads]
    trials = [trial for load in loads for trial in (*load.references, *load.settings.values())]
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
    for reference in load.references:
        for name, trial in load.settings.items():
            row: Values = {"setting": name, "k": load.length if name == BEST_LENGTH else None}
            row |= _cells(trial) | {"against": reference.point.variant.label}
            for column, metric in (("throughput_gain", THROUGHPUT), ("speed_gain", SPEED)):
                row[column], row[f"{column}_ci95"] = trial.gain_over(reference, metric)
            yield row
