"""Sequential temperature scaling (STS): section 3.2.1 of the DSpark paper, and SGLang's file."""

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

UNKNOWN_STS = "unknown_sts"  # in provenance details: a file that the server applied, unseen here


def scale(confidence: NDArray[np.floating], temperatures: ArrayLike) -> Floats:
    return np.asarray(expit(logit(confidence.astype(np.float64)) / np.asarray(temperatures)))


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


def with_temperatures(trace: Trace, temperatures: Sequence[float]) -> Trace:
    """The trace rescaled. Its `temperatures` stay relative to the drafter's raw confidences."""
    assert trace.confidence is not None
    return replace(
        trace,
        confidence=scale(trace.confidence, temperatures).astype(np.float32),
        temperatures=tuple(np.multiply(trace.temperatures or 1.0, temperatures).tolist()),
    )


def rescaled_to(trace: Trace, temperatures: Sequence[float]) -> Trace:
    """The trace with these temperatures in place of those that it has."""
    rescaled = with_temperatures(trace, np.divide(temperatures, trace.temperatures or 1.0).tolist())
    return replace(rescaled, temperatures=tuple(temperatures))


def held_out_errors(trace: Trace) -> list[float] | None:
    """ECE by position when each half of the responses is scaled by the other half's fit."""
    assert trace.confidence is not None
    rows = trace.visited_rows()
    responses, response = np.unique(trace.response_of(rows), return_inverse=True)
    if len(responses) < 2:
        return None
    in_first_half = response % 2 == 0
    scaled = np.empty((len(rows), trace.gamma))
    for half in (in_first_half, ~in_first_half):
        scaled[half] = scale(trace.confidence[rows[half]], fit_temperatures(trace, rows[~half]))
    pairs = zip(predicted_survival(scaled).T, trace.outcomes(rows).T, strict=True)
    return [calibration_error(*pair) for pair in pairs]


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
    """The engine scales raw logits, so "before" is before any temperature."""
    rows = calibrated.visited_rows()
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
