"""Start-up is nearly all imports, so these tests count imports. benchmarks/speed.py times it."""

import os
import subprocess
import sys


def imported_by(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "dspark_sim", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_loads_no_numerical_library():
    modules = imported_by("--help")
    assert "typer" in modules
    assert not modules & {"numpy", "pandas", "numba", "matplotlib"}


def test_a_first_run_says_why_it_is_slow():
    command = [sys.executable, "-m", "dspark_sim", "run", "quickstart", "--workers", "1"]
    environment = os.environ | {"NUMBA_CACHE_DIR": "empty"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        said = any("Compiling" in line for line in process.stderr)
        process.kill()
    assert said


def test_a_small_run_loads_neither_the_compiler_nor_what_it_does_not_use(cli):
    settings = ["workload.concurrency=1", "workload.requests=2", "repeats=1"]
    command = ["run", "quickstart", "--no-report", *(f"--set={each}" for each in settings)]
    assert cli(*command, "--out", "compiling").status == 0
    modules = imported_by(*command)
    assert "numba" in modules
    slow = {"numba.np.arraymath", "scipy.special", "scipy.linalg", "scipy.optimize", "joblib"}
    assert not modules & {*slow, "matplotlib", "torch"}
