"""The searches for one case: its fleet or load, its headroom, and its range."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

from dspark_sim.experiment.settings import Experiment
from dspark_sim.limits import MAX_CONCURRENCY, MAX_MEASURED_REQUESTS, MAX_SECONDS
from dspark_sim.profiles.profile import ErrorBand
from dspark_sim.studies.planning.bounds import bound
from dspark_sim.studies.planning.sensitivity import Perturbation, band_ends, perturbations
from dspark_sim.studies.planning.trials import (
    Candidate,
    Case,
    Search,
    Trial,
    smallest_passing,
)

LOAD_RATIO = 1.02  # between neighbouring loads
_GRID_LOADS = 350  # either side of the stated load: about a thousand times
_FIRST_LOAD_STRIDE = 8
_PRUNED_LOAD_STEP = 5  # a pruned plan tries only every fifth load
BAND_REACH = 8  # times a fleet: idle fleets are slow to simulate
OVERLOAD_RATIO = 1.1  # the bottleneck is read this far past the highest load, where it is plain


@dataclass(eq=False)
class Verdict:
    case: Case
    chosen: Trial | None = None  # confirmed; None if nothing meets the SLO
    highest: Trial | None = None  # the highest load on the chosen fleet; None if it is unknown
    failing: Trial | None = None  # past that load, or else the nearest to passing
    perturbed: dict[str, Trial | None] = field(default_factory=dict)  # by perturbation
    failure: str = ""  # of a simulation
    capped: bool = False  # past `highest`, the traffic is too short to judge
    band: dict[str, Trial | None] = field(default_factory=dict)  # at its "low" and "high" ends
    for_every_window: Trial | None = None  # if the chosen fleet fails one
    sought_every_window: bool = False

    @property
    def cost(self) -> float:
        """What verdicts are ranked by: the fleet's, or that of each unit of a fleet's load."""
        if self.chosen is None:
            return math.inf
        fleet = self.chosen.candidate
        return self.case.cost(fleet) / (1 if self.case.by_fleet else fleet.load)

    @property
    def cost_range(self) -> tuple[float, float]:
        """At the ends of the band. It is infinite where no fleet passes."""
        ends = (self.band.get(end, self.chosen) for end in ("low", "high"))
        low, high = (self.case.cost(own.candidate) if own else math.inf for own in ends)
        return low, high

    @property
    def at_least(self) -> bool:
        """Whether the fleet may sustain more than `highest`: no load was seen to break it."""
        return self.highest is not None and self.failing is None

    @property
    def cost_per_million_tokens(self) -> float:
        if self.chosen is None:
            return math.nan
        millions_per_hour = self.chosen.billed_tok_s * 3600 / 1e6
        return self.case.cost_per_hour(self.chosen.candidate) / millions_per_hour


def solve(case: Case) -> Search[Verdict]:
    guess = case.stated
    if case.by_fleet and case.inputs.settings.workload.sessions and not guess.prefill_replicas:
        likely = min(case.max_replicas, math.ceil(case.bound.likely))  # each wrong guess is slow
        guess = guess._replace(replicas=max(guess.replicas, likely))
    chosen = yield from _find(case, guess)
    return Verdict(case, chosen, failing=None if chosen else nearest_failure(case))


def nearest_failure(case: Case) -> Trial:
    tried = [*case.trials.values(), *case.confirmations]
    failed = [trial for trial in reversed(tried) if not trial.passes]
    return max(failed, key=lambda trial: (trial.gpus, -trial.candidate.load))


def examinations(verdict: Verdict) -> list[Search[None]]:
    """What is still to be learnt of a feasible verdict. Each search fills in its own part."""
    case, settings = verdict.case, verdict.case.inputs.settings
    searches = [_limits(verdict)]
    searches += [
        _perturbed(verdict, *own) for own in perturbations_of(settings, case.profile.band).items()
    ]
    if settings.plan.sensitivity and case.by_fleet:
        ends = band_ends(case.profile, acceptance_error(settings))
        searches += [_band_end(verdict, *own) for own in zip(("low", "high"), ends, strict=True)]
    return searches


def perturbations_of(
    settings: Experiment, band: ErrorBand | None = None
) -> dict[str, Perturbation]:
    """A pruned plan has its band, so it varies one input at a time only if that is asked for."""
    is_wanted = not settings.prunes or "sensitivity" in settings.plan.model_fields_set
    error = settings.plan.sensitivity
    band = band if settings.plan.uses_error_bands else None
    return perturbations(error, band) if error and is_wanted else {}


def acceptance_error(settings: Experiment) -> float:
    stated = settings.plan.acceptance_error
    return settings.plan.sensitivity if stated is None else stated


def size_for_every_window(verdict: Verdict) -> Search[None]:
    assert verdict.chosen is not None
    strict, fleet = verdict.case.varied(None, is_rough=False), verdict.chosen.candidate
    limit = max(*fleet[:2], verdict.case.ample_replicas)
    strict.in_every_window = verdict.sought_every_window = True
    verdict.for_every_window = yield from smallest_fleet(strict, fleet, limit)


def _limits(verdict: Verdict) -> Search[None]:
    case, chosen = verdict.case, verdict.chosen
    assert chosen is not None
    fleet = chosen.candidate
    highest: Trial | None = chosen
    if case.by_fleet:
        highest = yield from _headroom(case, chosen)
        if fleet.replicas < case.max_replicas:  # for the figure
            yield from case.trial(fleet._replace(replicas=fleet.replicas + 1))
    verdict.highest, verdict.capped = highest, highest is not None and is_capped(case, highest)
    if highest and not verdict.capped:
        verdict.failing = yield from _failing_beyond(case, highest)


def _perturbed(verdict: Verdict, name: str, perturbation: Perturbation) -> Search[None]:
    case, found = verdict.case, verdict.chosen
    assert found is not None
    if perturbation(found.point.scenario) is not found.point.scenario:
        found = yield from _find(case.varied(perturbation, is_rough=False), found.candidate)
    verdict.perturbed[name] = found


def _band_end(verdict: Verdict, end: str, perturbation: Perturbation) -> Search[None]:
    case, chosen = verdict.case, verdict.chosen
    assert chosen is not None
    fleet, found = chosen.candidate, verdict.chosen
    if end == "high" or fleet.replicas > 1 or fleet.prefill_replicas > 1:
        limit = min(case.max_replicas, BAND_REACH * max(fleet[:2]))
        is_hopeless = bound(perturbation(chosen.point.scenario), chosen.settings.slos).excess > 1
        search = smallest_fleet(case.varied(perturbation), fleet, limit)
        found = None if is_hopeless else (yield from search)
    if found:  # noise must not put an end on the wrong side
        found = (min if end == "low" else max)(chosen, found, key=lambda trial: trial.gpus)
    verdict.band[end] = found or (chosen if end == "low" else None)


def smallest_fleet(case: Case, guess: Candidate, limit: int) -> Search[Trial | None]:
    """Confirmed on fresh seeds. A fleet that fails there grows until one does not."""
    if guess.prefill_replicas:
        found = yield from _cheapest_split(case, guess, limit)
    else:
        found = yield from _fewest(case, guess, "replicas", limit)
    for failures in count():
        if found is None:
            break
        if (trial := (yield from case.confirm(found))).passes:
            return trial
        found = yield from _grown(case, found, 1 << failures // 2, limit)
    return None


def highest_load(case: Case, fleet: Candidate, confirmed: bool) -> Search[Trial | None]:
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


def load_grid(case: Case) -> list[float]:
    """Falling round numbers about LOAD_RATIO apart, the stated load among them."""
    stated, workload = case.stated.load, case.inputs.settings.workload
    step = _PRUNED_LOAD_STEP if case.inputs.settings.prunes else 1
    loads = [stated * LOAD_RATIO**index for index in range(-_GRID_LOADS, _GRID_LOADS + 1, step)]
    loads = [stated if load == stated else float(f"{load:.3g}") for load in loads]
    lowest, limit = 0.0, math.inf
    if case.load_key == "concurrency":
        loads, limit = [1, *(math.ceil(load) for load in loads)], MAX_CONCURRENCY
        if case.inputs.settings.measure == "whole-run" and case.values["requests"]:
            limit = max(stated, case.values["requests"])  # no more can be in flight
    elif workload.arrivals and (log := case.inputs.request_log()) is not None:
        lowest = min(stated, log.duration_s() / MAX_SECONDS)
    elif workload.schedule:
        limit = MAX_MEASURED_REQUESTS / sum(p.duration_s * p.rate for p in workload.schedule)
    return sorted({load for load in loads if lowest <= load <= limit}, reverse=True)


def _highest(
    case: Case, fleet: Candidate, confirmed: bool, holds: Callable[[Trial], bool]
) -> Search[Trial | None]:
    """Searches from the fleet's own load, on a grid of loads that is numbered from the highest."""
    loads = load_grid(case)

    def at(index: int) -> Candidate:
        return fleet._replace(load=loads[index - 1])

    def holds_at(index: int) -> Search[bool]:
        return holds((yield from case.trial(at(index))))

    stride = 2 if case.inputs.settings.prunes else _FIRST_LOAD_STRIDE
    guess = 1 + sum(load > fleet.load for load in loads)
    index = yield from smallest_passing(holds_at, guess, len(loads), stride)
    for failures in count():
        if index is None or index > len(loads):
            break
        trial = yield from (case.confirm if confirmed else case.trial)(at(index))
        if holds(trial):
            return trial
        index += 1 << failures // 2
    return None


def _fewest(case: Case, guess: Candidate, pool: str, limit: int) -> Search[Candidate | None]:
    """Varies one pool, and leaves the other as it is in `guess`."""

    def sized(replicas: int) -> Candidate:
        return guess._replace(**{pool: replicas})

    start = getattr(guess, pool)
    replicas = yield from smallest_passing(
        lambda n: case.passes(sized(n)), start, limit, 1 + start // 16
    )
    return None if replicas is None else sized(replicas)


def _cheapest_split(case: Case, guess: Candidate, limit: int) -> Search[Candidate | None]:
    """Walks along the fleets that just pass: more decode replicas, fewer for prefill."""
    load, scenario = guess.load, case.point(guess).scenario
    decode_gpus = scenario.dp_ranks * scenario.profile.gpus
    prefill_gpus = (scenario.gpus - guess.replicas * decode_gpus) // guess.prefill_replicas

    def doubled(fleet: Candidate) -> Candidate:
        return Candidate(
            min(2 * fleet.replicas, limit), min(2 * fleet.prefill_replicas, limit), load
        )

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
    for replicas in range(few_decodes.replicas, limit + 1):
        spare_gpus = case.trials[best].gpus - 1 - replicas * decode_gpus
        affordable = min(limit, spare_gpus // prefill_gpus)
        if affordable < few_prefills.prefill_replicas:
            break
        if (yield from case.passes(Candidate(replicas, affordable, load))):
            start = Candidate(replicas, few_prefills.prefill_replicas, load)
            best = (yield from _fewest(case, start, "prefill_replicas", affordable)) or best
    return best


def _grown(case: Case, fleet: Candidate, extra: int, limit: int) -> Search[Candidate | None]:
    """With more replicas in the pool where they help most."""
    trials = []
    for pool in ("replicas", "prefill_replicas"):
        if 0 < (replicas := getattr(fleet, pool)) < limit:
            larger = fleet._replace(**{pool: min(limit, replicas + extra)})
            trials.append((yield from case.trial(larger)))
    best = max(trials, key=lambda trial: (trial.keeps_up, trial.margins[0]), default=None)
    return None if best is None else best.candidate


def _headroom(case: Case, chosen: Trial) -> Search[Trial | None]:
    if chosen.is_short:
        return None
    highest = (yield from highest_load(case, chosen.candidate, confirmed=False)) or chosen
    return max(highest, chosen, key=lambda trial: trial.candidate.load)


def _failing_beyond(case: Case, highest: Trial) -> Search[Trial | None]:
    fleet = highest.candidate
    beyond = [load for load in load_grid(case) if load >= OVERLOAD_RATIO * fleet.load]
    for load in beyond[::-10]:
        if not (trial := (yield from case.trial(fleet._replace(load=load)))).passes:
            return trial
    return None


def _find(case: Case, guess: Candidate) -> Search[Trial | None]:
    if case.by_fleet:
        return (yield from smallest_fleet(case, guess, case.max_replicas))
    return (yield from highest_load(case, guess, confirmed=True))
