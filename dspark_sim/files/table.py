"""Tables from Parquet, or from CSV as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.files.disk import read_bytes, read_text

_HEADER_SEARCH_LINES = 50
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@dataclass(frozen=True)
class Table:
    """Cells by column. Column names are lower case, with `_` for spaces and hyphens."""

    path: Path
    cells: pd.DataFrame  # indexed by line (CSV) or row (Parquet), from 1
    header_line: int | None = None  # None for Parquet
    metadata: dict[bytes, bytes] = field(default_factory=dict)

    def error(self, row: int | None, cause: str) -> InputError:
        """An error about the row with this offset, or about the columns."""
        unit = "row" if self.header_line is None else "line"
        number = self.header_line if row is None else self.cells.index[row]
        return InputError(f"{self.path}{f', {unit} {number}' if number else ''}: {cause}")

    def require(self, valid: NDArray[np.bool_], column: str, rule: str) -> None:
        if not valid.all():
            row = int(np.argmin(valid))
            cell = str(self.cells[column].iloc[row])
            found = f"'{cell:.40}'" if cell else "empty"
            raise self.error(row, f"`{column}` is {found}, but must be {rule}. Correct the cell.")

    def numbers(self, column: str) -> NDArray[np.float64]:
        cells = self.cells[column]
        if not pd.api.types.is_numeric_dtype(cells):
            cells = pd.to_numeric(_with_decimal_points(cells.astype(str)), errors="coerce")
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
        self.require(np.isfinite(values), column, "a plain number, without thousands separators")
        return values

    def integers(self, column: str, most: int) -> NDArray[np.int64]:
        values = self.numbers(column)
        valid = (values == np.floor(values)) & (values >= 0) & (values <= most)
        self.require(valid, column, f"a whole number from 0 to {most:,}")
        return values.astype(np.int64)

    def labels(self, column: str) -> NDArray[Any]:
        cells = self.cells[column]
        self.require((cells.notna() & (cells.astype(str) != "")).to_numpy(), column, "filled in")
        return cells.astype(str).str.normalize("NFC").to_numpy(dtype=object)


def read_table(path: Path, key_columns: Sequence[str]) -> Table:
    """`key_columns` are required. In a CSV, the first line that names one is the header."""
    content = read_bytes(path)
    if content.startswith(b"PAR1") or path.suffix.lower() == ".parquet":
        table = _read_parquet(path, content)
    else:
        table = _read_csv(path, key_columns)
    names = list(table.cells.columns)
    for name in names:
        if names.count(name) > 1:
            raise table.error(None, f"has two columns named `{name}`. Remove one.")
    for name in key_columns:
        if name not in names:
            raise table.error(None, f"has no `{name}` column among {', '.join(names)}. Add it.")
    if table.cells.empty:
        raise table.error(None, "has no rows. Add some below the header.")
    return table


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def defused(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    text_columns = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    safe = frame.assign(**{str(name): frame[name].map(defused) for name in text_columns})
    return safe.to_csv(index=False, lineterminator="\n", float_format="%.9g").encode()


def _with_decimal_points(cells: "pd.Series[str]") -> "pd.Series[str]":
    """`0,5` becomes `0.5`. `1,000` could mean either, unless its column has shown its habit."""
    if cells.str.fullmatch(r"-?(0,\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?").any():
        return cells.str.replace(",", ".")
    return cells


def _as_text(cell: object) -> str:
    return cell.decode(errors="backslashreplace") if isinstance(cell, bytes) else str(cell)


def _column_name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


def _read_parquet(path: Path, content: bytes) -> Table:
    try:
        arrow = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        cells = arrow.replace_schema_metadata().to_pandas(use_threads=False)
    except (pa.ArrowException, OSError, ValueError) as error:
        cause = str(error).split("\n")[0]
        raise InputError(f"{path}: is not a whole Parquet file ({cause}). Copy it again.") from None
    cells.columns = [_column_name(name) for name in arrow.column_names]
    cells.index += 1
    for index, dtype in enumerate(cells.dtypes):
        if dtype == np.object_:  # such as binary ids
            cells.isetitem(index, cells.iloc[:, index].map(_as_text, na_action="ignore").array)
    return Table(path, cells, metadata=arrow.schema.metadata or {})


def _read_csv(path: Path, key_columns: Sequence[str]) -> Table:
    lines = io.StringIO(read_text(path)).readlines()
    first, delimiter = _find_header(path, lines, key_columns)
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows = {}
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows[first + reader.line_num] = [cell.strip() for cell in cells]
    except csv.Error as error:
        line = first + reader.line_num
        raise InputError(f"{path}, line {line}: is not CSV ({error}). Check its quotes.") from None
    header = [_column_name(cell) for cell in rows.pop(min(rows))]
    width = max(index for index, name in enumerate(header) if name) + 1
    for line, cells in rows.items():
        if len(cells) < width or any(cells[width:]):
            raise InputError(
                f"{path}, line {line}: has {len(cells)} cells, but the header has {width}. "
                "Complete the row, or remove it."
            )
    frame = pd.DataFrame(
        [cells[:width] for cells in rows.values()],
        index=list(rows),
        columns=[name or f"unnamed_{index + 1}" for index, name in enumerate(header[:width])],
    )
    return Table(path, frame, header_line=first + 1)


def _find_header(path: Path, lines: list[str], key_columns: Sequence[str]) -> tuple[int, str]:
    for index, line in enumerate(lines[:_HEADER_SEARCH_LINES]):
        for delimiter in ",;\t|":
            headings = {_column_name(cell.strip(' "\n')) for cell in line.split(delimiter)}
            if len(headings) > 1 and headings.intersection(key_columns):
                return index, delimiter
    raise InputError(
        f"{path}, line 1: has no header row. Give a Parquet file, or a CSV file whose header names "
        f"{' and '.join(key_columns)}."
    )
