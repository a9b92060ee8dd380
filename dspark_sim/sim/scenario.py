"""Everything that decides a run, and the cluster that it describes."""

from dataclasses import dataclass

import numpy as np

from dspark_sim.policies.policy import Policy
from dspark_sim.policies.rules import new_blocks
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.cluster import Cluster
from dspark_sim.sim.routers import RouterName
from dspark_sim.sim.state import NONE, NS_PER_MS, REQUEST, UNLIMITED_KV_TOKENS, Engine
from dspark_sim.sim.step import Setup
from dspark_sim.traces.tape import lay_out, place_cursors
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.traffic import Workload, generate


@dataclass(frozen=True)
class Scenario:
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

    @property
    def gpus(self) -> int:
        return self.replicas * self.profile.gpus

    @property
    def engine(self) -> Engine:
        max_seqs = min(self.max_num_seqs, self.max_num_batched_tokens)
        if self.policy.drafter == "block":  # the drafter's own pass must fit the token budget
            max_seqs = min(max_seqs, max(1, self.max_num_batched_tokens // self.policy.k))
        return Engine(
            max_seqs=max_seqs,
            max_batched_tokens=self.max_num_batched_tokens,
            block_size=self.block_size,
            kv_blocks=(self.kv_tokens or UNLIMITED_KV_TOKENS) // self.block_size,
            prompts_arrive_computed=self.prefill == "none",
            pipeline_steps=self.profile.pipeline_steps,
        )


def build_cluster(
    scenario: Scenario, seed: int, repeat: int, one_step_per_call: bool = False
) -> Cluster:
    engine, policy = scenario.engine, scenario.policy
    limits = (engine.max_batched_tokens, engine.max_seqs)
    setup = Setup(
        engine,
        policy.rule(planner=policy.costs(scenario.planner_profile, *limits)),
        policy.costs(scenario.profile, *limits),
        lay_out(scenario.trace),
        new_blocks(engine.max_seqs, policy.k),
    )

    traffic = generate(scenario.workload, seed, repeat)
    requests = np.zeros(len(traffic.due_ns), dtype=REQUEST)
    requests["first_token_ns"] = requests["finish_ns"] = NONE
    requests["due_ns"] = traffic.due_ns
    requests["input_tokens"] = traffic.input_tokens
    requests["output_tokens"] = traffic.output_tokens
    requests["rejected"] = traffic.full_tokens > engine.kv_blocks * engine.block_size
    domains = scenario.workload.domains
    place_cursors(requests, scenario.trace, setup.tape, domains, traffic.text_draws)
    return Cluster(
        setup,
        scenario.workload,
        requests,
        scenario.replicas,
        scenario.router,
        round(scenario.profile.frontend_ms * NS_PER_MS),
        one_step_per_call,
    )
