"""The metrics of one run, and their means over repeats. NaN stands for undefined."""

import math
from collections.abc import Sequence
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field
from scipy.special import stdtrit

from dspark_sim.schema import Section
from dspark_sim.sim.cluster import Records
from dspark_sim.sim.state import NS_PER_MS
from dspark_sim.workloads.traffic import NS_PER_S, Workload

Metrics = dict[str, float]

_WITH_INTERVALS = (
    "output_tok_s",
    "output_tok_s_per_gpu",
    "mean_tpot_ms",
    "p99_tpot_ms",
    "mean_ttft_ms",
    "p99_ttft_ms",
    "accept_len",
    "verify_len",
    "wasted_fraction",
    "slo_attainment",
)


class Slo(Section):
    """A request meets the SLO when it meets both limits. A rejected request does not.

    Any wait at the client counts towards `ttft_ms`.
    """

    user_tok_s: Annotated[float, Field(gt=0)] | None = None
    ttft_ms: Annotated[float, Field(gt=0)] | None = None
    attainment: Annotated[float, Field(gt=0, le=1)] = 0.95


def summarise(records: Records, workload: Workload, gpus: int, slo: Slo | None) -> Metrics:
    """Latencies are those of the measured requests; rates are those of the window."""
    sent = records.requests[workload.measured]
    done = sent[~sent["rejected"]]
    ttft_ms = (done["first_token_ns"] - done["sent_ns"]) / NS_PER_MS
    held_ms = (sent["sent_ns"] - sent["due_ns"]) / NS_PER_MS
    has_tpot = done["output_tokens"] > 1
    decode_ms = (done["finish_ns"] - done["first_token_ns"]) / NS_PER_MS
    tpot_ms = decode_ms / np.maximum(1, done["output_tokens"] - 1)

    counts = records.window_counts
    duration_s = (records.window_ns[1] - records.window_ns[0]) / NS_PER_S
    output_tok_s = _ratio(counts["output_tokens"], duration_s)
    metrics = {
        "completed": len(done),
        "rejected": len(sent) - len(done),
        "output_tokens": int(done["output_tokens"].sum(dtype=np.int64)),
        "duration_s": duration_s,
        "preemptions": int(done["preemptions"].sum(dtype=np.int64)),
        "output_tok_s": output_tok_s,
        "output_tok_s_per_gpu": output_tok_s / gpus,
        "mean_tpot_ms": _ratio(tpot_ms.sum(), has_tpot.sum()),
        "p50_tpot_ms": _percentile(tpot_ms[has_tpot], 50),
        "p99_tpot_ms": _percentile(tpot_ms[has_tpot], 99),
        "mean_ttft_ms": _ratio(ttft_ms.sum(), len(done)),
        "p99_ttft_ms": _percentile(ttft_ms, 99),
        "mean_client_wait_ms": float(held_ms.mean()) if workload.rate else math.nan,
        "accept_len": _ratio(counts["round_output_tokens"], counts["rounds"]),
        "verify_len": _ratio(counts["verified_tokens"], counts["rounds"]),
        "wasted_fraction": _ratio(counts["rejected_drafts"], counts["verified_tokens"]),
    }
    if slo is not None:
        fast = tpot_ms <= (1000 / slo.user_tok_s if slo.user_tok_s else math.inf)
        prompt = held_ms[~sent["rejected"]] + ttft_ms <= (slo.ttft_ms or math.inf)
        metrics["slo_attainment"] = float((fast & prompt).sum() / len(sent))
    return metrics


def over_repeats(repeats: Sequence[Metrics]) -> Metrics:
    """Means, then `user_tok_s`, then the half-widths of the 95% intervals."""
    values = {name: [metrics[name] for metrics in repeats] for name in repeats[0]}
    means = {name: float(np.mean(column)) for name, column in values.items()}
    widths = {f"{name}_ci95": ci95(values[name]) for name in _WITH_INTERVALS if name in values}
    speed = 1000 / means["mean_tpot_ms"]
    speed_ci95 = speed * widths["mean_tpot_ms_ci95"] / means["mean_tpot_ms"]
    return {**means, "user_tok_s": speed, **widths, "user_tok_s_ci95": speed_ci95}


def ci95(values: Sequence[float] | NDArray[np.float64]) -> float:
    """Half the width of Student's 95% interval for the mean."""
    if len(values) < 2:
        return math.nan
    spread = np.std(np.subtract(values, values[0]), ddof=1)  # exactly 0 for equal values
    return float(stdtrit(len(values) - 1, 0.975) * spread / math.sqrt(len(values)))


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def _percentile(values: NDArray[np.float64], percent: float) -> float:
    return float(np.percentile(values, percent)) if len(values) else math.nan
