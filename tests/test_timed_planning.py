"""Plans for files and schedules, against arithmetic. Under FLAT, a token takes 10 ms."""

import pytest

from tests.builders import FLAT, only_row
from tests.test_planning import evenly_spaced, plan

FOUR_SLOTS = {"max_num_seqs": 4}  # for outputs of 10 tokens, 40 requests a second


def scheduled(*periods):
    schedule = [{"duration_s": duration_s, "rate": rate} for duration_s, rate in periods]
    return {"schedule": schedule, "input_tokens": 1, "output_tokens": 10}


@pytest.mark.parametrize(
    ("periods", "overloaded"),
    [
        ([(20, 5), (1, 300), (20, 5)], False),  # the peak's 260 are gone in 8 s
        ([(20, 5), (1, 300)], False),  # they wait for a twentieth of the span
        ([(1, 300), (20, 0)], False),
        ([(10, 5), (10, 60)], True),  # 100 or more wait through the last quarter
        ([(10, 50)], True),
    ],
)
def test_only_a_queue_that_lasts_to_the_end_is_overload(periods, overloaded):
    assert only_row(workload=scheduled(*periods), engine=FOUR_SLOTS).overloaded == overloaded


def test_a_peak_that_the_slo_allows_needs_no_more_replicas():
    workload = scheduled((10, 2), (1, 150), (10, 2))
    found = plan(FLAT, workload=workload, engine=FOUR_SLOTS, slo={"ttft_ms": 4000})
    assert found.table.replicas[0] == 1 and "Overload alone" not in found.answer[0]


def test_the_plan_says_when_overload_alone_sets_the_fleet():
    workload = evenly_spaced(70, 1, 10, 300)
    found = plan(FLAT, workload=workload, engine=FOUR_SLOTS, slo={"ttft_ms": 30_000})
    assert found.table.replicas[0] == 2
    assert "Overload alone sets this fleet: on 1 GPU" in found.answer[0]
