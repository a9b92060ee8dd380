"""The points of an experiment. Whatever can be refused is refused here, before any simulation."""

from dataclasses import dataclass, replace

import numpy as np

from dspark_sim.experiment.contenders import Contender, choose_baseline, list_contenders
from dspark_sim.experiment.grid import Values, as_cell, combination_count, combinations, swept_keys
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.profiles.costs import verify_ms
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import Scenario
from dspark_sim.sim.state import NEVER_NS
from dspark_sim.workloads.lengths import mean_length
from dspark_sim.workloads.traffic import NS_PER_S, OPEN_LOOP_REQUESTS, Workload, request_counts

_MOST_POINTS = 20_000
_MOST_REQUESTS = 30_000_000  # in one run, warm-up and cool-down included
_COLUMN_NAMES = {"output_tokens": "workload.output_tokens"}  # a metric has the short name


@dataclass(frozen=True, eq=False)
class Point:
    contender: Contender
    load: Values  # concurrency and rate
    panel: Values  # the swept settings that are neither the load axis nor the policy's
    scenario: Scenario
    overload_probe: Scenario | None  # for an open loop: the steady run that tells if it keeps up


@dataclass(frozen=True)
class Sweep:
    inputs: Inputs
    points: list[Point]
    baseline: Contender
    load_axis: str  # the setting that moves a policy along its frontier
    policy_columns: list[str]


def expand(inputs: Inputs) -> Sweep:
    settings = inputs.settings
    sections = (settings.engine, settings.cluster, settings.workload)
    count = combination_count(*sections) * sum(map(combination_count, settings.policies))
    if count > _MOST_POINTS:
        cause = (
            f"the lists make {count:,} points, over the limit of {_MOST_POINTS:,}. Shorten them."
        )
        raise inputs.document.error((), cause)

    profile = inputs.profile(settings.profile, ("profile",))
    contenders = list_contenders(inputs)
    swept = swept_keys(*sections)
    by_rate = "rate" in swept or settings.workload.concurrency is None
    load_axis = "rate" if by_rate else "concurrency"
    points = []
    for values in combinations(*sections):
        load = {key: values[key] for key in ("concurrency", "rate")}
        panel = {_COLUMN_NAMES.get(k, k): as_cell(values[k]) for k in swept if k != load_axis}
        workload, probe = _workloads(inputs, values, profile)
        for contender in contenders:
            scenario = _scenario(inputs, contender, values, profile, workload)
            overload_probe = None if probe is None else replace(scenario, workload=probe)
            points.append(Point(contender, load, panel, scenario, overload_probe))
    points.sort(key=lambda point: contenders.index(point.contender))
    policy_columns = dict.fromkeys(key for p in settings.policies for key in swept_keys(p))
    return Sweep(inputs, points, choose_baseline(inputs, contenders), load_axis, [*policy_columns])


def _scenario(
    inputs: Inputs, contender: Contender, values: Values, profile: Profile, workload: Workload
) -> Scenario:
    kv_tokens = values["kv_tokens"] or profile.kv_tokens
    if kv_tokens is not None and kv_tokens < values["block_size"]:
        cause = f"{kv_tokens} KV tokens are less than one block. Raise it, or lower `block_size`."
        if values["kv_tokens"]:
            raise inputs.document.error(("engine", "kv_tokens"), cause)
        raise inputs.document.error(("profile",), f"in {inputs.name_of(profile)}, {cause}")
    return Scenario(
        trace=contender.trace,
        profile=profile,
        planner_profile=contender.planner_profile,
        policy=contender.policy,
        workload=workload,
        prefill=values["prefill"],
        max_num_seqs=values["max_num_seqs"],
        max_num_batched_tokens=values["max_num_batched_tokens"],
        block_size=values["block_size"],
        kv_tokens=kv_tokens,
        replicas=values["replicas"],
        router=values["router"],
    )


def _workloads(
    inputs: Inputs, values: Values, profile: Profile
) -> tuple[Workload, Workload | None]:
    """The workload to measure, and for an open loop the one to judge overload on."""
    concurrency, rate = values["concurrency"], values["rate"]
    in_flight = concurrency or _requests_in_flight(values, profile)

    def workload(requests: int | None, steady: bool) -> Workload:
        counts = request_counts(in_flight, values["output_tokens"], rate is None, requests, steady)
        if (
            sum(counts) > _MOST_REQUESTS
            or sum(counts) / (rate or np.inf) > NEVER_NS / NS_PER_S / 10
        ):
            cause = f"needs {sum(counts):,} requests, or years of arrivals. Shrink the run."
            raise inputs.document.error(("workload",), cause)
        lengths = (values["input_tokens"], values["output_tokens"])
        return Workload(concurrency, rate, *lengths, *counts, domains=values["domains"])

    measured = workload(values["requests"], steady=inputs.settings.measure == "steady")
    if concurrency is not None:
        return measured, None
    return measured, workload(max(measured.requests, OPEN_LOOP_REQUESTS), steady=True)


def _requests_in_flight(values: Values, profile: Profile) -> float:
    """Little's law for plain decoding: a policy-free guess that only sizes an open loop's run."""
    rate_per_ms = values["rate"] / values["replicas"] / 1000
    input_tokens, output_tokens = (
        mean_length(values[k]) for k in ("input_tokens", "output_tokens")
    )
    kv_tokens = values["kv_tokens"] or profile.kv_tokens or np.inf
    batch = np.arange(1, max(1, int(min(values["max_num_seqs"], kv_tokens / input_tokens))) + 1)
    prefill_per_output = input_tokens / output_tokens if values["prefill"] == "chunked" else 0
    step_ms = verify_ms(profile, np.ceil(batch * (1 + prefill_per_output)).astype(np.int64))
    step_ms += profile.host_ms_per_step + profile.host_ms_per_request * batch
    step_ms += profile.kv_read_ms_per_token * batch * (input_tokens + output_tokens / 2)
    keeps_up = batch >= rate_per_ms * output_tokens * step_ms
    return float(values["replicas"] * (batch[keeps_up][0] if keeps_up.any() else batch[-1]))
