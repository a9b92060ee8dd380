"""A check as tables of text, and a sentence."""

from collections import Counter

from dspark_sim.report.tables import TextTable
from dspark_sim.report.text import UNDEFINED, number
from dspark_sim.studies.checking.baseline import OVERLOAD
from dspark_sim.studies.checking.gate import Check
from dspark_sim.studies.checking.judging import Finding, Status
from dspark_sim.studies.paired import ATTAINMENT, SPEED, THROUGHPUT

# Heading and format.
_METRICS = {
    THROUGHPUT: ("tok/s/GPU", ",.1f"),
    SPEED: ("tok/s/user", ",.1f"),
    ATTAINMENT: ("SLO met", ".1%"),
    OVERLOAD: ("overload score", ".2f"),
    "": (UNDEFINED, ""),
}
_CLAIM_WORDS = {Status.WORSE: "BROKEN", Status.BETTER: "holds", Status.SAME: "within tolerance"}


def headline(check: Check) -> str:
    moves = Counter(finding.status for finding in check.findings if not finding.claim)
    counts = ", ".join(f"{moves[status]:,} {status.lower()}" for status in Status if moves[status])
    parts = ["Passed." if check.passed else "FAILED."]
    if counts:
        parts.append(f"Against the {'old ' if check.updated else ''}baseline: {counts}.")
    if claims := {finding.claim for finding in check.findings if finding.claim}:
        broken = {f.claim for f in check.findings if f.claim and f.status.fails}
        parts.append(f"Claims broken: {len(broken)} of {len(claims)}.")
    parts.append(f"Tolerance: {100 * check.tolerance:g}% beyond the paired noise.")
    return " ".join(parts + ["The baseline was written."] * check.updated)


def check_tables(check: Check) -> list[TextTable]:
    """Failures come first. A claim that holds is shown where it comes closest to breaking."""
    ranked = sorted(check.findings, key=_rank)
    moved = [f for f in ranked if not f.claim and f.status not in (Status.SAME, Status.ERROR)]
    closest = {f.claim: f for f in reversed(ranked)}
    claims = [f for f in ranked if f.claim and (f.status.fails or f is closest[f.claim])]
    tables = [
        TextTable(
            "Runs that failed",
            ["policy", "at", "cause"],
            [[f.policy, f.place, f.cause] for f in ranked if f.status is Status.ERROR],
        ),
        TextTable(
            "What moved",
            ["policy", "at", "metric", "baseline", "now", "change", "verdict"],
            [[f.policy, f.place, metric_name(f), *_figures(f), _verdict(f)] for f in moved],
        ),
        TextTable(
            "Claims, where they break or come closest",
            ["claim", "at", "against", "found", "difference", "verdict"],
            [[f.claim, f.place, *_figures(f), _verdict(f)] for f in claims],
        ),
        TextTable(
            "Inputs that differ from the baseline's",
            ["input", "baseline", "now"],
            [list(difference) for difference in check.differences],
        ),
    ]
    return [table for table in tables if table.rows]


def metric_name(finding: Finding) -> str:
    return _METRICS[finding.metric][0]


def sentence(finding: Finding) -> str:
    subject = f"{finding.claim or finding.policy} at {finding.place}: {_verdict(finding)}."
    if not finding.metric:
        return f"{subject} {finding.cause}".strip()
    before, now, change = _figures(finding)
    return f"{subject} {metric_name(finding)} is {now} against {before} ({change})."


def _rank(finding: Finding) -> tuple[int, float]:
    if finding.claim and finding.change and not finding.status.fails:
        return len(Status), finding.change.mean
    return list(Status).index(finding.status), 0.0


def _figures(finding: Finding) -> list[str]:
    spec, unit = _METRICS[finding.metric][1], " points" if finding.metric == ATTAINMENT else "%"
    change = finding.change.describe(unit) if finding.change else UNDEFINED
    return [number(finding.before, spec), number(finding.now, spec), change]


def _verdict(finding: Finding) -> str:
    return _CLAIM_WORDS.get(finding.status, finding.status) if finding.claim else finding.status
