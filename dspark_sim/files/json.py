"""JSON, read within the limits on size and nesting."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel, ConfigDict

from dspark_sim import limits
from dspark_sim.errors import InputError
from dspark_sim.files.disk import read_text
from dspark_sim.files.document import Document, Model
from dspark_sim.limits import WHOLE_FILE, FileLimit
from dspark_sim.schema import checked_unicode

_ALL_BUT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}"'))
_LEVEL_CHANGE = np.zeros(256, dtype=np.int8)
_LEVEL_CHANGE[list(b"[{")], _LEVEL_CHANGE[list(b"]}")] = 1, -1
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
    decoder, values = json.JSONDecoder(), []
    line, start, end = 1, 0, 0
    with _within_limits(text, str(path)):
        while (space := _SPACE.match(text, end)) and space.end() < len(text):
            line += text.count("\n", start, space.end())
            start = space.end()
            try:
                value, end = decoder.raw_decode(text, start)
            except ValueError as error:
                place = f"{path}, line {getattr(error, 'lineno', line)}"
                raise _not_json(error, place, "Correct it, or save it again.") from None
            values.append((value, f"{path}, line {line}"))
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


def parse_json(text: str, place: str, fix: str) -> Any:
    """One value."""
    with _within_limits(text, place):
        try:
            return json.loads(text)
        except ValueError as error:
            raise _not_json(error, place, fix) from None


def check_characters(value: Any, place: str) -> None:
    """For a value that is kept whole, and may be written again."""
    checked_unicode(json.dumps(value, ensure_ascii=False), place)


def is_too_deep(text: str) -> bool:
    """Exact for valid JSON."""
    if text.count("[") + text.count("{") <= limits.MAX_JSON_LEVELS:
        return False
    marks = re.sub(r"\\.", "", text).encode(errors="replace").translate(None, _ALL_BUT_STRUCTURE)
    codes = np.frombuffer(marks, dtype=np.uint8)
    quoted = np.logical_xor.accumulate(codes == ord('"'))
    levels = np.cumsum(_LEVEL_CHANGE[codes[~quoted]], dtype=np.int32)
    return bool(levels.max(initial=0) > limits.MAX_JSON_LEVELS)


@contextmanager
def _within_limits(text: str, place: str) -> Iterator[None]:
    """Goes around parsing. A value takes up to twenty times the memory of its text."""
    count, levels = limits.MAX_JSON_VALUES, limits.MAX_JSON_LEVELS
    if len(text) > count and sum(map(text.count, ",[{")) > count:
        raise InputError(f"{place}: is over the limit of {count:,} JSON values. Keep a part of it.")
    with suppress(RecursionError):
        yield
        if not is_too_deep(text):  # what Python's parser can just build, other code cannot walk
            return
    raise InputError(
        f"{place}: is over the limit of {levels} levels of JSON{_where_too_deep(text)}. Flatten it."
    )


def _where_too_deep(text: str) -> str:
    level = 0
    for mark in re.finditer(r'"(?:[^"\\]|\\.)*+"?|[\[\]{}]', text):
        level += (mark[0] in "[{") - (mark[0] in "]}")
        if level > limits.MAX_JSON_LEVELS:
            line = text.count("\n", 0, mark.end())
            column = mark.start() - text.rfind("\n", 0, mark.end())
            return f" at line {line + 1}, column {column}" if line else f" at column {column}"
    return ""


def _not_json(error: ValueError, place: str, fix: str) -> InputError:
    cause = re.sub(r"( starting)? at$", "", getattr(error, "msg", "a number is too long"))
    return InputError(f"{place}: is not JSON ({cause}). {fix}")
