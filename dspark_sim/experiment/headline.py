"""The answer of a sweep, in sentences."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from dspark_sim.experiment.comparison import (
    Curve,
    Panel,
    held_back,
    many_sessions_failed,
    percent,
    slo_goal,
)
from dspark_sim.experiment.differences import GAIN_COLUMNS, differences
from dspark_sim.experiment.ranking import listed
from dspark_sim.metrics.frontier import Gain
from dspark_sim.metrics.service import Slo, limits_ttft
from dspark_sim.metrics.summary import METRIC_NAMES

_LEVEL = 0.005  # a smaller gain or loss is not called one


def answer(
    panels: list[Panel], load_axis: str, slos: Sequence[Slo | None], attained: "pd.Series[bool]"
) -> list[str]:
    """`attained` tells, for each row of the summary, whether every class reaches its share."""
    return [
        f"With {panel.title}: {line}" if panel.title else line
        for panel in panels
        for line in _about_panel(panel, load_axis, slos, attained)
    ]


def _about_panel(
    panel: Panel, load_axis: str, slos: Sequence[Slo | None], attained: "pd.Series[bool]"
) -> list[str]:
    completed = pd.concat(curve.rows["completed"] for curve in panel.curves)  # NaN if it failed
    if completed.isna().all():
        return ["Every point failed, so there is no result."]
    lines = [_within_slo(panel, load_axis, slos, attained)] if any(slos) else []
    if completed.any():
        return lines + _about_gains(panel, load_axis)
    failed = "some points failed, and at the others " * bool(completed.isna().any())
    return [*lines, f"No request completed: {failed}all were rejected."]


def _about_gains(panel: Panel, load_axis: str) -> list[str]:
    featured = panel.featured
    if featured is None:
        return [_best_point(panel.baseline, load_axis), *_about_cache(panel, panel.baseline)]
    lines = [_at_sla(panel, featured, index) for index in range(len(featured.gains))]
    return [
        *_about_sessions(panel, featured),
        *_about_cache(panel, featured),
        *filter(None, lines),
        _at_equal_load(panel, featured),
        *_about_drafters(panel, featured),
        *_about_scheduling(panel, featured),
    ]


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
    others = [c for c in panel.curves if c is not panel.baseline and not c.sees_outcomes]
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
        highest.append(
            f"{load} for {curve.variant.label}{' (which sees outcomes)' * curve.sees_outcomes}"
        )
    return f"The highest {load_axis} tried at which {slo_goal(slos)}: {', '.join(highest)}."


def _best_point(curve: Curve, load_axis: str) -> str:
    rows = curve.frontier_rows.sort_values("output_tok_s_per_gpu")
    if rows.empty:
        return f"{curve.variant.label} has no point on a frontier."
    best = rows.iloc[-1]
    return (
        f"{curve.variant.label} reaches {best['output_tok_s_per_gpu']:,.0f} tok/s/GPU at "
        f"{best['user_tok_s']:,.0f} tok/s/user ({load_axis} {best[load_axis]:g})."
    )


def _at_equal_load(panel: Panel, featured: Curve) -> str:
    label, baseline = featured.variant.label, panel.baseline.variant.label
    gains = _comparable(panel, featured, [panel.baseline])
    if gains.empty:
        return f"{label} and {baseline} share no load with a speed per user and no overload."
    text = f"At equal load, {label} gives {_span(gains['speed_gain'])} speed per user"
    text += f" and {_span(gains['throughput_gain'])} throughput over {baseline}."
    if behind := _loads(panel, featured, gains[_sides(panel, gains) < 0]):
        text += f" It is behind at {behind}."
    return text


def _about_sessions(panel: Panel, featured: Curve) -> Iterator[str]:
    """Pauses take as long under any policy, so a session gains far less than a call's speed."""
    if "mean_session_s" not in featured.rows:
        return
    ours, theirs = (
        rows[~(rows["overloaded"] | many_sessions_failed(rows))].set_index(panel.load_axis)
        for rows in (featured.rows, panel.baseline.rows)
    )
    if len(changes := (ours["mean_session_s"] / theirs["mean_session_s"] - 1).dropna()):
        yield (
            f"At equal load, {featured.variant.label} changes the time to complete a session by "
            f"{_span(changes)} against {panel.baseline.variant.label}."
        )


def _about_cache(panel: Panel, curve: Curve) -> Iterator[str]:
    """At the highest load, where the most is evicted."""
    if "recomputed_fraction" not in curve.rows:
        return
    rows = curve.rows.dropna(subset="recomputed_fraction").sort_values(panel.load_axis)
    for row in rows.tail(1).to_dict("records"):
        on_host = f" and {row['host_hit_fraction']:.0%} on the host" * (
            row["host_hit_fraction"] > 0
        )
        yield (
            f"At {panel.load_axis} {row[panel.load_axis]:g} under {curve.variant.label}, "
            f"{row['gpu_hit_fraction']:.0%} of prompt tokens are hit on the GPU{on_host}, and "
            f"{row['recomputed_fraction']:.0%} are recomputed."
        )


def _about_drafters(panel: Panel, featured: Curve) -> Iterator[str]:
    """One trace gives two drafters the same acceptance, so the cheaper wins whatever the policy."""
    ours, theirs = featured.variant, panel.baseline.variant
    is_shared = ours.trace is theirs.trace and ours.policy.drafter is not None
    if not is_shared or _drafts_alike(featured, panel.baseline):
        return
    text = (
        f"Those gains are not the policy's alone: {theirs.label} replays the same trace, but pays "
        f"for another drafter{' or profile' * (ours.profile is not theirs.profile)}."
    )
    for twin in panel.fixed if panel.baseline.is_fixed else ():
        if twin.variant.policy.k == theirs.policy.k and _drafts_alike(featured, twin):
            gains = _comparable(panel, twin, [panel.baseline])["speed_gain"]
            if len(gains):
                text += f" Changing only the drafter gives {_span(gains)} speed per user."
            break
    yield text


def _about_scheduling(panel: Panel, featured: Curve) -> Iterator[str]:
    """What the policy adds to its drafter is its gain over fixed lengths with that drafter."""
    label, fixed = featured.variant.label, panel.fixed
    if featured.is_fixed or not fixed:
        return
    same = [curve for curve in fixed if _drafts_alike(featured, curve)]
    if fixed != [panel.baseline] and (standing := _standing(panel, featured, fixed)):
        text = f"Against the best fixed length at each load, {label} {standing}."
        gains = _comparable(panel, featured, fixed)
        unlike = gains[~gains["reference"].isin([curve.variant.label for curve in same])]
        if len(unlike):
            where, names = _loads(panel, featured, unlike), listed(list(unlike["reference"]))
            text += f" At {where} the best has another drafter or trace ({names})."
        yield text
    if not any(curve.variant.policy.drafter for curve in same):
        yield (
            f"No fixed length here has the drafter and trace of {label}. Add some to see what "
            "scheduling itself adds."
        )


def _drafts_alike(one: Curve, other: Curve) -> bool:
    """Not drafting at all is length 0 of any drafter."""
    ours, theirs = one.variant, other.variant
    return theirs.policy.drafter is None or (
        theirs.policy.drafter == ours.policy.drafter
        and theirs.trace is ours.trace
        and theirs.profile is ours.profile
    )


def _comparable(panel: Panel, curve: Curve, rivals: Sequence[Curve]) -> pd.DataFrame:
    gains = differences(panel, curve, rivals).dropna(subset=list(GAIN_COLUMNS.values()))
    return gains[~(gains["overloaded"] | gains["reference_overloaded"])]


def _sides(panel: Panel, gains: pd.DataFrame) -> "pd.Series[float]":
    """1 where it is ahead by more than the interval, -1 where it is so far behind, and else 0."""
    column = GAIN_COLUMNS[panel.deciding_metric]
    is_clear = gains[column].abs() > gains[f"{column}_ci95"].fillna(0).clip(lower=_LEVEL)
    return gains[column].map(np.sign) * is_clear


def _standing(panel: Panel, curve: Curve, rivals: Sequence[Curve]) -> str:
    """As "is ahead at concurrency 64 (+9% throughput), behind at 1 to 4 (...), and level ..."."""
    gains, metric = _comparable(panel, curve, rivals), panel.deciding_metric
    sides, clauses = _sides(panel, gains), []
    for side, word in ((1, "ahead"), (-1, "behind")):
        if len(own := gains[sides == side]):
            size = f"{_span(own[GAIN_COLUMNS[metric]])} {METRIC_NAMES[metric]}"
            clauses.append(f"{word} at {_loads(panel, curve, own)} ({size})")
    every = differences(panel, curve, rivals)
    ours, theirs = every["overloaded"], every["reference_overloaded"]
    for alone, words in ((ours & ~theirs, "being overloaded"), (theirs & ~ours, "keeping up")):
        if alone.any():
            clauses.append(f"alone in {words} at {_loads(panel, curve, every[alone])}")
    if (sides == 0).any():
        clauses.append("within noise elsewhere" if clauses else "within noise of it")
    if len(clauses) > 1:
        clauses[-1] = f"and {clauses[-1]}"
    return f"is {', '.join(clauses)}" if clauses else ""


def _loads(panel: Panel, curve: Curve, chosen: pd.DataFrame) -> str:
    """Those of the chosen rows, with neighbours in the sweep joined into ranges."""
    loads, spans = curve.rows[panel.load_axis], []
    for is_chosen, rows in groupby(loads.index, lambda row: row in chosen.index):
        if is_chosen:
            own = loads[list(rows)]
            spans.append(" to ".join(dict.fromkeys([f"{own.min():g}", f"{own.max():g}"])))
    return f"{panel.load_axis} {', '.join(spans)}" if spans else ""


def _span(gains: "pd.Series[float]") -> str:
    return " to ".join(
        dict.fromkeys(
            map(percent, sorted([gains.min(), gains.max()], key=None if gains.max() > 0 else abs))
        )
    )
