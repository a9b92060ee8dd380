"""Running a plan, and its tables."""

import math
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from dspark_sim.errors import InputError
from dspark_sim.experiment.comparison import class_rows
from dspark_sim.experiment.execution import Progress, Runner
from dspark_sim.experiment.folder import manifest_of
from dspark_sim.experiment.grid import Values
from dspark_sim.experiment.jobs import Failure
from dspark_sim.experiment.sweep import policy_columns
from dspark_sim.studies.planning.answer import answer, binding_limit, list_warnings, why_not
from dspark_sim.studies.planning.planner import Verdict, cost_per_hour, solve
from dspark_sim.studies.planning.search import run_searches
from dspark_sim.studies.planning.sensitivity import perturbations
from dspark_sim.studies.planning.trials import Case, Trial

_METRICS = (
    "slo_attainment",
    "slo_attainment_ci95",
    "goodput_tok_s",
    "goodput_req_s",
    "output_tok_s",
    "output_tok_s_per_gpu",
    "user_tok_s",
    "p99_ttft_ms",
)


@dataclass(frozen=True, eq=False)
class Plan:
    table: pd.DataFrame = field(repr=False)
    """As plan.csv: one row per policy and profile."""
    trials: pd.DataFrame = field(repr=False)
    """As trials.csv: every fleet and load that was tried."""
    classes: pd.DataFrame | None = field(repr=False)
    """As classes.csv, if the workload has classes."""
    answer: list[str]
    warnings: list[str]
    manifest: dict[str, Any] = field(repr=False)

    @property
    def feasible(self) -> bool:
        """Whether any policy meets the SLO."""
        return bool(self.table["feasible"].any())


def run_plan(cases: list[Case], runner: Runner, report: Progress) -> tuple[Plan, list[Verdict]]:
    inputs = cases[0].inputs
    error = inputs.settings.plan.sensitivity
    varied = perturbations(error) if error else {}
    with runner:
        found = run_searches([solve(case, varied) for case in cases], runner, report)
    verdicts = [
        Verdict(case, failure=result.cause) if isinstance(result, Failure) else result
        for case, result in zip(cases, found, strict=True)
    ]
    if all(verdict.failure for verdict in verdicts):
        raise InputError(why_not(verdicts[0]))

    trials = [
        _trial_row(case, trial) | {"seeds": seeds}
        for case in cases
        for seeds, own in (("search", case.trials.values()), ("fresh", case.confirmations))
        for trial in own
    ]
    classes = [
        row
        for verdict in verdicts
        if (shown := verdict.chosen or verdict.failing)
        for row in class_rows(inputs.settings, _cells(verdict.case, shown), shown.outcomes)
    ]
    warnings = list_warnings(verdicts)
    resolved = {"policies": {c.variant.label: c.variant.resolved(inputs) for c in cases}}
    plan = Plan(
        pd.DataFrame(_plan_row(verdict, list(varied)) for verdict in verdicts),
        pd.DataFrame(trials),
        pd.DataFrame(classes) if classes else None,
        answer(verdicts),
        warnings,
        manifest_of(inputs, resolved, warnings),
    )
    return plan, verdicts


def raise_if_any_failed(verdicts: list[Verdict]) -> None:
    if failures := [why_not(verdict) for verdict in verdicts if verdict.failure]:
        raise InputError("\n".join(failures))


def _cells(case: Case, trial: Trial | None) -> Values:
    """Who, on what fleet, at what load."""
    load = trial.point.load if trial else dict.fromkeys(case.point(case.stated).load)
    found = {
        "replicas": trial and trial.candidate.replicas,
        "prefill_replicas": trial and trial.candidate.prefill_replicas,
        "gpus": trial and trial.gpus,
        **load,
    }
    return {
        "policy": case.variant.name,
        **case.variant.cells(policy_columns(case.inputs)),
        "profile": case.values["profile"],
        **{key: math.nan if value is None else value for key, value in found.items()},
        **case.panel,
    }


def _trial_row(case: Case, trial: Trial) -> Values:
    return _cells(case, trial) | {
        **{name: trial.metrics[name] for name in _METRICS},
        "margin": trial.margins[0],
        "overloaded": not trial.keeps_up,
        "passes": trial.passes,
        "repeats": len(trial.outcomes),
    }


def _plan_row(verdict: Verdict, perturbation_names: list[str]) -> Values:
    case, chosen, highest = verdict.case, verdict.chosen, verdict.highest
    row = {"policy": case.variant.name, "feasible": chosen is not None} | _cells(case, chosen)
    row |= {name: chosen.metrics[name] if chosen else math.nan for name in _METRICS}
    highest_load = highest.candidate.load if highest else math.nan
    row |= {
        "highest_load": highest_load,
        "headroom": round(highest_load / case.stated.load - 1, 12),
        "at_least": verdict.at_least,
        "binds": binding_limit(verdict.failing) if verdict.failing else None,
        "cost_per_hour": cost_per_hour(case, chosen.candidate) if chosen else math.nan,
        "cost_per_million_output_tokens": verdict.cost_per_million_tokens,
    }
    by_fleet = case.inputs.settings.plan.find == "replicas"
    for name in perturbation_names:
        trial = verdict.if_off.get(name)
        value = math.nan if trial is None else trial.gpus if by_fleet else trial.candidate.load
        row[f"{'gpus' if by_fleet else 'load'}_if_{name}"] = value
    return row | {"reason": None if chosen else why_not(verdict)}
