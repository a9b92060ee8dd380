"""The metrics of one run, and their means over repeats. NaN stands for undefined."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dspark_sim.metrics.intervals import ci95
from dspark_sim.metrics.service import Flags, Service
from dspark_sim.metrics.sessions import session_metrics
from dspark_sim.sim.cluster import Records
from dspark_sim.workloads.traffic import NS_PER_S, Workload

Metrics = dict[str, float]

THROUGHPUT, SPEED, ATTAINMENT = "output_tok_s_per_gpu", "user_tok_s", "slo_attainment"
METRIC_NAMES = {THROUGHPUT: "throughput", SPEED: "speed per user", ATTAINMENT: "SLO attainment"}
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
    "mean_session_s",
    "session_attainment",
)


def summarise(records: Records, served: Service, workload: Workload, gpus: int) -> Metrics:
    """Latencies are those of the measured requests; rates are those of the window."""
    counts, everyone = records.window_counts, np.ones_like(served.served)
    duration_s, output_tok_s = _window(records)
    totals = _totals(served, everyone)
    metrics = {
        **totals,
        "duration_s": duration_s,
        "preemptions": _sum(served, "preemptions", served.served),
        "output_tok_s": output_tok_s,
        "output_tok_s_per_gpu": output_tok_s / gpus,
        **_latencies(served, everyone),
        "mean_client_wait_ms": float(served.client_wait_ms.mean())
        if workload.is_open
        else math.nan,
        "accept_len": _ratio(counts["round_output_tokens"], counts["rounds"]),
        "verify_len": _ratio(counts["verified_tokens"], counts["rounds"]),
        "wasted_fraction": _ratio(counts["rejected_drafts"], counts["verified_tokens"]),
    }
    if workload.sessions is not None:
        met = served.met if served.is_judged else None
        metrics |= session_metrics(served.requests, met, duration_s)
    return metrics | (_against_slo(records, served, everyone) if served.is_judged else {})


def summarise_classes(records: Records, served: Service, classes: int) -> list[Metrics]:
    members = [served.requests["request_class"] == number for number in range(classes)]
    return [
        {
            **_totals(served, chosen),
            "output_tok_s": _tok_s_of(records, served, chosen),
            **_latencies(served, chosen),
            **_against_slo(records, served, chosen),
        }
        for chosen in members
    ]


def optional_metrics(served: Service) -> Metrics:
    """Those that are reported only where a setting makes them matter."""
    cached, inputs = (_sum(served, f, served.served) for f in ("cached_tokens", "input_tokens"))
    on_host = _sum(served, "host_tokens", served.served)
    return {
        "queue_full": int(served.requests["queue_full"].sum()),
        "timed_out": int(served.requests["timed_out"].sum()),
        "cached_fraction": _ratio(cached, inputs),
        "gpu_hit_fraction": _ratio(cached - on_host, inputs),
        "host_hit_fraction": _ratio(on_host, inputs),
        "recomputed_fraction": _ratio(_sum(served, "recomputed_tokens", served.served), inputs),
    }


def over_repeats(repeats: Sequence[Metrics]) -> Metrics:
    """Means, then `user_tok_s`, then the half-widths of the 95% intervals."""
    values = {name: [metrics[name] for metrics in repeats] for name in repeats[0]}
    means = {name: float(np.mean(column)) for name, column in values.items()}
    widths = {f"{name}_ci95": ci95(values[name]) for name in _WITH_INTERVALS if name in values}
    speed = 1000 / means["mean_tpot_ms"]
    speed_ci95 = speed * widths["mean_tpot_ms_ci95"] / means["mean_tpot_ms"]
    return {**means, "user_tok_s": speed, **widths, "user_tok_s_ci95": speed_ci95}


def by_repeat(repeats: Sequence[Metrics], metric: str) -> list[float]:
    if metric == SPEED:
        return [1000 / (metrics["mean_tpot_ms"] or math.nan) for metrics in repeats]
    return [metrics[metric] for metrics in repeats]


def _window(records: Records) -> tuple[float, float]:
    """Its length in seconds, and its output tokens per second."""
    duration_s = (records.window_ns[1] - records.window_ns[0]) / NS_PER_S
    return duration_s, _ratio(records.window_counts["output_tokens"], duration_s)


def _totals(served: Service, chosen: Flags) -> Metrics:
    done = chosen & served.served
    return {
        "completed": int(done.sum()),
        "rejected": int((chosen & ~done).sum()),
        "output_tokens": _sum(served, "output_tokens", done),
    }


def _latencies(served: Service, chosen: Flags) -> Metrics:
    done = chosen & served.served
    ttft_ms = served.ttft_ms[done]
    tpot_ms = served.tpot_ms[done & (served.requests["output_tokens"] > 1)]
    return {
        "mean_tpot_ms": _ratio(served.tpot_ms[done].sum(), len(tpot_ms)),
        "p50_tpot_ms": _percentile(tpot_ms, 50),
        "p99_tpot_ms": _percentile(tpot_ms, 99),
        "mean_ttft_ms": _ratio(ttft_ms.sum(), len(ttft_ms)),
        "p99_ttft_ms": _percentile(ttft_ms, 99),
    }


def _against_slo(records: Records, served: Service, chosen: Flags) -> Metrics:
    judged = chosen & served.has_slo
    met = judged & served.met
    return {
        "slo_attainment": _ratio(met.sum(), judged.sum()),
        "goodput_tok_s": _tok_s_of(records, served, met),
        "goodput_req_s": _ratio(met.sum(), _window(records)[0]),
    }


def _tok_s_of(records: Records, served: Service, chosen: Flags) -> float:
    """A steady window holds other requests too, so its throughput is shared out by tokens."""
    (duration_s, output_tok_s), tokens = _window(records), _sum(served, "generated", chosen)
    total, timed_out = _sum(served, "generated", np.ones_like(chosen)), served.requests["timed_out"]
    if len(records.requests) != len(served.requests):
        return output_tok_s * tokens / total if total else output_tok_s * float(chosen.mean())
    # A step that outlasts the last time-out is in the window only in part.
    late = total - records.window_counts["output_tokens"]
    own_share = _sum(served, "generated", chosen & timed_out) / max(
        1, _sum(served, "generated", timed_out)
    )
    return _ratio(tokens - late * own_share, duration_s)


def _sum(served: Service, field: str, chosen: Flags) -> int:
    return int(served.requests[field][chosen].sum(dtype=np.int64))


def _ratio(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else math.nan


def _percentile(values: NDArray[np.float64], percent: float) -> float:
    return float(np.percentile(values, percent)) if len(values) else math.nan
