"""Splitting CSV into cells, whatever its delimiter and whatever stands above its header."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dspark_sim.errors import InputError
from dspark_sim.limits import MAX_COLUMNS

Blocks = Iterator[tuple[int, str]]  # runs of whole lines, with the number of the first

_HEADER_SEARCH_LINES = 50
_MAX_NAMES_SHOWN = 4


def column_name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def check_columns(path: Path, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{path}: is over the limit of {MAX_COLUMNS:,} columns. Keep those that are read."
        )


def csv_parts(
    path: Path, blocks: Blocks, known_columns: Sequence[str]
) -> Iterator[tuple[int, pd.DataFrame]]:
    """The header's line, and cells as text indexed by line. Empty rows are left out."""
    blocks = _with_closed_quotes(blocks)
    _, text = next(blocks)
    header_line, delimiter = _find_header(path, text, known_columns)
    lines = io.StringIO(text)
    line, headings = next(_rows(path, islice(lines, header_line - 1, None), header_line, delimiter))
    check_columns(path, len(headings))
    header = [column_name(heading) for heading in headings]
    width = max(index for index, name in enumerate(header) if name) + 1
    names = [name or f"unnamed_{index + 1}" for index, name in enumerate(header[:width])]

    block: tuple[int, str] | None = (line + 1, lines.read())
    while block is not None:
        cells = _split_plain_rows(*block, delimiter, width)
        if cells is None:
            cells = _split_any_rows(path, *block, delimiter, width)
        yield header_line, cells.set_axis(names, axis=1)
        block = next(blocks, None)


def _with_closed_quotes(blocks: Blocks) -> Blocks:
    """A quoted cell may hold a line ending, and must not be cut there."""
    for line, text in blocks:
        if text.count('"') % 2:
            text += next(blocks, (0, ""))[1]
        yield line, text


def _split_plain_rows(
    first_line: int, text: str, delimiter: str, width: int
) -> pd.DataFrame | None:
    """The fast way. None unless every line is a row of `width` cells without quotes."""
    if '"' in text:
        return None
    names = [str(index) for index in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    columns = [pc.utf8_trim_whitespace(column) for column in table.columns]
    cells: pd.DataFrame = pa.table(columns, names).to_pandas(use_threads=False)
    cells.index += first_line
    filled = np.any([pc.binary_length(column).to_numpy() for column in columns], axis=0)
    return cells if filled.all() else cells.loc[filled]


def _split_any_rows(
    path: Path, first_line: int, text: str, delimiter: str, width: int
) -> pd.DataFrame:
    rows = {}
    for line, cells in _rows(path, io.StringIO(text), first_line, delimiter):
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{path}, line {line}: has {len(cells)} cells, but the header has {width}. "
                "Complete the row, or remove it."
            )
        rows[line] = cells[:width]
    return pd.DataFrame(list(rows.values()), index=list(rows), columns=range(width))


def _rows(
    path: Path, lines: Iterator[str], first_line: int, delimiter: str
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield first_line + reader.line_num - 1, cells
    except csv.Error as error:
        line = first_line + reader.line_num - 1
        raise InputError(f"{path}, line {line}: is not CSV ({error}). Check its quotes.") from None


def _find_header(path: Path, text: str, known_columns: Sequence[str]) -> tuple[int, str]:
    """The line and delimiter that name the most known columns: a title may name one too."""
    best = (0, 0, "")
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_SEARCH_LINES), start=1):
        for delimiter in ",;\t|":
            cells = line.split(delimiter, MAX_COLUMNS)
            headings = {column_name(cell.strip(' "\n')) for cell in cells}
            named = len(headings.intersection(known_columns)) if len(headings) > 1 else 0
            if named > best[0]:
                best = (named, number, delimiter)
    if not best[0] and re.search(r'^\s*\{\s*"', text[:4096], re.MULTILINE):
        raise InputError(f"{path}, line 1: is not JSON, as the lines below it are. Remove it.")
    if not best[0]:
        raise InputError(
            f"{path}, line 1: has no header row. Give a Parquet file, or a CSV file whose header "
            f"names {' and '.join(known_columns[:_MAX_NAMES_SHOWN])}."
        )
    return best[1:]
