"""The cases of a plan, and the whole search for each."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import count

from dspark_sim.errors import suggest
from dspark_sim.experiment.grid import combinations, swept_keys
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.policies import list_variants
from dspark_sim.experiment.sweep import panel_of, shared_options
from dspark_sim.limits import MAX_CONCURRENCY, MAX_MEASURED_REQUESTS, MAX_SECONDS
from dspark_sim.studies.planning.sensitivity import Perturbation
from dspark_sim.studies.planning.trials import (
    Candidate,
    Case,
    Search,
    Trial,
    load_key,
    smallest_passing,
)

LOAD_RATIO = 1.02  # between neighbouring loads
_GRID_LOADS = 350  # either side of the stated load: about a thousand times
_FIRST_LOAD_STRIDE = 8
OVERLOAD_RATIO = 1.1  # the bottleneck is read this far past the highest load, where it is plain


@dataclass(frozen=True, eq=False)
class Verdict:
    case: Case
    chosen: Trial | None = None  # confirmed; None if nothing meets the SLO
    highest: Trial | None = None  # the highest load on the chosen fleet; None if it is unknown
    failing: Trial | None = None  # past that load, or else the nearest to passing
    perturbed: dict[str, Trial | None] = field(default_factory=dict)  # by perturbation
    failure: str = ""  # of a simulation
    capped: bool = False  # past `highest`, the traffic is too short to judge

    @property
    def at_least(self) -> bool:
        """Whether the fleet may sustain more than `highest`: no load was seen to break it."""
        return self.highest is not None and self.failing is None

    @property
    def cost_per_million_tokens(self) -> float:
        if self.chosen is None:
            return math.nan
        millions_per_hour = self.chosen.billed_tok_s * 3600 / 1e6
        return cost_per_hour(self.case, self.chosen.candidate) / millions_per_hour


def list_cases(inputs: Inputs) -> list[Case]:
    """Whatever can be refused is refused here, before any simulation."""
    settings, options = inputs.settings, shared_options(inputs)
    if not any(settings.slos):
        cause = "a plan needs an `slo`. Add one, such as `slo: {user_tok_s: 80, ttft_ms: 2000}`."
        raise inputs.document.error(("slo",), cause)
    if settings.plan.find == "replicas":
        options["replicas"] = [1]
        options["prefill_replicas"] = sorted({min(1, n) for n in options["prefill_replicas"]})
    else:
        options[load_key(settings)] = options[load_key(settings)][:1]
    cases, variants = [], list_variants(inputs)
    if bounds := [variant.label for variant in variants if variant.policy.is_bound]:
        cause = f"{bounds[0]} sees outcomes, so no fleet can run it. Remove it to plan."
        raise inputs.document.error(("policies",), cause)
    for values in combinations(options):
        panel = panel_of(values, swept_keys(options))
        if settings.plan.find == "replicas" and "prefill_replicas" in panel:
            panel["disaggregated"] = bool(panel.pop("prefill_replicas"))
        cases += [Case(inputs, variant, values, panel) for variant in variants]
    for case in cases:
        cost_per_hour(case, case.stated)
    return cases


def solve(case: Case, perturbations: dict[str, Perturbation]) -> Search[Verdict]:
    chosen = yield from _find(case, case.stated)
    if chosen is None:
        tried = [*case.trials.values(), *case.confirmations]
        failed = [trial for trial in reversed(tried) if not trial.passes]
        return Verdict(case, failing=max(failed, key=lambda t: (t.gpus, -t.candidate.load)))

    fleet = chosen.candidate
    highest: Trial | None = chosen
    if case.by_fleet:
        highest = yield from _headroom(case, chosen)
        if fleet.replicas < case.max_replicas:  # for the figure
            yield from case.trial(fleet._replace(replicas=fleet.replicas + 1))

    capped = highest is not None and is_capped(case, highest)
    failing = (yield from _failing_beyond(case, highest)) if highest and not capped else None

    perturbed: dict[str, Trial | None] = {}
    for name, perturbation in perturbations.items():
        if perturbation(chosen.point.scenario) is chosen.point.scenario:
            perturbed[name] = chosen
        else:
            varied = Case(case.inputs, case.variant, case.values, case.panel, perturbation)
            perturbed[name] = yield from _find(varied, fleet)
    return Verdict(case, chosen, highest, failing, perturbed, capped=capped)


def smallest_fleet(case: Case, guess: Candidate) -> Search[Trial | None]:
    """Confirmed on fresh seeds. A fleet that fails there grows until one does not."""
    limit = case.max_replicas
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
    loads = [stated * LOAD_RATIO**index for index in range(-_GRID_LOADS, _GRID_LOADS + 1)]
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


def cost_per_hour(case: Case, fleet: Candidate) -> float:
    """NaN without a price."""
    scenario, prices = case.point(fleet).scenario, case.inputs.settings.plan.price_per_gpu_hour
    if not isinstance(prices, dict):
        return math.nan if prices is None else prices * scenario.gpus
    profile, own_gpus = case.values["profile"], replace(scenario, prefill_pool=None).gpus
    cost = 0.0
    for name, gpus in (
        (profile, own_gpus),
        (case.values["prefill_profile"] or profile, scenario.gpus - own_gpus),
    ):
        if name not in prices:
            cause = f"has no price for the profile '{name}'. Add one. {suggest(name, prices)}"
            raise case.inputs.document.error(("plan", "price_per_gpu_hour"), cause)
        cost += prices[name] * gpus
    return cost


def _highest(
    case: Case, fleet: Candidate, confirmed: bool, holds: Callable[[Trial], bool]
) -> Search[Trial | None]:
    """Searches from the fleet's own load, on a grid of loads that is numbered from the highest."""
    loads = load_grid(case)

    def at(index: int) -> Candidate:
        return fleet._replace(load=loads[index - 1])

    def holds_at(index: int) -> Search[bool]:
        return holds((yield from case.trial(at(index))))

    guess = 1 + sum(load > fleet.load for load in loads)
    index = yield from smallest_passing(holds_at, guess, len(loads), _FIRST_LOAD_STRIDE)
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
        return (yield from smallest_fleet(case, guess))
    return (yield from highest_load(case, guess, confirmed=True))
