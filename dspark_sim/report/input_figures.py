"""Figures of the inputs: a trace's reliability diagram and a profile's costs."""

import math

import numpy as np
from matplotlib.figure import Figure

from dspark_sim.profiles.costs import interpolate, verify_ms
from dspark_sim.profiles.profile import Profile
from dspark_sim.report.style import (
    ACCENT,
    COLOURS,
    MUTED,
    add_caption,
    add_title,
    doubling_x_axis,
    house_style,
    y_from_zero,
)
from dspark_sim.traces.statistics import acceptance, predicted_survival, reliability
from dspark_sim.traces.trace import Trace

_COLUMNS = 4
_FEW = 30  # anchors in a bin, below which its observed rate is mostly noise


@house_style()
def reliability_figure(trace: Trace, name: str) -> Figure:
    assert trace.confidence is not None
    rows = trace.visited_rows()
    scores = acceptance(trace, rows)
    predicted, survived = predicted_survival(trace.confidence[rows]), trace.outcomes(rows)
    columns, lines = min(_COLUMNS, trace.gamma), math.ceil(trace.gamma / _COLUMNS)
    figure = Figure(figsize=(max(6.5, 2.7 * columns), 0.8 + 2.8 * lines))
    for position, (auc, ece) in enumerate(zip(scores.auc, scores.ece, strict=True)):
        axes = figure.add_subplot(lines, columns, position + 1, xlim=(0, 1), ylim=(0, 1), aspect=1)
        counts, mean, observed = reliability(predicted[:, position], survived[:, position])
        axes.bar(mean, counts / counts.sum(), width=0.04, color="#CCCCCC", zorder=2)
        axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle="--")
        for shown, line, face in ((counts >= _FEW, "o-", None), (counts < _FEW, "o", "white")):
            axes.plot(mean[shown], observed[shown], line, color=COLOURS[0], ms=3.5, mfc=face)
        axes.set_xlabel("Predicted survival" if position >= trace.gamma - columns else "")
        axes.set_ylabel("" if position % columns else "Observed survival")
        auc_text = "undefined" if auc is None else f"{auc:.3f}"
        axes.set_title(f"Position {position + 1}\nAUC {auc_text}, ECE {ece:.1%}", fontsize=9.5)
    add_title(figure, f"{name} ({trace.provenance.kind}): {len(rows):,} visited anchors")
    key = f"Bars: share of anchors. Hollow: under {_FEW} anchors. Dashed: perfect calibration."
    add_caption(figure, key if trace.censored is None else f"{key} Censored rounds are estimated.")
    return figure


@house_style()
def profile_figure(profile: Profile, name: str) -> Figure:
    figure = Figure(figsize=(10.5, 4))
    verify, draft = figure.subplots(1, 2, width_ratios=[3, 2])
    sizes = profile.verify.tokens
    tokens = np.unique(np.geomspace(1, 1.5 * sizes[-1] + 1, 4000).astype(np.int64))
    charged = verify_ms(profile, tokens)
    within = tokens <= sizes[-1]
    verify.plot(tokens[within], charged[within], color=COLOURS[0], label="charged")
    verify.plot(tokens[~within], charged[~within], ":", color=COLOURS[0], label="extrapolated")
    verify.plot(sizes, profile.verify.ms, ".", color=ACCENT, markersize=3.5, label="listed")
    if profile.graph_limit:
        verify.axvline(profile.graph_limit, color=MUTED, linestyle="--", label="graph limit")
    verify.set(xlabel="Tokens in the step", ylabel="Verify time (ms)")
    y_from_zero(verify)
    doubling_x_axis(verify)
    verify.legend()

    curves = [(kind, curve) for kind, curve in profile.draft if curve]
    for (kind, curve), colour, marker in zip(curves, COLOURS[1:], "os", strict=False):
        requests = np.array([1, *curve.requests])
        draft.plot(requests, interpolate(curve.requests, curve.ms, requests), color=colour)
        draft.plot(curve.requests, curve.ms, marker, color=colour, markersize=3, label=kind)
    draft.set(xlabel="Requests in the step", ylabel="Draft time per pass (ms)")
    y_from_zero(draft)
    if curves:
        draft.legend()
    else:
        draft.text(0.5, 0.5, "No draft cost", ha="center", transform=draft.transAxes)
    origin = profile.provenance
    facts = ", ".join(filter(None, [origin.kind, origin.model, origin.hardware]))
    add_title(figure, f"{name} ({facts})")
    add_caption(figure, "Markers: the sizes that the profile lists.")
    return figure
