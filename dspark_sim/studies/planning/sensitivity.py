"""The same scenario with its two least certain inputs off by a share: step cost and acceptance."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from dspark_sim.profiles.profile import ErrorBand, Profile
from dspark_sim.sim.scenario import Scenario
from dspark_sim.traces.trace import Trace

Perturbation = Callable[[Scenario], Scenario]


def perturbations(error: float, band: ErrorBand | None = None) -> dict[str, Perturbation]:
    """By the names that result columns end in. With a `band`, steps vary over that."""
    return {
        "steps_slower": with_step_cost(1 + (band.high if band else error)),
        "steps_faster": with_step_cost(1 + (band.low if band else -error)),
        "acceptance_lower": with_acceptance(1 - error),
        "acceptance_higher": with_acceptance(1 + error),
    }


def band_ends(profile: Profile, acceptance_error: float) -> list[Perturbation]:
    """With both inputs at the kind end of their own error, and then at the harsh end."""

    def both(step_error: float, error: float) -> Perturbation:
        steps, acceptance = with_step_cost(1 + step_error), with_acceptance(1 + error)
        return lambda scenario: steps(acceptance(scenario))

    return [both(profile.band.low, acceptance_error), both(profile.band.high, -acceptance_error)]


def scaled_profile(profile: Profile, factor: float) -> Profile:
    """Every time that is part of a step, multiplied."""

    def scaled(key: str, value: Any) -> Any:
        if isinstance(value, dict) and key != "provenance":
            return {inner: scaled(inner, item) for inner, item in value.items()}
        if value is not None and "ms" in key.split("_") and key != "frontend_ms":
            return np.multiply(value, factor).tolist()
        return value

    return Profile.model_validate(scaled("", profile.model_dump(exclude_unset=True)))


def scaled_acceptance(trace: Trace, k: int, factor: float) -> Trace:
    """A trace in which `factor` times as many of the first k drafts are accepted, or all of them.

    Rows drawn at random accept nothing, or everything. Confidences follow, so they stay as well
    calibrated as they were.
    """
    accepted, confidence = trace.replayed.copy(), trace.confidence
    draws = np.random.default_rng(0).random(len(accepted))
    if factor < 1:
        accepted[draws >= factor] = 0
        gain, floor = factor, 0.0
    else:
        k = min(k, trace.gamma)
        mean = float(np.minimum(accepted[trace.visited_rows()], k).mean())
        floor = min(1.0, (factor - 1) * mean / max(k - mean, 1e-9))
        accepted[draws < floor] = trace.gamma
        gain = 1 - floor
    if confidence is not None:
        survival = floor + gain * np.cumprod(confidence, axis=1, dtype=np.float64)
        before = np.column_stack([np.ones(len(survival)), survival[:, :-1]])
        confidence = np.minimum(1, survival / np.maximum(before, 1e-300)).astype(np.float32)
    return replace(trace, accepted=accepted, confidence=confidence, censored=None)


def with_step_cost(factor: float) -> Perturbation:
    """The policy's table stays as it is: its choices depend only on the ratios of costs."""
    profiles: dict[int, Profile] = {}

    def scaled(profile: Profile) -> Profile:
        if id(profile) not in profiles:
            profiles[id(profile)] = scaled_profile(profile, factor)
        return profiles[id(profile)]

    def vary(scenario: Scenario) -> Scenario:
        pool = scenario.prefill_pool
        pool = pool and replace(pool, profile=scaled(pool.profile))
        return replace(scenario, profile=scaled(scenario.profile), prefill_pool=pool)

    return vary


def with_acceptance(factor: float) -> Perturbation:
    scaled = cache(scaled_acceptance)

    def vary(scenario: Scenario) -> Scenario:
        k = scenario.policy.k
        return replace(scenario, trace=scaled(scenario.trace, k, factor)) if k else scenario

    return vary
