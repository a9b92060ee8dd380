"""The cost of scheduling by confidence, from runs with adaptive verification."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from dspark_sim.metrics.summary import Metrics
from dspark_sim.profiles.profile import Profile, SchedulingCost
from dspark_sim.studies.fit.fitting import (
    Fit,
    left_out_of,
    no_closer_than,
    rounded,
    vary,
    weighted_errors,
)
from dspark_sim.studies.fit.runs import Run, simulate
from dspark_sim.studies.fit.solver import Floats, descend, linearise

_ACCEPT_TOLERANCE = 0.05


def with_scheduling(fit: Fit, fixed: Sequence[Run], adaptive: Sequence[Run]) -> Fit:
    """`fit` is of the fixed runs. The result is of those, followed by the adaptive ones."""
    scales_ms = [min(run.step_ms for run in adaptive)]
    if vary([run.in_flight for run in adaptive]):
        scales_ms.append(min(run.step_ms / run.in_flight for run in adaptive))
    targets = [_less_residuals(run, fixed, fit.predicted) for run in adaptive]

    def profile_at(point: Floats) -> Profile:
        step_ms, request_ms, *_ = [*map(rounded, point * scales_ms), 0.0]
        cost = SchedulingCost(ms_per_step=step_ms, ms_per_request=request_ms)
        return fit.profile.model_copy(update={"scheduling": cost})

    def errors_at(point: Floats) -> Floats:
        return weighted_errors(targets, [simulate(run, profile_at(point)) for run in targets])

    model = descend(errors_at, linearise(errors_at, np.zeros(len(scales_ms))), trials=3)
    profile = profile_at(model.point)
    predicted = [simulate(run, profile) for run in adaptive]
    left_out = no_closer_than(adaptive, left_out_of(adaptive, model), predicted)
    return replace(
        fit,
        profile=profile,
        predicted=fit.predicted + predicted,
        left_out=fit.left_out + left_out,
        caveats=[*fit.caveats, *_caveats(adaptive, predicted, len(scales_ms) > 1)],
    )


def _less_residuals(run: Run, fixed: Sequence[Run], predicted: Sequence[Metrics]) -> Run:
    """What the profile misses at a fixed length under the same load is no cost of scheduling."""
    for twin, own in zip(fixed, predicted, strict=True):
        if (twin.workload, twin.policy.k) == (run.workload, run.policy.k):
            ratios = {metric: own[metric] / value for metric, value in twin.measured.items()}
            measured = {name: value * ratios.get(name, 1) for name, value in run.measured.items()}
            return replace(run, measured=measured)
    return run


def _caveats(runs: Sequence[Run], predicted: Sequence[Metrics], has_loads: bool) -> Iterator[str]:
    if not has_loads:
        yield "Adaptive verification ran at one load, so all of `scheduling` is put down to steps."
    if any(run.trace is None for run in runs):
        yield (
            "`scheduling` rests on synthetic confidences. If the drafter's own rank its drafts "
            "worse, that loss is counted as cost. Give a recording of it with --trace."
        )
    for run, own in zip(runs, predicted, strict=True):
        reported = run.trimmed_accept_len
        if reported and abs(own["accept_len"] / reported - 1) > _ACCEPT_TOLERANCE:
            yield (
                f"{run.place} had an accepted length of {reported:.2f}, and its simulation "
                f"{own['accept_len']:.2f}. It trimmed otherwise, so `scheduling` may be off."
            )
            return
