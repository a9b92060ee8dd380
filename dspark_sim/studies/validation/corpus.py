"""Estimates against public benchmarks, each with constants that never saw its family of models."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import yaml

from dspark_sim.metrics.summary import Metrics
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.estimate.estimator import Replica
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.validation.case import PUBLISHED, Case, ErrorFigure, Point
from dspark_sim.studies.validation.corpus_runs import PublicRun, public_runs

_SAME_LENGTH = 0.1  # runs whose lengths differ by less are of one workload

Result = tuple[PublicRun, Metrics]


def held_out_profile(run: PublicRun) -> Profile:
    return _profile(run.deployment, run.family)


@cache
def _profile(deployment: Deployment, family: str) -> Profile:
    return Replica.of(deployment).profile(_calibrations()[family])


@cache
def _calibrations() -> dict[str, Any]:
    text = (PUBLISHED / "corpus-constants.yaml").read_bytes()
    by_family: dict[str, Any] = yaml.load(text, yaml.CSafeLoader)
    return by_family


def validate(every: int = 1) -> Case:
    """`every` takes only each so-manieth run."""
    results = [(run, run.simulate(held_out_profile(run))) for run in public_runs()[::every]]
    tpot = np.array([_error(result, result[0].tpot_metric) for result in results])
    runs = [run for run, _ in results]

    def medians(label: str, groups: Sequence[str]) -> Iterator[ErrorFigure]:
        for group in sorted(set(groups)):
            own = tpot[np.array(groups) == group]
            yield ErrorFigure(f"TPOT, median of {len(own)} {label} {group}", _size(own, 50))

    def both(name: str, errors: Any, aims: Sequence[float | None]) -> Iterator[ErrorFigure]:
        for text, percentile, aim in zip(
            ("median", "90th percentile"), (50, 90), aims, strict=True
        ):
            if len(errors):
                yield ErrorFigure(f"{name}, {text}", _size(errors, percentile), aim)

    def errors_in(metric: str) -> list[float]:
        return [_error(result, metric) for result in results if metric in result[0].measured]

    by_source = list(medians("from", [run.source for run in runs]))
    speed_ups = list(_speed_up_errors(results))
    low, high = np.percentile(1 / (1 + tpot[np.isfinite(tpot)]) - 1, [10, 90])
    return Case(
        "corpus",
        f"Estimates from a config and a data sheet, against {len(runs):,} public benchmark runs",
        fitted="Nothing of the family of models that is predicted. The estimator's constants were "
        "fitted to the other families.",
        assumed="Each engine's usual limits and share of memory; ten requests for each client, "
        "where the source does not say; and no cached prompts.",
        points=[
            Point(_series(run), run.workload.concurrency or math.nan, name, own[name], value)
            for run, own in results
            for name, value in run.measured.items()
        ],
        errors=[
            *both("TPOT", tpot, (0.13, 0.35)),
            ErrorFigure(
                "TPOT, mean of the sources' medians", np.mean([e.error for e in by_source]).item()
            ),
            *both("speed-up from speculation", speed_ups, (0.12, None)),
            *both("throughput", errors_in("output_tok_s"), (None, None)),
            *both("TTFT", errors_in("mean_ttft_ms"), (None, None)),
            *medians("runs of", [run.family for run in runs]),
            *medians("runs on", [run.deployment.engine for run in runs]),
            *by_source,
        ],
        notes=[
            f"In four runs of five, measured TPOT was from {low:+.0%} to {high:+.0%} off the "
            f"estimate. The speed-ups are of {len(speed_ups)} runs that have a twin without "
            "speculation."
        ],
    )


def _series(run: PublicRun) -> str:
    lengths = f"{run.input_tokens:.0f} in {run.output_tokens:.0f} out"
    parts = run.family, run.deployment.engine, run.source, run.deployment.name, lengths
    return ", ".join([*parts, f"k={run.policy.k}"])


def _error(result: Result, metric: str) -> float:
    """Infinite if the simulator served nothing, so that a refusal counts as a miss."""
    run, predicted = result
    return (
        math.inf if math.isnan(predicted[metric]) else predicted[metric] / run.measured[metric] - 1
    )


def _size(errors: Any, percentile: float) -> float:
    return float(np.percentile(np.abs(errors), percentile, method="higher"))


def _speed_up_errors(results: Sequence[Result]) -> Iterator[float]:
    """In TPOT, against the mean of the runs of that server, load and lengths with no drafts."""

    def setting(run: PublicRun) -> tuple[Any, ...]:
        return run.server, run.workload.concurrency, run.workload.rate

    plain = defaultdict(list)
    for result in results:
        if not result[0].policy.k:
            plain[setting(result[0])].append(result)
    for run, predicted in results:
        twins = [
            1 + _error((twin, own), twin.tpot_metric)
            for twin, own in plain[setting(run)]
            if math.isclose(twin.input_tokens, run.input_tokens, rel_tol=_SAME_LENGTH)
            and math.isclose(twin.output_tokens, run.output_tokens, rel_tol=_SAME_LENGTH)
        ]
        if run.policy.k and twins:
            yield float(np.mean(twins)) / (1 + _error((run, predicted), run.tpot_metric)) - 1
