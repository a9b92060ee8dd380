"""Choosing settings for one cluster, and measuring them on other random numbers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dspark_sim.experiment.points.sweep import Point
from dspark_sim.studies.tuning import offers
from dspark_sim.studies.tuning.candidates import Drafter
from dspark_sim.studies.tuning.offers import Offer
from dspark_sim.studies.tuning.trials import Trial, Trials

BEST_LENGTH = "best-length"


@dataclass(frozen=True)
class Load:
    value: float
    search: list[Trial]  # by length, from 0, on the seed to choose on
    plain: Trial  # this and the rest are on the other seed
    drafting: Trial  # the best length above 0
    baseline: Trial | None  # the experiment's, if it drafts
    offered: dict[str, Trial]

    @property
    def length(self) -> int:
        return _length(_best(self.search))

    @property
    def settings(self) -> dict[str, Trial]:
        return {BEST_LENGTH: self.drafting if self.length else self.plain} | self.offered

    @property
    def rivals(self) -> list[Trial]:
        return [self.plain, self.baseline] if self.baseline else [self.plain]


@dataclass(frozen=True)
class Advice:
    """For one panel."""

    prefix: str  # of its files' names
    loads: list[Load]
    offers: list[Offer]
    withheld: list[str]  # what cannot be offered, and why


def advise(
    trials: Trials, drafter: Drafter, points: list[Point], folder: Path, prefix: str
) -> Advice:
    """`points` are the panel's loads, rising."""
    lengths = [drafter.fixed(k) for k in range(drafter.trace.gamma + 1)]
    searches = trials.run("lengths", points, [lengths] * len(points), held_out=False)
    chosen, withheld = _choose(trials, drafter, searches, folder, prefix)

    baseline = trials.sweep.baseline
    others = [offer.contender for offer in chosen] + [baseline] * bool(baseline.policy.drafter)
    rows = [[lengths[0], _best(search[1:]).point.contender, *others] for search in searches]
    loads = [
        Load(
            plain.point.load[trials.sweep.load_axis],
            search,
            plain,
            drafting,
            rest[-1] if baseline.policy.drafter else None,
            {offer.name: trial for offer, trial in zip(chosen, rest, strict=False)},
        )
        for search, (plain, drafting, *rest) in zip(
            searches, trials.run("gains", points, rows, held_out=True), strict=True
        )
    ]
    return Advice(prefix, loads, chosen, withheld)


def _choose(
    trials: Trials, drafter: Drafter, searches: list[list[Trial]], folder: Path, prefix: str
) -> tuple[list[Offer], list[str]]:
    points, best = [search[0].point for search in searches], [_best(own) for own in searches]
    scenario, chosen, withheld = points[-1].scenario, [], []
    lengths = {_batch_size(trial): _length(trial) for trial in reversed(best)}
    if scenario.workload.is_open:
        withheld.append(
            "No batch-size schedule: in an open loop the batch size moves with the arrivals and "
            "with the length itself. Sweep `workload.concurrency` alone to get one."
        )
    elif not any(lengths.values()):
        withheld.append("No batch-size schedule: it would never draft.")
    else:
        chosen.append(offers.vllm_schedule(drafter, scenario, lengths))

    if cause := offers.why_no_scheduler(drafter):
        return chosen, [*withheld, f"No adaptive verification and no SGLang settings: {cause}"]
    chosen.append(offers.vllm_adaptive(drafter, scenario))
    if scenario.profile.draft.block is None:
        withheld.append(
            "No SGLang settings: its cost table must include drafting, and the profile has no "
            "block draft cost. Add `draft.block`, with zeros if `verify` includes it."
        )
        return chosen, withheld
    variants = offers.sglang_offers(drafter, scenario, folder, prefix)
    rows = [[own.contender for own in variants]] * len(points)
    pairs = trials.run("SGLang's alignment", points, rows, held_out=False)
    gains = [aligned.gain_over(usual, usual.aim).mean for usual, aligned in pairs]
    return [*chosen, variants[bool(np.nansum(gains) > 0)]], withheld


def _best(search: list[Trial]) -> Trial:
    return max(search, key=lambda trial: trial.merit)


def _length(trial: Trial) -> int:
    return trial.point.contender.policy.k


def _batch_size(trial: Trial) -> int:
    """A rank's share of a closed loop, or as much of it as the engine ever ran at once."""
    scenario = trial.point.scenario
    share = (scenario.workload.concurrency or 1) / (scenario.replicas * scenario.dp_ranks)
    most = max(outcome.step_sizes[0].most_requests for outcome in trial.repeats)
    return max(1, min(round(share), int(most)))
