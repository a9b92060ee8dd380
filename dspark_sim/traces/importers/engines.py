"""SGLang's step dump, and vLLM's responses with detailed speculative metrics."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from dspark_sim.errors import InputError
from dspark_sim.files.json import Foreign, Record
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.provenance import Provenance
from dspark_sim.schema import Text
from dspark_sim.traces.calibration import UNKNOWN_STS
from dspark_sim.traces.importers.rounds import Round, agreed, trace_of_rounds
from dspark_sim.traces.trace import Trace

_DUMP = "dspark_info_record"
_HOW = "Start the server with SGLANG_DSPARK_DEBUG_DUMP=core,reqs, send requests, and save it again."

_Mode = Literal["static", "cap-accept", "compact"]
_Drafts = Annotated[int, Field(ge=0)]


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


def is_step_dump(data: dict[str, Any]) -> bool:
    return "internal_states" in data or _DUMP in data or {"records", "gamma"} <= data.keys()


def read_step_dumps(records: Sequence[Record]) -> Trace:
    """Reading a server's records does not clear them, so snapshots may overlap."""
    servers = {record.place: record.validate(_Server) for record in records}
    dumps = dict(pair for record in records for pair in _dumps(record, servers[record.place]))
    gamma = agreed({place: dump.gamma for place, dump in dumps.items()}, "`gamma`")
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
                by_request[request.rid][key] = _round(request, step.mode or dump.mode, gamma, at)
    if not by_request:
        raise InputError(f"{records[0].place}: the dump holds no request's rounds. {_HOW}")

    responses = [[rounds[key] for key in sorted(rounds)] for rounds in by_request.values()]
    warnings = [f"{repeated:,} rounds were in several snapshots, and count once."] * (repeated > 0)
    has_confidence = [r.confidence is not None for rounds in responses for r in rounds]
    if any(has_confidence) and (without := has_confidence.count(False)):
        responses = [[r for r in rounds if r.confidence is not None] for rounds in responses]
        warnings.append(f"{without:,} rounds lack the others' confidences, and are left out.")
    return trace_of_rounds(responses, gamma, _provenance(servers), warnings)


def _dumps(record: Record, server: _Server) -> Iterator[tuple[str, _Dump]]:
    ranks = {f"{record.place}, rank {n}": state for n, state in enumerate(server.internal_states)}
    for place, state in (ranks or {record.place: record.data}).items():
        data = state if "records" in state else state.get(_DUMP)
        if not data:
            raise InputError(f"{place}: has no `{_DUMP}`. {_HOW}")
        dump = Record(data, place).validate(_Dump)
        if (dump.simulate_acc_len or 0) > 0:
            raise InputError(
                f"{place}: the server faked its acceptance (`simulate_acc_len` is "
                f"{dump.simulate_acc_len:g}). Collect again without SGLANG_SIMULATE_ACC_LEN."
            )
        yield place, dump


def _round(request: _Request, mode: _Mode | None, gamma: int, place: str) -> Round:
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


def _provenance(servers: dict[str, _Server]) -> Provenance:
    models = {place: server.model_path for place, server in servers.items() if server.model_path}
    files = {at: server.speculative_dspark_confidence_sts_path for at, server in servers.items()}
    sts_file = agreed(files, "the STS file")
    details: dict[str, JsonValue] = {UNKNOWN_STS: sts_file} if sts_file else {}
    return Provenance(
        kind="measured",
        source="SGLang's step dump",
        model=agreed(models, "the model") if models else None,
        details=details,
    )


_Counts = list[Annotated[int, Field(ge=0, le=MAX_GAMMA)]]


class _Steps(Foreign):
    per_step_accepted: _Counts
    per_step_drafted: _Counts
    per_step_verified: _Counts | None = None


class _Response(Foreign):
    id: str | int | None = None
    model: Text | None = None


def is_response(data: dict[str, Any]) -> bool:
    return bool({"choices", "metrics"} & _body(data).keys()) or _step_lists(data) is not None


def read_responses(records: Sequence[Record]) -> Trace:
    responses, models, seen = [], {}, set()
    without = repeated = gamma = 0
    for record in records:
        if (lists := _step_lists(record.data)) is None:
            without += 1
            continue
        response = Record(_body(record.data), record.place).validate(_Response)
        steps = Record(lists, record.place).validate(_Steps)
        identity = (response.id, *steps.per_step_accepted)
        if response.id is not None and identity in seen:
            repeated += 1
            continue
        seen.add(identity)
        responses.append(_rounds(steps, record.place))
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
    model = agreed(models, "the model") if models else None
    provenance = Provenance(kind="measured", source="vLLM's per-request step lists", model=model)
    return trace_of_rounds(responses, gamma, provenance, warnings)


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


def _rounds(steps: _Steps, place: str) -> list[Round]:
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
