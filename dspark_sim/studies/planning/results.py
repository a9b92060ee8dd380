"""Running a plan, and its tables, answer and warnings."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dspark_sim.errors import InputError
from dspark_sim.experiment.comparison import class_rows, slo_goal
from dspark_sim.experiment.execution import Progress, Runner
from dspark_sim.experiment.folder import manifest_of
from dspark_sim.experiment.grid import Values
from dspark_sim.experiment.jobs import Failure
from dspark_sim.experiment.ranking import major, minor, ranked
from dspark_sim.experiment.sweep import policy_columns
from dspark_sim.experiment.warnings import list_assumptions, listed
from dspark_sim.metrics.service import limits_ttft
from dspark_sim.studies.planning.planner import Verdict, cost_per_hour, solve
from dspark_sim.studies.planning.sensitivity import perturbations
from dspark_sim.studies.planning.trials import Case, Trial, run_searches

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
_MISSES = {
    "too_long": "can never fit the KV pool",
    "preempted": "are preempted for want of KV",
    "slow": "are decoded too slowly",
    "long_prefill": "would get their first token too late even without queueing",
    "stalled": "have too long a gap between chunks",
    "queue_full": "find the queue full",
    "queued": "wait too long",
}
_WAITS = {
    "waits_for_kv": "KV",
    "waits_for_slot": "one of `max_num_seqs` slots",
    "waits_for_budget": "other prompts to be computed",
}
_MIN_SHARE_SHOWN = 0.0005
_MIN_MISSES = 10  # allowed in a confirmation, for it to resolve the target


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


def bottleneck(trial: Trial) -> str:
    """Compute, KV or queueing: whichever makes the most requests miss the SLO."""
    shares = _miss_shares(trial)
    waiting = shares["queued"] + shares["queue_full"]
    if trial.margins[0] >= 0:  # it fails only by falling behind
        shares, waiting = shares | dict.fromkeys(_MISSES, 0.0), 1.0
    # A wait behind other prompts is a burst's doing, unless the fleet never catches up.
    behind = 0.0 if trial.keeps_up else shares["waits_for_budget"]
    by_cause = {
        "compute": shares["slow"] + shares["long_prefill"] + shares["stalled"] + waiting * behind,
        "KV": shares["too_long"] + shares["preempted"] + waiting * shares["waits_for_kv"],
        "queueing": waiting * (1 - shares["waits_for_kv"] - behind),
    }
    return max(by_cause, key=by_cause.__getitem__)


def describe_failure(trial: Trial) -> str:
    """The end of a sentence about a trial that does not pass."""
    shares, settings = _miss_shares(trial), trial.settings
    clauses = [] if trial.keeps_up else ["the backlog keeps growing"]
    for number, slo in enumerate(settings.slos):
        low, mean, _ = trial.attainment[:, number]
        if slo is not None and low < slo.attainment:
            classes = settings.workload.classes
            whose = f"'{classes[number].name}' requests" if classes else "requests"
            bound = f" (perhaps only {low:.1%})" if mean >= slo.attainment else ""
            clauses.append(f"{mean:.1%} of {whose}{bound} meet the SLO, not {slo.attainment:.1%}")
    causes = []
    for name in sorted(_MISSES, key=lambda name: -shares[name]):
        if shares[name] >= _MIN_SHARE_SHOWN:
            wait = max(_WAITS, key=shares.__getitem__)
            what = f", mostly for {_WAITS[wait]}" if name == "queued" and shares[wait] else ""
            causes.append(f"{shares[name]:.1%} {_MISSES[name]}{what}")
    text = ", and ".join(clauses) + "."
    if causes:
        text += f" Of all requests, {'; '.join(causes)}."
    if shares["slow"] >= _MIN_SHARE_SHOWN and trial.metrics["p50_tpot_ms"] > 0:
        text += f" The median speed is {1000 / trial.metrics['p50_tpot_ms']:,.4g} tok/s/user."
    return text


def answer(verdicts: list[Verdict]) -> list[str]:
    return [_describe_plan(v, v.chosen) if v.chosen else why_not(v) for v in verdicts]


def why_not(verdict: Verdict) -> str:
    case, trial = verdict.case, verdict.failing
    if trial is None:
        return f"{case.label}: a simulation failed: {verdict.failure}"
    if case.by_fleet:
        opening = f"no fleet meets the SLO. Even on {fleet_text(trial)}"
    else:
        opening = f"no load meets the SLO on {fleet_text(trial)}. Even at {_load_text(case, trial)}"
    return f"{case.label}: {opening}, {describe_failure(trial)}"


def fleet_text(trial: Trial) -> str:
    replicas, prefill_replicas, _ = trial.candidate
    shape = _counted(replicas, "replica")
    if prefill_replicas:
        shape = f"{prefill_replicas} prefill and {replicas} decode replicas"
    return f"{_counted(trial.gpus, 'GPU')} ({shape})"


def list_warnings(verdicts: list[Verdict]) -> list[str]:
    shown = [trial for verdict in verdicts if (trial := verdict.chosen or verdict.failing)]
    inputs = verdicts[0].case.inputs
    warnings = list_assumptions(inputs, [t.point for t in shown], [t.outcomes for t in shown])
    return ranked([*_about_plan(verdicts), *warnings])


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
        "binds": bottleneck(verdict.failing) if verdict.failing else None,
        "cost_per_hour": cost_per_hour(case, chosen.candidate) if chosen else math.nan,
        "cost_per_million_output_tokens": verdict.cost_per_million_tokens,
    }
    for name in perturbation_names:
        trial = verdict.perturbed.get(name)
        value = math.nan if trial is None else case.sought(trial)
        row[f"{'gpus' if case.by_fleet else 'load'}_if_{name}"] = value
    return row | {"reason": None if chosen else why_not(verdict)}


def _miss_shares(trial: Trial) -> dict[str, float]:
    causes = [outcome.miss_causes for outcome in trial.outcomes]
    return {name: float(np.mean([each[name] for each in causes])) for name in causes[0]}


def _describe_plan(verdict: Verdict, chosen: Trial) -> str:
    case, settings = verdict.case, chosen.settings
    text = f"{case.label}: {slo_goal(settings.slos)} on {fleet_text(chosen)}"
    if not case.by_fleet:
        text += f" up to {'at least ' if verdict.at_least else ''}{_load_text(case, chosen)}"
    if settings.plan.price_per_gpu_hour:
        text += f", at a cost of {verdict.cost_per_million_tokens:,.3g} per million output tokens"
    text += "."
    if chosen.is_short:
        text += " The traffic is too short to fill the fleet, which may be far too small."
    elif verdict.capped and verdict.highest:
        if case.by_fleet:
            text += f" It sustains at least {_load_text(case, verdict.highest)}."
        text += " Past that load the traffic is too short to judge: make it longer."
    if verdict.failing:
        text += f" The bottleneck is {bottleneck(verdict.failing)}."
    if case.by_fleet:
        text += _set_by_overload(case, chosen)
    if verdict.perturbed:
        trials = [chosen, *filter(None, verdict.perturbed.values())]
        sizes = [case.sought(trial) for trial in trials]
        span = (
            f"{min(sizes):,g} to {max(sizes):,g}" if len(set(sizes)) > 1 else f"still {sizes[0]:,g}"
        )
        unit = f"{span} GPUs" if case.by_fleet else span
        hopeless = "" if all(verdict.perturbed.values()) else ", or nothing meets the SLO"
        off = f"{settings.plan.sensitivity * 100:g}% off"
        text += f" With step cost or acceptance {off}, it is {unit}{hopeless}."
    return text


def _set_by_overload(case: Case, chosen: Trial) -> str:
    """Empty unless the next smaller fleet that was tried fails only by falling behind."""
    smaller = [
        trial
        for trial in case.tried
        if trial.candidate.load == chosen.candidate.load and trial.gpus < chosen.gpus
    ]
    nearest = max(smaller, key=lambda trial: (trial.gpus, trial.margins[0]), default=None)
    if nearest is None or nearest.keeps_up or nearest.margins[0] < 0:
        return ""
    return (
        f" Overload alone sets this fleet: on {fleet_text(nearest)} enough requests meet the "
        "SLO, but a backlog remains when arrivals end."
    )


def _about_plan(verdicts: list[Verdict]) -> Iterator[str]:
    settings = verdicts[0].case.inputs.settings
    chosen = {verdict.case.label: verdict.chosen for verdict in verdicts if verdict.chosen}
    if any(trial.point.scenario.kv_tokens is None for trial in chosen.values()):
        yield major("The KV pool is unlimited, so it never runs out. Set `engine.kv_tokens`.")
    if settings.workload.is_open and not limits_ttft(settings.slos):
        yield major("The SLO has no `ttft_ms`, so requests may queue for long and still meet it.")
    if rejecting := [label for label, trial in chosen.items() if trial.metrics["rejected"]]:
        yield minor(f"Some requests are rejected, within what the SLO allows: {listed(rejecting)}.")
    if unbounded := [v.case.label for v in verdicts if v.at_least and not v.capped]:
        yield f"No load tried breaks the SLO, so the highest is a lower bound: {listed(unbounded)}."
    if chosen and settings.workload.arrivals:
        yield (
            "Every repeat replays the same rows, so the confidence bound does not cover other "
            "traffic. Plan on other windows too."
        )
    if thin := [label for label, trial in chosen.items() if _is_thin(trial)]:
        fix = "Replay more rows." if settings.workload.arrivals else "Use more requests or repeats."
        yield major(
            f"So few requests were measured that the SLO allows under {_MIN_MISSES} misses, "
            f"which cannot show that it holds: {listed(thin)}. {fix}"
        )


def _is_thin(trial: Trial) -> bool:
    for number, slo in enumerate(trial.settings.slos):
        own = [(o.class_metrics or [o.metrics])[number] for o in trial.outcomes]
        requests = sum(metrics["completed"] + metrics["rejected"] for metrics in own)
        if trial.settings.workload.arrivals:  # every repeat has the same rows
            requests /= len(own)
        if slo and requests * (1 - slo.attainment) < _MIN_MISSES:
            return True
    return False


def _load_text(case: Case, trial: Trial) -> str:
    text, rate = f"{case.load_key} {trial.candidate.load:,g}", trial.point.load["rate"]
    return f"{text} ({rate:,.4g} requests/s)" if rate and case.load_key != "rate" else text


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
