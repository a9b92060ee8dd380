"""Everything that decides a run, and the cluster that it describes."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import simpy
from numpy.typing import NDArray

from dspark_sim.policies.policy import Policy
from dspark_sim.policies.rules import new_blocks
from dspark_sim.profiles.costs import catch_up_ms_per_token
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.cluster import Cluster, Stage
from dspark_sim.sim.pool import Pool
from dspark_sim.sim.prefix_cache import new_cache
from dspark_sim.sim.routers import RouterName, new_router
from dspark_sim.sim.scripted_steps import Scripting
from dspark_sim.sim.state import NONE, REQUEST, UNLIMITED_KV_TOKENS, Cache, Engine
from dspark_sim.sim.step import Setup
from dspark_sim.traces.replay import Replay, lay_out, place_cursors
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.traffic import Traffic, Workload, generate, random_stream

_UNBOUNDED_QUEUE = 2**62


@dataclass(frozen=True)
class PrefillPool:
    profile: Profile
    replicas: int
    kv_tokens: int | None = None
    dp_ranks: int = 1
    transfer_ms: float = 0.0
    transfer_ms_per_token: float = 0.0


@dataclass(frozen=True)
class Scenario:
    """With `dp_ranks`, the profile and the engine's limits are those of one rank."""

    trace: Trace
    profile: Profile
    planner_profile: Profile
    policy: Policy
    workload: Workload
    prefill: str
    max_num_seqs: int
    max_num_batched_tokens: int
    block_size: int
    kv_tokens: int | None
    replicas: int
    router: RouterName
    dp_ranks: int = 1
    max_queue: int | None = None
    prefix_cache: bool = False  # from the block hashes of `workload.arrivals`
    prefix_hit_rate: float = 0.0
    prefill_pool: PrefillPool | None = None  # the replicas above then only decode
    speed_floors: tuple[float, ...] = ()  # by class, in tok/s: what a policy is shown of the SLO

    @property
    def gpus(self) -> int:
        gpus = self.replicas * self.dp_ranks * self.profile.gpus
        return gpus + (_prefill_part(self, self.prefill_pool).gpus if self.prefill_pool else 0)

    @property
    def engine(self) -> Engine:
        prefill = "none" if self.prefill_pool else self.prefill
        budget, k = self.max_num_batched_tokens, self.policy.k
        max_seqs = min(self.max_num_seqs, budget)
        if prefill == "first":  # every running request decodes at once
            max_seqs = min(max_seqs, max(1, budget // (k + 1)))
        elif self.policy.drafter == "block":  # the drafter's own pass must fit the token budget
            max_seqs = min(max_seqs, max(1, budget // k))
        return Engine(
            max_seqs=max_seqs,
            max_batched_tokens=budget,
            block_size=self.block_size,
            kv_blocks=(self.kv_tokens or UNLIMITED_KV_TOKENS) // self.block_size,
            prompts_arrive_computed=prefill == "none",
            pipeline_steps=self.profile.pipeline_steps_with(self.policy.drafter),
            prefill_first=prefill == "first",
            prefill_only=prefill == "only",
            max_queue=self.max_queue or _UNBOUNDED_QUEUE,
        )


def build_cluster(
    scenario: Scenario, seed: int, repeat: int, one_step_per_call: bool = False
) -> Cluster:
    env, replay = simpy.Environment(), lay_out(scenario.policy.view_of(scenario.trace))
    traffic = generate(scenario.workload, seed, repeat)
    requests = _new_requests(scenario, traffic, replay)
    cache = _new_cache(scenario, traffic, requests)

    def stage(part: Scenario, name: str, *delay_ms: float) -> Stage:
        pool = Pool(
            env,
            _setup(part, replay),
            part.replicas,
            part.dp_ranks,
            requests,
            cache,
            _scripting(part),
        )
        route = new_router(part.router, pool, random_stream(f"{name} router", seed, repeat))
        return Stage(pool, route, *delay_ms)

    if (prefill := scenario.prefill_pool) is None:
        stages = [stage(scenario, "only", scenario.profile.frontend_ms)]
    else:
        stages = [
            stage(_prefill_part(scenario, prefill), "prefill", prefill.profile.frontend_ms),
            stage(scenario, "decode", prefill.transfer_ms, prefill.transfer_ms_per_token),
        ]
        first = stages[0].pool.setup.engine
        requests["rejected"] |= traffic.input_tokens > first.kv_blocks * first.block_size
    return Cluster(env, stages, scenario.workload, requests, one_step_per_call)


def _prefill_part(scenario: Scenario, pool: PrefillPool) -> Scenario:
    """The prefill pool as a cluster of its own. It drafts nothing."""
    return replace(
        scenario,
        profile=pool.profile,
        planner_profile=pool.profile,
        policy=Policy("none"),
        prefill="only",
        kv_tokens=pool.kv_tokens,
        replicas=pool.replicas,
        dp_ranks=pool.dp_ranks,
        prefill_pool=None,
    )


def _setup(scenario: Scenario, replay: Replay) -> Setup:
    engine, policy = scenario.engine, scenario.policy
    limits = (engine.max_batched_tokens, engine.max_seqs)
    return Setup(
        engine,
        policy.rule(policy.planner(scenario.planner_profile, *limits)),
        policy.costs(scenario.profile, *limits),
        replay,
        new_blocks(engine.max_seqs, policy.k),
    )


def _scripting(scenario: Scenario) -> Scripting | None:
    policy, engine, classes = scenario.policy, scenario.engine, scenario.workload.classes
    if policy.script is None:
        return None
    true, believed = scenario.profile, scenario.planner_profile
    limits = (engine.max_batched_tokens + engine.max_seqs * policy.k, engine.max_seqs)
    return Scripting(
        policy,
        lambda drafted: (
            policy.costs(true, *limits, drafted),
            policy.costs(believed, *limits, drafted),
        ),
        (
            catch_up_ms_per_token(true, policy.drafter, policy.k),
            catch_up_ms_per_token(believed, policy.drafter, policy.k),
        ),
        class_names=[kind.name for kind in classes] or [""],
        speed_floors=scenario.speed_floors or [0.0] * max(1, len(classes)),
    )


def _new_requests(scenario: Scenario, traffic: Traffic, replay: Replay) -> NDArray[Any]:
    engine, workload = scenario.engine, scenario.workload
    requests = np.zeros(len(traffic.due_ns), dtype=REQUEST)
    requests["first_token_ns"] = requests["finish_ns"] = requests["rank"] = NONE
    for field in ("due_ns", "input_tokens", "output_tokens", "request_class"):
        requests[field] = getattr(traffic, field)
    requests["rejected"] = traffic.full_tokens > engine.kv_blocks * engine.block_size
    if scenario.prefix_hit_rate:
        cached = np.rint(scenario.prefix_hit_rate * traffic.input_tokens)
        requests["cached_tokens"] = np.minimum(cached, traffic.input_tokens - 1)

    place_cursors(requests, scenario.trace, replay, workload.domains, traffic.text_draws)
    for number, kind in enumerate(workload.classes):
        if kind.domains is not None:
            members = requests[chosen := traffic.request_class == number]
            place_cursors(members, scenario.trace, replay, kind.domains, traffic.text_draws[chosen])
            requests[chosen] = members
    return requests


def _new_cache(scenario: Scenario, traffic: Traffic, requests: NDArray[Any]) -> Cache:
    """A chunk is the least that is both whole hashed blocks and whole KV blocks."""
    log = scenario.workload.arrivals
    if not scenario.prefix_cache or log is None or log.hashes is None:
        return new_cache()
    chunk_tokens = math.lcm(log.hashes.block_tokens, scenario.block_size)
    chunks = traffic.input_tokens // chunk_tokens
    requests["chunks"], requests["first_chunk"] = chunks, np.cumsum(chunks) - chunks
    prefixes = log.hashes.prefixes_of(traffic.log_rows, chunks, chunk_tokens)
    return new_cache(prefixes, chunk_tokens // scenario.block_size)
