"""JSON objects from a file that holds one, a list of them, or one after another (JSON Lines)."""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from dspark_sim.errors import InputError
from dspark_sim.files.disk import read_text
from dspark_sim.files.document import Document, Model
from dspark_sim.files.json_text import check_count, check_levels, not_json
from dspark_sim.limits import WHOLE_FILE, FileLimit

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
