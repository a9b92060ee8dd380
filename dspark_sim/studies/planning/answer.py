"""What a plan says, and what it is unsure of."""

from collections.abc import Iterator

import numpy as np

from dspark_sim.experiment.answer import slo_goal
from dspark_sim.experiment.warnings import list_assumptions, listed
from dspark_sim.studies.planning.planner import Verdict
from dspark_sim.studies.planning.trials import Case, Trial

_MISSES = {
    "too_long": "can never fit the KV pool",
    "preempted": "are preempted for want of KV",
    "slow": "are decoded too slowly",
    "long_prefill": "would get their first token too late even without queueing",
    "queue_full": "find the queue full",
    "queued": "wait too long",
}
_WAITS = {
    "waits_for_kv": "KV",
    "waits_for_slot": "one of `max_num_seqs` slots",
    "waits_for_budget": "other prompts to be computed",
}
_LEAST_SHARE_SHOWN = 0.0005


def binding_limit(trial: Trial) -> str:
    """Compute, KV or queueing: whichever accounts for the most requests that miss the SLO."""
    shares = _shares(trial)
    waiting = shares["queued"] + shares["queue_full"]
    if trial.margins[0] >= 0:  # it fails only by falling behind
        shares, waiting = shares | dict.fromkeys(_MISSES, 0.0), 1.0
    # A wait behind other prompts is a burst's doing, unless the fleet never catches up.
    behind = 0.0 if trial.keeps_up else shares["waits_for_budget"]
    blame = {
        "compute": shares["slow"] + shares["long_prefill"] + waiting * behind,
        "KV": shares["too_long"] + shares["preempted"] + waiting * shares["waits_for_kv"],
        "queueing": waiting * (1 - shares["waits_for_kv"] - behind),
    }
    return max(blame, key=blame.__getitem__)


def describe_failure(trial: Trial) -> str:
    """The end of a sentence about a trial that does not pass."""
    shares, settings = _shares(trial), trial.settings
    clauses = [] if trial.keeps_up else ["the backlog keeps growing"]
    for number, slo in enumerate(settings.slos):
        low, mean, _ = trial.attainment[:, number]
        if slo is not None and low < slo.attainment:
            classes = settings.workload.classes
            whose = f"'{classes[number].name}' requests" if classes else "requests"
            doubt = f" (perhaps only {low:.1%})" if mean >= slo.attainment else ""
            clauses.append(f"{mean:.1%} of {whose}{doubt} meet the SLO, not {slo.attainment:.1%}")
    causes = []
    for name in sorted(_MISSES, key=lambda name: -shares[name]):
        if shares[name] >= _LEAST_SHARE_SHOWN:
            wait = max(_WAITS, key=shares.__getitem__)
            what = f", mostly for {_WAITS[wait]}" if name == "queued" and shares[wait] else ""
            causes.append(f"{shares[name]:.1%} {_MISSES[name]}{what}")
    text = ", and ".join(clauses) + "."
    if causes:
        text += f" Of all requests, {'; '.join(causes)}."
    if shares["slow"] >= _LEAST_SHARE_SHOWN and trial.metrics["p50_tpot_ms"] > 0:
        text += f" The median speed is {1000 / trial.metrics['p50_tpot_ms']:,.4g} tok/s/user."
    return text


def _shares(trial: Trial) -> dict[str, float]:
    causes = [outcome.miss_causes for outcome in trial.outcomes]
    return {name: float(np.mean([each[name] for each in causes])) for name in causes[0]}


_FEWEST_MISSES = 10  # allowed in a confirmation, for it to resolve the target


def answer(verdicts: list[Verdict]) -> list[str]:
    return [_found(v, v.chosen) if v.chosen else why_not(v) for v in verdicts]


def why_not(verdict: Verdict) -> str:
    case, trial = verdict.case, verdict.failing
    if trial is None:
        return f"{case.label}: a simulation failed: {verdict.failure}"
    if case.inputs.settings.plan.find == "replicas":
        opening = f"no fleet meets the SLO. Even on {fleet_text(trial)}"
    else:
        opening = f"no load meets the SLO on {fleet_text(trial)}. Even at {_load(case, trial)}"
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
    return list(dict.fromkeys([*warnings, *_doubts(verdicts)]))


def _found(verdict: Verdict, chosen: Trial) -> str:
    case, settings = verdict.case, chosen.settings
    by_fleet = settings.plan.find == "replicas"
    text = f"{case.label}: {slo_goal(settings.slos)} on {fleet_text(chosen)}"
    if not by_fleet:
        text += f" up to {'at least ' if verdict.at_least else ''}{_load(case, chosen)}"
    if settings.plan.price_per_gpu_hour:
        text += f", at a cost of {verdict.cost_per_million_tokens:,.3g} per million output tokens"
    text += "."
    if chosen.is_short:
        text += " The traffic is too short to fill the fleet, which may be far too small."
    elif verdict.capped and verdict.highest:
        if by_fleet:
            text += f" It sustains at least {_load(case, verdict.highest)}."
        text += " Past that load the traffic is too short to judge: make it longer."
    if verdict.failing:
        text += f" What binds is {binding_limit(verdict.failing)}."
    if by_fleet:
        text += _set_by_overload(case, chosen)
    if verdict.if_off:
        trials = [chosen, *filter(None, verdict.if_off.values())]
        sizes = [trial.gpus if by_fleet else trial.candidate.load for trial in trials]
        span = (
            f"{min(sizes):,g} to {max(sizes):,g}" if len(set(sizes)) > 1 else f"still {sizes[0]:,g}"
        )
        unit = f"{span} GPUs" if by_fleet else span
        hopeless = "" if all(verdict.if_off.values()) else ", or nothing meets the SLO"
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


def _doubts(verdicts: list[Verdict]) -> Iterator[str]:
    settings = verdicts[0].case.inputs.settings
    chosen = {verdict.case.label: verdict.chosen for verdict in verdicts if verdict.chosen}
    if any(trial.point.scenario.kv_tokens is None for trial in chosen.values()):
        yield "The KV pool is unlimited, so it cannot bind. Set `engine.kv_tokens`."
    if settings.workload.is_open and not any(slo and slo.ttft_ms for slo in settings.slos):
        yield "The SLO has no `ttft_ms`, so requests may queue for long and still meet it."
    if rejecting := [label for label, trial in chosen.items() if trial.metrics["rejected"]]:
        yield f"Some requests are rejected, within what the SLO allows: {listed(rejecting)}."
    if unbounded := [v.case.label for v in verdicts if v.at_least and not v.capped]:
        yield f"No load tried breaks the SLO, so the highest is a lower bound: {listed(unbounded)}."
    if chosen and settings.workload.arrivals:
        yield (
            "Every repeat replays the same rows, so the confidence bound does not cover other "
            "traffic. Plan on other windows too."
        )
    if thin := [label for label, trial in chosen.items() if _is_thin(trial)]:
        fix = "Replay more rows." if settings.workload.arrivals else "Use more requests or repeats."
        yield (
            f"So few requests were measured that the SLO allows under {_FEWEST_MISSES} misses, "
            f"which cannot show that it holds: {listed(thin)}. {fix}"
        )


def _is_thin(trial: Trial) -> bool:
    for number, slo in enumerate(trial.settings.slos):
        own = [(o.class_metrics or [o.metrics])[number] for o in trial.outcomes]
        requests = sum(metrics["completed"] + metrics["rejected"] for metrics in own)
        if trial.settings.workload.arrivals:  # every repeat has the same rows
            requests /= len(own)
        if slo and requests * (1 - slo.attainment) < _FEWEST_MISSES:
            return True
    return False


def _load(case: Case, trial: Trial) -> str:
    text, rate = f"{case.load_key} {trial.candidate.load:,g}", trial.point.load["rate"]
    return f"{text} ({rate:,.4g} requests/s)" if rate and case.load_key != "rate" else text


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
