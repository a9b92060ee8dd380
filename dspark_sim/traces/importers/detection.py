"""Telling which format the files are in, and reading them as one trace."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from dspark_sim.errors import InputError
from dspark_sim.files.disk import first_bytes, first_text, sha256, text_blocks
from dspark_sim.files.json_records import Record, looks_like_json, read_records
from dspark_sim.files.parquet import is_parquet
from dspark_sim.files.table import Table, read_table
from dspark_sim.limits import TABLE_FILE, WHOLE_FILE
from dspark_sim.traces.importers.rounds import agreed
from dspark_sim.traces.importers.sglang import is_step_dump, read_step_dumps
from dspark_sim.traces.importers.tables import read_tables, table_of_records
from dspark_sim.traces.importers.vllm import is_response, read_responses
from dspark_sim.traces.trace import Trace

_SHARDS = "an STS shard"
_DUMP = "an SGLang step dump"
_RESPONSES = "vLLM's responses"
_ROWS = "plain rows"
_MOST_NAMES = 3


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

    names = ", ".join(path.name for path in paths[:_MOST_NAMES])
    names += f" and {len(paths) - _MOST_NAMES} more" if paths[_MOST_NAMES:] else ""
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
