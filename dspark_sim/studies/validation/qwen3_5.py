"""Qwen3.5-35B on two B300s: a published cost table, and adaptive verification planned with it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dspark_sim.files.bundled import bundled
from dspark_sim.policies.dspark import Dspark
from dspark_sim.profiles.drafters import METHODS
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.fit.fitting import weighted_errors
from dspark_sim.studies.fit.runs import Engine, Run, simulate
from dspark_sim.studies.fit.solver import Floats, descend, linearise
from dspark_sim.studies.validation.case import (
    Case,
    ErrorFigure,
    Point,
    error_size,
    points_of,
    published,
    steady_loop,
)
from dspark_sim.traces.survival import survival_from_length
from dspark_sim.workloads.lengths import Uniform
from dspark_sim.workloads.traffic import Workload

# By concurrency: the requests in a run, and the accepted length of 7 fixed drafts. They are those
# of the same author's runs of this pair on one GPU (published/README.md), which stop at 128.
_SIBLING_RUNS = {
    1: (24, 2.708),
    8: (96, 2.991),
    32: (192, 2.951),
    64: (320, 2.926),
    128: (512, 2.942),
    256: (1024, 2.942),
}
_INPUT_TOKENS = 1080
_OUTPUT_TOKENS = Uniform(type="uniform", min=276, max=1024)  # the published mean and cap
_VLLM_ADAPTIVE = Dspark(7, METHODS["dflash"], lag=1)
_MIN_REQUESTS = 2000  # over the repeats of a run
_HOST_SCALE_MS = 4.0


def validate() -> Case:
    table = read_profile(bundled("profile")["qwen3.5-35b-b300"])
    engine = table.model_copy(update={"pipeline_steps": 1})  # vLLM's default scheduling depth
    runs = _runs()
    floor_ms = _fit_floor_ms(runs[0], engine, table)
    steady = [
        replace(run, workload=steady_loop(load, _INPUT_TOKENS, _OUTPUT_TOKENS))
        for run, load in zip(runs, _SIBLING_RUNS, strict=True)
    ]

    points: list[Point] = []
    errors = []
    for series, own_runs, profile, first_load, aim in (
        ("nothing fitted", runs, engine, 8, 0.1),
        ("host time fitted", runs, _with_floor(engine, floor_ms), 1, 0.1),
        ("as a steady loop", steady, engine, 8, None),
    ):
        own_points: list[Point] = []
        for run in own_runs:
            was_fitted = profile is not engine and run is runs[0]
            predicted = simulate(run, profile, table, _MIN_REQUESTS)
            own_points += points_of(series, run, predicted, was_fitted)
        points += own_points
        errors += _largest_errors(series, own_points, first_load, aim)

    ours, theirs = (_decoding_shares(points[: 2 * len(runs)], k) for k in ("predicted", "measured"))
    return Case(
        "qwen3.5-35b",
        "Qwen3.5-35B-A3B on two B300s, with vLLM's adaptive verification",
        fitted=f"First nothing. Then, on concurrency 1, a host that keeps the target's pass from "
        f"taking less than {floor_ms:.2f} ms.",
        assumed="The numbers of requests and the accepted lengths of the same pair's runs on one "
        "GPU; one conditional acceptance rate; confidences as good as DSpark's; outputs of 276 to "
        "1,024 tokens.",
        points=points,
        errors=errors,
        notes=[
            f"Throughput × TPOT, the number of requests that are decoding, is {theirs} of the "
            f"concurrency as measured, and {ours} as simulated. Runs this short spend much of "
            "their time in ramp-up and drain, which a steady loop leaves out."
        ],
    )


def _runs() -> list[Run]:
    runs = []
    outcomes = published("qwen3.5-35b-b300").query("arm == 'adaptive_measured_table'")
    for row in outcomes.to_dict("records"):
        requests, accept_len = _SIBLING_RUNS[row["concurrency"]]
        runs.append(
            Run(
                f"concurrency {row['concurrency']}",
                _VLLM_ADAPTIVE,
                tuple(survival_from_length(accept_len, _VLLM_ADAPTIVE.k, "accepted length")),
                Workload(row["concurrency"], None, _INPUT_TOKENS, _OUTPUT_TOKENS, requests),
                Engine(max_num_batched_tokens=16384),  # vLLM's default on a B300
                {"output_tok_s": row["output_tok_s"], "mean_tpot_ms": row["tpot_ms"]},
            )
        )
    return runs


def _fit_floor_ms(run: Run, engine: Profile, table: Profile) -> float:
    def floor_ms(point: Floats) -> float:
        return round(float(point[0]) * _HOST_SCALE_MS, 3)

    def errors_at(point: Floats) -> Floats:
        profile = _with_floor(engine, floor_ms(point))
        return weighted_errors([run], [simulate(run, profile, table)])

    return floor_ms(descend(errors_at, linearise(errors_at, np.ones(1)), trials=2).point)


def _with_floor(profile: Profile, floor_ms: float) -> Profile:
    """Asynchronous scheduling overlaps the host with the GPU, so the slower sets the pace."""
    ms = np.maximum(profile.verify.ms, floor_ms).tolist()
    return profile.model_copy(update={"verify": profile.verify.model_copy(update={"ms": ms})})


def _decoding_shares(points: Sequence[Point], side: str) -> str:
    """`points` alternate between throughput and TPOT."""
    shares = [
        getattr(throughput, side) * getattr(tpot, side) / 1000 / tpot.concurrency
        for throughput, tpot in zip(points[::2], points[1::2], strict=True)
    ]
    return f"{min(shares):.0%} to {max(shares):.0%}"


def _largest_errors(
    series: str, points: Sequence[Point], first_load: int, aim: float | None
) -> list[ErrorFigure]:
    judged = [point for point in points if point.concurrency >= first_load]
    where = f"largest from concurrency {first_load}"
    return [
        ErrorFigure(f"{series}: {name}, {where}", error_size(judged, metric, 100), aim)
        for name, metric in (("throughput", "output_tok_s"), ("TPOT", "mean_tpot_ms"))
    ]
