"""SGLang's two kinds of cost table, as profiles and from profiles."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from dspark_sim.files.json import Foreign
from dspark_sim.profiles.costs import Floats, decode_costs
from dspark_sim.profiles.profile import Profile
from dspark_sim.schema import WHOLE, Count, invalid

Fields = dict[str, Any]  # of a profile, not yet validated

MS_PER_S = 1000
StepsPerSecond = Annotated[float, Field(ge=1e-3, le=1e9)]
_Seconds = Annotated[float, Field(ge=-1000, le=1000)]
_Probes = Annotated[list[Annotated[int, Field(ge=0, le=10**9), WHOLE]], Field(min_length=1)]

DRAFTING_INCLUDED = (
    "The times include the block drafter, and it cannot be taken out. It is not charged again, but "
    "`none` and `mtp` policies are charged the block drafter's time too, so they look too slow."
)
_DECODE_ONLY = (
    "SGLang's profiler times decode steps, by default at 16 tokens of context. Longer contexts add "
    "no cost here, and prefill is priced as verified tokens."
)
_FULL_BLOCKS = (
    "Requests and tokens rose together when it was timed, so costs that follow requests are "
    "counted by tokens. That overstates what trimming saves."
)
_AS_PLANNER = (
    "This is what SGLang's scheduler believes: {}tokens past the last probe are free. Use it only "
    "as a `planner_profile`."
)

Format = Literal["sglang-additive", "sglang-sps"]


def _check_probes(table: Foreign, probes_key: str, values_key: str) -> None:
    probes, values = getattr(table, probes_key), getattr(table, values_key)
    if len(probes) != len(values):
        cause = f"has {len(values)} values for {len(probes)} `{probes_key}`. Give one for each."
        raise invalid(cause, values_key)
    for index, (before, probe) in enumerate(pairwise(probes), start=1):
        if probe <= before:
            cause = f"{probe} follows {before}. List probes in increasing order."
            raise invalid(cause, probes_key, index)


class SpsTable(Foreign):
    """Steps per second at the largest probe that the step's tokens reach."""

    sample_batch_tokens: Annotated[list[Count], Field(min_length=1)]
    sample_steps_per_sec: list[StepsPerSecond]
    max_batch_tokens: Count | None = None  # SGLang requires it, but it limits nothing

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_probes(self, "sample_batch_tokens", "sample_steps_per_sec")
        return self

    def profile_fields(self, as_planner: bool = False) -> Fields:
        tokens = self.sample_batch_tokens
        ms = [MS_PER_S / rate for rate in self.sample_steps_per_sec]
        caveats = [DRAFTING_INCLUDED, _FULL_BLOCKS, _DECODE_ONLY]
        if as_planner:
            flat_until = [probe - 1 for probe in tokens[1:]] + [2 * tokens[-1]]
            ms_by_size = dict(zip([*tokens, *flat_until], ms * 2, strict=True))
            tokens = sorted(ms_by_size)
            ms = [ms_by_size[size] for size in tokens]
            caveats = [_AS_PLANNER.format("a step costs the probe below it, and ")]
        return {
            "verify": {"tokens": tokens, "ms": rounded(ms)},
            "draft": already_charged(tokens[-1]),
            "provenance": {"source": "SGLang's steps-per-second table", "caveats": caveats},
        }


class AdditiveTable(Foreign):
    """Seconds = bias + alpha(requests) + theta(tokens), linear between probes and level outside."""

    bias_seconds: Annotated[float, Field(gt=0, le=1000)]
    bs_probes: _Probes
    alpha_seconds: list[_Seconds]
    m_probes: _Probes
    theta_seconds: list[_Seconds]

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_probes(self, "bs_probes", "alpha_seconds")
        _check_probes(self, "m_probes", "theta_seconds")
        least = self.bias_seconds + min(self.alpha_seconds) + min(self.theta_seconds)
        if least <= 0:
            raise invalid(
                f"bias, the least alpha and the least theta add up to {least:.3g} s, so a step "
                "could take no time. Profile again, or import the profiler's raw rounds."
            )
        return self

    def profile_fields(self, as_planner: bool = False) -> Fields:
        requests, alpha = _from_one(self.bs_probes, self.alpha_seconds, as_planner)
        tokens, theta = _from_one(self.m_probes, self.theta_seconds, as_planner)
        verify = MS_PER_S * self.bias_seconds + theta + alpha.min()
        alpha = alpha - alpha.min()
        # Alpha is drafting and the target's own work for each request. Only a straight line can be
        # charged to every policy, so the block drafter's curve takes what the line leaves.
        slope = 0.0 if as_planner else _linear_slope(requests, alpha, spare_ms=verify.min() / 2)
        rest = alpha - slope * np.array(requests)
        block = rounded(rest - rest.min())
        caveats = [DRAFTING_INCLUDED, _DECODE_ONLY]
        if max(block) > 0.01 * verify.min():
            caveats.insert(
                1,
                "The cost by requests is split into a straight line, `host_ms_per_request`, and "
                "the rest, `draft.block`. `none` and `mtp` pay only the line, which is up to "
                f"{max(block):.3g} ms below the table and so errs in their favour.",
            )
        return {
            "verify": {"tokens": tokens, "ms": rounded(verify + rest.min())},
            "draft": already_charged(requests[-1]) | {"block": {"requests": requests, "ms": block}},
            "host_ms_per_request": slope,
            "provenance": {
                "source": "SGLang's additive table",
                "caveats": [_AS_PLANNER.format("requests and ")] if as_planner else caveats,
            },
        }


def already_charged(max_requests: int) -> Fields:
    """Draft curves of zero. Missing ones would mean that drafting is left out, and warn so."""
    requests = sorted({1, max_requests})
    zero = {"requests": requests, "ms": [0.0] * len(requests)}
    return {"block": zero, "autoregressive": zero}


def rounded(ms: Any) -> list[float]:
    """To the nanosecond, which is the simulator's resolution."""
    return [round(float(value), 6) for value in ms]


def _from_one(probes: list[int], seconds: list[float], level_end: bool) -> tuple[list[int], Any]:
    """The same curve in ms, starting at size 1, where the profiler's may start at 0."""
    sizes = sorted({1, *probes, *([2 * probes[-1]] if level_end else [])} - {0})
    return sizes, MS_PER_S * np.interp(sizes, probes, seconds)


def _linear_slope(requests: list[int], alpha: Any, spare_ms: float) -> float:
    """Alpha's slope from end to end, or less if the line would start below -`spare_ms`."""
    slope = (alpha[-1] - alpha[0]) / max(requests[-1] - requests[0], 1)
    return round(float(np.clip(slope, 0, np.min((alpha + spare_ms) / requests))), 9)


def export_table(
    profile: Profile, kind: Format, max_requests: int, gamma: int, context_tokens: int
) -> AdditiveTable | SpsTable:
    """Probes reach the largest step, because SGLang takes tokens past the last one to be free."""
    by_tokens, by_requests = decode_costs(
        profile, max_requests, max_requests * (gamma + 1), context_tokens
    )
    if kind == "sglang-sps":
        return _sps(by_tokens, by_requests, gamma)
    requests, tokens = _breakpoints(by_requests), _breakpoints(by_tokens)
    return AdditiveTable(
        bias_seconds=float(by_tokens[1] + by_requests[1]) / MS_PER_S,
        bs_probes=requests,
        alpha_seconds=_seconds(by_requests[requests] - by_requests[1]),
        m_probes=tokens,
        theta_seconds=_seconds(by_tokens[tokens] - by_tokens[1]),
    )


def export_warnings(profile: Profile, kind: Format, max_requests: int) -> Iterator[str]:
    """What the table lacks. Sentences that follow "The profile"."""
    if (block := profile.draft.block) is None:
        yield "has no block draft cost. SGLang expects it in the table, and will trim too much."
    elif block.requests[-1] < max_requests and any(block.ms):
        yield f"has draft costs up to {block.requests[-1]:,} requests. The rest is extrapolated."
    by_requests = profile.host_ms_per_request or profile.kv_read_ms_per_token
    if kind == "sglang-sps" and (by_requests or (block and len(set(block.ms)) > 1)):
        yield (
            "has costs that follow requests. This kind of table counts them by tokens, so SGLang "
            "will overrate trimming. --format sglang-additive keeps them apart."
        )


def _sps(by_tokens: Floats, by_requests: Floats, gamma: int) -> SpsTable:
    """Each size is priced as full blocks, as SGLang's profiler would time it."""
    tokens = np.arange(1, len(by_tokens))
    requests = np.arange(1, len(by_requests))
    ms = by_tokens[1:] + np.interp(tokens / (gamma + 1), requests, by_requests[1:])
    probes = np.diff(ms, prepend=0) != 0  # it is read by floor, so every change needs a probe
    probes[-1] = True
    return SpsTable(
        sample_batch_tokens=tokens[probes].tolist(),
        sample_steps_per_sec=(MS_PER_S / ms[probes]).tolist(),
        max_batch_tokens=int(tokens[-1]),
    )


def _breakpoints(ms_by_size: Floats) -> list[int]:
    """The sizes, from 1, between which straight lines give back every value."""
    bends = np.flatnonzero(np.abs(np.diff(ms_by_size[1:], n=2)) > 1e-9) + 2
    return sorted({1, *bends.tolist(), len(ms_by_size) - 1})


def _seconds(ms: Floats) -> list[float]:
    return [round(float(value) / MS_PER_S, 12) for value in ms]
