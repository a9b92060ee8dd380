"""Qwen3.5-35B on two B300s: a published cost table, and adaptive verification planned with it."""

from collections.abc import Sequence

import numpy as np

from dspark_sim.files.bundled import bundled
from dspark_sim.policies.dspark import Dspark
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

_ACCEPT_LEN, _ACCEPT_LEN_RANGE = 2.87, (2.71, 3.02)
_INPUT_TOKENS = 1080
_OUTPUT_TOKENS = Uniform(type="uniform", min=276, max=1024)  # the published mean and cap
_VLLM_ADAPTIVE = Dspark(k=7, lag=1)
_FIRST_JUDGED_LOAD = 8
_HOST_SCALE_MS = 4.0


def validate() -> Case:
    table = read_profile(bundled("profile")["qwen3.5-35b-b300"])
    engine = table.model_copy(update={"pipeline_steps": 1})  # vLLM's default scheduling depth
    runs = _runs(_ACCEPT_LEN)
    host_ms = _fit_host_ms(runs[0], engine, table)
    with_host = engine.model_copy(update={"host_ms_per_step": host_ms})

    points: list[Point] = []
    errors = []
    for series, own_runs, profile in (
        ("nothing fitted", runs, engine),
        ("host time fitted", runs, with_host),
        *((f"accepted length {own}", _runs(own), engine) for own in _ACCEPT_LEN_RANGE),
    ):
        own_points: list[Point] = []
        for run in own_runs:
            was_fitted = profile is with_host and run is runs[0]
            own_points += points_of(series, run, simulate(run, profile, table), was_fitted)
        points += own_points
        errors += _largest_errors(series, own_points, aim=0.1 if own_runs is runs else None)

    ours, theirs = (_decoding_shares(points[: 2 * len(runs)], k) for k in ("predicted", "measured"))
    return Case(
        "qwen3.5-35b",
        "Qwen3.5-35B-A3B on two B300s, with vLLM's adaptive verification",
        fitted=f"First nothing. Then a host time of {host_ms:.2f} ms a step, on concurrency 1.",
        assumed=f"One conditional acceptance rate, for an accepted length of {_ACCEPT_LEN}; "
        "confidences as good as DSpark's; a steady closed loop; outputs of 276 to 1,024 tokens.",
        points=points,
        errors=errors,
        notes=[
            f"Throughput × TPOT, the number of requests that are decoding, is {theirs} of the "
            f"concurrency as measured, and {ours} as simulated. The measured clients spent the "
            "rest waiting for a first token, or in the ramp-up and drain of a run whose length is "
            "not published. A steady loop cannot match both metrics more closely than that."
        ],
    )


def _runs(accept_len: float) -> list[Run]:
    outcomes = published("qwen3.5-35b-b300").query("arm == 'adaptive_measured_table'")
    survival = tuple(survival_from_length(accept_len, _VLLM_ADAPTIVE.k, "accepted length"))
    return [
        Run(
            f"concurrency {row['concurrency']}",
            _VLLM_ADAPTIVE,
            survival,
            steady_loop(row["concurrency"], _INPUT_TOKENS, _OUTPUT_TOKENS),
            Engine(max_num_batched_tokens=16384),  # vLLM's default on a B300
            {"output_tok_s": row["output_tok_s"], "mean_tpot_ms": row["tpot_ms"]},
        )
        for row in outcomes.to_dict("records")
    ]


def _fit_host_ms(run: Run, engine: Profile, table: Profile) -> float:
    def errors_at(point: Floats) -> Floats:
        profile = engine.model_copy(update={"host_ms_per_step": _host_ms(point)})
        return weighted_errors([run], [simulate(run, profile, table)])

    best = descend(errors_at, linearise(errors_at, np.zeros(1)), trials=2)
    return _host_ms(best.point)


def _host_ms(point: Floats) -> float:
    return round(float(point[0]) * _HOST_SCALE_MS, 3)


def _decoding_shares(points: Sequence[Point], side: str) -> str:
    """`points` alternate between throughput and TPOT."""
    shares = [
        getattr(throughput, side) * getattr(tpot, side) / 1000 / tpot.concurrency
        for throughput, tpot in zip(points[::2], points[1::2], strict=True)
    ]
    return f"{min(shares):.0%} to {max(shares):.0%}"


def _largest_errors(series: str, points: Sequence[Point], aim: float | None) -> list[ErrorFigure]:
    judged = [point for point in points if point.concurrency >= _FIRST_JUDGED_LOAD]
    return [
        ErrorFigure(
            f"{series}: {name}, largest from concurrency 8", error_size(judged, metric, 100), aim
        )
        for name, metric in (("throughput", "output_tok_s"), ("TPOT", "mean_tpot_ms"))
    ]
