"""What every input must lead to: a sound result, or a refusal that names the file.

DSPARK_SIM_FUZZ=20 tries twenty times as many inputs, and every change of one value.
"""

import contextlib
import io
import json
import os
import tempfile
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings

from dspark_sim import InputError
from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.results import run_sweep
from dspark_sim.experiment.sweep import expand
from dspark_sim.workloads.lengths import representative_lengths
from tests.builders import SLOPED
from tests.fuzz.damage import as_csv, as_yaml

EFFORT = float(os.environ.get("DSPARK_SIM_FUZZ", "1"))
ROUNDS = [
    {"request": name, "round": index, "accepted": accepted, "conf_1": 0.75, "conf_2": 0.5}
    for name in "ab"
    for index, accepted in enumerate([2, 0, 1])
]
TINY = {
    "version": 1,
    "repeats": 1,
    "profile": "p.yaml",
    "trace": "t.csv",
    "measure": "whole-run",
    "workload": {"concurrency": 3, "requests": 6, "input_tokens": 20, "output_tokens": 9},
    "policies": [{"type": "fixed"}],
}

_MAX_REQUESTS, _MAX_TOKENS, _MAX_TABLE_SIZE = 10_000, 300_000, 100_000
_ALWAYS_DEFINED = ["completed", "rejected", "output_tokens", "duration_s", "preemptions"]
_OF_COMPLETED = ["output_tok_s", "output_tok_s_per_gpu", "mean_ttft_ms", "p99_ttft_ms"]
_OF_DECODED = ["mean_tpot_ms", "p50_tpot_ms", "p99_tpot_ms", "user_tok_s"]
_OF_ROUNDS = ["accept_len", "verify_len", "wasted_fraction"]


def tries(examples):
    return settings(max_examples=round(examples * EFFORT), suppress_health_check=list(HealthCheck))


def try_one(name, content, use, others, blames):
    """Calls `use` on the file, beside a valid profile and trace, and says if it was accepted.

    A refusal may name one of `blames` in place of the file.
    """
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()),
        warnings.catch_warnings(record=True) as stray,
    ):
        warnings.simplefilter("always")
        for file, own in (_companions() | others | {name: content}).items():
            Path(file).write_bytes(own)
        try:
            use(Path(name))
            is_accepted = True
        except InputError as error:
            assert any(place in str(error) for place in (name, *blames)), str(error)
            is_accepted = False
    assert not stray, [f"{w.filename}:{w.lineno}: {w.message}" for w in stray]
    return is_accepted


def simulate(source):
    """An experiment that is accepted, but is not tiny, is only expanded."""
    sweep = expand(open_experiment(source))
    if is_tiny(sweep):
        sweep_run = run_sweep(sweep, Runner(1))
        sweep_run.raise_if_any_failed()
        check_summary(sweep_run.results.summary)
        json.dumps(sweep_run.results.manifest, allow_nan=False, ensure_ascii=False).encode()


def is_tiny(sweep):
    runs = [point.overload_probe or point.scenario for point in sweep.points]
    repeats = sweep.inputs.settings.repeats
    requests = [repeats * run.workload.total_requests for run in runs]
    tokens = [
        sum(representative_lengths(n).max() for n in r.workload.overall_lengths()) for r in runs
    ]
    sizes = [max(run.max_num_batched_tokens, run.gpus // run.profile.gpus) for run in runs]
    return (
        repeats < 10
        and sum(requests) <= _MAX_REQUESTS
        and np.dot(requests, tokens) <= _MAX_TOKENS
        and max(sizes) <= _MAX_TABLE_SIZE
    )


def check_summary(summary):
    """A cell is empty only if there was nothing to measure."""
    numbers = summary.select_dtypes("number")
    assert not np.isinf(numbers).any(axis=None), numbers.T
    for _, row in summary.iterrows():
        defined = list(_ALWAYS_DEFINED)
        if not row["rejected"]:
            defined += _OF_COMPLETED
            if row["output_tokens"] >= 2 * row["completed"]:
                defined += _OF_DECODED + _OF_ROUNDS
        assert (row[defined] >= 0).all(), row


@cache
def _companions():
    return {"p.yaml": as_yaml(SLOPED), "t.csv": as_csv(ROUNDS)}
