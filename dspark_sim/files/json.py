"""JSON and JSON Lines, read within the limits on size and nesting."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.json
from pydantic import BaseModel, ConfigDict

from dspark_sim import limits
from dspark_sim.errors import InputError
from dspark_sim.files.delimited import Blocks, check_columns, column_name
from dspark_sim.files.disk import check_size, checked_unicode, read_text
from dspark_sim.files.document import Document, Model
from dspark_sim.limits import MAX_COLUMNS, TABLE_FILE, WHOLE_FILE, FileLimit

_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_LEVEL_CHANGE = np.zeros(256, dtype=np.int8)
_LEVEL_CHANGE[list(b"[{")], _LEVEL_CHANGE[list(b"]}")] = 1, -1


def parse_json(text: str, place: str, fix: str) -> Any:
    """One value."""
    check_count(text, place)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise not_json(error, place, fix) from None
    check_levels(text, place)
    return value


def check_characters(value: Any, place: str) -> None:
    """For a value that is kept whole, and may be written again."""
    checked_unicode(json.dumps(value, ensure_ascii=False), place)


def not_json(error: ValueError | RecursionError, place: str, fix: str) -> InputError:
    if isinstance(error, RecursionError):
        return _too_deep(place)
    cause = re.sub(r"( starting)? at$", "", getattr(error, "msg", "a number is too long"))
    return InputError(f"{place}: is not JSON ({cause}). {fix}")


def check_count(text: str, place: str) -> None:
    """Before parsing: a value takes up to twenty times the memory of its text."""
    most = limits.MAX_JSON_VALUES
    if len(text) > most and sum(map(text.count, ",[{")) > most:
        raise InputError(f"{place}: is over the limit of {most:,} JSON values. Keep a part of it.")


def check_levels(text: str, place: str) -> None:
    """After parsing: what Python's parser can just build, other code cannot walk."""
    if is_too_deep(text):
        raise _too_deep(place)


def is_too_deep(text: str) -> bool:
    """Exact for valid JSON."""
    if text.count("[") + text.count("{") <= limits.MAX_JSON_LEVELS:
        return False
    marks = re.sub(r"\\.", "", text).encode(errors="replace").translate(None, _ALL_BUT_STRUCTURE)
    codes = np.frombuffer(marks, dtype=np.uint8)
    quoted = np.logical_xor.accumulate(codes == ord('"'))
    levels = np.cumsum(_LEVEL_CHANGE[codes[~quoted]], dtype=np.int32)
    return bool(levels.max(initial=0) > limits.MAX_JSON_LEVELS)


def _too_deep(place: str) -> InputError:
    most = limits.MAX_JSON_LEVELS
    return InputError(f"{place}: is over the limit of {most} levels of JSON. Flatten it.")


_SPACE = re.compile(r"\s*")


class Foreign(BaseModel):
    """Part of another program's output: no text for numbers, but unknown keys are its business."""

    model_config = ConfigDict(extra="ignore", frozen=True, strict=True, allow_inf_nan=False)


class Record(NamedTuple):
    data: dict[str, Any]
    place: str  # the file, with the line or item if there are several

    def validate(self, model: type[Model]) -> Model:
        return Document(self.data, self.place).validate(model)


def looks_like_json(text: str) -> bool:
    return re.match(r'\s*(\[\s*)?(\{\s*("|\}|$)|\]\s*$)', text[:4096]) is not None


def read_object(path: Path, limit: FileLimit = WHOLE_FILE) -> Record:
    """From a file that must hold exactly one."""
    record, *others = parse_records(read_text(path, limit), path)
    if others:
        raise InputError(f"{path}: holds several objects. Keep one.")
    return record


def read_records(path: Path) -> list[Record]:
    return parse_records(read_text(path), path)


def parse_records(text: str, path: Path) -> list[Record]:
    """At least one. `Infinity` and `NaN` are read as Python writes them."""
    check_count(text, str(path))
    values = _parse_values(text, path)
    check_levels(text, str(path))
    if len(values) == 1:
        only = values[0][0]
        items = enumerate(only, start=1) if isinstance(only, list) else None
        values = [(v, f"{path}, item {n}") for n, v in items] if items else [(only, str(path))]
    if not values:
        raise InputError(f"{path}: holds no JSON object. Save it again.")
    for value, place in values:
        if not isinstance(value, dict):
            raise InputError(f"{place}: is {value!r:.40}, not a JSON object. Write it as {{...}}.")
    return [Record(*pair) for pair in values]


def _parse_values(text: str, path: Path) -> list[tuple[Any, str]]:
    decoder, values = json.JSONDecoder(), []
    line, start, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        line += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            place = f"{path}, line {getattr(error, 'lineno', line)}"
            raise not_json(error, place, "Correct it, or save it again.") from None
        values.append((value, f"{path}, line {line}"))
    return values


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
