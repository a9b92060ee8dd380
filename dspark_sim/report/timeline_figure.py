"""The inside of runs over time: queue, batch size, KV use and verify budget."""

import numpy as np
from matplotlib.figure import Figure

from dspark_sim.experiment.points.sweep import Point
from dspark_sim.experiment.results.findings import Findings
from dspark_sim.experiment.settings.grid import describe
from dspark_sim.report.curves import policy_styles
from dspark_sim.report.frame import frame
from dspark_sim.report.lettering import wrapped
from dspark_sim.report.style import MUTED, house_style, plain_numbers, y_from_zero

_MOST_COLUMNS = 4
_ROWS = {
    "waiting": "Requests waiting",
    "batch_size": "Batch size",
    "kv_tokens": "KV tokens in use",
    "drafts_per_step": "Drafts verified per step",
}
_DRAWN_POINTS = 200


@house_style()
def timeline_figure(findings: Findings) -> Figure:
    """A column for each load and pool, as far as they fit, and a line for each policy."""
    sweep, timeline = findings.sweep, findings.results.timeline
    assert timeline is not None
    columns: dict[str, list[tuple[Point, int, str]]] = {}
    for number, point in enumerate(sweep.points):
        title = describe({sweep.load_axis: point.load[sweep.load_axis], **point.panel})
        for pool in ("prefill", "decode") if point.scenario.prefill_pool else ("all",):
            own = title if pool == "all" else f"{title}, {pool} pool"
            columns.setdefault(own, []).append((point, number, pool))
    picks = np.unique(np.linspace(0, len(columns) - 1, _MOST_COLUMNS).round().astype(int))
    titles = [list(columns)[pick] for pick in picks]
    styles = {
        label: style | {"marker": "none", "linewidth": 1.1}
        for label, style in policy_styles(findings.panels[0]).items()
    }

    figure = Figure(figsize=(2.2 + 2.25 * len(titles), 7.8))
    grid = figure.subplots(len(_ROWS), len(titles), squeeze=False, sharex="col")
    has_kv_limit = False
    for column, title in zip(grid.T, titles, strict=True):
        for point, number, pool in columns[title]:
            rows = timeline[(timeline["point"] == number) & (timeline["pool"] == pool)]
            bins = np.arange(len(rows)) * _DRAWN_POINTS // max(1, len(rows))
            means = rows[["time_s", *_ROWS]].groupby(bins).mean()
            for axes, name in zip(column, _ROWS, strict=True):
                axes.plot(means["time_s"], means[name], **styles[point.contender.label])
        owner = point.scenario.prefill_pool if pool == "prefill" else point.scenario
        if owner and owner.kv_tokens:
            column[2].axhline(owner.kv_tokens, color=MUTED, linewidth=3, alpha=0.35)
            has_kv_limit = True
        for axes in column:
            y_from_zero(axes)
            axes.yaxis.set_major_formatter(plain_numbers())
        column[0].set_title(wrapped(title, 26))
        column[-1].set_xlabel("Time (s)")
    for axes, heading in zip(grid[:, 0], _ROWS.values(), strict=True):
        axes.set_ylabel(heading)
    key = "The first repeat. Waiting is a pool's total; the rest are per rank."
    if has_kv_limit:
        key += " Grey band: the size of the KV pool."
    if len(titles) < len(columns):
        key += f" timeline.csv holds all {len(columns)} columns."
    frame(figure, sweep.inputs, styles, key)
    return figure
