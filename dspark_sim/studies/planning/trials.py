"""Trying one fleet at one load, and judging whether it meets the SLO with confidence.

Searches are generators: they yield jobs and are sent the outcomes, so many can share a pool.
"""

import math
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PurePath
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from dspark_sim.errors import InputError, suggest
from dspark_sim.experiment.comparison import HELD_BACK_SHARE, is_overloaded, mean_metrics
from dspark_sim.experiment.execution import Progress, Runner
from dspark_sim.experiment.grid import Values, as_cell, describe
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.jobs import Failure, Job, JobResult
from dspark_sim.experiment.policies import PolicyVariant
from dspark_sim.experiment.settings import Experiment
from dspark_sim.experiment.sweep import Point, make_points
from dspark_sim.limits import MAX_RANKS
from dspark_sim.metrics.intervals import half_width
from dspark_sim.metrics.service import is_short, limits_ttft
from dspark_sim.metrics.shortfall import Window
from dspark_sim.metrics.summary import Metrics
from dspark_sim.profiles.estimate.gpus import find_gpu, gpu_named_in
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.planning.bounds import Bound, bound
from dspark_sim.studies.planning.sensitivity import Perturbation

CONFIDENCE = 0.95  # one-sided
MIN_REPEATS = 3
_MAX_DOUBLINGS = 2  # of the repeats, while the verdict is open
_HOPELESS_SHORTFALL = 0.25  # of attainment, in one repeat
_HOPELESS_OVERLOAD = 5
_FRESH_REPEATS = 10**6  # confirmations number their repeats from multiples of this
# Below and above the target, in shares of the misses that it allows. By whether repeats agree.
_CLEAR_MARGINS = {False: (2.0, 0.75), True: (0.3, 0.3)}
_LEAST_CLEAR_MARGIN = 0.005
_MANY_SESSIONS = 1000  # measured in one repeat
T = TypeVar("T")
Search = Generator[list[Job], list[JobResult], T]


class Candidate(NamedTuple):
    replicas: int
    prefill_replicas: int
    load: float  # the value of the case's `load_key`


class WorstWindow(NamedTuple):
    attainment: float  # the mean over repeats of the worst in each
    target: float
    number: int  # of the class
    window: Window | None  # the worst of the means over repeats

    @property
    def fails(self) -> bool:
        return self.attainment < self.target - 1e-12


@dataclass(frozen=True, eq=False)
class Trial:
    settings: Experiment
    candidate: Candidate
    point: Point
    outcomes: list[JobResult]
    in_every_window: bool = False  # even for a class that sets no `window_s`

    @cached_property
    def metrics(self) -> Metrics:
        return mean_metrics(self.settings, self.outcomes)

    @cached_property
    def attainment(self) -> NDArray[np.float64]:
        """[3, classes]: the lower confidence bound, the mean and the upper bound."""
        shares = [
            [metrics.get("slo_attainment", 1) for metrics in o.class_metrics or [o.metrics]]
            for o in self.outcomes
        ]
        values = np.nan_to_num(np.array(shares, dtype=np.float64), nan=1.0)  # none of a class came
        binds = [self.in_every_window or bool(slo and slo.window_s) for slo in self.settings.slos]
        values = np.where(binds, self._worst_shares, values)
        width = np.nan_to_num(half_width(values, CONFIDENCE))
        bounds = values.mean(axis=0) + np.outer([-1, 0, 1], width)
        return np.asarray(np.clip(bounds, 0, 1).round(12))

    @cached_property
    def _worst_shares(self) -> NDArray[np.float64]:
        """[repeats, classes]: the attainment in the worst window."""
        return np.array(
            [
                [min((w.attainment for w in own.windows), default=1) for own in o.shortfalls]
                for o in self.outcomes
            ]
        )

    def windows(self, number: int) -> list[Window]:
        """Those of a class, with their means over the repeats."""
        by_start: dict[float, list[Window]] = {}
        for outcome in self.outcomes:
            for window in outcome.shortfalls[number].windows:
                by_start.setdefault(window.start_s, []).append(window)
        return [Window(*np.mean(by_start[start], axis=0).tolist()) for start in sorted(by_start)]

    @cached_property
    def worst_window(self) -> WorstWindow:
        """Of the class that is furthest below its target."""
        targets = [slo.attainment if slo else -math.inf for slo in self.settings.slos]
        shares = self._worst_shares.mean(axis=0)
        number = int((shares - targets).argmin())
        window = min(self.windows(number), key=lambda own: own.attainment, default=None)
        return WorstWindow(float(shares[number]), targets[number], number, window)

    @property
    def excess(self) -> float:
        """The factor on the times of all limits at which every repeat would meet the SLO."""
        return max(own.common_factor for o in self.outcomes for own in o.shortfalls)

    @property
    def has_many_sessions(self) -> bool:
        """One repeat then takes seconds, and holds as much as twenty of the smallest."""
        workload = self.point.scenario.workload
        return workload.sessions is not None and workload.requests >= _MANY_SESSIONS

    @property
    def is_clear(self) -> bool:
        """Whether one repeat settles it. A replay's repeats differ only in their drafts."""
        allowed = 1 - max(slo.attainment for slo in self.settings.slos if slo)
        repeats_agree = self.settings.workload.arrivals is not None or self.has_many_sessions
        below, above = _CLEAR_MARGINS[repeats_agree]
        margin, overload = self.margins[1], self.outcomes[0].overload_score
        fails = margin < -max(below * allowed, _LEAST_CLEAR_MARGIN) or overload > 2
        return bool(fails or (margin > above * allowed and overload < 0.5))

    @property
    def margins(self) -> NDArray[np.float64]:
        """The three of `attainment`, less the target, for the class that is worst off."""
        targets = [slo.attainment if slo else -math.inf for slo in self.settings.slos]
        return np.asarray((self.attainment - targets).min(axis=1))

    @property
    def keeps_up(self) -> bool:
        """Without a limit on TTFT, attainment would not notice a queue at the client."""
        if not limits_ttft(self.settings.slos) and (
            self.metrics["mean_client_wait_ms"] > HELD_BACK_SHARE * self.metrics["mean_ttft_ms"]
        ):
            return False
        return not is_overloaded(self.outcomes)

    @property
    def passes(self) -> bool:
        return self.keeps_up and bool(self.margins[0] >= 0)

    @property
    def is_short(self) -> bool:
        """Its arrivals end before the fleet has filled, so passing shows little."""
        return is_short(self.point.scenario.workload, [o.lifetime_s for o in self.outcomes])

    @property
    def billed_tok_s(self) -> float:
        """Timed traffic pays for its whole span, idle or not, and not for the drain after it."""
        if not (span_s := self.point.scenario.workload.span_s):
            return self.metrics["output_tok_s"]
        tokens = [o.metrics["output_tok_s"] * o.metrics["duration_s"] for o in self.outcomes]
        return float(np.mean(tokens)) / span_s

    @property
    def gpus(self) -> int:
        return self.point.scenario.gpus


@dataclass(eq=False)
class Case:
    """One policy under one combination of the other settings, and all that was tried for it."""

    inputs: Inputs
    variant: PolicyVariant
    values: Values
    panel: Values
    perturbation: Perturbation | None = None
    is_rough: bool = False  # it serves a side question, so it gets few repeats and no confirmation
    in_every_window: bool = False
    outcomes: dict[tuple[Candidate, int], JobResult] = field(default_factory=dict)  # by repeat
    points: dict[Candidate, Point] = field(default_factory=dict)
    trials: dict[Candidate, Trial] = field(default_factory=dict)
    confirmations: list[Trial] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.variant.label + (f" with {describe(self.panel)}" if self.panel else "")

    @property
    def load_key(self) -> str:
        return load_key(self.inputs.settings)

    @property
    def by_fleet(self) -> bool:
        """Whether the smallest fleet is sought, and not the highest load."""
        return self.inputs.settings.plan.find == "replicas"

    @property
    def max_replicas(self) -> int:
        ranks = max(self.values["dp_ranks"], self.profile.dp_ranks)
        return int(min(self.inputs.settings.plan.max_replicas, MAX_RANKS // ranks))

    @cached_property
    def bound(self) -> Bound:
        return bound(self.point(self.stated).scenario, self.inputs.settings.slos)

    @property
    def ample_replicas(self) -> int:
        return math.ceil(min(self.max_replicas, max(self.bound.ample, 2 * self.bound.likely)))

    @property
    def profile(self) -> Profile:
        return self.variant.profile or self.inputs.profile(self.values["profile"], ("profile",))

    @property
    def profile_name(self) -> str:
        own = self.variant.profile
        return self.inputs.name_of(own) if own else str(self.values["profile"])

    @property
    def hardware(self) -> str:
        """Equal for profiles that differ only in layout."""
        own = self.inputs.deployments.get(self.profile_name)
        any_layout = {"tp": "auto", "ep": 1, "dp": 1}
        return own.model_copy(update=any_layout).name if own else self.profile_name

    def varied(self, perturbation: Perturbation | None, is_rough: bool = True) -> "Case":
        """With nothing tried yet."""
        shared = self.outcomes if perturbation is None else {}
        blank: dict[str, Any] = {"trials": {}, "confirmations": [], "outcomes": shared}
        return replace(self, perturbation=perturbation, is_rough=is_rough, **blank)

    def cost_per_hour(self, fleet: Candidate) -> float:
        """NaN without a price."""
        scenario = self.point(fleet).scenario
        own_gpus = replace(scenario, prefill_pool=None).gpus
        cost = own_gpus * _price(self, scenario.profile, self.profile_name)
        if pool := scenario.prefill_pool:
            name = self.values["prefill_profile"] or self.profile_name
            cost += (scenario.gpus - own_gpus) * _price(self, pool.profile, as_cell(name))
        return cost

    def cost(self, fleet: Candidate) -> float:
        """Per hour, or in GPUs without a price."""
        cost = self.cost_per_hour(fleet)
        return self.point(fleet).scenario.gpus if math.isnan(cost) else cost

    def replicas_under(self, cost: float, fleet: Candidate | None = None) -> int:
        """The most that cost less, beside the prefill pool of `fleet`."""
        one = (fleet or self.stated)._replace(replicas=1)
        each = self.cost(one._replace(prefill_replicas=0))
        return math.ceil((cost - self.cost(one)) / each - 1e-9)

    @property
    def stated(self) -> Candidate:
        values = self.values
        return Candidate(values["replicas"], values["prefill_replicas"], values[self.load_key] or 1)

    @property
    def tried(self) -> list[Trial]:
        """The latest trial of each candidate."""
        return list((self.trials | {t.candidate: t for t in self.confirmations}).values())

    def sought(self, trial: Trial) -> float:
        """Its GPUs or its load, whichever is sought."""
        return trial.gpus if self.by_fleet else trial.candidate.load

    def point(self, candidate: Candidate) -> Point:
        if candidate not in self.points:
            self.points[candidate] = self._point(candidate)
        return self.points[candidate]

    def _point(self, candidate: Candidate) -> Point:
        values = self.values | candidate._asdict() | {self.load_key: candidate.load}
        # No fleet that meets the SLO holds more requests than its slowest speed allows.
        floors = [slo.user_tok_s or 0 if slo else 0 for slo in self.inputs.settings.slos]
        return make_points(self.inputs, [self.variant], values, self.panel, min(floors))[0]

    def trial(self, candidate: Candidate) -> Search[Trial]:
        """One repeat settles a hopeless fleet, and a close one gets more than the usual number."""
        if candidate in self.trials:
            return self.trials[candidate]
        repeats = max(MIN_REPEATS, self.inputs.settings.repeats)
        trial = Trial(
            self.inputs.settings, candidate, self.point(candidate), [], self.in_every_window
        )
        trial = yield from self._extended(trial, range(1))
        hopeless = trial.margins[1] < -_HOPELESS_SHORTFALL
        prunes, is_replay = trial.settings.prunes, trial.settings.workload.arrivals is not None
        is_aside = self.is_rough or (prunes and candidate.load != self.stated.load)
        is_large = trial.has_many_sessions
        is_settled = (is_aside and is_replay) or (
            (is_aside or prunes or is_large) and trial.is_clear
        )
        if not (is_settled or hopeless or trial.outcomes[0].overload_score > _HOPELESS_OVERLOAD):
            for doublings in range(1 if is_aside or is_large else _MAX_DOUBLINGS + 1):
                more = range(len(trial.outcomes), repeats << doublings)
                trial = yield from self._extended(trial, more)
                if trial.passes or trial.margins[2] < 0 or not trial.keeps_up:
                    break
        self.trials[candidate] = trial
        return trial

    def passes(self, candidate: Candidate) -> Search[bool]:
        return (yield from self.trial(candidate)).passes

    def confirm(self, candidate: Candidate) -> Search[Trial]:
        """One look, on random numbers that nothing has seen, so no search can have been lucky."""
        searched = yield from self.trial(candidate)
        if self.is_rough:
            return searched
        settings = self.inputs.settings
        is_costly = (settings.prunes and settings.workload.arrivals) or searched.has_many_sessions
        times = 1 if is_costly else 2
        repeats = max(times * MIN_REPEATS, times * settings.repeats, len(searched.outcomes))
        first = (len(self.confirmations) + 1) * _FRESH_REPEATS
        blank = replace(searched, outcomes=[])
        self.confirmations.append((yield from self._extended(blank, range(first, first + repeats))))
        return self.confirmations[-1]

    def _extended(self, trial: Trial, repeats: range) -> Search[Trial]:
        settings, point = trial.settings, trial.point
        scenario, probe = point.scenario, point.overload_probe
        if self.perturbation is not None:
            scenario, probe = self.perturbation(scenario), probe and self.perturbation(probe)
        keys = [(trial.candidate, repeat) for repeat in repeats]
        if new := [key for key in keys if key not in self.outcomes]:
            jobs = (Job(scenario, probe, settings.seed, r, settings.slos) for _, r in new)
            results = yield [replace(job, shortfalls=True) for job in jobs]
            self.outcomes.update(zip(new, results, strict=True))
        return replace(trial, outcomes=trial.outcomes + [self.outcomes[key] for key in keys])


def deployment_of(profile: Profile) -> dict[str, Any]:
    """The model, GPU and layout that it was estimated for. Empty if it does not say."""
    stated = profile.provenance.details.get("deployment")
    return stated if isinstance(stated, dict) else {}


def gpu_name(reference: object) -> str:
    """A data sheet goes by its file's name."""
    return PurePath(str(reference)).name.removesuffix(".yaml").removesuffix(".yml")


def counted(count: float, noun: str) -> str:
    return f"{count:,g} {noun}{'' if count == 1 else 's'}"


def fleet_text(trial: Trial) -> str:
    replicas, prefill_replicas, _ = trial.candidate
    shape = counted(replicas, "replica")
    if prefill_replicas:
        shape = f"{prefill_replicas} prefill and {replicas} decode replicas"
    return f"{counted(trial.gpus, 'GPU')} ({shape})"


def _runs_on(profile: Profile, gpu: str) -> bool:
    """By its provenance, which a fit keeps from the estimate that it starts from."""
    with suppress(InputError):
        gpu = find_gpu(gpu).name
    return (profile.provenance.hardware or "").lower().endswith(f" × {gpu.lower()}")


def _shares_gpus(case: Case) -> bool:
    """A policy's own profile is taken to run on the experiment's GPUs, unless any names others."""
    inputs = case.inputs
    if any(name in inputs.deployments for name in inputs.settings.profiles):
        return False
    profiles = [inputs.profile(name, ("profile",)) for name in inputs.settings.profiles]
    named = [gpu_named_in(own.provenance.hardware or "") for own in (case.profile, *profiles)]
    return len(profiles) == 1 and len({gpu.name for gpu in named if gpu}) <= 1


def _price(case: Case, profile: Profile, name: str) -> float:
    prices = case.inputs.settings.plan.price_per_gpu_hour
    if not isinstance(prices, dict):
        return math.nan if prices is None else prices
    if name in prices:
        return prices[name]
    if gpu := deployment_of(profile).get("gpu"):
        name, kind = gpu_name(gpu), "GPU"
        own = [price for key, price in prices.items() if gpu_name(key).lower() == name.lower()]
    else:
        kind, own = "profile", [prices[key] for key in prices if _runs_on(profile, key)]
        if profile is case.variant.profile and _shares_gpus(case):
            own += [prices[key] for key in prices if key == case.values["profile"]]
    if not own:
        cause = f"has no price for the {kind} '{name}'. Add one. {suggest(name, prices)}"
        raise case.inputs.document.error(("plan", "price_per_gpu_hour"), cause)
    return own[0]


def load_key(settings: Experiment) -> str:
    workload = settings.workload
    return "load_multiplier" if workload.is_timed else "rate" if workload.rate else "concurrency"


def run_searches(searches: list[Search[T]], runner: Runner, report: Progress) -> list[T | Failure]:
    """A failed job ends its own search, and no other."""
    results: dict[int, T | Failure] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(searches)))
    while replies:
        report(len(results), len(searches))
        asked = {}
        for index, reply in replies.items():
            try:
                asked[index] = searches[index].send(reply)
            except StopIteration as stop:
                results[index] = stop.value
        outcomes = iter(runner.run([job for jobs in asked.values() for job in jobs]))
        replies = {index: [next(outcomes) for _ in jobs] for index, jobs in asked.items()}
        for index in asked:
            if failures := [reply for reply in replies[index] if isinstance(reply, Failure)]:
                results[index] = failures[0]
                del replies[index]
    report(len(results), len(searches))
    return [results[index] for index in range(len(searches))]


def smallest_passing(
    passes: Callable[[int], Search[bool]], guess: int, limit: int, stride: int = 1
) -> Search[int | None]:
    """The least number from 1 to `limit` that passes, given that all above one that passes do.

    It strides away from `guess`, twice as far each time, and then halves the gap.
    """
    failing, passing, probe = 0, limit + 1, min(guess, limit)
    while passing - failing > 1:
        if (yield from passes(probe)):
            passing = probe
        else:
            failing = probe
        if passing > limit:
            probe = min(failing + stride, limit)
        elif not failing:
            probe = max(passing - stride, 1)
        else:
            probe = (failing + passing) // 2
        stride *= 2
    return passing if passing <= limit else None
