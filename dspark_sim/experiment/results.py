"""Running a sweep, and what comes of it."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import pandas as pd

from dspark_sim import __version__
from dspark_sim.experiment.answer import answer
from dspark_sim.experiment.cautions import list_warnings
from dspark_sim.experiment.comparison import Panel, compare, gains_table
from dspark_sim.experiment.execute import execute
from dspark_sim.experiment.sweep import Sweep

TOOL = "dspark-sim"


@dataclass(frozen=True, eq=False)
class Results:
    summary: pd.DataFrame = field(repr=False)
    """As summary.csv: one row per policy and point."""
    gains: pd.DataFrame = field(repr=False)
    """As gains.csv: one row per policy and `sla`."""
    answer: list[str]
    """The gains over the baseline, in sentences."""
    warnings: list[str]
    manifest: dict[str, Any] = field(repr=False)
    """As manifest.json: settings, versions, input hashes and provenance."""


@dataclass(frozen=True)
class Findings:
    """The results, with the structure that figures and tables are drawn from."""

    results: Results
    panels: list[Panel]
    sweep: Sweep


def run_sweep(
    sweep: Sweep, workers: int | None, on_progress: Callable[[int, int], None]
) -> Findings:
    outcomes = execute(sweep, workers, on_progress)
    summary, panels = compare(sweep, outcomes)
    warnings = list_warnings(sweep, outcomes, summary, panels)
    sentences = answer(panels, sweep.load_axis, sweep.inputs.settings.slo)
    gains = gains_table(sweep, panels)
    manifest = _manifest(sweep, panels) | {"warnings": warnings}
    return Findings(Results(summary, gains, sentences, warnings, manifest), panels, sweep)


def _manifest(sweep: Sweep, panels: list[Panel]) -> dict[str, Any]:
    """It holds no clock time, so that one seed gives the same bytes."""
    inputs = sweep.inputs
    return {
        "version": 1,
        "tool": TOOL,
        "versions": {
            TOOL: __version__,
            "python": platform.python_version(),
            **{name: version(name) for name in ("numba", "numpy", "scipy", "simpy")},
        },
        "settings": inputs.settings.model_dump(mode="json"),
        "resolved": {
            "baseline": sweep.baseline.label,
            "policies": {
                curve.contender.label: curve.contender.values
                | {
                    "name": curve.contender.name,
                    "trace": inputs.name_of(curve.contender.trace),
                    "planner_profile": inputs.name_of(curve.contender.planner_profile),
                }
                for curve in panels[0].curves
            },
            "points": [
                {
                    **point.load,
                    **point.panel,
                    "requests": point.scenario.workload.requests,
                    "warm_up_requests": point.scenario.workload.warm_up,
                    "kv_tokens": point.scenario.kv_tokens,
                    "gpus": point.scenario.gpus,
                }
                for point in sweep.points
                if point.contender is sweep.baseline
            ],
        },
        "inputs": [
            {
                "kind": file.kind,
                "name": file.name,
                "sha256": file.sha256,
                "provenance": file.content.provenance.model_dump(mode="json"),
            }
            for file in inputs.files.values()
        ],
    }
