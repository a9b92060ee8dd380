"""A check for a CI system: JUnit XML, and Markdown for a pull request."""

import re
from itertools import groupby
from xml.etree import ElementTree

from dspark_sim.files.escapes import printable
from dspark_sim.report.check_tables import check_tables, headline, metric_name, sentence
from dspark_sim.studies.checking.gate import Check
from dspark_sim.studies.checking.judging import Status

_MOST_ROWS = 60  # in each table: a comment on GitHub holds 65,536 characters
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
        rows = [list(map(_cell, row)) for row in table.rows[:_MOST_ROWS]]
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
