"""Standing claims: what must hold among an experiment's policies, whatever the baseline says."""

from collections.abc import Iterator
from dataclasses import replace

from dspark_sim.errors import suggest
from dspark_sim.experiment.points.sweep import Sweep
from dspark_sim.experiment.settings.experiment import Claim
from dspark_sim.studies.checking.baseline import Entry
from dspark_sim.studies.checking.judging import Finding, Status, judge
from dspark_sim.studies.paired import ATTAINMENT, METRIC_NAMES


def refuse_empty_claims(sweep: Sweep) -> None:
    """A claim about nothing would hold for ever."""
    settings, error = sweep.inputs.settings, sweep.inputs.document.error
    labels = {point.contender.label for point in sweep.points}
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
