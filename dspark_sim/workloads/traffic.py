"""Generating the requests of one run."""

import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dspark_sim.workloads.lengths import Length, lengths_at, representative_lengths

NS_PER_S = 10**9
_CLOSED_LOOP_REQUESTS = 300
OPEN_LOOP_REQUESTS = 2000  # random arrivals need more requests for the same precision


@dataclass(frozen=True)
class Workload:
    """A closed loop (`concurrency`), Poisson arrivals (`rate`), or arrivals under a cap (both)."""

    concurrency: int | None
    rate: float | None
    input_tokens: Length
    output_tokens: Length
    requests: int  # those that are measured
    warm_up: int = 0  # sent before them
    cool_down: int = 0  # sent after them, at most, to keep up the load until they finish
    domains: Mapping[str, float] | None = None

    @property
    def measured(self) -> slice:
        return slice(self.warm_up, self.warm_up + self.requests)

    @property
    def total_requests(self) -> int:
        return self.warm_up + self.requests + self.cool_down


@dataclass(frozen=True)
class Traffic:
    """One entry per request, in the order in which they are sent."""

    due_ns: NDArray[np.int64]  # the earliest that each may be sent
    input_tokens: NDArray[np.int32]
    output_tokens: NDArray[np.int32]
    full_tokens: NDArray[np.int32]  # prompt and output, before the first wave is cut short
    text_draws: NDArray[np.float64]  # [requests, 2]: they pick its rows of the trace


def request_counts(
    in_flight: float, output_tokens: Length, closed: bool, requests: int | None, steady: bool
) -> tuple[int, int, int]:
    """Measured, warm-up and cool-down requests for a load that keeps about `in_flight` running."""
    lives = representative_lengths(output_tokens)
    lives /= lives.mean()
    # Long requests hold their slots for longer, so those running outlive the average request.
    # This many requests pass during the life of a running one.
    turnover = in_flight * float(np.mean(lives**2))
    if requests is None:
        least = _CLOSED_LOOP_REQUESTS if closed else OPEN_LOOP_REQUESTS
        requests = max(least, math.ceil(10 * turnover))
    if not steady:
        return requests, 0, 0
    warm_up = max(math.ceil((3 if closed else 5) * turnover), requests // 10)
    return requests, warm_up, requests + math.ceil(in_flight * (8 + 2 * lives.max()))


def generate(workload: Workload, seed: int, repeat: int) -> Traffic:
    """Request i's draws depend only on the seed, the repeat and i."""
    count = workload.total_requests

    def stream(purpose: str) -> np.random.Generator:
        return np.random.default_rng([zlib.crc32(purpose.encode()), repeat, seed])

    due_ns = np.zeros(count, dtype=np.int64)
    if workload.rate is not None:
        gaps_s = -np.log1p(-stream("arrivals").random(count - 1)) / workload.rate
        due_ns[1:] = np.cumsum(gaps_s) * NS_PER_S

    output_tokens = lengths_at(workload.output_tokens, stream("outputs").random(count))
    input_tokens = lengths_at(workload.input_tokens, stream("inputs").random(count))
    full_tokens = input_tokens + output_tokens
    if workload.concurrency is not None:
        # The first wave starts part-way through, or equal lengths would finish together for ever.
        # Even spacing would last for ever too, and no two prefills would share a step.
        wave = min(workload.concurrency, workload.warm_up)
        output_tokens[:wave] = np.ceil(output_tokens[:wave] * (1 - stream("stagger").random(wave)))
    text_draws = stream("text").random((count, 2))
    return Traffic(due_ns, input_tokens, output_tokens, full_tokens, text_draws)
