"""Killed workers, closed streams and Ctrl-C. Every process here is one that a test starts."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import dspark_sim
from dspark_sim.experiment import execution as execute
from dspark_sim.experiment import execution as processes
from dspark_sim.studies.validation import cases
from tests.faults import (
    command,
    contents,
    python,
    run,
)

pytestmark = pytest.mark.usefixtures("tiny_inputs")


def test_a_killed_worker_is_said_and_costs_no_result(cli):
    Path("mine.py").write_text(
        "import os, pathlib\n"
        "def whole(step):\n"
        f"    if os.getpid() != {os.getpid()} and not pathlib.Path('killed').exists():\n"
        "        pathlib.Path('killed').touch()\n"
        "        os.kill(os.getpid(), 9)\n"
        "    return step.offered\n"
    )
    line = [
        "run",
        "e.yaml",
        "--no-report",
        "--set",
        "policies=[{type: python, policy: 'mine.py:whole'}]",
    ]
    result = cli(*line, "--out", "out", "--workers", 2)
    assert result.status == 0 and "warning: A worker process died" in result.err
    cli(*line, "--out", "here", "--workers", 1)
    assert contents() == contents("here")


def test_a_killed_worker_of_validate(cli, monkeypatch):
    own = os.getpid()
    for name in ("paper", "v4-flash"):
        monkeypatch.setitem(
            cases.CASES, name, lambda: os.getpid() == own or os.kill(os.getpid(), 9)
        )
    result = cli(
        "validate", "--case", "paper", "--case", "v4-flash", "--workers", 2, "--out", "out"
    )
    assert result.status == 2 and "a worker process died" in result.err
    assert not Path("out").exists()


def test_the_first_worker_is_deaf_to_ctrl_c_from_its_start():
    code = """
import signal
from joblib.externals import loky
from dspark_sim.experiment.execution import starting_workers
with starting_workers():
    mask = loky.ProcessPoolExecutor(1).submit(signal.pthread_sigmask, signal.SIG_BLOCK, [])
print(signal.SIGINT in mask.result(), signal.SIGINT in signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""
    assert python(code).stdout == "True False\n"


def test_workers_that_cannot_start(cli, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    monkeypatch.setattr(processes.Processes, "_submit", refuse)
    result = cli("run", "e.yaml", "--workers", 2)
    assert result.status == 2 and "Run with --workers 1" in result.err


def test_when_every_point_fails_the_earlier_results_stay(monkeypatch):
    run()
    before = contents()
    monkeypatch.setattr(execute, "attempt", lambda job: execute.Failure("broken"))
    with pytest.raises(dspark_sim.InputError, match="broken"):
        run(overrides=["seed=1"])
    assert contents() == before


@pytest.mark.parametrize(("claim", "status"), [(1, 0), (10**6, 1)])
def test_a_reader_that_has_left_changes_neither_files_nor_status(cli, monkeypatch, claim, status):
    line = "check e.yaml --baseline b.json --update --junit j.xml --workers 1"
    pipes = [os.pipe() for _ in range(2)]
    with monkeypatch.context() as patch:
        for name, (reader, writer) in zip(("stdout", "stderr"), pipes, strict=True):
            os.close(reader)
            patch.setattr(sys, name, os.fdopen(writer, "w", buffering=1))
        result = cli(*line.split(), "--set", f"claims=[{{policy: mtp-1, at_least: {claim}}}]")
        sys.stdout.close()
        sys.stderr.close()
    assert result.status == status and Path("j.xml").exists()


def test_closed_and_full_standard_output():
    reader, writer = os.pipe()
    os.close(reader)
    for options in ({"stdout": writer}, {"preexec_fn": lambda: os.close(1)}):
        result = command("--help", **options)
        assert (result.returncode, result.stderr) == (0, "")
    os.close(writer)
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))"
    with Path("log").open("w") as log:
        result = command("--help", f"import sys; sys.dont_write_bytecode = 1; {limit}", stdout=log)
    assert result.returncode == 2 and result.stderr.startswith("error: standard output: cannot")


@pytest.mark.parametrize("caught_as", ["KeyboardInterrupt", "ImportError"])
def test_ctrl_c_while_the_commands_load(caught_as):
    """NumPy, for one, turns an interrupt into an ImportError."""
    prelude = f"""
import signal, sys
assert "typer" not in sys.modules
signal.signal(signal.SIGINT, signal.default_int_handler)
class Interrupting:
    def find_spec(self, name, *_):
        if name == "typer":
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt:
                raise {caught_as}
sys.meta_path.insert(0, Interrupting())
"""
    result = command("list", prelude)
    assert (result.returncode, result.stderr) == (130, "")


def test_a_sweep_imports_no_study_and_no_matplotlib():
    code = "import sys, dspark_sim.api; print(*sys.modules)"
    loaded = python(code).stdout.split()
    unwanted = ("matplotlib", "dspark_sim.studies", "dspark_sim.report")
    assert "dspark_sim.api" in loaded and not [name for name in loaded if name.startswith(unwanted)]


@pytest.mark.parametrize("mode", ["w", "a"])
def test_writing_to_dev_stdout_keeps_the_log_that_it_leads_to(mode):
    program = (
        "from pathlib import Path; from dspark_sim.files.writing import write_bytes\n"
        "print('before'); write_bytes(Path('/dev/stdout'), b'table '); print('after')"
    )
    with Path("log").open(mode) as log:
        subprocess.run([sys.executable, "-c", program], stdout=log, check=True)
    assert Path("log").read_text().split() == ["before", "table", "after"]


def test_a_baseline_can_be_written_to_a_pipe(cli):
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert cli("check", "e.yaml", "--baseline", "pipe", "--update", "--workers", 1).status == 0
    assert json.loads(os.read(reader, 60_000))["repeats"] == 2
    os.close(reader)
