"""Reading and writing traces as Parquet or CSV."""

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pydantic import Field, model_validator

from dspark_sim.errors import InputError
from dspark_sim.files.document import Document
from dspark_sim.files.json import check_characters, parse_json
from dspark_sim.files.table import Table, csv_bytes, read_table
from dspark_sim.files.writing import write_bytes
from dspark_sim.limits import MAX_DOMAIN_CHARACTERS, MAX_DOMAINS, MAX_GAMMA
from dspark_sim.provenance import Provenance
from dspark_sim.schema import Section, invalid
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace
from dspark_sim.traces.trimming import AT_LEAST, MARK_COLUMNS, check_censoring, read_marked_rounds

RECIPE_SUFFIXES = (".yaml", ".yml")

_METADATA_KEY = b"dspark_sim"


class _Metadata(Section):
    version: Literal[1, 2] = 1  # 2 has censored rounds
    gamma: Annotated[int, Field(ge=1, le=MAX_GAMMA)] | None = None
    provenance: Provenance = Provenance()
    temperatures: list[Annotated[float, Field(gt=0)]] | None = None
    offsets: list[Annotated[float, Field(ge=-1e6, le=1e6)]] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.offsets and len(self.offsets) != len(self.temperatures or ()):
            raise invalid("needs as many `temperatures`. Write the trace again.", "offsets")
        return self


def read_trace(path: Path) -> Trace:
    if path.suffix.lower() in RECIPE_SUFFIXES:
        from dspark_sim.traces.synthesis import generate, read_recipe  # SciPy is slow to load

        return generate(read_recipe(path), str(path))
    trace = trace_from_table(read_table(path, key_columns=["request", "accepted"]))
    return replace(trace, warnings=(*trace.warnings, *check_censoring(trace, path.name)))


def trace_from_table(table: Table) -> Trace:
    metadata = _read_metadata(table)
    index_column = _index_column(table)
    confidence_columns = _confidence_columns(table, metadata)
    stated_gamma = len(confidence_columns) or metadata.gamma
    marks = [name for name in MARK_COLUMNS if name in table.cells and index_column == "round"]
    if marks:
        accepted, censored, stated_gamma = read_marked_rounds(table, stated_gamma)
    else:
        accepted = table.integers("accepted", most=stated_gamma or MAX_GAMMA)
    order, bounds = _order_rows(table, index_column)

    known = {"request", "accepted", "domain", index_column, *confidence_columns, *marks}
    ignored = ", ".join(name for name in table.cells.columns if name not in known)
    trace = Trace(
        accepted=accepted[order].astype(np.int8),
        confidence=_confidences(table, confidence_columns)[order] if confidence_columns else None,
        bounds=bounds,
        domains=_domains(table, order, bounds),
        gamma=stated_gamma or max(1, int(accepted.max())),
        dense=index_column == "position",
        provenance=metadata.provenance,
        temperatures=tuple(metadata.temperatures) if metadata.temperatures else None,
        gamma_is_stated=stated_gamma is not None,
        warnings=(f"{table.path.name}: ignoring the columns {ignored}.",) if ignored else (),
        censored=censored[order] if marks and censored.any() else None,
        offsets=tuple(metadata.offsets) if metadata.offsets else None,
    )
    if (trace.replayable_ends == bounds[:-1]).all():
        raise table.error(
            None,
            f"no request has more than {trace.gamma} positions, and the last {trace.gamma} of each "
            "are cut short by its end. Record longer responses, or, if the rows are rounds, "
            "rename `position` to `round`.",
        )
    return trace


def check_trace_suffix(path: Path) -> None:
    if path.suffix.lower() not in (".parquet", ".csv"):
        raise InputError(f"{path}: a trace is written as .parquet or .csv. End the name with one.")


def write_trace(trace: Trace, path: Path) -> None:
    """CSV holds the rows alone; Parquet also holds provenance and calibration."""
    check_trace_suffix(path)
    rows = np.arange(len(trace.accepted))
    response = trace.response_of(rows)
    columns: dict[str, Any] = {
        "request": response.astype(np.int32),
        "position" if trace.dense else "round": (rows - trace.bounds[response]).astype(np.int32),
        "domain": np.array(trace.domains, dtype=object)[response],
        "accepted": trace.accepted,
    }
    if trace.censored is not None:
        # `accepted` is left empty, so that nothing which ignores the bound can misread the row.
        columns["accepted"] = pd.arrays.IntegerArray(trace.accepted, trace.censored)
        columns[AT_LEAST] = pd.arrays.IntegerArray(trace.accepted, ~trace.censored)
    if trace.confidence is not None:
        columns |= {f"conf_{k + 1}": trace.confidence[:, k] for k in range(trace.gamma)}
    if path.suffix.lower() == ".csv":
        write_bytes(path, csv_bytes(pd.DataFrame(columns)))
        return
    metadata = _Metadata(
        version=1 if trace.censored is None else 2,
        gamma=trace.gamma if trace.gamma_is_stated else None,
        provenance=trace.provenance,
        temperatures=list(trace.temperatures) if trace.temperatures else None,
        offsets=list(trace.offsets) if trace.offsets else None,
    )
    unknown_to_earlier_releases = None if trace.offsets else {"offsets"}
    text = metadata.model_dump_json(exclude=unknown_to_earlier_releases)
    arrow = pa.table(columns, metadata={_METADATA_KEY: text})
    buffer = io.BytesIO()
    pq.write_table(arrow, buffer, compression="zstd", use_dictionary=["domain"])
    write_bytes(path, buffer.getvalue())


def _read_metadata(table: Table) -> _Metadata:
    if _METADATA_KEY not in table.metadata:
        return _Metadata()
    origin = f"{table.path}, metadata"
    text = table.metadata[_METADATA_KEY].decode(errors="surrogateescape")
    data = parse_json(text, origin, "Write the trace again.")
    check_characters(data, origin)
    document = Document(data, origin)
    document.check_version(newest=2)
    return document.validate(_Metadata)


def _index_column(table: Table) -> str:
    present = [name for name in ("position", "round") if name in table.cells]
    if len(present) != 1:
        raise table.error(
            None,
            "needs exactly one of the columns `position` (a row for every output token) and "
            "`round` (a row for every verify step).",
        )
    return present[0]


def _confidence_columns(table: Table, metadata: _Metadata) -> list[str]:
    present = {name for name in table.cells.columns if re.fullmatch(r"conf_\d+", name)}
    wanted = [f"conf_{k}" for k in range(1, len(present) + 1)]
    if missing := [name for name in wanted if name not in present]:
        raise table.error(None, f"has no `{missing[0]}`. Number the confidences from 1, gap-free.")
    if len(wanted) > MAX_GAMMA:
        raise table.error(None, f"has {len(wanted)} confidences per row. Keep {MAX_GAMMA} at most.")
    for stated in (metadata.gamma, len(metadata.temperatures or ())):
        if wanted and stated and stated != len(wanted):
            raise table.error(
                None,
                f"has {len(wanted)} confidence columns, but its metadata describes {stated}. "
                "Write the trace again.",
            )
    return wanted


def _confidences(table: Table, columns: list[str]) -> NDArray[np.float32]:
    values = [table.numbers(name) for name in columns]
    for name, column in zip(columns, values, strict=True):
        table.require((column >= 0) & (column <= 1), name, "a probability from 0 to 1")
    return np.stack(values, axis=1).astype(np.float32)


def _order_rows(table: Table, index_column: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The order that groups rows by request, and where each group starts."""
    request, _ = pd.factorize(table.labels("request"))
    index = table.integers(index_column, most=10**12)
    order = np.lexsort((index, request))
    continues = np.diff(request[order]) == 0
    gap = np.diff(index[order])
    broken = continues & ((gap != 1) if index_column == "position" else (gap == 0))
    if broken.any():
        before, row = order[np.argmax(broken) :][:2]
        rule = "for every output token" if index_column == "position" else "for each round"
        raise table.error(
            int(row),
            f"request '{table.cells['request'].iloc[row]}' goes from {index_column} "
            f"{index[before]} to {index[row]}. Give it exactly one row {rule}.",
        )
    return order, np.concatenate([[0], np.flatnonzero(~continues) + 1, [len(order)]])


def _domains(table: Table, order: NDArray[np.int64], bounds: NDArray[np.int64]) -> tuple[str, ...]:
    if "domain" not in table.cells:
        return (DEFAULT_DOMAIN,) * (len(bounds) - 1)
    is_short = table.cells["domain"].astype(str).fillna("").str.len() <= MAX_DOMAIN_CHARACTERS
    rule = f"within the limit of {MAX_DOMAIN_CHARACTERS} characters"
    table.require(is_short.to_numpy(), "domain", rule)
    by_row = table.labels("domain")[order]
    by_response = by_row[bounds[:-1]]
    if (differs := by_row != np.repeat(by_response, np.diff(bounds))).any():
        at = int(np.argmax(differs))
        cause = f"`domain` changes from {by_row[at - 1]!r} to {by_row[at]!r} within a request."
        raise table.error(int(order[at]), f"{cause} Give all its rows the same one.")
    if len(set(by_response)) > MAX_DOMAINS:
        raise table.error(None, f"is over the limit of {MAX_DOMAINS:,} domains. Merge some.")
    return tuple(by_response)
