"""Telling cost tables apart by their content, and making a profile of each."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dspark_sim.errors import InputError, suggest
from dspark_sim.files.disk import first_text, sha256
from dspark_sim.files.document import Document
from dspark_sim.files.json_records import looks_like_json, read_records
from dspark_sim.files.parquet import is_parquet
from dspark_sim.files.table import Table, read_table
from dspark_sim.limits import MOST_IMPORTED_SIZES
from dspark_sim.profiles.exchange.rounds import Round, rounds_fields
from dspark_sim.profiles.exchange.sglang import (
    DRAFTING_INCLUDED,
    AdditiveTable,
    Fields,
    SpsTable,
    already_charged,
    rounded,
)
from dspark_sim.profiles.profile import Profile

_TABLES: list[type[AdditiveTable | SpsTable]] = [AdditiveTable, SpsTable]


class Reading(NamedTuple):
    """How to read a table, where the file cannot say."""

    as_planner: bool = False  # SGLang's tables: look costs up as its scheduler does
    column: str | None = None  # CSV: the milliseconds
    includes_drafting: bool = False  # CSV


def import_profile(path: Path, reading: Reading, stated: Fields, origin: Fields) -> Profile:
    """`stated` holds keys of the profile, and `origin` keys of its provenance, that a user gave."""
    start = "" if is_parquet(path) else first_text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl") or looks_like_json(start)
    fields = _from_json(path, reading) if is_json else _from_csv(path, reading)
    curves = [fields["verify"], *fields.get("draft", {}).values()]
    if sum(len(curve["ms"]) for curve in curves) > MOST_IMPORTED_SIZES:
        raise InputError(f"{path}: is over the limit of {MOST_IMPORTED_SIZES:,} sizes. Keep fewer.")
    provenance = fields["provenance"]
    provenance["source"] += f", imported from {path.name}."
    provenance.setdefault("details", {})["sha256"] = sha256(path)
    fields = {"version": 1, **fields, **stated, "provenance": provenance | origin}
    return Document(fields, f"{path}, as a profile").validate(Profile)


def _from_json(path: Path, reading: Reading) -> Fields:
    if reading.column:
        raise InputError(f"--column: {path} is JSON, and has no columns. Leave the option out.")
    records = read_records(path)
    keys = records[0].data.keys()
    for kind in _TABLES:
        if keys & kind.model_fields.keys():
            if len(records) > 1:
                raise InputError(f"{records[1].place}: is a second table. Keep one in each file.")
            return records[0].validate(kind).profile_fields(reading.as_planner)
    if not keys & Round.model_fields.keys():
        raise InputError(
            f"{records[0].place}: is not a cost table: it has no `sample_batch_tokens`, "
            "`bias_seconds` or `steps_per_sec`. Give SGLang's table or its .rounds.jsonl. For "
            "benchmark results, use `profile fit`."
        )
    _refuse_as_planner(path, reading)
    return rounds_fields(path, records)


def _from_csv(path: Path, reading: Reading) -> Fields:
    _refuse_as_planner(path, reading)
    table = read_table(path, ["tokens"])
    column = _time_column(table, reading.column)
    tokens, ms = table.integers("tokens", most=10**9), table.numbers(column)
    grouped = table.cells["tokens"].astype(str).str.fullmatch(r"\d{1,3}\.000")  # 2 or 2,000?
    table.require(~grouped.to_numpy(dtype=bool), "tokens", "written without a point")
    table.require(tokens >= 1, "tokens", "at least 1")
    table.require(ms > 0, column, "above 0")
    medians = pd.Series(ms).groupby(tokens).median()
    repeats = f" (medians of {len(ms):,} rows)" if len(medians) < len(ms) else ""
    caveats = [DRAFTING_INCLUDED] if reading.includes_drafting else []
    if "requests" in table.cells:
        caveats.append("The table's `requests` column was not used: costs follow tokens alone.")
    fields: Fields = {
        "verify": {"tokens": medians.index.tolist(), "ms": rounded(medians)},
        "provenance": {"source": f"The column `{column}` by tokens{repeats}", "caveats": caveats},
    }
    if reading.includes_drafting:
        fields["draft"] = already_charged(int(tokens.max()))
    return fields


def _time_column(table: Table, wanted: str | None) -> str:
    names = [name for name in table.cells.columns if name != "tokens"]
    if wanted is not None:
        name = "_".join(wanted.lower().replace("-", " ").split())
        if name not in names:
            raise table.error(None, f"has no column `{wanted}`. {suggest(name, names)}")
        return name
    times = [name for name in names if name.split("_")[-1].strip("()[]") in ("ms", "milliseconds")]
    if len(times) != 1:
        raise table.error(
            None,
            f"has {len(times) or 'no'} columns of milliseconds among {', '.join(names)}. Name one "
            "`ms`, and no other, or choose it with --column.",
        )
    return str(times[0])


def _refuse_as_planner(path: Path, reading: Reading) -> None:
    if reading.as_planner:
        raise InputError(
            f"--as-planner: {path} is not a table that SGLang loads. Give the profiler's finished "
            "table, or leave the option out."
        )
