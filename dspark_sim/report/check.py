"""A check as tables, as JUnit XML, and as Markdown for a pull request."""

import re
from collections import Counter
from itertools import groupby
from xml.etree import ElementTree

from dspark_sim.files.escapes import printable
from dspark_sim.metrics.digest import Departure, Parting
from dspark_sim.metrics.summary import ATTAINMENT, SPEED, THROUGHPUT
from dspark_sim.report.tables import TextTable
from dspark_sim.report.text import UNDEFINED, number
from dspark_sim.studies.baseline import OVERLOAD
from dspark_sim.studies.check import EXACT, Check, Comparison, Status
from dspark_sim.workloads.traffic import NS_PER_S

# Heading and format.
_METRICS = {
    THROUGHPUT: ("tok/s/GPU", ",.1f"),
    SPEED: ("tok/s/user", ",.1f"),
    ATTAINMENT: ("SLO met", ".1%"),
    OVERLOAD: ("overload score", ".2f"),
    "p99_tpot_ms": ("p99 TPOT ms", ",.2f"),
    "p99_ttft_ms": ("p99 TTFT ms", ",.1f"),
    EXACT: ("every request", ""),
    "": (UNDEFINED, ""),
}
_CLAIM_WORDS = {Status.WORSE: "BROKEN", Status.BETTER: "holds", Status.SAME: "within tolerance"}
_MAX_ROWS = 60  # in each table: a comment on GitHub holds 65,536 characters
_OWN_TEXT = re.compile(r"[\w ,%±–/]*|[-+\d ,.%±]+( points)?", re.ASCII)


def headline(check: Check) -> str:
    moves = Counter(comparison.status for comparison in check.comparisons if not comparison.claim)
    counts = ", ".join(f"{moves[status]:,} {status.lower()}" for status in Status if moves[status])
    parts = ["Passed." if check.passed else "FAILED."]
    if counts:
        parts.append(f"Against the {'old ' if check.updated else ''}baseline: {counts}.")
    if claims := {comparison.claim for comparison in check.comparisons if comparison.claim}:
        broken = {c.claim for c in check.comparisons if c.claim and c.status.fails}
        parts.append(f"Claims broken: {len(broken)} of {len(claims)}.")
    if check.criteria.exact:
        parts.append("Exact: any change fails.")
    else:
        parts.append(f"Tolerance: {100 * check.criteria.tolerance:g}% beyond the paired noise.")
    return " ".join(parts + ["The baseline was written."] * check.updated)


def check_tables(check: Check) -> list[TextTable]:
    """Failures come first. A claim that holds is shown where it comes closest to breaking."""
    ranked = sorted(check.comparisons, key=_rank)
    elsewhere = (Status.SAME, Status.ERROR, Status.CHANGED)
    moved = [c for c in ranked if not c.claim and c.status not in elsewhere]
    closest = {c.claim: c for c in reversed(ranked)}
    claims = [c for c in ranked if c.claim and (c.status.fails or c is closest[c.claim])]
    tables = [
        TextTable(
            "Runs that failed",
            ["policy", "at", "cause"],
            [[c.policy, c.place, c.cause] for c in ranked if c.status is Status.ERROR],
        ),
        TextTable(
            "Where the runs first part",
            ["policy", "at", "repeats", "first difference"],
            [
                [c.policy, c.place, _changed_repeats(c), _first_difference(c)]
                for c in ranked
                if c.status is Status.CHANGED
            ],
        ),
        TextTable(
            "What moved",
            ["policy", "at", "metric", "baseline", "now", "change", "verdict"],
            [[c.policy, c.place, _metric_name(c), *_figures(c), _verdict(c)] for c in moved],
        ),
        TextTable(
            "Claims, where they break or come closest",
            ["claim", "at", "against", "found", "difference", "verdict"],
            [[c.claim, c.place, *_figures(c), _verdict(c)] for c in claims],
        ),
        TextTable(
            "Inputs that differ from the baseline's",
            ["input", "baseline", "now"],
            [list(difference) for difference in check.differences],
        ),
    ]
    return [table for table in tables if table.rows]


def describe_comparison(comparison: Comparison) -> str:
    subject = (
        f"{comparison.claim or comparison.policy} at {comparison.place}: {_verdict(comparison)}."
    )
    if comparison.status is Status.CHANGED:
        return f"{subject} First difference: {_first_difference(comparison)}."
    if comparison.metric in ("", EXACT):
        return f"{subject} {comparison.cause}".strip()
    before, now, change = _figures(comparison)
    return f"{subject} {_metric_name(comparison)} is {now} against {before} ({change})."


def junit_bytes(check: Check) -> bytes:
    """A test case for each comparison, so that a CI system can follow each over time."""
    name = printable(f"dspark-sim check {check.name}")
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=name)
    for comparison in check.comparisons:
        group = "claims" if comparison.claim else comparison.policy
        subject = comparison.claim or (_metric_name(comparison) if comparison.metric else "point")
        case = ElementTree.SubElement(
            suite,
            "testcase",
            classname=printable(f"{check.name}.{group}"),
            name=printable(f"{subject} at {comparison.place}"),
        )
        text = printable(describe_comparison(comparison))
        if check.fails(comparison):
            tag = "error" if comparison.status is Status.ERROR else "failure"
            ElementTree.SubElement(
                case, tag, message=text, type=comparison.status.lower()
            ).text = text
        elif comparison.status is not Status.SAME:
            ElementTree.SubElement(case, "system-out").text = text
    lines = [headline(check), *check.warnings, *map(str, check.differences)]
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
    lines += [f"- {_literal(warning)}" for warning in check.warnings]
    return ("\n".join(lines).rstrip() + "\n").encode()


def _metric_name(comparison: Comparison) -> str:
    return _METRICS[comparison.metric][0]


def _changed_repeats(comparison: Comparison) -> str:
    return f"{len(comparison.partings)} changed" if comparison.partings else UNDEFINED


def _first_difference(comparison: Comparison) -> str:
    """In the repeat that parts soonest, which is the quickest to debug."""
    if not comparison.partings:
        return ", ".join(_METRICS[metric][0] for metric in comparison.moved)
    repeat, parting = min(comparison.partings, key=lambda own: (not own[1].within, own[1].same))
    return f"repeat {repeat}: {_where(parting)}"


def _where(parting: Parting) -> str:
    same, within, last_same, following, requests_before = parting
    if following is None:
        if requests_before != same:
            return f"{same:,} requests leave, not {requests_before:,}"
        return "every request is the same, but the counts of tokens and drafts are not"
    text = f"{_request(following)}, which leaves at {_seconds(following)}"
    if within > 1:
        text += f", or one of the next {within - 1:,} to leave"
    return text + (f"; the {same:,} up to {_seconds(last_same)} are the same" if last_same else "")


def _request(departure: Departure) -> str:
    return "an unmeasured request" if departure.request < 0 else f"request {departure.request}"


def _seconds(departure: Departure) -> str:
    return f"{departure.finish_ns / NS_PER_S:,.4f} s"


def _rank(comparison: Comparison) -> tuple[int, float]:
    if comparison.claim and comparison.change and not comparison.status.fails:
        return len(Status), comparison.change.mean
    return list(Status).index(comparison.status), 0.0


def _figures(comparison: Comparison) -> list[str]:
    spec, unit = (
        _METRICS[comparison.metric][1],
        " points" if comparison.metric == ATTAINMENT else "%",
    )
    change = comparison.change.describe(unit) if comparison.change else UNDEFINED
    return [number(comparison.before, spec), number(comparison.now, spec), change]


def _verdict(comparison: Comparison) -> str:
    return (
        _CLAIM_WORDS.get(comparison.status, comparison.status)
        if comparison.claim
        else comparison.status
    )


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
