"""Each policy's curve over the load, its frontier, and its gains, in numbers and in words."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from functools import cached_property, partial

import numpy as np
import pandas as pd

from dspark_sim.experiment.grid import Values, describe
from dspark_sim.experiment.jobs import JobResult
from dspark_sim.experiment.policies import PolicyVariant
from dspark_sim.experiment.settings import Experiment
from dspark_sim.experiment.sweep import Point, Sweep
from dspark_sim.metrics.frontier import Frontier, Gain, default_slas, gain_at, undominated
from dspark_sim.metrics.service import Slo, limits_ttft
from dspark_sim.metrics.summary import Metrics, over_repeats

HELD_BACK_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Curve:
    variant: PolicyVariant
    rows: pd.DataFrame  # of the summary, by rising load
    gains: list[Gain]

    @property
    def is_bound(self) -> bool:
        return self.variant.policy.is_bound

    @property
    def frontier_rows(self) -> pd.DataFrame:
        return self.rows[self.rows["on_frontier"]]


@dataclass(frozen=True)
class Panel:
    """Curves that can be compared: they differ only in the policy."""

    values: Values
    curves: list[Curve]
    baseline: Curve

    @property
    def title(self) -> str:
        return describe(self.values)

    @cached_property
    def featured(self) -> Curve | None:
        """The curve that the answer is about: the best of the user's own policies, or else the
        best `dspark`, or else the best of all. A bound is never a candidate."""
        others = [
            curve for curve in self.curves if curve is not self.baseline and not curve.is_bound
        ]
        top = max((curve.variant.policy.prominence for curve in others), default=0)
        candidates = [curve for curve in others if curve.variant.policy.prominence == top]
        if not candidates:
            return None
        gains = np.array([[(g.throughput_gain, g.speed_gain) for g in c.gains] for c in candidates])
        gains = gains.reshape(len(candidates), -1)
        # A missing gain is no bad gain, so rank on those that all have, if there are any.
        shared = ~np.isnan(gains).any(axis=0)
        scores = gains[:, shared] if shared.any() else np.nan_to_num(gains, nan=-1.0)
        return candidates[int(np.argmax(scores.sum(axis=1)))]


def held_back(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Where a concurrency cap made arrivals wait at the client for a notable part of the TTFT."""
    return rows["mean_client_wait_ms"] > HELD_BACK_SHARE * rows["mean_ttft_ms"]


def too_few_requests(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Where the run was too short to show its concurrency."""
    return rows["completed"] + rows["rejected"] < 2 * rows["concurrency"]


def compare(sweep: Sweep, outcomes: list[list[JobResult]]) -> tuple[pd.DataFrame, list[Panel]]:
    """The summary, a row for each of the sweep's points, and its rows grouped into panels."""
    summary = pd.DataFrame(map(partial(_summary_row, sweep), sweep.points, outcomes))
    groups: dict[str, dict[PolicyVariant, list[int]]] = {}
    for row, point in enumerate(sweep.points):
        groups.setdefault(repr(point.panel), {}).setdefault(point.variant, []).append(row)

    on_frontier = np.zeros(len(summary), dtype=np.bool_)
    speed, throughput = summary[["user_tok_s", "output_tok_s_per_gpu"]].to_numpy().T
    eligible = ~summary["overloaded"].to_numpy()
    for rows in (rows for group in groups.values() for rows in group.values()):
        on_frontier[rows] = undominated(speed[rows], throughput[rows], eligible[rows])
    summary["on_frontier"] = on_frontier
    return summary, [_panel(sweep, outcomes, summary, group) for group in groups.values()]


def gains_table(sweep: Sweep, panels: list[Panel]) -> pd.DataFrame:
    rows = [
        {"policy": curve.variant.name, **panel.values, **asdict(gain)}
        | curve.variant.cells(sweep.policy_columns)
        for panel in panels
        for curve in panel.curves
        for gain in curve.gains
    ]
    settings = [*panels[0].values, *sweep.policy_columns]
    return pd.DataFrame(rows, columns=["policy", *settings, *(f.name for f in fields(Gain))])


def is_overloaded(repeats: list[JobResult]) -> bool:
    return bool(np.mean([outcome.overload_score for outcome in repeats]) > 1)


def mean_metrics(settings: Experiment, repeats: list[JobResult]) -> Metrics:
    """With the optional ones that the settings make matter."""
    engine = settings.engine
    wanted = {
        "queue_full": engine.max_queue,
        "timed_out": settings.workload.timeout_s,
        "cached_fraction": any(engine.prefix_cache) or any(engine.prefix_hit_rate),
    }
    return over_repeats(
        [o.metrics | {k: v for k, v in o.optional_metrics.items() if wanted[k]} for o in repeats]
    )


def class_rows(settings: Experiment, cells: Values, repeats: list[JobResult]) -> list[Values]:
    rows = []
    for number, kind in enumerate(settings.workload.classes or ()):
        metrics = over_repeats([outcome.class_metrics[number] for outcome in repeats])
        if settings.slos[number] is None:
            metrics |= {name: np.nan for name in metrics if name.startswith(("slo", "goodput"))}
        rows.append(cells | {"class": kind.name} | metrics)
    return rows


def answer(
    panels: list[Panel], load_axis: str, slos: Sequence[Slo | None], attained: "pd.Series[bool]"
) -> list[str]:
    """`attained` tells, for each row of the summary, whether every class reaches its share."""
    return [
        f"With {panel.title}: {line}" if panel.title else line
        for panel in panels
        for line in ([_within_slo(panel, load_axis, slos, attained)] if any(slos) else [])
        + _about_gains(panel, load_axis)
    ]


def percent(fraction: float, ci95: float = math.nan) -> str:
    """A signed percentage, with a decimal where it is small."""
    digits = 1 if abs(fraction) < 0.0995 else 0
    text = f"{fraction:+z.{digits}%}".replace("-", "−")
    return text if math.isnan(ci95) else f"{text} (±{ci95 * 100:.1f})"


def slo_goal(slos: Sequence[Slo | None]) -> str:
    if len(slos) == 1 and slos[0]:
        return f"{slos[0].attainment * 100:g}% of requests meet the SLO"
    return "every class meets its SLO"


def _summary_row(sweep: Sweep, point: Point, repeats: list[JobResult]) -> Values:
    metrics = mean_metrics(sweep.inputs.settings, repeats)
    return sweep.cells(point) | metrics | {"overloaded": is_overloaded(repeats)}


def _panel(
    sweep: Sweep,
    outcomes: list[list[JobResult]],
    summary: pd.DataFrame,
    group: dict[PolicyVariant, list[int]],
) -> Panel:
    on_frontier = summary["on_frontier"].to_numpy()

    def frontier(rows: list[int]) -> Frontier:
        kept = [outcomes[row] for row in rows if on_frontier[row]]
        tpot_ms, throughput = (
            np.reshape(
                [[outcome.metrics[name] for outcome in repeats] for repeats in kept],
                (len(kept), sweep.inputs.settings.repeats),
            )
            for name in ("mean_tpot_ms", "output_tok_s_per_gpu")
        )
        return Frontier(tpot_ms, throughput)

    baseline = frontier(group[sweep.baseline])
    slas = sweep.inputs.settings.sla or default_slas(baseline)
    curves = {
        variant: Curve(
            variant,
            summary.iloc[rows].sort_values(sweep.load_axis),
            [gain_at(sla, frontier(rows), baseline) for sla in slas],
        )
        for variant, rows in group.items()
    }
    values = sweep.points[group[sweep.baseline][0]].panel
    return Panel(values, list(curves.values()), curves[sweep.baseline])


def _about_gains(panel: Panel, load_axis: str) -> list[str]:
    if not any(curve.rows["completed"].any() for curve in panel.curves):
        return ["No request completed: all were rejected."]
    featured = panel.featured
    if featured is None:
        return [_best_point(panel.baseline, load_axis)]
    lines = [_at_sla(panel, featured, index) for index in range(len(featured.gains))]
    return [text for text in lines if text] or [_at_equal_load(panel, featured, load_axis)]


def _at_sla(panel: Panel, featured: Curve, index: int) -> str:
    gain: Gain = featured.gains[index]
    clauses = []
    if not math.isnan(gain.throughput_gain):
        change = percent(gain.throughput_gain, gain.throughput_gain_ci95)
        clauses.append(f"{change} throughput at {gain.sla:g} tok/s/user")
    if not math.isnan(gain.speed_gain):
        change = percent(gain.speed_gain, gain.speed_gain_ci95)
        where = f"{gain.baseline_tok_s_per_gpu:,.0f} tok/s/GPU"
        origin = "" if clauses else f", where the baseline gives {gain.sla:g} tok/s/user"
        clauses.append(f"{change} speed per user at {where}{origin}")
    if not clauses:
        return ""
    names = f"Against {panel.baseline.variant.label}, {featured.variant.label}"
    line = f"{names} gives {', and '.join(clauses)}."
    return line + _best_of_the_rest(panel, featured, index)


def _best_of_the_rest(panel: Panel, featured: Curve, index: int) -> str:
    """By whichever gain can be read for more of the policies."""
    others = [c for c in panel.curves if c is not panel.baseline and not c.is_bound]
    rest = {c.variant.label: c.gains[index] for c in others}
    by_throughput = _readable({label: gain.throughput_gain for label, gain in rest.items()})
    by_speed = _readable({label: gain.speed_gain for label, gain in rest.items()})
    unit, gains = "throughput", by_throughput
    if len(by_speed) > len(by_throughput):
        unit, gains = "speed", by_speed
    gains.pop(featured.variant.label, None)
    best = max(gains, key=gains.__getitem__, default=None)
    if best is None or gains[best] <= 0:
        return ""
    return f" Of the others that reach this point, {best} is best: {percent(gains[best])} {unit}."


def _readable(gains: dict[str, float]) -> dict[str, float]:
    return {label: gain for label, gain in gains.items() if not math.isnan(gain)}


def _within_slo(
    panel: Panel, load_axis: str, slos: Sequence[Slo | None], attained: "pd.Series[bool]"
) -> str:
    highest = []
    for curve in panel.curves:
        rows = curve.rows
        met = attained[rows.index] & ~rows["overloaded"]
        if not limits_ttft(slos):  # then nothing else notices a queue at the client
            met &= ~held_back(rows)
        load = f"{rows[load_axis][met].max():g}" if met.any() else "none"
        highest.append(f"{load} for {curve.variant.label}{' (a bound)' * curve.is_bound}")
    return f"The highest {load_axis} tried at which {slo_goal(slos)}: {', '.join(highest)}."


def _at_equal_load(panel: Panel, featured: Curve, load_axis: str) -> str:
    ours, theirs = (curve.rows.set_index(load_axis) for curve in (featured, panel.baseline))
    label, baseline = featured.variant.label, panel.baseline.variant.label
    metrics = ["output_tok_s", "user_tok_s"]
    change = (ours[metrics] / theirs[metrics] - 1)[~(ours["overloaded"] | theirs["overloaded"])]
    change = change.dropna()
    opening = f"The frontiers of {label} and {baseline} do not overlap where gains are read."
    if change.empty:
        return f"{label} and {baseline} share no load with a speed per user and no overload."
    throughput, speed = change.iloc[-1]
    return (
        f"{opening} At {load_axis} {change.index[-1]:g}, {label} gives {percent(throughput)} "
        f"throughput and {percent(speed)} speed per user."
    )


def _best_point(curve: Curve, load_axis: str) -> str:
    rows = curve.frontier_rows.sort_values("output_tok_s_per_gpu")
    if rows.empty:
        return f"{curve.variant.label} has no point on a frontier."
    best = rows.iloc[-1]
    return (
        f"{curve.variant.label} reaches {best['output_tok_s_per_gpu']:,.0f} tok/s/GPU at "
        f"{best['user_tok_s']:,.0f} tok/s/user ({load_axis} {best[load_axis]:g})."
    )
