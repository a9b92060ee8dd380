"""V4-Flash on four B300s: plan with the start-up table, and pay a cost fitted on other arms."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtri

from dspark_sim.files.bundled import bundled
from dspark_sim.metrics.summary import Metrics
from dspark_sim.policies.dspark import Dspark
from dspark_sim.policies.fixed import Fixed, NoSpeculation
from dspark_sim.profiles.costs import interpolate
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.fit.fitting import root_curve, weighted_errors
from dspark_sim.studies.fit.runs import Engine, Run, simulate
from dspark_sim.studies.fit.solver import Floats, descend, linearise
from dspark_sim.studies.validation.case import Case, ErrorFigure, error_size, points_of, published
from dspark_sim.traces.synthesis import synthesise
from dspark_sim.traces.trace import Trace, join
from dspark_sim.workloads.lengths import LogNormal
from dspark_sim.workloads.traffic import Workload

_ARMS = {
    "no_spec": NoSpeculation(),
    "fixed_k7": Fixed(7),
    "adaptive": Dspark(7, lag=1),
}
_PROMPTS, _OUTPUT_CAP = 880, 512
_OUTPUT_TOKENS = LogNormal(type="lognormal", mean=1024, std=1024, max=_OUTPUT_CAP)
_ROUNDS = 3
_KINDS, _RESPONSES = 5, 32  # of request, at even quantiles of acceptance; and of each kind
_AUC = 0.78  # within a kind. The recorded head of `v4-flash-dspark` has 0.80 over all requests.
_MAX_SCHEDULING_MS = 1.2  # the most that published runs imply (docs/validation.md)
_TABLE_GAMMA = 7  # of the drafter that the published table timed
_BACKBONE_LAYERS = 5  # against MTP's one


class Unknowns(NamedTuple):
    table_factor: float  # the true cost over the table's
    request_root_ms: float
    conditional_rate: float  # of the median request
    prompt_tokens: float
    log_odds_std: float  # of that rate, between requests


_SCALES = np.array(Unknowns(2.0, 2.0, 1.0, 2000.0, 2.0))
_GUESS = np.array(Unknowns(1.1, 0.5, 0.68, 400.0, 0.4))


def fit() -> Unknowns:
    table = read_profile(bundled("profile")["v4-flash-b300"])
    fitted = [run for run in _runs() if run.place != "adaptive"]

    def errors_at(point: Floats) -> Floats:
        unknowns = _unknowns_at(point)
        return weighted_errors(fitted, [_predict(run, unknowns, table) for run in fitted])

    point = _GUESS / _SCALES
    for _ in range(_ROUNDS):
        point = descend(errors_at, linearise(errors_at, point), trials=3).point
    return _unknowns_at(point)


def validate() -> Case:
    table = read_profile(bundled("profile")["v4-flash-b300"])
    runs, found = _runs(), fit()
    fitted = [run for run in runs if run.place != "adaptive"]
    points = [
        point
        for run in runs
        for point in points_of(run.place, run, _predict(run, found, table), run in fitted)
    ]
    adaptive = [point for point in points if not point.was_fitted]
    with_scheduling = [
        point
        for run in runs
        if run not in fitted
        for point in points_of(
            run.place, run, _predict(run, found, table, _MAX_SCHEDULING_MS), False
        )
    ]
    below_256 = [point for point in adaptive if point.concurrency < 256]
    known = [point for point in points if point.was_fitted]
    fixed = {
        p.concurrency: p for p in known if (p.series, p.metric) == ("fixed_k7", "output_tok_s")
    }
    fall, measured_fall = (
        1 - getattr(fixed[128], k) / getattr(fixed[64], k) for k in ("predicted", "measured")
    )
    return Case(
        "v4-flash",
        "DeepSeek-V4-Flash on four B300s, with vLLM's adaptive verification",
        fitted=f"On the arms without speculation and with 7 fixed drafts: a step costs "
        f"{found.table_factor:.2f} times the table, plus {found.request_root_ms:.2f} ms × "
        f"(√requests − 1); conditional acceptance is {found.conditional_rate:.3f}, with a "
        f"deviation of {found.log_odds_std:.2f} between requests in its log-odds; prompts average "
        f"{found.prompt_tokens:,.0f} tokens.",
        assumed="Log-normal lengths whose deviation equals their mean; 69% of outputs reach the "
        "cap of 512; confidences about as good as those of the recorded head.",
        points=points,
        errors=[
            ErrorFigure("adaptive: throughput, median", error_size(adaptive, "output_tok_s", 50)),
            ErrorFigure(
                "adaptive: throughput, largest", error_size(adaptive, "output_tok_s", 100), 0.1
            ),
            ErrorFigure("adaptive: TPOT, largest", error_size(adaptive, "p50_tpot_ms", 100), 0.1),
            ErrorFigure(
                "adaptive: throughput, largest up to 128",
                error_size(below_256, "output_tok_s", 100),
            ),
            ErrorFigure(
                "adaptive: TPOT, largest up to 128", error_size(below_256, "p50_tpot_ms", 100)
            ),
            ErrorFigure(
                f"adaptive, with {_MAX_SCHEDULING_MS} ms for scheduling: throughput, largest",
                error_size(with_scheduling, "output_tok_s", 100),
            ),
            ErrorFigure("fitted arms: throughput, largest", error_size(known, "output_tok_s", 100)),
            ErrorFigure(
                "fitted arms: fixed 7's fall from 64 to 128", fall - measured_fall, 0.1, "points"
            ),
        ],
        notes=[
            f"From 64 to 128 requests, fixed 7 outgrows the CUDA graphs. Its throughput falls by "
            f"{fall:.0%}; the measured fall is {measured_fall:.0%}."
        ],
    )


def fitted_profile(table_factor: float, request_root_ms: float) -> Profile:
    """The bundled `v4-flash-b300-fitted`."""
    table = read_profile(bundled("profile")["v4-flash-b300"])
    assert table.draft.block is not None
    requests = table.draft.block.requests
    fields = table.model_dump(exclude_unset=True)
    fields["verify"]["ms"] = [round(ms * table_factor, 3) for ms in table.verify.ms]
    fields["draft"]["autoregressive"] = {
        "requests": requests,
        "ms": mtp_pass_ms(table, np.array(requests)).round(3).tolist(),
    }
    fields |= {"by_requests": root_curve(request_root_ms, 1024), "pipeline_steps": 1}
    fields["provenance"] |= {
        "kind": "fitted",
        "source": f"The V4-Flash case of `dspark-sim validate`: {table_factor:.2f} times the "
        f"verify times of v4-flash-b300, plus {request_root_ms:.2f} ms × (√requests − 1). Fitted "
        "to vLLM's published throughput and TPOT without speculation and with 7 fixed drafts, at "
        "1 to 256 requests.",
        "caveats": [
            "No step was timed. The two cost terms were fitted together with acceptance rates "
            "and a prompt length, on assumed length distributions, and other values may fit as "
            "well.",
            "MTP's pass is an estimate, not a timing: one of the block drafter's five layers, on "
            "2 tokens a request.",
            "The shape by tokens and the block drafter's times, which are for 7 drafts, are the "
            "start-up table's, so any error in them remains. The square root is an assumed form, "
            "and is extrapolated past 256 requests.",
            "There is no cost of context, and no KV size.",
        ],
    }
    return Profile.model_validate(fields)


def block_pass_ms(table: Profile, tokens: NDArray[np.int64]) -> Floats:
    """The published drafter's time, by the tokens in its pass."""
    assert table.draft.block is not None
    sizes = [_TABLE_GAMMA * count for count in table.draft.block.requests]
    return interpolate(sizes, table.draft.block.ms, tokens)


def mtp_pass_ms(table: Profile, requests: NDArray[np.int64]) -> Floats:
    """An estimate, since none is published: one of that drafter's layers, on 2 tokens each."""
    return block_pass_ms(table, 2 * requests) / _BACKBONE_LAYERS


def _unknowns_at(point: Floats) -> Unknowns:
    """Rounded, so that a last bit of the linear algebra cannot reorder a simulation's requests."""
    return Unknowns(*(point * _SCALES).round(3).tolist())


def _runs() -> list[Run]:
    """Their lengths and acceptance are filled in by `_predict`."""
    runs = []
    for row in published("v4-flash-b300").to_dict("records"):
        if row["arm"] in _ARMS:
            figures = {"output_tok_s": row["output_tok_s"], "p50_tpot_ms": row["median_tpot_ms"]}
            measured = {name: value for name, value in figures.items() if not math.isnan(value)}
            workload = Workload(row["concurrency"], None, 1, _OUTPUT_TOKENS, _PROMPTS)
            engine = Engine(max_num_batched_tokens=16384)  # vLLM's default on a B300
            runs.append(Run(row["arm"], _ARMS[row["arm"]], (), workload, engine, measured))
    return runs


def _predict(run: Run, unknowns: Unknowns, table: Profile, scheduling_ms: float = 0.0) -> Metrics:
    fields = table.model_dump()
    fields["verify"]["ms"] = [ms * unknowns.table_factor for ms in table.verify.ms]
    fields["by_requests"] = root_curve(unknowns.request_root_ms, run.engine.max_num_seqs)
    fields["pipeline_steps"] = 1  # vLLM's default scheduling depth
    fields["scheduling"] = {"ms_per_step": scheduling_ms}
    true_cost = Profile.model_validate(fields)
    mean = max(1.0, unknowns.prompt_tokens)
    prompts = LogNormal(type="lognormal", mean=mean, std=mean)
    trace = _trace(unknowns.conditional_rate, unknowns.log_odds_std) if run.policy.k else None
    run = replace(run, trace=trace, workload=replace(run.workload, input_tokens=prompts))
    return simulate(run, true_cost, planner_profile=table)


@lru_cache(maxsize=4)
def _trace(conditional_rate: float, log_odds_std: float) -> Trace:
    """The prompts are of many subjects, so some requests are much easier to draft than others."""
    scores = ndtri((np.arange(_KINDS) + 0.5) / _KINDS)
    kinds = []
    for seed, rate in enumerate(expit(logit(conditional_rate) + log_odds_std * scores)):
        survival = np.cumprod([rate] * _TABLE_GAMMA).tolist()
        trace = synthesise(survival, auc=_AUC, responses=_RESPONSES, seed=seed)
        kinds.append(replace(trace, domains=(str(seed),) * _RESPONSES))
    return join(kinds)
