"""The profile format: step times by tokens and by requests."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dspark_sim.provenance import Provenance
from dspark_sim.schema import WHOLE, Count, Section, invalid

DraftKind = Literal["block", "autoregressive"]

_MAX_MS = 3_600_000
Milliseconds = Annotated[float, Field(ge=0, le=_MAX_MS)]
PipelineSteps = Annotated[int, Field(ge=0, le=8), WHOLE]


def _check_curve(key: str, sizes: list[int], ms: list[float]) -> None:
    if len(sizes) != len(ms):
        raise invalid(f"has {len(ms)} times for {len(sizes)} `{key}`. Give one for each.", "ms")
    for index, (before, size) in enumerate(pairwise(sizes), start=1):
        if size <= before:
            raise invalid(f"{size} follows {before}. List sizes in increasing order.", key, index)


class VerifyCurve(Section):
    """The target's forward pass, by tokens in the step, prefill included."""

    tokens: Annotated[list[Count], Field(min_length=1)]
    ms: list[Annotated[float, Field(gt=0, le=_MAX_MS)]]

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_curve("tokens", self.tokens, self.ms)
        return self


class RequestCurve(Section):
    """A time by requests in the step."""

    requests: Annotated[list[Count], Field(min_length=1)]
    ms: list[Milliseconds]

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_curve("requests", self.requests, self.ms)
        return self


class DraftCurve(RequestCurve):
    """One pass of a drafter, by requests in the step."""

    ms_per_token: Milliseconds = 0.0
    """Once a step, for each token in it: a drafter has to read what the target processed."""
    pipeline_steps: PipelineSteps | None = None
    """In place of the profile's, where the engine plans differently with this drafter."""


class DraftCurves(Section):
    block: DraftCurve | None = None
    autoregressive: DraftCurve | None = None


class Profile(Section):
    """What one replica's step costs."""

    version: Literal[1]
    gpus: Count = 1
    verify: VerifyCurve
    graph_limit: Count | None = None
    """Listed sizes up to this are CUDA graphs: a step pads up to the next one."""
    draft: DraftCurves = DraftCurves()
    by_requests: RequestCurve | None = None
    """Any cost that grows with requests, but not in proportion, whatever is drafted."""
    host_ms_per_step: Milliseconds = 0.0
    host_ms_per_request: Milliseconds = 0.0
    kv_read_ms_per_token: Milliseconds = 0.0
    """Per token of context that the step's requests already hold."""
    prefill_attention_ms_per_pair: Milliseconds = 0.0
    """Per pair of a prefilled token and a token that it attends to."""
    pipeline_steps: PipelineSteps = 0
    """Steps that a busy engine has planned ahead: a new request cannot join them."""
    frontend_ms: Milliseconds = 0.0
    """From sending a request to its reaching the scheduler: network, parsing and tokenising."""
    kv_tokens: Count | None = None
    provenance: Provenance = Provenance()

    @model_validator(mode="after")
    def _check_graphs(self) -> Self:
        if self.graph_limit is not None and self.graph_limit < self.verify.tokens[0]:
            raise invalid("is below every size in `verify`. Raise it or remove it.", "graph_limit")
        return self

    def warnings(self) -> list[str]:
        """What a reader of results should know about this profile's own figures."""
        warnings = (
            [] if "gpus" in self.model_fields_set else ["does not state `gpus`; 1 is assumed."]
        )
        points = pairwise(zip(self.verify.tokens, self.verify.ms, strict=True))
        if falls := [f"{low} to {high}" for (low, ms), (high, less) in points if less < ms]:
            warnings.append(f"gets cheaper with more tokens ({', '.join(falls[:5])}).")
        return warnings
