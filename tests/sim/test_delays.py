"""The front end and the engine's pipeline, on steps of 10 ms."""

import pytest
from pytest import approx

from dspark_sim.policies.fixed import Mtp, NoSpeculation
from tests.builders import FLAT, only_row, times_ms


def test_the_front_end_counts_in_ttft_and_holds_a_slot():
    workload = {"concurrency": 1, "requests": 4, "input_tokens": 8, "output_tokens": 5}
    row = only_row(FLAT | {"frontend_ms": 7}, workload=workload, measure="whole-run")
    assert (row.mean_ttft_ms, row.mean_tpot_ms) == approx((17, 10))
    assert row.duration_s == approx(4 * 0.057)


def test_requests_cross_the_front_end_side_by_side():
    times = times_ms([(0, 8, 3), (1, 8, 1), (10, 8, 1)], FLAT | {"frontend_ms": 25})
    assert times == [(35, 55), (45, 45), (45, 45)]


@pytest.mark.parametrize(
    ("ahead", "due_ms", "first_token_ms"),
    [
        (0, 15, 30),
        (1, 15, 40),
        (2, 15, 50),
        (0, 20, 30),  # as a step ends, with the other still running
        (1, 20, 40),
        (2, 0, 10),  # together, at an idle replica
        (3, 85, 110),  # the other ends at 100, and leaves nothing to plan
        (3, 100, 110),
        (3, 105, 115),
    ],
)
def test_a_request_misses_the_steps_already_planned(ahead, due_ms, first_token_ms):
    times = times_ms([(0, 8, 10), (due_ms, 8, 1)], FLAT | {"pipeline_steps": ahead})
    assert times == [(10, 100), (first_token_ms, first_token_ms)]


def test_running_out_of_work_frees_all_who_wait():
    times = times_ms([(0, 8, 1), (2, 8, 5), (4, 8, 5)], FLAT | {"pipeline_steps": 3})
    assert times == [(10, 10), (20, 60), (20, 60)]


def test_an_earlier_request_in_the_queue_is_other_work():
    """The second waits for the token budget; the third arrives in the step that ends the first."""
    arrivals, profile = [(0, 8, 1), (0, 2, 9), (5, 2, 1)], FLAT | {"pipeline_steps": 2}
    assert times_ms(arrivals, profile, max_num_batched_tokens=8) == [(10, 10), (20, 100), (40, 40)]


@pytest.mark.parametrize(("policy", "first_token_ms"), [(NoSpeculation(), 40), (Mtp(1), 30)])
def test_a_drafter_may_have_its_own_pipeline(policy, first_token_ms):
    drafter = {"autoregressive": {"requests": [1], "ms": [0], "pipeline_steps": 0}}
    profile = FLAT | {"pipeline_steps": 1, "draft": drafter}
    assert times_ms([(0, 8, 20), (15, 8, 1)], profile, policy=policy)[1][0] == first_token_ms
