"""Stored points, failures, interruptions and Dask. Every process here is one that a test starts."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import yaml

import dspark_sim
from dspark_sim.experiment import execution as execute
from dspark_sim.experiment import store
from dspark_sim.experiment import store as fingerprint
from dspark_sim.experiment.jobs import Failure, Job, JobResult
from dspark_sim.traces.files import write_trace
from tests.builders import FLAT, ROOT, SLOPED, constant_trace, experiment, random_trace, scenario

STORE = Path("out/points.jsonl")
COMMAND = [sys.executable, "-m", "dspark_sim", "run", "e.yaml", "--out", "out", "--no-report"]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}


@pytest.fixture
def simulated(monkeypatch):
    """The jobs that this process has simulated."""
    jobs, attempt = [], execute.attempt
    monkeypatch.setattr(execute, "attempt", lambda job: jobs.append(job) or attempt(job))
    return jobs


def run(source="e.yaml", out="out", **options):
    return dspark_sim.run(source, out=out, report=False, **{"workers": 1} | options)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def write_long_sweep():
    """24 jobs of hundredths of a second each, on a trace, a profile and a file of arrivals."""
    rows = "".join(f"{row / 200},{10 + row % 50},300\n" for row in range(1000))
    Path("a.csv").write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n" + rows)
    workload = {"arrivals": "a.csv", "load_multiplier": [1, 2, 3, 4]}
    policies = [{"type": "fixed"}, {"type": "dspark"}]
    settings = experiment(SLOPED, random_trace(), workload=workload, policies=policies, repeats=3)
    Path("e.yaml").write_text(yaml.safe_dump(settings))


def stored():
    return STORE.read_bytes().count(b'"crc32"') if STORE.exists() else 0


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize(
    ("stop", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_an_interrupted_sweep_goes_on_and_gives_the_same_bytes(simulated, stop, status):
    write_long_sweep()
    run(out="whole")
    with subprocess.Popen(
        [*COMMAND, "--workers", "1"],
        env=ENVIRONMENT,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        wait_until(lambda: stored() >= 2 or process.poll() is not None)
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate()[1] and process.returncode == status
    done = stored()
    simulated.clear()
    run()
    assert 0 < len(simulated) == 24 - done < 24
    assert contents("out") == contents("whole")


def test_only_what_changed_is_simulated_again(simulated, monkeypatch):
    settings = experiment(policies=[{"type": "fixed"}])

    def count(*overrides):
        simulated.clear()
        results = run(settings, overrides=overrides)
        jobs = len(simulated)
        fresh = dspark_sim.run(settings, overrides=overrides, workers=1)
        pd.testing.assert_frame_equal(results.summary, fresh.summary, check_exact=True)
        return jobs

    assert [count(), count(), count("title=x", "policies.0.name=y", "sla=5")] == [1, 0, 0]
    assert count("workload.concurrency=[4, 5]", "repeats=2") == 3
    changes = "seed=1 slo.ttft_ms=5 policies.0.k=1 engine.block_size=8 measure=whole-run"
    assert [count(change) for change in changes.split()] == [1] * 5
    write_trace(constant_trace(accepted=1), Path("trace.parquet"))
    assert count() == 1
    Path("profile.yaml").write_text(yaml.safe_dump(FLAT | {"frontend_ms": 1}))
    assert [count(), count()] == [1, 0]
    for tokens in (5, 6):
        Path("a.csv").write_text(f"time,input_tokens,output_tokens\n0,{tokens},5\n")
        assert count("workload={arrivals: {file: a.csv, time_unit: s}}") == 1
    monkeypatch.setattr(store, "code_version", lambda: "another")
    with pytest.warns(UserWarning, match="another version"):
        assert count() == 1


def test_the_codes_version_follows_its_source(monkeypatch):
    shutil.copytree(ROOT / "dspark_sim" / "sim", "package/sim")
    monkeypatch.setattr(fingerprint, "_PACKAGE", Path("package"))
    before = fingerprint.code_version.__wrapped__()
    with Path("package/sim/step.py").open("a") as file:
        file.write("#")
    assert fingerprint.code_version.__wrapped__() != before


def test_a_policy_from_a_users_file_is_keyed_by_its_source(monkeypatch):
    source = "from dspark_sim.policies.policy import Policy\nX = {}\nclass Mine(Policy): ...\n"

    def key(value):
        Path("mine.py").write_text(source.format(value))
        module = type(sys)("mine")
        module.__file__ = str(Path("mine.py").absolute())
        monkeypatch.setitem(sys.modules, "mine", module)
        policy = runpy.run_path("mine.py", run_name="mine")["Mine"](k=1)
        return fingerprint.Fingerprints().of(Job(scenario(policy=policy), None, 0, 0, (None,)))

    assert key(1) == key(1) != key(2)


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:-30],
        lambda text: text.replace(b'"completed": 20', b'"completed": 21', 1),
        lambda text: text.replace(b'"key"', b"\xff\x00", 1),
    ],
    ids=["cut short", "a changed number", "not text"],
)
def test_a_damaged_point_is_simulated_again(simulated, damage):
    settings = experiment(repeats=2)
    run(settings)
    before = contents("out")
    STORE.write_bytes(damage(STORE.read_bytes()))
    with pytest.warns(UserWarning, match="1 line is damaged"):
        run(settings)
    assert len(simulated) == 3 and contents("out") == before


def test_without_a_folder_nothing_is_written():
    settings = experiment()
    before = set(Path().iterdir())
    dspark_sim.run(settings, records=True, timeline=True)
    assert set(Path().iterdir()) == before


def test_a_failing_point_loses_no_other(cli, simulated):
    """The long prompt's step would last for centuries."""
    steep = FLAT | {"prefill_attention_ms_per_pair": 1000}
    workload = {"concurrency": 1, "input_tokens": [1, 10**5], "output_tokens": 2}
    engine = {"max_num_batched_tokens": 10**5}
    settings = experiment(steep, workload=workload, engine=engine)
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    result = cli("run", "e.yaml", "--out", "out", "--workers", 1)
    assert result.status == 2 and "1 of 2 points failed" in result.err
    summary = pd.read_csv("out/summary.csv")
    assert summary.mean_tpot_ms[0] == 10 and summary.mean_tpot_ms.isna()[1]
    assert "centuries" in summary.failure[1]
    with pytest.raises(dspark_sim.InputError) as raised:
        run()
    assert raised.value.results.summary.mean_tpot_ms[0] == 10
    # Both points, the good one's steps for the report, and then only the one that failed.
    assert [job.step_statistics for job in simulated] == [False, False, True, False]


class Fatal:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (1,)


def test_a_job_that_kills_its_process_fails_alone():
    good = [Job(scenario(), None, 0, repeat, (None,)) for repeat in range(2)]
    with execute.Runner(workers=2) as runner:
        results = runner.run([good[0], replace(good[0], seed=Fatal()), good[1]])
    assert [type(result) for result in results] == [JobResult, Failure, JobResult]


def test_a_fatal_job_that_is_left_over_from_a_sweep_does_not_run_in_the_parent():
    good = Job(scenario(), None, 0, 0, (None,))
    stored = store.Store(Path(), warn=pytest.fail)
    execute.Runner(store=stored).run([good])
    with execute.Runner(workers=2, store=stored) as runner:
        results = runner.run([good, replace(good, seed=Fatal())])
    assert [type(result) for result in results] == [JobResult, Failure]
    assert "process died" in results[1].cause


@pytest.fixture
def dask_cluster(tmp_path_factory):
    """A scheduler and two worker processes on loopback, in a folder that holds no input."""
    distributed = pytest.importorskip("distributed")
    folder, processes = tmp_path_factory.mktemp("dask"), []
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start(role, *arguments):
        command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *arguments, *common]
        processes.append(
            subprocess.Popen(command, cwd=folder, env=ENVIRONMENT, stderr=subprocess.DEVNULL)
        )

    try:
        start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        for _ in range(2):
            start("worker", "--scheduler-file", "scheduler.json", "--no-nanny", "--nthreads", "1")
        file = folder / "scheduler.json"
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("\n}"))
        address = json.loads(file.read_text())["address"]
        assert address.startswith("tcp://127.0.0.1:")
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=240)
        yield address, processes[1:], folder
    finally:
        for process in processes:
            process.kill()
            process.wait()


def check_stale_copies(address, workers_folder):
    """A helper module gives some of the drafts, and a file that `params` names the rest."""
    Path("helped.py").write_text(
        "import helper, pathlib\n"
        "def some(step, file):\n"
        "    return step.offered * 0 + helper.DRAFTS + int(pathlib.Path(file).read_text())\n"
    )
    policy = {"type": "python", "policy": "helped.py:some", "params": {"file": "more.txt"}}

    def verified(here, there):
        for folder, files in ((Path(), here), (workers_folder, there)):
            for name, text in zip(("helper.py", "more.txt"), files, strict=False):
                (folder / name).write_text(text)
        return dspark_sim.run(experiment(policies=[policy]), scheduler=address).summary.verify_len[
            0
        ]

    old, new = ("DRAFTS = 1", "0"), ("DRAFTS = 2", "1")
    with pytest.raises(dspark_sim.InputError, match="cannot find the file"):
        verified(old, ())
    assert verified(old, old) == 2
    with pytest.raises(dspark_sim.InputError, match="different copy of the module 'helper'"):
        verified((new[0], old[1]), old)
    with pytest.raises(dspark_sim.InputError, match=r"different copy of the file 'more\.txt'"):
        verified(new, (new[0], old[1]))
    assert verified(new, new) == 4


def test_dask_gives_the_same_bytes_though_a_worker_is_killed(dask_cluster, monkeypatch, simulated):
    address, workers, folder = dask_cluster
    write_long_sweep()
    run(out="here")
    put = store.Store.put

    def put_and_kill(*arguments):
        put(*arguments)
        if stored() == 3:
            workers[0].kill()
            for name in ("a.csv", "trace.parquet", "profile.yaml"):
                Path(name).unlink()

    monkeypatch.setattr(store.Store, "put", put_and_kill)
    run(scheduler=address, workers=None)
    assert workers[0].wait() == -9 and len(simulated) == 24
    assert contents("out") == contents("here")

    Path("mine.py").write_text("def half(step):\n    return step.offered // 2\n")
    policies = [{"type": "python", "policy": "mine.py:half"}, lambda step: step.offered // 4]
    monkeypatch.setattr(store.Store, "put", put)
    results = dspark_sim.run(experiment(policies=policies), scheduler=address)
    assert results.summary.verify_len.tolist() == [3, 2]

    check_stale_copies(address, folder)

    monkeypatch.setattr("dspark_sim.experiment.execution.code_version", lambda: "another")
    with pytest.raises(dspark_sim.InputError, match="another version"):
        dspark_sim.run(experiment(), scheduler=address)


def test_an_address_that_is_none_is_bad_input(cli):
    pytest.importorskip("distributed")
    Path("e.yaml").write_text(yaml.safe_dump(experiment()))
    result = cli("run", "e.yaml", "--scheduler", "nonsense://127.0.0.1")
    assert result.status == 2 and "no Dask scheduler" in result.err
