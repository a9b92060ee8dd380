"""Benchmark results as their tools wrote them: JSON from vLLM or SGLang, or a table of runs."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AliasChoices, BeforeValidator, Field

from dspark_sim.errors import InputError, suggest
from dspark_sim.files.disk import first_text
from dspark_sim.files.json import Foreign, Record, looks_like_json, read_records
from dspark_sim.files.parquet import is_parquet
from dspark_sim.files.table import read_table
from dspark_sim.schema import WHOLE, Count, Text

_TEXT_COLUMNS = {"model_id", "drafter", "backend", "ramp_up_strategy"}
_LOAD_COLUMNS = {"max_concurrency", "request_rate"}
_RATES = "spec_decode_per_position_acceptance_rates"


def _unlimited_as_none(value: Any) -> Any:
    return None if value in ("inf", "Infinity", math.inf) else value


_Amount = Annotated[float, Field(ge=0, le=1e15)] | None
_Natural = Annotated[int, Field(ge=0, le=10**15), WHOLE]
_Count = _Natural | None


class ServerInfo(Foreign):
    """SGLang's settings, where its benchmark could read them."""

    model_path: Text | None = None
    speculative_num_draft_tokens: _Count = None  # the anchor included
    max_total_num_tokens: Count | None = None
    max_running_requests: Count | None = None
    chunked_prefill_size: int | None = None
    speculative_eagle_topk: int | None = None
    speculative_adaptive: bool | None = None
    speculative_dspark_sps_table_path: str | None = None
    dp_size: int | None = None

    @property
    def drafts(self) -> int | None:
        """In each round, if that is one chain of a fixed length."""
        is_chain = (self.speculative_eagle_topk or 1) <= 1 and not self.speculative_adaptive
        tokens = self.speculative_num_draft_tokens
        return tokens - 1 if tokens and is_chain else None


class BenchRun(Foreign):
    """One run, under vLLM's names. None stands for a figure that the file does not hold."""

    model_id: Text | None = None
    request_rate: Annotated[_Amount, BeforeValidator(_unlimited_as_none)] = None  # None: unlimited
    max_concurrency: _Count = None
    num_prompts: _Count = None
    completed: _Count = None
    failed: _Count = None
    duration: _Amount = None  # seconds
    total_input_tokens: _Count = None
    total_output_tokens: _Count = None
    output_throughput: _Amount = None
    mean_ttft_ms: _Amount = None
    mean_tpot_ms: _Amount = None
    median_tpot_ms: _Amount = None
    spec_decode_acceptance_length: _Amount = Field(
        None, validation_alias=AliasChoices("spec_decode_acceptance_length", "accept_length")
    )
    spec_decode_num_drafts: _Count = None  # rounds
    spec_decode_draft_tokens: _Count = None
    spec_decode_verified_tokens: _Count = None
    spec_decode_per_position_acceptance_rates: list[float] | None = None  # survivals
    server_info: ServerInfo | None = None


class Benchmark(BenchRun):
    """A run with the further keys that fitting a profile reads."""

    backend: str | None = None
    burstiness: float | None = None
    ramp_up_strategy: str | None = None
    input_lens: list[_Natural] | None = None
    output_lens: list[_Natural] | None = None
    # The rest are for tables, or for vLLM's --metadata.
    drafter: str | None = None
    k: _Count = None
    kv_tokens: Count | None = None

    @property
    def is_sglang(self) -> bool:
        return (self.backend or "").strip().lower().startswith("sglang")


def read_benchmarks(paths: Sequence[Path], where: Sequence[str]) -> dict[str, Benchmark]:
    """The runs that meet every `COLUMN=A,B` of `where`, by their place."""
    if len({path.resolve() for path in paths}) < len(paths):
        raise InputError("a file is named twice, so its runs would count twice. Name it once.")
    records = [record for path in paths for record in _records(path)]
    for condition in where:
        records = _matching(records, condition)
    for record in records:
        if not _LOAD_COLUMNS & set(record.data):
            raise InputError(
                f"{record.place}: states no load. Add `max_concurrency` or `request_rate`; `inf` "
                "means no limit."
            )
    return {record.place: record.validate(Benchmark) for record in records}


def _records(path: Path) -> list[Record]:
    if not is_parquet(path) and looks_like_json(first_text(path)):
        records = read_records(path)
    else:
        records = _table_records(path)
    return [Record(_with_numeric_metadata(data), place) for data, place in records]


def _table_records(path: Path) -> list[Record]:
    """The rows, with the types that JSON would have given their cells."""
    table = read_table(path, key_columns=["completed", "total_output_tokens"])
    unit = "row" if table.header_line is None else "line"
    rows: list[dict[str, Any]] = [
        dict.fromkeys(_LOAD_COLUMNS & set(table.cells.columns)) for _ in table.cells.index
    ]
    for column in table.cells.columns:
        cells = table.cells[column].astype(object).fillna("").astype(str).tolist()
        values: list[Any] = cells
        if column == _RATES:
            values = [
                [_number(rate.replace(",", ".")) for rate in _split_rates(cell)] for cell in cells
            ]
        elif column in {*Benchmark.model_fields, "accept_length"} - _TEXT_COLUMNS:
            filled = [cell.lower() not in ("", "inf", "infinity") for cell in cells]
            found = iter(replace(table, cells=table.cells[filled]).numbers(column).tolist())
            values = [next(found) if is_filled else "" for is_filled in filled]
        for row, value in zip(rows, values, strict=True):
            if value not in ("", []):
                row[column] = value
    places = (f"{path}, {unit} {number}" for number in table.cells.index)
    return list(map(Record, rows, places))


def _with_numeric_metadata(data: dict[str, Any]) -> dict[str, Any]:
    """vLLM keeps metadata as text, and does not state k."""
    numbers = {key: _number(data[key]) for key in ("k", "kv_tokens") if key in data}
    if isinstance(rates := data.get(_RATES), list):
        numbers.setdefault("k", len(rates))
    return data | numbers


def _split_rates(cell: str) -> list[str]:
    """`0.8 0.6`, `[0.8, 0.6]` or `0,8 0,6`."""
    cell = cell.strip("[] ")
    return (cell.replace(",", " ") if "." in cell else cell).split()


def _number(value: Any) -> Any:
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _matching(records: list[Record], condition: str) -> list[Record]:
    column, equals, listed = (part.strip() for part in condition.partition("="))
    if not (equals and column):
        raise InputError(f"--where {condition}: write it as COLUMN=A,B, such as k=0,6.")
    columns = {"k", *(key for record in records for key in record.data)}
    if column not in columns and (column := column.lower()) not in columns:
        raise InputError(f"--where {condition}: no run has `{column}`. {suggest(column, columns)}")
    absent = {"k": 0, "request_rate": math.inf}.get(column, "")
    values = [_number(record.data.get(column) or absent) for record in records]
    wanted = {text: _number(text.strip()) for text in listed.split(",")}
    for text, value in wanted.items():
        if value not in values:
            known = {f"{v:g}" if isinstance(v, float) else str(v) for v in values}
            raise InputError(f"--where {condition}: no run has '{text}'. {suggest(text, known)}")
    return [r for r, value in zip(records, values, strict=True) if value in wanted.values()]
