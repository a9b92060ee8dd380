"""The pages of the manual, parsed as GitHub renders them."""

import re
from dataclasses import dataclass, field
from functools import cache

from markdown_it import MarkdownIt

from tests.builders import ROOT

PAGES = ["README.md", *sorted(p.relative_to(ROOT).as_posix() for p in ROOT.glob("docs/**/*.md"))]

_MARKER = re.compile(r"<!-- ([a-z ]+?)(?:: (.+?))? -->\s*")


@dataclass
class Block:
    """A fenced or indented block. `markers` are the `<!-- key: value -->` lines just above it."""

    line: int
    language: str
    text: str
    markers: dict[str, str]


@dataclass
class Section:
    """What stands between a heading and the next. A table's first row is its header."""

    paragraphs: list[str] = field(default_factory=list)
    tables: list[list[list[str]]] = field(default_factory=list)

    def rows(self, first_header):
        return [row for header, *rows in self.tables if header[0] == first_header for row in rows]

    def names(self, first_header):
        return [name for row in self.rows(first_header) for name in code_in(row[0])]


@dataclass
class Page:
    blocks: list[Block] = field(default_factory=list)
    sections: dict[str, Section] = field(default_factory=dict)  # by anchor
    links: list[str] = field(default_factory=list)
    code_spans: list[str] = field(default_factory=list)


def code_in(text):
    return re.findall(r"`([^`]+)`", text)


@cache
def read_page(name):
    return parse_page((ROOT / name).read_text(encoding="utf-8"))


def section(link):
    """By a link from docs/, such as `reference/results.md#summarycsv`."""
    name, anchor = link.split("#")
    return read_page(f"docs/{name}").sections[anchor]


def parse_page(text):
    page, current, markers, opened = Page(), Section(), {}, ""
    for token in MarkdownIt().enable("table").parse(text):
        if token.type == "html_block" and (marker := _MARKER.fullmatch(token.content)):
            markers[marker[1]] = marker[2] or ""
            continue
        if token.type in ("fence", "code_block"):
            page.blocks.append(Block(token.map[0] + 1, token.info.strip(), token.content, markers))
        elif token.type == "table_open":
            current.tables.append([])
        elif token.type == "tr_open":
            current.tables[-1].append([])
        elif opened == "heading_open":
            current = page.sections[_anchor(token, page.sections)] = Section()
        elif opened in ("th_open", "td_open"):
            current.tables[-1][-1].append(token.content)
        elif opened == "paragraph_open":
            current.paragraphs.append(" ".join(token.content.split()))
        for part in token.children or [token]:
            page.links += _links(part)
            page.code_spans += [part.content] if part.type == "code_inline" else []
        markers, opened = {}, token.type
    return page


def _links(token):
    if token.type in ("html_block", "html_inline"):
        return re.findall(r'(?:src|href)="([^"]+)"', token.content)
    return [token.attrs[key] for key in ("href", "src") if key in token.attrs]


def _anchor(heading, taken):
    title = "".join(part.content for part in heading.children)
    plain = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
    numbered = (f"{plain}-{n}" if n else plain for n in range(len(taken) + 1))
    return next(anchor for anchor in numbered if anchor not in taken)
