"""`check --exact` and `--hold`, on runs whose changes are known."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

import dspark_sim
from dspark_sim.metrics.digest import digest_of
from dspark_sim.sim.cluster import Records
from dspark_sim.studies.baseline import Entry
from dspark_sim.studies.check import compare_entries
from tests.builders import FLAT, constant_trace, experiment, replay

pytestmark = pytest.mark.filterwarnings("ignore:One repeat", "ignore:Input ")
IDLES_ONCE = """
class Idle:
    steps = 0

    def choose(self, step):
        self.steps += 1
        return step.offered * (self.steps != {})
"""


def write(profile=FLAT, **settings):
    Path("gate.yaml").write_text(yaml.safe_dump(experiment(profile, constant_trace(), **settings)))


@pytest.fixture
def check(cli):
    return lambda *flags: cli("check", "gate.yaml", "--baseline", "b.json", "--workers", 1, *flags)


def write_log(outputs):
    rows = [f"2026-01-01 00:00:{second:02},8,{tokens}" for second, tokens in enumerate(outputs)]
    Path("log.csv").write_text("\n".join(["time,input_tokens,output_tokens", *rows]))


def test_one_idle_step_is_traced_to_its_request(check):
    """Each request is alone, with a prefill and ten rounds of 10 ms. Step 225 is request 20's."""
    write_log([31] * 40)
    write(workload={"arrivals": "log.csv"}, policies=[{"type": "python", "policy": "idle.py"}])
    Path("idle.py").write_text(IDLES_ONCE.format(-1))
    assert check("--update").status == 0
    assert check("--exact").status == 0

    Path("idle.py").write_text(IDLES_ONCE.format(225))
    assert check().status == 0
    result = check("--exact", "--junit", "out.xml", "--markdown", "out.md")
    where = "request 20, which leaves at 20.1200 s; the 20 up to 19.1100 s are the same"
    assert result.status == 1
    for text in (result.out, Path("out.xml").read_text(), Path("out.md").read_text()):
        assert where in " ".join(text.split())
    with pytest.raises(AssertionError, match=where):
        dspark_sim.assert_no_regression("gate.yaml", "b.json", exact=True, workers=1)
    assert check("--exact", "--update").status == 0
    assert check("--exact").status == 0


def test_a_gain_and_a_change_in_no_request_both_fail(check):
    write(policies=[{"name": "p", "type": "fixed", "k": 3}])
    check("--update")
    result = check("--exact", "--set", "policies.p.k=4")  # a draft more is rejected, at no cost
    assert (result.status, "every request is the same" in result.out) == (1, True)
    write(FLAT | {"gpus": 2}, policies=[{"name": "p", "type": "fixed", "k": 3}])
    assert re.search(r"first difference.*\n.*\n.*tok/s/GPU", check("--exact").out)
    faster = FLAT | {"verify": {"tokens": [1, 100_000], "ms": [9, 9]}}
    write(faster, policies=[{"name": "p", "type": "fixed", "k": 3}])
    assert (check().status, check("--exact").status) == (0, 1)


@pytest.mark.parametrize("count", [1, 64, 65, 1000])
def test_the_stretch_that_is_named_holds_the_request_that_changed(count):
    records = replay([(100 * number, 4, 2) for number in range(count)])

    def digest(requests):
        own = Records(requests, (0, 0), records.window_counts, records.step_sizes)
        return digest_of(own, slice(0, len(requests)))

    stored = digest(records.requests).text
    assert len(stored) < 160
    assert digest(records.requests.copy()).parting_from(stored) is None
    for number in {0, count // 3, count - 1}:
        changed = records.requests.copy()
        changed["first_token_ns"][number] += 1
        parting = digest(changed).parting_from(stored)
        assert parting.same == parting.next.request <= number < parting.same + parting.within
        assert parting.within <= np.ceil(count / 32)
    shorter = digest(records.requests[: count // 2]).parting_from(stored)
    assert shorter.requests_before == count and shorter.same >= count // 2 - count / 32


@pytest.mark.parametrize("metric", ["p99_tpot_ms", "p99_ttft_ms"])
def test_a_tail_is_held_on_request_and_lower_is_better(metric):
    def statuses(now, hold):
        entries = ([Entry(policy="p", at={}, metrics={metric: [ms] * 3})] for ms in (100, now))
        return [own.status for own in compare_entries(*entries, 0.01, hold)]

    assert statuses(102, []) == []
    assert [statuses(now, [metric]) for now in (98, 101, 102)] == [["better"], ["same"], ["WORSE"]]


def test_a_slower_first_token_fails_only_if_it_is_held(check):
    """The front end adds 1 ms to a TTFT of 10 ms, and nothing to the time between tokens."""
    write_log([31] * 10)
    write(workload={"arrivals": "log.csv"})
    check("--update")
    write(FLAT | {"frontend_ms": 1}, workload={"arrivals": "log.csv"})
    assert check("--hold", "p99_tpot_ms").status == 0
    result = check("--hold", "p99_tpot_ms", "--hold", "p99_ttft_ms")
    assert result.status == 1
    assert re.search(r"p99 TTFT ms +10\.0 +11\.0 +\+10\.0% +WORSE", result.out)
    result = check("--hold", "p99_ttft")
    assert (result.status, "p99_ttft_ms" in result.err) == (2, True)


def test_a_baseline_of_version_1_says_what_it_cannot_do(check):
    write()
    check("--update")
    content = json.loads(Path("b.json").read_text()) | {"version": 1}
    for point in content["points"]:
        del point["digests"], point["metrics"]["p99_tpot_ms"], point["metrics"]["p99_ttft_ms"]
    Path("b.json").write_text(json.dumps(content))
    assert check().status == 0
    for flags in (["--exact"], ["--hold", "p99_tpot_ms"]):
        result = check(*flags)
        assert (result.status, "version 1" in result.err, flags[0] in result.err) == (2, True, True)
    assert "was not compared" in check("--update", "--exact").err
    assert check("--exact").status == 0
