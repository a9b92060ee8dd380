"""Reducing a grid of step times to a profile's cost terms, and what is lost by it."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from dspark_sim.profiles.compose.nvidia import Timings
from dspark_sim.profiles.costs import verify_ms
from dspark_sim.profiles.profile import Profile
from dspark_sim.profiles.rising import Axis, Errors, fit_rising

SIZES = sorted({*(2**power for power in range(15)), *(3 * 2**power for power in range(3, 13))})
REQUESTS = [size for size in SIZES if size <= 512]


class Grid(NamedTuple):
    requests: Sequence[int]
    widths: Sequence[int]  # tokens verified for each request
    chunks: Sequence[int]
    context_factors: Sequence[float]  # times the typical context


FITTED = Grid(REQUESTS, (1, 2, 4, 8), [size for size in SIZES if size >= 64], (0.25, 1, 4, 8))
HELD_OUT = Grid((3, 7, 13, 40, 110, 220, 450), (1, 3, 6), (100, 700, 2500, 7000), (0.5, 2, 6))


class Step(NamedTuple):
    """What the simulator prices a step by, and NVIDIA's time for it."""

    tokens: int
    requests: int
    context_tokens: int
    prefill_pairs: int
    ms: float


def contexts(timings: Timings, grid: Grid, typical: int) -> list[int]:
    longest = timings.config["context"]
    return sorted({min(int(factor * typical), longest) for factor in grid.context_factors})


def time_grid(timings: Timings, grid: Grid, typical: int, kv_tokens: int) -> list[Step]:
    """Verify steps that fit the KV pool, and prefills: with a prefix, alone and several at once."""
    lengths = contexts(timings, grid, typical)
    steps = [
        Step(n * width, n, n * context, 0, timings.verify_ms(n, n * width, context))
        for n, width, context in product(grid.requests, grid.widths, lengths)
        if n * context <= kv_tokens
    ]
    prefills = [(1, chunk, prefix) for chunk, prefix in product(grid.chunks, [0, *lengths[1:]])]
    prefills += [(n, chunk // n, 0) for n, chunk in product((4, 16), grid.chunks)]
    for n, chunk, prefix in prefills:
        pairs = n * (chunk * prefix + chunk * (chunk + 1) // 2)
        steps.append(Step(n * chunk, n, n * prefix, pairs, timings.prefill_ms(n, chunk, prefix)))
    return steps


def fit_terms(steps: Sequence[Step]) -> dict[str, Any]:
    tokens, requests, context, pairs, ms = np.array(steps).T
    (verify,), factors = fit_rising(ms, [Axis(SIZES, tokens)], [requests, context, pairs])
    keys = ("host_ms_per_request", "kv_read_ms_per_token", "prefill_attention_ms_per_pair")
    return {
        "verify": {"tokens": SIZES, "ms": significant(verify)},
        **dict(zip(keys, significant(factors), strict=True)),
    }


def reduction_errors(profile: Profile, steps: Sequence[Step]) -> dict[str, Errors]:
    tokens, requests, context, pairs, ms = np.array(steps).T
    charged = (
        verify_ms(profile, tokens.astype(np.int64))
        + profile.host_ms_per_request * requests
        + profile.kv_read_ms_per_token * context
        + profile.prefill_attention_ms_per_pair * pairs
    )
    kinds = {"verify": pairs == 0, "prefill": pairs > 0}
    return {kind: Errors.between(charged[rows], ms[rows]) for kind, rows in kinds.items()}


def significant(values: Iterable[float]) -> list[float]:
    return [float(f"{value:.4g}") for value in values]
