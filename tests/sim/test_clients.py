"""Calls that are sent because another has left, on steps of 10 ms."""

import numpy as np

from dspark_sim.sim.scenario import build_cluster
from dspark_sim.workloads.sessions import SessionLog
from dspark_sim.workloads.traffic import Workload
from tests.builders import scenario


def run(calls, timeout_s=None):
    """One session, of (the call that it waits for, its pause in ms, its output tokens).

    Returns each call's number, and when it was sent and left, in the order of sending.
    """
    waits_for, pause_ms, outputs = np.array(calls).T
    log = SessionLog(
        None,
        np.arange(len(calls), dtype=np.int32) + 1,
        outputs.astype(np.int32),
        bounds=np.array([0, len(calls)]),
        waits_for=waits_for,
        pause_ns=pause_ms * 10**6,
        shared_tokens=0 * outputs,
    )
    workload = Workload(1, None, 1, 1, 1, sessions=log, timeout_s=timeout_s)
    records = build_cluster(scenario(workload=workload), 0, 0).run()
    sent = records.requests[["input_tokens", "sent_ns", "finish_ns"]].tolist()
    return [(prompt - 1, sent_ns / 1e6, finish_ns / 1e6) for prompt, sent_ns, finish_ns in sent]


def test_a_call_is_sent_its_own_pause_after_the_one_that_it_waits_for():
    calls = [(-1, 0, 3), (0, 50, 2), (0, 0, 2), (2, 5, 1)]
    assert run(calls) == [(0, 0, 30), (2, 30, 50), (3, 55, 65), (1, 80, 100)]


def test_time_outs_follow_the_order_of_sending():
    calls = [(-1, 0, 99), (0, 20, 99), (0, 10, 99)]
    assert run(calls, timeout_s=0.1) == [(0, 0, 100), (2, 110, 210), (1, 120, 220)]
