"""The figures of a plan: cost by option, attainment against GPUs, and the winner over time."""

import math
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dspark_sim.experiment.grid import describe
from dspark_sim.report.curves import MAX_PANELS, frame, load_title
from dspark_sim.report.fonts import wrapped
from dspark_sim.report.style import (
    ACCENT,
    COLOURS,
    MUTED,
    Style,
    doubling_x_axis,
    house_style,
    line_style,
    plain_numbers,
    y_from_zero,
)
from dspark_sim.studies.planning.advice import Advice
from dspark_sim.studies.planning.answer import money, option_text
from dspark_sim.studies.planning.peaks import HOUR_S
from dspark_sim.studies.planning.planner import Verdict
from dspark_sim.studies.planning.results import PlanRun
from dspark_sim.studies.planning.trials import Trial, counted

_MAX_CLASSES = 4
MAX_BARS = 24
_CHARACTER_SHARE = 0.02  # of a panel's width, in a label
_MAX_CURVES = 6  # of a pruned plan, which draws its options together


@house_style()
def cost_figure(advice: Advice) -> Figure:
    verdicts = advice.verdicts[:MAX_BARS]
    is_priced = advice.winner.case.inputs.settings.plan.price_per_gpu_hour is not None
    figure = Figure(figsize=(7.6, 0.8 + 0.3 * len(verdicts)))
    axes, places = figure.subplots(), np.arange(len(verdicts))
    costs = np.array([own.cost for own in verdicts])
    low, high = np.transpose([own.cost_range for own in verdicts])
    edge = 1.04 * max(costs.max(), high[np.isfinite(high)].max(initial=0))
    colours = [ACCENT, *(COLOURS[0 if v.case.variant.policy.k else -1] for v in verdicts[1:])]
    axes.barh(places, costs, 0.62, color=colours, alpha=0.8, zorder=2)
    spans = [costs - low, np.minimum(high, edge) - costs]
    axes.errorbar(costs, places, xerr=spans, fmt="none", ecolor="black", lw=0.9, capsize=2.5)
    unbounded = places[np.isinf(high)]
    axes.plot([edge] * len(unbounded), unbounded, ">", color="black", markersize=6)
    for place, own in enumerate(verdicts):
        assert own.chosen is not None
        text = counted(own.chosen.gpus, "GPU") + (f", {money(own.cost)}" if is_priced else "")
        where = ("axes fraction", "data")
        axes.annotate(text, (1.01, place), xycoords=where, va="center", fontsize=8.5)
    axes.set_yticks(places, [wrapped(option_text(own)) for own in verdicts])
    axes.set(xlabel="Cost per hour" if is_priced else "GPUs", xlim=(0, edge * 1.02))
    axes.set_ylim(len(verdicts) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.grid(axis="y", visible=False)
    return figure


@house_style()
def time_figure(advice: Advice) -> Figure:
    """Of the class that fares worst in its worst window."""
    trial = advice.winner.chosen
    assert trial is not None
    worst = trial.worst_window
    starts_s, ends_s, requests, met = np.transpose(trial.windows(worst.number))
    unit, unit_s = ("hours", HOUR_S) if ends_s[-1] > 3 * HOUR_S else ("minutes", 60)
    figure = Figure(figsize=(7.6, 5.2 if advice.hours else 3.8))
    rates, shares, *fleets = figure.subplots(3 if advice.hours else 2, sharex=True)

    # Windows in which nothing came are left out, so they are drawn as gaps.
    edges_s = np.unique([*starts_s, *ends_s]) if ends_s[-1] > starts_s[0] else np.array([0, 1.0])
    places = np.searchsorted(edges_s, starts_s)
    rate, share = np.zeros(len(edges_s) - 1), np.full(len(edges_s) - 1, math.nan)
    rate[places], share[places] = requests / np.diff(edges_s)[places], met / requests
    rates.stairs(rate, edges_s / unit_s, fill=True, color=COLOURS[0], alpha=0.7, zorder=2)
    rates.set_ylabel("Requests a second")
    y_from_zero(rates)
    shares.stairs(share, edges_s / unit_s, baseline=None, color=ACCENT, linewidth=1.5, zorder=3)
    shares.axhline(worst.target, color=MUTED, linewidth=0.8)
    shares.set(ylabel="Meet the SLO", ylim=(-0.03, 1.05))
    shares.yaxis.set_major_formatter(PercentFormatter(1))
    if worst.fails and (window := worst.window):
        middle = (window.start_s + window.end_s) / 2 / unit_s
        shares.plot(middle, window.attainment, "o", markersize=9, fillstyle="none", color="black")
    for axes in fleets:
        edges = np.array([0, *(hour.end_s for hour in advice.hours)]) / unit_s
        axes.stairs([hour.gpus for hour in advice.hours], edges, baseline=None, lw=1.5, zorder=3)
        axes.axhline(trial.gpus, color=MUTED, linewidth=0.8)
        axes.set_ylabel("GPUs needed")
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        y_from_zero(axes)
    figure.axes[-1].set(xlabel=f"Time ({unit})", xlim=(0, edges_s[-1] / unit_s))
    figure.axes[-1].xaxis.set_major_formatter(plain_numbers())
    figure.align_ylabels()
    return figure


@house_style()
def attainment_figure(run: PlanRun) -> Figure:
    """A row for each panel, and a column for each class that has an SLO."""
    verdicts, inputs = run.verdicts, run.inputs
    load_key = verdicts[0].case.load_key
    settings, by_fleet = inputs.settings, verdicts[0].case.by_fleet
    panels: dict[str, list[Verdict]] = {}
    if settings.prunes:
        cheapest = run.advice[0].verdicts if run.advice else verdicts
        plain = run.advice[0].plain if run.advice else None
        panels[""] = cheapest[:_MAX_CURVES]
        if plain and plain not in panels[""]:
            panels[""][-1] = plain
        names = {verdict: option_text(verdict) for verdict in panels[""]}
    else:
        for verdict in verdicts:
            panels.setdefault(describe(verdict.case.panel), []).append(verdict)
        names = {verdict: verdict.case.variant.label for verdict in verdicts}
    labels = dict.fromkeys(names.values())
    styles = {label: line_style(index) | {"linewidth": 1.5} for index, label in enumerate(labels)}
    targets = [(n, slo.attainment) for n, slo in enumerate(settings.slos) if slo][:_MAX_CLASSES]

    rows, columns = min(len(panels), MAX_PANELS), len(targets)
    figure = Figure(figsize=(1.8 + 3.8 * columns, 0.6 + 3.4 * rows))
    grid = figure.subplots(rows, columns, squeeze=False)
    for row, (title, own) in zip(grid, panels.items(), strict=False):
        for axes, (number, target) in zip(row, targets, strict=True):
            axes.axhline(target, color=MUTED, linewidth=0.8)
            xs = [x for v in own for x in _draw_attainment(axes, v, number, styles[names[v]])]
            if xs and max(xs) >= 64 * min(xs):
                doubling_x_axis(axes)
            elif by_fleet:
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            kind = settings.workload.classes[number].name if settings.workload.classes else ""
            axes.set_title(wrapped(", ".join(filter(None, [title, kind]))))
            load = load_title(load_key, bool(settings.workload.sessions))
            axes.set(xlabel="GPUs" if by_fleet else load, ylim=(-0.03, 1.1))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
            _label_plans(axes, own, number)
        row[0].set_ylabel("Requests that meet the SLO")
    key = (
        "Grey line: the target. Ring: the plan. Hollow: overloaded. "
        "Bars: one-sided 95% bounds over repeats."
    )
    if (classes := sum(map(bool, settings.slos))) > len(targets):
        key += f" Only the first {len(targets)} of {classes} classes are drawn."
    if settings.prunes and settings.deployments:  # too many to name
        kept = {k: f for k, f in inputs.files.items() if f.content.provenance.kind != "estimated"}
        inputs, key = replace(inputs, files=kept), f"Profiles: estimated. {key}"
    frame(figure, inputs, styles, key, len(panels))
    return figure


def _plan_curve(verdict: Verdict) -> list[Trial]:
    """By rising x. A split is left out if one with no more GPUs does better."""
    case = verdict.case
    if not case.by_fleet:
        return sorted(case.tried, key=lambda trial: trial.candidate.load)
    fleets = [trial for trial in case.tried if trial.candidate.load == case.stated.load]
    curve: list[Trial] = []
    for trial in sorted(fleets, key=lambda trial: (trial.gpus, -trial.margins[1])):
        beaten = curve and (trial.gpus == curve[-1].gpus or trial.margins[1] < curve[-1].margins[1])
        if trial is verdict.chosen or not (beaten and trial.candidate.prefill_replicas):
            curve.append(trial)
    return curve


def _draw_attainment(axes: Axes, verdict: Verdict, number: int, style: Style) -> list[float]:
    """Returns the x values."""
    drawn = _plan_curve(verdict)
    if not drawn:
        return []
    x = np.array([verdict.case.sought(trial) for trial in drawn])
    low, mean, high = np.transpose([trial.attainment[:, number] for trial in drawn])
    behind = [not trial.keeps_up for trial in drawn]
    axes.plot(x, mean, **style)
    axes.errorbar(x, mean, [mean - low, high - mean], fmt="none", ecolor=style["color"], lw=0.7)
    hollow: Style = style | {"linestyle": "none", "markerfacecolor": "white"}
    axes.plot(x[behind], mean[behind], **hollow)
    if chosen := verdict.chosen:
        ring: Style = {"markersize": 11, "fillstyle": "none", "color": style["color"]}
        at = (verdict.case.sought(chosen), chosen.attainment[1, number])
        axes.plot(*at, "o", **ring)
    return list(x)


def _label_plans(axes: Axes, verdicts: list[Verdict], number: int) -> None:
    """Plans whose labels would touch share one. Call it once the x axis is settled."""
    plans = [
        (v.case.sought(v.chosen), v.chosen.attainment[1, number]) for v in verdicts if v.chosen
    ]
    axes.autoscale_view()
    to_share = axes.transScale + axes.transLimits
    groups: list[list[tuple[float, float]]] = []

    def label(group: list[tuple[float, float]]) -> str:
        return " / ".join(dict.fromkeys(f"{x:,g}" for x, _ in group))

    def edges(group: list[tuple[float, float]]) -> tuple[float, float]:
        middle = to_share.transform(group[len(group) // 2])[0]
        half = _CHARACTER_SHARE * (len(label(group)) + 1) / 2
        return middle - half, middle + half

    for plan in sorted(plans):
        groups.append([plan])
        while len(groups) > 1 and edges(groups[-1])[0] < edges(groups[-2])[1]:
            groups[-2:] = [groups[-2] + groups[-1]]
    for group in groups:
        at = (group[len(group) // 2][0], max(y for _, y in group))
        axes.annotate(label(group), at, (0, 8), fontsize=8, textcoords="offset points", ha="center")
