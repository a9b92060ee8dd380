"""The steps of docs/architecture.md, followed in a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml

from tests.builders import FLAT, ROOT, experiment

POLICY = """
from dataclasses import dataclass

from dspark_sim.jit import Int64, Record, inner_kernel, new_records
from dspark_sim.policies.policy import DrafterKeys, Kernels, Policy
from dspark_sim.schema import Swept

class Keys(DrafterKeys):
    cap: Swept[int] | None = None

class Memory(Record):
    cap: Int64

@inner_kernel
def choose(memory, rule, batch, decodes):
    for slot in range(batch.decodes):
        decodes.drafts[slot] = min(memory[0].cap, decodes.offered[slot])
    return 0

@dataclass(frozen=True)
class Capped(Policy):
    type_name, keys, kernels = "capped", Keys, Kernels(Memory, choose=choose)
    cap: int = 1

    def memory(self):
        return new_records(Memory, 1, cap=self.cap)
"""


def insert(file, after, text):
    path = Path("dspark_sim", file)
    path.write_text(path.read_text().replace(after, after + text, 1))


def run_into(folder):
    command = [sys.executable, "-m", "dspark_sim", "run", "e.yaml", "--no-report", "--out", folder]
    environment = os.environ | {"NUMBA_CACHE_DIR": "cache"}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_a_policy_takes_one_file_and_one_row_and_a_drafter_one_entry():
    shutil.copytree(ROOT / "dspark_sim", "dspark_sim")
    Path("dspark_sim/policies/capped.py").write_text(POLICY)
    insert("policies/table.py", "import Threshold\n", "from .capped import Capped\n")
    insert("policies/table.py", "        Threshold,\n", "        Capped,\n")
    insert("profiles/drafters.py", "for drafter in (", 'Drafter("new", "block", False),')

    settings = experiment(
        FLAT | {"draft": {"block": {"requests": [1], "ms": [1]}}},
        policies=[{"type": "capped", "cap": [0, 1], "method": "new"}],
    )
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    assert "Compiling" in run_into("first")
    assert "Compiling" not in run_into("second")
    summary = pd.read_csv("first/summary.csv")
    assert (summary.cap.tolist(), summary.verify_len.tolist()) == ([0, 1], [1, 2])
    assert summary.mean_tpot_ms.tolist() == pytest.approx([10 + 4, (10 + 4) / 2])
