"""What the speed benchmarks share: their job, and the timing of a whole process."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

INPUT_TOKENS, OUTPUT_TOKENS, DRAFTS = 1024, 512, 5
BLOCK_TOKENS, KV_BLOCKS, MAX_SEQS, MAX_BATCHED_TOKENS = 64, 4800, 256, 8192
DSPARK_SIM = (sys.executable, "-m", "dspark_sim")


class Usage(NamedTuple):
    cpu_s: float  # with the children that it waited for
    wall_s: float
    peak_mib: float  # of its largest process; at least this process's size, since it forks


def job(requests: int, concurrency: int = 128, replicas: int = 1) -> dict[str, Any]:
    """`concurrency` is per replica. Past `MAX_SEQS`, the engine grows so that all can run."""
    growth = max(1, 2 * concurrency // MAX_SEQS)
    return {
        "version": 1,
        "repeats": 1,
        "profile": "qwen3-8b-h100",
        "trace": "smollm2-pair",
        "measure": "whole-run",
        "workload": {
            "concurrency": concurrency * replicas,
            "requests": requests,
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
        },
        "engine": {
            "block_size": BLOCK_TOKENS,
            "kv_tokens": BLOCK_TOKENS * KV_BLOCKS * growth,
            "max_num_seqs": MAX_SEQS * growth,
            "max_num_batched_tokens": MAX_BATCHED_TOKENS * growth,
        },
        "cluster": {"replicas": replicas},
        "policies": [{"type": "dspark", "k": DRAFTS}],
    }


def time_run(
    experiment: Mapping[str, Any], folder: Path, report: bool = False
) -> tuple[Usage, Path]:
    """`dspark-sim run` on one core, into a new folder, which it returns."""
    out = Path(tempfile.mkdtemp(dir=folder))
    (file := folder / "job.yaml").write_text(json.dumps(experiment))
    flags = [] if report else ["--no-report"]
    return time_process([*DSPARK_SIM, "run", file, "--out", out, *flags]), out


def time_process(
    command: Sequence[str | Path], one_core: bool = True, environment: Mapping[str, str] = {}
) -> Usage:
    def pin() -> None:
        if one_core:
            os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    variables = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", **environment}  # as when installed
    with tempfile.TemporaryFile("w+") as log:
        start_s = time.perf_counter()
        process = subprocess.Popen(command, stdout=log, stderr=log, env=variables, preexec_fn=pin)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall_s = time.perf_counter() - start_s
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{log.read()}")
    return Usage(usage.ru_utime + usage.ru_stime, wall_s, usage.ru_maxrss / 1024)


def median(trials: Iterable[Usage]) -> Usage:
    return Usage(*map(statistics.median, zip(*trials, strict=True)))


def verdict(targets: Mapping[str, bool]) -> int:
    """Prints the targets that were missed, and returns the exit status."""
    missed = [name for name, is_met in targets.items() if not is_met]
    print(f"Missed: {'; '.join(missed)}." if missed else "All targets met.")
    return int(bool(missed))
