"""Small, cramped scenarios: tight budgets and KV pools, and steps that end at the same instant."""

from dataclasses import replace

from hypothesis import strategies as st

from dspark_sim.policies.by_batch_size import ByBatchSize
from dspark_sim.policies.dspark import Dspark
from dspark_sim.policies.ema import Ema
from dspark_sim.policies.fixed import NoSpeculation, fixed_length
from dspark_sim.policies.priced import Priced
from dspark_sim.policies.threshold import Threshold
from dspark_sim.profiles.drafters import METHODS
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.routers import ROUTERS
from dspark_sim.sim.scenario import PrefillPool
from dspark_sim.workloads.lengths import Uniform
from dspark_sim.workloads.sessions import GeneratedSessions
from dspark_sim.workloads.traffic import Workload
from tests.builders import FLAT, SLOPED, constant_trace, log_of, random_trace, scenario

STEPPED = {
    "version": 1,
    "graph_limit": 16,
    "verify": {"tokens": [2, 4, 8, 16, 32, 64], "ms": [2, 2.5, 3.5, 5, 20, 24]},
    "draft": {
        "block": {"requests": [1, 8], "ms": [0.5, 1]},
        "autoregressive": {"requests": [1], "ms": [0.25]},
    },
    "host_ms_per_step": 0.25,
    "kv_read_ms_per_token": 0.015625,
}
TRACES = [
    random_trace(),
    random_trace(rows=30, responses=5),
    random_trace(dense=False),
    constant_trace(accepted=4, confidence=1.0),
    constant_trace(accepted=0, confidence=0.0),
]

drafts, drafters = st.integers(1, 4), st.sampled_from(list(METHODS.values()))
policies = st.one_of(
    st.builds(Dspark, drafts, drafters, lag=st.integers(0, 3)),
    st.builds(fixed_length, drafters, drafts),
    st.builds(Threshold, drafts, threshold=st.sampled_from([0.0, 0.5, 1.0])),
    st.just(NoSpeculation()),
)
adaptive_lengths = st.sampled_from(
    [Ema(4), Priced(4), ByBatchSize(3, schedule=((1, 1, 3), (2, 3, 0), (5, 9, 1)))]
)
lengths = st.integers(1, 40) | st.just(Uniform(type="uniform", min=1, max=50))
closed_loops = st.tuples(st.integers(1, 12), st.none())
open_loops = st.tuples(st.none() | st.integers(1, 12), st.sampled_from([5.0, 50.0, 5000.0]))
delays = st.fixed_dictionaries(
    {"frontend_ms": st.sampled_from([0, 0, 3, 10]), "pipeline_steps": st.sampled_from([0, 1, 3])}
)


@st.composite
def scenarios(
    draw, replicas=(1, 3), loads=closed_loops | open_loops, padding=(0, 0), delays=delays
):
    workload = Workload(
        *draw(loads), draw(lengths), draw(lengths), draw(st.integers(1, 25)), *padding
    )
    policy = draw(policies)
    min_budget = 1 + (policy.drafter.extra_budget if policy.drafter else 0)
    return scenario(
        draw(st.sampled_from([FLAT, SLOPED, STEPPED])) | draw(delays),
        draw(st.sampled_from(TRACES)),
        planner_profile=Profile.model_validate(draw(st.sampled_from([SLOPED, STEPPED]))),
        policy=policy,
        workload=workload,
        prefill=draw(st.sampled_from(["chunked", "none"])),
        max_num_seqs=draw(st.integers(1, 10)),
        max_num_batched_tokens=draw(st.integers(min_budget, 80)),
        block_size=draw(st.sampled_from([1, 4, 16])),
        kv_tokens=draw(st.none() | st.integers(48, 160)),
        replicas=draw(st.integers(*replicas)),
        router=draw(st.sampled_from(["least-loaded", "round-robin"])),
    )


prefill_pools = st.builds(
    PrefillPool,
    st.sampled_from([FLAT, SLOPED | {"pipeline_steps": 1, "frontend_ms": 2}]).map(
        Profile.model_validate
    ),
    replicas=st.integers(1, 2),
    kv_tokens=st.none() | st.integers(32, 100),
    dp_ranks=st.integers(1, 2),
    transfer_ms=st.sampled_from([0.0, 10.0]),
    transfer_ms_per_token=st.sampled_from([0.0, 0.5]),
)
# Few different blocks, so that prompts share their beginnings.
logged_requests = st.tuples(
    st.integers(0, 20).map(lambda tick: 10 * tick),
    st.text("ab", min_size=1, max_size=6),
    st.integers(1, 30),
)


@st.composite
def shaped_scenarios(draw):
    """With any mix of ranks, pools, caches, SGLang's batching, bounded queues and time-outs."""
    run = draw(scenarios())
    workload = replace(run.workload, timeout_s=draw(st.sampled_from([None, None, 0.03, 0.2])))
    if cached := draw(st.booleans()):
        log = log_of(sorted(draw(st.lists(logged_requests, min_size=4, max_size=25))), 8)
        workload = replace(workload, rate=None, arrivals=log, requests=len(log))
    return replace(
        run,
        workload=workload,
        policy=draw(st.just(run.policy) | adaptive_lengths),
        prefill=draw(st.sampled_from(["chunked", "first"])),
        preset=draw(st.sampled_from([None, "sglang"])),
        router=draw(st.sampled_from(list(ROUTERS))),
        dp_ranks=draw(st.integers(1, 2)),
        max_queue=draw(st.none() | st.integers(1, 4)),
        prefix_cache=cached,
        prefix_hit_rate=0.0 if cached else draw(st.sampled_from([0.0, 0.5, 1.0])),
        prefill_pool=draw(st.none() | prefill_pools),
    )


few_tokens = st.just(Uniform(type="uniform", min=1, max=9)) | st.integers(1, 8)
generated_sessions = st.builds(
    GeneratedSessions,
    st.just(Uniform(type="uniform", min=1, max=4)),
    st.sampled_from([0.0, 0.01, 0.3]),
    st.sampled_from([0, 8, 11]),
    *[few_tokens] * 3,
)


@st.composite
def tiered_scenarios(draw):
    """Sessions or hashed prompts, on a KV pool that has to evict to a host tier."""
    run = draw(shaped_scenarios())
    workload = run.workload
    if not run.prefix_cache:
        count, sessions = draw(st.integers(3, 8)), draw(generated_sessions)
        workload = replace(workload, requests=count, sessions=sessions)
    return replace(
        run,
        workload=workload,
        prefix_cache=True,
        prefix_hit_rate=0.0,
        block_size=4,
        kv_tokens=draw(st.integers(48, 80)),
        replicas=draw(st.integers(1, 2)),
        host_kv_tokens=draw(st.sampled_from([8, 40, 1000])),
        host_kv_ms_per_token=draw(st.sampled_from([0.0, 0.5, 5.0])),
        host_kv_policy=draw(st.sampled_from(["write_back", "write_through"])),
    )
