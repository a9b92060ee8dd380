"""What each session of a run went through, and the metrics of those that were measured."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.sim.state import NEVER_NS, NONE
from dspark_sim.workloads.traffic import NS_PER_S


class Spans(NamedTuple):
    """By session, in the order in which they began."""

    start_ns: NDArray[np.int64]
    finish_ns: NDArray[np.int64]  # of its last call so far
    model_ns: NDArray[np.int64]  # with at least one call in flight


def spans_of(calls: NDArray[Any]) -> Spans:
    """`calls` are in the order of sending. One that has not finished never does."""
    order = np.argsort(calls["session"], kind="stable")
    session, sent_ns, finish_ns = (
        calls[name][order] for name in ("session", "sent_ns", "finish_ns")
    )
    finish_ns = np.where(finish_ns == NONE, NEVER_NS, finish_ns)
    starts = np.flatnonzero(np.diff(session, prepend=NONE))
    latest_ns = np.concatenate(
        [np.maximum.accumulate(own) for own in np.split(finish_ns, starts[1:])]
    )
    covered_ns = np.roll(latest_ns, 1)  # by earlier calls, which overlap with sub-agents
    covered_ns[starts] = 0
    model_ns = np.add.reduceat(latest_ns - np.maximum(sent_ns, covered_ns), starts)
    return Spans(sent_ns[starts], np.maximum.reduceat(finish_ns, starts), model_ns)


def all_by_session(calls: NDArray[Any], flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(np.bincount(calls["session"] - calls["session"].min(), ~flags) == 0)


def session_metrics(
    calls: NDArray[Any], met: NDArray[np.bool_] | None, window_s: float
) -> dict[str, float]:
    """Times leave out the sessions that lost a call, which would look fast."""
    spans, whole = spans_of(calls), all_by_session(calls, ~calls["rejected"])
    times_s = (spans.finish_ns - spans.start_ns)[whole] / NS_PER_S
    times_s = times_s if whole.any() else np.array([math.nan])
    metrics = {
        "sessions": int(whole.sum()),
        "failed_sessions": int((~whole).sum()),
        "sessions_per_s": whole.sum() / (window_s or math.nan),
        "mean_session_s": float(times_s.mean()),
        "p50_session_s": float(np.percentile(times_s, 50)),
        "p99_session_s": float(np.percentile(times_s, 99)),
        "model_wait_fraction": float(spans.model_ns[whole].sum() / NS_PER_S / times_s.sum()),
    }
    if met is not None:
        metrics["session_attainment"] = float(all_by_session(calls, met).mean())
    return metrics
