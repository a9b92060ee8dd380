"""What must hold in every run, checked after every event."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dspark_sim.policies.dspark import Dspark
from dspark_sim.sim.pool import Pool
from dspark_sim.sim.scenario import build_cluster
from dspark_sim.sim.state import BEFORE_LATEST_STEP, GPU, HOST, NEVER_NS, NONE, TOTAL
from dspark_sim.workloads.lengths import Uniform
from dspark_sim.workloads.traffic import Workload
from tests.builders import FLAT, SLOPED, random_trace, scenario
from tests.strategies import scenarios, shaped_scenarios, tiered_scenarios


def linked(first, following):
    items = []
    while first != NONE:
        items.append(first)
        first = following[first]
    return items


def text_of(cache, text, end):
    prefixes = cache.prefixes[text["first_segment"] :][:end].copy()
    prefixes[cache.common_segments :] += text["prefix_offset"]
    return prefixes.tolist()


def check_tier(cache, tier, copies):
    """Returns the users of each prefix in it."""
    nodes, users = cache.nodes, Counter()
    cached = [copy for copy in copies if nodes["tier"][copy] == tier]
    for copy, node in zip(cached, nodes[cached], strict=True):
        prefixes = text_of(cache, node, node["end"])[node["start"] :]
        assert copy in linked(cache.first_copy[prefixes[0]], nodes["next_copy"])
        assert not users.keys() & prefixes
        users.update(dict.fromkeys(prefixes, node["users"]))
    idle = linked(cache.idle[tier]["oldest"], nodes["newer"])
    assert sorted(idle) == sorted(copy for copy in cached if not nodes["users"][copy])
    assert list(users.values()).count(0) == cache.idle[tier]["segments"]
    return users


def check_rank(pool, number):
    """Returns how many requests it holds."""
    state, engine = pool.state, pool.setup.engine
    own, segment_blocks = state.ranks[number], state.cache.segment_blocks
    running = state.requests[state.running[number, : own["running"]]]
    waiting = state.requests[linked(own["first_waiting"], state.requests["next_waiting"])]
    assert len(running) <= engine.max_seqs and len(waiting) == own["waiting"]
    planned = running["computed"] + running["tokens_in_flight"]
    assert (planned <= running["kv_blocks"] * engine.block_size).all()
    assert running["is_running"].all() and not waiting["is_running"].any()
    assert own["plans"] <= engine.pipeline_steps
    assert (running["generated"] < running["output_tokens"]).all()
    assert not waiting["kv_blocks"].any() and not waiting["computed"].any()
    assert not running["rejected"].any() and not waiting["rejected"].any()

    cache, users = state.cache, Counter()
    for request in running:
        users.update(text_of(cache, request, request["shared_segments"]))
    held = running["kv_blocks"].sum() - (users.total() - len(users)) * segment_blocks
    assert 0 <= own["free_blocks"] == engine.kv_blocks - held
    if segment_blocks:
        heads = cache.first_copy[cache.first_copy != NONE]
        copies = [copy for head in heads for copy in linked(head, cache.nodes["next_copy"])]
        dropped = linked(cache.spare[0], cache.nodes["next_copy"])
        assert sorted(copies + dropped) == list(range(cache.spare[1]))
        on_gpu, on_host = (check_tier(cache, 2 * number + level, copies) for level in (GPU, HOST))
        assert on_gpu == users and not on_host.total()
        assert len(on_gpu) - len(users) <= own["free_blocks"] // segment_blocks
        assert len(on_host) <= cache.host.segments
        assert cache.host.writes_through or not on_gpu.keys() & on_host.keys()
        on_rank = on_host if cache.host.writes_through else on_gpu.keys() | on_host.keys()
        for request in waiting:  # a rank has the beginning of a text
            for kept in (users, on_gpu, on_rank):
                found = [own in kept for own in text_of(cache, request, request["segments"])]
                assert found == sorted(found, reverse=True)
    return len(running) + len(waiting)


def check_pool(pool, now_ns, steps_seen):
    state, replicas = pool.state, len(pool.state.replicas)
    held = np.array([check_rank(pool, number) for number in range(len(state.ranks))])
    assert (held <= pool.loads).all()
    assert (state.replicas["most_tokens"] <= pool.setup.engine.max_batched_tokens).all()
    has_work = (held + state.ranks["plans"]).reshape(-1, replicas).any(axis=0)
    starts_ns = np.maximum(now_ns, state.replicas["end_ns"])
    for replica in np.flatnonzero(has_work):
        if (booked_ns := state.agenda[replicas + replica, 0]) != starts_ns[replica]:
            own = [state.running[n, : state.ranks["running"][n]] for n in range(len(state.ranks))]
            loaded_ns = state.requests["loaded_ns"][np.concatenate(own[replica::replicas])]
            assert starts_ns[replica] < booked_ns == loaded_ns.min(), "it idles with work to do"
            starts_ns[replica] = booked_ns
    assert pool.next_step_ns == starts_ns[has_work].min(initial=NEVER_NS)

    steps = state.counts["steps"][:, TOTAL]
    work = state.counts["prefill_tokens"] + state.counts["verified_tokens"]
    assert ((steps == steps_seen) | (steps == steps_seen + 1)).all()
    if not pool.setup.engine.pipeline_steps:  # or a step may hold only requests that have left
        assert (work[:, TOTAL] > work[:, BEFORE_LATEST_STEP])[steps > steps_seen].all()
    steps_seen[:] = steps


@settings(max_examples=250)
@given(scenarios() | shaped_scenarios() | tiered_scenarios(), st.integers(0, 3))
def test_everything_is_accounted_for(run, seed):
    cluster = build_cluster(run, seed, 0, one_step_per_call=True)
    env, requests, pools = cluster.env, cluster.requests, cluster.pools
    steps_seen = [np.zeros(len(pool.state.replicas), dtype=np.int64) for pool in pools]
    while min(env.peek(), *(pool.next_step_ns for pool in pools)) < NEVER_NS:
        assert env.peek() >= env.now
        cluster.advance()
        for pool, seen in zip(pools, steps_seen, strict=True):
            check_pool(pool, env.now, seen)
        sent = cluster.clients.sent_requests()
        in_flight = (sent["finish_ns"] == NONE) | (sent["finish_ns"] > env.now)
        assert in_flight.sum() <= (run.workload.concurrency or np.inf)
    for pool in pools:
        assert not pool.loads.any() and not requests["steps_in_flight"].any()
        assert (pool.state.ranks["free_blocks"] == pool.setup.engine.kv_blocks).all()

    records = cluster.run()
    done, counts = requests[~requests["rejected"]], records.window_counts
    room = [pool.setup.engine.kv_blocks * run.block_size for pool in pools]
    inputs, outputs = requests["input_tokens"], requests["output_tokens"]
    too_long = (inputs > room[0]) | (inputs + outputs > room[-1])
    reasons = too_long.astype(int) + requests["queue_full"] + requests["timed_out"]
    assert (reasons == requests["rejected"]).all()
    assert len(records.requests) == len(requests)
    assert (done["host_tokens"] <= done["cached_tokens"]).all()
    assert (done["recomputed_tokens"] >= 0).all()
    assert (done["generated"] == done["output_tokens"]).all()
    assert (done["sent_ns"] + done["queue_ns"] < done["first_token_ns"]).all()
    assert (done["first_token_ns"] <= done["finish_ns"]).all()
    assert (
        requests["finish_ns"] - requests["sent_ns"] <= (run.workload.timeout_s or 1e9) * 1e9
    ).all()
    kept = counts["verified_tokens"] - counts["rejected_drafts"]
    assert counts["round_output_tokens"] <= kept + 1e-9
    if not requests["timed_out"].any() and not (run.prefill_pool and run.max_queue):
        assert counts["output_tokens"] == done["output_tokens"].sum()
        prompts = (done["input_tokens"] - done["cached_tokens"]).sum()
        if run.engine.prompts_arrive_computed:
            prompts = len(done) + (prompts if run.prefill_pool else 0)
        if not (run.host_kv_tokens and done["preemptions"].any()):  # it may lose only a load
            assert (counts["prefill_tokens"] > prompts) == done["preemptions"].any()
            assert counts["prefill_tokens"] >= prompts


def assert_same_either_way(run):
    many, single = (build_cluster(run, 0, 0, one).run() for one in (False, True))
    assert np.array_equal(many.requests, single.requests)
    assert (many.window_ns, many.window_counts) == (single.window_ns, single.window_counts)


@settings(max_examples=300)
@given(scenarios() | scenarios(padding=(8, 40)) | shaped_scenarios() | tiered_scenarios())
def test_many_steps_per_call_equal_one(run):
    assert_same_either_way(run)


@pytest.mark.parametrize("profile", [FLAT, SLOPED])
@pytest.mark.parametrize("concurrency", [1, 2, 4, 30])
def test_many_steps_per_call_equal_one_on_three_least_loaded_replicas(profile, concurrency):
    outputs = Uniform(type="uniform", min=1, max=120)
    workload = Workload(concurrency, None, 30, outputs, requests=300, warm_up=60, cool_down=300)
    policy = Dspark(k=4, lag=2)
    assert_same_either_way(
        scenario(profile, random_trace(), policy=policy, workload=workload, replicas=3)
    )


@pytest.mark.parametrize("replicas", [1, 8])
def test_a_call_runs_many_steps(monkeypatch, replicas):
    calls, run_steps = [], Pool.run_steps
    monkeypatch.setattr(Pool, "run_steps", lambda *args: calls.append(1) or run_steps(*args))
    workload = Workload(replicas, None, 8, 500, requests=3 * replicas)
    build_cluster(scenario(workload=workload, replicas=replicas), 0, 0).run()
    assert len(calls) == 3 * replicas


@given(scenarios(), scenarios())
def test_a_requests_text_depends_on_no_policy_engine_or_load(run, other):
    """With equal lengths, each request's cursor ends in the same place."""
    run = replace(run, trace=random_trace(rows=60, responses=6), kv_tokens=200)
    load = replace(run.workload, concurrency=3, requests=run.workload.requests + 5)
    other = replace(other, trace=run.trace, workload=load, kv_tokens=128)
    first, second = (build_cluster(each, 7, 1).run().requests for each in (run, other))
    fields = ["input_tokens", "output_tokens", "response", "row"]
    assert first[fields].tolist() == second[fields][: len(first)].tolist()
