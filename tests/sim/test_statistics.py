"""The parts of steps, worked by hand."""

from pytest import approx

from dspark_sim.policies.fixed import Fixed
from dspark_sim.sim.scenario import build_cluster
from dspark_sim.workloads.traffic import Workload
from tests.builders import scenario

PROFILE = {
    "version": 1,
    "verify": {"tokens": [1, 4, 8, 16], "ms": [1, 4, 8, 16]},
    "graph_limit": 16,
    "draft": {"block": {"requests": [1], "ms": [3]}},
    "host_ms_per_step": 2,
    "kv_read_ms_per_token": 0.5,
}


def test_the_parts_of_one_prefill_and_two_rounds():
    """The prompt of 10 tokens is padded to 16, and each round's 5 tokens to 8."""
    run = scenario(PROFILE, policy=Fixed(4), workload=Workload(1, None, 10, 7, requests=1))
    records = build_cluster(run, 0, 0, step_statistics=True).run()
    found = records.step_statistics
    total_ms = {"verify": 10, "draft": 9, "kv_read": 11.5, "prefill": 10, "host": 6, "padding": 12}
    assert found.ms_by_part == approx({part: ms / 3 for part, ms in total_ms.items()})
    assert sum(total_ms.values()) == records.window_ns[1] / 1e6
    assert found.steps_by_tokens.tolist() == [0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 1]
    assert found.verified_by_position.tolist() == [1, 1, 1, 1]
    assert found.accepted_by_position.tolist() == [1, 1, 0, 0]
    assert build_cluster(run, 0, 0).run().requests.tobytes() == records.requests.tobytes()


def test_a_step_past_the_graphs_has_no_padding():
    eager = {"verify": {"tokens": [1, 4, 16, 32], "ms": [1, 4, 100, 100]}, "graph_limit": 4}
    run = scenario(PROFILE | eager, workload=Workload(1, None, 10, 1, requests=1))
    parts = build_cluster(run, 0, 0, step_statistics=True).run().step_statistics.ms_by_part
    assert (parts["prefill"], parts["padding"]) == (100, 0)
