"""A check as tables, as JUnit XML, and as Markdown for a pull request."""

import re
from collections import Counter
from itertools import groupby
from xml.etree import ElementTree

from dspark_sim.files.escapes import printable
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


_MAX_ROWS = 60  # in each table: a comment on GitHub holds 65,536 characters
_OWN_TEXT = re.compile(r"[\w ,%±–/]*|[-+\d ,.%±]+( points)?", re.ASCII)


def junit_bytes(check: Check) -> bytes:
    """A test case for each comparison, so that a CI system can follow each over time."""
    name = printable(f"dspark-sim check {check.name}")
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=name)
    for finding in check.findings:
        group = "claims" if finding.claim else finding.policy
        subject = finding.claim or (metric_name(finding) if finding.metric else "point")
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=printable(f"{check.name}.{group}"),
            name=printable(f"{subject} at {finding.place}"),
        )
        text = printable(sentence(finding))
        if check.fails(finding):
            tag = "error" if finding.status is Status.ERROR else "failure"
            ElementTree.SubElement(case, tag, message=text, type=finding.status.lower()).text = text
        elif finding.status is not Status.SAME:
            ElementTree.SubElement(case, "system-out").text = text
    lines = [headline(check), *check.cautions, *map(str, check.differences)]
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(printable, lines))
    for key, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        for element in (root, suite):
            element.set(key, str(len(suite.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def markdown_bytes(check: Check) -> bytes:
    lines = [f"## dspark-sim check: {_literal(check.name)}", "", headline(check), ""]
    for table in check_tables(check):
        rows = [list(map(_cell, row)) for row in table.rows[:_MAX_ROWS]]
        lines += [f"### {table.title}", ""]
        rule = ["---"] * len(table.headings)
        lines += [f"| {' | '.join(row)} |" for row in (table.headings, rule, *rows)]
        if more := len(table.rows) - len(rows):
            lines += ["", f"And {more:,} more rows, which the log has."]
        lines.append("")
    lines += [f"- {_literal(caution)}" for caution in check.cautions]
    return ("\n".join(lines).rstrip() + "\n").encode()


def _literal(text: str) -> str:
    """A code span, because GitHub makes links and mentions even of escaped text."""
    text = printable(text)
    if _OWN_TEXT.fullmatch(text) and "_" not in text:
        return text
    runs = [len(list(run)) for character, run in groupby(text) if character == "`"]
    fence, space = "`" * (max(runs, default=0) + 1), " " if runs else ""
    return fence + space + text + space + fence


def _cell(text: str) -> str:
    # A backslash of the text's own would undo the one that keeps a bar inside its cell.
    return _literal(text).replace("\\|", "\\ |").replace("|", "\\|")
