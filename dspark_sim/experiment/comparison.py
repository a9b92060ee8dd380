"""Each policy's curve over the load, its frontier, and its gains along the frontier."""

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
from dspark_sim.metrics.intervals import Floats
from dspark_sim.metrics.service import Slo
from dspark_sim.metrics.summary import SPEED, THROUGHPUT, Metrics, by_repeat, over_repeats
from dspark_sim.policies.fixed import Fixed, NoSpeculation

HELD_BACK_SHARE = 0.1
MAX_FAILED_SHARE = 0.02  # of sessions, for their mean time to stand


@dataclass(frozen=True, eq=False)
class Curve:
    variant: PolicyVariant
    rows: pd.DataFrame  # of the summary, by rising load
    gains: list[Gain]
    by_repeat: dict[str, Floats]  # throughput and speed, each [rows, repeats]

    @property
    def sees_outcomes(self) -> bool:
        return self.variant.policy.sees_outcomes

    @property
    def is_fixed(self) -> bool:
        return isinstance(self.variant.policy, Fixed | NoSpeculation)

    @property
    def frontier_rows(self) -> pd.DataFrame:
        return self.rows[self.rows["on_frontier"]]


@dataclass(frozen=True)
class Panel:
    """Curves that can be compared: they differ only in the policy."""

    values: Values
    curves: list[Curve]
    baseline: Curve
    load_axis: str
    highlight: Curve | None = None  # featured by the user's choice

    @property
    def title(self) -> str:
        return describe(self.values)

    @property
    def fixed(self) -> list[Curve]:
        return [curve for curve in self.curves if curve.is_fixed]

    @property
    def has_best_fixed(self) -> bool:
        """Whether there are fixed lengths to choose among, and a policy to hold against them."""
        return 1 < len(self.fixed) < len(self.curves)

    @property
    def deciding_metric(self) -> str:
        """What tells policies apart at equal load. In an open loop the traffic sets throughput."""
        return THROUGHPUT if self.baseline.rows["rate"].isna().all() else SPEED

    @cached_property
    def featured(self) -> Curve | None:
        """The curve that the answer is about: the best of the user's own policies, or else the
        best `dspark`, or else the best of all. An oracle is never a candidate."""
        if self.highlight:
            return self.highlight
        others = [
            curve for curve in self.curves if curve is not self.baseline and not curve.sees_outcomes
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


def mostly_rejected(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Where the speed is that of a lucky few, and most of the throughput reaches nobody."""
    return rows["rejected"] > rows["completed"]


def many_sessions_failed(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Where sessions' times are those of the survivors, which are the short ones."""
    if "sessions" not in rows:
        return pd.Series(False, index=rows.index)
    return rows["failed_sessions"] > MAX_FAILED_SHARE * measured_count(rows)


def is_steady(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Where the policy serves the load. No other point is on a frontier."""
    return ~(rows["overloaded"] | mostly_rejected(rows))


def too_few_requests(rows: pd.DataFrame) -> "pd.Series[bool]":
    """Where the run was too short to show its concurrency."""
    return measured_count(rows) < 2 * rows["concurrency"]


def measured_count(rows: pd.DataFrame) -> "pd.Series[float]":
    """Of what the load counts."""
    if "sessions" in rows:
        return rows["sessions"] + rows["failed_sessions"]
    return rows["completed"] + rows["rejected"]


def compare(sweep: Sweep, outcomes: list[list[JobResult]]) -> tuple[pd.DataFrame, list[Panel]]:
    """The summary, a row for each of the sweep's points, and its rows grouped into panels."""
    summary = pd.DataFrame(map(partial(_summary_row, sweep), sweep.points, outcomes))
    groups: dict[str, dict[PolicyVariant, list[int]]] = {}
    for row, point in enumerate(sweep.points):
        groups.setdefault(repr(point.panel), {}).setdefault(point.variant, []).append(row)

    on_frontier = np.zeros(len(summary), dtype=np.bool_)
    speed, throughput = summary[["user_tok_s", "output_tok_s_per_gpu"]].to_numpy().T
    eligible = is_steady(summary).to_numpy()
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
    return over_repeats([_reported(settings, outcome) for outcome in repeats])


def repeats_table(sweep: Sweep, outcomes: list[list[JobResult]]) -> pd.DataFrame:
    rows = []
    for point, repeats in zip(sweep.points, outcomes, strict=True):
        cells = sweep.cells(point)
        for number, outcome in enumerate(repeats):
            metrics = _reported(sweep.inputs.settings, outcome)
            (speed,) = by_repeat([metrics], SPEED)
            rows.append({**cells, "repeat": number, **metrics, SPEED: speed})
    return pd.DataFrame(rows)


def class_rows(settings: Experiment, cells: Values, repeats: list[JobResult]) -> list[Values]:
    rows = []
    for number, kind in enumerate(settings.workload.classes or ()):
        metrics = over_repeats([outcome.class_metrics[number] for outcome in repeats])
        if settings.slos[number] is None:
            metrics |= {name: np.nan for name in metrics if name.startswith(("slo", "goodput"))}
        rows.append(cells | {"class": kind.name} | metrics)
    return rows


def percent(fraction: float, ci95: float = math.nan) -> str:
    """A signed percentage, with a decimal where it is small."""
    digits = 1 if abs(fraction) < 0.0995 else 0
    text = f"{fraction:+z.{digits}%}".replace("-", "−")
    return text if math.isnan(ci95) else f"{text} (±{ci95 * 100:.1f})"


def slo_goal(slos: Sequence[Slo | None]) -> str:
    if len(slos) == 1 and slos[0]:
        return f"{slos[0].attainment * 100:g}% of requests meet the SLO"
    return "every class meets its SLO"


def _reported(settings: Experiment, outcome: JobResult) -> Metrics:
    """With the optional metrics that the settings make matter."""
    engine, sessions = settings.engine, settings.workload.sessions
    has_tiers = any(engine.host_kv_tokens) or (
        sessions and (any(engine.prefix_cache) or engine.caches_by_default)
    )
    wanted = {
        "queue_full": engine.max_queue,
        "timed_out": settings.workload.timeout_s,
        "cached_fraction": any(engine.prefix_cache)
        or any(engine.prefix_hit_rate)
        or bool(engine.caches_by_default and (sessions or settings.workload.arrivals)),
        **dict.fromkeys(
            ("gpu_hit_fraction", "host_hit_fraction", "recomputed_fraction"), has_tiers
        ),
    }
    return outcome.metrics | {k: v for k, v in outcome.optional_metrics.items() if wanted[k]}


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
    curves = {}
    for variant, rows in group.items():
        by_load = summary.iloc[rows].sort_values(sweep.load_axis, kind="stable")
        repeats = [[outcome.metrics for outcome in outcomes[row]] for row in by_load.index]
        curves[variant] = Curve(
            variant,
            by_load,
            [gain_at(sla, frontier(rows), baseline) for sla in slas],
            {m: np.array([by_repeat(own, m) for own in repeats]) for m in (THROUGHPUT, SPEED)},
        )
    values = sweep.points[group[sweep.baseline][0]].panel
    return Panel(values, list(curves.values()), curves[sweep.baseline], sweep.load_axis)
