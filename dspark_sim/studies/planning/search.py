"""Finding the smallest fleet for a load, and the highest load for a fleet."""

import math
from collections.abc import Callable
from itertools import count

from dspark_sim.limits import MOST_CONCURRENCY, MOST_MEASURED_REQUESTS, MOST_SECONDS
from dspark_sim.studies.planning.steps import Steps, least
from dspark_sim.studies.planning.trials import Candidate, Case, Trial

LOAD_RATIO = 1.02  # between neighbouring loads
_LOAD_RUNGS = 350  # either side of the stated load: about a thousand times
_FIRST_LOAD_STRIDE = 8


def smallest_fleet(case: Case, guess: Candidate) -> Steps[Trial | None]:
    """Confirmed on fresh seeds. A fleet that fails there grows until one does not."""
    most = case.most_replicas
    if guess.prefill_replicas:
        found = yield from _cheapest_split(case, guess, most)
    else:
        found = yield from _fewest(case, guess, "replicas", most)
    for failures in count():
        if found is None:
            break
        if (trial := (yield from case.confirm(found))).passes:
            return trial
        found = yield from _grown(case, found, 1 << failures // 2, most)
    return None


def highest_load(case: Case, fleet: Candidate, confirmed: bool) -> Steps[Trial | None]:
    """Stops where the traffic gets too short to show a load, unless nothing longer passes."""
    found = yield from _highest(case, fleet, confirmed, lambda t: t.passes and not t.is_short)
    return found or (yield from _highest(case, fleet, confirmed, lambda t: t.passes))


def is_capped(case: Case, highest: Trial) -> bool:
    """Whether the next load that was tried is ruled out only by being too short."""
    higher = [
        trial
        for trial in case.tried
        if trial.candidate[:2] == highest.candidate[:2] and trial.candidate > highest.candidate
    ]
    nearest = min(higher, key=lambda trial: trial.candidate.load, default=None)
    return nearest is not None and nearest.passes and nearest.is_short


def _highest(
    case: Case, fleet: Candidate, confirmed: bool, holds: Callable[[Trial], bool]
) -> Steps[Trial | None]:
    """Searches from the fleet's own load, on a ladder of loads whose first rung is the highest."""
    loads = load_ladder(case)

    def at(rung: int) -> Candidate:
        return fleet._replace(load=loads[rung - 1])

    def holds_at(rung: int) -> Steps[bool]:
        return holds((yield from case.trial(at(rung))))

    guess = 1 + sum(load > fleet.load for load in loads)
    rung = yield from least(holds_at, guess, len(loads), _FIRST_LOAD_STRIDE)
    for failures in count():
        if rung is None or rung > len(loads):
            break
        trial = yield from (case.confirm if confirmed else case.trial)(at(rung))
        if holds(trial):
            return trial
        rung += 1 << failures // 2
    return None


def load_ladder(case: Case) -> list[float]:
    """Falling round numbers about LOAD_RATIO apart, the stated load among them."""
    stated, workload = case.stated.load, case.inputs.settings.workload
    loads = [stated * LOAD_RATIO**rung for rung in range(-_LOAD_RUNGS, _LOAD_RUNGS + 1)]
    loads = [stated if load == stated else float(f"{load:.3g}") for load in loads]
    fewest, most = 0.0, math.inf
    if case.load_key == "concurrency":
        loads, most = [1, *(math.ceil(load) for load in loads)], MOST_CONCURRENCY
        if case.inputs.settings.measure == "whole-run" and case.values["requests"]:
            most = max(stated, case.values["requests"])  # no more can be in flight
    elif workload.arrivals and (log := case.inputs.request_log()) is not None:
        fewest = min(stated, log.duration_s() / MOST_SECONDS)
    elif workload.schedule:
        most = MOST_MEASURED_REQUESTS / sum(p.duration_s * p.rate for p in workload.schedule)
    return sorted({load for load in loads if fewest <= load <= most}, reverse=True)


def _fewest(case: Case, guess: Candidate, pool: str, most: int) -> Steps[Candidate | None]:
    """Varies one pool, and leaves the other as it is in `guess`."""

    def sized(replicas: int) -> Candidate:
        return guess._replace(**{pool: replicas})

    start = getattr(guess, pool)
    replicas = yield from least(lambda n: case.passes(sized(n)), start, most, 1 + start // 16)
    return None if replicas is None else sized(replicas)


def _cheapest_split(case: Case, guess: Candidate, most: int) -> Steps[Candidate | None]:
    """Walks the staircase of fleets that just pass: more decode replicas, fewer for prefill."""
    load, scenario = guess.load, case.point(guess).scenario
    decode_gpus = scenario.dp_ranks * scenario.profile.gpus
    prefill_gpus = (scenario.gpus - guess.replicas * decode_gpus) // guess.prefill_replicas

    def doubled(fleet: Candidate) -> Candidate:
        return Candidate(min(2 * fleet.replicas, most), min(2 * fleet.prefill_replicas, most), load)

    best = guess
    while not (yield from case.passes(best)):
        if best == doubled(best):
            return None
        best = doubled(best)

    # What one pool needs when the other has plenty is the least that it can have.
    plenty = doubled(best)
    start = plenty._replace(replicas=guess.replicas)
    few_decodes = (yield from _fewest(case, start, "replicas", best.replicas)) or best
    start = plenty._replace(prefill_replicas=guess.prefill_replicas)
    few_prefills = (
        yield from _fewest(case, start, "prefill_replicas", best.prefill_replicas)
    ) or best
    for replicas in range(few_decodes.replicas, most + 1):
        spare_gpus = case.trials[best].gpus - 1 - replicas * decode_gpus
        affordable = min(most, spare_gpus // prefill_gpus)
        if affordable < few_prefills.prefill_replicas:
            break
        if (yield from case.passes(Candidate(replicas, affordable, load))):
            start = Candidate(replicas, few_prefills.prefill_replicas, load)
            best = (yield from _fewest(case, start, "prefill_replicas", affordable)) or best
    return best


def _grown(case: Case, fleet: Candidate, extra: int, most: int) -> Steps[Candidate | None]:
    """With more replicas in the pool where they help most."""
    trials = []
    for pool in ("replicas", "prefill_replicas"):
        if 0 < (replicas := getattr(fleet, pool)) < most:
            larger = fleet._replace(**{pool: min(most, replicas + extra)})
            trials.append((yield from case.trial(larger)))
    best = max(trials, key=lambda trial: (trial.keeps_up, trial.margins[0]), default=None)
    return None if best is None else best.candidate
