"""What the importers share: rounds, and the trace that they make."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.provenance import Provenance
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace

Value = TypeVar("Value")

# Replay starts at a response's first row, so one long response would give every request one text.
RUN_ROUNDS = 32
NO_REQUESTS = (
    f"Its rounds came without request ids, and are cut into runs of {RUN_ROUNDS}. Difficulty may "
    "vary less between requests than it really does."
)


class Round(NamedTuple):
    accepted: int
    verified: int  # drafts whose outcome the engine would have seen
    confidence: Sequence[float] | None = None


def trace_of_rounds(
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


def agreed(values: Mapping[str, Value], what: str) -> Value:
    """The value that all the places have in common."""
    first, expected = next(iter(values.items()))
    for place, value in values.items():
        if value != expected:
            raise InputError(
                f"{place}: {what} is {value}, but is {expected} in {first}. One trace holds one "
                "configuration: import them separately."
            )
    return expected
