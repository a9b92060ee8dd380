"""Memory runs out only in pretence here."""

import errno
from pathlib import Path

import pandas as pd
import pytest
import yaml

from dspark_sim import workflows
from dspark_sim.experiment import jobs
from tests.builders import experiment

OUT = ("--out", "out", "--workers", 1)


@pytest.fixture(autouse=True)
def two_points():
    settings = experiment(workload={"concurrency": [1, 2], "output_tokens": 4}, slo={"ttft_ms": 99})
    Path("e.yaml").write_text(yaml.safe_dump(settings))


def fail_with(error):
    def fail(*_):
        raise error

    return fail


def test_a_point_that_runs_out_keeps_the_others(cli, monkeypatch):
    simulate = jobs._simulate

    def hungry(job):
        return (fail_with(MemoryError()) if job.scenario.workload.concurrency > 1 else simulate)(
            job
        )

    monkeypatch.setattr(jobs, "_simulate", hungry)
    for line in (("run", "--no-report", *OUT), ("check", "--baseline", "b.json", "--update")):
        result = cli(line[0], "e.yaml", *line[1:])
        assert result.status == 3 and "ran out of memory" in " ".join(result.err.split())
    assert pd.read_csv("out/summary.csv").mean_tpot_ms.notna().tolist() == [True, False]


def test_a_policy_that_runs_out(cli):
    Path("mine.py").write_text("def greedy(step):\n    raise MemoryError\n")
    policies = "policies=[{type: python, policy: 'mine.py:greedy'}]"
    assert cli("run", "e.yaml", *OUT, "--set", policies).status == 3


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "no room"),
        ImportError("x.so: failed to map segment from shared object"),
    ],
)
def test_running_out_while_reporting_loses_no_point(cli, monkeypatch, error):
    with monkeypatch.context() as patch:
        patch.setattr(workflows, "_sweep_files", fail_with(error))
        result = cli("run", "e.yaml", *OUT)
    assert result.status == 3 and "ran out of memory" in result.err and "is stored" in result.err
    assert "simulated 0" in cli("run", "e.yaml", "--no-report", *OUT).err
