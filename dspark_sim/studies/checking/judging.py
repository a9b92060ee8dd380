"""Whether a point has got worse, and whether an experiment's claims hold."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from dspark_sim.errors import suggest
from dspark_sim.experiment.settings import Claim
from dspark_sim.experiment.sweep import Sweep
from dspark_sim.metrics.summary import ci95
from dspark_sim.studies.checking.baseline import OVERLOAD, Entry
from dspark_sim.studies.paired import ATTAINMENT, METRIC_NAMES, Change, paired_change

_ROUNDING = 1e-9  # a loss of exactly the tolerance passes


class Status(StrEnum):
    """In the order of a report."""

    ERROR = "ERROR"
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
class Finding:
    policy: str
    place: str
    status: Status
    metric: str = ""  # empty if it is about the whole point
    before: float = math.nan
    now: float = math.nan
    change: Change | None = None
    claim: str = ""  # empty if it is against the baseline
    cause: str = ""  # of an error


def compare_entries(before: list[Entry], now: list[Entry], tolerance: float) -> Iterator[Finding]:
    unmatched = {entry.key: entry for entry in before}
    for entry in now:
        if (earlier := unmatched.pop(entry.key, None)) is None:
            yield Finding(entry.policy, entry.place, Status.NEW)
            continue
        old, new = earlier.values, entry.values
        for metric in old | new:
            if metric == OVERLOAD:
                yield from _overload(entry, old.get(metric), new.get(metric), tolerance)
            elif metric not in new:
                yield Finding(entry.policy, entry.place, Status.MISSING, metric, _mean(old[metric]))
            else:
                values = old.get(metric, [math.nan] * len(new[metric]))
                if not np.isnan([values, new[metric]]).all():
                    yield judge(entry, metric, values, tolerance)
    yield from (Finding(entry.policy, entry.place, Status.MISSING) for entry in unmatched.values())


def judge(
    entry: Entry,
    metric: str,
    before: Sequence[float],
    tolerance: float,
    margin: float = 0.0,
    is_paired: bool = True,
) -> Finding:
    """Attainment moves by points: as a share of a value near 0, one request would be a collapse."""
    now = entry.values[metric]
    change = paired_change(before, now, relative=metric != ATTAINMENT)
    excess, noise = change.mean - margin, _noise(change)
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
    return Finding(entry.policy, entry.place, status, metric, _mean(before), _mean(now), change)


def _unpaired_noise(before: Sequence[float], relative: bool) -> float:
    """The interval of the difference from an unrelated run of the same thing."""
    values = [value for value in before if not math.isnan(value)]
    scale = abs(_mean(values)) if relative and values else 1.0
    return math.sqrt(2) * ci95(values) / scale if len(values) > 1 and scale else math.inf


def is_overloaded(entry: Entry) -> bool:
    return _mean(entry.values.get(OVERLOAD, [0.0])) > 1


def _overload(
    entry: Entry, before: list[float] | None, now: list[float] | None, tolerance: float
) -> Iterator[Finding]:
    """Only a crossing of the line counts, and noise alone must not make it fail."""
    if before is None or now is None or (_mean(before) > 1) == is_overloaded(entry):
        return
    finding = Finding(entry.policy, entry.place, Status.BETTER, OVERLOAD, _mean(before), _mean(now))
    if is_overloaded(entry):
        change = paired_change(before, now, relative=False)
        is_clear = change.mean > tolerance + _noise(change)
        finding = replace(finding, status=Status.OVERLOADED if is_clear else Status.UNSURE)
    yield finding


def _noise(change: Change) -> float:
    return 0.0 if math.isnan(change.ci95) else change.ci95


def _mean(values: Sequence[float]) -> float:
    return math.nan if np.isnan(values).all() else float(np.nanmean(values))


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


def judge_claims(sweep: Sweep, entries: list[Entry], tolerance: float) -> Iterator[Finding]:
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
            finding = judge(
                entry,
                claim.metric,
                least,
                tolerance,
                claim.margin,
                is_paired=isinstance(claim.at_least, str),
            )
            status = Status.UNDEFINED if finding.status is Status.NEW else finding.status
            yield replace(finding, status=status, claim=_wording(claim))


def _wording(claim: Claim) -> str:
    least = f"{claim.at_least}'s" if isinstance(claim.at_least, str) else f"{claim.at_least:g}"
    unit = " points" if claim.metric == ATTAINMENT else "%"
    margin = f" {100 * claim.margin:+g}{unit}" if claim.margin else ""
    return f"{claim.policy}'s {METRIC_NAMES[claim.metric]} is at least {least}{margin}"
