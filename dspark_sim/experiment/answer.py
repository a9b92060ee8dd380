"""What a comparison says, in sentences."""

import math

from dspark_sim.experiment.comparison import Curve, Panel
from dspark_sim.metrics.frontier import Gain


def answer(panels: list[Panel], load_axis: str) -> list[str]:
    return [
        f"With {panel.title}: {sentence}" if panel.title else sentence
        for panel in panels
        for sentence in _sentences(panel, load_axis)
    ]


def percent(fraction: float, ci95: float = math.nan) -> str:
    """A signed percentage, with a decimal where it is small."""
    digits = 1 if abs(fraction) < 0.0995 else 0
    text = f"{fraction:+.{digits}%}".replace("-", "−")
    return text if math.isnan(ci95) else f"{text} (±{ci95 * 100:.1f})"


def _sentences(panel: Panel, load_axis: str) -> list[str]:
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
        clauses.append(f"{change} speed per user at {gain.baseline_tok_s_per_gpu:,.0f} tok/s/GPU")
    if not clauses:
        return ""
    names = f"Against {panel.baseline.contender.label}, {featured.contender.label}"
    sentence = f"{names} gives {', and '.join(clauses)}."
    rivals = [
        (curve.gains[index].throughput_gain, curve.contender.label)
        for curve in panel.curves
        if curve not in (panel.baseline, featured) and curve.gains[index].throughput_gain > 0
    ]
    if rivals:
        best_gain, best_label = max(rivals)
        sentence += f" The best of the rest, {best_label}, gives {percent(best_gain)} throughput."
    return sentence


def _at_equal_load(panel: Panel, featured: Curve, load_axis: str) -> str:
    ours, theirs = (curve.rows.set_index(load_axis) for curve in (featured, panel.baseline))
    label, baseline = featured.contender.label, panel.baseline.contender.label
    metrics = ["output_tok_s", "user_tok_s"]
    change = (ours[metrics] / theirs[metrics] - 1)[~(ours["overloaded"] | theirs["overloaded"])]
    change = change.dropna()
    opening = f"The frontiers of {label} and {baseline} do not overlap where gains are read."
    if change.empty:
        return opening
    throughput, speed = change.iloc[-1]
    return (
        f"{opening} At {load_axis} {change.index[-1]:g}, {label} gives {percent(throughput)} "
        f"throughput and {percent(speed)} speed per user."
    )


def _best_point(curve: Curve, load_axis: str) -> str:
    rows = curve.rows[curve.rows["on_frontier"]].sort_values("output_tok_s_per_gpu")
    if rows.empty:
        return f"{curve.contender.label} has no point on a frontier."
    best = rows.iloc[-1]
    return (
        f"{curve.contender.label} reaches {best['output_tok_s_per_gpu']:,.0f} tok/s/GPU at "
        f"{best['user_tok_s']:,.0f} tok/s/user ({load_axis} {best[load_axis]:g})."
    )
