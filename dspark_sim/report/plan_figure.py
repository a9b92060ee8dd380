"""SLO attainment against fleet size, or against load."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dspark_sim.experiment.grid import describe
from dspark_sim.report.curves import LOAD_TITLES, MAX_PANELS, frame
from dspark_sim.report.fonts import wrapped
from dspark_sim.report.style import MUTED, Style, doubling_x_axis, house_style, line_style
from dspark_sim.studies.planning.planner import Verdict
from dspark_sim.studies.planning.trials import Trial

_MAX_CLASSES = 4


@house_style()
def attainment_figure(verdicts: list[Verdict]) -> Figure:
    """A row for each panel, and a column for each class that has an SLO."""
    inputs, load_key = verdicts[0].case.inputs, verdicts[0].case.load_key
    settings, by_fleet = inputs.settings, inputs.settings.plan.find == "replicas"
    panels: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        panels.setdefault(describe(verdict.case.panel), []).append(verdict)
    labels = dict.fromkeys(verdict.case.variant.label for verdict in verdicts)
    styles = {label: line_style(index) | {"linewidth": 1.5} for index, label in enumerate(labels)}
    targets = [(n, slo.attainment) for n, slo in enumerate(settings.slos) if slo][:_MAX_CLASSES]

    rows, columns = min(len(panels), MAX_PANELS), len(targets)
    figure = Figure(figsize=(1.8 + 3.8 * columns, 0.6 + 3.4 * rows))
    grid = figure.subplots(rows, columns, squeeze=False)
    for row, (title, own) in zip(grid, panels.items(), strict=False):
        for axes, (number, target) in zip(row, targets, strict=True):
            axes.axhline(target, color=MUTED, linewidth=0.8)
            xs = [x for v in own for x in _draw(axes, v, number, styles[v.case.variant.label])]
            if xs and max(xs) >= 64 * min(xs):
                doubling_x_axis(axes)
            elif by_fleet:
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            kind = settings.workload.classes[number].name if settings.workload.classes else ""
            axes.set_title(wrapped(", ".join(filter(None, [title, kind]))))
            axes.set(xlabel="GPUs" if by_fleet else LOAD_TITLES[load_key], ylim=(-0.03, 1.1))
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        row[0].set_ylabel("Requests that meet the SLO")
    key = (
        "Grey line: the target. Ring: the plan. Hollow: overloaded. "
        "Bars: one-sided 95% bounds over repeats."
    )
    if (classes := sum(map(bool, settings.slos))) > len(targets):
        key += f" Only the first {len(targets)} of {classes} classes are drawn."
    frame(figure, inputs, styles, key, len(panels))
    return figure


def _curve(verdict: Verdict, by_fleet: bool) -> list[Trial]:
    """By rising x. A split is left out if one with no more GPUs does better."""
    case = verdict.case
    latest = case.trials | {trial.candidate: trial for trial in case.confirmations}
    if not by_fleet:
        return sorted(latest.values(), key=lambda trial: trial.candidate.load)
    fleets = [trial for trial in latest.values() if trial.candidate.load == case.stated.load]
    curve: list[Trial] = []
    for trial in sorted(fleets, key=lambda trial: (trial.gpus, -trial.margins[1])):
        beaten = curve and (trial.gpus == curve[-1].gpus or trial.margins[1] < curve[-1].margins[1])
        if trial is verdict.chosen or not (beaten and trial.candidate.prefill_replicas):
            curve.append(trial)
    return curve


def _draw(axes: Axes, verdict: Verdict, number: int, style: Style) -> list[float]:
    """Returns the x values."""
    by_fleet = verdict.case.inputs.settings.plan.find == "replicas"

    def x_of(trial: Trial) -> float:
        return trial.gpus if by_fleet else trial.candidate.load

    drawn = _curve(verdict, by_fleet)
    if not drawn:
        return []
    x = np.array([x_of(trial) for trial in drawn])
    low, mean, high = np.transpose([trial.attainment[:, number] for trial in drawn])
    behind = [not trial.keeps_up for trial in drawn]
    axes.plot(x, mean, **style)
    axes.errorbar(x, mean, [mean - low, high - mean], fmt="none", ecolor=style["color"], lw=0.7)
    hollow: Style = style | {"linestyle": "none", "markerfacecolor": "white"}
    axes.plot(x[behind], mean[behind], **hollow)
    if chosen := verdict.chosen:
        ring: Style = {"markersize": 11, "fillstyle": "none", "color": style["color"]}
        at = (x_of(chosen), chosen.attainment[1, number])
        axes.plot(*at, "o", **ring)
        label = f"{at[0]:,g}"
        if all(text.get_text() != label for text in axes.texts):  # policies may share a plan
            axes.annotate(label, at, (0, 8), fontsize=8, textcoords="offset points", ha="center")
    return list(x)
