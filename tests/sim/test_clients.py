"""Requests that are sent because another has left, on steps of 10 ms."""

from dspark_sim.sim.scenario import build_cluster
from dspark_sim.workloads.traffic import Workload
from tests.builders import log_of, scenario


def run(arrivals, waits_for, timeout_s=None):
    """In the order of sending: each request's prompt length, and when it was sent and left."""
    log = log_of(arrivals)
    workload = Workload(None, None, 1, 1, len(log), arrivals=log, timeout_s=timeout_s)
    cluster = build_cluster(scenario(workload=workload), 0, 0)
    cluster.requests["waits_for"] = waits_for
    sent = cluster.run().requests[["input_tokens", "sent_ns", "finish_ns"]].tolist()
    return [(prompt, sent_ns / 1e6, finish_ns / 1e6) for prompt, sent_ns, finish_ns in sent]


def test_a_request_is_sent_its_own_pause_after_the_one_that_it_waits_for():
    arrivals = [(0, 1, 2), (0, 2, 3), (5, 3, 1)]
    assert run(arrivals, waits_for=[1, -1, 0]) == [(2, 0, 30), (1, 30, 50), (3, 55, 65)]


def test_time_outs_follow_the_order_of_sending():
    arrivals = [(0, 1, 99), (0, 2, 99), (10, 3, 99)]
    assert run(arrivals, [2, -1, -1], timeout_s=0.1) == [(2, 0, 100), (3, 10, 110), (1, 110, 210)]
