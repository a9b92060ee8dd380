"""Tokens per CPU second by load and cluster size, and the waits that a user meets.

Run it on a quiet machine. Exits 1 if a target is missed.
"""

import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

import timing

import dspark_sim
from dspark_sim.policies.examples import Dspark

LEAST_TOKENS_PER_CPU_S, LEAST_PYTHON_TOKENS_PER_CPU_S = 5e6, 1e6
MAX_WAIT_S = {"--help": 0.4, "tiny run": 2, "quickstart, compiling": 60, "quickstart": 20}
REQUESTS, LEAST_WAVES, TRIALS = 40_000, 3, 3
IN_PYTHON = "128, in Python"


def simulate(experiment: dict[str, Any]) -> tuple[float, float]:
    """Output tokens, and the CPU seconds to read the inputs, simulate and summarise."""
    start_s = time.process_time()
    tokens = dspark_sim.run(experiment, workers=1).summary["output_tokens"].sum()
    return float(tokens), time.process_time() - start_s


def list_jobs() -> dict[str, dict[str, Any]]:
    jobs = {
        f"{load} on each of {replicas}": timing.job(
            max(REQUESTS, LEAST_WAVES * load * replicas), load, replicas
        )
        for replicas, load in product((1, 64), (1, 16, 128, 1024))
    }
    fixed = {"type": "fixed", "k": timing.DRAFTS}
    ema = {"type": "ema", "slots": {1: {"candidate_steps": [1, 3, timing.DRAFTS]}}}
    scheduled = {"type": "by-batch-size", "schedule": [[1, 64, 3], [65, 256, timing.DRAFTS]]}
    scripted = {"type": "python", "policy": Dspark, "k": timing.DRAFTS}
    return jobs | {
        "128, fixed length": timing.job(REQUESTS) | {"policies": [fixed]},
        "128, ema": timing.job(REQUESTS) | {"policies": [ema]},
        "128, by-batch-size": timing.job(REQUESTS) | {"policies": [scheduled]},
        IN_PYTHON: timing.job(REQUESTS // 8) | {"policies": [scripted]},
    }


def speeds() -> dict[str, bool]:
    """The best of rounds over all jobs, so that a disturbed minute spoils none of them."""
    jobs, met = list_jobs(), {}
    rounds = [{name: simulate(job) for name, job in jobs.items()} for _ in range(TRIALS)]
    print("| Job | Million tokens per CPU s | CPU µs a request |")
    for name, job in jobs.items():
        tokens, cpu_s = min(own[name] for own in rounds)
        request_us = 1e6 * cpu_s / job["workload"]["requests"]
        print(f"| {name} | {tokens / cpu_s / 1e6:.1f} | {request_us:.0f} |")
        least = LEAST_PYTHON_TOKENS_PER_CPU_S if name == IN_PYTHON else LEAST_TOKENS_PER_CPU_S
        met[name] = tokens / cpu_s >= least
    return met


def waits(folder: Path) -> dict[str, bool]:
    def quickstart() -> timing.Usage:
        command = [*timing.DSPARK_SIM, "run", "quickstart", "--out", tempfile.mkdtemp(dir=folder)]
        return timing.time_process(command, False, {"NUMBA_CACHE_DIR": str(folder)})

    trials = {
        "--help": [timing.time_process([*timing.DSPARK_SIM, "--help"]) for _ in range(5)],
        "tiny run": [timing.time_run(timing.job(10, 1), folder)[0] for _ in range(5)],
        "tiny run, with report": [
            timing.time_run(timing.job(10, 1), folder, report=True)[0] for _ in range(5)
        ],
        "quickstart, compiling": [quickstart()],
        "quickstart": [quickstart() for _ in range(TRIALS)],
    }
    waits_s = {name: timing.median(own).wall_s for name, own in trials.items()}
    for name, wait_s in waits_s.items():
        print(f"{name}: {wait_s:.2f} s")
    return {name: waits_s[name] < most_s for name, most_s in MAX_WAIT_S.items()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(timing.verdict(speeds() | waits(Path(scratch))))
