"""`check --exact` catches every small change to the scheduler that changes a result."""

import json
import os
import subprocess
import sys
from pathlib import Path

import yaml

import dspark_sim
from tests.builders import ROOT, SLOPED, experiment, random_trace


def test_exact_fails_if_and_only_if_a_mutation_changes_a_result():
    """The baselines come from the compiled kernels, and the mutants are their Python."""
    settings = experiment(
        SLOPED,
        random_trace(),
        workload={
            "concurrency": 8,
            "requests": 12,
            "input_tokens": {"type": "uniform", "min": 4, "max": 24},
            "output_tokens": {"type": "uniform", "min": 8, "max": 32},
        },
        engine={"max_num_seqs": 5, "max_num_batched_tokens": 24, "block_size": 2, "kv_tokens": 120},
        policies=[{"type": "fixed", "k": 3}],
    )
    Path("gate.yaml").write_text(yaml.safe_dump(settings))
    for prefill in ("chunked", "first"):
        dspark_sim.assert_no_regression(
            "gate.yaml", f"{prefill}.json", update=True, exact=True, workers=1,
            overrides=[f"engine.prefill={prefill}"],
        )  # fmt: skip
    result = subprocess.run(
        [sys.executable, "-m", "tests.gate.mutants"],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        check=False,
        timeout=90,
    )
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)
    print(*found.items(), sep="\n")
    changed = {title for title, own in found.items() if own["changed"]}
    assert changed == {title for title in found if not title.startswith("same:")}
    assert changed == {title for title, own in found.items() if own["exact fails"]}
    assert changed > {title for title, own in found.items() if own["ordinary fails"]}
