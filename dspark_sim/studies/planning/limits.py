"""What a failing fleet runs out of."""

import numpy as np

from dspark_sim.studies.planning.trials import Trial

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
