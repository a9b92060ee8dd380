"""Derives the constants of `traces.synthesis`, and the distortion of DSpark's raw head."""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from scipy.optimize import curve_fit, least_squares
from scipy.special import expit, logit, ndtri
from scipy.stats import rankdata

from dspark_sim.files.bundled import locate
from dspark_sim.traces.files import read_trace
from dspark_sim.traces.statistics import acceptance, area_under_curve, predicted_survival
from dspark_sim.traces.synthesis import Spread, synthesise

PAPER = yaml.safe_load(Path(__file__).with_name("paper.yaml").read_text(encoding="utf-8"))
FIGURE_6 = {position: pd.DataFrame(bins) for position, bins in PAPER["figure_6"].items()}


def autocorrelation(trace, lags):
    """Of the first confidence's normal score along a response, within a domain."""
    rows = np.arange(len(trace.accepted))
    response = trace.response_of(rows)
    score = pd.Series(ndtri(rankdata(trace.confidence[:, 0]) / (len(rows) + 1)))
    score = (score - score.groupby(np.array(trace.domains)[response]).transform("mean")).to_numpy()
    products = [(score[n:] * score[:-n])[response[n:] == response[:-n]].mean() for n in lags]
    return np.array(products) / score.var()


def fit_shares():
    def model(lag, request, short, short_tokens, long, long_tokens):
        return request + short * np.exp(-lag / short_tokens) + long * np.exp(-lag / long_tokens)

    lags = np.arange(1, 129)
    measured = autocorrelation(read_trace(locate("trace", "smollm2-pair")), lags)
    fitted, _ = curve_fit(model, lags, measured, p0=[0.1, 0.2, 3, 0.1, 30])
    print("request {:.3f}; stretches {:.3f} over {:.1f} tokens, {:.3f} over {:.0f}".format(*fitted))


def misfit(confidence, column):
    """Our anchors, ranked and cut into bins as full as the figure's, against the figure's means."""
    ranked = np.sort(predicted_survival(confidence), axis=0)
    errors = []
    for position, bins in FIGURE_6.items():
        cuts = np.rint(bins.share.cumsum() / bins.share.sum() * len(ranked)).astype(int)
        means = [part.mean() for part in np.split(ranked[:, position - 1], cuts[:-1])]
        errors.append((means - bins[column]) * np.sqrt(bins.share / len(FIGURE_6)))
    return np.concatenate(errors)


def like_figure_6(**options):
    """A trace with the figure's survival, interpolated between its positions."""
    shown = [bins.share @ bins.observed for bins in FIGURE_6.values()]
    return synthesise(np.exp(np.interp(range(1, 8), list(FIGURE_6), np.log(shown))), **options)


def visited_confidence(trace):
    return trace.confidence[trace.visited_rows()].astype(float)


def fit_spread():
    def error(spread):
        return np.linalg.norm(misfit(visited_confidence(like_figure_6(spread=spread)), "observed"))

    grid = [Spread(tenths / 10, skew) for tenths in range(7, 14) for skew in range(4, 15)]
    best = min(grid, key=error)
    print(f"{best}: survival per bin is off by {error(best):.3f} (root mean square)")


def fit_raw_head():
    true = logit(visited_confidence(like_figure_6()))
    fit = least_squares(lambda x: misfit(expit(x[0] * true + x[1]), "predicted"), [1, 0])
    print("raw head: overconfidence {:.2f}, bias {:.2f}".format(*fit.x))
    raw = like_figure_6(overconfidence=fit.x[0], bias=fit.x[1])
    scores = acceptance(raw, raw.visited_rows())
    predicted = predicted_survival(visited_confidence(raw))
    print("position  AUC (paper)  raw ECE (paper)  share above 0.95 (paper)  below 0.05 (paper)")
    for position, bins in FIGURE_6.items():
        anchors, own = bins.loc[bins.index.repeat(bins.share * 1e5)], predicted[:, position - 1]
        auc = area_under_curve(anchors.predicted.to_numpy(), anchors.observed.to_numpy())
        pairs = [
            (scores.auc[position - 1], auc),
            (scores.ece[position - 1], bins.share @ abs(bins.predicted - bins.observed)),
            ((own > 0.95).mean(), bins.share.iloc[-1]),
            ((own < 0.05).mean(), bins.share.iloc[0]),
        ]
        print(position, *(f"{ours:.3f} ({theirs:.3f})" for ours, theirs in pairs), sep="  ")


if __name__ == "__main__":
    fit_shares()
    fit_spread()
    fit_raw_head()
