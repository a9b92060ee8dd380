"""The cases of a plan, and the whole search for each."""

import math
from dataclasses import dataclass, field, replace

from dspark_sim.errors import suggest
from dspark_sim.experiment.points.contenders import list_contenders
from dspark_sim.experiment.points.inputs import Inputs
from dspark_sim.experiment.points.sweep import panel_of, shared_options
from dspark_sim.experiment.settings.grid import combinations, swept_keys
from dspark_sim.studies.planning.search import highest_load, is_capped, load_ladder, smallest_fleet
from dspark_sim.studies.planning.steps import Steps
from dspark_sim.studies.planning.trials import Candidate, Case, Trial, load_key
from dspark_sim.studies.planning.variants import Variant

OVERLOAD_RATIO = 1.1  # what binds is read this far past the highest load, where it is plain


@dataclass(frozen=True, eq=False)
class Verdict:
    case: Case
    chosen: Trial | None = None  # confirmed; None if nothing meets the SLO
    highest: Trial | None = None  # the highest load on the chosen fleet; None if it is unknown
    failing: Trial | None = None  # past that load, or else the last hope
    if_off: dict[str, Trial | None] = field(default_factory=dict)  # by variant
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
        millions_per_hour = self.chosen.sold_tok_s * 3600 / 1e6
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
    cases, contenders = [], list_contenders(inputs)
    if bounds := [contender.label for contender in contenders if contender.policy.is_bound]:
        cause = f"{bounds[0]} sees outcomes, so no fleet can run it. Remove it to plan."
        raise inputs.document.error(("policies",), cause)
    for values in combinations(options):
        panel = panel_of(values, swept_keys(options))
        if settings.plan.find == "replicas" and "prefill_replicas" in panel:
            panel["disaggregated"] = bool(panel.pop("prefill_replicas"))
        cases += [Case(inputs, contender, values, panel) for contender in contenders]
    for case in cases:
        cost_per_hour(case, case.stated)
    return cases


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


def solve(case: Case, variants: dict[str, Variant]) -> Steps[Verdict]:
    chosen = yield from _find(case, case.stated)
    if chosen is None:
        tried = [*case.trials.values(), *case.confirmations]
        failed = [trial for trial in reversed(tried) if not trial.passes]
        return Verdict(case, failing=max(failed, key=lambda t: (t.gpus, -t.candidate.load)))

    fleet = chosen.candidate
    highest: Trial | None = chosen
    if case.inputs.settings.plan.find == "replicas":
        highest = yield from _headroom(case, chosen)
        if fleet.replicas < case.most_replicas:  # for the figure
            yield from case.trial(fleet._replace(replicas=fleet.replicas + 1))

    capped = highest is not None and is_capped(case, highest)
    failing = (yield from _failing_beyond(case, highest)) if highest and not capped else None

    if_off: dict[str, Trial | None] = {}
    for name, variant in variants.items():
        if variant(chosen.point.scenario) is chosen.point.scenario:
            if_off[name] = chosen
        else:
            varied = Case(case.inputs, case.contender, case.values, case.panel, variant)
            if_off[name] = yield from _find(varied, fleet)
    return Verdict(case, chosen, highest, failing, if_off, capped=capped)


def _headroom(case: Case, chosen: Trial) -> Steps[Trial | None]:
    if chosen.is_short:
        return None
    highest = (yield from highest_load(case, chosen.candidate, confirmed=False)) or chosen
    return max(highest, chosen, key=lambda trial: trial.candidate.load)


def _failing_beyond(case: Case, highest: Trial) -> Steps[Trial | None]:
    fleet = highest.candidate
    beyond = [load for load in load_ladder(case) if load >= OVERLOAD_RATIO * fleet.load]
    for load in beyond[::-10]:
        if not (trial := (yield from case.trial(fleet._replace(load=load)))).passes:
            return trial
    return None


def _find(case: Case, guess: Candidate) -> Steps[Trial | None]:
    if case.inputs.settings.plan.find == "replicas":
        return (yield from smallest_fleet(case, guess))
    return (yield from highest_load(case, guess, confirmed=True))
