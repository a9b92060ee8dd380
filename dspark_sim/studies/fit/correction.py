"""Correcting a profile from a few runs. Where they say nothing, it keeps its shape."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.metrics.summary import Metrics
from dspark_sim.profiles.profile import DraftCurve, ErrorBand, Profile
from dspark_sim.studies.fit import factors
from dspark_sim.studies.fit.fitting import STAGES, Fit, Term, no_closer_than, rounded
from dspark_sim.studies.fit.next_runs import Load, loads_around, uncertainty
from dspark_sim.studies.fit.runs import METRIC_NAMES, Run, simulate
from dspark_sim.studies.fit.solver import Floats

_PROBE = 0.1
_REACHES = (1, 0.5, 0.2)  # shares of a step, tried in turn
_SETTLED = 0.1  # a smaller change in every logarithm needs no new slopes
_MAX_FACTOR = 30
_OUTLIER = 2  # in units of a figure's noise. Larger errors count about linearly.
_REWEIGHTINGS = 8
_SURPRISING_FACTOR = 2
_DETERMINED_SHARE = 0.7  # of a factor's spread before the runs
_UNSTATED_SHARE = 0.1  # of a step: the first guess at a time that the start lacks
_BAND_DEVIATIONS = 1.28  # 80% of a normal distribution
_SHAPE_ERROR = 0.1  # that no choice of factors removes, on published benchmarks


def correct_profile(
    start: Profile, runs: Sequence[Run], on_stage: Callable[[int], None] = lambda _: None
) -> Fit:
    """The likeliest factors on the terms of `start`, given one run or more at fixed lengths.

    A run that states no KV size has that of `start`. To predict another, use `with_kv_of`.
    """
    base = _prepared(start, runs)
    runs = [with_kv_of(base, run) for run in runs]
    noise = np.array([factors.NOISE[METRIC_NAMES[m]] for run in runs for m in run.measured])
    errors_at = partial(_errors_at, base, runs)
    point = np.zeros(len(factors.NAMES))
    errors = at_start = errors_at(point)
    used = _used(base, runs)
    for stage in range(1, STAGES):
        jacobian = np.zeros((len(errors), len(point)))
        unprobed = errors_at(point, may_fall=True)
        for index in np.flatnonzero(used).tolist():
            probed = errors_at(point + _PROBE * np.eye(len(point))[index], may_fall=True)
            jacobian[:, index] = (probed - unprobed) / _PROBE
        before = point
        for _ in range(2):
            point, errors = _improved(errors_at, point, errors, jacobian, noise)
        on_stage(stage)
        if np.abs(point - before).max() < _SETTLED:
            break

    run_of_row = np.repeat(np.arange(len(runs)), [len(run.measured) for run in runs])
    left_out = errors.copy()
    for index in range(len(runs)):
        rest = run_of_row != index
        without = _likeliest(point, errors[rest], jacobian[rest], noise[rest])
        left_out[~rest] += jacobian[~rest] @ (without - point)
    profile, predicted = factors.scaled(base, point), _as_metrics(runs, errors)
    band = _band(profile, runs, errors)
    on_stage(STAGES)
    return Fit(
        profile.model_copy(update={"error_band": band}),
        list(_terms(base, point, factors.posterior(jacobian, noise))),
        predicted,
        no_closer_than(runs, _as_metrics(runs, left_out), predicted),
        list(_caveats(start, runs, at_start)),
        at_start=_as_metrics(runs, at_start),
    )


def with_kv_of(profile: Profile, run: Run) -> Run:
    """The run, with the profile's KV pool unless it states its own."""
    if run.engine.kv_tokens or (pool := _pool(profile, run)) is None:
        return run
    if run.longest_request > pool - run.engine.block_size:
        raise InputError(
            f"{run.place}: a request of {run.longest_request:,} tokens cannot fit the starting "
            f"profile's KV pool of {pool:,}. Give the real size with --kv-tokens."
        )
    return replace(run, engine=replace(run.engine, kv_tokens=pool))


def _pool(profile: Profile, run: Run) -> int | None:
    curve = run.policy.drafter.curve(profile) if run.policy.drafter else None
    return profile.kv_tokens_at(run.context_tokens, curve)


def _served(profile: Profile, runs: Sequence[Run]) -> set[str]:
    """The draft curves that price the runs."""
    drafters = {run.policy.drafter for run in runs}
    curves = [drafter.curve(profile) for drafter in drafters if drafter]
    return {kind for kind, curve in profile.draft if curve and any(curve is own for own in curves)}


def _prepared(start: Profile, runs: Sequence[Run]) -> Profile:
    """With the sizes that the runs state, and a first guess at each time that they need."""
    guess_ms = rounded(_UNSTATED_SHARE * start.verify.ms[0])
    guessed = DraftCurve(requests=[1, 256], ms=[guess_ms, 2 * guess_ms])
    drafters = {run.policy.drafter for run in runs}
    missing: dict[str, DraftCurve] = {
        own.kind: ((not own.is_parallel and start.draft.eagle) or guessed).model_copy()
        for own in drafters
        if own and not own.curve(start)
    }
    changes: dict[str, object] = (
        {"draft": start.draft.model_copy(update=missing)} if missing else {}
    )
    if not start.frontend_ms and any(run.figure("TTFT") for run in runs):
        changes["frontend_ms"] = guess_ms
    if start.max_context:
        changes["max_context"] = max(start.max_context, *(run.longest_request for run in runs))
    sizes = [
        run.engine.kv_tokens * (start.kv_tokens or 1) / (_pool(start, run) or 1)
        for run in runs
        if run.engine.kv_tokens
    ]
    if sizes:
        changes["kv_tokens"] = max(1, round(min(sizes)))
    return start.model_copy(update=changes)


def _used(profile: Profile, runs: Sequence[Run]) -> NDArray[np.bool_]:
    idle = {kind for kind, _ in profile.draft} - _served(profile, runs)
    return np.array([name not in idle for name in factors.NAMES])


def _errors_at(
    profile: Profile, runs: Sequence[Run], point: Floats, may_fall: bool = False
) -> Floats:
    """The logarithm of simulated over measured, for each figure."""
    scaled = factors.scaled(profile, point, may_fall)
    predicted = [simulate(run, scaled) for run in runs]
    return np.log(
        [
            own[metric] / value
            for run, own in zip(runs, predicted, strict=True)
            for metric, value in run.measured.items()
        ]
    )


def _as_metrics(runs: Sequence[Run], errors: Floats) -> list[Metrics]:
    ratios = iter(np.exp(errors).tolist())
    return [{name: value * next(ratios) for name, value in run.measured.items()} for run in runs]


def _likeliest(point: Floats, errors: Floats, jacobian: Floats, noise: Floats) -> Floats:
    """By the linear model at `point`."""
    wanted, widened = jacobian @ point - errors, noise
    for _ in range(_REWEIGHTINGS):
        best = factors.posterior(jacobian, widened) @ jacobian.T @ (wanted / widened**2)
        widened = noise * np.sqrt(np.hypot(1, (jacobian @ best - wanted) / noise / _OUTLIER))
    return np.asarray(np.clip(best, -np.log(_MAX_FACTOR), np.log(_MAX_FACTOR)))


def _improved(
    errors_at: Callable[[Floats], Floats],
    point: Floats,
    errors: Floats,
    jacobian: Floats,
    noise: Floats,
) -> tuple[Floats, Floats]:
    """A step towards the likeliest point, if the simulator confirms it."""

    def loss(point: Floats, errors: Floats) -> float:
        misfit = 2 * _OUTLIER**2 * np.hypot(1, errors / noise / _OUTLIER).sum()
        return float(misfit + point @ np.linalg.solve(factors.prior(), point))

    step = _likeliest(point, errors, jacobian, noise) - point
    for reach in _REACHES:
        trial = point + reach * step
        if loss(trial, found := errors_at(trial)) < loss(point, errors):
            return trial, found
    return point, errors


def _band(profile: Profile, runs: Sequence[Run], errors: Floats) -> ErrorBand:
    made = list(map(Load.of, runs))
    is_steady = [METRIC_NAMES[metric] != "TTFT" for run in runs for metric in run.measured]
    misfit = max(_SHAPE_ERROR, float(np.sqrt(np.mean(errors[is_steady] ** 2))))
    spread = np.hypot(uncertainty(profile, loads_around(profile, made), made), misfit)
    low, high = np.expm1(min(4, _BAND_DEVIATIONS * spread) * np.array([-1, 1])).round(3).tolist()
    return ErrorBand(low=low, high=high)


def _terms(profile: Profile, point: Floats, covariance: Floats) -> Iterator[Term]:
    """The factors that change something."""
    spreads, before = (np.sqrt(np.diag(own)) for own in (covariance, factors.prior()))
    unchanged = factors.scaled(profile, 0 * point)
    for index, own in enumerate(np.eye(len(point))):
        if factors.scaled(profile, own) != unchanged:
            ends = np.exp(point[index] + _BAND_DEVIATIONS * spreads[index] * np.array([0, -1, 1]))
            factor, low, high = ends.tolist()
            is_determined = bool(spreads[index] < _DETERMINED_SHARE * before[index])
            yield Term(factors.DESCRIPTIONS[index], factor, low, high, is_determined)


def _caveats(start: Profile, runs: Sequence[Run], at_start: Floats) -> Iterator[str]:
    kind = start.provenance.kind
    is_steady = [METRIC_NAMES[metric] != "TTFT" for run in runs for metric in run.measured]
    if (ratio := np.exp(np.median(np.abs(at_start[is_steady])))) > _SURPRISING_FACTOR:
        yield (
            f"The starting profile was off by a factor of {ratio:.1f}. Check that it is of this "
            "model, GPU and layout."
        )
    loads = sorted({round(run.in_flight) for run in runs})
    span = f"{loads[0]:,}" + f" to {loads[-1]:,}" * (len(loads) > 1)
    yield (
        f"The runs had about {span} in flight. At other loads and lengths it keeps the shape of "
        f"the starting profile, which is {kind}."
    )
    lent = {kind for kind, curve in start.draft if curve} - _served(start, runs)
    if lent:
        yield (
            f"No run used these drafters, so their costs are estimated, by scaling the starting "
            f"profile's: {', '.join(sorted(lent))}."
        )
    if all(run.policy.k for run in runs):
        yield "Every run speculates, so results without speculation are estimated too."
