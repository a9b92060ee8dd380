"""Why policies differ at one load: the steps of its first repeat, simulated again in detail."""

from dataclasses import dataclass

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.experiment.comparison import Curve, Panel, is_steady
from dspark_sim.experiment.differences import GAIN_COLUMNS, best_at_each_load, differences
from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.jobs import Job, JobResult
from dspark_sim.experiment.sweep import Sweep
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.statistics import StepStatistics

_MAX_POLICIES = 8


@dataclass(frozen=True)
class Explanation:
    panel: Panel
    load: float
    steps: dict[Curve, StepStatistics]  # in the experiment's order
    leading: list[Curve]  # the few of them that a crowded figure shows
    profile: Profile  # of the first of those


def check_load(sweep: Sweep, load: float) -> None:
    loads = sorted({f"{point.load[sweep.load_axis]:g}" for point in sweep.points}, key=float)
    if not isinstance(load, int | float | np.number) or f"{load:g}" not in loads:
        shown = f"{load:g}" if isinstance(load, float) else repr(load)
        raise InputError(
            f"explain: {shown} is not a {sweep.load_axis} of this experiment. "
            f"Choose from: {', '.join(loads)}."
        )


def explain(
    sweep: Sweep, panels: list[Panel], load: float | None, runner: Runner
) -> Explanation | None:
    """At that load or, by default, where the featured policy gains most. None if nothing ran."""
    places = [
        (score, panel, place)
        for panel in panels
        for place, score in enumerate(_scores(panel))
        if load is None or f"{_load_at(panel, place):g}" == f"{load:g}"
    ]
    _, panel, place = max(places, key=lambda each: each[0])
    leading = _leading(panel, place)
    wanted = list(dict.fromkeys([*leading, *panel.curves]))[:_MAX_POLICIES]
    scenarios = {
        curve: sweep.points[curve.rows.index[place]].scenario
        for curve in panel.curves
        if curve in wanted and curve.rows["completed"].iloc[place] > 0
    }
    settings = sweep.inputs.settings
    jobs = [
        Job(scenario, None, settings.seed, 0, settings.slos, step_statistics=True)
        for scenario in scenarios.values()
    ]
    steps = {
        curve: result.step_statistics
        for curve, result in zip(scenarios, runner.run_unstored(jobs), strict=True)
        if isinstance(result, JobResult)
        and result.step_statistics
        and result.step_statistics.steps_by_tokens.any()
    }
    if not steps:
        return None
    leading = [curve for curve in leading if curve in steps] or list(steps)[:1]
    return Explanation(panel, _load_at(panel, place), steps, leading, scenarios[leading[0]].profile)


def _load_at(panel: Panel, place: int) -> float:
    return float(panel.baseline.rows[panel.load_axis].iloc[place])


def _scores(panel: Panel) -> list[tuple[bool, float, int]]:
    """By load: whether it is served, the featured policy's gain there, and how high it is."""
    curve = panel.featured or panel.baseline
    rivals = [panel.baseline] if curve.is_fixed or not panel.fixed else panel.fixed
    gains = differences(panel, curve, rivals)[GAIN_COLUMNS[panel.deciding_metric]].fillna(-1)
    is_served = is_steady(curve.rows) & (curve.rows["completed"] > 0)
    return list(zip(is_served, gains, range(len(gains)), strict=True))


def _leading(panel: Panel, place: int) -> list[Curve]:
    """The featured policy, the baseline, and the best and the longest fixed lengths."""
    curves = [panel.featured or panel.baseline, panel.baseline]
    if fixed := panel.fixed:
        curves.append(fixed[best_at_each_load(panel, fixed)[place]])
        curves.append(max(fixed, key=lambda curve: curve.variant.policy.k))
    return list(dict.fromkeys(curves))
