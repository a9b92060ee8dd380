"""The policies that stand for each setting, and their runs on two seeds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from dspark_sim.errors import InputError, suggest
from dspark_sim.experiment.assumptions import list_assumptions
from dspark_sim.experiment.comparison import is_overloaded
from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.jobs import Failure, JobResult
from dspark_sim.experiment.policies import PolicyVariant
from dspark_sim.experiment.results import run_points
from dspark_sim.experiment.sweep import Point, Sweep, scenario_of
from dspark_sim.metrics.intervals import Change, paired_change
from dspark_sim.metrics.summary import SPEED, THROUGHPUT, by_repeat
from dspark_sim.policies.by_batch_size import ByBatchSize
from dspark_sim.policies.fixed import fixed_length
from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.drafters import AUTOREGRESSIVE, BLOCK, Drafter
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.presets import Preset, with_preset
from dspark_sim.studies.tuning.commands import ENGINE_NAMES
from dspark_sim.traces.trace import Trace

Schedule = tuple[tuple[int, int, int], ...]  # from, to, drafts


@dataclass(frozen=True)
class DraftSource:
    """The drafter that is tuned, and its trace."""

    drafter: Drafter
    trace: Trace
    trace_name: str
    reason: str  # where the two came from
    profile: Profile | None = None  # if its policy brings one

    def variant(self, name: str, policy: Policy, planner: Profile | None = None) -> PolicyVariant:
        profile = self.profile if policy.drafter else None
        return PolicyVariant(name, name, {}, policy, self.trace, planner, profile)

    def fixed(self, k: int) -> PolicyVariant:
        policy = fixed_length(self.drafter, k)
        return self.variant(policy.default_name({"k": None}), policy)

    def scheduled(self, name: str, schedule: Schedule) -> PolicyVariant:
        k = max(drafts for *_, drafts in schedule)
        return self.variant(name, ByBatchSize(k, self.drafter, schedule=schedule))


def choose_drafter(sweep: Sweep, wanted: str | None) -> DraftSource:
    """That of the policy named, else of the first with a block drafter, else of the first."""
    inputs = sweep.inputs
    if len(inputs.settings.traces) > 1:
        raise inputs.document.error(("trace",), "settings are tuned for one trace. Give one.")
    drafting = {p.variant.label: p.variant for p in sweep.points if p.variant.policy.drafter}
    if wanted is not None and wanted not in drafting:
        fix = suggest(wanted, drafting) if drafting else "Remove the option."
        raise InputError(f"--policy {wanted}: no policy of that name drafts. {fix}")
    if drafting:
        usual = min(drafting.values(), key=lambda own: own.policy.drafter != BLOCK)
        chosen = usual if wanted is None else drafting[wanted]
        drafter, trace = chosen.policy.drafter or BLOCK, chosen.trace
        reason, profile = f"as the policy {chosen.label} has them", chosen.profile
    else:
        costs = sweep.points[0].scenario.profile.draft
        drafter = AUTOREGRESSIVE if costs.autoregressive and not costs.block else BLOCK
        trace = inputs.trace(inputs.settings.traces[0], ("trace",))
        reason, profile = "by default, because no policy drafts", None
    if not trace.gamma:
        raise inputs.document.error(("trace",), "holds no drafts to tune. Give another trace.")
    return DraftSource(drafter, trace, inputs.name_of(trace), reason, profile)


def with_variant(
    inputs: Inputs, point: Point, variant: PolicyVariant, engine: Preset | None = None
) -> Point:
    """The same requests on the same cluster, under that engine's batching if one is named.

    Where the experiment leaves limits to a preset, that engine has its own.
    """
    values = point.values | {
        "preset": point.values["preset"] and (engine or point.values["preset"])
    }
    scenario = scenario_of(inputs, variant, values, point.scenario.workload)
    if engine:
        scenario = with_preset(scenario, engine)
    probe = point.overload_probe and replace(scenario, workload=point.overload_probe.workload)
    return replace(point, variant=variant, scenario=scenario, overload_probe=probe)


StageProgress = Callable[[str, int, int], None]  # stage, done, total


@dataclass(frozen=True)
class Trial:
    point: Point
    repeats: list[JobResult]

    @property
    def length(self) -> int:
        return self.point.variant.policy.k

    @property
    def overloaded(self) -> bool:
        return is_overloaded(self.repeats)

    @property
    def is_batch(self) -> bool:
        """Its work is fixed and measured whole, so the most throughput is the earliest end."""
        workload = self.point.scenario.workload
        return not (workload.is_open or workload.warm_up or workload.sessions)

    @property
    def objective(self) -> str:
        """Where a cluster keeps up with its arrivals, they decide its throughput."""
        return SPEED if self.point.scenario.workload.is_open and not self.overloaded else THROUGHPUT

    @property
    def score(self) -> tuple[bool, float]:
        """Higher is better. Rounded, so that the first of equals wins."""
        return not self.overloaded, float(f"{np.nan_to_num(self.mean(self.objective)):.9g}")

    def values(self, metric: str) -> list[float]:
        return by_repeat([outcome.metrics for outcome in self.repeats], metric)

    def mean(self, metric: str) -> float:
        return float(np.mean(self.values(metric)))

    def gain_over(self, other: "Trial", metric: str) -> Change:
        return paired_change(other.values(metric), self.values(metric))


def best_of(trials: Sequence[Trial]) -> Trial:
    return max(trials, key=lambda trial: trial.score)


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
        rows: Sequence[Sequence[PolicyVariant]],
        held_out: bool,
        engine: Preset | None = None,
    ) -> list[list[Trial]]:
        """Each load, with the variants of its row."""
        points = [
            with_variant(self.sweep.inputs, p, c, engine)
            for p, row in zip(loads, rows, strict=True)
            for c in row
        ]
        settings = self.sweep.inputs.settings.model_copy(update={"seed": self.seeds[held_out]})
        stage += f" in {ENGINE_NAMES[engine]}" if engine else ""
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
        """An exported table is no input: it has the warnings of the profile that it came from."""
        points = [
            replace(
                point,
                variant=replace(point.variant, planner_profile=None),
                scenario=replace(point.scenario, planner_profile=point.scenario.profile),
            )
            for point in (trial.point for trial in self._done)
        ]
        return list_assumptions(self.sweep.inputs, points, [trial.repeats for trial in self._done])
