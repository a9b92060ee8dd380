"""A profile as a table for SGLang's scheduler: whole decode steps, drafting included."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from dspark_sim.profiles.costs import Floats
from dspark_sim.profiles.decoding import decode_costs
from dspark_sim.profiles.exchange.sglang import MS_PER_S, AdditiveTable, SpsTable
from dspark_sim.profiles.profile import Profile

Format = Literal["sglang-additive", "sglang-sps"]


def export_table(
    profile: Profile, kind: Format, most_requests: int, gamma: int, context_tokens: int
) -> AdditiveTable | SpsTable:
    """Probes reach the largest step, because SGLang takes tokens past the last one to be free."""
    by_tokens, by_requests = decode_costs(profile, most_requests, gamma, context_tokens)
    if kind == "sglang-sps":
        return _sps(by_tokens, by_requests, gamma)
    requests, tokens = _corners(by_requests), _corners(by_tokens)
    return AdditiveTable(
        bias_seconds=float(by_tokens[1] + by_requests[1]) / MS_PER_S,
        bs_probes=requests,
        alpha_seconds=_seconds(by_requests[requests] - by_requests[1]),
        m_probes=tokens,
        theta_seconds=_seconds(by_tokens[tokens] - by_tokens[1]),
    )


def export_doubts(profile: Profile, kind: Format, most_requests: int) -> Iterator[str]:
    """What the table lacks. Sentences that follow "The profile"."""
    if (block := profile.draft.block) is None:
        yield "has no block draft cost. SGLang expects it in the table, and will trim too much."
    elif block.requests[-1] < most_requests and any(block.ms):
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


def _corners(ms_by_size: Floats) -> list[int]:
    """The sizes, from 1, between which straight lines give back every value."""
    bends = np.flatnonzero(np.abs(np.diff(ms_by_size[1:], n=2)) > 1e-9) + 2
    return sorted({1, *bends.tolist(), len(ms_by_size) - 1})


def _seconds(ms: Floats) -> list[float]:
    return [round(float(value) / MS_PER_S, 12) for value in ms]
