"""Runs, sweeps and fits that are too large are refused before anything is simulated."""

import json

import pytest
import yaml

from dspark_sim import InputError
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.sweep import expand
from tests.builders import FLAT, experiment
from tests.studies.test_fit import read as read_runs
from tests.studies.test_fit import vllm_result
from tests.test_limits import written

THOUSAND = list(range(1, 1001))
LONG_TAIL = "{type: lognormal, mean: 9, std: 90}"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ("workload.requests=1e13", "10,000,000,000,000, over the limit of 10,000,000. Lower"),
        ("workload={schedule: [{duration_s: 1e5, rate: 1e8}]}", "over the limit of 10,000,000"),
        ("workload={concurrency: 500001}", "limit of 500,000"),
        (f"workload={{concurrency: 500000, output_tokens: {LONG_TAIL}}}", "30,000,000"),
        ("workload={rate: 1e-6}", "rate: makes years of arrivals, over the limit of 400,000,000"),
        ("workload.output_tokens=10000001", "limit of 10,000,000"),
        ("workload={concurrency: 1000, output_tokens: 1e7}", "limit of 100,000,000,000"),
        (
            "workload={concurrency: 1000, input_tokens: 1e7}; engine.max_num_batched_tokens=1",
            "limit of 100,000,000,000",
        ),
        ("policies=[{type: fixed, k: 65}]", "limit of 64"),
        ("engine.max_num_seqs=100001", "limit of 100,000"),
        ("engine.max_num_batched_tokens=10000001", "limit of 10,000,000"),
        ("cluster.replicas=4097", "limit of 4,096"),
        ("cluster={replicas: 4096, dp_ranks: 9}", "36,864 ranks in all, over the limit of 32,768"),
        ("cluster={prefill_replicas: 4096, prefill_dp_ranks: 9}", "prefill_replicas: makes 36,864"),
        (
            "cluster={replicas: 4096, dp_ranks: 8}; engine.max_num_seqs=8000; "
            "workload.requests=1e5",
            "262,144,000 batch slots, over the limit of 200,000,000",
        ),
        (f"workload.concurrency={[*THOUSAND, 1001]}", "limit of 1,000 items"),
        (
            f"workload.concurrency={THOUSAND}; engine.max_num_seqs={THOUSAND}; "
            f"engine.block_size={THOUSAND}",
            "1,000,000,000 points, over the limit of 20,000",
        ),
        ("repeats=1001", "limit of 1,000"),
        (
            f"workload.concurrency={THOUSAND}; engine.block_size=[1, 2]; repeats=501",
            "1,002,000 runs, over the limit of 1,000,000",
        ),
        (
            "workload={concurrency: [1, 2], requests: 1e7, output_tokens: 5000}; repeats=1000",
            "limit of 100,000,000,000,000 simulated tokens",
        ),
    ],
    ids=lambda value: value[:40],
)
def test_experiments(changes, cause):
    with pytest.raises(InputError, match=cause):
        expand(open_experiment(experiment(), changes.split("; ")))


@pytest.mark.parametrize("command", ["run", "plan", "audit"])
def test_a_sweep_too_large_to_write_down(cli, command):
    policy = {"type": "python", "policy": "own.py", "params": {f"p{n}": [0, 1] for n in range(99)}}
    path = written("e.yaml", yaml.safe_dump(experiment(policies=[policy])))
    result = cli(command, path)
    assert result.status == 2 and "more than 10^18 points, over the limit" in result.err


def test_the_largest_fleet_and_a_long_run_are_accepted():
    workload = {"concurrency": 100_000, "requests": 10**7, "output_tokens": 8000}
    settings = experiment(workload=workload, cluster={"replicas": 4096, "dp_ranks": 8}, repeats=3)
    assert expand(open_experiment(settings)).points[0].scenario.gpus == 32_768


def test_a_table_that_vllm_would_fill_in():
    profile = FLAT | {"verify": {"tokens": [1, 10**12], "ms": [1, 2]}, "graph_limit": 1}
    with pytest.raises(InputError, match=r"profile.yaml.*over the limit of 10,000,000"):
        expand(open_experiment(experiment(profile, policies=[{"type": "vllm"}])))


@pytest.mark.parametrize(
    ("runs", "changes", "cause"),
    [
        (2001, {}, "limit of 2,000 runs"),
        (3, {"total_output_tokens": 36 * 10**8}, "10,000,000,000 simulated tokens"),
        (3, {"completed": 10**6 + 1, "num_prompts": None}, "limit of 1,000,000 requests"),
        (3, {"server_info": {"chunked_prefill_size": 10**12}}, "limit of 10,000,000"),
        (3, {"server_info": {"max_running_requests": 10**12}}, "limit of 100,000"),
    ],
)
def test_fits(runs, changes, cause):
    results = [vllm_result(concurrency=1 + index, **changes) for index in range(runs)]
    with pytest.raises(InputError, match=cause):
        read_runs(written("runs.json", json.dumps(results)))
