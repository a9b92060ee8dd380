"""Splitting JSON Lines into cells: one object on each line, and one column for each key."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.json

from dspark_sim.errors import InputError
from dspark_sim.files.delimited import Blocks, column_name


def json_line_parts(
    path: Path, blocks: Blocks, _: Sequence[str]
) -> Iterator[tuple[int, pd.DataFrame]]:
    """As `csv_parts`. A key that a line lacks is an empty cell."""
    for first_line, text in blocks:
        cells = _split_uniform_lines(first_line, text)
        if cells is None:
            cells = _split_any_lines(path, first_line, text)
        yield first_line, cells.set_axis([column_name(key) for key in cells.columns], axis=1)


def _split_uniform_lines(first_line: int, text: str) -> pd.DataFrame | None:
    """The fast way. None unless every line is an object, and each key keeps one type."""
    content = text.rstrip().encode()
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(content) + 1)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(content), options)
        cells: pd.DataFrame = table.to_pandas(use_threads=False)
    except (pa.ArrowException, ValueError):
        return None
    cells.index += first_line
    return cells if len(cells) == content.count(b"\n") + 1 else None


def _split_any_lines(path: Path, first_line: int, text: str) -> pd.DataFrame:
    rows = {}
    for number, line in enumerate(text.split("\n"), start=first_line):
        if not line.strip():
            continue
        try:
            rows[number] = json.loads(line)
            cause = "" if isinstance(rows[number], dict) else "it is another kind of value"
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is too large or too deep")
        if cause:
            raise InputError(
                f"{path}, line {number}: is not a JSON object ({cause}). "
                "Write one whole object on each line."
            )
    return pd.DataFrame(list(rows.values()), index=list(rows), dtype=object)
