"""The corpus of public benchmark runs, and how the simulator repeats one."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import pandas as pd

from dspark_sim.metrics.service import service
from dspark_sim.metrics.summary import Metrics, summarise
from dspark_sim.policies.fixed import NoSpeculation, fixed_length
from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.drafters import METHODS
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.studies.validation.case import published
from dspark_sim.traces.survival import survival_from_length
from dspark_sim.traces.synthesis import synthesise
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.lengths import Length, LogNormal, Uniform
from dspark_sim.workloads.traffic import Workload

METRICS = ("mean_tpot_ms", "p50_tpot_ms", "mean_ttft_ms", "output_tok_s")
_WAVES = 10  # requests for each client, where a run does not say
_SMALL_BUDGET_GPUS = ("A100", "GB10", "RTX-4090")


@dataclass(frozen=True)
class PublicRun:
    source: str
    family: str
    server: int  # tells deployments apart, also those that differ only in their software
    deployment: Deployment
    policy: Policy
    accept_len: float
    workload: Workload
    input_tokens: float
    output_tokens: float
    max_running: int
    measured: dict[str, float]

    @property
    def tpot_metric(self) -> str:
        return "mean_tpot_ms" if "mean_tpot_ms" in self.measured else "p50_tpot_ms"

    @property
    def step_tokens(self) -> int:
        own = self.deployment
        return 2048 if own.engine == "vllm" and own.gpu.startswith(_SMALL_BUDGET_GPUS) else 8192

    def kv_tokens(self, profile: Profile) -> int | None:
        drafter = self.policy.drafter
        context = self.input_tokens + self.output_tokens / 2
        return profile.kv_tokens_at(context, drafter.curve(profile) if drafter else None)

    def simulate(self, profile: Profile) -> Metrics:
        """The whole run, with its ramp-up and drain, as benchmarks report it."""
        scenario = Scenario(
            trace=_trace(round(self.accept_len, 2), max(1, self.policy.k)),
            profile=profile,
            planner_profile=profile,
            policy=self.policy,
            workload=self.workload,
            prefill=profile.prefill,
            max_num_seqs=self.max_running,
            max_num_batched_tokens=self.step_tokens,
            block_size=16,
            kv_tokens=self.kv_tokens(profile),
            replicas=1,
            router="least-loaded",
            dp_ranks=profile.dp_ranks,
        )
        records = build_cluster(scenario, seed=0, repeat=0).run()
        return summarise(records, service(records, self.workload), self.workload, scenario.gpus)


def public_runs() -> list[PublicRun]:
    rows = published("corpus").to_dict("records")
    return [_run({str(k): v for k, v in row.items() if not pd.isna(v)}) for row in rows]


def _run(row: dict[str, Any]) -> PublicRun:
    keys = {key: row[key] for key in Deployment.model_fields if key in row}
    concurrency = int(row["concurrency"]) if "concurrency" in row else None
    requests = int(row.get("requests") or _WAVES * row["concurrency"])
    workload = Workload(
        concurrency or (None if "rate" in row else requests),
        row.get("rate"),
        _length(row["input_tokens"], row["lengths"]),
        _length(row["output_tokens"], row["lengths"]),
        requests,
        burstiness=row.get("burstiness", 1.0),
    )
    is_small = row["engine"] == "vllm" and row["gpu"].startswith(_SMALL_BUDGET_GPUS)
    max_running = row.get("max_running", (256 if is_small else 1024) * row["dp"])
    return PublicRun(
        row["source"],
        row["family"],
        row["deployment"],
        Deployment(**keys),
        fixed_length(METHODS[row["method"]], int(row["k"])) if "method" in row else NoSpeculation(),
        row.get("accept_len", 1.0),
        workload,
        row["input_tokens"],
        row["output_tokens"],
        math.ceil(max_running / row["dp"]),
        {metric: row[metric] for metric in METRICS if metric in row},
    )


def _length(mean: float, kind: str) -> Length:
    if kind == "ratio-0.8":
        return Uniform(type="uniform", min=round(mean * 8 / 9), max=round(mean * 10 / 9))
    if kind == "sharegpt":
        return LogNormal(type="lognormal", mean=mean, std=mean, max=2048)
    return round(mean)


@cache
def _trace(accept_len: float, drafts: int) -> Trace:
    return synthesise(survival_from_length(accept_len, drafts, "accept_len"), responses=32)
