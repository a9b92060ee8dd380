"""Rows that an API has wrapped in pages, and values that lie deep in a row."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

Row = dict[str, Any]


@lru_cache(maxsize=4096)
def folded(name: str) -> str:
    """The same for `startTime`, `start_time` and `Start time`."""
    return re.sub(r"[\s_-]+", "", name.lower())


def unwrapped(row: Row, known: Collection[str]) -> Iterator[Row]:
    """The row, or those of a list in it that have more of the `known` keys, which are folded.

    They inherit its own known keys, as the results in a bucket of time do.
    """
    count, inner = _best_rows(row, known)
    if inner is not None:
        shared = {key: value for key, value in row.items() if folded(key) in known}
        for item in inner:
            yield from unwrapped(shared | item, known)
    elif count or row.get("data") != []:  # the last page may be empty
        yield row


def is_page(text: str, known: Collection[str]) -> bool:
    """Whether text that starts with `{` is one or more documents, and not a row on each line."""
    line, has_ended, _ = text.partition("\n")
    try:
        first = json.loads(line)
        return next(unwrapped(first, known), None) is not first
    except (ValueError, RecursionError):
        if has_ended:
            return line.rstrip().endswith(("{", "[", ","))
        return re.search(r":\s*\[\s*\{", line) is not None


def value_at(cell: Any, path: str) -> Any:
    """None if nothing is at the folded, dotted `path`. Keys may hold dots, and objects be text."""
    if isinstance(cell, str) and cell.startswith("{"):
        with suppress(ValueError, RecursionError):
            cell = json.loads(cell)
    for key, value in cell.items() if isinstance(cell, dict) else ():
        if (name := folded(str(key))) == path:
            return value
        if path.startswith(name) and path[len(name)] == ".":
            return value_at(value, path[len(name) + 1 :])
    return None


def _best_rows(row: Row, known: Collection[str]) -> tuple[int, list[Row] | None]:
    """The most known keys at any depth, and the list that leads there. Its first item speaks."""
    most, best = sum(folded(key) in known for key in row), None
    for value in row.values():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            count = _best_rows(value[0], known)[0]
            if count > most:
                most, best = count, value
    return most, best
