"""Predict how speculative decoding behaves in a serving cluster, without the cluster.

The names below are the public API; modules inside the package may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dspark_sim.api import assert_no_regression, plan, plot, run
    from dspark_sim.errors import InputError
    from dspark_sim.experiment.results import Results
    from dspark_sim.experiment.settings import Experiment
    from dspark_sim.policies.prefix import prefix_schedule
    from dspark_sim.policies.protocol import Batch, DraftPolicy, Outcome, Step
    from dspark_sim.studies.planning.results import Plan

__version__ = "0.1.0"
__all__ = [
    "Batch",
    "DraftPolicy",
    "Experiment",
    "InputError",
    "Outcome",
    "Plan",
    "Results",
    "Step",
    "assert_no_regression",
    "plan",
    "plot",
    "prefix_schedule",
    "run",
]

# Imported on first use, so that `--help` does not wait for numba and pandas.
_HOMES = {
    "DraftPolicy": "policies.protocol",
    "Batch": "policies.protocol",
    "Outcome": "policies.protocol",
    "Step": "policies.protocol",
    "assert_no_regression": "api",
    "plot": "api",
    "Experiment": "experiment.settings",
    "InputError": "errors",
    "Plan": "studies.planning.results",
    "Results": "experiment.results",
    "plan": "api",
    "prefix_schedule": "policies.prefix",
    "run": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dspark_sim' has no attribute '{name}'")
    return getattr(import_module(f"dspark_sim.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
