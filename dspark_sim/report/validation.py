"""Validation cases as figures and tables."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from dspark_sim.report.style import (
    COLOURS,
    INK,
    doubling_x_axis,
    house_style,
    line_style,
    plain_numbers,
)
from dspark_sim.studies.validation.case import Case

METRIC_LABELS = {
    "output_tok_s": "throughput (tok/s)",
    "user_tok_s": "speed (tok/s/user)",
    "mean_tpot_ms": "mean TPOT (ms)",
    "p50_tpot_ms": "median TPOT (ms)",
    "mean_ttft_ms": "mean TTFT (ms)",
    "verify_len": "verified tokens per request",
}
_MAX_CURVES = len(COLOURS)


def points_frame(case: Case) -> pd.DataFrame:
    frame = pd.DataFrame(case.points)
    return frame.assign(error=frame["predicted"] / frame["measured"] - 1)


def error_rows(case: Case) -> list[list[str]]:
    return [
        [figure.what, figure.text(figure.error), figure.aim_text, figure.verdict]
        for figure in case.errors
    ]


def case_figure(case: Case) -> Figure:
    frame = points_frame(case)
    with house_style():
        draw = {"paper": _paper_figure, "corpus": _corpus_figure}.get(case.name, _metrics_figure)
        figure = draw(frame)
        figure.suptitle(case.title)
    return figure


def _metrics_figure(frame: pd.DataFrame) -> Figure:
    """A column per metric, with values above and errors below.

    Series too many for a colour each are coloured by what stands before their comma.
    """
    crowded = frame["series"].nunique() > _MAX_CURVES
    frame = frame.assign(
        group=frame["series"].str.split(",").str[0] if crowded else frame["series"]
    )
    groups, metrics = list(frame["group"].unique()), list(frame["metric"].unique())
    figure = Figure(figsize=(max(9, 4 * len(metrics)), 6.6))
    for metric, (above, below) in zip(metrics, figure.subplots(2, len(metrics)).T, strict=True):
        for _, rows in frame[frame["metric"] == metric].groupby("series", sort=False):
            index = groups.index(rows["group"].iloc[0])
            if not crowded or not rows["was_fitted"].any():
                _overlay(above, rows["concurrency"], rows["concurrency"], rows, index, crowded)
            _errors(below, rows, index)
        above.set(ylabel=METRIC_LABELS[metric], yscale="log")
        above.yaxis.set_major_formatter(plain_numbers())
        above.yaxis.set_minor_formatter(_twos_and_fives)
        below.set(xlabel="concurrency", ylabel="simulated against measured")
        below.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        below.axhline(0, color=INK, linewidth=0.8)
        for axes in (above, below):
            doubling_x_axis(axes)
    _legend(figure, groups, "measured", fitted=True)
    return figure


def _corpus_figure(frame: pd.DataFrame) -> Figure:
    """Each metric against its measurement, and then the errors in TPOT by family."""
    frame[["family", "engine"]] = frame["series"].str.split(", ", expand=True)[[0, 1]]
    frame = frame.dropna(subset="predicted").replace({"p50_tpot_ms": "mean_tpot_ms"})
    figure = Figure(figsize=(10, 9))
    *panels, by_family = figure.subplots(2, 2).flat
    for axes, metric in zip(panels, ("mean_tpot_ms", "output_tok_s", "mean_ttft_ms"), strict=True):
        rows = frame[frame["metric"] == metric]
        for index, engine in enumerate(frame["engine"].unique()):
            own, look = (
                rows[rows["engine"] == engine],
                _style(index, linestyle="none", markersize=3),
            )
            axes.plot(own["measured"], own["predicted"], label=engine, alpha=0.6, **look)
        ends = rows["measured"].min(), rows["measured"].max()
        axes.plot(ends, ends, color=INK, linewidth=0.8)
        label = METRIC_LABELS[metric].removeprefix("mean ")
        axes.set(xlabel=f"measured {label}", ylabel="predicted", xscale="log", yscale="log")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(plain_numbers())
    panels[0].legend(markerscale=2)
    errors = dict(list(frame[frame["metric"] == "mean_tpot_ms"].groupby("family")["error"]))
    by_family.boxplot(
        list(errors.values()),
        tick_labels=[f"{family!s} ({len(own)})" for family, own in errors.items()],
        orientation="horizontal",
        whis=(10, 90),
        showfliers=False,
        medianprops={"color": COLOURS[0]},
    )
    by_family.axvline(0, color=INK, linewidth=0.8)
    by_family.invert_yaxis()
    by_family.set(xlabel="error in TPOT: quartiles, and 10th to 90th percentile")
    by_family.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _paper_figure(frame: pd.DataFrame) -> Figure:
    """A row per model: Figure 7's frontier, then Figure 8's two panels."""
    frame[["model", "arm"]] = frame["series"].str.split(", ", expand=True)
    models, arms = list(frame["model"].unique()), list(frame["arm"].unique())
    figure = Figure(figsize=(12, 6.8))
    for model, row in zip(models, figure.subplots(len(models), 3), strict=True):
        for index, arm in enumerate(arms):
            own = frame[(frame["model"] == model) & (frame["arm"] == arm)]
            speed = own[own["metric"] == "user_tok_s"]
            columns = ["predicted", "measured"]
            throughput = speed[columns].mul(speed["concurrency"], axis=0)
            _overlay(row[0], speed["predicted"], speed["measured"], throughput, index)
            for axes, metric in zip(row[1:], ("output_tok_s", "verify_len"), strict=True):
                rows = own[own["metric"] == metric]
                _overlay(axes, rows["concurrency"], rows["concurrency"], rows, index)
        row[0].set(title=f"{model}, Figure 7", xlabel="tok/s/user", ylabel="tok/s/GPU")
        for axes, label in zip(row[1:], ("tok/s/GPU", METRIC_LABELS["verify_len"]), strict=True):
            axes.set(title=f"{model}, Figure 8", xlabel="requests per GPU", ylabel=label)
    _legend(figure, arms, "the paper's line", fitted=False)
    return figure


def _overlay(
    axes: Axes,
    predicted_x: "pd.Series[float]",
    measured_x: "pd.Series[float]",
    rows: pd.DataFrame,
    index: int,
    thin: bool = False,
) -> None:
    axes.plot(predicted_x, rows["predicted"], color=COLOURS[index], linewidth=0.6 if thin else 1.4)
    axes.plot(measured_x, rows["measured"], **_style(index, linestyle="none"))


def _errors(axes: Axes, rows: pd.DataFrame, index: int) -> None:
    style = _style(index, linestyle="none", markersize=5)
    for was_fitted, own in rows.groupby("was_fitted"):
        axes.plot(
            own["concurrency"], own["error"], **style, fillstyle="none" if was_fitted else "full"
        )


def _legend(figure: Figure, names: Sequence[str], markers_are: str, fitted: bool) -> None:
    handles = [
        Line2D([], [], label=name, **_style(index, linestyle="-"))
        for index, name in enumerate(names)
    ]
    handles.append(Line2D([], [], color=INK, label="simulated"))
    handles.append(Line2D([], [], color=INK, marker="o", linestyle="none", label=markers_are))
    if fitted:
        hollow = Line2D([], [], color=INK, marker="o", linestyle="none", fillstyle="none")
        hollow.set_label("error of a fitted run")
        handles.append(hollow)
    figure.legend(handles=handles, loc="outside lower center", ncols=math.ceil(len(handles) / 2))


def _style(index: int, **changes: Any) -> dict[str, Any]:
    return line_style(index) | changes


def _twos_and_fives(value: float, _: int | None) -> str:
    return f"{value:,.10g}" if f"{value:e}"[0] in "25" else ""
