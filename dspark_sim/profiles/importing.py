"""Profiles from SGLang's cost tables, its profiler's rounds, or a CSV of step times."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from dspark_sim.errors import InputError, suggest
from dspark_sim.files.disk import first_text, sha256
from dspark_sim.files.document import Document
from dspark_sim.files.json import Foreign, Record, looks_like_json, read_records
from dspark_sim.files.parquet import is_parquet
from dspark_sim.files.table import Table, read_table
from dspark_sim.limits import MAX_IMPORTED_BATCH_SIZES, MAX_IMPORTED_SIZES
from dspark_sim.profiles.monotone import Axis, Errors, fit_monotone
from dspark_sim.profiles.profile import Profile
from dspark_sim.profiles.sglang_tables import (
    DRAFTING_INCLUDED,
    MS_PER_S,
    AdditiveTable,
    Fields,
    SpsTable,
    StepsPerSecond,
    already_charged,
    rounded,
)
from dspark_sim.schema import Count, invalid

_NOISE = 0.02  # a fall in time that is smaller than this is not worth a caveat
_TABLES: list[type[AdditiveTable | SpsTable]] = [AdditiveTable, SpsTable]


class Round(Foreign):
    batch_size_per_rank: Count
    batch_tokens: Count
    steps_per_sec: StepsPerSecond

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.batch_tokens < self.batch_size_per_rank:
            cause = "is below `batch_size_per_rank`, but each request has an anchor. Correct it."
            raise invalid(cause, "batch_tokens")
        return self


def _from_rounds(path: Path, records: Sequence[Record]) -> Fields:
    """Repeats count by their median. Costs are split by tokens and requests if each varied."""
    rounds = [record.validate(Round) for record in records]
    timed = pd.DataFrame(
        [(r.batch_size_per_rank, r.batch_tokens, MS_PER_S / r.steps_per_sec) for r in rounds],
        columns=["requests", "tokens", "ms"],
    )
    cells = timed.groupby(["requests", "tokens"], as_index=False).median()
    is_grid = cells["requests"].duplicated().any()
    too_many = cells["requests"].nunique() > MAX_IMPORTED_BATCH_SIZES
    if is_grid and (too_many or len(cells) > MAX_IMPORTED_SIZES):
        raise InputError(
            f"{path}: is over the limit of {MAX_IMPORTED_BATCH_SIZES} "
            f"batch sizes or {MAX_IMPORTED_SIZES:,} shapes. Keep fewer."
        )
    fields = _additive(path, cells) if is_grid else _by_tokens(timed)
    fields["provenance"]["source"] = f"{len(rounds):,} rounds of SGLang's profiler"
    return fields


def _by_tokens(timed: pd.DataFrame) -> Fields:
    ms = timed.groupby("tokens")["ms"].median()
    rates = (MS_PER_S / ms).tolist()
    table = SpsTable(sample_batch_tokens=ms.index.tolist(), sample_steps_per_sec=rates)
    fields = table.profile_fields()
    fields["provenance"]["kind"] = "measured"
    return fields


def _additive(path: Path, cells: pd.DataFrame) -> Fields:
    """SGLang's own fit rounds tokens to multiples of 64, which hides what small batches cost."""
    requests, tokens, ms = (cells[column].to_numpy() for column in cells)
    request_knots, token_knots = np.unique(requests).tolist(), _doublings(tokens.tolist())
    (theta, alpha), _ = fit_monotone(ms, [Axis(token_knots, tokens), Axis(request_knots, requests)])
    fitted = np.interp(tokens, token_knots, theta) + np.interp(requests, request_knots, alpha)
    bias = float(fitted.min())
    table = {
        "bias_seconds": bias / MS_PER_S,
        "bs_probes": request_knots,
        "alpha_seconds": (alpha / MS_PER_S).tolist(),
        "m_probes": token_knots,
        "theta_seconds": ((np.maximum(theta, bias / 1000) - bias) / MS_PER_S).tolist(),
    }
    fields = Record(table, f"{path}, as a table").validate(AdditiveTable).profile_fields()

    errors, provenance = Errors.between(fitted, ms), fields["provenance"]
    provenance |= {"kind": "measured", "details": {"fit_error": errors._asdict()}}
    provenance["caveats"].append(
        f"Monotone curves by tokens and by requests were fitted to the {len(ms):,} timed shapes, "
        f"and miss them by a median {errors.median:.1%} and at most {errors.worst:.1%}."
    )
    falls = (np.diff(requests) == 0) & (ms[1:] < (1 - _NOISE) * ms[:-1])
    if places := [f"{tokens[at]} to {tokens[at + 1]}" for at in np.flatnonzero(falls)]:
        provenance["caveats"].append(
            f"The rounds get cheaper with more tokens ({', '.join(places[:5])}), and the fitted "
            "curve does not follow them. Profile again with more repeats."
        )
    return fields


def _doublings(tokens: list[int]) -> list[int]:
    """Timed sizes, each at least twice the last: closer knots would follow the noise."""
    first, *middle, last = sorted(set(tokens))
    knots = [first]
    for size in middle:
        if size >= 2 * knots[-1] and 1.25 * size <= last:
            knots.append(size)
    return [*knots, last]


class ImportOptions(NamedTuple):
    """How to read a table, where the file cannot say."""

    as_planner: bool = False  # SGLang's tables: look costs up as its scheduler does
    column: str | None = None  # CSV: the milliseconds
    includes_drafting: bool = False  # CSV


def import_profile(path: Path, options: ImportOptions, stated: Fields, origin: Fields) -> Profile:
    """`stated` holds keys of the profile, and `origin` keys of its provenance, that a user gave."""
    start = "" if is_parquet(path) else first_text(path)
    is_json = path.suffix.lower() in (".json", ".jsonl") or looks_like_json(start)
    fields = _from_json(path, options) if is_json else _from_csv(path, options)
    curves = [fields["verify"], *fields.get("draft", {}).values()]
    if sum(len(curve["ms"]) for curve in curves) > MAX_IMPORTED_SIZES:
        raise InputError(f"{path}: is over the limit of {MAX_IMPORTED_SIZES:,} sizes. Keep fewer.")
    provenance = fields["provenance"]
    provenance["source"] += f", imported from {path.name}."
    provenance.setdefault("details", {})["sha256"] = sha256(path)
    fields = {"version": 1, **fields, **stated, "provenance": provenance | origin}
    return Document(fields, f"{path}, as a profile").validate(Profile)


def _from_json(path: Path, options: ImportOptions) -> Fields:
    if options.column:
        raise InputError(f"--column: {path} is JSON, and has no columns. Leave the option out.")
    records = read_records(path)
    keys = records[0].data.keys()
    for kind in _TABLES:
        if keys & kind.model_fields.keys():
            if len(records) > 1:
                raise InputError(f"{records[1].place}: is a second table. Keep one in each file.")
            return records[0].validate(kind).profile_fields(options.as_planner)
    if not keys & Round.model_fields.keys():
        raise InputError(
            f"{records[0].place}: is not a cost table: it has no `sample_batch_tokens`, "
            "`bias_seconds` or `steps_per_sec`. Give SGLang's table or its .rounds.jsonl. For "
            "benchmark results, use `profile fit`."
        )
    _refuse_as_planner(path, options)
    return _from_rounds(path, records)


def _from_csv(path: Path, options: ImportOptions) -> Fields:
    _refuse_as_planner(path, options)
    table = read_table(path, ["tokens"])
    column = _time_column(table, options.column)
    tokens, ms = table.integers("tokens", most=10**9), table.numbers(column)
    grouped = table.cells["tokens"].astype(str).str.fullmatch(r"\d{1,3}\.000")  # 2 or 2,000?
    table.require(~grouped.to_numpy(dtype=bool), "tokens", "written without a point")
    table.require(tokens >= 1, "tokens", "at least 1")
    table.require(ms > 0, column, "above 0")
    medians = pd.Series(ms).groupby(tokens).median()
    repeats = f" (medians of {len(ms):,} rows)" if len(medians) < len(ms) else ""
    caveats = [DRAFTING_INCLUDED] if options.includes_drafting else []
    if "requests" in table.cells:
        caveats.append("The table's `requests` column was not used: costs follow tokens alone.")
    fields: Fields = {
        "verify": {"tokens": medians.index.tolist(), "ms": rounded(medians)},
        "provenance": {"source": f"The column `{column}` by tokens{repeats}", "caveats": caveats},
    }
    if options.includes_drafting:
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


def _refuse_as_planner(path: Path, options: ImportOptions) -> None:
    if options.as_planner:
        raise InputError(
            f"--as-planner: {path} is not a table that SGLang loads. Give the profiler's finished "
            "table, or leave the option out."
        )
