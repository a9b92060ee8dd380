"""Which steps are timed, and how their times reduce to a profile's terms."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import isotonic_regression

# vLLM's CUDA graphs, in tokens.
GRAPH_SIZES = (1, 2, 4, *range(8, 256, 8), *range(256, 513, 16))
_SHORT_CONTEXT_TOKENS = 16
_PROBE_REQUESTS = 32
_PROBE_CHUNK_TOKENS = 512


class Step(NamedTuple):
    requests: int
    tokens: int
    context_tokens: int  # of each request
    is_prefill: bool = False

    @property
    def prefill_pairs(self) -> int:
        pairs = self.tokens * self.context_tokens + self.tokens * (self.tokens + 1) // 2
        return pairs if self.is_prefill else 0


class Slopes(NamedTuple):
    """The profile's terms beside `verify`, under its names."""

    host_ms_per_request: float = 0.0
    kv_read_ms_per_token: float = 0.0
    prefill_attention_ms_per_pair: float = 0.0

    def ms(self, step: Step) -> float:
        uses = (step.requests, step.requests * step.context_tokens, step.prefill_pairs)
        return float(np.dot(self, uses))


@dataclass(frozen=True)
class Grid:
    gamma: int
    context_tokens: int
    max_requests: int
    max_tokens: int
    graphs: bool

    @property
    def request_counts(self) -> list[int]:
        return _about_doubling(self.max_requests)

    @property
    def chunk_tokens(self) -> int:
        return min(_PROBE_CHUNK_TOKENS, self.max_tokens)

    def steps(self) -> list[Step]:
        """By rising tokens: decodes that verify half their drafts, then prefills."""
        sizes = _about_doubling(self.max_tokens)
        if self.graphs:
            above = [size for size in sizes if size > GRAPH_SIZES[-1]]
            sizes = [size for size in GRAPH_SIZES if size <= self.max_tokens] + above
        return [
            self._decode(size) if self._can_decode(size) else Step(1, size, 0, True)
            for size in sizes
        ]

    def probes(self) -> list[tuple[Step, Step]]:
        """A pair of steps for each slope, differing in its cause and in earlier slopes' alone."""
        many = min(_PROBE_REQUESTS, self.max_requests, self.max_tokens)
        decode = self._decode(min(self.max_tokens, many * (self.gamma + 2) // 2))
        short, long = _SHORT_CONTEXT_TOKENS, _SHORT_CONTEXT_TOKENS + self.context_tokens
        return [
            (Step(math.ceil(many / (self.gamma + 1)), many, short), Step(many, many, short)),
            (decode._replace(context_tokens=short), decode._replace(context_tokens=long)),
            (Step(1, self.chunk_tokens, 0, True), Step(1, self.chunk_tokens, long, True)),
        ]

    def _can_decode(self, tokens: int) -> bool:
        return tokens <= self.max_requests * (self.gamma + 1)

    def _decode(self, tokens: int) -> Step:
        requests = max(math.ceil(tokens / (self.gamma + 1)), round(2 * tokens / (self.gamma + 2)))
        return Step(min(requests, self.max_requests), tokens, self.context_tokens)


def until_out_of_memory(sizes: Iterable[int], time_ms: Callable[[int], float]) -> dict[int, float]:
    found = {}
    for size in sizes:
        try:
            found[size] = time_ms(size)
        except torch.OutOfMemoryError:
            break
    return found


def solve_slopes(probes: Sequence[tuple[Step, Step]], differences_ms: Sequence[float]) -> Slopes:
    """A slope whose probe was not timed, or came out negative, is 0."""
    units = [Slopes(*row) for row in np.eye(len(probes)).tolist()]
    uses = np.array([[unit.ms(more) - unit.ms(less) for unit in units] for less, more in probes])
    timed = len(differences_ms)
    found = np.linalg.lstsq(uses[:timed, :timed], np.array(differences_ms))[0] if timed else []
    return Slopes(*(float(f"{max(0.0, slope):.4g}") for slope in found))


def rising(times_ms: Iterable[float]) -> list[float]:
    """The nearest curve that never falls: a dip would be noise that a scheduler then exploits."""
    return [float(f"{max(ms, 1e-4):.4g}") for ms in isotonic_regression(list(times_ms)).x]


def _about_doubling(most: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12, … and `most`."""
    sizes = {size * 2**power // 2 for size in (2, 3) for power in range(most.bit_length())}
    return sorted({size for size in sizes if size < most} | {most})
