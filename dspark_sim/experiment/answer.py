"""What a comparison says, in sentences."""

import math
from collections.abc import Sequence

import pandas as pd

from dspark_sim.experiment.comparison import Curve, Panel, held_back
from dspark_sim.metrics.frontier import Gain
from dspark_sim.metrics.service import Slo


def answer(
    panels: list[Panel], load_axis: str, slos: Sequence[Slo | None], attained: "pd.Series[bool]"
) -> list[str]:
    """`attained` tells, for each row of the summary, whether every class reaches its share."""
    return [
        f"With {panel.title}: {sentence}" if panel.title else sentence
        for panel in panels
        for sentence in ([_within_slo(panel, load_axis, slos, attained)] if any(slos) else [])
        + _sentences(panel, load_axis)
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


def _sentences(panel: Panel, load_axis: str) -> list[str]:
    if not any(curve.rows["completed"].any() for curve in panel.curves):
        return ["No request completed: all were rejected."]
    featured = panel.featured
    if featured is None:
        return [_best_point(panel.baseline, load_axis)]
    sentences = [_at_sla(panel, featured, index) for index in range(len(featured.gains))]
    return [text for text in sentences if text] or [_at_equal_load(panel, featured, load_axis)]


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
    sentence = f"{names} gives {', and '.join(clauses)}."
    return sentence + _best_of_the_rest(panel, featured, index)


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
        if not any(
            slo and slo.ttft_ms for slo in slos
        ):  # then nothing else notices a queue at the client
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
