"""The three checks of a policy, and the experiment that a lone policy is tried in."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass

from dspark_sim.experiment.inputs import Inputs, open_experiment
from dspark_sim.experiment.policies import PolicyVariant
from dspark_sim.experiment.sweep import Sweep
from dspark_sim.experiment.user_code import is_entry_point
from dspark_sim.policies.table import POLICY_TYPES
from dspark_sim.studies.audit.made_up import (
    APPENDIX_A,
    Perturbations,
    distance_from_target,
    output_distribution,
    perturb,
    random_toys,
)
from dspark_sim.studies.audit.real_steps import RealSteps, perturb_runs

_ROUNDING = 1e-9
# The load rises from a lone request until the KV cache is full and a queue forms.
_RISING_LOAD = {
    "version": 1,
    "profile": "qwen3.5-35b-b300",
    "trace": "smollm2-pair",
    "workload": {
        "schedule": [
            {"duration_s": duration_s, "rate": rate}
            for duration_s, rate in ((6, 1), (2, 15), (2, 35), (2, 60), (3, 85), (2, 170))
        ],
        "input_tokens": {"type": "lognormal", "mean": 400, "std": 1400, "max": 40_000},
        "output_tokens": {"type": "lognormal", "mean": 300, "std": 300, "max": 3000},
    },
    "engine": {"kv_tokens": 220_000},
}


@dataclass(frozen=True)
class Verdict:
    real_steps: RealSteps
    made_up_steps: Perturbations
    appendix_a_chance: float  # of emitting A, which the target does with 0.7
    largest_distance: float  # from the target's distribution, over all toys

    @property
    def leaks(self) -> int:
        return bool(self.real_steps.example) + self.made_up_steps.leaks

    @property
    def trials(self) -> int:
        return self.real_steps.trials + self.made_up_steps.trials

    @property
    def example(self) -> str:
        return self.real_steps.example or self.made_up_steps.example

    @property
    def passed(self) -> bool:
        return not self.leaks and self.largest_distance < _ROUNDING


def audit(sweep: Sweep, variant: PolicyVariant) -> Verdict:
    """Only a policy that is shown confidences can tell real steps from perturbed ones."""
    policy, scenarios = variant.policy, [p.scenario for p in sweep.points if p.variant is variant]
    names = [name for name, _ in scenarios[0].classes]
    models = [APPENDIX_A, *random_toys()]
    outputs = [output_distribution(policy, toy, names) for toy in models]
    planners = {id(own.planner_profile): own.planner_profile for own in scenarios}
    concurrency = max(own.workload.concurrency or 1 for own in scenarios)
    return Verdict(
        perturb_runs(scenarios if policy.needs_confidence else (), sweep.inputs.settings.seed),
        perturb(policy, list(planners.values()), names, concurrency),
        outputs[0].get((0,), 0.0),
        max(map(distance_from_target, outputs, models)),
    )


def open_subject(subject: str, overrides: Sequence[str]) -> Inputs:
    """An experiment as it is, or one for a lone policy."""
    if subject in POLICY_TYPES:
        entry = {"type": subject}
    elif re.search(r"\.py$|:[\w.]+$", subject) or is_entry_point(subject):
        entry = {"type": "python", "policy": subject}
    else:
        return open_experiment(subject, overrides)
    return open_experiment(copy.deepcopy(_RISING_LOAD) | {"policies": [entry]}, overrides)
