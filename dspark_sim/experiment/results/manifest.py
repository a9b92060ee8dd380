"""The record of what went into a folder of results."""

import platform
from importlib.metadata import version
from typing import Any

from dspark_sim import __version__
from dspark_sim.experiment.points.inputs import Inputs
from dspark_sim.experiment.running.fingerprint import LIBRARIES

TOOL = "dspark-sim"


def manifest_of(inputs: Inputs, resolved: dict[str, Any], warnings: list[str]) -> dict[str, Any]:
    """It holds no clock time, so that one seed gives the same bytes."""
    return {
        "version": 1,
        "tool": TOOL,
        "versions": {
            TOOL: __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in LIBRARIES},
        },
        "settings": inputs.settings.model_dump(mode="json"),
        "resolved": resolved,
        "inputs": [
            {
                "kind": file.kind,
                "name": file.name,
                "sha256": file.sha256,
                "provenance": file.content.provenance.model_dump(mode="json"),
            }
            for file in inputs.files.values()
        ],
        "policy_sources": inputs.script_digests,
        "warnings": warnings,
    }
