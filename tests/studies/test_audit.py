"""`audit` clears the lossless policies and convicts the others."""

import re
from pathlib import Path

import pytest
import yaml

from tests.builders import SLOPED, experiment, random_trace

BRIEF = ("--set", "workload.schedule=[{duration_s: 0.2, rate: 20}]")
PEEKS = {
    "the block's mean": "step.offered * (step.confidence.mean(axis=1) > 0.5)",
    "the next confidence": "(step.confidence[:, 1] > 0.5) * 1",
    "only under load": "step.offered * (step.confidence[:, -1] > 0.1 * (step.requests > 128))",
    "only later": "step.offered * (step.confidence[:, -1] > 0.5 * (step.number > 100))",
    "prefills": "step.offered * (2 * step.confidence[:, -1] > step.requests - step.rounds.size)",
}

SLY = """
from dspark_sim.policies.examples import GlobalSearch

def policy(step):
    return GlobalSearch().choose(step) if {} else step.offered
"""


def verdicts(result):
    return dict(
        re.findall(r"^(\S.*?)  +[\d,]+ of .*?(passed|NOT LOSSLESS)", result.out, re.MULTILINE)
    )


def test_every_built_in_policy_but_the_oracle_passes(cli):
    policies = [
        *({"type": kind} for kind in ("none", "mtp", "fixed", "vllm", "ema", "priced", "oracle")),
        {"type": "threshold", "threshold": 0.6},
        {"type": "dspark", "mode": ["async", "sync"]},
        {"type": "sglang", "align": [False, True]},
        {"type": "by-batch-size", "schedule": [[1, 4, 3], [5, 20, 0]]},
        {"type": "python", "policy": "dspark_sim.policies.examples:Dspark"},
    ]
    Path("e.yaml").write_text(yaml.safe_dump(experiment(SLOPED, policies=policies)))
    result = cli("audit", "e.yaml")
    found = verdicts(result)
    assert result.status == 1 and len(found) == 14
    assert [name for name, verdict in found.items() if verdict != "passed"] == ["oracle"]


def test_a_synchronous_global_search_emits_a_with_the_papers_chance(cli):
    result = cli("audit", "dspark_sim.policies.examples:GlobalSearch")
    assert result.status == 1 and re.search(
        r"GlobalSearch .* 0\.85 +0\.150 +NOT LOSSLESS", result.out
    )
    result = cli("audit", "dspark", "--set", "policies.0.mode=sync", *BRIEF)
    assert result.status == 0 and " 0.70 " in result.out and "evidence, not proof" in result.out


@pytest.mark.parametrize("peek", PEEKS)
def test_a_policy_that_peeks_is_convicted(cli, peek):
    Path("peek.py").write_text(f"def policy(step):\n    return {PEEKS[peek]}\n")
    result = cli("audit", "peek.py:policy", *BRIEF)
    assert result.status == 1 and "it verified" in result.out


@pytest.mark.parametrize(
    "condition",
    [
        "step.base_tokens - len(step.request) > 64",
        "(step.context_tokens > 400).any()",
        "40 <= len(step.request) <= 100",
        "step.waiting and step.free_kv_tokens < 1000",
        "(step.generated_tokens > 28).any() and step.now_ms > 1000",
    ],
)
def test_a_leak_that_only_real_steps_reach_is_found(cli, condition):
    Path("sly.py").write_text(SLY.format(condition))
    lengths = {"input_tokens": {"type": "uniform", "min": 8, "max": 400}, "output_tokens": 31}
    settings = experiment(
        SLOPED,
        random_trace(),
        workload={"concurrency": 90, "requests": 90} | lengths,
        engine={"kv_tokens": 15_000},
        policies=[{"type": "python", "policy": "sly.py:policy"}],
    )
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    result = cli("audit", "e.yaml")
    assert result.status == 1 and "in step" in result.out


def test_the_audit_says_what_it_covered_and_lets_one_request_move_another(cli):
    Path("neighbour.py").write_text(
        "import numpy as np\ndef policy(step):\n"
        "    last = step.confidence[:, -1] > 0.7\n"
        "    return step.offered * (np.cumsum(last) - last > 0)"
    )
    policies = [{"type": "python", "policy": "neighbour.py:policy"}]
    Path("e.yaml").write_text(yaml.safe_dump(experiment(SLOPED, random_trace(), policies=policies)))
    result = cli("audit", "e.yaml", "--set", "workload.concurrency=[2,5]")
    assert result.status == 0
    assert re.search(r"decodes \d to 5, .* context 16 to 45, output so far 1 to 30", result.out)


def test_dropping_a_draft_after_a_later_pass_is_a_leak(cli):
    Path("late.py").write_text(
        "class Late:\n"
        "    def keep_drafting(self, step):\n        return step.confidence[:, -1] > 0.5\n"
        "    def choose(self, step):\n        return step.offered * (step.offered > 2)\n"
    )
    assert cli("audit", "late.py", *BRIEF).status == 1


def test_ties_that_only_a_confidence_of_one_could_make_do_not_convict(cli):
    Path("top.py").write_text(
        "import numpy as np\ndef policy(step):\n"
        "    if not step.offered.size:\n        return step.offered\n"
        "    survival = np.cumprod(step.confidence, axis=1)\n"
        "    bar = np.sort(survival, axis=None)[-1 - len(survival)]\n"
        "    return np.minimum((survival > bar).sum(axis=1), step.offered)"
    )
    assert cli("audit", "top.py:policy", *BRIEF).status == 0


def test_a_policy_with_outside_randomness_cannot_be_audited(cli):
    Path("dice.py").write_text(
        "import numpy as np\ndef policy(step):\n    return np.random.randint(0, step.offered + 1)"
    )
    result = cli("audit", "dice.py:policy")
    assert result.status == 2 and "in two ways" in result.err
