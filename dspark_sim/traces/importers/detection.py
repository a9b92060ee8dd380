"""Telling which format the files are in, and reading them as one trace."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dspark_sim.errors import InputError
from dspark_sim.files.disk import first_bytes, first_text, sha256, text_blocks
from dspark_sim.files.json import Record, looks_like_json, read_records
from dspark_sim.files.parquet import is_parquet
from dspark_sim.files.table import Table, cells_of_objects, read_table
from dspark_sim.limits import TABLE_FILE, WHOLE_FILE
from dspark_sim.schema import checked_unicode
from dspark_sim.traces.files import trace_from_table
from dspark_sim.traces.importers.engines import (
    is_response,
    is_step_dump,
    read_responses,
    read_step_dumps,
)
from dspark_sim.traces.importers.rounds import NO_REQUESTS, RUN_ROUNDS, agreed
from dspark_sim.traces.trace import Trace, join
from dspark_sim.traces.trimming import MARK_COLUMNS, looks_trimmed, read_marked_rounds

_OTHER_NAMES = {"request_id": "request", "rid": "request", "step": "round"}
_CONFIDENCE_LISTS = ("confidence", "confidences", "conf")
_MUST_AGREE: dict[str, Callable[[Trace], object]] = {
    "the layout": lambda trace: "dense" if trace.dense else "rounds",
    "the number of confidences": lambda trace: 0 if trace.confidence is None else trace.gamma,
    "the list of temperatures": lambda trace: trace.temperatures,
    "the kind of provenance": lambda trace: trace.provenance.kind,
    "the model": lambda trace: trace.provenance.model,
}
_LOOKS_TRIMMED = (
    "Its least confident drafts are never accepted, as if a scheduler had trimmed them. If so, "
    "they count as rejections here: import it again with a `verified` column."
)


def table_of_records(path: Path, records: Sequence[Record]) -> Table:
    rows = []
    for data, place in records:
        cells = {key.strip().lower(): value for key, value in data.items() if value is not None}
        for key in _CONFIDENCE_LISTS:
            if isinstance(cells.get(key), list):
                cells |= {f"conf_{k}": value for k, value in enumerate(cells.pop(key), start=1)}
        rows.append({key: str(value) for key, value in cells.items()})
        checked_unicode("".join([*rows[-1], *rows[-1].values()]), place)
    frame = cells_of_objects(path, dict(enumerate(rows, start=1))).fillna("").astype(str)
    return Table(path, frame if "accepted" in frame else frame.assign(accepted=""))


def read_tables(tables: Sequence[Table]) -> Trace:
    """Each table's requests are its own, whatever their labels."""
    parts = {str(table.path): _read(table) for table in tables}
    for what, value_of in _MUST_AGREE.items():
        agreed({name: value_of(part) for name, part in parts.items()}, what)
    return _joined(parts)


def _joined(parts: Mapping[str, Trace]) -> Trace:
    traces = list(parts.values())
    gamma = max(part.gamma for part in traces)
    stated = {name: part.gamma for name, part in parts.items() if part.gamma_is_stated}
    if stated:
        agreed(stated | {n: gamma for n, p in parts.items() if p.gamma == gamma}, "the block size")
    origins = [part.provenance for part in traces]
    merged = {
        "source": "; ".join(dict.fromkeys(origin.source for origin in origins if origin.source)),
        "caveats": list(dict.fromkeys(text for origin in origins for text in origin.caveats)),
        "details": {key: value for origin in origins for key, value in origin.details.items()},
    }
    return replace(
        join(traces),
        gamma=gamma,
        gamma_is_stated=bool(stated),
        provenance=origins[0].model_copy(update=merged),
        warnings=tuple(text for part in traces for text in part.warnings),
    )


def _read(table: Table) -> Trace:
    cells, caveats = table.cells, []
    for other, name in _OTHER_NAMES.items():
        if name not in cells:
            cells = cells.rename(columns={other: name})
    if "position" in cells and "request" not in cells:
        raise table.error(None, "has `position`, but no `request` column. Add it.")
    if "request" not in cells:
        domain = cells["domain"].astype(str) if "domain" in cells else pd.Series("", cells.index)
        run = domain.groupby(domain).cumcount() // RUN_ROUNDS
        cells = cells.assign(request=run.astype(str) + " " + domain, round=np.arange(len(cells)))
        caveats.append(NO_REQUESTS)
    if "position" not in cells and "round" not in cells:
        cells = cells.assign(round=np.arange(len(cells)))
    trace = trace_from_table(replace(table, cells=cells))
    is_marked = bool(set(MARK_COLUMNS) & set(cells))
    stated = trace.gamma if trace.gamma_is_stated else None
    if trace.dense and is_marked and (cut := read_marked_rounds(table, stated)[1]).any():
        cause = "is censored, and a dense trace needs every block's whole outcome."
        raise table.error(int(np.argmax(cut)), f"{cause} If rows are rounds, say `round`.")
    if not (trace.dense or is_marked) and looks_trimmed(trace):
        caveats.append(_LOOKS_TRIMMED)
    return trace.with_caveats(*caveats)


_SHARDS = "an STS shard"
_DUMP = "an SGLang step dump"
_RESPONSES = "vLLM's responses"
_ROWS = "plain rows"
_MAX_NAMES = 3


def import_trace(paths: Sequence[Path], read_shards: Callable[[Sequence[Path]], Trace]) -> Trace:
    """`read_shards` is passed in because it needs torch."""
    opened = {path: _open(path) for path in paths}
    _refuse_copies(paths)
    form = agreed({str(path): form for path, (form, _) in opened.items()}, "the format")
    contents = [content for _, content in opened.values()]
    records = [record for content in contents if isinstance(content, list) for record in content]
    if form == _SHARDS:
        trace = read_shards(paths)
    elif form == _ROWS:
        trace = read_tables([content for content in contents if isinstance(content, Table)])
    else:
        trace = read_step_dumps(records) if form == _DUMP else read_responses(records)

    names = ", ".join(path.name for path in paths[:_MAX_NAMES])
    names += f" and {len(paths) - _MAX_NAMES} more" if paths[_MAX_NAMES:] else ""
    source = f"{(trace.provenance.source or 'Plain rows').rstrip('.')}, imported from {names}."
    return replace(trace, provenance=trace.provenance.model_copy(update={"source": source}))


def _refuse_copies(paths: Sequence[Path]) -> None:
    seen: dict[str, Path] = {}
    for path in paths:
        if (digest := sha256(path)) in seen:
            raise InputError(f"{path}: has the same content as {seen[digest]}. Give it once.")
        seen[digest] = path


def _open(path: Path) -> tuple[str, Table | list[Record] | None]:
    start, suffix = first_bytes(path), path.suffix.lower()
    if suffix in (".pt", ".pth") or (start.startswith(b"PK") and b"data.pkl" in start):
        return _SHARDS, None
    is_json = False
    if not is_parquet(path):
        is_json = looks_like_json(first_text(path)) or suffix in (".json", ".jsonl")
        for _, text in text_blocks(path, WHOLE_FILE if is_json else TABLE_FILE):
            if "SpecDecoding metrics" in text or "vllm:spec_decode_num" in text:
                raise InputError(f"{path}: holds totals, not rounds. Give it to `trace synth`.")
    if not is_json:
        return _ROWS, read_table(path, key_columns=["accepted"])

    records = read_records(path)
    keys = {key.strip().lower() for record in records for key in record.data}
    if any(is_step_dump(record.data) for record in records):
        return _DUMP, records
    if keys & {"accepted", "accepted_at_least"}:
        return _ROWS, table_of_records(path, records)
    if any(is_response(record.data) for record in records):
        return _RESPONSES, records
    raise InputError(
        f"{path}: is not SGLang's /server_info, vLLM's responses, or rows with an `accepted` key. "
        "Give a benchmark's result to `trace synth`, and STS temperatures to `trace calibrate`."
    )
