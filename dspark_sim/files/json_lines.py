"""Splitting JSON Lines into cells: one object on each line, and one column for each key."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.json

from dspark_sim.errors import InputError
from dspark_sim.files.delimited import Blocks, check_columns, column_name
from dspark_sim.files.disk import check_size
from dspark_sim.files.json_text import is_too_deep, parse_json
from dspark_sim.limits import MOST_COLUMNS, TABLE_FILE

_CELL_BYTES = 8
_KEY = re.compile(r'"([^"]*+)"\s*+:')
_ONE_ON_EACH = "Write one whole object on each line."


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
    # Arrow recurses without a limit, and fills in every key, however deep, for every line.
    keys = len(set(_KEY.findall(text)))
    if is_too_deep(text) or keys > MOST_COLUMNS or keys * text.count("\n") > len(text):
        return None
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
        if line.strip():
            place = f"{path}, line {number}"
            rows[number] = parse_json(line, place, _ONE_ON_EACH)
            if not isinstance(rows[number], dict):
                raise InputError(f"{place}: is not a JSON object. {_ONE_ON_EACH}")
    return cells_of_objects(path, rows)


def cells_of_objects(path: Path, rows: Mapping[int, dict[str, Any]]) -> pd.DataFrame:
    """Every key gets a cell in every row, so objects that share few keys take far more memory."""
    keys = set().union(*rows.values())
    check_columns(path, len(keys))
    check_size(path, _CELL_BYTES * len(keys) * len(rows), TABLE_FILE, "as a table, is")
    cells = [{_spelled(key): _spelled(cell) for key, cell in row.items()} for row in rows.values()]
    return pd.DataFrame(cells, index=list(rows), dtype=object)


def _spelled(cell: Any) -> Any:
    """Half a character stays the escape that the file spells it with."""
    if isinstance(cell, str) and not cell.isascii():
        return cell.encode(errors="backslashreplace").decode()
    return cell
