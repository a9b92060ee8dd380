"""The steps of docs/architecture.md, followed in a copy of the package."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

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
PROGRAM = """
import json, sys, tests.uncompiled, dspark_sim
print(dspark_sim.run(json.loads(sys.argv[1]), workers=1).summary.to_json(orient="records"))
"""
# The step calls a policy as `ask_rule` does, but takes far longer to compile.
COMPILED_PROGRAM = """
from dspark_sim.policies.capped import Capped
from dspark_sim.policies.table import ask_rule, new_rule
from dspark_sim.profiles.profile import Profile
policy = Capped(3, cap=2)
profile = Profile.model_validate({"version": 1, "verify": {"tokens": [1, 9], "ms": [1, 1]}})
print(ask_rule(new_rule(policy, policy.costs(profile, 8, 2)), [[[1, 1, 1]]] * 2, [3, 1]))
"""


def insert(file, after, text):
    path = Path("dspark_sim", file)
    path.write_text(path.read_text().replace(after, after + text, 1))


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
    output = subprocess.check_output(
        [sys.executable, "-c", PROGRAM, json.dumps(settings)],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": str(ROOT)},
    )
    rows = json.loads(output)
    assert [(row["cap"], row["verify_len"]) for row in rows] == [(0, 1), (1, 2)]
    assert [row["mean_tpot_ms"] for row in rows] == pytest.approx([10 + 4, (10 + 4) / 2])

    compiled = subprocess.check_output(
        [sys.executable, "-c", COMPILED_PROGRAM], env=os.environ | {"NUMBA_CACHE_DIR": "cache"}
    )
    assert compiled.strip() == b"[2 1]"
