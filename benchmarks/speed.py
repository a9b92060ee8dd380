"""Simulated tokens per CPU second, and the quickstart's wall time. Run it on a quiet machine.

Exits 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import dspark_sim
from dspark_sim.policies.examples import Dspark

LEAST_TOKENS_PER_CPU_S = 5e6
LEAST_PYTHON_TOKENS_PER_CPU_S = 1e6
MOST_QUICKSTART_S = {"first run, compiling": 60, "later runs": 20}
REQUESTS = 20_000
TRIALS = 3


def tokens_per_cpu_s(concurrency: int, requests: int, policy: object = None) -> float:
    """All of `run`: reading the inputs, simulating and summarising."""
    experiment = {
        "version": 1,
        "repeats": 1,
        "profile": "qwen3.5-35b-b300",
        "trace": "smollm2-pair",
        "measure": "whole-run",
        "workload": {
            "concurrency": concurrency,
            "requests": requests,
            "input_tokens": 1024,
            "output_tokens": 512,
        },
        "policies": [policy or {"type": "dspark"}],
    }
    start = time.process_time()
    tokens = dspark_sim.run(experiment, workers=1).summary["output_tokens"].sum()
    return float(tokens / (time.process_time() - start))


def quickstart_s(folder: str) -> float:
    out = tempfile.mkdtemp(dir=folder)  # without stored points
    command = [sys.executable, "-m", "dspark_sim", "run", "quickstart", "--out", out]
    environment = os.environ | {"NUMBA_CACHE_DIR": folder}
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> int:
    met = []
    tokens_per_cpu_s(1, requests=1)  # compile, or load the kernels
    for concurrency in (1, 16, 128):
        speed = statistics.median(tokens_per_cpu_s(concurrency, REQUESTS) for _ in range(TRIALS))
        met.append(speed >= LEAST_TOKENS_PER_CPU_S)
        print(f"dspark at concurrency {concurrency}: {speed / 1e6:.1f} M tokens per CPU second")
    speed = statistics.median(tokens_per_cpu_s(128, REQUESTS // 4, Dspark) for _ in range(TRIALS))
    met.append(speed >= LEAST_PYTHON_TOKENS_PER_CPU_S)
    print(f"dspark in Python at concurrency 128: {speed / 1e6:.1f} M tokens per CPU second")
    with tempfile.TemporaryDirectory() as folder:
        for name, limit_s in MOST_QUICKSTART_S.items():
            wall_s = quickstart_s(folder)
            met.append(wall_s < limit_s)
            print(f"quickstart, {name}: {wall_s:.1f} s")
    print("All targets met." if all(met) else "A target was missed.")
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
