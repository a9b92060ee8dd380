"""One repeat of one point: what it takes to run anywhere, and what comes of it."""

import gc
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from dspark_sim.errors import OUT_OF_MEMORY, InputError, is_out_of_memory
from dspark_sim.metrics.digest import Digest, digest_of
from dspark_sim.metrics.service import (
    Service,
    Slo,
    lifetime_s,
    measured_places,
    miss_causes,
    overload_score,
    service,
)
from dspark_sim.metrics.shortfall import Shortfall, shortfalls
from dspark_sim.metrics.summary import Metrics, optional_metrics, summarise, summarise_classes
from dspark_sim.sim.pool import StepSizes
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.sim.state import NS_PER_MS
from dspark_sim.sim.statistics import StepStatistics
from dspark_sim.sim.timeline import Timeline
from dspark_sim.workloads.traffic import NS_PER_S

DETAIL: dict[str, Any] = {"detail": True}  # marks a field that is neither keyed nor stored
_MANY_REQUESTS, _MANY_SESSIONS = 200_000, 1000


@dataclass(frozen=True, eq=False)
class Job:
    scenario: Scenario
    overload_probe: Scenario | None
    seed: int
    repeat: int
    slos: tuple[Slo | None, ...]  # by class
    records: bool = field(default=False, metadata=DETAIL)
    timeline: bool = field(default=False, metadata=DETAIL)
    step_statistics: bool = field(default=False, metadata=DETAIL)
    shortfalls: bool = False
    digest: bool = field(default=False, metadata=DETAIL)


@dataclass(frozen=True, eq=False)
class JobResult:
    metrics: Metrics
    optional_metrics: Metrics
    class_metrics: list[Metrics]
    miss_causes: Metrics
    overload_score: float
    step_sizes: list[StepSizes]  # of the replicas, then of any prefill pool
    lifetime_s: float = 0.0  # of a request, in timed traffic
    records: pd.DataFrame | None = field(default=None, metadata=DETAIL)
    timeline: pd.DataFrame | None = field(default=None, metadata=DETAIL)
    step_statistics: StepStatistics | None = field(default=None, metadata=DETAIL)
    shortfalls: list[Shortfall] = field(default_factory=list)  # by class
    digest: Digest | None = field(default=None, metadata=DETAIL)


@dataclass(frozen=True)
class Failure:
    cause: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if is_out_of_memory(error):
            return cls(f"it {OUT_OF_MEMORY}. Lower --workers or the requests, or give it more.")
        is_worded = isinstance(error, InputError)
        return cls(str(error) if is_worded else f"{type(error).__name__}: {error}")


def attempt(job: Job) -> JobResult | Failure:
    try:
        return _simulate(job)
    except Exception as error:  # whatever it is, the other points go on
        return Failure.of(error)
    finally:
        # A cluster is a cycle, and its arrays must not pile up. Young objects are cheap to collect.
        workload = job.scenario.workload
        many = _MANY_SESSIONS if workload.sessions else _MANY_REQUESTS
        gc.collect(2 if workload.total_requests > many else 1)


def _request_table(served: Service, scenario: Scenario) -> pd.DataFrame:
    """The measured requests, in the order in which they were sent."""
    sent, done = served.requests, served.served
    fates = [done, sent["queue_full"], sent["timed_out"]]
    names = np.array([kind.name for kind in scenario.workload.classes] or ["all"], dtype=object)
    columns = {
        "request": np.arange(len(sent)),
        "class": names[sent["request_class"]],
        "status": np.select(fates, ["completed", "queue_full", "timed_out"], "too_long"),
        "sent_s": sent["sent_ns"] / NS_PER_S,
        "finish_s": sent["finish_ns"] / NS_PER_S,
        **{f: sent[f] for f in ("input_tokens", "output_tokens", "cached_tokens", "preemptions")},
        "replica": np.where(done, sent["rank"] % scenario.replicas, np.nan),
        "rank": np.where(done, sent["rank"] // scenario.replicas, np.nan),
        "client_wait_ms": served.client_wait_ms,
        "queue_ms": np.where(done, sent["queue_ns"] / NS_PER_MS, np.nan),
        "ttft_ms": np.where(done, served.ttft_ms, np.nan),
        "tpot_ms": np.where(done & (sent["output_tokens"] > 1), served.tpot_ms, np.nan),
        "longest_gap_ms": np.where(done, sent["longest_gap_ns"] / NS_PER_MS, np.nan),
    }
    if scenario.workload.sessions is not None:
        columns["session"] = sent["session"] - scenario.workload.warm_up
    if scenario.workload.sessions is not None or scenario.host_kv_tokens:
        columns |= {name: sent[name] for name in ("host_tokens", "recomputed_tokens")}
    table = pd.DataFrame(columns | ({"met_slo": served.met} if served.is_judged else {}))
    return table.astype({"replica": "Int32", "rank": "Int32"})


def _timeline_table(timeline: Timeline, scenario: Scenario) -> pd.DataFrame:
    pools = ("prefill", "decode") if scenario.prefill_pool else ("all",)
    tables = zip(pools, timeline.columns(), strict=True)
    return pd.concat([pd.DataFrame({"pool": pool, **columns}) for pool, columns in tables])


def _simulate(job: Job) -> JobResult:
    scenario, workload = job.scenario, job.scenario.workload
    cluster = build_cluster(scenario, job.seed, job.repeat, step_statistics=job.step_statistics)
    timeline = Timeline(cluster) if job.timeline else None
    records = cluster.run()
    score = 0.0
    if (probe := job.overload_probe) is not None:
        is_own_probe = probe.workload == workload
        probed = records if is_own_probe else build_cluster(probe, job.seed, job.repeat).run()
        score = overload_score(probed, probe.workload)
    served = service(records, workload, job.slos)
    return JobResult(
        summarise(records, served, workload, scenario.gpus),
        optional_metrics(served),
        summarise_classes(records, served, len(workload.classes)),
        miss_causes(served, records.window_counts),
        score,
        [sizes for sizes in (records.step_sizes, records.prefill_step_sizes) if sizes],
        lifetime_s(served) if workload.is_timed else 0.0,
        _request_table(served, scenario) if job.records else None,
        _timeline_table(timeline, scenario) if timeline else None,
        records.step_statistics,
        shortfalls=shortfalls(served, workload, job.slos) if job.shortfalls else [],
        digest=digest_of(records, measured_places(records, workload)) if job.digest else None,
    )
