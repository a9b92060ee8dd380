"""The prefix scheduler with the cost tables and CUDA graphs of SGLang 1.0.1 and vLLM 0.35.0."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dspark_sim.jit import Array, new_records
from dspark_sim.policies.dspark import LagKeys, PrefixScheduled, Scheduling
from dspark_sim.profiles.costs import Costs, decode_costs, interpolate, lookup_table
from dspark_sim.profiles.profile import Profile
from dspark_sim.schema import WHOLE, Swept

SGLANG_GRAPH_REQUESTS = 256  # on GPUs of 60 to 160 GiB, below four-way tensor parallelism
_MAX_GRAPH_REQUESTS = 4096
_PROBE_TOKENS = 64  # SGLang's profiler rounds a step's tokens to multiples of this
_VLLM_GRAPH_TOKENS = 512
_NO_HOST_TIME = {"host_ms_per_step": 0.0, "host_ms_per_request": 0.0}


def sglang_batch_sizes(max_requests: int = SGLANG_GRAPH_REQUESTS) -> NDArray[np.int64]:
    """Those that it captures a graph for."""
    small = [*range(1, 9), *range(10, 33, 2), *range(40, 65, 4), *range(72, 257, 8)]
    sizes = [size for size in (*small, *range(272, max_requests, 16)) if size < max_requests]
    return np.array([*sizes, max_requests], dtype=np.int64)


def sglang_graph_tokens(k: int, max_requests: int) -> NDArray[np.int64]:
    """The anchors and drafts that its graphs hold, with that cap on running requests."""
    return (k + 1) * sglang_batch_sizes(min(max_requests, _MAX_GRAPH_REQUESTS))


def vllm_graph_tokens(profile: Profile) -> NDArray[np.int64]:
    """The profile's graphs, or else those that vLLM captures for adaptive verification."""
    if limit := profile.graph_limit:
        return np.array([size for size in profile.verify.tokens if size <= limit])
    per_doubling = (size * 2**power for power in range(1, 7) for size in (5, 6, 7, 8))
    return np.array([1, 2, 4, 8, *per_doubling])


class _SglangKeys(LagKeys):
    table: Swept[Literal["exported", "additive", "sps"]] | None = None
    """Which of SGLang's cost tables is made from the planner's profile."""
    align: Swept[bool] | None = None
    """Fill the spare slots of SGLang's CUDA graph with drafts."""
    graph_requests: Swept[Annotated[int, Field(ge=1, le=_MAX_GRAPH_REQUESTS), WHOLE]] | None = None
    """The largest batch that SGLang captures. The default is `engine.max_num_seqs`."""


@dataclass(frozen=True)
class Sglang(PrefixScheduled):
    type_name = "sglang"
    keys = _SglangKeys
    drafter_kinds = ("block",)

    lag: int = 2
    table: str = "exported"
    align: bool = False
    graph_requests: int | None = None

    def with_max_requests(self, max_requests: int) -> Self:
        """Its graphs reach the cap on running requests."""
        usual = min(max_requests, _MAX_GRAPH_REQUESTS)
        return replace(self, graph_requests=self.graph_requests or usual)

    @property
    def _graph_tokens(self) -> NDArray[np.int64]:
        return sglang_graph_tokens(self.k, self.graph_requests or SGLANG_GRAPH_REQUESTS)

    def memory(self) -> Array[Scheduling]:
        graphs = len(self._graph_tokens)
        memory = new_records(Scheduling, 1, ignores_prefill=True, align=self.align, graphs=graphs)
        memory["graph_tokens"][0, :graphs] = self._graph_tokens
        return memory

    def costs(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        padding = int(np.diff(self._graph_tokens, prepend=0).max())
        return super().costs(profile, max_tokens + padding, max_requests)

    def planner(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        """Its profiler runs on prompts of 16 tokens, so no kind of table knows about context.

        Tokens past the last probe look free.
        """
        graphs, tokens = self._graph_tokens, np.arange(max_tokens + 1)
        by_tokens, by_requests = decode_costs(
            profile, max(max_requests, graphs[-1]), max(max_tokens, graphs[-1])
        )
        if self.table == "exported":
            return lookup_table(
                by_tokens[np.minimum(tokens, profile.verify.tokens[-1])], by_requests
            )
        if self.table == "additive":
            probes = np.unique([1, *range(_PROBE_TOKENS, graphs[-1], _PROBE_TOKENS), graphs[-1]])
            return lookup_table(np.interp(tokens, probes, by_tokens[probes]), by_requests)
        probes_ms = by_tokens[graphs] + by_requests[graphs // (self.k + 1)]
        floor = np.maximum(0, np.searchsorted(graphs, tokens, side="right") - 1)
        return lookup_table(probes_ms[floor], np.zeros(max_requests + 1))


@dataclass(frozen=True)
class Vllm(PrefixScheduled):
    type_name = "vllm"
    keys = LagKeys
    drafter_kinds = ("block",)

    lag: int = 1

    def planner_tokens(self, profile: Profile) -> int:
        return profile.verify.tokens[-1] if profile.graph_limit else 0

    def planner(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        """GPU time at its graphs' sizes, as a running maximum that is read at the next size up."""
        limit, graphs = profile.graph_limit or _VLLM_GRAPH_TOKENS, vllm_graph_tokens(profile)
        if profile.graph_limit:
            beyond = [size for size in profile.verify.tokens if size > limit] or [max_tokens]
        else:
            beyond = [limit * 3 // 2 * 2**power for power in range(max_tokens.bit_length())]
            beyond = [size for size in beyond if size < max_tokens] + [max_tokens]
        sizes = np.array([*graphs, *(size for size in beyond if size > graphs[-1])])
        on_gpu = profile.model_copy(update=_NO_HOST_TIME)
        by_tokens, by_requests = decode_costs(on_gpu, max(max_requests, sizes[-1]), sizes[-1])

        sample_ms, tokens = np.maximum.accumulate(by_tokens[sizes]), np.arange(max_tokens + 1)
        eager = min(len(graphs), len(sizes) - 1)
        eager_ms = interpolate(sizes[eager:].tolist(), sample_ms[eager:].tolist(), tokens)
        graph_ms = sample_ms.take(np.searchsorted(graphs, tokens), mode="clip")
        return lookup_table(
            np.where(tokens <= graphs[-1], graph_ms, eager_ms), np.maximum.accumulate(by_requests)
        )._replace(
            kv_read_ms_per_token=float(profile.kv_read_ms_per_token),
            prefill_attention_ms_per_pair=float(profile.prefill_attention_ms_per_pair),
        )
