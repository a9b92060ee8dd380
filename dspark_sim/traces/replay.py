"""A trace laid out for replay, and the cursor that each request keeps in it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import Array, Int32, Record, inner_kernel, new_records
from dspark_sim.traces.trace import Trace

# Each request picks its responses with a Lehmer generator of its own (MINSTD), so that its text
# depends on no other request and on no policy.
_MODULUS = 2**31 - 1
_MULTIPLIER = 48271


class Cursor(Record):
    """Where a request stands in the trace."""

    row: Int32  # whose drafts it verifies next
    response: Int32
    response_picker: Int32  # the state of its generator


class _Response(Record):
    first_row: Int32
    end_row: Int32
    domain_first: Int32  # the responses of its domain start here
    domain_size: Int32


class Replay(NamedTuple):
    """Responses that have replayable rows, sorted by domain."""

    accepted: NDArray[np.int8]
    confidence: NDArray[np.float32]  # no columns when the trace has none
    responses: Array[_Response]
    dense: bool


def replayable_domains(trace: Trace) -> dict[str, NDArray[np.int64]]:
    """The responses that can be replayed, by domain, in name order."""
    usable = np.flatnonzero(trace.replayable_ends > trace.bounds[:-1])
    domain = np.array(trace.domains)[usable]
    return {str(name): usable[domain == name] for name in np.unique(domain)}


def lay_out(trace: Trace) -> Replay:
    groups = list(replayable_domains(trace).values())
    sizes = np.array([len(group) for group in groups])
    order = np.concatenate(groups)
    responses = new_records(_Response, len(order))
    responses["first_row"] = trace.bounds[order]
    responses["end_row"] = trace.replayable_ends[order]
    responses["domain_first"] = np.repeat(np.cumsum(sizes) - sizes, sizes)
    responses["domain_size"] = np.repeat(sizes, sizes)
    no_confidence = np.empty((len(trace.accepted), 0), dtype=np.float32)
    confidence = no_confidence if trace.confidence is None else trace.confidence
    return Replay(trace.replayed, np.ascontiguousarray(confidence), responses, trace.dense)


def place_cursors(
    requests: NDArray[Any],
    trace: Trace,
    replay: Replay,
    mix: Mapping[str, float] | None,
    draws: NDArray[np.float64],
) -> None:
    """Start each request at the first row of a response. `draws` holds two uniforms per request.

    Without a `mix`, every response is equally likely.
    """
    weights = np.concatenate(
        [
            np.full(len(group), 1.0 if mix is None else mix.get(name, 0.0) / len(group))
            for name, group in replayable_domains(trace).items()
        ]
    )
    cumulative = np.cumsum(weights)
    response = np.searchsorted(cumulative, (1 - draws[:, 0]) * cumulative[-1])
    requests["response"] = response
    requests["row"] = replay.responses["first_row"][response]
    requests["response_picker"] = 1 + draws[:, 1] * (_MODULUS - 2)


@inner_kernel
def advance_cursor(request: Cursor, replay: Replay, rows: int) -> None:
    """Move on by `rows`, carrying over the seam into another response of the same domain."""
    request.row += rows
    response = replay.responses[request.response]
    while request.row >= response.end_row:
        overshoot = request.row - response.end_row
        if response.domain_size > 1:
            request.response_picker = request.response_picker * _MULTIPLIER % _MODULUS
            hop = 1 + request.response_picker % (response.domain_size - 1)
            place = (request.response - response.domain_first + hop) % response.domain_size
            request.response = response.domain_first + place
            response = replay.responses[request.response]
        request.row = response.first_row + overshoot
