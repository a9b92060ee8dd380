"""Plans for files and schedules, against arithmetic. Under FLAT, a token takes 10 ms."""

from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.builders import FLAT, experiment, only_row, simulate
from tests.studies.test_planning import evenly_spaced, plan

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


@pytest.mark.parametrize(("multiplier", "warns"), [(1.9, False), (2.1, True)])
def test_a_run_warns_of_a_replay_under_five_lifetimes(multiplier, warns):
    """Requests of 0.1 s arrive for 1 s."""
    workload = evenly_spaced(20, 1, 10, 21) | {"load_multiplier": multiplier}
    assert any("lifetimes" in text for text in simulate(workload=workload).warnings) == warns


def test_a_short_replay_has_no_headroom_and_the_plan_says_why():
    found = plan(FLAT, workload=evenly_spaced(20, 1, 100, 21))
    assert found.table[["highest_load", "headroom"]].isna().all(axis=None)
    assert "may be far too small" in found.answer[0]
    assert any("arrivals last 1 s, and a request 1" in text for text in found.warnings)


@pytest.mark.parametrize("find", ["replicas", "load"])
def test_the_load_stops_where_the_replay_gets_short(cli, find):
    """Ten seconds of arrivals last five lives of 0.1 to 0.11 s at 18 to 20 times the speed."""
    settings = experiment(workload=evenly_spaced(2, 1, 10, 21), slo={"user_tok_s": 50})
    Path("e.yaml").write_text(yaml.safe_dump(settings | {"plan": {"find": find, "sensitivity": 0}}))
    result = cli("plan", "e.yaml", "--out", "out", "--no-report")
    row = pd.read_csv("out/plan.csv").iloc[0]
    assert 18 <= row.highest_load <= 20 and row.at_least
    assert f"at least load_multiplier {row.highest_load:g}" in " ".join(result.out.split())


@pytest.mark.parametrize("periods", [[(2, 10), (18, 0)], [(18, 0), (2, 10)], None])
def test_the_cost_covers_the_span_of_the_traffic(periods):
    """200 tokens in 20 s, on a GPU that costs 0.001 a second."""
    workload = scheduled(*periods) if periods else evenly_spaced(0.05, 1, 100, 2)
    found = plan(FLAT, workload=workload, plan={"sensitivity": 0, "price_per_gpu_hour": 3.6})
    assert found.table.cost_per_million_output_tokens[0] == pytest.approx(100)


@pytest.mark.parametrize(("rows", "thin"), [(40, True), (200, False)])
def test_a_files_rows_count_once_however_often_they_are_replayed(rows, thin):
    """95% allows ten misses in 200."""
    found = plan(FLAT, workload=evenly_spaced(10, 1, 10, rows), slo={"user_tok_s": 50})
    assert any("So few requests" in text for text in found.warnings) == thin
    assert any("does not cover other traffic" in text for text in found.warnings)
