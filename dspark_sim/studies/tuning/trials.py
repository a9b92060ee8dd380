"""Runs on two seeds: one to choose settings on, and another to measure what they gain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.experiment.points.contenders import Contender
from dspark_sim.experiment.points.sweep import Point, Sweep
from dspark_sim.experiment.results.assumptions import list_assumptions
from dspark_sim.experiment.results.comparison import is_overloaded
from dspark_sim.experiment.running.execute import Runner
from dspark_sim.experiment.running.jobs import Failure, JobResult
from dspark_sim.studies.paired import (
    SPEED,
    THROUGHPUT,
    Change,
    by_repeat,
    paired_change,
    run_points,
)
from dspark_sim.studies.tuning.candidates import with_contender

StageProgress = Callable[[str, int, int], None]  # stage, done, total


@dataclass(frozen=True)
class Trial:
    point: Point
    repeats: list[JobResult]

    @property
    def overloaded(self) -> bool:
        return is_overloaded(self.repeats)

    @property
    def aim(self) -> str:
        """Where a cluster keeps up with its arrivals, they decide its throughput."""
        return SPEED if self.point.scenario.workload.is_open and not self.overloaded else THROUGHPUT

    @property
    def merit(self) -> tuple[bool, float]:
        """Higher is better. Rounded, so that the first of equals wins."""
        return not self.overloaded, float(f"{np.nan_to_num(self.mean(self.aim)):.9g}")

    def values(self, metric: str) -> list[float]:
        return by_repeat([outcome.metrics for outcome in self.repeats], metric)

    def mean(self, metric: str) -> float:
        return float(np.mean(self.values(metric)))

    def gain_over(self, other: "Trial", metric: str) -> Change:
        return paired_change(other.values(metric), self.values(metric))


@dataclass
class Trials:
    sweep: Sweep
    runner: Runner
    on_progress: StageProgress
    panel_note: str = ""  # tells one panel's stages from another's
    _done: list[Trial] = field(default_factory=list)

    @property
    def seeds(self) -> tuple[int, int]:
        """To choose on, and to measure on."""
        seed = self.sweep.inputs.settings.seed
        return seed, (seed + 1) % 2**64

    def run(
        self,
        stage: str,
        loads: Sequence[Point],
        rows: Sequence[Sequence[Contender]],
        held_out: bool,
    ) -> list[list[Trial]]:
        """Each load, with the contenders of its row."""
        points = [with_contender(p, c) for p, row in zip(loads, rows, strict=True) for c in row]
        settings = self.sweep.inputs.settings.model_copy(update={"seed": self.seeds[held_out]})
        on_progress = partial(self.on_progress, f"Tuning{self.panel_note}: {stage}")
        results, trials = run_points(points, settings, self.runner, on_progress), []
        for point, result in zip(points, results, strict=True):
            if isinstance(result, Failure):
                place = self.sweep.place(point, with_panel=True)
                raise InputError(f"{place} failed, so nothing was tuned. {result.cause}")
            if not any(outcome.metrics["completed"] for outcome in result):
                cause = f"no request finishes for {self.sweep.place(point, with_panel=True)}."
                raise self.sweep.inputs.document.error(("workload",), f"{cause} Run it to see why.")
            trials.append(Trial(point, result))
        self._done += trials
        each = iter(trials)
        return [[next(each) for _ in row] for row in rows]

    def assumptions(self) -> list[str]:
        """An exported table is no input: it has the doubts of the profile that it came from."""
        points = [
            with_contender(trial.point, replace(trial.point.contender, planner_profile=None))
            for trial in self._done
        ]
        return list_assumptions(self.sweep.inputs, points, [trial.repeats for trial in self._done])
