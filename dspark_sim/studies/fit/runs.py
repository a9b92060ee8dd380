"""A benchmark run as the simulator repeats it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dspark_sim.metrics.service import service
from dspark_sim.metrics.summary import Metrics, summarise
from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.traces.synthesis import synthesise
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.lengths import mean_length
from dspark_sim.workloads.traffic import Workload

METRIC_NAMES = {
    "output_tok_s": "throughput",
    "mean_tpot_ms": "TPOT",
    "p50_tpot_ms": "TPOT",
    "mean_ttft_ms": "TTFT",
}
_MIN_RUN_REQUESTS = 50  # a shorter one is not repeated more often than this one


class Lengths(NamedTuple):
    input_tokens: tuple[int, ...]
    output_tokens: tuple[int, ...]


@dataclass(frozen=True)
class Engine:
    prefill: str = "chunked"
    kv_tokens: int | None = None
    max_num_seqs: int = 1024
    max_num_batched_tokens: int = 8192
    block_size: int = 16
    preset: str | None = None


@dataclass(frozen=True)
class Run:
    place: str  # where it was read
    policy: Policy
    survival: tuple[float, ...]  # empty without speculation
    workload: Workload
    engine: Engine
    measured: Mapping[str, float]  # by the names of `summary.csv`
    listed_lengths: Lengths | None = None  # otherwise the workload's
    trace: Trace | None = None  # otherwise one is generated from `survival`
    trimmed_accept_len: float | None = None  # as a run with adaptive verification reported it

    @property
    def in_flight(self) -> float:
        """About how many requests ran at once, by Little's law."""
        most = min(self.workload.concurrency or math.inf, self.workload.requests)
        offered = (self.workload.rate or math.inf) * mean_length(self.workload.output_tokens)
        tok_s = self.measured.get("output_tok_s", offered)
        return max(1.0, min(tok_s * (self.figure("TPOT") or math.inf) / 1000, most))

    def figure(self, name: str) -> float | None:
        """What it measured of throughput, TPOT or TTFT."""
        return next(
            (v for metric, v in self.measured.items() if METRIC_NAMES[metric] == name), None
        )

    @property
    def tpot_ms(self) -> float:
        return self.figure("TPOT") or 1000 * self.in_flight / self.measured["output_tok_s"]

    @property
    def output_tokens(self) -> float:
        return mean_length(self.workload.output_tokens)

    @property
    def longest_request(self) -> int:
        listed = map(sum, zip(*self.listed_lengths or (), strict=True))
        return max([round(self.prompt_tokens + self.output_tokens), *listed])

    @property
    def context_tokens(self) -> float:
        return self.prompt_tokens + self.output_tokens / 2

    @property
    def prompt_tokens(self) -> float:
        return mean_length(self.workload.input_tokens)

    @property
    def step_ms(self) -> float:
        return self.tpot_ms * (1 + sum(self.survival))


def simulate(
    run: Run, profile: Profile, planner_profile: Profile | None = None, min_requests: int = 400
) -> Metrics:
    """Its metrics, with `most_tokens` and `most_requests` for its largest step.

    A short run is repeated up to about `min_requests`, to quieten the draw of its texts.
    """
    scenario = Scenario(
        trace=run.trace or _trace_with(run.survival or (0.0,)),
        profile=profile,
        planner_profile=planner_profile or profile,
        policy=run.policy,
        workload=run.workload,
        replicas=1,
        dp_ranks=profile.dp_ranks,
        router="least-loaded",
        **vars(run.engine),
    )
    repeats = []
    for repeat in range(math.ceil(min_requests / max(_MIN_RUN_REQUESTS, run.workload.requests))):
        cluster = build_cluster(scenario, seed=0, repeat=repeat)
        if run.listed_lengths:
            cluster.requests["input_tokens"], cluster.requests["output_tokens"] = run.listed_lengths
        records = cluster.run()
        metrics = summarise(records, service(records, run.workload), run.workload, profile.gpus)
        repeats.append(metrics | records.step_sizes._asdict())
    return {
        name: float((np.max if name.startswith("most_") else np.mean)([r[name] for r in repeats]))
        for name in repeats[0]
    }


def time_error(metric: str, predicted: float, measured: float) -> float:
    """The relative error in time, which is close to linear in costs. Throughput is inverted."""
    return measured / predicted - 1 if metric == "output_tok_s" else predicted / measured - 1


@lru_cache(maxsize=64)
def _trace_with(survival: tuple[float, ...]) -> Trace:
    return synthesise(survival)
