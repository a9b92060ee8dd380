"""What must hold in every run, checked after every event."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspark_sim.policies.policy import Policy
from dspark_sim.sim.scenario import build_cluster
from dspark_sim.sim.state import BEFORE_LATEST_STEP, NONE, TOTAL
from dspark_sim.workloads.lengths import Uniform
from dspark_sim.workloads.traffic import Workload
from tests.builders import FLAT, ROOT, SLOPED, random_trace, scenario
from tests.strategies import scenarios


def waiting_in(state):
    index, waiting = state.own["first_waiting"][0], []
    while index != NONE:
        waiting.append(index)
        index = state.requests["next_waiting"][index]
    return waiting


def check_replica(state, engine):
    running = state.requests[state.running[: state.own["running"][0]]]
    waiting = state.requests[waiting_in(state)]
    assert len(running) <= engine.max_seqs
    assert 0 <= state.own["free_blocks"][0] == engine.kv_blocks - running["kv_blocks"].sum()
    assert (running["computed"] <= running["kv_blocks"] * engine.block_size).all()
    assert (running["generated"] < running["output_tokens"]).all()
    assert not waiting["kv_blocks"].any() and not waiting["computed"].any()
    assert state.own["most_tokens"][0] <= engine.max_batched_tokens
    return len(running) + len(waiting)


@settings(max_examples=150)
@given(scenarios(), st.integers(0, 3))
def test_everything_is_accounted_for(run, seed):
    cluster = build_cluster(run, seed, 0, one_step_per_call=True)
    env, requests, engine = cluster.env, cluster.requests, run.engine
    busy_ns, loaded_ns, steps_seen = np.zeros((3, run.replicas), dtype=np.int64)
    while env.peek() < np.inf:
        assert env.peek() >= env.now
        loaded_ns += [(replica.load > 0) * (env.peek() - env.now) for replica in cluster.replicas]
        env.step()
        held = 0
        for index, replica in enumerate(cluster.replicas):
            held += check_replica(replica.state, engine)
            if (steps := replica.state.counts["steps"][TOTAL]) > steps_seen[index]:
                assert steps == steps_seen[index] + 1
                steps_seen[index] = steps
                busy_ns[index] += replica.state.own["step_ns"][0]
                work = replica.state.counts[["prefill_tokens", "verified_tokens"]].tolist()
                assert sum(work[TOTAL]) - sum(work[BEFORE_LATEST_STEP]) > 0
        load = sum(replica.load for replica in cluster.replicas)
        assert held <= load <= (run.workload.concurrency or np.inf)
    assert busy_ns.tolist() == loaded_ns.tolist(), "a replica idled while it had work"

    records = cluster.run()
    done, counts = requests[~requests["rejected"]], records.window_counts
    too_long = requests["input_tokens"] + requests["output_tokens"]
    assert (requests["rejected"] == (too_long > engine.kv_blocks * engine.block_size)).all()
    assert len(records.requests) == run.workload.requests
    assert (done["generated"] == done["output_tokens"]).all()
    assert (done["sent_ns"] < done["first_token_ns"]).all()
    assert (done["first_token_ns"] <= done["finish_ns"]).all()
    assert counts["output_tokens"] == done["output_tokens"].sum()
    assert counts["round_output_tokens"] <= counts["verified_tokens"] - counts["rejected_drafts"]
    prompts = len(done) if run.prefill == "none" else done["input_tokens"].sum()
    assert (counts["prefill_tokens"] > prompts) == done["preemptions"].any()
    assert counts["prefill_tokens"] >= prompts
    assert all(r.state.own["free_blocks"][0] == engine.kv_blocks for r in cluster.replicas)


def assert_same_either_way(run):
    many, single = (build_cluster(run, 0, 0, one).run() for one in (False, True))
    assert many.requests.tobytes() == single.requests.tobytes()
    assert (many.window_ns, many.window_counts) == (single.window_ns, single.window_counts)


@settings(max_examples=300)
@given(scenarios() | scenarios(padding=(8, 40)))
def test_many_steps_per_call_equal_one(run):
    assert_same_either_way(run)


@pytest.mark.parametrize("profile", [FLAT, SLOPED])
@pytest.mark.parametrize("concurrency", [1, 2, 4, 30])
def test_many_steps_per_call_equal_one_on_three_least_loaded_replicas(profile, concurrency):
    outputs = Uniform(type="uniform", min=1, max=120)
    workload = Workload(concurrency, None, 30, outputs, requests=300, warm_up=60, cool_down=300)
    policy = Policy("dspark", k=4, lag=2)
    assert_same_either_way(
        scenario(profile, random_trace(), policy=policy, workload=workload, replicas=3)
    )


def test_a_lone_replica_runs_many_steps_per_call(monkeypatch):
    from dspark_sim.sim import replica

    calls, run_steps = [], replica.run_steps
    monkeypatch.setattr(replica, "run_steps", lambda *args: calls.append(1) or run_steps(*args))
    build_cluster(scenario(workload=Workload(1, None, 8, 500, requests=3)), 0, 0).run()
    assert len(calls) == 3


@given(scenarios(), scenarios())
def test_a_requests_text_depends_on_no_policy_engine_or_load(run, other):
    """With equal lengths, each request's cursor ends in the same place."""
    run = replace(run, trace=random_trace(rows=60, responses=6), kv_tokens=200)
    load = replace(run.workload, concurrency=3, requests=run.workload.requests + 5)
    other = replace(other, trace=run.trace, workload=load, kv_tokens=128)
    first, second = (build_cluster(each, 7, 1).run().requests for each in (run, other))
    fields = ["input_tokens", "output_tokens", "response", "row"]
    assert first[fields].tolist() == second[fields][: len(first)].tolist()


def test_kernels_stay_inside_their_arrays():
    """Numba reads the switch when it is imported, so this takes a process of its own."""
    tests = ["test_scheduler.py", "test_reference_engine.py"]
    checked = subprocess.run(
        [sys.executable, "-m", "pytest", "-x", *(ROOT / "tests" / name for name in tests)],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert checked.returncode == 0, checked.stdout
