"""Comparing the verdicts for one traffic: which to buy, and what the choice rests on."""

import math
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from dspark_sim.experiment.settings import WorkloadSettings
from dspark_sim.sim.scenario import Scenario
from dspark_sim.studies.planning.peaks import HOUR_S, hours_of, part_of
from dspark_sim.studies.planning.planner import Verdict, smallest_fleet
from dspark_sim.studies.planning.sensitivity import with_acceptance
from dspark_sim.studies.planning.trials import Search, smallest_passing
from dspark_sim.traces.statistics import accept_len

_LEVELS = 32  # of accepted length, from 1 to all drafts


class BreakEven(NamedTuple):
    """The accepted length from which `own` is cheaper than `rival`."""

    own: Verdict
    rival: Verdict
    accept_len: float | None  # None if none is enough


class Hour(NamedTuple):
    start_s: float
    end_s: float
    requests: int
    replicas: float  # these three are NaN if no fleet meets the SLO
    prefill_replicas: float
    gpus: float


@dataclass(eq=False)
class Advice:
    verdicts: list[Verdict]  # the feasible ones, cheapest first
    has_plain_option: bool  # whether it is feasible or not
    break_evens: list[BreakEven] = field(default_factory=list)
    hours: list[Hour] = field(default_factory=list)

    @property
    def winner(self) -> Verdict:
        return self.verdicts[0]

    @property
    def plain(self) -> Verdict | None:
        return self.best_with(None)

    def best_with(self, kind: str | None) -> Verdict | None:
        """A kind of drafter, or none."""
        return next((own for own in self.verdicts if _kind(own) == kind), None)

    def saving(self, verdict: Verdict) -> float:
        return 1 - verdict.cost / self.plain.cost if self.plain else math.nan

    @property
    def contests(self) -> list[tuple[Verdict, Verdict]]:
        """The best speculation against none, and the best block drafter against MTP or EAGLE."""
        drafting = next((own for own in self.verdicts if _kind(own)), None)
        pairs = [(drafting, self.plain), tuple(map(self.best_with, ("block", "autoregressive")))]
        return [(own, rival) for own, rival in pairs if own and rival]

    @property
    def challengers(self) -> list[Verdict]:
        """Those that could be cheaper than the winner. Options on one profile share its error."""
        winner, found = self.winner, []
        for own in self.verdicts[1:]:
            (own_low, own_high), (low, high) = own.cost_range, winner.cost_range
            if own.case.profile is winner.case.profile:
                is_tied = own.cost <= winner.cost and low < high
                found += [own] * (own_low < low or own_high < high or is_tied)
            else:
                found += [own] * (own_low < high)
        return found

    def break_even_of(self, verdict: Verdict) -> float:
        """Against no speculation. NaN if it was not sought, or none is enough."""
        lengths = (own.accept_len for own in self.break_evens if own[:2] == (verdict, self.plain))
        return next(filter(None, lengths), math.nan)

    @property
    def gpu_hours(self) -> tuple[float, float]:
        """If the fleet follows the hours, and if it stays as the busiest needs it."""
        following = sum(hour.gpus * (hour.end_s - hour.start_s) for hour in self.hours)
        fixed = max(hour.gpus for hour in self.hours) * self.hours[-1].end_s
        return following / HOUR_S, fixed / HOUR_S


def advise(verdicts: list[Verdict]) -> list[Advice]:
    """One for each traffic that some fleet serves: costs under different loads do not compare."""
    groups: dict[str, list[Verdict]] = {}
    for verdict in verdicts:
        groups.setdefault(str(traffic_of(verdict)), []).append(verdict)
    return [
        Advice(feasible, not all(map(_kind, group)))
        for group in groups.values()
        if (feasible := sorted((own for own in group if own.chosen), key=_merit))
    ]


def traffic_of(verdict: Verdict) -> dict[str, object]:
    """The swept settings of its workload."""
    panel, keys = verdict.case.panel, WorkloadSettings.model_fields
    return {key: panel[key] for key in panel if key.removeprefix("workload.") in keys}


def break_even(own: Verdict, rival: Verdict) -> Search[BreakEven]:
    """At its own draft length and layout, on the largest fleet that costs less than the rival's."""
    assert own.chosen is not None
    case, scenario = own.case, own.chosen.point.scenario
    replicas = min(case.max_replicas, case.replicas_under(rival.cost, own.chosen.candidate))
    k = min(scenario.policy.k, scenario.trace.gamma)
    drafts = accept_len(scenario.trace, k) - 1
    if replicas < 1 or not drafts:
        return BreakEven(own, rival, None)
    fleet = own.chosen.candidate._replace(replicas=replicas)

    def length(level: int) -> float:
        return 1 + k * (level - 1) / _LEVELS

    def passes(level: int) -> Search[bool]:
        return case.varied(with_acceptance((length(level) - 1) / drafts)).passes(fleet)

    level = yield from smallest_passing(passes, _LEVELS // 2, _LEVELS + 1, _LEVELS // 2)
    if level is None:
        return BreakEven(own, rival, None)
    # Noise must not contradict the fleets themselves, which rest on more repeats.
    within = min if own.cost < rival.cost else max
    return BreakEven(own, rival, within(length(level), 1 + drafts))


def hourly_searches(verdict: Verdict) -> list[Search[Hour]]:
    assert verdict.chosen is not None
    hours = hours_of(verdict.chosen.point.scenario.workload)
    return [_hour(verdict, *hour) for hour in hours]


def _hour(verdict: Verdict, start_s: float, end_s: float) -> Search[Hour]:
    """Planned by itself. An idle hour keeps the smallest fleet."""
    assert verdict.chosen is not None
    case, fleet = verdict.case, verdict.chosen.candidate
    whole = verdict.chosen.point.scenario.workload
    if (part := part_of(whole, start_s, end_s)) is None:
        return Hour(start_s, end_s, 0, *case.stated[:2], case.point(case.stated).scenario.gpus)

    def cut(scenario: Scenario) -> Scenario:
        return replace(scenario, workload=part)

    share = part.requests / (end_s - start_s) / (whole.requests / whole.span_s)
    guess = fleet._replace(replicas=min(case.max_replicas, max(1, round(fleet.replicas * share))))
    found = yield from smallest_fleet(case.varied(cut), guess, case.ample_replicas)
    sizes = (*found.candidate[:2], found.gpus) if found else (math.nan,) * 3
    return Hour(start_s, end_s, part.requests, *sizes)


def _kind(verdict: Verdict) -> str | None:
    policy = verdict.case.variant.policy
    return policy.drafter.kind if policy.drafter and policy.k else None


def _merit(verdict: Verdict) -> tuple[float, float]:
    """At equal cost, the fleet with the most headroom."""
    return float(f"{verdict.cost:.12g}"), -(
        verdict.highest.candidate.load if verdict.highest else 0
    )
