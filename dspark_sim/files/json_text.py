"""Parsing JSON within the limits on its size and nesting."""

import json
import re
from typing import Any

import numpy as np

from dspark_sim import limits
from dspark_sim.errors import InputError
from dspark_sim.files.disk import checked_unicode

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
    most = limits.MOST_JSON_VALUES
    if len(text) > most and sum(map(text.count, ",[{")) > most:
        raise InputError(f"{place}: is over the limit of {most:,} JSON values. Keep a part of it.")


def check_levels(text: str, place: str) -> None:
    """After parsing: what Python's parser can just build, other code cannot walk."""
    if is_too_deep(text):
        raise _too_deep(place)


def is_too_deep(text: str) -> bool:
    """Exact for valid JSON."""
    if text.count("[") + text.count("{") <= limits.MOST_JSON_LEVELS:
        return False
    marks = re.sub(r"\\.", "", text).encode(errors="replace").translate(None, _ALL_BUT_STRUCTURE)
    codes = np.frombuffer(marks, dtype=np.uint8)
    quoted = np.logical_xor.accumulate(codes == ord('"'))
    levels = np.cumsum(_LEVEL_CHANGE[codes[~quoted]], dtype=np.int32)
    return bool(levels.max(initial=0) > limits.MOST_JSON_LEVELS)


def _too_deep(place: str) -> InputError:
    most = limits.MOST_JSON_LEVELS
    return InputError(f"{place}: is over the limit of {most} levels of JSON. Flatten it.")
