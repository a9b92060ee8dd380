"""The points of an experiment. Whatever can be refused is refused here, before any simulation."""

import math
from dataclasses import dataclass, field, replace

from dspark_sim.experiment.grid import (
    Options,
    Values,
    as_cell,
    combination_count,
    combinations,
    describe,
    options_of,
    swept_keys,
)
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.policies import PolicyVariant, choose_baseline, list_variants
from dspark_sim.experiment.sizing import (
    check_memory,
    check_point_count,
    check_run_tokens,
    check_sweep_tokens,
    workloads,
)
from dspark_sim.profiles.drafters import Drafter
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.estimate.estimator import DoesNotFitError
from dspark_sim.profiles.estimate.gpus import gpu_named_in
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.presets import preset_defaults, refusal
from dspark_sim.sim.scenario import PrefillPool, Scenario
from dspark_sim.workloads.lengths import mean_length
from dspark_sim.workloads.traffic import Workload

_COLUMN_NAMES = {"output_tokens": "workload.output_tokens"}  # a metric has the short name


@dataclass(frozen=True, eq=False)
class Point:
    variant: PolicyVariant
    load: Values  # concurrency and rate, and for timed traffic its multiplier
    panel: Values  # the swept settings that are neither the load axis nor the policy's
    scenario: Scenario
    overload_probe: Scenario | None  # for an open loop: the run that tells if it keeps up
    tokens: float = 0.0  # that one repeat simulates
    values: Values = field(default_factory=dict)  # every setting that is not the policy's own


@dataclass(frozen=True)
class Sweep:
    inputs: Inputs
    points: list[Point]
    baseline: PolicyVariant
    load_axis: str  # the setting that moves a policy along its frontier
    policy_columns: list[str]

    def cells(self, point: Point) -> Values:
        """The columns that tell a point's rows from others."""
        load = {key: math.nan if value is None else value for key, value in point.load.items()}
        own = point.variant.cells(self.policy_columns)
        return {"policy": point.variant.name, **load, **point.panel, **own}

    def place(self, point: Point, with_panel: bool = False) -> str:
        load = f"{self.load_axis} {point.load[self.load_axis]:g}"
        place = policy_at(point.variant.label, load)
        return f"{place} ({describe(point.panel)})" if with_panel and point.panel else place


def policy_at(label: str, place: str) -> str:
    """For a sentence, where "Overloaded: none at rate 40" would say the opposite."""
    return f"{'the policy none' if label == 'none' else label} at {place}"


def expand(inputs: Inputs) -> Sweep:
    settings, options = inputs.settings, shared_options(inputs)
    variants = list_variants(inputs)
    swept = swept_keys(options)
    open_axis = "load_multiplier" if settings.workload.is_timed else "rate"
    by_arrivals = open_axis in swept or settings.workload.concurrency is None
    load_axis = open_axis if by_arrivals else "concurrency"
    points, tokens = [], 0.0
    for values in combinations(options):
        panel = panel_of(values, [key for key in swept if key != load_axis])
        panel |= _deployment_cells(inputs, values["profile"])
        points += make_points(inputs, variants, values, panel)
        tokens += len(variants) * settings.repeats * points[-1].tokens
        check_sweep_tokens(inputs, tokens)
    order = {variant: index for index, variant in enumerate(variants)}
    points.sort(key=lambda point: order[point.variant])
    baseline = choose_baseline(inputs, variants)
    return Sweep(inputs, points, baseline, load_axis, policy_columns(inputs))


def shared_options(inputs: Inputs) -> Options:
    """The values of every setting that is not a policy's own."""
    settings = inputs.settings
    options = {"profile": settings.profiles, "trace": settings.traces}
    options |= options_of(settings.engine, settings.cluster, settings.workload)
    check_point_count(inputs, combination_count(options))
    for reference in settings.profiles:
        inputs.profile(reference, ("profile",))
    return options


def panel_of(values: Values, keys: list[str]) -> Values:
    return {_COLUMN_NAMES.get(key, key): as_cell(values[key]) for key in keys}


def _deployment_cells(inputs: Inputs, profile: str) -> Values:
    """The keys in which the experiment's estimated profiles differ."""
    every = [
        inputs.deployments[name] for name in inputs.settings.profiles if name in inputs.deployments
    ]
    own = inputs.deployments.get(profile)
    swept = (key for key in Deployment.model_fields if len({getattr(d, key) for d in every}) > 1)
    return {key: getattr(own, key, None) or "" for key in swept}


def policy_columns(inputs: Inputs) -> list[str]:
    keys = (key for policy in inputs.settings.policies for key in swept_keys(policy.options))
    return list(dict.fromkeys(keys))


def make_points(
    inputs: Inputs,
    variants: list[PolicyVariant],
    values: Values,
    panel: Values,
    slowest_tok_s: float | None = None,
) -> list[Point]:
    """Every policy gets the same requests."""
    profile = inputs.profile(values["profile"], ("profile",))
    workload, probe = workloads(inputs, values, profile, slowest_tok_s)
    step_tokens = math.inf if values["prefill"] == "none" else values["max_num_batched_tokens"]
    tokens = workload.simulated_tokens(step_tokens)
    check_run_tokens(inputs, tokens)
    load = {"concurrency": workload.concurrency, "rate": workload.mean_rate}
    if workload.is_timed:
        load["load_multiplier"] = values["load_multiplier"] or 1.0
    points = []
    for variant in variants:
        scenario = scenario_of(inputs, variant, values, workload)
        if cause := refusal(scenario):
            raise inputs.document.error(("engine",), f"with {variant.label}, {cause}")
        overload_probe = None if probe is None else replace(scenario, workload=probe)
        check_memory(inputs, overload_probe or scenario)
        points.append(Point(variant, load, panel, scenario, overload_probe, tokens, values))
    return points


def scenario_of(
    inputs: Inputs, variant: PolicyVariant, values: Values, workload: Workload
) -> Scenario:
    """The profile, the KV pool and a preset's limits all depend on the policy."""
    profile = variant.profile or inputs.profile(values["profile"], ("profile",))
    own = _with_preset_defaults(inputs, values, variant, profile, workload)
    if not own["preset"] and "prefill" not in inputs.settings.engine.model_fields_set:
        own = own | {"prefill": profile.prefill}
    return _scenario(inputs, variant, own, profile, workload)


def _with_preset_defaults(
    inputs: Inputs, values: Values, variant: PolicyVariant, profile: Profile, workload: Workload
) -> Values:
    if not values["preset"]:
        return values
    engine, log = inputs.settings.engine, workload.arrivals
    gpu = gpu_named_in(profile.provenance.hardware or "")
    dp_ranks = _dp_ranks(inputs, profile, "dp_ranks", values["dp_ranks"])
    defaults = preset_defaults(values["preset"], variant.policy, dp_ranks, gpu)
    if engine.caches_by_default and values["prefill"] != "none":
        defaults["prefix_cache"] = bool(workload.sessions or (log and log.hashes))
    return values | {key: defaults[key] for key in defaults.keys() - engine.model_fields_set}


def _scenario(
    inputs: Inputs, variant: PolicyVariant, values: Values, profile: Profile, workload: Workload
) -> Scenario:
    sweeps_traces = len(inputs.settings.traces) > 1
    return Scenario(
        trace=inputs.trace(values["trace"], ("trace",)) if sweeps_traces else variant.trace,
        profile=profile,
        planner_profile=variant.planner_profile or profile,
        policy=variant.policy,
        workload=workload,
        prefill=values["prefill"],
        max_num_seqs=values["max_num_seqs"],
        max_num_batched_tokens=values["max_num_batched_tokens"],
        block_size=values["block_size"],
        kv_tokens=_kv_tokens(inputs, values, profile, workload, variant.policy.drafter),
        replicas=values["replicas"],
        router=values["router"],
        dp_ranks=_dp_ranks(inputs, profile, "dp_ranks", values["dp_ranks"]),
        max_queue=values["max_queue"],
        prefix_cache=values["prefix_cache"],
        prefix_hit_rate=values["prefix_hit_rate"],
        prefill_pool=_prefill_pool(inputs, values, profile, workload)
        if values["prefill_replicas"]
        else None,
        preset=values["preset"],
        host_kv_tokens=values["host_kv_tokens"],
        host_kv_ms_per_token=_host_kv_ms_per_token(inputs, values, profile),
        host_kv_policy=values["host_kv_policy"],
        speed_floors=tuple((slo and slo.user_tok_s) or 0.0 for slo in inputs.settings.slos),
    )


def _host_kv_ms_per_token(inputs: Inputs, values: Values, profile: Profile) -> float:
    """The cache is in the pool that computes prompts."""
    if values["prefill_replicas"] and values["prefill_profile"]:
        profile = inputs.profile(values["prefill_profile"], ("cluster", "prefill_profile"))
    stated: float | None = values["host_kv_ms_per_token"]
    return (profile.host_kv_ms_per_token or 0.0) if stated is None else stated


def _prefill_pool(
    inputs: Inputs, values: Values, profile: Profile, workload: Workload
) -> PrefillPool:
    if values["prefill_profile"]:
        profile = inputs.profile(values["prefill_profile"], ("cluster", "prefill_profile"))
    return PrefillPool(
        profile,
        values["prefill_replicas"],
        _kv_tokens(inputs, values, profile, workload),
        _dp_ranks(
            inputs, profile, "prefill_dp_ranks", values["prefill_dp_ranks"] or values["dp_ranks"]
        ),
        values["kv_transfer_ms"] or 0.0,
        values["kv_transfer_ms_per_token"] or 0.0,
    )


def _dp_ranks(inputs: Inputs, profile: Profile, key: str, ranks: int) -> int:
    if profile.dp_ranks == 1:
        return ranks
    if key in inputs.settings.cluster.model_fields_set and ranks != profile.dp_ranks:
        cause = f"the profile '{inputs.name_of(profile)}' is for {profile.dp_ranks}. Remove this."
        raise inputs.document.error(("cluster", key), cause)
    return profile.dp_ranks


def _kv_tokens(
    inputs: Inputs,
    values: Values,
    profile: Profile,
    workload: Workload,
    drafter: Drafter | None = None,
) -> int | None:
    context = 1.0
    if profile.kv_bytes:
        input_tokens, output_tokens = map(mean_length, workload.overall_lengths())
        context = input_tokens + output_tokens / 2
    curve = drafter.curve(profile) if drafter else None
    kv_tokens: int | None = values["kv_tokens"] or profile.kv_tokens_at(context, curve)
    if kv_tokens == 0 and curve and drafter:
        cause = (
            f"in {inputs.name_of(profile)}, the {drafter.method} drafter leaves no room for a KV "
            "pool. Raise `tp`, or remove its policies."
        )
        raise DoesNotFitError(str(inputs.document.error(("profile",), cause)))
    if kv_tokens is not None and kv_tokens < values["block_size"]:
        cause = f"{kv_tokens} KV tokens are less than one block. Raise it, or lower `block_size`."
        if values["kv_tokens"]:
            raise inputs.document.error(("engine", "kv_tokens"), cause)
        raise inputs.document.error(("profile",), f"in {inputs.name_of(profile)}, {cause}")
    return kv_tokens
