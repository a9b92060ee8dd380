"""Tables from Parquet, JSON, or CSV as people and spreadsheets save it."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.files.delimited import column_name, csv_parts
from dspark_sim.files.disk import first_text, text_blocks
from dspark_sim.files.json import cells_of_objects, json_line_parts, looks_like_json, read_records
from dspark_sim.files.parquet import is_parquet, read_parquet
from dspark_sim.limits import TABLE_FILE, FileLimit

_FORMULA = r"'*[=+@\t\r-]"  # with apostrophes of its own too, so that adding one can be undone


@dataclass(frozen=True)
class Table:
    """Cells by column. Column names are lower case, with `_` for spaces and hyphens."""

    path: Path
    cells: pd.DataFrame  # indexed by line, or by row (Parquet), from 1
    header_line: int | None = None  # None for Parquet
    metadata: dict[bytes, bytes] = field(default_factory=dict)
    is_csv: bool = False

    def error(self, row: int | None, cause: str) -> InputError:
        """An error about the row with this offset, or about the columns."""
        unit = "row" if self.header_line is None else "line"
        number = self.header_line if row is None else self.cells.index[row]
        return InputError(f"{self.path}{f', {unit} {number}' if number else ''}: {cause}")

    def require(self, valid: NDArray[np.bool_], column: str, rule: str) -> None:
        if not valid.all():
            row = int(np.argmin(valid))
            value = self.cells[column].iloc[row]
            cell = "" if pd.isna(value) is True else str(value)
            found = f"'{cell:.40}'" if cell else "empty"
            raise self.error(row, f"`{column}` is {found}, but must be {rule}. Correct the cell.")

    def numbers(self, column: str) -> NDArray[np.float64]:
        values = as_numbers(self.cells[column])
        rule = "a plain number, without thousands separators"
        bad = self.cells[column][~np.isfinite(values)]
        if len(bad) and re.fullmatch(r"-?\d{1,3},\d{3}", str(bad.iloc[0])):
            rule += " (if the comma is decimal, write a point)"
        self.require(np.isfinite(values), column, rule)
        return values

    def integers(self, column: str, most: int) -> NDArray[np.int64]:
        values = self.numbers(column)
        valid = (values == np.floor(values)) & (values >= 0) & (values <= most)
        self.require(valid, column, f"a whole number from 0 to {most:,}")
        if not pd.api.types.is_numeric_dtype(cells := self.cells[column]):
            grouped = cells.astype(str).str.fullmatch(r"[1-9]\d{0,2}[.,]000").to_numpy(dtype=bool)
            # A column that is all written to three decimals holds no separators.
            if grouped.any() and not cells.astype(str).str.fullmatch(r"\d+[.,]000").all():
                self.require(~grouped, column, "a plain number, without thousands separators")
        return values.astype(np.int64)

    def labels(self, column: str) -> NDArray[Any]:
        cells = self.cells[column]
        self.require((cells.notna() & (cells.astype(str) != "")).to_numpy(), column, "filled in")
        codes, distinct = cells.astype(str).factorize()  # few labels, on many rows
        text = pd.Series(distinct)
        if self.is_csv:  # as `csv_bytes` defused it
            text = text.mask(text.str.match(f"'{_FORMULA}"), text.str[1:])
        return np.asarray(text.str.normalize("NFC"), dtype=object).take(codes)


def read_table(path: Path, key_columns: Sequence[str]) -> Table:
    """`key_columns` are required. In a CSV, the first line that names one is the header."""
    first, *rest = stream_table(path, key_columns, TABLE_FILE)
    for name in key_columns:
        if name not in first.cells:
            names = ", ".join(first.cells.columns)
            raise first.error(None, f"has no `{name}` column among {names}. Add it.")
    return replace(first, cells=pd.concat([first.cells, *(part.cells for part in rest)]))


def stream_table(path: Path, known_columns: Sequence[str], limit: FileLimit) -> Iterator[Table]:
    """A table in parts that fit in memory. A CSV's header must name one of `known_columns`."""
    has_rows = False
    for table in _parts(path, known_columns, limit):
        names = table.cells.columns
        if len(twice := names[names.duplicated()]):
            raise table.error(None, f"has two columns named `{twice[0]}`. Remove one.")
        if not table.cells.empty:
            has_rows = True
            yield table
    if not has_rows:
        raise table.error(None, "has no rows. Add some below the header.")


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def defused(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell

    text_columns = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    safe = frame.assign(**{str(name): frame[name].map(defused) for name in text_columns})
    options: dict[str, Any] = {"index": False, "lineterminator": "\n", "float_format": "%.9g"}
    text: str = safe.to_csv(**options)
    if "\r" in text:  # Python before 3.13 leaves it unquoted, and it would start a new row
        text = safe.to_csv(quoting=csv.QUOTE_ALL, **options)
    return text.encode()


def as_numbers(cells: "pd.Series[Any]") -> NDArray[np.float64]:
    """NaN where a cell is not a number."""
    if pd.api.types.is_numeric_dtype(cells):
        return cells.to_numpy(dtype=np.float64, na_value=np.nan)
    text = cells.astype(str)
    with suppress(pa.ArrowInvalid):
        return np.array(pa.array(text).cast(pa.float64()))
    text = _with_decimal_points(text)
    with suppress(pa.ArrowInvalid):
        return np.array(pa.array(text).cast(pa.float64()))
    return pd.to_numeric(text, errors="coerce").to_numpy(dtype=np.float64, na_value=np.nan)


def _with_decimal_points(cells: "pd.Series[str]") -> "pd.Series[str]":
    """`0,5` becomes `0.5`. `1,000` could mean either, unless its column has shown its habit."""
    if cells.str.fullmatch(r"-?((0|\d{4,}),\d+|\d+,(\d{1,2}|\d{4,}))([eE][-+]?\d+)?").any():
        return cells.str.replace(",", ".")
    return cells


def _parts(path: Path, known_columns: Sequence[str], limit: FileLimit) -> Iterator[Table]:
    if is_parquet(path):
        cells, metadata = read_parquet(path)
        cells.index += 1
        yield Table(path, cells.rename(columns=column_name), metadata=metadata)
        return
    if not (start := first_text(path)):
        raise InputError(f"{path}: is empty, and so has no header row. Save it again.")
    start = start.lstrip()
    if start.startswith("[") and looks_like_json(start):
        rows = {row: record.data for row, record in enumerate(read_records(path), start=1)}
        yield Table(path, cells_of_objects(path, rows).rename(columns=column_name))
        return
    blocks = text_blocks(path, limit)
    first = next(blocks, (1, ""))
    read = json_line_parts if start.startswith("{") else csv_parts
    for header_line, cells in read(path, chain([first], blocks), known_columns):
        yield Table(path, cells, header_line, is_csv=read is csv_parts)
