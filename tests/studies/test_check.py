"""The gate fails when a policy gets worse, and only then."""

import json
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

import dspark_sim
from dspark_sim.studies.baseline import Entry
from dspark_sim.studies.check import compare_entries
from tests.builders import FLAT, ROOT, constant_trace, experiment, random_trace

WORKLOAD = {"concurrency": [2, 8], "requests": 40, "input_tokens": 16, "output_tokens": 61}
POLICIES = [{"type": "none"}, {"type": "dspark"}]
LAZY = """
class Lazy:
    steps = 0

    def choose(self, step):
        self.steps += 1
        return {}
"""


def flat(ms):
    return FLAT | {"verify": {"tokens": [1, 100_000], "ms": [ms, ms]}}


def write(profile=FLAT, trace=None, **settings):
    settings = {"repeats": 3, "workload": WORKLOAD, "policies": POLICIES} | settings
    content = experiment(profile, trace or random_trace(), **settings)
    Path("gate.yaml").write_text(yaml.safe_dump(content))


@pytest.fixture
def check(cli):
    def run(*flags):
        return cli("check", "gate.yaml", "--baseline", "base.json", "--workers", 1, *flags)

    return run


def test_this_repositorys_policies_have_not_got_worse():
    gate = ROOT / "tests" / "gate"
    dspark_sim.assert_no_regression(gate / "policies.yaml", gate / "baseline.json", workers=1)


@pytest.mark.parametrize("load", [{"concurrency": [2, 8]}, {"concurrency": None, "rate": 5}])
def test_an_unchanged_policy_never_fails(check, load):
    for seed in range(3):
        write(seed=seed, repeats=seed + 1, workload=WORKLOAD | load, slo={"user_tok_s": 250})
        assert check("--update").status == 0
        first = Path("base.json").read_bytes()
        for flags in ([], ["--set", "seed=99", "--set", "repeats=4"]):
            result = check("--tolerance", 0, *flags)
            assert result.status == 0
            assert "What moved" not in result.out
        assert re.search(rf"seed +{seed} +99", result.out)
        assert f"the baseline's seed ({seed}) and repeats ({seed + 1})" in result.err
        assert ("One repeat" in result.err) == (seed == 0)
    check("--update")
    assert Path("base.json").read_bytes() == first


@pytest.mark.filterwarnings("ignore:One repeat", "ignore:Input hash")
@pytest.mark.parametrize("repeats", [1, 3])
def test_steps_that_are_3_percent_slower_are_caught(check, repeats):
    write(repeats=repeats)
    check("--update")
    write(flat(10.3), repeats=repeats)
    result = check()
    assert result.status == 1
    assert len(re.findall(r"-2\.9.*WORSE", result.out)) == 8  # 1 / 1.03, twice at four points
    assert "hash of profile profile.yaml" in result.out
    assert check("--tolerance", "3%").status == 0
    with pytest.raises(AssertionError, match=r"dspark at concurrency=8: WORSE.*-2\.9"):
        dspark_sim.assert_no_regression("gate.yaml", "base.json", workers=1)

    write(flat(10.05), repeats=repeats)
    assert check().status == 0
    write(flat(9.5), repeats=repeats)
    result = check()
    assert (result.status, len(re.findall(r"\+5\.3.*better", result.out))) == (0, 8)


def test_a_policy_that_is_3_percent_worse_is_caught(check):
    """Steps emit 3 tokens. Idling in one of 22 loses 2 of 66."""
    workload = WORKLOAD | {"concurrency": 4, "requests": 16, "output_tokens": 600}
    policies = [{"type": "python", "policy": "lazy.py"}]
    write(trace=constant_trace(), workload=workload, policies=policies)
    Path("lazy.py").write_text(LAZY.format("step.offered"))
    check("--update")

    Path("lazy.py").write_text(LAZY.format("step.offered + 0"))
    result = check()
    assert (result.status, "hash of policy source lazy.py" in result.out) == (0, True)

    Path("lazy.py").write_text(LAZY.format("step.offered * (self.steps % 22 > 0)"))
    result = check()
    changes = [float(text) for text in re.findall(r"(-[\d.]+) ±.*WORSE", result.out)]
    assert (result.status, changes) == (1, pytest.approx([-3, -3], abs=0.4))


def test_a_policy_that_raises_is_reported_and_never_stored(check):
    write(policies=[{"type": "none"}, {"type": "python", "policy": "lazy.py"}])
    Path("lazy.py").write_text(LAZY.format("step.offered"))
    check("--update")
    before = Path("base.json").read_bytes()
    Path("lazy.py").write_text(LAZY.format("1 / 0"))
    for flags in ([], ["--update"]):
        result = check("--junit", "out.xml", *flags)
        assert (result.status, "ZeroDivisionError" in result.err) == (2, True)
        counts = ElementTree.parse("out.xml").getroot().attrib
        assert counts == {"tests": "6", "failures": "0", "errors": "2"}
    assert Path("base.json").read_bytes() == before


def test_what_is_missing_fails_and_what_is_new_is_shown(check):
    write(slo={"ttft_ms": 100})
    check("--update")
    for change in ("policies=[{type: none}]", "workload.concurrency=8", "slo=null"):
        result = check("--set", change)
        assert (result.status, "MISSING" in result.out) == (1, True)
    result = check("--set", "workload.concurrency=[2, 4, 8]")
    assert (result.status, "2 new" in result.out) == (0, True)
    assert check("--update", "--set", "workload.concurrency=8").status == 0


def test_undefined_metrics_fail_only_if_they_were_defined(check):
    write()
    check("--update")
    result = check("--set", "workload.output_tokens=1")
    assert (result.status, "UNDEFINED" in result.out) == (1, True)
    check("--update", "--set", "workload.output_tokens=1")
    metrics = json.loads(Path("base.json").read_text())["points"][0]["metrics"]
    assert metrics["user_tok_s"] == [None] * 3
    assert check("--set", "workload.output_tokens=1").status == 0


def test_a_loss_for_one_class_is_not_hidden_by_a_gain_for_another(check):
    classes = [{"name": "a", "weight": 1}, {"name": "b", "weight": 9}]
    policies = [{"type": "python", "policy": "lazy.py"}]
    write(workload=WORKLOAD | {"concurrency": 8, "classes": classes}, policies=policies)
    Path("lazy.py").write_text(LAZY.format("step.offered * (step.request_class == 'a')"))
    check("--update")
    Path("lazy.py").write_text(LAZY.format("step.offered * (step.request_class == 'b')"))
    result = check()
    worse = [line for line in result.out.splitlines() if "WORSE" in line]
    assert (result.status, len(worse), "class=a" in worse[0]) == (1, 1, True)


def test_falling_behind_the_arrivals_fails_once(check):
    """Two slots serve 50 requests a second at 10 ms a step, and 25 at 20 ms."""
    workload = {"rate": 35, "requests": 100, "input_tokens": 1, "output_tokens": 4}
    settings = {"workload": workload, "engine": {"max_num_seqs": 2}, "policies": POLICIES[:1]}
    write(**settings)
    check("--update")
    write(flat(20), **settings)
    result = check()
    assert (result.status, "OVERLOADED" in result.out) == (1, True)
    check("--update")
    result = check()
    assert (result.status, "Overloaded: the policy none at rate=35" in result.err) == (0, True)


@pytest.mark.parametrize(
    ("metric", "before", "now", "status"),
    [
        # Student's t is 4.303 for 3 pairs: differences 1 apart have an interval of 2.48.
        ("user_tok_s", [50, 100, 150], [47.6, 96.6, 145.6], "unsure"),
        ("user_tok_s", [50, 100, 150], [47.4, 96.4, 145.4], "WORSE"),
        ("user_tok_s", [100] * 3, [99] * 3, "same"),
        ("user_tok_s", [402, 424, 386], [360, 424, 138], "WORSE"),
        ("user_tok_s", [None, 100, 100], [None, 90, 90], "WORSE"),
        ("user_tok_s", [None] * 3, [90] * 3, "new"),
        ("output_tok_s_per_gpu", [0] * 3, [0] * 3, "same"),
        ("slo_attainment", [0.01] * 3, [0.005] * 3, "same"),
        ("slo_attainment", [0.99] * 3, [0.97] * 3, "WORSE"),
        ("overload_score", [0.9, 1.1, 0.9], [1.2, 1.0, 0.9], "unsure"),
    ],
)
def test_verdicts_by_hand(metric, before, now, status):
    entries = ([Entry(policy="p", at={}, metrics={metric: own})] for own in (before, now))
    (comparison,) = compare_entries(*entries, tolerance=0.01)
    assert comparison.status == status
    assert not math.isnan(comparison.now)


@pytest.mark.parametrize(
    ("claim", "status"),
    [
        ({"policy": "dspark", "at_least": "none"}, 0),
        ({"policy": "none", "at_least": "dspark"}, 1),
        ({"policy": "dspark", "at_least": "none", "margin": 1.9}, 0),  # 3 tokens a step
        ({"policy": "dspark", "at_least": "none", "margin": 2.1}, 1),
        ({"policy": "none", "at_least": 500, "metric": "output_tok_s_per_gpu"}, 1),
        ({"policy": "none", "at_least": 500, "metric": "output_tok_s_per_gpu", "loads": 8}, 0),
        ({"policy": "dsprak", "at_least": "none"}, 2),
        ({"policy": "none", "at_least": "none"}, 2),
        ({"policy": "none", "at_least": 1, "loads": [3]}, 2),
        ({"policy": "none", "at_least": 0.9, "metric": "slo_attainment"}, 2),
    ],
)
def test_claims_hold_whatever_the_baseline(check, claim, status):
    write(trace=constant_trace())
    check("--update")
    write(trace=constant_trace(), claims=[claim])
    result = check("--update")
    assert result.status == status
    if status == 2:
        assert re.search(r"gate.yaml, line \d+: claims\[0\]", result.err)
    else:
        assert check().status == status
        assert len(dspark_sim.run("gate.yaml", workers=1).summary) == 4


def test_update_keeps_the_baseline_from_a_broken_claim_and_a_newer_release(check):
    write()
    check("--update")
    good = Path("base.json").read_text()
    name = json.loads(good)["points"][0]["policy"]
    write(flat(20), claims=[{"policy": name, "at_least": 1e9}])
    assert check("--update").status == 1 and Path("base.json").read_text() == good
    write()
    Path("base.json").write_text(good.replace('"version": 2', '"version": 3', 1))
    assert "newer" in check("--update").err
    Path("base.json").write_text(good[:-20])
    assert "could not be read" in check("--update").err


def test_reports_keep_users_text_as_text(check):
    name = "<b>@a</b> | `x` & [y](z)"
    write(policies=[{"name": name, "type": "none"}])
    check("--update")
    write(flat(11), policies=[{"name": name, "type": "none"}])
    assert check("--junit", "ci/out.xml", "--markdown", "ci/out.md").status == 1
    suite = ElementTree.parse("ci/out.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("4", "4")
    assert suite.find("testcase").get("classname") == f"gate.{name}"
    rows = [line for line in Path("ci/out.md").read_text().splitlines() if "WORSE" in line]
    assert len(rows) == 4
    assert rows[0].startswith(r"| `` <b>@a</b> \| `x` & [y](z) `` | ")


def test_bad_input_loses_nothing(check, cli):
    write()
    assert "Write one with --update" in check().err
    check("--update")
    good = Path("base.json").read_text()
    for flags in (["--tolerance", "5"], ["--tolerance", "nan"], ["--junit", "base.json"]):
        assert check(*flags).status == 2
    for text, cause in (
        (good.replace('"version": 2', '"version": 3'), "newer"),
        (re.sub(r'"\d+:', '"', good), "not a digest"),
        (good.replace('"repeats": 3', '"repeats": 4'), "has 3 values, not 4"),
        (good[: good.index('"points"')] + '"points": []}', "no values"),
        ("<<<<<<< HEAD\n" + good, "line 1"),
    ):
        Path("base.json").write_text(text)
        result = check()
        assert (result.status, cause in result.err) == (2, True)
    assert (check("--update").status, Path("base.json").read_text()) == (0, good)
    profile = Path("profile.yaml").read_text()
    assert cli("check", "gate.yaml", "--baseline", "profile.yaml", "--update").status == 2
    assert Path("profile.yaml").read_text() == profile
