"""The formats of request logs, and what an experiment may say about a log."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dspark_sim.errors import InputError, suggest
from dspark_sim.files.dates import DateOrder
from dspark_sim.files.disk import first_text
from dspark_sim.files.parquet import is_parquet
from dspark_sim.files.table import Table, column_name
from dspark_sim.limits import MAX_SECONDS
from dspark_sim.schema import WHOLE, Label, Section

TimeUnit = Literal["day", "h", "min", "s", "ms", "us", "ns"]


def _as_text(value: Any) -> Any:
    """Not a decimal, whose spelling is lost: `1.10` may name a version."""
    return str(value) if isinstance(value, int) else value


_Cell = Annotated[str, BeforeValidator(_as_text, str | int | bool)]


class Columns(Section):
    """The file's own names for these, where they are not detected."""

    time: Label | None = None
    input_tokens: Label | None = None
    output_tokens: Label | None = None
    hash_ids: Label | None = None


class ReadOptions(Section):
    columns: Columns = Columns()
    time_unit: TimeUnit | None = None
    """Of times that are numbers. Known formats have their own."""
    date_order: DateOrder | None = None
    """How to read 01/02/2024, where the file does not show it."""
    hash_block_tokens: Annotated[int, Field(ge=1, le=65_536), WHOLE] | None = None
    """Prompt tokens that one hash id covers. Known formats have their own."""
    where: dict[str, _Cell] = {}
    """Keep only the rows that have these values in these columns."""
    start_s: Annotated[float, Field(ge=0, le=MAX_SECONDS)] = 0.0
    """Where the window starts, after the file's first arrival."""
    duration_s: Annotated[float, Field(gt=0, le=MAX_SECONDS)] | None = None
    """The window's length. By default it runs to the end."""


@dataclass(frozen=True)
class Format:
    name: str
    time: str | None
    input_tokens: str
    output_tokens: str
    time_unit: TimeUnit | None = None  # of times that are numbers
    hash_block_tokens: int | None = None
    required_columns: tuple[str, ...] = ()  # beside those above
    hash_ids: str | None = "hash_ids"


_GENERIC = "generic"
# Bailian has all of Mooncake's keys, with other units, so it comes first.
_FORMATS = (
    Format("Azure", "timestamp", "contexttokens", "generatedtokens"),
    Format("Vidur", "arrived_at", "num_prefill_tokens", "num_decode_tokens", "s"),
    Format("Vidur", "time", "prompttokencount", "generatedtokencount", "s"),
    Format("BurstGPT", "timestamp", "request_tokens", "response_tokens", "s"),
    Format("Bailian", "timestamp", "input_length", "output_length", "s", 16, ("chat_id",)),
    Format("Mooncake", "timestamp", "input_length", "output_length", "ms", 512, ("hash_ids",)),
    Format(_GENERIC, "timestamp", "input_length", "output_length"),
    Format(_GENERIC, "time", "input_tokens", "output_tokens"),
)
_SESSION_KEYS = {
    "WEKA": ("hash_id_scope|think_time|api_time|block_size", "requests"),
    "TraceLab": ("round_index", "session_id"),
}


def known_columns(options: ReadOptions) -> list[str]:
    """Names by which a header is recognised."""
    names = [column_name(name) for _, name in options.columns if name]
    for known in reversed(_FORMATS):
        names += filter(None, (known.time, known.input_tokens, known.output_tokens))
    return list(dict.fromkeys(names))


def refuse_sessions(path: Path) -> None:
    """By the JSON keys at the start of a text file. `detect` does the same by a table's columns."""
    if not is_parquet(path):
        _refuse_session_keys(path, set(re.findall(r'"(\w+)"\s*:', first_text(path))))


def _refuse_session_keys(path: Path, found: Collection[str]) -> None:
    for name, keys in _SESSION_KEYS.items():
        if all(any(option in found for option in key.split("|")) for key in keys):
            raise InputError(
                f"{path}: is a {name} session trace, in which each call waits for the one before. "
                "Sessions are not simulated. Give a file of independent arrivals."
            )


def detect(table: Table, options: ReadOptions) -> Format:
    """The file's format, with the options applied and its columns as the table names them."""
    _refuse_session_keys(table.path, list(table.cells.columns))
    names = {name.replace("_", ""): name for name in table.cells.columns}

    def find(name: str | None) -> str | None:
        return names.get(column_name(name or "").replace("_", ""))

    mapped = {key: name for key, name in options.columns if name}
    for name in (*mapped.values(), *options.where):
        if column_name(name) not in table.cells:
            choices = suggest(name, table.cells.columns)
            raise table.error(None, f"has no column named '{name}'. {choices}")
    for known in _FORMATS:
        wanted = replace(known, **mapped)
        inputs, outputs = find(wanted.input_tokens), find(wanted.output_tokens)
        # A format's units hold only for its own columns.
        fits = known.name == _GENERIC or (find(known.input_tokens) and find(known.output_tokens))
        if inputs and outputs and fits and all(map(find, known.required_columns)):
            time = find(wanted.time) or find("timestamp") or find("time")
            return Format(
                known.name,
                time,
                inputs,
                outputs,
                options.time_unit or (known.time_unit if time == find(known.time) else None),
                options.hash_block_tokens or known.hash_block_tokens,
                hash_ids=find(wanted.hash_ids),
            )
    raise table.error(
        None,
        f"has the columns {', '.join(table.cells.columns)}, which match no known format. Name them "
        "with `columns: {time: ..., input_tokens: ..., output_tokens: ...}` beside `file`.",
    )
