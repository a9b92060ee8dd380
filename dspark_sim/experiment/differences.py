"""Policies compared at equal load: with the baseline, and with the best fixed length there."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dspark_sim.experiment.comparison import Curve, Panel, is_steady, mostly_rejected
from dspark_sim.experiment.sweep import Sweep
from dspark_sim.metrics.intervals import Floats, half_width
from dspark_sim.metrics.summary import SPEED, THROUGHPUT

BEST_FIXED = "best-fixed"
GAIN_COLUMNS = {THROUGHPUT: "throughput_gain", SPEED: "speed_gain"}


def best_at_each_load(panel: Panel, rivals: Sequence[Curve]) -> NDArray[np.int64]:
    """Their numbers. One that serves the load beats any that does not. If none does, the best is
    the one with the most throughput."""
    values, throughput = (
        np.nan_to_num([rival.rows[metric] for rival in rivals], nan=-1)
        for metric in (panel.deciding_metric, THROUGHPUT)
    )
    steady = np.array([is_steady(rival.rows) for rival in rivals])
    scores = np.where(steady.any(axis=0), np.where(steady, values, -2), throughput)
    return np.asarray(scores.argmax(axis=0))


def best_rows(panel: Panel, rivals: Sequence[Curve]) -> pd.DataFrame:
    """The summary's row for the best of them at each load."""
    best = best_at_each_load(panel, rivals)
    rows = pd.concat(rival.rows for rival in rivals)
    return rows.iloc[best * len(best) + np.arange(len(best))]


def differences(panel: Panel, curve: Curve, rivals: Sequence[Curve]) -> pd.DataFrame:
    """The curve's gains over the best of `rivals` at each load, indexed as its rows are.

    The intervals are paired: both policies served the same requests in each repeat.
    """
    best, ours = best_at_each_load(panel, rivals), curve.rows
    theirs = best_rows(panel, rivals)
    is_void = mostly_rejected(ours).to_numpy() | mostly_rejected(theirs).to_numpy()
    gains, widths = {}, {}
    for metric, column in GAIN_COLUMNS.items():
        repeats = np.array([rivals[n].by_repeat[metric][load] for load, n in enumerate(best)])
        gain = _gain(ours[metric].to_numpy(), theirs[metric].to_numpy())
        width = half_width(_gain(curve.by_repeat[metric], repeats).T, 0.975)
        gains[column], widths[f"{column}_ci95"] = np.where(is_void, np.nan, [gain, width])
    columns = {"reference": [rivals[number].variant.label for number in best], **gains, **widths}
    flags = {
        "overloaded": ours["overloaded"].to_numpy(),
        "reference_overloaded": theirs["overloaded"].to_numpy(),
    }
    return pd.DataFrame(columns | flags, index=ours.index)


def differences_table(sweep: Sweep, panels: list[Panel]) -> pd.DataFrame:
    tables = [
        differences(panel, curve, rivals).assign(against=against)
        for panel in panels
        for curve in panel.curves
        for against, rivals in ((sweep.baseline.label, [panel.baseline]), (BEST_FIXED, panel.fixed))
        if rivals
    ]
    gains = pd.concat(tables).sort_index(kind="stable")
    settings = pd.DataFrame(map(sweep.cells, sweep.points)).loc[gains.index]
    columns = [settings, gains[["against"]], gains.drop(columns="against")]
    return pd.concat([part.reset_index(drop=True) for part in columns], axis=1)


def _gain(ours: Floats, theirs: Floats) -> Floats:
    ratio = np.divide(ours, theirs, out=np.full(ours.shape, np.nan), where=theirs > 0)
    return np.asarray((ratio - 1).round(12) + 0.0)  # + 0.0 turns -0.0 into 0.0
