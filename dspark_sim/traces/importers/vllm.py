"""vLLM's responses under `--per-request-spec-decode-metrics detailed`."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from dspark_sim.errors import InputError
from dspark_sim.files.json_records import Foreign, Record
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.provenance import Provenance
from dspark_sim.schema import Text
from dspark_sim.traces.importers.rounds import Round, agreed, trace_of_rounds
from dspark_sim.traces.trace import Trace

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
