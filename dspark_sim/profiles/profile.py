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


# Launching a model's kernels takes longer than these.
_MIN_LIKELY_STEP_MS, _MIN_LIKELY_PASS_MS = 0.2, 0.02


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
    kv_read_ms_per_token: Milliseconds = 0.0
    """For each pass, per token of context that the step's requests hold."""
    pipeline_steps: PipelineSteps | None = None
    """In place of the profile's, where the engine plans differently with this drafter."""
    kv_share: Annotated[float, Field(ge=0, le=1)] = 1.0
    """Of `kv_tokens`, once this drafter's weights and its own KV have taken their room."""


class DraftCurves(Section):
    block: DraftCurve | None = None
    autoregressive: DraftCurve | None = None
    eagle: DraftCurve | None = None
    """For that `method`, in place of `autoregressive`."""
    draft_model: DraftCurve | None = None
    """For that `method`, in place of `autoregressive`."""


class Window(Section):
    """Layers that attend to only so many tokens: a sliding window, or sparse attention."""

    tokens: Count
    kv_read_ms_per_token: Milliseconds = 0.0
    prefill_attention_ms_per_pair: Milliseconds = 0.0


_Bytes = Annotated[int, Field(ge=0, le=10**15), WHOLE]


class KvBytes(Section):
    """On one GPU. With windows or states, the tokens that a pool holds depend on their context."""

    context_tokens: Count
    """Of a request, at which `kv_tokens` is stated."""
    per_token: _Bytes
    per_window_token: _Bytes = 0
    per_request: _Bytes = 0

    def mean_per_token(self, context: float, window: int) -> float:
        fixed = self.per_request + self.per_window_token * min(context, window)
        return max(1.0, self.per_token + fixed / context)


class ErrorBand(Section):
    """How much shorter and longer real steps may be, as shares of the profile's."""

    low: Annotated[float, Field(gt=-1, le=0)]
    high: Annotated[float, Field(ge=0, le=100)]

    def __str__(self) -> str:
        return f"{-self.low:.0%} shorter to {self.high:.0%} longer"


# What docs/validation.md found for each kind.
_USUAL_BAND = ErrorBand(low=-0.1, high=0.1)
_BANDS = {"composed": ErrorBand(low=-0.11, high=0.69), "estimated": ErrorBand(low=-0.19, high=0.33)}


class SchedulingCost(Section):
    """What choosing drafts by confidence adds to a step."""

    ms_per_step: Milliseconds = 0.0
    ms_per_request: Milliseconds = 0.0


class Profile(Section):
    """What one replica's step costs."""

    version: Literal[1]
    gpus: Count = 1
    dp_ranks: Annotated[int, Field(ge=1, le=512), WHOLE] = 1
    """The profile is one of this many data-parallel ranks. It sets `cluster.dp_ranks`."""
    verify: VerifyCurve
    graph_limit: Count | None = None
    """Listed sizes up to this are CUDA graphs: a step pads up to the next one."""
    draft: DraftCurves = DraftCurves()
    by_requests: RequestCurve | None = None
    """Any cost that grows with requests, but not in proportion, whatever is drafted."""
    host_ms_per_step: Milliseconds = 0.0
    host_ms_per_request: Milliseconds = 0.0
    scheduling: SchedulingCost | None = None
    """Paid by policies that read confidences."""
    kv_read_ms_per_token: Milliseconds = 0.0
    """Per token of context that the step's requests already hold."""
    prefill_attention_ms_per_pair: Milliseconds = 0.0
    """Per pair of a prefilled token and a token that it attends to."""
    window: Window | None = None
    prefill: Literal["chunked", "first"] = "chunked"
    """How its engine batches, for an experiment that states neither this nor a preset."""
    pipeline_steps: PipelineSteps = 0
    """Steps that a busy engine has planned ahead. 1 is asynchronous scheduling."""
    frontend_ms: Milliseconds = 0.0
    """From sending a request to its reaching the scheduler: network, parsing and tokenising."""
    kv_tokens: Count | None = None
    kv_bytes: KvBytes | None = None
    host_kv_ms_per_token: Milliseconds | None = None
    """To load KV from host memory. It is the default of the engine's key."""
    max_context: Count | None = None
    """A request with more tokens, input and output together, is rejected."""
    error_band: ErrorBand | None = None
    """The default is that of its kind."""
    provenance: Provenance = Provenance()

    @model_validator(mode="after")
    def _check_graphs(self) -> Self:
        if self.graph_limit is not None and self.graph_limit < self.verify.tokens[0]:
            raise invalid("is below every size in `verify`. Raise it or remove it.", "graph_limit")
        return self

    @property
    def band(self) -> ErrorBand:
        return self.error_band or _BANDS.get(self.provenance.kind, _USUAL_BAND)

    def kv_tokens_at(self, context: float, curve: DraftCurve | None = None) -> int | None:
        """The pool for requests that hold this many tokens, beside the drafter of `curve`."""
        if self.kv_tokens is None:
            return None
        share, window = curve.kv_share if curve else 1.0, self.window.tokens if self.window else 0
        if size := self.kv_bytes:
            stated = size.mean_per_token(size.context_tokens, window)
            share *= stated / size.mean_per_token(context, window)
        return int(self.kv_tokens * share)

    def warnings(self) -> list[str]:
        """What a reader of results should know about this profile's own figures."""
        warnings = (
            [] if "gpus" in self.model_fields_set else ["does not state `gpus`; 1 is assumed."]
        )
        warnings[:0] = self._about_units()
        points = pairwise(zip(self.verify.tokens, self.verify.ms, strict=True))
        if falls := [f"{low} to {high}" for (low, ms), (high, less) in points if less < ms]:
            warnings.append(f"gets cheaper with more tokens ({', '.join(falls[:5])}).")
        return warnings

    def _about_units(self) -> list[str]:
        step_ms = self.verify.ms[0] + self.host_ms_per_step + self.host_ms_per_request
        step_ms += self.by_requests.ms[0] if self.by_requests else 0.0
        if step_ms < _MIN_LIKELY_STEP_MS:
            return [
                f"has {self.verify.ms[0]:g} ms a step in `verify.ms`, which looks like seconds "
                f"({1000 * self.verify.ms[0]:g} ms). If so, speeds are 1,000 times too high: "
                "write every time in ms."
            ]
        return [
            f"has at most {max(curve.ms):g} ms a pass in `draft.{kind}.ms`, which looks like "
            f"seconds ({1000 * max(curve.ms):g} ms). Write it in ms."
            for kind, curve in self.draft
            if curve and 0 < max(curve.ms) < _MIN_LIKELY_PASS_MS
        ]
