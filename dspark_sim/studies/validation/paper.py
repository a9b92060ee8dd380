"""The DSpark paper's Figures 7 and 8: a consistency check with assumed inputs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import nnls

from dspark_sim.files.bundled import bundled
from dspark_sim.metrics.frontier import Frontier, gain_at
from dspark_sim.metrics.summary import Metrics
from dspark_sim.policies.dspark import Dspark
from dspark_sim.policies.fixed import Mtp
from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.costs import Floats, verify_ms
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.fit.runs import Engine, Run, simulate
from dspark_sim.studies.validation.case import Case, ErrorFigure, Point, published, steady_loop
from dspark_sim.studies.validation.v4_flash import block_pass_ms, mtp_pass_ms
from dspark_sim.traces.files import read_trace
from dspark_sim.traces.trace import Trace

GAMMA = 5
_REQUESTS = 2 ** np.arange(10)
_TOKENS = np.unique(np.rint(2 ** np.arange(0, 12.1, 0.5))).astype(np.int64)
LOADS = (1, 2, 4, 6, 9, 12, 16, 20, 25, 32, 40, 50, 64, 80, 96, 128, 160, 192, 200, 256)
MODELS = ("V4-Flash", "V4-Pro")
# SemiAnalysisAI/InferenceX, golden_al_distribution/ at 843c6254: V4-Pro, SPEED-Bench coding.
MTP_ACCEPT_LEN, _MTP_ACCEPT_LEN_NOT_THINKING = 1.79, 1.92
_DSPARK_ACCEPT_LEN_BY_DRAFTS = (1.84, 2.51, 3.01, 3.36, 3.61)
_JUDGED_LOADS = (32, 200)
_RECORDED_MODEL, _RECORDED_TRACE = "V4-Flash", "v4-flash-dspark"

Curves = dict[str, list[Metrics]]  # by arm, then by load


def validate() -> Case:
    points: list[Point] = []
    errors, notes = [], []
    for model in MODELS:
        curves = _curves(model, MTP_ACCEPT_LEN, charge_drafts=True)
        other = _curves(model, _MTP_ACCEPT_LEN_NOT_THINKING, charge_drafts=True)
        free = _curves(model, MTP_ACCEPT_LEN, charge_drafts=False)
        points += _overlay(model, curves)
        where = f"{model}: verified tokens, largest from 32 to 200"
        errors.append(ErrorFigure(where, _verified_error(model, curves), 0.5, "tokens"))
        errors.append(
            ErrorFigure(
                f"{where}, if drafting is free", _verified_error(model, free), unit="tokens"
            )
        )
        for sla, stated in _stated_gains(model).items():
            gain, other_gain, free_gain = (_speed_gain(c, sla) for c in (curves, other, free))
            where = f"{model}: speed gain at {sla:g} tok/s/user"
            errors.append(ErrorFigure(where, gain - stated, unit="points"))
            notes.append(
                f"{where} is {gain:+.0%}, and {stated:+.0%} in the paper. It is {other_gain:+.0%} "
                f"if MTP-1 accepts {_MTP_ACCEPT_LEN_NOT_THINKING}, and {free_gain:+.0%} if "
                "drafting is free."
            )
        if model == _RECORDED_MODEL:
            recorded = _with_recorded_head(curves, charge_drafts=True)
            points += (
                point._replace(series=f"{point.series} with its recorded head")
                for point in _overlay(model, {"DSpark": recorded["DSpark"]})
            )
            for error, note in _about_recorded_head(recorded, _with_recorded_head(free, False)):
                errors.append(error)
                notes.append(note)
    return Case(
        "paper",
        "The DSpark paper's Figures 7 and 8: a consistency check with assumed inputs",
        fitted="Step time by tokens, with three parameters, on the MTP-1 line of Figure 7 alone.",
        assumed=f"Accepted lengths of {MTP_ACCEPT_LEN} for MTP-1 and "
        f"{_DSPARK_ACCEPT_LEN_BY_DRAFTS[-1]} for DSpark, from V4-Pro on coding prompts; each "
        "drafter's share of a step, from V4-Flash's published table; a decode pool. "
        f"V4-Flash is run again on the trace {_RECORDED_TRACE}, with the same costs and MTP-1.",
        points=points,
        errors=errors,
        notes=notes,
    )


def paper_profile(model: str, mtp_accept_len: float, charge_drafts: bool = True) -> Profile:
    """Per GPU. A point of the line is a step of 2 tokens a request, MTP's own pass included."""
    line = published("paper-figure-7").query(f"model == '{model}' and arm == 'MTP-1'")
    speed = line["tok_s_per_user"].to_numpy()
    requests = line["tok_s_per_gpu"].to_numpy() / speed
    block_share, mtp_share = (charge_drafts * share for share in _draft_shares(_REQUESTS))
    target_ms = 1000 * mtp_accept_len / speed / (1 + np.interp(requests, _REQUESTS, mtp_share))

    weights, _ = nnls(_shapes(2 * requests) / target_ms[:, None], np.ones(len(requests)))
    error = np.abs(_shapes(2 * requests) @ weights / target_ms - 1).max()
    at_requests = _shapes(2.0 * _REQUESTS) @ weights
    return Profile.model_validate(
        {
            "version": 1,
            "gpus": 1,
            "verify": {"tokens": _TOKENS.tolist(), "ms": _ms(_shapes(1.0 * _TOKENS) @ weights)},
            "draft": {
                kind: {"requests": _REQUESTS.tolist(), "ms": _ms(share * at_requests)}
                for kind, share in (("block", block_share), ("autoregressive", mtp_share))
            },
            "provenance": {
                "kind": "fitted",
                "model": f"DeepSeek-{model}",
                "source": "a + b log(tokens) + c tokens, fitted to the MTP-1 line of Figure 7 of "
                f"arXiv 2607.05147 to within {error:.1%}, for an accepted length of "
                f"{mtp_accept_len}. The paper does not disclose its hardware.",
                "caveats": [
                    "This is one GPU's share of a decode pool, with assumed inputs. It serves to "
                    "check the paper's figures against each other, not to size a fleet.",
                    f"The line covers steps of up to {2 * requests.max():,.0f} tokens. It cannot "
                    "tell cost per request from cost per token, so all is put down to tokens.",
                    "Drafting costs the share of a step that it has in v4-flash-b300, scaled to 5 "
                    "drafts; MTP costs one of that drafter's five layers, on 2 tokens.",
                ],
            },
        }
    )


def _draft_shares(requests: NDArray[np.int64]) -> tuple[Floats, Floats]:
    """DSpark's and MTP's time over that of a target step of 2 tokens a request."""
    table = read_profile(bundled("profile")["v4-flash-b300"])
    target_ms = verify_ms(table, 2 * requests)
    return (
        block_pass_ms(table, GAMMA * requests) / target_ms,
        mtp_pass_ms(table, requests) / target_ms,
    )


def _shapes(tokens: NDArray[Any]) -> Floats:
    """The logarithm stands for experts whose weights are read once any token is routed to them."""
    return np.stack([np.ones_like(tokens), np.log(tokens), tokens], axis=1)


def _ms(values: Floats) -> list[float]:
    return list(values.round(3).tolist())


def _curves(model: str, mtp_accept_len: float, charge_drafts: bool) -> Curves:
    profile = paper_profile(model, mtp_accept_len, charge_drafts)
    arms = {
        "MTP-1": (Mtp(1), [mtp_accept_len]),
        "DSpark": (Dspark(GAMMA, lag=2), _DSPARK_ACCEPT_LEN_BY_DRAFTS),
    }
    return {
        arm: _curve(profile, policy, tuple(np.diff([1, *accept_lens]).tolist()))
        for arm, (policy, accept_lens) in arms.items()
    }


def _curve(
    profile: Profile, policy: Policy, survival: tuple[float, ...] = (), trace: Trace | None = None
) -> list[Metrics]:
    workloads, engine = (steady_loop(load, 1024, 512) for load in LOADS), Engine(prefill="none")
    runs = (Run("", policy, survival, own, engine, {}, trace=trace) for own in workloads)
    return [simulate(run, profile) for run in runs]


def _with_recorded_head(curves: Curves, charge_drafts: bool) -> Curves:
    """DSpark on its own head's raw confidences, in place of the assumed acceptance."""
    profile = paper_profile(_RECORDED_MODEL, MTP_ACCEPT_LEN, charge_drafts)
    trace = read_trace(bundled("trace")[_RECORDED_TRACE])
    return curves | {"DSpark": _curve(profile, Dspark(GAMMA, lag=2), trace=trace)}


def _about_recorded_head(curves: Curves, free: Curves) -> Iterator[tuple[ErrorFigure, str]]:
    where = f"{_RECORDED_MODEL}, recorded head: verified tokens, largest from 32 to 200"
    error, free_error = (_verified_error(_RECORDED_MODEL, own) for own in (curves, free))
    note = f"{where}, are {free_error:.2f} off if drafting is free."
    yield ErrorFigure(where, error, 0.5, "tokens"), note
    for sla, stated in _stated_gains(_RECORDED_MODEL).items():
        gain, free_gain = (_speed_gain(own, sla) for own in (curves, free))
        where = f"{_RECORDED_MODEL}, recorded head: speed gain at {sla:g} tok/s/user"
        note = f"{where} is {gain:+.0%}, and {free_gain:+.0%} if drafting is free."
        yield ErrorFigure(where, gain - stated, unit="points"), note


def _overlay(model: str, curves: Curves) -> Iterator[Point]:
    """Our figures at each load that the paper's lines cover."""
    for metric, lines, column in (
        ("user_tok_s", _figure_7(), "tok_s_per_user"),
        ("output_tok_s", published("paper-figure-8-throughput"), "tok_s_per_gpu"),
        ("verify_len", published("paper-figure-8-verified"), "verify_tokens_per_request"),
    ):
        for arm, curve in curves.items():
            line = lines.query(f"model == '{model}' and arm == '{arm}'").sort_values("concurrency")
            stated = np.interp(LOADS, line["concurrency"], line[column], left=0, right=0).tolist()
            for load, ours, theirs in zip(LOADS, curve, stated, strict=True):
                value = 1000 / ours["mean_tpot_ms"] if metric == "user_tok_s" else ours[metric]
                if theirs:
                    yield Point(f"{model}, {arm}", load, metric, value, theirs, arm == "MTP-1")


def _figure_7() -> pd.DataFrame:
    """Its lines are straight between their points in the figure's plane, not in concurrency."""
    lines = []
    for (model, arm), line in published("paper-figure-7").groupby(["model", "arm"]):
        line = line.sort_values("tok_s_per_user")
        speed = np.linspace(line["tok_s_per_user"].min(), line["tok_s_per_user"].max(), 500)
        requests = np.interp(speed, line["tok_s_per_user"], line["tok_s_per_gpu"]) / speed
        columns = {"model": model, "arm": arm, "tok_s_per_user": speed, "concurrency": requests}
        lines.append(pd.DataFrame(columns))
    return pd.concat(lines)


def _verified_error(model: str, curves: Curves) -> float:
    low, high = _JUDGED_LOADS
    return max(
        abs(point.predicted - point.measured)
        for point in _overlay(model, curves)
        if point.metric == "verify_len" and low <= point.concurrency <= high
    )


def _stated_gains(model: str) -> dict[float, float]:
    dots = published("paper-figure-7-anchors").query(f"model == '{model}'")
    slas, speeds = (
        dots[dots["role"] == role]["tok_s_per_user"].tolist()
        for role in ("MTP-1 at SLA", "DSpark at same throughput")
    )
    return {sla: speed / sla - 1 for sla, speed in zip(slas, speeds, strict=True)}


def _speed_gain(curves: Curves, sla: float) -> float:
    return gain_at(sla, _frontier(curves["DSpark"]), _frontier(curves["MTP-1"])).speed_gain


def _frontier(curve: Sequence[Metrics]) -> Frontier:
    columns = ("mean_tpot_ms", "output_tok_s_per_gpu")
    return Frontier(*(np.array([[point[name]] for point in curve]) for name in columns))
