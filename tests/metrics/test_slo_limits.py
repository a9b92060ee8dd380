"""Each limit of an SLO, on two requests whose times are worked out by hand."""

from pathlib import Path

import pytest

import dspark_sim
from tests.builders import PER_TOKEN, experiment


def run(**slo):
    """The second prompt shares a step of 51 ms with the first request. They end at 70 and 61 ms."""
    Path("a.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n0,1,20\n0.0095,50,1")
    settings = experiment(PER_TOKEN, workload={"arrivals": "a.csv"}, slo=slo)
    return dspark_sim.run(settings, workers=1, records=True).requests


@pytest.mark.parametrize(
    ("slo", "met"),
    [
        ({"itl_ms": 51}, [True, True]),
        ({"itl_ms": 50.9}, [False, True]),
        ({"e2e_ms": 51.5}, [False, True]),
        ({"e2e_ms": 51.4}, [False, False]),
        ({"deadline_s": 0.0611}, [False, True]),
        ({"deadline_s": 0.06}, [False, False]),
    ],
)
def test_gaps_whole_lives_and_deadlines(slo, met):
    requests = run(**slo).head(2)
    assert requests.longest_gap_ms.tolist() == [51, 0]
    assert requests.met_slo.tolist() == met


def test_a_deadline_needs_a_whole_run():
    with pytest.raises(dspark_sim.InputError, match="measure: whole-run"):
        dspark_sim.run(experiment(PER_TOKEN, slo={"deadline_s": 1}, measure="steady"))
