"""Qwen3-32B on an H100: fit on no speculation and six drafts, and predict one to five."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

from dspark_sim.benchmark_results import read_benchmarks
from dspark_sim.profiles.drafters import METHODS
from dspark_sim.studies.fit.fitting import fit_profile
from dspark_sim.studies.fit.reading import Assumptions, to_runs
from dspark_sim.studies.fit.runs import Run, simulate
from dspark_sim.studies.validation.case import (
    PUBLISHED,
    Case,
    ErrorFigure,
    Point,
    error_size,
    points_of,
)

_METHODS = {"eagle3": "eagle", "qwen3-1.7b": "draft_model", "qwen3-4b": "draft_model"}
_FITTED_K = (0, 6)


def validate() -> Case:
    points, kv_limited = [], []
    losses: dict[tuple[str, int | None], float] = {}
    for drafter in _METHODS:
        runs = _runs_of(drafter)
        fitted = [run for run in runs if run.policy.k in _FITTED_K]
        profile = fit_profile(fitted, METHODS[_METHODS[drafter]]).profile
        survival = {r.workload.concurrency: r.survival for r in fitted if r.policy.k}
        throughput: dict[int | None, list[Point]] = {}
        for run in runs:
            k, concurrency = run.policy.k, run.workload.concurrency
            predicted = simulate(
                replace(run, survival=survival[concurrency][:k]), profile, min_requests=1200
            )
            own = list(points_of(f"{drafter}, k={k}", run, predicted, k in _FITTED_K))
            points += own
            kv_limited += own if _is_kv_limited(run) and k not in _FITTED_K else []
            throughput.setdefault(concurrency, []).append(own[0])
        losses |= {(drafter, c): _loss_of_choice(own) for c, own in throughput.items()}

    predicted_points = [point for point in points if not point.was_fitted]
    kv_free = [point for point in predicted_points if point not in kv_limited]
    (drafter, concurrency), loss = max(losses.items(), key=lambda item: item[1])
    return Case(
        "qwen3-32b",
        "Qwen3-32B on an H100, with three autoregressive drafters",
        fitted="For each drafter, `profile fit` on the runs without speculation and with 6 drafts.",
        assumed="Acceptance at 1 to 5 drafts is that of the same load's run with 6.",
        points=points,
        errors=[
            ErrorFigure(
                "throughput, median", error_size(predicted_points, "output_tok_s", 50), 0.03
            ),
            ErrorFigure(
                "throughput, 90th percentile",
                error_size(predicted_points, "output_tok_s", 90),
                0.07,
            ),
            ErrorFigure("throughput, largest", error_size(predicted_points, "output_tok_s", 100)),
            ErrorFigure("TPOT, median", error_size(predicted_points, "mean_tpot_ms", 50), 0.03),
            ErrorFigure("TTFT, median", error_size(predicted_points, "mean_ttft_ms", 50)),
            ErrorFigure("throughput lost with our k, largest", loss, 0.03),
            *_by_group("enough KV", kv_free),
            *_by_group("KV-limited", kv_limited),
        ],
        notes=[
            f"{len(predicted_points) // 3} runs are predicted. In {len(kv_limited) // 3} of them "
            "KV is the bottleneck: the clients' requests would not all fit at full length.",
            f"Our k is the best one measured at {sum(not own for own in losses.values())} of "
            f"{len(losses)} loads. It loses most with {drafter} at concurrency {concurrency}.",
        ],
    )


def _runs_of(drafter: str) -> list[Run]:
    benchmarks = read_benchmarks([PUBLISHED / "qwen3-32b-h100.csv"], [f"drafter=none,{drafter}"])
    runs = to_runs(benchmarks, Assumptions(METHODS[_METHODS[drafter]], None, {}), lambda note: None)
    return sorted(runs, key=lambda run: run.policy.k)


def _is_kv_limited(run: Run) -> bool:
    workload = run.workload
    assert isinstance(workload.input_tokens, int) and isinstance(workload.output_tokens, int)
    wanted = (workload.concurrency or 0) * (workload.input_tokens + workload.output_tokens)
    return wanted > (run.engine.kv_tokens or wanted)


def _loss_of_choice(throughputs: Sequence[Point]) -> float:
    """What is lost in reality by running the k, from 0 to 6, that is predicted to be best."""
    chosen = max(throughputs, key=lambda point: point.predicted)
    return 1 - chosen.measured / max(point.measured for point in throughputs)


def _by_group(group: str, points: Sequence[Point]) -> Iterator[ErrorFigure]:
    metrics = {"throughput": "output_tok_s", "TPOT": "mean_tpot_ms", "TTFT": "mean_ttft_ms"}
    sizes = {"median": 50, "90th percentile": 90}
    for name, size in product(metrics, sizes):
        yield ErrorFigure(
            f"{group}: {name}, {size}", error_size(points, metrics[name], sizes[size])
        )
