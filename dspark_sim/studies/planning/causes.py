"""One verdict in words: what limits its fleet, where it fails, and what would let it pass."""

import math
from collections.abc import Iterator

import numpy as np

from dspark_sim.experiment.comparison import MAX_FAILED_SHARE, slo_goal
from dspark_sim.metrics.service import LIMITS, Slo
from dspark_sim.studies.planning.planner import Verdict
from dspark_sim.studies.planning.trials import Case, Trial, fleet_text

_MISSES = {
    "too_long": "can never fit the KV pool or the model's context",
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
_NO_WAY = "No limit is to blame: its requests are rejected. Give them more KV, or shorten them."
_RELAX_MARGIN = 1.03  # past what the worst repeat needed


def bottleneck(trial: Trial) -> str:
    """Compute, KV or queueing: whichever makes the most requests miss the SLO."""
    if _mostly_recomputes(trial):
        return "KV"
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


def _mostly_recomputes(trial: Trial) -> bool:
    """Evicted prompts slow every request, which would otherwise be put down to compute."""
    computed = 1 - trial.metrics.get("cached_fraction", 0)
    return trial.metrics.get("recomputed_fraction", 0) > computed / 2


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
            where = " in the worst window" if slo.window_s else ""
            clauses.append(
                f"{mean:.1%} of {whose}{bound} meet the SLO{where}, not {slo.attainment:.1%}"
            )
    causes = []
    for name in sorted(_MISSES, key=lambda name: -shares[name]):
        if shares[name] >= _MIN_SHARE_SHOWN:
            wait = max(_WAITS, key=shares.__getitem__)
            what = f", mostly for {_WAITS[wait]}" if name == "queued" and shares[wait] else ""
            causes.append(f"{shares[name]:.1%} {_MISSES[name]}{what}")
    text = ", and ".join(clauses) + "."
    if causes:
        text += f" Of all requests, {'; '.join(causes)}."
    if _mostly_recomputes(trial):
        share = trial.metrics["recomputed_fraction"]
        text += f" {share:.0%} of prompt tokens missed the cache and were computed again."
    if shares["slow"] >= _MIN_SHARE_SHOWN and trial.metrics["p50_tpot_ms"] > 0:
        text += f" The median speed is {1000 / trial.metrics['p50_tpot_ms']:,.4g} tok/s/user."
    return text


def why_not(verdict: Verdict) -> str:
    case, trial = verdict.case, verdict.failing
    if trial is None:
        return f"{case.label}: a simulation failed: {verdict.failure}"
    if case.by_fleet:
        opening = f"no fleet meets the SLO. Even on {fleet_text(trial)}"
    else:
        opening = f"no load meets the SLO on {fleet_text(trial)}. Even at {_load_text(case, trial)}"
    return f"{case.label}: {opening}, {describe_failure(trial)}"


def describe_peak(verdict: Verdict) -> str:
    """Empty unless the chosen fleet fails in a window."""
    assert verdict.chosen is not None
    settings, worst = verdict.chosen.settings, verdict.chosen.worst_window
    if not worst.fails or worst.window is None:
        return ""
    classes, window, workload = settings.workload.classes, worst.window, settings.workload
    whose = f"'{classes[worst.number].name}' requests" if classes else "requests"
    if not workload.is_timed:  # no window is special
        return (
            f"In the worst minute only {worst.attainment:.1%} of {whose} meet the SLO. To plan "
            "for every minute, set `slo.window_s: 60`."
        )
    text = (
        f"It fails in the peak: from {window.start_s:,.0f} to {window.end_s:,.0f} s, "
        f"{window.attainment:.1%} of {window.requests:,.0f} {whose} meet the SLO."
    )
    unit = "period" if workload.schedule else "minute"
    if strict := verdict.for_every_window:
        text += f" Every {unit} meets it on {fleet_text(strict)}."
    elif verdict.sought_every_window:
        text += f" No fleet that was tried meets it in every {unit}."
    return (
        text + " `slo.window_s` makes windows binding, and `--busiest-s` plans on the peak alone."
    )


def describe_limit(verdict: Verdict) -> str:
    """What happens when the fleet gets more load than it sustains."""
    if (trial := verdict.failing) is None:
        return "No load that could be judged broke this fleet, so its bottleneck is unknown."
    load = _load_text(verdict.case, trial)
    return f"The bottleneck is {bottleneck(trial)}. At {load}, {describe_failure(trial)}"


def what_to_relax(verdicts: list[Verdict]) -> list[str]:
    """For the option that comes nearest, when none is feasible."""
    failures = [(own.case, own.failing) for own in verdicts if own.failing]
    case, trial = min(failures, key=lambda own: (own[1].excess, -own[1].margins[1]))
    opening = f"Nothing meets the SLO. The nearest is {case.label} on {fleet_text(trial)}."
    if not trial.keeps_up:
        fix = "Raise `plan.max_replicas`, or lower" if case.by_fleet else "Add replicas, or lower"
        return [f"{opening} It falls behind, so no limit is to blame. {fix} the load."]
    lines, classes = [opening], trial.settings.workload.classes
    for number, slo in enumerate(trial.settings.slos):
        if slo and trial.attainment[0, number] < slo.attainment:
            whose = f"For '{classes[number].name}' requests, it" if classes else "It"
            ways = "; or ".join(_relaxations(trial, number, slo))
            lines.append(f"{whose} would pass with {ways}." if ways else _NO_WAY)
    return lines


def _relaxations(trial: Trial, number: int, slo: Slo) -> Iterator[str]:
    repeats = [outcome.shortfalls[number] for outcome in trial.outcomes]
    repeats = [own for own in repeats if own.factors]

    def relaxed(limit: str, factor: float) -> str:
        stated, factor = getattr(slo, limit), max(1, factor) * _RELAX_MARGIN
        value = stated / factor if limit == "user_tok_s" else stated * factor
        return f"`{limit}` at {float(f'{value:.3g}'):,g} instead of {stated:,g}"

    factors = dict(zip(LIMITS, np.max([own.factors for own in repeats], axis=0), strict=True))
    alone = [relaxed(limit, factor) for limit, factor in factors.items() if factor < math.inf]
    yield from alone
    if not alone and (common := max(own.common_factor for own in repeats)) < math.inf:
        yield " and ".join(relaxed(limit, common) for limit in LIMITS if getattr(slo, limit))
    if share := math.floor(trial.attainment[0, number] * 100) / 100:
        yield f"`attainment` at {share:g} instead of {slo.attainment:g}"


def _miss_shares(trial: Trial) -> dict[str, float]:
    causes = [outcome.miss_causes for outcome in trial.outcomes]
    return {name: float(np.mean([each[name] for each in causes])) for name in causes[0]}


def describe_verdict(verdict: Verdict) -> str:
    if (chosen := verdict.chosen) is None:
        return why_not(verdict)
    case, settings = verdict.case, chosen.settings
    text = f"{case.label}: {slo_goal(settings.slos)} on {fleet_text(chosen)}"
    if not case.by_fleet:
        text += f" up to {'at least ' if verdict.at_least else ''}{_load_text(case, chosen)}"
    if settings.plan.price_per_gpu_hour:
        text += f", at a cost of {verdict.cost_per_million_tokens:,.3g} per million output tokens"
    text += f".{describe_sessions(chosen)}"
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
        varied, band = f"step cost or acceptance {off}", case.profile.band
        if settings.plan.uses_error_bands and (band.low, band.high) != (-0.1, 0.1):
            varied = f"steps {band}, or acceptance {off}"
        text += f" With {varied}, it is {unit}{hopeless}."
    return text


def describe_sessions(trial: Trial) -> str:
    """Empty without sessions, and otherwise after a space."""
    if not trial.metrics.get("sessions"):
        return ""
    failed = trial.metrics["failed_sessions"]
    if (share := failed / (failed + trial.metrics["sessions"])) > MAX_FAILED_SHARE:
        return f" But {share:.0%} of sessions lose a call."
    return (
        " A session takes {mean_session_s:,.0f} s, {model_wait_fraction:.0%} of it waiting for the "
        "model, and in {session_attainment:.0%} of them every call meets the SLO."
    ).format_map(trial.metrics)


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


def _load_text(case: Case, trial: Trial) -> str:
    if trial.settings.workload.sessions:
        unit = "a second" if case.load_key == "rate" else "in progress"
        return f"{trial.candidate.load:,g} sessions {unit}"
    text, rate = f"{case.load_key} {trial.candidate.load:,g}", trial.point.load["rate"]
    return f"{text} ({rate:,.4g} requests/s)" if rate and case.load_key != "rate" else text
