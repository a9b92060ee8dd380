"""What each measured request got, and whether that meets its SLO."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from dspark_sim.schema import Section
from dspark_sim.sim.cluster import Records
from dspark_sim.sim.state import NS_PER_MS
from dspark_sim.workloads.traffic import Workload

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]


class Slo(Section):
    """A request meets the SLO when it meets both limits. A rejected request does not.

    Any wait at the client counts towards `ttft_ms`.
    """

    user_tok_s: Annotated[float, Field(gt=0)] | None = None
    ttft_ms: Annotated[float, Field(gt=0)] | None = None
    attainment: Annotated[float, Field(gt=0, le=1)] = 0.95


class Service(NamedTuple):
    """One entry per measured request. Times mean nothing where it was not served."""

    requests: NDArray[Any]
    served: Flags
    held_ms: Floats  # at the client, by a cap on an open loop
    ttft_ms: Floats
    tpot_ms: Floats  # 0 for an output of one token
    ttft_limit_ms: Floats
    fast: Flags
    prompt: Flags
    has_slo: Flags
    is_judged: bool  # some class has an SLO, though none of its requests may have been drawn

    @property
    def met(self) -> Flags:
        return self.served & self.fast & self.prompt


def service(records: Records, workload: Workload, slos: Sequence[Slo | None] = (None,)) -> Service:
    """`slos` has one entry for each class, or one in all if there are no classes."""
    sent = records.requests[workload.measured]
    held_ms = (sent["sent_ns"] - sent["due_ns"]) / NS_PER_MS * workload.is_open
    ttft_ms = (sent["first_token_ns"] - sent["sent_ns"]) / NS_PER_MS
    decode_ms = (sent["finish_ns"] - sent["first_token_ns"]) / NS_PER_MS
    tpot_ms = decode_ms / np.maximum(1, sent["output_tokens"] - 1)

    limits = [slo or Slo() for slo in slos]
    tpot_limit_ms, ttft_limit_ms = np.array(
        [
            [1000 / slo.user_tok_s if slo.user_tok_s else math.inf for slo in limits],
            [slo.ttft_ms or math.inf for slo in limits],
        ]
    )[:, sent["request_class"]]
    fast, prompt = tpot_ms <= tpot_limit_ms, held_ms + ttft_ms <= ttft_limit_ms
    has_slo = np.array([slo is not None for slo in slos])[sent["request_class"]]
    times_ms = (held_ms, ttft_ms, tpot_ms, ttft_limit_ms)
    return Service(sent, ~sent["rejected"], *times_ms, fast, prompt, has_slo, any(slos))


def miss_causes(served: Service, counts: dict[str, float]) -> dict[str, float]:
    """Shares of the requests, by the first reason that each missed its SLO.

    The `waits_for` entries share out the time spent in queues, by what the rank had run out of.
    """
    sent = served.requests
    never_began = sent["timed_out"] & (sent["generated"] == 0)
    unqueued_ms = served.ttft_ms - sent["queue_ns"] / NS_PER_MS
    reasons = {
        "too_long": sent["rejected"] & ~sent["queue_full"] & ~sent["timed_out"],
        "preempted": sent["preemptions"] > 0,
        "queue_full": sent["queue_full"],
        "slow": (sent["timed_out"] & ~never_began) | (served.served & ~served.fast),
        "long_prefill": served.served & (unqueued_ms > served.ttft_limit_ms),
        "queued": np.True_,
    }
    unexplained, shares = served.has_slo & ~served.met, {}
    for name, applies in reasons.items():
        shares[name] = float((unexplained & applies).mean())
        unexplained &= ~applies
    waits = {name: count for name, count in counts.items() if name.startswith("waits_for")}
    return shares | {name: count / max(1, sum(waits.values())) for name, count in waits.items()}
