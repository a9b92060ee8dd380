"""The cost tables and CUDA graphs that SGLang 1.0.1 and vLLM 0.35.0 give the prefix scheduler."""

import numpy as np
from numpy.typing import NDArray

from dspark_sim.profiles.costs import Costs, interpolate, tabulate
from dspark_sim.profiles.profile import Profile

Integers = NDArray[np.int64]

SGLANG_GRAPH_REQUESTS = 256  # on GPUs of 60 to 160 GiB, below four-way tensor parallelism
_PROBE_TOKENS = 64  # SGLang's profiler rounds a step's tokens to multiples of this
_VLLM_GRAPH_TOKENS = 512
_NO_HOST_TIME = {"host_ms_per_step": 0.0, "host_ms_per_request": 0.0}


def sglang_tiers(k: int, most_requests: int) -> Integers:
    """The sizes of its graphs in tokens: whole blocks, at each captured batch size."""
    small = [*range(1, 9), *range(10, 33, 2), *range(40, 65, 4), *range(72, 257, 8)]
    sizes = [size for size in (*small, *range(272, most_requests, 16)) if size < most_requests]
    return (k + 1) * np.array([*sizes, most_requests], dtype=np.int64)


def sglang_table(
    profile: Profile, kind: str, k: int, tiers: Integers, max_tokens: int, max_requests: int
) -> Costs:
    """Its profiler runs on prompts of 16 tokens, so no kind of table knows about context.

    Tokens past the last probe look free.
    """
    whole = tabulate(profile, "block", 1, max(max_tokens, tiers[-1]), max(max_requests, tiers[-1]))
    tokens = np.arange(max_tokens + 1)
    if kind == "exported":
        clamped = np.minimum(tokens, profile.verify.tokens[-1])
        return Costs(whole.ms_by_tokens[clamped], whole.ms_by_requests, 0.0, 0.0)
    if kind == "additive":
        probes = np.unique([1, *range(_PROBE_TOKENS, tiers[-1], _PROBE_TOKENS), tiers[-1]])
        by_tokens = np.interp(tokens, probes, whole.ms_by_tokens[probes])
        return Costs(by_tokens, whole.ms_by_requests, 0.0, 0.0)
    probes_ms = whole.ms_by_tokens[tiers] + whole.ms_by_requests[tiers // (k + 1)]
    floor = np.maximum(0, np.searchsorted(tiers, tokens, side="right") - 1)
    return Costs(probes_ms[floor], np.zeros(max_requests + 1), 0.0, 0.0)


def vllm_table(profile: Profile, max_tokens: int, max_requests: int) -> Costs:
    """GPU time at its graphs' sizes, as a running maximum that is read at the next size up."""
    limit = profile.graph_limit or _VLLM_GRAPH_TOKENS
    if profile.graph_limit:
        graphs = np.array([size for size in profile.verify.tokens if size <= limit])
        beyond = [size for size in profile.verify.tokens if size > limit] or [max_tokens]
    else:
        per_doubling = (size * 2**power for power in range(1, 7) for size in (5, 6, 7, 8))
        graphs = np.array([1, 2, 4, 8, *per_doubling])
        beyond = [limit * 3 // 2 * 2**power for power in range(max_tokens.bit_length())]
        beyond = [size for size in beyond if size < max_tokens] + [max_tokens]
    sizes = np.array([*graphs, *(size for size in beyond if size > graphs[-1])])
    on_gpu = profile.model_copy(update=_NO_HOST_TIME)
    whole = tabulate(on_gpu, "block", 1, sizes[-1], max(max_requests, sizes[-1]))

    def looked_up(sample_ms: NDArray[np.float64], most: int) -> NDArray[np.float64]:
        sample_ms, at = np.maximum.accumulate(sample_ms), np.arange(most + 1)
        first_eager = min(len(graphs), len(sizes) - 1)
        eager_ms = interpolate(sizes[first_eager:].tolist(), sample_ms[first_eager:].tolist(), at)
        graph_ms = sample_ms.take(np.searchsorted(graphs, at), mode="clip")
        return np.where(at <= graphs[-1], graph_ms, eager_ms)

    return whole._replace(
        ms_by_tokens=looked_up(whole.ms_by_tokens[sizes], max_tokens),
        ms_by_requests=np.maximum.accumulate(whole.ms_by_requests),
    )
