"""Everything that decides a run, and the cluster that it describes."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import simpy

from dspark_sim.jit import Array, new_integers, new_records
from dspark_sim.policies.fixed import NoSpeculation
from dspark_sim.policies.policy import Policy, new_decodes
from dspark_sim.policies.python import PythonPolicy
from dspark_sim.policies.table import new_rule
from dspark_sim.profiles.drafters import pipeline_steps
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.cluster import Cluster, Stage
from dspark_sim.sim.pool import Pool
from dspark_sim.sim.python_policy import PythonRank
from dspark_sim.sim.routers import RouterName, new_router
from dspark_sim.sim.state import (
    NONE,
    NS_PER_MS,
    UNLIMITED_KV_TOKENS,
    Cache,
    Engine,
    HostTier,
    IdleList,
    Node,
    Request,
)
from dspark_sim.sim.statistics import new_tally
from dspark_sim.sim.step import Setup
from dspark_sim.traces.replay import Replay, lay_out, place_cursors
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.texts import Texts, texts_of
from dspark_sim.workloads.traffic import Traffic, Workload, generate, own_domains, random_stream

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
    prefix_cache: bool = False  # from sessions, or the block hashes of `workload.arrivals`
    prefix_hit_rate: float = 0.0
    prefill_pool: PrefillPool | None = None  # the replicas above then only decode
    preset: str | None = None  # the engine whose defaults hold where the profile is silent
    speed_floors: tuple[float, ...] = ()  # by class, in tok/s: what a policy is shown of the SLO
    host_kv_tokens: int = 0  # of a rank that has the prefix cache
    host_kv_ms_per_token: float = 0.0
    host_kv_policy: str = "write_back"

    @property
    def gpus(self) -> int:
        gpus = self.replicas * self.dp_ranks * self.profile.gpus
        return gpus + (_prefill_part(self, self.prefill_pool).gpus if self.prefill_pool else 0)

    @property
    def classes(self) -> list[tuple[str, float]]:
        """The name and speed floor of each, as a policy is shown them."""
        names = [kind.name for kind in self.workload.classes] or [""]
        return list(zip(names, self.speed_floors or [0.0] * len(names), strict=True))

    @property
    def engine(self) -> Engine:
        prefill = "none" if self.prefill_pool else self.prefill
        budget, k, drafter = self.max_num_batched_tokens, self.policy.k, self.policy.drafter
        max_seqs = min(self.max_num_seqs, budget)
        if prefill == "first":  # every running request decodes at once
            max_seqs = min(max_seqs, max(1, budget // (k + 1)))
        elif drafter:  # the drafter's own pass must fit the token budget
            tokens = drafter.tokens_per_pass(1 if self.policy.fits_length else k)
            max_seqs = min(max_seqs, max(1, budget // tokens))
        return Engine(
            max_seqs=max_seqs,
            max_batched_tokens=budget,
            block_size=self.block_size,
            kv_blocks=(self.kv_tokens or UNLIMITED_KV_TOKENS) // self.block_size,
            lookahead=drafter.lookahead(k) if drafter else 0,
            extra_budget=drafter.extra_budget if drafter else 0,
            hash_covers_next_token=bool(drafter and drafter.reads_next_token),
            pads_admissions=self.policy.pads_admissions and prefill == "chunked",
            min_free_slots=self._min_free_slots,
            prompts_arrive_computed=prefill == "none",
            pipeline_steps=pipeline_steps(
                self.profile, drafter, unstated=int(self.preset is not None)
            ),
            prefill_first=prefill == "first",
            prefill_only=prefill == "only",
            max_queue=self.max_queue or _UNBOUNDED_QUEUE,
        )

    @property
    def _min_free_slots(self) -> int:
        """SGLang's delay of admissions under a block drafter, which gathers prefills."""
        drafter, cap = self.policy.drafter, self.max_num_seqs
        is_delayed = self.preset == "sglang" and self.prefill == "first" and not self.prefill_pool
        if is_delayed and drafter and drafter.is_parallel and drafter.has_model and cap >= 8:
            return min(4, max(2, (cap + 5) // 6))
        return 1


def build_cluster(
    scenario: Scenario,
    seed: int,
    repeat: int,
    one_step_per_call: bool = False,
    step_statistics: bool = False,
) -> Cluster:
    env, replay = simpy.Environment(), lay_out(scenario.policy.view_of(scenario.trace))
    traffic = generate(scenario.workload, seed, repeat)
    requests = _new_requests(scenario, traffic, replay)
    texts = _place_texts(scenario, traffic, requests) if scenario.prefix_cache else None

    def stage(part: Scenario, name: str, *delay_ms: float) -> Stage:
        cache = _new_cache(part, None if name == "decode" else texts)
        pool = _new_pool(env, part, replay, requests, cache, step_statistics)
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
        policy=NoSpeculation(),
        prefill="only",
        kv_tokens=pool.kv_tokens,
        replicas=pool.replicas,
        dp_ranks=pool.dp_ranks,
        prefill_pool=None,
    )


def _new_pool(
    env: simpy.Environment,
    scenario: Scenario,
    replay: Replay,
    requests: Array[Request],
    cache: Cache,
    step_statistics: bool,
) -> Pool:
    engine, policy = scenario.engine, scenario.policy.with_max_requests(scenario.max_num_seqs)
    limits = (engine.max_batched_tokens, engine.max_seqs)
    ranks = scenario.replicas * scenario.dp_ranks
    costs = policy.costs(scenario.profile, *limits)
    setup = Setup(
        engine,
        new_rule(policy, policy.planner(scenario.planner_profile, *limits), ranks),
        costs,
        replay,
        new_decodes(engine.max_seqs, policy.k, replay.confidence),
        new_tally(scenario.profile, costs, policy.k, step_statistics),
    )
    pool = Pool(env, setup, scenario.replicas, scenario.dp_ranks, requests, cache)
    if isinstance(policy, PythonPolicy):
        for number in range(ranks):
            PythonRank(pool, number, policy, scenario.planner_profile, scenario.classes)
    return pool


def _new_requests(scenario: Scenario, traffic: Traffic, replay: Replay) -> Array[Request]:
    engine, workload = scenario.engine, scenario.workload
    unset = dict.fromkeys(("first_token_ns", "finish_ns", "rank", "waits_for"), NONE)
    requests = new_records(Request, len(traffic.due_ns), **unset)
    for field in ("due_ns", "input_tokens", "output_tokens", "request_class"):
        requests[field] = getattr(traffic, field)
    if (calls := traffic.calls) is not None:
        requests["session"], requests["waits_for"] = calls.session, calls.waits_for
    requests["rejected"] = traffic.full_tokens > engine.kv_blocks * engine.block_size
    if max_context := scenario.profile.max_context:
        requests["rejected"] |= traffic.input_tokens + traffic.output_tokens > max_context
    if scenario.prefix_hit_rate:
        cached = np.rint(scenario.prefix_hit_rate * traffic.input_tokens)
        requests["cached_tokens"] = np.minimum(cached, traffic.input_tokens - 1)

    place_cursors(requests, scenario.trace, replay, workload.domains, traffic.text_draws)
    for domains, chosen in own_domains(workload, traffic):
        members = requests[chosen]
        place_cursors(members, scenario.trace, replay, domains, traffic.text_draws[chosen])
        requests[chosen] = members
    return requests


def _place_texts(scenario: Scenario, traffic: Traffic, requests: Array[Request]) -> Texts | None:
    texts = texts_of(
        scenario.workload, traffic, scenario.block_size, scenario.engine.hash_covers_next_token
    )
    for field in ("first_segment", "segments", "prefix_offset") if texts else ():
        requests[field] = getattr(texts, field)
    return texts


def _new_cache(scenario: Scenario, texts: Texts | None) -> Cache:
    """Without `texts`, nothing is cached."""
    ranks, host, nodes = scenario.replicas * scenario.dp_ranks, HostTier(), 0
    if texts is None:
        texts = Texts(0, new_integers(0), 0, new_integers(0), new_integers(0))
    else:
        if host_segments := scenario.host_kv_tokens // texts.segment_tokens:
            host = HostTier(
                host_segments,
                float(scenario.host_kv_ms_per_token * NS_PER_MS),
                writes_through=scenario.host_kv_policy == "write_through",
                writes_output=scenario.prefill == "first",
            )
        gpu_segments = (scenario.kv_tokens or UNLIMITED_KV_TOKENS) // texts.segment_tokens
        nodes = 1 + sum(  # the host takes a new one before it drops the oldest
            min(ranks * min(room, texts.distinct), int(texts.segments.sum()))
            for room in (gpu_segments, host_segments)
        )
    by_prefix: Any = np.full(texts.distinct, NONE, np.int32), np.zeros(texts.distinct, np.bool_)
    return Cache(
        texts.prefixes,  # type: ignore[arg-type]
        texts.common_segments,
        by_prefix[0],
        by_prefix[1],
        new_records(Node, nodes),  # memory is touched only as they are used
        np.array([NONE, 0]),  # type: ignore[arg-type]
        new_records(IdleList, 2 * ranks, oldest=NONE, newest=NONE),
        texts.segment_tokens // scenario.block_size,
        texts.segment_tokens,
        host,
    )
