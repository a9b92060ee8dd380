"""Benchmark results as runs, and simulating them. A run that would mislead a fit is refused."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from dspark_sim.benchmark_results import Benchmark, ServerInfo
from dspark_sim.errors import InputError
from dspark_sim.limits import (
    MAX_BATCH_REQUESTS,
    MAX_FIT_REQUESTS,
    MAX_FIT_RUNS,
    MAX_FIT_TOKENS,
    MAX_GAMMA,
    MAX_SECONDS,
    MAX_STEP_TOKENS,
    MAX_TOKENS,
)
from dspark_sim.metrics.service import service
from dspark_sim.metrics.summary import Metrics, summarise
from dspark_sim.policies.fixed import fixed_length
from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.drafters import Drafter
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.traces.survival import check_survival, survival_from_length
from dspark_sim.traces.synthesis import synthesise
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.traffic import Workload

_MIN_RUN_REQUESTS = 50  # a shorter one is not repeated more often than this one
MIN_LOADS = 3
_MAX_TRIMMED_SHARE = 0.02  # of drafts: an engine cuts a few short at the token budget
_MIN_FIGURE, _MAX_FIGURE = 1e-3, 1e9  # in ms, or in tokens per second
_NO_DRAFTER = ("none", "")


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


@dataclass(frozen=True)
class Run:
    place: str  # where it was read
    policy: Policy
    survival: tuple[float, ...]  # empty without speculation
    workload: Workload
    engine: Engine
    measured: Mapping[str, float]  # by the names of `summary.csv`
    listed_lengths: Lengths | None = None  # otherwise the workload's

    @property
    def in_flight(self) -> float:
        """About how many requests ran at once, by Little's law."""
        busy = self.measured["output_tok_s"] * self.tpot_ms / 1000
        return max(1.0, min(busy, self.workload.concurrency or math.inf))

    @property
    def tpot_ms(self) -> float:
        return self.measured.get("mean_tpot_ms") or self.measured["p50_tpot_ms"]

    @property
    def step_ms(self) -> float:
        return self.tpot_ms * (1 + sum(self.survival))


@dataclass(frozen=True)
class Assumptions:
    """What the user says of runs whose files do not."""

    drafter: Drafter
    k: int | None
    engine: Mapping[str, Any]  # fields of `Engine`


def simulate(
    run: Run, profile: Profile, planner_profile: Profile | None = None, min_requests: int = 400
) -> Metrics:
    """Its metrics, with `most_tokens` and `most_requests` for its largest step.

    A short run is repeated up to about `min_requests`, to quieten the draw of its texts.
    """
    scenario = Scenario(
        trace=_trace_with(run.survival or (0.0,)),
        profile=profile,
        planner_profile=planner_profile or profile,
        policy=run.policy,
        workload=run.workload,
        replicas=1,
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


def to_runs(
    benchmarks: Mapping[str, Benchmark], given: Assumptions, note: Callable[[str], None]
) -> list[Run]:
    """`note` hears what had to be assumed, once for each run that it concerns."""
    _check_one_deployment(benchmarks)
    runs = [to_run(place, benchmark, given, note) for place, benchmark in benchmarks.items()]
    _check_size(runs)
    if given.k and not any(run.policy.k for run in runs):
        raise InputError(
            "--k: no run has an accepted length, so none speculates. Add "
            "`spec_decode_acceptance_length` to those that do, or leave --k out."
        )
    loads = {(run.policy, run.workload) for run in runs}
    if len(loads) < MIN_LOADS:
        raise InputError(
            f"{', '.join(benchmarks)}: {len(loads)} distinct runs are too few to fit. Give at "
            f"least {MIN_LOADS}, from a lone request up to the load that you plan for."
        )
    return runs


def model_of(benchmark: Benchmark) -> str | None:
    return (
        benchmark.model_id or (benchmark.server_info and benchmark.server_info.model_path) or None
    )


def to_run(
    place: str, benchmark: Benchmark, given: Assumptions, note: Callable[[str], None]
) -> Run:
    _check_fixed_steps(place, benchmark)
    requests = _requests(place, benchmark)
    listed = _listed_lengths(place, benchmark, requests)
    if listed is None:
        note(
            "Every request was given its run's mean lengths. If the real ones varied, the run's "
            "drain is in the costs, which can then be 15% off. List them: vLLM's --save-detailed, "
            "or SGLang's --output-details."
        )
    input_tokens, output_tokens = (
        max(1, round(_required(place, benchmark, f"total_{side}_tokens") / requests))
        for side in ("input", "output")
    )
    engine = _engine(place, benchmark, given)
    longest = max([input_tokens + output_tokens, *map(sum, zip(*listed or (), strict=True))])
    if longest > min(MAX_TOKENS, (engine.kv_tokens or MAX_TOKENS) - engine.block_size):
        raise InputError(
            f"{place}: a request of {longest:,} tokens cannot fit the KV cache. Correct "
            "`kv_tokens`, or the lengths."
        )
    if output_tokens < 2 or (listed and max(listed.output_tokens) < 2):
        raise InputError(f"{place}: outputs of one token have no TPOT. Leave the run out.")
    if benchmark.request_rate == 0:
        raise InputError(f"{place}: `request_rate` is 0. Give the rate, or inf for no limit.")
    if benchmark.request_rate and requests / benchmark.request_rate > MAX_SECONDS:
        raise InputError(f"{place}: `request_rate` makes years of arrivals. Correct it.")
    if benchmark.request_rate and benchmark.burstiness not in (None, 1):
        note("Arrivals were simulated as Poisson, though `burstiness` was not 1.")

    survival = _survival(place, benchmark, given, note)
    policy = fixed_length(given.drafter, len(survival))
    concurrency = benchmark.max_concurrency or (None if benchmark.request_rate else requests)
    workload = Workload(concurrency, benchmark.request_rate, input_tokens, output_tokens, requests)
    return Run(place, policy, survival, workload, engine, _measured(place, benchmark), listed)


@lru_cache(maxsize=64)
def _trace_with(survival: tuple[float, ...]) -> Trace:
    return synthesise(survival)


def _check_size(runs: list[Run]) -> None:
    """A fit simulates every run some fifty times."""
    tokens = 0.0
    for count, run in enumerate(runs, start=1):
        tokens += run.workload.simulated_tokens(run.engine.max_num_batched_tokens)
        if count > MAX_FIT_RUNS or tokens > MAX_FIT_TOKENS:
            raise InputError(
                f"{run.place}: with this run, the fit is over the limit of {MAX_FIT_RUNS:,} runs "
                f"or {MAX_FIT_TOKENS:,} simulated tokens. Give fewer runs, or shorter ones."
            )


def _check_one_deployment(benchmarks: Mapping[str, Benchmark]) -> None:
    models = {model_of(benchmark): place for place, benchmark in benchmarks.items()}
    drafters = {
        benchmark.drafter: place
        for place, benchmark in benchmarks.items()
        if (benchmark.drafter or "").lower() not in _NO_DRAFTER
    }
    for column, what, found in (("model_id", "models", models), ("drafter", "drafters", drafters)):
        if len(named := [f"'{name}' ({place})" for name, place in found.items() if name]) > 1:
            raise InputError(
                f"the runs are of different {what}: {', '.join(named)}. A profile describes one. "
                f"Give its files alone, or choose with --where {column}=…"
            )


def _check_fixed_steps(place: str, benchmark: Benchmark) -> None:
    """A run is simulated as one replica that verifies a chain of k drafts, under a steady load."""
    server = benchmark.server_info or ServerInfo()
    for key, is_set in (
        ("speculative_eagle_topk", (server.speculative_eagle_topk or 1) > 1),
        ("speculative_adaptive", server.speculative_adaptive),
        ("speculative_dspark_sps_table_path", server.speculative_dspark_sps_table_path),
        ("dp_size", (server.dp_size or 1) > 1),
        ("ramp_up_strategy", benchmark.ramp_up_strategy),
    ):
        if is_set:
            raise InputError(
                f"{place}: ran with `{key}`, which a fit does not simulate. Benchmark without it."
            )


def _requests(place: str, benchmark: Benchmark) -> int:
    completed = int(_required(place, benchmark, "completed"))
    sent = benchmark.num_prompts or len(benchmark.output_lens or ()) or completed
    if failed := benchmark.failed or max(0, sent - completed):
        raise InputError(
            f"{place}: {failed:,} requests failed, and the time that they took is in its figures. "
            "Run it again, or leave it out."
        )
    if completed > MAX_FIT_REQUESTS:
        cause = f"is over the limit of {MAX_FIT_REQUESTS:,} requests. Give a shorter run."
        raise InputError(f"{place}: {cause}")
    return completed


def _required(place: str, benchmark: Benchmark, *keys: str) -> float:
    """The first of `keys` that is there and not zero."""
    for key in keys:
        if value := getattr(benchmark, key):
            return float(value)
    raise InputError(
        f"{place}: `{keys[0]}` is missing or 0. Give the whole result of a finished benchmark."
    )


def _listed_lengths(place: str, benchmark: Benchmark, requests: int) -> Lengths | None:
    inputs, outputs = benchmark.input_lens, benchmark.output_lens
    if not (inputs and outputs):
        return None
    if not len(inputs) == len(outputs) == requests or 0 in inputs or 0 in outputs:
        raise InputError(
            f"{place}: `input_lens` and `output_lens` must each hold {requests:,} positive "
            "lengths, one for each completed request. Run it again, or remove both lists."
        )
    return Lengths(tuple(inputs), tuple(outputs))


def _engine(place: str, benchmark: Benchmark, given: Assumptions) -> Engine:
    """The run's own figures come first, then the user's, then the engine's defaults."""
    server = benchmark.server_info or ServerInfo()
    for key, most in (
        ("max_running_requests", MAX_BATCH_REQUESTS),
        ("chunked_prefill_size", MAX_STEP_TOKENS),
    ):
        if (getattr(server, key) or 0) > most:
            raise InputError(f"{place}: `{key}` is over the limit of {most:,}. Correct it.")
    own: dict[str, Any] = {
        "kv_tokens": benchmark.kv_tokens or server.max_total_num_tokens,
        "max_num_seqs": server.max_running_requests,
        "max_num_batched_tokens": max(0, server.chunked_prefill_size or 0),
    }
    stated = {key: value for key, value in own.items() if value}
    return replace(
        Engine(prefill="first" if benchmark.is_sglang else "chunked"), **{**given.engine, **stated}
    )


def _survival(
    place: str, benchmark: Benchmark, given: Assumptions, note: Callable[[str], None]
) -> tuple[float, ...]:
    drafted, verified = benchmark.spec_decode_draft_tokens, benchmark.spec_decode_verified_tokens
    if drafted and verified is not None and verified < drafted * (1 - _MAX_TRIMMED_SHARE):
        raise InputError(
            f"{place}: only {verified / drafted:.0%} of its drafts were verified, so its steps had "
            "no fixed size. Fit on runs with adaptive verification off."
        )
    if rates := benchmark.spec_decode_per_position_acceptance_rates:
        check_survival(rates, f"{place}: spec_decode_per_position_acceptance_rates")
        if benchmark.k != len(rates):
            raise InputError(
                f"{place}: has {len(rates)} rates, but `k` is {benchmark.k}. Correct one."
            )
        return tuple(rates)

    k = (benchmark.server_info or ServerInfo()).drafts if benchmark.k is None else benchmark.k
    accept_len = benchmark.spec_decode_acceptance_length
    names_drafter = (benchmark.drafter or "").lower() not in _NO_DRAFTER
    if (k or (k is None and names_drafter)) and not accept_len:
        raise InputError(
            f"{place}: speculates, but has no accepted length. Add `spec_decode_acceptance_length`."
        )
    if not accept_len or (accept_len == 1 and not k):
        return ()
    k = given.k if k is None else k
    if k is None or not 1 <= k <= MAX_GAMMA:
        raise InputError(
            f"{place}: has an accepted length, but no number of drafts from 1 to {MAX_GAMMA}. "
            "Give --k, or a `k` in each run."
        )
    if benchmark.is_sglang:
        note("SGLang averages `accept_length` since the server started, not over one run.")
    return tuple(survival_from_length(accept_len, k, f"{place}: the accepted length"))


def _measured(place: str, benchmark: Benchmark) -> dict[str, float]:
    throughput = benchmark.output_throughput or (
        _required(place, benchmark, "total_output_tokens") / _required(place, benchmark, "duration")
    )
    tpot = "mean_tpot_ms" if benchmark.mean_tpot_ms else "p50_tpot_ms"
    measured = {
        "output_tok_s": throughput,
        tpot: _required(place, benchmark, "mean_tpot_ms", "median_tpot_ms"),
    }
    if benchmark.mean_ttft_ms:
        measured["mean_ttft_ms"] = benchmark.mean_ttft_ms
    for metric, value in measured.items():
        if not _MIN_FIGURE <= value <= _MAX_FIGURE:
            cause = f"`{metric}` is {value:g}, which no server gives. Check its unit."
            raise InputError(f"{place}: {cause}")
    return measured
