"""`audit` clears the lossless policies and convicts the others."""

import re
from pathlib import Path

import pytest
import yaml

from tests.builders import SLOPED, experiment

PEEKS = {
    "the block's mean": "step.offered * (step.confidence.mean(axis=1) > 0.5)",
    "the next confidence": "(step.confidence[:, 1] > 0.5) * 1",
    "only under load": "step.offered * (step.confidence[:, -1] > 0.1 * (step.requests > 128))",
    "only later": "step.offered * (step.confidence[:, -1] > 0.5 * (step.number > 100))",
    "prefills": "step.offered * (2 * step.confidence[:, -1] > step.requests - step.rounds.size)",
}


def verdicts(result):
    return dict(
        re.findall(r"^(\S.*?)  +[\d,]+ of .*?(passed|NOT LOSSLESS)", result.out, re.MULTILINE)
    )


def test_every_built_in_policy_but_the_oracle_passes(cli):
    policies = [
        *({"type": kind} for kind in ("none", "mtp", "fixed", "vllm", "ema", "oracle")),
        {"type": "threshold", "threshold": 0.6},
        {"type": "dspark", "mode": ["async", "sync"]},
        {"type": "sglang", "align": [False, True]},
        {"type": "by-batch-size", "schedule": [[1, 4, 3], [5, 20, 0]]},
        {"type": "python", "policy": "dspark_sim.policies.examples:Dspark"},
    ]
    Path("e.yaml").write_text(yaml.safe_dump(experiment(SLOPED, policies=policies)))
    result = cli("audit", "e.yaml")
    found = verdicts(result)
    assert result.status == 1 and len(found) == 13
    assert [name for name, verdict in found.items() if verdict != "passed"] == ["oracle"]


def test_a_synchronous_global_search_emits_a_with_the_papers_chance(cli):
    result = cli("audit", "dspark_sim.policies.examples:GlobalSearch")
    assert result.status == 1 and re.search(
        r"GlobalSearch .* 0\.85 +0\.150 +NOT LOSSLESS", result.out
    )
    result = cli("audit", "dspark", "--set", "policies.0.mode=sync")
    assert result.status == 0 and " 0.70 " in result.out and "evidence, not proof" in result.out


@pytest.mark.parametrize("peek", PEEKS)
def test_a_policy_that_peeks_is_convicted(cli, peek):
    Path("peek.py").write_text(f"def policy(step):\n    return {PEEKS[peek]}\n")
    result = cli("audit", "peek.py:policy")
    assert result.status == 1 and "it verified" in result.out


def test_ties_that_only_a_confidence_of_one_could_make_do_not_convict(cli):
    Path("top.py").write_text(
        "import numpy as np\ndef policy(step):\n"
        "    survival = np.cumprod(step.confidence, axis=1)\n"
        "    bar = np.sort(survival, axis=None)[-1 - len(survival)]\n"
        "    return np.minimum((survival > bar).sum(axis=1), step.offered)"
    )
    assert cli("audit", "top.py:policy").status == 0


def test_a_policy_with_outside_randomness_cannot_be_audited(cli):
    Path("dice.py").write_text(
        "import numpy as np\ndef policy(step):\n    return np.random.randint(0, step.offered + 1)"
    )
    result = cli("audit", "dice.py:policy")
    assert result.status == 2 and "in two ways" in result.err
