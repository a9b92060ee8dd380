"""The regression check: whether a run is worse than its baseline, and whether its claims hold."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from pathlib import Path

import numpy as np

from dspark_sim.errors import InputError, suggest
from dspark_sim.experiment.assumptions import list_assumptions
from dspark_sim.experiment.execution import Progress, Runner
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.jobs import Failure, JobResult
from dspark_sim.experiment.ranking import listed, ranked
from dspark_sim.experiment.results import run_points
from dspark_sim.experiment.settings import Claim
from dspark_sim.experiment.sweep import Sweep, expand, policy_at
from dspark_sim.files.writing import check_writable, is_written_through, write_bytes
from dspark_sim.metrics.digest import Digest, Parting
from dspark_sim.metrics.intervals import Change, ci95, paired_change
from dspark_sim.metrics.summary import ATTAINMENT, METRIC_NAMES
from dspark_sim.studies.baseline import (
    OVERLOAD,
    TAILS,
    Baseline,
    Difference,
    Entry,
    baseline_bytes,
    blank_entry,
    differences,
    entries_of,
    inputs_of,
    read_baseline,
    read_replaceable,
)

EXACT = "exact"  # in place of a metric: every request's result
_ROUNDING = 1e-9  # a loss of exactly the tolerance passes


class Status(StrEnum):
    """In the order of a report."""

    ERROR = "ERROR"
    CHANGED = "CHANGED"
    WORSE = "WORSE"
    OVERLOADED = "OVERLOADED"
    UNDEFINED = "UNDEFINED"
    MISSING = "MISSING"
    UNSURE = "unsure"  # worse by more than the tolerance, but not beyond the noise
    BETTER = "better"
    NEW = "new"
    SAME = "same"

    @property
    def fails(self) -> bool:
        return self.isupper()


@dataclass(frozen=True)
class Comparison:
    policy: str
    place: str
    status: Status
    metric: str = ""  # empty if it is about the whole point
    before: float = math.nan
    now: float = math.nan
    change: Change | None = None
    claim: str = ""  # empty if it is against the baseline
    cause: str = ""  # of an error
    partings: tuple[tuple[int, Parting], ...] = ()  # each repeat whose digest differs, and where
    moved: tuple[str, ...] = ()  # the metrics that differ at all


@dataclass(frozen=True)
class Criteria:
    tolerance: float
    exact: bool = False
    hold: Collection[str] = ()  # of `TAILS`

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance < 1:
            raise InputError(
                f"the tolerance is {self.tolerance:g}, but must be a share: 0.01 for 1%."
            )
        for metric in self.hold:
            if metric not in TAILS:
                raise InputError(f"--hold: '{metric}' cannot be held. {suggest(metric, TAILS)}")


@dataclass(frozen=True)
class Check:
    name: str
    criteria: Criteria
    comparisons: list[Comparison]
    differences: list[Difference]
    warnings: list[str]  # about the comparison
    assumptions: list[str]  # about the simulation
    updated: bool  # the baseline was written, which accepts whatever moved

    def fails(self, comparison: Comparison) -> bool:
        return comparison.status.fails and (bool(comparison.claim) or not self.updated)

    @property
    def passed(self) -> bool:
        return not any(map(self.fails, self.comparisons))

    def raise_if_any_failed(self) -> None:
        if errors := [
            comparison for comparison in self.comparisons if comparison.status is Status.ERROR
        ]:
            places = listed([policy_at(error.policy, error.place) for error in errors])
            raise InputError(f"No results for {places}; no baseline was written. {errors[0].cause}")


def run_check(
    inputs: Inputs,
    path: Path,
    update: bool,
    criteria: Criteria,
    runner: Runner,
    on_progress: Progress | None = None,
) -> Check:
    if update:
        check_writable(path)
    before = read_replaceable(path) if update else read_baseline(path)
    lacking = _what_it_lacks(before, criteria)
    if lacking and not update:
        raise InputError(
            f"{path}: is a baseline of version 1, which has no {lacking}. Write it again with "
            "--update, on the code that it came from."
        )
    was_unreadable = before is None and path.exists() and not is_written_through(path)
    asked = {"seed": inputs.settings.seed, "repeats": inputs.settings.repeats}
    earlier = asked if before is None else {"seed": before.seed, "repeats": before.repeats}
    settings = inputs.settings if update else inputs.settings.model_copy(update=earlier)
    sweep = expand(replace(inputs, settings=settings))
    refuse_empty_claims(sweep)
    with runner:
        results = run_points(sweep.points, settings, runner, on_progress, digest=True)

    entries: list[Entry] = []
    runs: dict[tuple[str, str], list[JobResult]] = {}
    errors = []
    for point, result in zip(sweep.points, results, strict=True):
        if isinstance(result, Failure):
            blank = blank_entry(sweep, point)
            errors.append(Comparison(blank.policy, blank.place, Status.ERROR, cause=result.cause))
        else:
            entries += entries_of(sweep, point, result)
            runs[blank_entry(sweep, point).key] = result
    now = Baseline(
        seed=settings.seed, repeats=settings.repeats, inputs=inputs_of(sweep), points=entries
    )
    comparisons = [*errors, *judge_claims(sweep, entries, criteria.tolerance)]
    if before is not None and (earlier == asked or not update):
        failed = {(error.policy, error.place) for error in errors}
        moves = list(compare_entries(before.points, entries, criteria.tolerance, criteria.hold))
        if criteria.exact and not lacking:
            moves += compare_exactly(before.points, entries, runs)
        comparisons += [c for c in moves if (c.policy, c.place.split(", class=")[0]) not in failed]
    is_broken = any(c.claim and c.status in (Status.WORSE, Status.UNDEFINED) for c in comparisons)
    written = update and not errors and not is_broken
    if written:
        if now.is_empty:
            raise inputs.document.error(
                ("workload",), "gives no value to store. Run it to see why."
            )
        write_bytes(path, baseline_bytes(now))

    changed = {(c.policy, c.place) for c in comparisons if c.status is Status.CHANGED}
    undecided = [c for c in comparisons if c.claim or (c.policy, c.place) not in changed]
    warnings = list(_list_warnings(now, undecided, earlier != asked, update, criteria.exact))
    if lacking:
        warnings.append(f"The old baseline has no {lacking}, so that was not compared.")
    if was_unreadable:
        warnings.append("The old baseline could not be read, so it was not compared.")
    outcomes = [[] if isinstance(result, Failure) else result for result in results]
    if idle := [
        sweep.place(point, with_panel=True)
        for point, repeats in zip(sweep.points, outcomes, strict=True)
        if repeats and not any(outcome.metrics["completed"] for outcome in repeats)
    ]:
        warnings.append(
            f"No request finishes for {listed(idle)}, so a baseline of this run guards nothing "
            "there. Run the experiment to see why."
        )
    return Check(
        inputs.name,
        criteria,
        comparisons,
        [] if before is None else differences(earlier | before.inputs, asked | now.inputs),
        warnings,
        ranked(list_assumptions(sweep.inputs, sweep.points, outcomes)),
        written,
    )


def compare_entries(
    before: list[Entry], now: list[Entry], tolerance: float, hold: Collection[str] = ()
) -> Iterator[Comparison]:
    unmatched = {entry.key: entry for entry in before}
    for entry in now:
        if (earlier := unmatched.pop(entry.key, None)) is None:
            yield Comparison(entry.policy, entry.place, Status.NEW)
            continue
        old, new = earlier.values, entry.values
        for metric in old | new:
            if metric in TAILS and metric not in hold:
                continue
            if metric == OVERLOAD:
                yield from _overload(entry, old.get(metric), new.get(metric), tolerance)
            elif metric not in new:
                yield Comparison(
                    entry.policy, entry.place, Status.MISSING, metric, _mean(old[metric])
                )
            else:
                values = old.get(metric, [math.nan] * len(new[metric]))
                if not np.isnan([values, new[metric]]).all():
                    yield judge(entry, metric, values, tolerance)
    yield from (
        Comparison(entry.policy, entry.place, Status.MISSING) for entry in unmatched.values()
    )


def compare_exactly(
    before: list[Entry], now: list[Entry], runs: dict[tuple[str, str], list[JobResult]]
) -> Iterator[Comparison]:
    """A metric can move while every request stays, as when the SLO or the GPU count changes."""
    by_key = {entry.key: entry for entry in before}
    for entry in now:
        if (earlier := by_key.get(entry.key)) is None:
            continue
        digests: list[Digest] = [run.digest for run in runs.get(entry.key, ()) if run.digest]
        found = map(Digest.parting_from, digests, earlier.digests or ())
        partings = tuple((repeat, own) for repeat, own in enumerate(found) if own)
        moved = tuple(m for m, own in entry.metrics.items() if earlier.metrics.get(m, own) != own)
        status = Status.CHANGED if partings or moved else Status.SAME
        if digests or moved:
            yield Comparison(
                entry.policy, entry.place, status, EXACT, partings=partings, moved=moved
            )


def judge(
    entry: Entry,
    metric: str,
    before: Sequence[float],
    tolerance: float,
    margin: float = 0.0,
    is_paired: bool = True,
) -> Comparison:
    """Attainment moves by points: as a share of a value near 0, one request would be a collapse."""
    now = entry.values[metric]
    change = paired_change(before, now, relative=metric != ATTAINMENT)
    gain = -change.mean if metric in TAILS else change.mean
    excess, noise = gain - margin, _noise(change)
    if is_paired:  # or a loss that strikes only some repeats would widen its own excuse
        noise = min(noise, _unpaired_noise(before, relative=metric != ATTAINMENT))
    noise += _ROUNDING
    if (np.isnan(now) & ~np.isnan(before)).any() or np.isnan(now).all():
        status = Status.UNDEFINED
    elif math.isnan(excess):
        status = Status.NEW
    elif abs(excess) > tolerance + noise:
        status = Status.WORSE if excess < 0 else Status.BETTER
    else:
        status = Status.UNSURE if excess < -tolerance - _ROUNDING else Status.SAME
    return Comparison(entry.policy, entry.place, status, metric, _mean(before), _mean(now), change)


def is_overloaded(entry: Entry) -> bool:
    return _mean(entry.values.get(OVERLOAD, [0.0])) > 1


def refuse_empty_claims(sweep: Sweep) -> None:
    """A claim about nothing would hold for ever."""
    settings, error = sweep.inputs.settings, sweep.inputs.document.error
    labels = {point.variant.label for point in sweep.points}
    loads = sorted({point.load[sweep.load_axis] for point in sweep.points})
    for index, claim in enumerate(settings.claims):
        for key, name in (("policy", claim.policy), ("at_least", claim.at_least)):
            if isinstance(name, str) and name not in labels:
                cause = f"'{name}' does not pick one policy. {suggest(name, labels)}"
                raise error(("claims", index, key), cause)
        if claim.metric == ATTAINMENT and not any(settings.slos):
            raise error(("claims", index, "metric"), "needs an `slo`. Add one.")
        if absent := [load for load in claim.loads or () if load not in loads]:
            known = ", ".join(f"{load:g}" for load in loads)
            cause = f"the sweep has no {sweep.load_axis} {absent[0]:g}. Choose from: {known}."
            raise error(("claims", index, "loads"), cause)


def judge_claims(sweep: Sweep, entries: list[Entry], tolerance: float) -> Iterator[Comparison]:
    """A point whose run failed has no entry. It is reported as an error instead."""
    settings, by_key = sweep.inputs.settings, {entry.key: entry for entry in entries}
    for claim in settings.claims:
        for entry in entries:
            at_load = claim.loads is None or entry.at[sweep.load_axis] in claim.loads
            if entry.policy != claim.policy or "class" in entry.at or not at_load:
                continue
            if not isinstance(claim.at_least, str):
                least = [claim.at_least] * settings.repeats
            elif rival := by_key.get((claim.at_least, entry.key[1])):
                least = rival.values[claim.metric]
            else:
                continue
            comparison = judge(
                entry,
                claim.metric,
                least,
                tolerance,
                claim.margin,
                is_paired=isinstance(claim.at_least, str),
            )
            status = Status.UNDEFINED if comparison.status is Status.NEW else comparison.status
            yield replace(comparison, status=status, claim=_wording(claim))


def _what_it_lacks(baseline: Baseline | None, criteria: Criteria) -> str:
    if baseline is None or baseline.version > 1:
        return ""
    needs = {"digest of each run for --exact": criteria.exact, "p99 for --hold": criteria.hold}
    return " and no ".join(what for what, is_needed in needs.items() if is_needed)


def _unpaired_noise(before: Sequence[float], relative: bool) -> float:
    """The interval of the difference from an unrelated run of the same thing."""
    values = [value for value in before if not math.isnan(value)]
    scale = abs(_mean(values)) if relative and values else 1.0
    return math.sqrt(2) * ci95(values) / scale if len(values) > 1 and scale else math.inf


def _overload(
    entry: Entry, before: list[float] | None, now: list[float] | None, tolerance: float
) -> Iterator[Comparison]:
    """Only a crossing of the line counts, and noise alone must not make it fail."""
    if before is None or now is None or (_mean(before) > 1) == is_overloaded(entry):
        return
    comparison = Comparison(
        entry.policy, entry.place, Status.BETTER, OVERLOAD, _mean(before), _mean(now)
    )
    if is_overloaded(entry):
        change = paired_change(before, now, relative=False)
        is_clear = change.mean > tolerance + _noise(change)
        comparison = replace(comparison, status=Status.OVERLOADED if is_clear else Status.UNSURE)
    yield comparison


def _noise(change: Change) -> float:
    return 0.0 if math.isnan(change.ci95) else change.ci95


def _mean(values: Sequence[float]) -> float:
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))


def _wording(claim: Claim) -> str:
    least = f"{claim.at_least}'s" if isinstance(claim.at_least, str) else f"{claim.at_least:g}"
    unit = " points" if claim.metric == ATTAINMENT else "%"
    margin = f" {100 * claim.margin:+g}{unit}" if claim.margin else ""
    return f"{claim.policy}'s {METRIC_NAMES[claim.metric]} is at least {least}{margin}"


def _list_warnings(
    now: Baseline, comparisons: list[Comparison], other_numbers: bool, update: bool, exact: bool
) -> Iterator[str]:
    if other_numbers and update:
        yield "The old baseline has another seed or number of repeats, so it was not compared."
    elif other_numbers:
        yield (
            f"The run took the baseline's seed ({now.seed}) and repeats ({now.repeats}), so that "
            "repeats pair up. --update adopts the experiment's."
        )
    if now.repeats == 1 and not exact:
        yield "One repeat gives no measure of noise, so the tolerance alone decides."
    if unsure := [policy_at(c.policy, c.place) for c in comparisons if c.status is Status.UNSURE]:
        yield (
            f"Too noisy to tell, and so not failed: {listed(unsure)}. Raise `repeats` or "
            "`workload.requests`, and --update on the code that the baseline came from."
        )
    if overloaded := [policy_at(e.policy, e.place) for e in now.points if is_overloaded(e)]:
        yield (
            f"Overloaded: {listed(overloaded)}. Speed and attainment there depend on the run's "
            "length, so they compare only while that stays the same."
        )
