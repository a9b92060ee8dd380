"""Kernels stay inside their arrays. Numba reads its switch on import, so these take a process."""

import os
import subprocess
import sys
from pathlib import Path

PROPERTY_TESTS = [
    "policies/test_scheduler.py",
    "sim/test_invariants.py",
    "sim/test_reference_engine.py",
    "sim/test_cluster_shapes.py",
]
OVERRUN = """
import numpy as np
from dspark_sim.jit import inner_kernel, kernel

@inner_kernel
def past_the_end(values):
    return values[len(values)]

kernel(lambda values: past_the_end(values))(np.zeros(3))
"""


def with_bounds_checks(*arguments, **variables):
    environment = os.environ | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "1"} | variables
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_an_overrun_would_be_caught():
    assert "IndexError" in with_bounds_checks("-c", OVERRUN, NUMBA_CACHE_DIR="cache").stderr


def test_the_property_tests_pass_with_bounds_checks():
    files = [Path(__file__).parents[1] / name for name in PROPERTY_TESTS]
    checked = with_bounds_checks("-m", "pytest", "-x", "-p", "no:cacheprovider", *files)
    assert checked.returncode == 0, checked.stdout
