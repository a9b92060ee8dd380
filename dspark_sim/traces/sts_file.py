"""SGLang's file of STS temperatures, as `--speculative-dspark-confidence-sts-path` loads it."""

import json
from pathlib import Path
from typing import Annotated

from pydantic import Field

from dspark_sim.errors import InputError
from dspark_sim.files.json_records import Foreign, read_object
from dspark_sim.limits import SETTINGS_FILE
from dspark_sim.traces.calibration import rescaled_to
from dspark_sim.traces.statistics import acceptance
from dspark_sim.traces.trace import Trace

UNKNOWN_STS = "unknown_sts"  # in provenance details: a file that the server applied, unseen here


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
