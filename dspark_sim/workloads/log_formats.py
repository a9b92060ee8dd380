"""The formats of request logs, and what an experiment may say about a log."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field

from dspark_sim.errors import InputError, suggest
from dspark_sim.files.dates import DateOrder
from dspark_sim.files.disk import first_text
from dspark_sim.files.nested import folded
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
    """The file's own names for these, where they are not detected. `a.b` is a nested key."""

    time: Label | None = None
    requests: Label | None = None
    """If each row totals this many requests in a bucket of time."""
    end_time: Label | None = None
    """Of such a bucket. By default it lasts as long as the shortest gap between buckets."""
    input_tokens: Label | None = None
    output_tokens: Label | None = None
    hash_ids: Label | None = None
    output_hash_ids: Label | None = None
    session: Label | None = None
    """These three are for `workload.sessions`."""
    think_s: Label | None = None
    """The pause before a call. Like the next, it is in ms if its name ends in `_ms`."""
    duration_s: Label | None = None
    """Of a call. It is taken off the gap to the next."""


class ReadOptions(Section):
    columns: Columns = Columns()
    time_unit: TimeUnit | None = None
    """Of times that are numbers. Known formats and times since 1970 have their own."""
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


class Skip(NamedTuple):
    """Rows that are no request to replay."""

    column: str
    cells: str  # a pattern for the whole cell, in any case
    reason: str


@dataclass(frozen=True)
class Format:
    name: str
    time: str | None
    input_tokens: str
    output_tokens: str
    time_unit: TimeUnit | None = None  # of times that are numbers
    hash_block_tokens: int | None = None
    required_columns: tuple[str, ...] = ()  # beside those above
    requests: str | None = None  # if a row totals a bucket of time
    end_time: str | None = None
    total_tokens: str | None = None  # if it may count tokens that the two lengths leave out
    skips: tuple[Skip, ...] = ()
    may_lack_lengths: bool = False  # such a row is then skipped
    hash_ids: str | None = "hash_ids"


_GENERIC = "generic"
NOT_A_CALL = "not model calls"
# Bailian has all of Mooncake's keys, with other units, so it comes first.
_FORMATS = (
    Format("Azure", "timestamp", "contexttokens", "generatedtokens"),
    Format("Vidur", "arrived_at", "num_prefill_tokens", "num_decode_tokens", "s"),
    Format("Vidur", "time", "prompttokencount", "generatedtokencount", "s"),
    Format("BurstGPT", "timestamp", "request_tokens", "response_tokens", "s"),
    Format("Bailian", "timestamp", "input_length", "output_length", "s", 16, ("chat_id",)),
    Format("Mooncake", "timestamp", "input_length", "output_length", "ms", 512, ("hash_ids",)),
    *(
        Format(
            "Langfuse",
            "startTime",
            f"{usage}.input",
            f"{usage}.output",
            required_columns=("startTime",),
            total_tokens=f"{usage}.total",
            skips=(Skip("type", "(?!generation$).+", NOT_A_CALL),),
            may_lack_lengths=True,
        )
        for usage in ("usageDetails", "usage")
    ),
    Format(
        "LiteLLM",
        "startTime",
        "prompt_tokens",
        "completion_tokens",
        required_columns=("startTime",),
        skips=(Skip("status", "failure", "failed"), Skip("cache_hit", "true", "from its cache")),
        may_lack_lengths=True,
    ),
    Format(
        "AIPerf",
        "metadata.request_start_ns",
        "metrics.input_sequence_length.value",
        "metrics.output_sequence_length.value",
        "ns",
        skips=(Skip("error", ".+", "failed"),),
    ),
    Format(
        "OpenAI usage",
        "start_time",
        "input_tokens",
        "output_tokens",
        required_columns=("num_model_requests",),
        requests="num_model_requests",
        end_time="end_time",
    ),
    Format(
        "TraceLab", None, "input_tokens_total", "output_tokens", required_columns=("round_index",)
    ),
    Format(_GENERIC, "timestamp", "input_length", "output_length"),
    Format(_GENERIC, "time", "input_tokens", "output_tokens"),
    Format(_GENERIC, "time", "prompt_tokens", "completion_tokens"),
    Format(_GENERIC, "created", "usage.prompt_tokens", "usage.completion_tokens"),
)
SESSION_COLUMNS = ("session_id", "session", "sessionid", "conversation_id", "parent_chat_id")
DELAY = "delay"  # AIPerf's pause, in ms
PAUSE_COLUMNS = ("think_s", "think_time", "think_time_s", "think_ms", DELAY)
_SESSION_KEYS = {
    "WEKA": ("hash_id_scope|think_time|api_time|block_size", "requests"),
    "TraceLab": ("round_index", "session_id"),
}


def known_columns(options: ReadOptions) -> list[str]:
    """Names by which a header is recognised."""
    names = [name for _, name in options.columns]
    names += ("time", "input_tokens", "output_tokens", "timestamp")  # a message lists the first
    for known in _FORMATS:
        names += (known.time, known.input_tokens, known.output_tokens)
        names += (known.requests, known.end_time, known.total_tokens)
    return list(dict.fromkeys(column_name(name) for name in names if name))


def session_format(path: Path, keys: Collection[str] | None = None) -> str | None:
    """If it can only be read as sessions. The keys are by default those at the start of a text."""
    if keys is None:
        text = "" if is_parquet(path) else first_text(path)
        keys = set(re.findall(r'"(\w+)"\s*:', text))
        if re.search(r'"requests"\s*:\s*\[\s*\{', text) and keys & {"in", "out", "t"}:
            return "WEKA"  # with only the keys that it needs
    for name, marks in _SESSION_KEYS.items():
        if all(any(option in keys for option in mark.split("|")) for mark in marks):
            return name
    return None


class SessionTraceError(InputError):
    """The file has no independent arrivals."""


def refuse_sessions(path: Path, keys: Collection[str] | None = None) -> None:
    if name := session_format(path, keys):
        raise SessionTraceError(
            f"{path}: is a {name} session trace, in which each call waits for the one before. "
            "Give it as `workload.sessions`."
        )


def detect(table: Table, options: ReadOptions) -> Format:
    """The file's format, with the options applied and its columns as the table names them."""
    names = {folded(name): name for name in table.cells.columns}

    def find(name: str | None) -> str | None:
        return names.get(folded(name)) if name else None

    named = {key: name for key, name in options.columns if name}
    mapped = {key: name for key, name in named.items() if key in Format.__dataclass_fields__}
    for name in (*named.values(), *options.where):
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
                requests=find(wanted.requests),
                end_time=find(wanted.end_time),
                total_tokens=find(known.total_tokens) if not mapped else None,
                skips=known.skips,
                may_lack_lengths=known.may_lack_lengths,
                hash_ids=find(wanted.hash_ids),
            )
    raise table.error(
        None,
        f"has the columns {', '.join(table.cells.columns)}, which match no known format. Name them "
        "with `columns: {time: ..., input_tokens: ..., output_tokens: ...}` beside `file`. Write a "
        "nested key as `usage.input`.",
    )
