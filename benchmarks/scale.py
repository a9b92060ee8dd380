"""How time and memory grow when a large job is made ten times larger, one dimension at a time.

Each job is a `dspark-sim run` of its own, less the same with one request. Exits 1 if one grows
much faster than its size. Give dimensions' names to run only those.
"""

import csv
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import timing

GROWTH, TRIALS = 10, 3
MAX_GROWTH = 12
KNOWN_MISSES = {("replicas", "time"): 15, ("concurrency", "memory"): 15}  # so they get no worse
LEAST_S, LEAST_MIB = 0.3, 5  # runs vary by about this much, so less cannot be measured
MAX_S, MAX_MIB = 120, 1e9 / 2**20  # for a million requests
MAX_READ_S = 30  # for ten million rows of a log
RATE_PER_REPLICA = 5

Job = dict[str, Any]


def open_loop(requests: int, replicas: int = 1, output_tokens: int = 512) -> Job:
    job = timing.job(requests, replicas=replicas) | {"measure": "steady"}
    del job["workload"]["concurrency"]
    rate = RATE_PER_REPLICA * replicas * 512 / output_tokens
    job["workload"] |= {"rate": rate, "output_tokens": output_tokens}
    return job


def with_gamma(gamma: int, folder: Path) -> Job:
    recipe = {"version": 1, "responses": 32, "domains": {"all": {"conditional": [0.8] * gamma}}}
    (file := folder / "recipe.yaml").write_text(json.dumps(recipe))
    return timing.job(40_000) | {"trace": str(file), "policies": [{"type": "dspark"}]}


def with_points(points: int, _: Path) -> Job:
    job = timing.job(50)
    job["workload"]["input_tokens"] = list(range(100, 100 + points // 10))
    job["workload"]["concurrency"] = list(range(1, 11))
    return job


def with_trace_rows(rows: int, folder: Path) -> Job:
    random, row = np.random.default_rng(0), np.arange(rows)
    columns = {
        "request": row // 500,
        "position": row % 500,
        "accepted": random.integers(0, 8, rows),
    }
    columns |= {f"conf_{n}": random.random(rows, np.float32) for n in range(1, 8)}
    pyarrow.parquet.write_table(pa.table(columns), file := folder / "trace.parquet")
    return timing.job(1) | {"trace": str(file)}


def with_log_rows(rows: int, folder: Path) -> Job:
    """Azure's format, with dates: the slowest of the published CSV formats to read."""
    random, part = np.random.default_rng(0), 100_000
    with (path := folder / "log.csv").open("wb") as file:
        file.write(b"TIMESTAMP,ContextTokens,GeneratedTokens\n")
        for start in range(0, rows, part):
            times = np.datetime64("2024-05-12", "us") + np.arange(start, start + part) * 20_011
            table = pa.table([times, *random.integers(1, 4000, (2, part))], ["t", "in", "out"])
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))
    replay = {"arrivals": {"file": str(path)}, "requests": 100, "load_multiplier": 0.01}
    return timing.job(1) | {"workload": replay}


def with_sessions(count: int, _: Path) -> Job:
    """Of 30 calls, on contexts of 50,000 tokens on average, a part of which is on the host."""
    sessions = {"count": count, "turns": 30, "system_tokens": 20_000}
    sessions["think_s"] = {"type": "exponential", "mean": 10}
    workload = {
        "sessions": sessions,
        "concurrency": 128,
        "input_tokens": 1600,
        "output_tokens": 400,
    }
    engine = {"prefix_cache": True, "host_kv_tokens": 4_000_000, "host_kv_ms_per_token": 0.004}
    cluster = {"replicas": 8, "router": "session-affine"}
    changes = {"workload": workload, "engine": engine, "cluster": cluster, "measure": "steady"}
    return timing.job(1) | changes


# The usual size, and the job of a given size.
DIMENSIONS: dict[str, tuple[int, Callable[[int, Path], Job]]] = {
    "requests": (100_000, lambda size, _: open_loop(size, replicas=64)),
    "replicas": (64, lambda size, _: open_loop(1000 * size, replicas=size)),
    "concurrency": (128, lambda size, _: timing.job(600 * size, concurrency=size)),
    "output-tokens": (512, lambda size, _: open_loop(40_000, output_tokens=size)),
    "sessions": (1000, with_sessions),
    "gamma": (6, with_gamma),
    "points": (500, with_points),
    "trace-rows": (3_000_000, with_trace_rows),
    "log-rows": (1_000_000, with_log_rows),
}


def run(job: Job, folder: Path) -> timing.Usage:
    """A run that drops requests, or drowns in them, is not the job that it stands for."""
    usage, out = timing.time_run(job, folder)
    with (out / "summary.csv").open() as summary:
        for row in csv.DictReader(summary):
            asked = job["workload"].get("requests") or job["workload"]["sessions"]["count"]
            is_whole = float(row.get("sessions", row["completed"])) == asked
            if not is_whole or row["overloaded"] == "True":
                sys.exit(f"This job was overloaded, or did not complete its requests: {job}")
    return usage


def main(folder: Path) -> int:
    def measure(job: Job) -> timing.Usage:
        """The least of the trials, since a disturbance can only add to one."""
        return min(run(job, folder) for _ in range(TRIALS))

    start, met = min(measure(timing.job(1)) for _ in range(TRIALS)), {}
    print(f"One request: {start.cpu_s:.1f} CPU s, {start.peak_mib:.0f} MiB")
    print("| Dimension | Size | Net CPU s | Growth | Net MiB | Growth |")
    for name in sys.argv[1:] or DIMENSIONS:
        size, job_of = DIMENSIONS[name]
        usages = [measure(job_of(each, folder)) for each in (size, GROWTH * size)]
        usual_s, large_s = (usage.cpu_s - start.cpu_s for usage in usages)
        usual_mib, large_mib = (max(LEAST_MIB, u.peak_mib - start.peak_mib) for u in usages)
        cells = [
            f"{size:,} → {GROWTH * size:,}",
            f"{usual_s:.1f} → {large_s:.1f} | {large_s / usual_s:.1f}",
            f"{usual_mib:.0f} → {large_mib:.0f} | {large_mib / usual_mib:.1f}",
        ]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        met[f"{name}, long enough to time"] = usual_s >= LEAST_S
        for kind, growth in (("time", large_s / usual_s), ("memory", large_mib / usual_mib)):
            met[f"{name}, {kind}"] = growth <= KNOWN_MISSES.get((name, kind), MAX_GROWTH)
        if name == "log-rows":
            met["reading ten million rows"] = large_s < MAX_READ_S
        if name == "sessions":
            met["a thousand sessions"] = usages[0].cpu_s < 60 and usages[0].peak_mib < 2 * MAX_MIB
        if name == "requests":
            met["a million requests"] = usages[1].cpu_s < MAX_S and usages[1].peak_mib < MAX_MIB
    return timing.verdict(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch)))
