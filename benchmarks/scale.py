"""How time and memory grow with requests and replicas, and how fast a large file is read.

Each job runs in a process of its own, and is timed in CPU seconds. Exits 1 if a target is missed.
"""

import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

import dspark_sim
from dspark_sim.arrivals.options import ReadOptions
from dspark_sim.arrivals.reading import read_log

MOST_RUN_S, MOST_MEGABYTES, MOST_GROWTH, MOST_READ_S = 120, 1000, 12, 30
REQUESTS, REPLICAS, ROWS = 1_000_000, 64, 10_000_000
RATE_PER_REPLICA = 10  # about 15 requests in a step


def simulate(requests: int, replicas: int) -> None:
    experiment = {
        "version": 1,
        "repeats": 1,
        "profile": "qwen3.5-35b-b300",
        "trace": "smollm2-pair",
        "workload": {
            "rate": RATE_PER_REPLICA * replicas,
            "requests": requests,
            "input_tokens": 1024,
            "output_tokens": 512,
        },
        "cluster": {"replicas": replicas},
        "policies": [{"type": "dspark"}],
    }
    summary = dspark_sim.run(experiment, workers=1).summary
    assert summary["completed"][0] == requests and not summary["overloaded"][0]


def write_arrivals(path: Path) -> None:
    """Generated rows in Azure's format, with dates: the dearest of the published CSV formats."""
    random, part = np.random.default_rng(0), ROWS // 100
    with path.open("wb") as file:
        file.write(b"TIMESTAMP,ContextTokens,GeneratedTokens\n")
        for start in range(0, ROWS, part):
            times = np.datetime64("2024-05-12", "us") + np.arange(start, start + part) * 20_011
            table = pa.table([times, *random.integers(1, 4000, (2, part))], ["t", "in", "out"])
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def read_arrivals(path: Path) -> None:
    assert len(read_log(path, ReadOptions()).log) == ROWS


def _timed(job: Callable[..., None], *arguments: Any) -> tuple[float, float]:
    simulate(1, 1)  # compile, or load the kernels
    start = time.process_time()
    job(*arguments)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak * (1 if sys.platform == "darwin" else 1024) / 1e6


def measure(name: str, job: Callable[..., None], *arguments: Any) -> tuple[float, float]:
    """CPU seconds, and the process's peak megabytes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        seconds, megabytes = process.submit(_timed, job, *arguments).result()
    print(f"{name}: {seconds:.1f} CPU s, {megabytes:.0f} MB", flush=True)
    return seconds, megabytes


def main() -> int:
    def run(requests: int, replicas: int) -> tuple[float, float]:
        return measure(f"{requests:,} requests, {replicas} replicas", simulate, requests, replicas)

    tenth_s, _ = run(REQUESTS // 10, REPLICAS)
    wide_s, _ = run(REQUESTS // 10, 10 * REPLICAS)
    full_s, megabytes = run(REQUESTS, REPLICAS)
    print(f"10 times the requests: {full_s / tenth_s:.1f} times the time")
    print(f"10 times the replicas: {wide_s / tenth_s:.1f} times the time")
    with tempfile.TemporaryDirectory() as folder:
        write_arrivals(path := Path(folder) / "arrivals.csv")
        read_s, _ = measure(f"Reading {ROWS:,} arrivals", read_arrivals, path)
    met = (
        full_s < MOST_RUN_S
        and megabytes < MOST_MEGABYTES
        and max(full_s, wide_s) <= MOST_GROWTH * tenth_s
        and read_s < MOST_READ_S
    )
    print("All targets met." if met else "A target was missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
