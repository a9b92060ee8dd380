"""Small, cramped scenarios: tight budgets and KV pools, and steps that end at the same instant."""

from hypothesis import strategies as st

from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.profile import Profile
from dspark_sim.workloads.lengths import Uniform
from dspark_sim.workloads.traffic import Workload
from tests.builders import FLAT, SLOPED, constant_trace, random_trace, scenario

STEPPED = {
    "version": 1,
    "graph_limit": 16,
    "verify": {"tokens": [2, 4, 8, 16, 32, 64], "ms": [2, 2.5, 3.5, 5, 20, 24]},
    "draft": {"block": {"requests": [1, 8], "ms": [0.5, 1]}},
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

drafts = st.integers(1, 4)
policies = st.one_of(
    st.builds(Policy, st.just("dspark"), drafts, lag=st.integers(0, 3)),
    st.builds(Policy, st.sampled_from(["mtp", "fixed"]), drafts),
    st.builds(Policy, st.just("threshold"), drafts, threshold=st.sampled_from([0.0, 0.5, 1.0])),
    st.just(Policy("none")),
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
    return scenario(
        draw(st.sampled_from([FLAT, SLOPED, STEPPED])) | draw(delays),
        draw(st.sampled_from(TRACES)),
        planner_profile=Profile.model_validate(draw(st.sampled_from([SLOPED, STEPPED]))),
        policy=draw(policies),
        workload=workload,
        prefill=draw(st.sampled_from(["chunked", "none"])),
        max_num_seqs=draw(st.integers(1, 10)),
        max_num_batched_tokens=draw(st.integers(1, 80)),
        block_size=draw(st.sampled_from([1, 4, 16])),
        kv_tokens=draw(st.none() | st.integers(48, 160)),
        replicas=draw(st.integers(*replicas)),
        router=draw(st.sampled_from(["least-loaded", "round-robin"])),
    )
