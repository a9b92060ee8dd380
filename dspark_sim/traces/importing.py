"""Traces from what engines dump: SGLang's step dumps, vLLM's responses and plain rows.

`import_trace` detects the format. SGLang's STS shards need torch, so `measure.shards` reads them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import numpy as np
import pandas as pd
from pydantic import Field, JsonValue

from dspark_sim.errors import InputError
from dspark_sim.files.disk import first_bytes, first_text, sha256, text_blocks
from dspark_sim.files.json import Foreign, Record, looks_like_json, read_records
from dspark_sim.files.parquet import is_parquet
from dspark_sim.files.table import Table, cells_of_objects, read_table
from dspark_sim.limits import MAX_GAMMA, TABLE_FILE, WHOLE_FILE
from dspark_sim.provenance import Provenance
from dspark_sim.schema import Text, checked_unicode
from dspark_sim.traces.calibration import UNKNOWN_STS
from dspark_sim.traces.files import trace_from_table
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace, join
from dspark_sim.traces.trimming import MARK_COLUMNS, looks_trimmed, read_marked_rounds

Value = TypeVar("Value")

# Replay starts at a response's first row, so one long response would give every request one text.
RUN_ROUNDS = 32
NO_REQUEST_IDS = (
    f"Its rounds came without request ids, and are cut into runs of {RUN_ROUNDS}. Difficulty may "
    "vary less between requests than it really does."
)

_DUMP_KEY = "dspark_info_record"
_HOW_TO_DUMP = (
    "Start the server with SGLANG_DSPARK_DEBUG_DUMP=core,reqs, send requests, and save it again."
)

_Mode = Literal["static", "cap-accept", "compact"]
_Drafts = Annotated[int, Field(ge=0)]
_Counts = list[Annotated[int, Field(ge=0, le=MAX_GAMMA)]]

_OTHER_NAMES = {"request_id": "request", "rid": "request", "step": "round"}
_CONFIDENCE_LISTS = ("confidence", "confidences", "conf")
_MUST_AGREE: dict[str, Callable[[Trace], object]] = {
    "the layout": lambda trace: "dense" if trace.dense else "rounds",
    "the number of confidences": lambda trace: 0 if trace.confidence is None else trace.gamma,
    "the list of temperatures": lambda trace: trace.temperatures,
    "the list of offsets": lambda trace: trace.offsets,
    "the kind of provenance": lambda trace: trace.provenance.kind,
    "the model": lambda trace: trace.provenance.model,
}
_LOOKS_TRIMMED = (
    "Its least confident drafts are never accepted, as if a scheduler had trimmed them. If so, "
    "they count as rejections here: import it again with a `verified` column."
)

# The formats, as messages name them.
_SHARDS = "an STS shard"
_DUMP = "an SGLang step dump"
_RESPONSES = "vLLM's responses"
_ROWS = "plain rows"

_MAX_NAMES = 3  # of files, in a trace's provenance


class Round(NamedTuple):
    accepted: int
    verified: int  # drafts whose outcome the engine would have seen
    confidence: Sequence[float] | None = None


def _trace_of_rounds(
    responses: Iterable[Sequence[Round]], gamma: int, provenance: Provenance, warnings: list[str]
) -> Trace:
    """All rounds have confidences, or none has."""
    filled = [response for response in responses if response]
    accepted, verified, confidence = zip(*(r for rounds in filled for r in rounds), strict=True)
    censored = np.equal(accepted, verified) & np.less(verified, gamma)
    return Trace(
        accepted=np.array(accepted, dtype=np.int8),
        confidence=None if confidence[0] is None else np.array(confidence, dtype=np.float32),
        bounds=np.cumsum([0, *map(len, filled)]),
        domains=(DEFAULT_DOMAIN,) * len(filled),
        gamma=gamma,
        dense=False,
        provenance=provenance,
        warnings=tuple(warnings),
        censored=censored if censored.any() else None,
    )


def common_value(values: Mapping[str, Value], what: str) -> Value:
    """The value that all the places have in common."""
    first, expected = next(iter(values.items()))
    for place, value in values.items():
        if value != expected:
            raise InputError(
                f"{place}: {what} is {value}, but is {expected} in {first}. One trace holds one "
                "configuration: import them separately."
            )
    return expected


class _Request(Foreign):
    rid: str | int
    prefix_len: int | None = None
    verify_len: Annotated[int, Field(ge=1)] | None = None  # the anchor included
    correct_drafts: _Drafts
    cap_trim: _Drafts | None = None
    confidence: list[Annotated[float, Field(ge=0, le=1)]] | None = None


class _Step(Foreign):
    forward_ct: int | None = None
    mode: _Mode | None = None
    reqs: list[_Request] | None = None


class _Dump(Foreign):
    mode: _Mode | None = None
    gamma: Annotated[int, Field(ge=1, le=MAX_GAMMA)]
    simulate_acc_len: float | None = None
    records: list[dict[str, Any]]  # validated one at a time, which keeps few in memory


class _Server(Foreign):
    model_path: Text | None = None
    speculative_dspark_confidence_sts_path: Text | None = None
    internal_states: list[dict[str, Any]] = []


def _is_step_dump(data: dict[str, Any]) -> bool:
    return "internal_states" in data or _DUMP_KEY in data or {"records", "gamma"} <= data.keys()


def _read_step_dumps(records: Sequence[Record]) -> Trace:
    """Reading a server's records does not clear them, so snapshots may overlap."""
    servers = {record.place: record.validate(_Server) for record in records}
    dumps = dict(pair for record in records for pair in _dumps(record, servers[record.place]))
    gamma = common_value({place: dump.gamma for place, dump in dumps.items()}, "`gamma`")
    by_request: dict[str | int, dict[tuple[int, int], Round]] = defaultdict(dict)
    repeated = 0
    for place, dump in dumps.items():
        for index, data in enumerate(dump.records):
            at = f"{place}, records[{index}]"
            step = Record(data, at).validate(_Step)
            for request in step.reqs or ():
                when = index if step.forward_ct is None else step.forward_ct
                key = (when, request.prefix_len or 0)
                repeated += key in by_request[request.rid]
                by_request[request.rid][key] = _dumped_round(
                    request, step.mode or dump.mode, gamma, at
                )
    if not by_request:
        raise InputError(f"{records[0].place}: the dump holds no request's rounds. {_HOW_TO_DUMP}")

    responses = [[rounds[key] for key in sorted(rounds)] for rounds in by_request.values()]
    warnings = [f"{repeated:,} rounds were in several snapshots, and count once."] * (repeated > 0)
    has_confidence = [r.confidence is not None for rounds in responses for r in rounds]
    if any(has_confidence) and (without := has_confidence.count(False)):
        responses = [[r for r in rounds if r.confidence is not None] for rounds in responses]
        warnings.append(f"{without:,} rounds lack the others' confidences, and are left out.")
    return _trace_of_rounds(responses, gamma, _dump_provenance(servers), warnings)


def _dumps(record: Record, server: _Server) -> Iterator[tuple[str, _Dump]]:
    ranks = {f"{record.place}, rank {n}": state for n, state in enumerate(server.internal_states)}
    for place, state in (ranks or {record.place: record.data}).items():
        data = state if "records" in state else state.get(_DUMP_KEY)
        if not data:
            raise InputError(f"{place}: has no `{_DUMP_KEY}`. {_HOW_TO_DUMP}")
        dump = Record(data, place).validate(_Dump)
        if (dump.simulate_acc_len or 0) > 0:
            raise InputError(
                f"{place}: the server faked its acceptance (`simulate_acc_len` is "
                f"{dump.simulate_acc_len:g}). Collect again without SGLANG_SIMULATE_ACC_LEN."
            )
        yield place, dump


def _dumped_round(request: _Request, mode: _Mode | None, gamma: int, place: str) -> Round:
    def error(cause: str) -> InputError:
        return InputError(f"{place}, request {request.rid!r}: {cause}. Save the dump again.")

    if request.verify_len is None and mode != "static":
        raise error("has no `verify_len`, so a trimmed round cannot be told from a rejection")
    accepted, verified = request.correct_drafts, (request.verify_len or gamma + 1) - 1
    if not accepted <= verified <= gamma:
        raise error(f"{accepted} drafts are correct of {verified} verified, in blocks of {gamma}")
    # In cap-accept the target computes the whole block, and `cap_trim` tells what the cap hid.
    if mode == "cap-accept" and request.cap_trim is not None:
        accepted, verified = accepted + request.cap_trim, gamma
        if accepted > gamma:
            raise error(f"`correct_drafts` + `cap_trim` is {accepted}, in blocks of {gamma}")
    if request.confidence and len(request.confidence) != gamma:
        raise error(f"has {len(request.confidence)} confidences, in blocks of {gamma}")
    return Round(accepted, verified, request.confidence or None)


def _dump_provenance(servers: dict[str, _Server]) -> Provenance:
    models = {place: server.model_path for place, server in servers.items() if server.model_path}
    files = {at: server.speculative_dspark_confidence_sts_path for at, server in servers.items()}
    sts_file = common_value(files, "the STS file")
    details: dict[str, JsonValue] = {UNKNOWN_STS: sts_file} if sts_file else {}
    return Provenance(
        kind="measured",
        source="SGLang's step dump",
        model=common_value(models, "the model") if models else None,
        details=details,
    )


class _StepLists(Foreign):
    per_step_accepted: _Counts
    per_step_drafted: _Counts
    per_step_verified: _Counts | None = None


class _Response(Foreign):
    id: str | int | None = None
    model: Text | None = None


def _is_response(data: dict[str, Any]) -> bool:
    return bool({"choices", "metrics"} & _body(data).keys()) or _step_lists(data) is not None


def _read_responses(records: Sequence[Record]) -> Trace:
    responses, models, seen = [], {}, set()
    without = repeated = gamma = 0
    for record in records:
        if (lists := _step_lists(record.data)) is None:
            without += 1
            continue
        response = Record(_body(record.data), record.place).validate(_Response)
        steps = Record(lists, record.place).validate(_StepLists)
        identity = (response.id, *steps.per_step_accepted)
        if response.id is not None and identity in seen:
            repeated += 1
            continue
        seen.add(identity)
        responses.append(_response_rounds(steps, record.place))
        gamma = max([gamma, *steps.per_step_drafted])
        if response.model:
            models[record.place] = response.model
    if not gamma:
        raise InputError(
            f"{records[0].place}: no response has drafts in `metrics.speculative_decoding."
            "per_step_accepted`. Start vLLM with --per-request-spec-decode-metrics detailed."
        )
    counts = {
        "have no step lists, and are left out": without,
        "repeat an earlier one, and count once": repeated,
    }
    warnings = [f"{count:,} responses {what}." for what, count in counts.items() if count]
    model = common_value(models, "the model") if models else None
    provenance = Provenance(kind="measured", source="vLLM's per-request step lists", model=model)
    return _trace_of_rounds(responses, gamma, provenance, warnings)


def _inside(data: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Goes down through those of the keys that are there."""
    for key in keys:
        if isinstance(data.get(key), dict):
            data = data[key]
    return data


def _body(data: dict[str, Any]) -> dict[str, Any]:
    return _inside(data, "response", "body")  # as batch jobs wrap a response


def _step_lists(data: dict[str, Any]) -> dict[str, Any] | None:
    lists = _inside(_body(data), "metrics", "speculative_decoding")
    return None if lists.get("per_step_accepted") is None else lists


def _response_rounds(steps: _StepLists, place: str) -> list[Round]:
    verified = steps.per_step_verified or steps.per_step_drafted
    lists = (steps.per_step_accepted, verified, steps.per_step_drafted)
    if len(set(map(len, lists))) > 1:
        raise InputError(f"{place}: its `per_step_…` lists differ in length. Save it again.")
    for step, counts in enumerate(zip(*lists, strict=True), start=1):
        if list(counts) != sorted(counts):
            found = "{} accepted, {} verified and {} drafted".format(*counts)
            raise InputError(
                f"{place}: step {step} has {found}. None may exceed the next: count drafts only."
            )
    return list(map(Round, steps.per_step_accepted, verified))


def _table_of_records(path: Path, records: Sequence[Record]) -> Table:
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


def _read_tables(tables: Sequence[Table]) -> Trace:
    """Each table's requests are its own, whatever their labels."""
    parts = {str(table.path): _trace_of_table(table) for table in tables}
    for what, value_of in _MUST_AGREE.items():
        common_value({name: value_of(part) for name, part in parts.items()}, what)
    return _joined(parts)


def _joined(parts: Mapping[str, Trace]) -> Trace:
    traces = list(parts.values())
    gamma = max(part.gamma for part in traces)
    stated = {name: part.gamma for name, part in parts.items() if part.gamma_is_stated}
    if stated:
        common_value(
            stated | {n: gamma for n, p in parts.items() if p.gamma == gamma}, "the block size"
        )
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


def _trace_of_table(table: Table) -> Trace:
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
        caveats.append(NO_REQUEST_IDS)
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


def import_trace(paths: Sequence[Path], read_shards: Callable[[Sequence[Path]], Trace]) -> Trace:
    """`read_shards` is passed in because it needs torch."""
    opened = {path: _open(path) for path in paths}
    _refuse_copies(paths)
    form = common_value({str(path): form for path, (form, _) in opened.items()}, "the format")
    contents = [content for _, content in opened.values()]
    records = [record for content in contents if isinstance(content, list) for record in content]
    if form == _SHARDS:
        trace = read_shards(paths)
    elif form == _ROWS:
        trace = _read_tables([content for content in contents if isinstance(content, Table)])
    else:
        trace = _read_step_dumps(records) if form == _DUMP else _read_responses(records)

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
    if any(_is_step_dump(record.data) for record in records):
        return _DUMP, records
    if keys & {"accepted", "accepted_at_least"}:
        return _ROWS, _table_of_records(path, records)
    if any(_is_response(record.data) for record in records):
        return _RESPONSES, records
    raise InputError(
        f"{path}: is not SGLang's /server_info, vLLM's responses, or rows with an `accepted` key. "
        "Give a benchmark's result to `trace synth`, and STS temperatures to `trace calibrate`."
    )
