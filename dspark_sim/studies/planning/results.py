"""Running a plan, and its tables, answer and warnings."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from dspark_sim.errors import InputError
from dspark_sim.experiment.assumptions import list_assumptions
from dspark_sim.experiment.comparison import class_rows
from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.folder import manifest_of
from dspark_sim.experiment.grid import Values, as_cell
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.jobs import Failure
from dspark_sim.experiment.ranking import listed, major, minor, ranked
from dspark_sim.experiment.sweep import policy_columns
from dspark_sim.metrics.service import limits_ttft
from dspark_sim.studies.planning.advice import (
    Advice,
    BreakEven,
    Hour,
    advise,
    break_even,
    hourly_searches,
    traffic_of,
)
from dspark_sim.studies.planning.answer import recommendation
from dspark_sim.studies.planning.cases import Choices, Discard
from dspark_sim.studies.planning.causes import bottleneck, describe_verdict, what_to_relax, why_not
from dspark_sim.studies.planning.planner import (
    Verdict,
    examinations,
    perturbations_of,
    size_for_every_window,
    solve,
)
from dspark_sim.studies.planning.pruning import cheapest, rivals
from dspark_sim.studies.planning.serving import next_steps
from dspark_sim.studies.planning.trials import Case, Search, Trial, deployment_of, run_searches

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
Report = Callable[[str, int, int], None]  # task, done, total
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
    discarded: pd.DataFrame | None = field(default=None, repr=False)
    """As discarded.csv, if any option was."""
    hours: pd.DataFrame | None = field(default=None, repr=False)
    """As hours.csv, if the traffic lasts for hours."""
    commands: str = field(default="", repr=False)
    """As commands.txt: how to serve the winner, and how to measure it."""

    @property
    def feasible(self) -> bool:
        """Whether any policy meets the SLO."""
        return bool(self.table["feasible"].any())


@dataclass(frozen=True, eq=False)
class PlanRun:
    """A plan, with what its page and its files are made from."""

    plan: Plan
    inputs: Inputs  # with only the files that its rows use
    verdicts: list[Verdict]
    advice: list[Advice]
    recommendation: list[str]  # the end of `plan.answer`
    files: dict[str, bytes]  # that `plan.commands` names


def run_plan(choices: Choices, runner: Runner, report: Report, folder: Path) -> PlanRun:
    """`folder` is where the caller will write the files."""
    cases, discarded = choices.cases, list(choices.discarded)
    settings = cases[0].inputs.settings
    with runner:
        verdicts = _search(cases, discarded, runner, report)
        advice = _examine(verdicts, runner, report)
    if all(verdict.failure for verdict in verdicts):
        raise InputError(why_not(verdicts[0]))
    inputs = _as_used(verdicts)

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
        for row in class_rows(settings, _cells(verdict.case, shown), shown.outcomes)
    ]
    warnings = list_warnings(inputs, verdicts)
    resolved = {"policies": {c.variant.label: c.variant.resolved(c.inputs) for c in cases}}
    advised = [line for own in advice for line in recommendation(own)]
    if not advice:
        advised = what_to_relax(verdicts)
    described = [own for own in verdicts if not (settings.prunes and own.chosen)]
    commands, files = next_steps(advice[0].winner, folder) if len(advice) == 1 else ("", {})
    hours = [traffic_of(own.winner) | hour._asdict() for own in advice for hour in own.hours]
    plan = Plan(
        pd.DataFrame(_plan_row(verdict, advice) for verdict in verdicts),
        pd.DataFrame(trials),
        pd.DataFrame(classes) if classes else None,
        [*map(describe_verdict, described), *advised],
        warnings,
        manifest_of(cases[0].inputs, resolved, warnings),
        pd.DataFrame(discarded) if discarded else None,
        pd.DataFrame(hours) if hours else None,
        commands,
    )
    return PlanRun(plan, inputs, verdicts, advice, advised, files)


def _search(
    cases: list[Case], discarded: list[Discard], runner: Runner, report: Report
) -> list[Verdict]:
    """A verdict for each case or, with pruning, for each group of rivals."""
    prunes, settled = cases[0].inputs.settings.prunes, dict[Case, Discard]()
    groups = rivals(cases) if prunes else [[case] for case in cases]
    searches = [cheapest(own, settled.__setitem__) if prunes else solve(*own) for own in groups]
    found = run_searches(
        searches, runner, lambda done, _: report("Planning", done + len(settled), len(cases))
    )
    discarded += [settled[case] for case in cases if case in settled]
    return [
        Verdict(group[0], failure=result.cause) if isinstance(result, Failure) else result
        for group, result in zip(groups, found, strict=True)
    ]


def _examine(verdicts: list[Verdict], runner: Runner, report: Report) -> list[Advice]:
    """Fills in the verdicts. One whose simulation fails loses its fleet."""

    def run(task: str, searches: list[tuple[Verdict, Search[Any]]]) -> list[Any]:
        if not searches:
            return []
        found = run_searches([own for _, own in searches], runner, partial(report, task))
        for (verdict, _), result in zip(searches, found, strict=True):
            if isinstance(result, Failure):
                vars(verdict).update(vars(Verdict(verdict.case, failure=result.cause)))
        return found

    run("Ranges", [(own, one) for own in verdicts if own.chosen for one in examinations(own)])
    settings, searches = verdicts[0].case.inputs.settings, list[tuple[Verdict, Search[Any]]]()
    for own in advise(verdicts) if settings.plan.find == "replicas" else ():
        for verdict in [own.winner] if settings.prunes else own.verdicts:
            if settings.workload.is_timed and verdict.chosen and verdict.chosen.worst_window.fails:
                searches.append((verdict, size_for_every_window(verdict)))
        searches += [(own.winner, search) for search in hourly_searches(own.winner)]
        if settings.plan.sensitivity:
            searches += [(pair[0], break_even(*pair)) for pair in own.contests]
    found = run("Peaks and break-even", searches)
    advice = advise(verdicts)
    for (verdict, _), result in zip(searches, found, strict=True):
        for own in (own for own in advice if verdict in own.verdicts):
            if isinstance(result, Hour):
                own.hours.append(result)
            elif isinstance(result, BreakEven) and result.rival.chosen:
                own.break_evens.append(result)
    return advice


def _as_used(verdicts: list[Verdict]) -> Inputs:
    """Warnings and captions have nothing to say of the profiles that were discarded."""
    inputs = verdicts[0].case.inputs
    used = {own.case.values["profile"] for own in verdicts}
    used |= {own.case.profile_name for own in verdicts}
    used |= {as_cell(own.case.values["prefill_profile"]) for own in verdicts}
    unused = inputs.deployments.keys() - used
    return replace(inputs, files={k: f for k, f in inputs.files.items() if f.name not in unused})


def raise_if_any_failed(verdicts: list[Verdict]) -> None:
    if failures := [why_not(verdict) for verdict in verdicts if verdict.failure]:
        raise InputError("\n".join(failures))


def list_warnings(inputs: Inputs, verdicts: list[Verdict]) -> list[str]:
    shown = [trial for verdict in verdicts if (trial := verdict.chosen or verdict.failing)]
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
        "profile": case.profile_name,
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


def _plan_row(verdict: Verdict, advice: list[Advice]) -> Values:
    case, chosen, highest = verdict.case, verdict.chosen, verdict.highest
    row = {"policy": case.variant.name, "feasible": chosen is not None} | _cells(case, chosen)
    row |= {name: chosen.metrics[name] if chosen else math.nan for name in _METRICS}
    highest_load = highest.candidate.load if highest else math.nan
    row |= {
        "highest_load": highest_load,
        "headroom": round(highest_load / case.stated.load - 1, 12),
        "at_least": verdict.at_least,
        "binds": bottleneck(verdict.failing) if verdict.failing else None,
        "cost_per_hour": case.cost_per_hour(chosen.candidate) if chosen else math.nan,
        "cost_per_million_output_tokens": verdict.cost_per_million_tokens,
    }
    for name in perturbations_of(case.inputs.settings):
        trial = verdict.perturbed.get(name)
        value = math.nan if trial is None else case.sought(trial)
        row[f"{'gpus' if case.by_fleet else 'load'}_if_{name}"] = value
    row["reason"] = None if chosen else why_not(verdict)

    own = next((own for own in advice if verdict in own.verdicts), None)
    row["rank"] = own.verdicts.index(verdict) + 1 if own else math.nan
    stated = deployment_of(case.profile)
    row |= {key: stated[key] for key in ("gpu", "tp", "ep", "dp") if key in stated}
    row["saving"] = round(own.saving(verdict), 12) if own else math.nan
    for end in ("low", "high"):
        row[f"gpus_{end}"] = trial.gpus if (trial := verdict.band.get(end)) else math.nan
    strict = verdict.for_every_window if chosen and chosen.worst_window.fails else chosen
    return row | {
        "worst_window_attainment": chosen.worst_window.attainment if chosen else math.nan,
        "gpus_for_every_window": strict.gpus if strict else math.nan,
        "duration_s": chosen.metrics["duration_s"] if chosen else math.nan,
        "break_even_accept_len": own.break_even_of(verdict) if own else math.nan,
    }


def _about_plan(verdicts: list[Verdict]) -> Iterator[str]:
    settings = verdicts[0].case.inputs.settings
    chosen = {verdict.case.label: verdict.chosen for verdict in verdicts if verdict.chosen}
    if any(trial.point.scenario.kv_tokens is None for trial in chosen.values()):
        yield major("The KV pool is unlimited, so it never runs out. Set `engine.kv_tokens`.")
    may_queue = settings.workload.is_open or settings.workload.sessions
    if may_queue and not limits_ttft(settings.slos):
        yield major("The SLO has no `ttft_ms`, so requests may queue for long and still meet it.")
    if rejecting := [label for label, trial in chosen.items() if trial.metrics["rejected"]]:
        yield minor(f"Some requests are rejected, within what the SLO allows: {listed(rejecting)}.")
    if unbounded := [v.case.label for v in verdicts if v.at_least and not v.capped]:
        yield f"No load tried breaks the SLO, so the highest is a lower bound: {listed(unbounded)}."
    gpus = {str(deployment_of(verdict.case.profile).get("gpu")) for verdict in verdicts}
    if len(gpus) > 1 and settings.plan.price_per_gpu_hour is None:
        yield major(
            "The GPUs have no prices, so they are ranked by count, which favours dear ones."
        )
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
        if slo and not slo.deadline_s and requests * (1 - slo.attainment) < _MIN_MISSES:
            return True
    return False
