"""Tables from Parquet, JSON, or CSV as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.json
from numpy.typing import NDArray

from dspark_sim.errors import InputError
from dspark_sim.files.disk import check_size, first_text, text_blocks
from dspark_sim.files.json import is_too_deep, looks_like_json, parse_json, read_records
from dspark_sim.files.nested import folded, is_page, unwrapped, value_at
from dspark_sim.files.parquet import is_parquet, read_parquet
from dspark_sim.limits import MAX_COLUMNS, MAX_LINE_CHARACTERS, TABLE_FILE, FileLimit

_Blocks = Iterator[tuple[int, str]]  # runs of whole lines, with the number of the first

_HEADER_SEARCH_LINES = 50
_MAX_NAMES_SHOWN = 4
_CELL_BYTES = 8
_KEY = re.compile(r'"([^"]*+)"\s*+:')
_ONE_ON_EACH = "Write one whole object on each line."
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

    def with_nested(self, paths: Iterable[str]) -> "Table":
        """With a column for each dotted path that leads to a value in some row."""
        roots, found = {folded(name): name for name in self.cells.columns}, {}
        for path in map(column_name, paths):
            root, _, rest = folded(path).partition(".")
            if rest and root in roots and folded(path) not in roots:
                values = [_escape_surrogates(value_at(c, rest)) for c in self.cells[roots[root]]]
                if any(value is not None for value in values):
                    found[path] = pd.Series(values, self.cells.index, dtype=object)
        return replace(self, cells=self.cells.assign(**found)) if found else self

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
        if self.is_csv:  # as `csv_bytes` escaped it
            text = text.mask(text.str.match(f"'{_FORMULA}"), text.str[1:])
        return np.asarray(text.str.normalize("NFC"), dtype=object).take(codes)


def column_name(heading: str) -> str:
    return re.sub(r"[\s-]+", "_", heading.strip().lower())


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


def cells_of_objects(path: Path, rows: Mapping[int, dict[str, Any]]) -> pd.DataFrame:
    """Every key gets a cell in every row, so objects that share few keys take far more memory."""
    keys = set().union(*rows.values())
    _check_columns(path, len(keys))
    check_size(path, _CELL_BYTES * len(keys) * len(rows), TABLE_FILE, "as a table, is")
    cells = [
        {_escape_surrogates(key): _escape_surrogates(cell) for key, cell in row.items()}
        for row in rows.values()
    ]
    return pd.DataFrame(cells, index=list(rows), dtype=object)


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def escaped(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and re.match(_FORMULA, cell) else cell

    text_columns = [name for name in frame if not pd.api.types.is_numeric_dtype(frame[name])]
    safe = frame.assign(**{str(name): frame[name].map(escaped) for name in text_columns})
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
    """`0,5` becomes `0.5`. `1,000` could mean either, unless its column has decimal commas."""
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
    known = {folded(name).partition(".")[0] for name in known_columns}
    if looks_like_json(start) and (start.startswith("[") or is_page(start, known)):
        found = (row for record in read_records(path) for row in unwrapped(record.data, known))
        rows = dict(enumerate(found, start=1))
        yield Table(path, cells_of_objects(path, rows).rename(columns=column_name))
        return
    read = _json_line_parts if start.startswith("{") else _csv_parts
    for header_line, cells in read(path, text_blocks(path, limit), known_columns):
        yield Table(path, cells, header_line, is_csv=read is _csv_parts)


def _check_columns(path: Path, count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"{path}: is over the limit of {MAX_COLUMNS:,} columns. Keep those that are read."
        )


def _csv_parts(
    path: Path, blocks: _Blocks, known_columns: Sequence[str]
) -> Iterator[tuple[int, pd.DataFrame]]:
    """The header's line, and cells as text indexed by line. Empty rows are left out."""
    blocks = _with_closed_quotes(blocks)
    _, text = next(blocks, (1, ""))
    header_line, delimiter = _find_header(path, text, known_columns)
    lines = io.StringIO(text)
    line, headings = next(_rows(path, islice(lines, header_line - 1, None), header_line, delimiter))
    _check_columns(path, len(headings))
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


def _with_closed_quotes(blocks: _Blocks) -> _Blocks:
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
    csv.field_size_limit(MAX_LINE_CHARACTERS)  # a sweep writes every token's time in one cell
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
    best, known = (0, 0, ""), {*known_columns, *(name.split(".")[0] for name in known_columns)}
    for number, line in enumerate(islice(io.StringIO(text), _HEADER_SEARCH_LINES), start=1):
        for delimiter in ",;\t|":
            cells = line.split(delimiter, MAX_COLUMNS)
            headings = {column_name(cell.strip(' "\n')) for cell in cells}
            named = len(headings & known) if len(headings) > 1 else 0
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


def _json_line_parts(
    path: Path, blocks: _Blocks, _: Sequence[str]
) -> Iterator[tuple[int, pd.DataFrame]]:
    """As `_csv_parts`. A key that a line lacks is an empty cell."""
    for first_line, text in blocks:
        cells = _split_uniform_lines(first_line, text)
        if cells is None:
            cells = _split_any_lines(path, first_line, text)
        yield first_line, cells.set_axis([column_name(key) for key in cells.columns], axis=1)


def _split_uniform_lines(first_line: int, text: str) -> pd.DataFrame | None:
    """The fast way. None unless every line is an object, and each key keeps one type."""
    # Arrow recurses without a limit, and fills in every key, however deep, for every line.
    keys = len(set(_KEY.findall(text)))
    if is_too_deep(text) or keys > MAX_COLUMNS or keys * text.count("\n") > len(text):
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


def _escape_surrogates(cell: Any) -> Any:
    """Half a character stays the escape that the file spells it with."""
    if isinstance(cell, str) and not cell.isascii():
        return cell.encode(errors="backslashreplace").decode()
    return cell
