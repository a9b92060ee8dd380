"""Strategies that turn a valid document into a nearly valid file."""

import copy
import csv
import gzip
import io
import json
import math
from contextlib import suppress
from functools import reduce
from operator import getitem

import pyarrow as pa
import pyarrow.parquet as pq
import yaml
from hypothesis import strategies as st

WHOLE_NUMBERS = [1, 2, 0, 64, 128, 10**4, 10**7, -1, 2**31, 10**12, 2**63, 10**400]
FRACTIONS = [1.0, 0.0, 1 - 1e-16, 1e-6, 1e-9, 5e-324, 3.6e6, 1e9, 1e15, 1.7e308, -1.7e308]
NUMBERS = [*FRACTIONS, 10, 10**400, math.nan, math.inf]
TEXTS = ["", " ", "x", "1", "nan", "inf", "1,5", "²", "\0", "a\nb", '"', "\ud83d", "~x", "x" * 300]
OTHERS = [None, True, False, [], {}, [[]], [None], [1, 1], [1, "x"], [{}], {"x": 1}, {1: 1}]
SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\xff\n\r\t \"',;:-.09e[]{}&*!#\\"),
    *(b"\xef\xbb\xbf", b"\xff\xfe", b"\x1f\x8b", b"PAR1", b"\\ud83d", b"\\u0000", b"9" * 5000),
    *(b"[" * 900, b"e999", b"\n---\n", b"<<: ", b"!!binary ", b"!!set ", b"!!timestamp ", b"NaN"),
]


def places(value, path=()):
    children = value.items() if isinstance(value, dict) else ()
    for key, child in enumerate(value) if isinstance(value, list) else children:
        yield (*path, key)
        yield from places(child, (*path, key))


def alike(value):
    return {int: WHOLE_NUMBERS, float: NUMBERS, str: TEXTS}.get(type(value), OTHERS)


def single_changes(seed):
    """Every value in turn, replaced by each odd one of its type."""
    for *above, key in places(seed):
        for value in alike(reduce(getitem, above, seed)[key]):
            document = copy.deepcopy(seed)
            reduce(getitem, above, document)[key] = value
            yield document


@st.composite
def mutated(draw, seed):
    """With one to three values replaced, removed or repeated. Most numbers stay numbers."""
    document = copy.deepcopy(seed)
    for _ in range(draw(st.sampled_from([1, 1, 1, 2, 3]))):
        if not (paths := list(places(document))):
            break
        *above, key = draw(st.sampled_from(paths))
        parent = reduce(getitem, above, document)
        old, action = parent[key], draw(st.sampled_from(["like"] * 5 + ["any", "drop", "repeat"]))
        if action == "drop":
            del parent[key]
        elif action == "repeat" and isinstance(parent, list):
            parent.insert(key, copy.deepcopy(old))
        elif action == "repeat":
            parent[f"{key}".upper()] = copy.deepcopy(old)
        else:
            choices = alike(old) if action == "like" else WHOLE_NUMBERS + NUMBERS + TEXTS + OTHERS
            parent[key] = copy.deepcopy(draw(st.sampled_from(choices)))
    return document


@st.composite
def damaged(draw, content):
    """Cut short, or with bytes lost, repeated, overwritten or added."""
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.sampled_from(range(len(content) + 1)))
        before, after = content[:start], content[start:]
        span = draw(st.sampled_from([1, 2, 8, 60]))
        splinter = draw(st.sampled_from(SPLINTERS) | st.binary(min_size=1, max_size=2))
        rests = [splinter + after[len(splinter) :], splinter + after, after[span:]]
        content = before + draw(st.sampled_from([*rests, after[:span] + after, b""]))
    return content


def files(seed, write):
    """The content of a file that `write` makes from `seed`, after either kind of harm."""
    whole = write(seed)
    by_bytes = st.sampled_from([whole] * 5 + [gzip.compress(whole, mtime=0)]).flatmap(damaged)
    by_structure = mutated(seed).map(write)
    return st.sampled_from([by_structure, by_structure, by_bytes]).flatmap(lambda kind: kind)


def as_yaml(document):
    return yaml.safe_dump(document, sort_keys=False, default_flow_style=None).encode()


def as_json(document):
    return json.dumps(document).encode()


def as_json_lines(rows):
    return b"".join(as_json(row) + b"\n" for row in rows)


def as_csv(rows):
    """The first row's keys are the header, so a row that lost a key is short."""
    text = io.StringIO()
    cells = [row.values() if isinstance(row, dict) else [row] for row in rows]
    csv.writer(text).writerows([*(row for row in rows[:1] if isinstance(row, dict)), *cells])
    return text.getvalue().encode(errors="surrogatepass")


def as_words(lines):
    """Each line is a list of pieces."""
    joined = ("".join(map(str, line)) if isinstance(line, list) else str(line) for line in lines)
    return "\n".join(joined).encode(errors="surrogatepass")


def as_parquet(document):
    """From `columns`, each a list, and `metadata`. A column of mixed types is written as text."""
    listed = document.get("columns")
    listed = listed if isinstance(listed, dict) else {}
    listed = {name: own if isinstance(own, list) else [own] for name, own in listed.items()}
    rows, columns = max(map(len, listed.values()), default=0), {}
    for name, cells in listed.items():
        cells = (cells + [None] * rows)[:rows]
        columns[str(name)] = pa.array([None if c is None else ascii(c).strip("'") for c in cells])
        with suppress(pa.ArrowException, ValueError, TypeError, OverflowError):
            pq.write_table(pa.table({"": pa.array(cells)}), io.BytesIO())
            columns[str(name)] = pa.array(cells)
    metadata = {"dspark_sim": as_json(document["metadata"])} if "metadata" in document else None
    content = io.BytesIO()
    pq.write_table(pa.table(columns, metadata=metadata), content, compression="none")
    return content.getvalue()


def by_column(rows):
    return {"columns": {key: [row[key] for row in rows] for key in rows[0]}}
