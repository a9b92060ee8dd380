"""Both examinations of one policy."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

from dspark_sim.experiment.points.contenders import Contender
from dspark_sim.experiment.points.inputs import Inputs, open_experiment
from dspark_sim.experiment.settings.scripts import is_entry_point
from dspark_sim.policies.policy import Policy, PolicyType
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.audit import toys
from dspark_sim.studies.audit.perturbation import Perturbations, perturb

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Verdict:
    perturbations: Perturbations
    appendix_a_chance: float  # of emitting A, which the target does with 0.7
    largest_distance: float  # from the target's distribution, over all toys

    @property
    def passed(self) -> bool:
        return not self.perturbations.leaks and self.largest_distance < _ROUNDING


def audit(
    policy: Policy,
    profiles: Sequence[Profile] = (),
    class_names: Sequence[str] = ("",),
    concurrency: int = 1,
) -> Verdict:
    models = [toys.APPENDIX_A, *toys.random_toys()]
    outputs = [toys.output_distribution(policy, toy, class_names) for toy in models]
    distance = max(map(toys.distance_from_target, outputs, models))
    return Verdict(
        perturb(policy, profiles, class_names, concurrency), outputs[0].get((0,), 0.0), distance
    )


def audit_contender(inputs: Inputs, contender: Contender) -> Verdict:
    """With the experiment's own profiles, classes and load."""
    profiles = [inputs.profile(name, ("profile",)) for name in inputs.settings.profiles]
    class_names = [kind.name for kind in inputs.settings.workload.classes or ()] or [""]
    planners = [contender.planner_profile] if contender.planner_profile else profiles
    return audit(
        contender.policy, planners, class_names, max(inputs.settings.workload.concurrency or [1])
    )


def open_subject(subject: str, overrides: Sequence[str]) -> Inputs:
    """An experiment as it is. A lone policy gets the quickstart's inputs."""
    if subject in get_args(PolicyType):
        entry = {"type": subject}
    elif re.search(r"\.py$|:[\w.]+$", subject) or is_entry_point(subject):
        entry = {"type": "python", "policy": subject}
    else:
        return open_experiment(subject, overrides)
    settings = {"version": 1, "profile": "qwen3.5-35b-b300", "trace": "smollm2-pair"}
    return open_experiment(
        settings | {"workload": {"concurrency": 1}, "policies": [entry]}, overrides
    )
