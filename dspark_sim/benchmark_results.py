"""Benchmark results, from any tool, as one kind of record."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from dspark_sim.benchmark_formats import (
    OTHER_NAMES,
    RATES,
    Fields,
    has_printed_title,
    in_our_names,
    is_printed,
    number_in,
    printed_records,
)
from dspark_sim.errors import InputError, suggest
from dspark_sim.files.disk import first_bytes, read_text
from dspark_sim.files.json import Foreign, Record, looks_like_json, parse_records
from dspark_sim.files.parquet import is_parquet
from dspark_sim.files.table import Table, stream_table
from dspark_sim.limits import MAX_BATCH_REQUESTS, MAX_STEP_TOKENS, TABLE_FILE
from dspark_sim.schema import WHOLE, Count, Text

MAX_TRIMMED_SHARE = 0.02  # of drafts: an engine cuts a few short at the token budget
_EVEN_BURSTINESS = 1e12  # gamma gaps of this shape are equal
_KEY_COLUMNS = [  # a message lists the first four, which are enough
    *("max_concurrency", "input_tokens", "output_tokens", "output_throughput"),
    *("completed", "total_output_tokens", "conc", "isl"),
]
_LOAD_COLUMNS = {"max_concurrency", "request_rate"}
_LIST_COLUMNS = {RATES, "input_lens", "output_lens"}
_TEXT_COLUMNS = {"model_id", "drafter", "method", "backend", "model", "framework", "tag", "label"}
_NUMBER = r"[-+]?[\d.,]+([eE][-+]?\d+)?"
_COUNT_COLUMNS = re.compile(
    r"[io]sl|conc|completed|failed|unfinished|chunked_prefill_size"
    r"|.*(tokens|concurrency|prompts|drafts|seqs|requests)"
)
_GROUPED = r"[1-9]\d{0,2}\.\d{3}"
_GROUPED_COUNT = r"[1-9]\d?\.\d{3}|[1-9]\d\d\.000"  # 215.312 is a likely mean length
_OFF: tuple[Any, ...] = (None, "", "none", "null", "false", "no", "off", "nan", 0, [], {})


def _unlimited_as_none(value: Any) -> Any:
    return None if number_in(value) == math.inf else value


def _even_as_number(value: Any) -> Any:
    return _EVEN_BURSTINESS if number_in(value) == math.inf else value


_Amount = Annotated[float, Field(ge=0, le=1e15)] | None
_Natural = Annotated[int, Field(ge=0, le=10**15), WHOLE]
_Count = _Natural | None
_FROM_TEXT = BeforeValidator(number_in)  # vLLM keeps its --metadata as text


class Benchmark(Foreign):
    """One run, under vLLM's names. None stands for a figure that the file does not hold."""

    model_id: Text | None = None
    backend: str | None = None

    request_rate: Annotated[_Amount, BeforeValidator(_unlimited_as_none)] = None  # None: unlimited
    # Why there is no rate: a data set's own times were replayed, or a printed table has no load.
    unknown_rate: Literal["trace", "unprinted"] | None = None
    burstiness: Annotated[_Amount, BeforeValidator(_even_as_number)] = None
    max_concurrency: Annotated[_Count, BeforeValidator(_unlimited_as_none)] = None
    num_prompts: Annotated[int, Field(ge=-1, le=10**15), WHOLE] | None = None  # -1: a whole set
    completed: _Count = None
    failed: _Count = None
    unfinished: _Count = None  # still running when the time was up
    total_input_tokens: _Count = None
    total_output_tokens: _Count = None
    input_tokens: _Amount = None  # for each request, in place of the totals
    output_tokens: _Amount = None
    # Where no requests are counted: those two are the longest, and this share of them the least.
    random_range_ratio: Annotated[_Amount, _FROM_TEXT] = None
    input_lens: list[_Natural] | None = None
    output_lens: list[_Natural] | None = None

    duration: _Amount = None  # seconds
    output_throughput: _Amount = None
    output_tput_per_gpu: _Amount = None
    mean_ttft_ms: _Amount = None
    mean_tpot_ms: _Amount = None
    median_tpot_ms: _Amount = None
    mean_e2el_ms: _Amount = None
    is_cut_short: bool = False  # a printed table without its last line

    spec_decode_acceptance_length: _Amount = None
    spec_decode_num_drafts: _Count = None  # rounds
    spec_decode_draft_tokens: _Count = None
    spec_decode_verified_tokens: _Count = None
    spec_decode_per_position_acceptance_rates: list[float] | None = None  # survivals

    drafter: str | None = None  # any name
    method: str | None = None  # the engine's name for its kind
    k: Annotated[_Count, _FROM_TEXT] = None
    gpus: Annotated[Count | None, _FROM_TEXT] = None
    kv_tokens: Annotated[Count | None, _FROM_TEXT] = None
    max_num_seqs: Annotated[
        Annotated[int, Field(ge=1, le=MAX_BATCH_REQUESTS), WHOLE] | None, _FROM_TEXT
    ] = None
    max_num_batched_tokens: Annotated[
        Annotated[int, Field(ge=0, le=MAX_STEP_TOKENS), WHOLE] | None, _FROM_TEXT
    ] = None
    fields: dict[str, Any] = {}  # all that the file says of the run, by dotted path

    @property
    def is_sglang(self) -> bool:
        return "sglang" in (self.backend or "").lower()

    def setting(self, key: str) -> Any:
        """In lower case, or as a number. None if it is off or not stated."""
        return _setting(self.fields, key)

    @property
    def trimmed_by(self) -> str | None:
        """The setting under which the engine chose which drafts to verify."""
        keys = (
            "speculative_dspark_sps_table_path",
            "speculative_config.enable_adaptive_verification",
            "enable_adaptive_verification",
        )
        return next(filter(self.setting, keys), None)


def read_benchmarks(paths: Sequence[Path], where: Sequence[str]) -> dict[str, Benchmark]:
    """The runs that meet every `COLUMN=A,B` of `where`, by their place."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("a file is named twice, so its runs would count twice. Name it once.")
    records = []
    for path in paths:
        first_bytes(path)  # refuses a pipe
        records += _records(path, "" if is_parquet(path) else read_text(path))
    for condition in where:
        records = _matching(records, condition)
    for record in records:
        if not _LOAD_COLUMNS & set(record.data):
            raise InputError(
                f"{record.place}: states no load. Add `max_concurrency` or `request_rate`; `inf` "
                "means no limit."
            )
    return _validated(records)


def parse_benchmarks(text: str, path: Path) -> dict[str, Benchmark]:
    """All the runs of a file that has been read, whether or not they state a load."""
    return _validated(_records(path, text))


def holds_benchmarks(text: str, path: Path) -> bool:
    is_table = re.search(r"spec_decode_\w+_(length|rates)|accept_length\"?[,;\t\n]", text[:65536])
    return bool(_is_json(text, path) or is_printed(text) or is_table)


def fixed_drafts(survival: Sequence[float], drafts_per_round: float) -> int | None:
    """The drafts of every round, or None if they varied. The rates reach as far as any might."""
    k = min(round(drafts_per_round), len(survival))
    is_whole = abs(drafts_per_round - k) <= MAX_TRIMMED_SHARE * k
    return k if k and is_whole and not any(survival[k:]) else None


def _is_json(text: str, path: Path) -> bool:
    return looks_like_json(text) or path.suffix.lower() in (".json", ".jsonl")


def _records(path: Path, text: str) -> list[Record]:
    if looks_like_json(text) and not has_printed_title(text):
        records = parse_records(text, path)
    elif is_printed(text):
        records = printed_records(text, path)
    elif text.strip() and _is_json(text, path):
        records = parse_records(text, path)
    else:
        tables = stream_table(path, _KEY_COLUMNS, TABLE_FILE)
        records = [record for table in tables for record in _table_records(table)]
    runs = [run for record in records for run in in_our_names(record)]
    return [Record(fields | _derived(fields), place) for fields, place in runs]


def _validated(records: Sequence[Record]) -> dict[str, Benchmark]:
    if len({place for _, place in records}) < len(records):  # several on one line
        records = [Record(data, f"{place}, run {n}") for n, (data, place) in enumerate(records, 1)]
    return {
        place: Record(data | {"fields": data}, place).validate(Benchmark) for data, place in records
    }


def _setting(fields: Fields, key: str) -> Any:
    value = fields.get(key)
    if isinstance(value, str) and (value := value.strip().lower()) not in _OFF:
        value = number_in(value)
    return None if value in _OFF else value


def _derived(fields: Fields) -> Fields:
    """`k`, which results rarely state, and a rate that is a word."""
    found: Fields = {}
    if (rate := fields.get("request_rate")) in ("trace", "unprinted"):
        found = {"request_rate": None, "unknown_rate": rate}
    rates = fields.get(RATES)
    rounds, drafts, tokens = (
        value if isinstance(value := _setting(fields, key), int | float) and 0 < value < 1e15 else 0
        for key in (
            "spec_decode_num_drafts",
            "spec_decode_draft_tokens",
            "speculative_num_draft_tokens",  # SGLang's, with the anchor
        )
    )
    is_tree = _setting(fields, "speculative_eagle_topk") not in (None, 1)
    if isinstance(rates, list) and rates and fields.get("k") in (None, len(rates), str(len(rates))):
        found["k"] = (rounds and fixed_drafts(rates, drafts / rounds)) or len(rates)
    elif fields.get("k") is None and rounds and drafts:
        found["k"] = math.ceil(drafts / rounds - MAX_TRIMMED_SHARE)
    elif fields.get("k") is None and tokens:
        found["k"] = None if is_tree or _setting(fields, "speculative_adaptive") else tokens - 1
    return found


def _table_records(table: Table) -> list[Record]:
    """The rows, with the types that JSON would have given their cells."""
    unit = "row" if table.header_line is None else "line"
    rows: list[Fields] = [
        dict.fromkeys(_LOAD_COLUMNS & set(table.cells.columns)) for _ in table.cells.index
    ]
    _refuse_thousands_points(table)
    for column in table.cells.columns:
        cells = table.cells[column].astype(object).fillna("").astype(str).tolist()
        values: list[Any] = cells
        if column in _LIST_COLUMNS:
            values = [_listed(cell, has_fractions=column == RATES) for cell in cells]
        elif column not in _TEXT_COLUMNS and _is_read(column):
            is_number = [bool(re.fullmatch(_NUMBER, cell[:400])) for cell in cells]
            found = iter(replace(table, cells=table.cells[is_number]).numbers(column).tolist())
            values = [
                next(found) if own else cell for cell, own in zip(cells, is_number, strict=True)
            ]
        for row, value in zip(rows, values, strict=True):
            if value not in ("", []):
                row[column] = value
    places = (f"{table.path}, {unit} {number}" for number in table.cells.index)
    return [
        Record(row, place) for row, place in zip(rows, places, strict=True) if not _is_rule(row)
    ]


def _refuse_thousands_points(table: Table) -> None:
    """`1.000` may be a thousand: in a count, and anywhere beside decimal commas."""
    read = {name for name in table.cells.columns if _is_read(name)} - _TEXT_COLUMNS - _LIST_COLUMNS
    texts = {name: table.cells[name].astype(str) for name in sorted(read) if table.is_csv}
    has_commas = any(own.str.fullmatch(r"[\d.]+,\d+").any() for own in texts.values())
    for name, cells in texts.items():
        if has_commas or _COUNT_COLUMNS.fullmatch(name):
            grouped = cells.str.fullmatch(_GROUPED if has_commas else _GROUPED_COUNT)
            rule = "without thousands separators (if the point is decimal, add or drop a zero)"
            table.require(~grouped.to_numpy(dtype=bool), name, rule)


def _is_rule(row: Fields) -> bool:
    """The line under the header of a table in Markdown."""
    return bool(row) and all(re.fullmatch(r":?-{2,}:?", str(cell)) for cell in row.values())


def _is_read(column: str) -> bool:
    return column in Benchmark.model_fields or column in OTHER_NAMES


def _listed(cell: str, has_fractions: bool) -> list[Any]:
    """`0.8 0.6`, `[0.8, 0.6]` or `0,8 0,6`."""
    has_decimal_commas = has_fractions and "." not in cell and "[" not in cell
    items = cell.strip("[] ").replace(",", "." if has_decimal_commas else " ").split()
    return list(map(number_in, items))


def _matching(records: list[Record], condition: str) -> list[Record]:
    column, equals, listed = (part.strip() for part in condition.partition("="))
    if not (equals and column):
        raise InputError(f"--where {condition}: write it as COLUMN=A,B, such as k=0,6.")
    columns = {"k", *(key for record in records for key in record.data)}
    if column not in columns and (column := column.lower().replace("-", "_")) not in columns:
        raise InputError(f"--where {condition}: no run has `{column}`. {suggest(column, columns)}")
    absent = {"k": 0, "request_rate": math.inf}.get(column, "")
    values = [_comparable(record.data.get(column), absent) for record in records]
    wanted = {text: _comparable(text.strip(), absent) for text in listed.split(",")}
    for text, value in wanted.items():
        if value not in values:
            known = {f"{v:g}" if isinstance(v, float) else str(v) for v in values}
            raise InputError(f"--where {condition}: no run has '{text}'. {suggest(text, known)}")
    return [r for r, value in zip(records, values, strict=True) if value in wanted.values()]


def _comparable(value: Any, absent: Any) -> Any:
    if isinstance(value, bool) or value in ("True", "False"):
        return str(value).lower()
    return absent if value in (None, "") else number_in(value)
