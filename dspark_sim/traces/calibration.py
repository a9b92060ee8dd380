"""Sequential temperature scaling (STS): section 3.2.1 of the DSpark paper, and SGLang's file.

A temperature cannot remove a bias, so an offset of the log-odds may be fitted beside it.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from scipy.special import expit, logit

from dspark_sim.errors import InputError
from dspark_sim.files.json import Foreign, read_object
from dspark_sim.limits import SETTINGS_FILE
from dspark_sim.traces.statistics import Floats, acceptance, calibration_error, predicted_survival
from dspark_sim.traces.trace import Trace

# Log-spaced over [0.1, 10], nearest to 1 first, so that a tie changes the least.
_GRID = [10 ** (step / 100) for step in sorted(range(-100, 101), key=abs)]

_PRIOR_WEIGHT = 1.0  # pulls a fit on few rows towards no change

UNKNOWN_STS = "unknown_sts"  # in provenance details: a file that the server applied, unseen here


def scale(
    confidence: NDArray[np.floating], temperatures: ArrayLike, offsets: ArrayLike = 0.0
) -> Floats:
    log_odds = logit(confidence.astype(np.float64)) / np.asarray(temperatures)
    return np.asarray(expit(log_odds + np.asarray(offsets)))


def fit_temperatures(trace: Trace, rows: NDArray[np.int64]) -> list[float]:
    """Left to right, the temperature that best calibrates survival with the earlier ones fixed."""
    assert trace.confidence is not None
    temperatures = []
    survival = np.ones(len(rows))
    for confidence, survived in zip(trace.confidence[rows].T, trace.outcomes(rows).T, strict=True):
        errors = [calibration_error(survival * scale(confidence, t), survived) for t in _GRID]
        temperatures.append(_GRID[int(np.argmin(np.round(errors, 12)))])
        survival = survival * scale(confidence, temperatures[-1])
    return temperatures


def fit_with_offsets(trace: Trace, rows: NDArray[np.int64]) -> tuple[list[float], list[float]]:
    """Temperatures and offsets, by Platt scaling on the rounds that reached each position.

    Two parameters that minimised a binned ECE would fit its noise, so these maximise likelihood.
    """
    assert trace.confidence is not None
    survived = trace.outcomes(rows).astype(np.float64)
    reached = np.column_stack([np.ones(len(rows)), survived[:, :-1]])
    log_odds = logit(trace.confidence[rows].astype(np.float64))
    fits = [_platt(*own) for own in zip(log_odds.T, reached.T, survived.T, strict=True)]
    return [1 / slope for slope, _ in fits], [offset for _, offset in fits]


def with_temperatures(
    trace: Trace, temperatures: Sequence[float], offsets: Sequence[float] | None = None
) -> Trace:
    """The trace rescaled. What it states stays relative to the drafter's raw confidences."""
    assert trace.confidence is not None
    in_all = np.divide(trace.offsets or 0.0, temperatures) + np.asarray(offsets or 0.0)
    return replace(
        trace,
        confidence=scale(trace.confidence, temperatures, offsets or 0.0).astype(np.float32),
        temperatures=tuple(np.multiply(trace.temperatures or 1.0, temperatures).tolist()),
        offsets=tuple(in_all.tolist()) if offsets or trace.offsets else None,
    )


def rescaled_to(trace: Trace, temperatures: Sequence[float]) -> Trace:
    """The trace with these temperatures in place of any calibration that it has."""
    trace = trace.uncalibrated() if trace.offsets else trace
    rescaled = with_temperatures(trace, np.divide(temperatures, trace.temperatures or 1.0).tolist())
    return replace(rescaled, temperatures=tuple(temperatures))


def held_out_errors(trace: Trace, with_offsets: bool = False) -> list[float] | None:
    """ECE by position when each half of the responses is scaled by the other half's fit."""
    assert trace.confidence is not None
    rows = trace.visited_rows()
    responses, response = np.unique(trace.response_of(rows), return_inverse=True)
    if len(responses) < 2:
        return None
    in_first_half = response % 2 == 0
    scaled = np.empty((len(rows), trace.gamma))
    for half in (in_first_half, ~in_first_half):
        others = rows[~half]
        fit = fit_with_offsets(trace, others) if with_offsets else [fit_temperatures(trace, others)]
        scaled[half] = scale(trace.confidence[rows[half]], *fit)
    pairs = zip(predicted_survival(scaled).T, trace.outcomes(rows).T, strict=True)
    return [calibration_error(*pair) for pair in pairs]


def _platt(log_odds: Floats, reached: Floats, survived: Floats) -> tuple[float, float]:
    """The slope and the offset. A confidence of exactly 0 or 1 stays so, and is left out."""
    from scipy.optimize import minimize  # slow to load

    kept = np.isfinite(log_odds)
    terms = np.column_stack([log_odds, np.ones_like(log_odds)])[kept]
    reached, survived, unchanged = reached[kept], survived[kept], np.array([1.0, 0.0])

    def loss(fit: Floats) -> tuple[float, Floats]:
        scaled, moved = terms @ fit, fit - unchanged
        value = reached @ np.logaddexp(0, scaled) - survived @ scaled
        gradient = (reached * expit(scaled) - survived) @ terms
        return value + _PRIOR_WEIGHT * moved @ moved / 2, gradient + _PRIOR_WEIGHT * moved

    found = minimize(loss, unchanged, jac=True, bounds=[(min(_GRID), max(_GRID)), (-10, 10)])
    slope, offset = found.x.round(4).tolist()
    return slope, offset


class _StsFile(Foreign):
    temperatures: list[Annotated[float, Field(ge=1e-6, le=1e6)]]


def read_sts(path: Path, gamma: int) -> list[float]:
    temperatures = read_object(path, SETTINGS_FILE).validate(_StsFile).temperatures
    if len(temperatures) != gamma:
        raise InputError(
            f"{path}: has {len(temperatures)} temperatures, but the trace has blocks of {gamma}. "
            "Give the file that was fitted for this block size."
        )
    return temperatures


def sts_bytes(calibrated: Trace, dataset: str) -> bytes:
    """The engine scales raw logits, so "before" is before any temperature.

    The file cannot carry offsets. Temperatures that were fitted beside them would be wrong alone,
    so it then gets those that are best without.
    """
    rows = calibrated.visited_rows()
    if calibrated.offsets:
        raw = calibrated.uncalibrated()
        calibrated = with_temperatures(raw, fit_temperatures(raw, rows))
    content = {
        "temperatures": calibrated.temperatures,
        "dataset": dataset,
        "num_samples": len(rows),
        "ece_before": acceptance(rescaled_to(calibrated, [1.0] * calibrated.gamma), rows).ece,
        "ece_after": acceptance(calibrated, rows).ece,
    }
    return (json.dumps(content, indent=2, allow_nan=False) + "\n").encode()


def check_raw_is_known(trace: Trace, name: str) -> None:
    if applied := trace.provenance.details.get(UNKNOWN_STS):
        raise InputError(
            f"{name}: the server had already scaled its confidences with {applied}, and SGLang's "
            "temperatures apply to raw ones. Import the dump again with --sts and that file."
        )
