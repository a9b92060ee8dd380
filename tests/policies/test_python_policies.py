"""Policies written in Python: the same engine, the same results, and clear messages."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from matplotlib.figure import Figure

import dspark_sim
from dspark_sim.policies.examples import Dspark
from tests.builders import FLAT, SLOPED, experiment, only_row, random_trace, simulate

FIXED = """
import numpy as np

class Fixed:
    def __init__(self, drafts=2):
        self.drafts = drafts

    def choose(self, step):
        return np.minimum(self.drafts, step.offered)
"""
LONE = {"concurrency": 1, "requests": 1, "input_tokens": 100, "output_tokens": 31}


def python(policy, **settings):
    return {"type": "python", "policy": policy, **settings}


def without_names(summary):
    return summary.drop(columns=["policy", "k", "params.drafts"], errors="ignore").reset_index(
        drop=True
    )


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"engine": {"max_num_batched_tokens": 48, "kv_tokens": 400}},
        {"engine": {"prefill": "first", "kv_tokens": 600}},
        {"cluster": {"replicas": 2, "dp_ranks": 2, "prefill_replicas": 1}},
    ],
)
def test_a_python_copy_of_dspark_gives_the_same_results(settings):
    lengths = {"type": "uniform", "min": 1, "max": 60}
    workload = {
        "concurrency": [1, 24],
        "requests": 60,
        "input_tokens": 20,
        "output_tokens": lengths,
    }
    policies = [{"type": "dspark"}, Dspark]
    profile = SLOPED | {"kv_read_ms_per_token": 0.001}
    summary = simulate(
        profile, random_trace(), workload=workload, policies=policies, **settings
    ).summary
    assert summary.policy.tolist() == ["dspark"] * 2 + ["Dspark"] * 2
    pd.testing.assert_frame_equal(
        without_names(summary[:2]), without_names(summary[2:]), check_exact=True
    )
    assert 1 < summary.verify_len[1] < 5


@pytest.mark.parametrize("reference", ["mine.py", "mine.py:Fixed", "installed:Fixed", "short"])
def test_a_policy_is_found_and_its_parameters_are_swept(reference, monkeypatch):
    Path("mine.py").write_text(FIXED)
    Path("site/plugin-1.dist-info").mkdir(parents=True)
    Path("site/installed.py").write_text(FIXED)
    Path("site/plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    Path("site/plugin-1.dist-info/entry_points.txt").write_text(
        "[dspark_sim.policies]\nshort = installed:Fixed\n"
    )
    monkeypatch.syspath_prepend(Path("site").resolve())
    monkeypatch.delitem(sys.modules, "installed", raising=False)
    ours = simulate(policies=[python(reference, params={"drafts": [1, 3]})])
    theirs = simulate(policies=[{"type": "fixed", "k": [1, 3]}])
    pd.testing.assert_frame_equal(without_names(ours.summary), without_names(theirs.summary))
    assert ours.summary["params.drafts"].tolist() == [1, 3]
    assert list(json.loads(json.dumps(ours.manifest))["policy_sources"]) == [reference]


def test_what_a_policy_sees_and_hears():
    """A 10 ms prefill, then 10 ms steps that accept 2 drafts: 1, 4, 7… tokens."""
    log = []

    class Spy:
        def choose(self, step):
            log.append(step)
            return np.minimum(step.offered, 3)

        def observe(self, outcome):
            log.append(outcome)

    workload = {
        "concurrency": 1,
        "requests": 1,
        "classes": [{"name": "chat", "input_tokens": 100, "output_tokens": 31}],
    }
    simulate(policies=[Spy()], workload=workload, measure="whole-run", slo={"user_tok_s": 80})
    prefill, _, _, _, step, outcome = log[:6]
    assert (prefill.confidence.shape, prefill.base_tokens, prefill.certain_tokens) == (
        (0, 4),
        100,
        1,
    )
    assert (step.number, step.now_ms, step.requests, step.base_tokens) == (3, 20, 1, 1)
    assert step.confidence.tolist() == [[0.75] * 4] and step.step_ms.tolist() == [10] * 6
    by_request = (step.request_class, step.speed_floor, step.age_ms, step.decoding_ms)
    assert [own.tolist() for own in by_request] == [["chat"], [80], [20], [10]]
    assert (step.generated_tokens[0], step.context_tokens[0], step.rounds[0]) == (4, 103, 1)
    assert (outcome.drafts[0], outcome.accepted[0], outcome.step_ms) == (3, 2, 10)
    assert [own.finished.tolist() for own in log[-3::2]] == [[], [0]]


def test_a_skipped_drafter_is_free_and_then_has_to_catch_up():
    class Late:
        steps = 0

        def draft_length(self, most):
            return 0 if self.steps < 4 else most

        def choose(self, step):
            self.steps += 1
            assert step.draft_ms == pytest.approx(2 + 0.01 * step.base_tokens)
            assert step.catch_up_ms == pytest.approx(
                {1: 0, 2: 1, 3: 1.01, 4: 1.02, 5: 1.03}.get(step.number, 0)
            )
            return step.offered

    profile = FLAT | {"draft": {"block": {"requests": [1], "ms": [2], "ms_per_token": 0.01}}}
    row = only_row(profile, policies=[Late], workload=LONE, measure="whole-run")
    # A prefill and three plain steps; 103 tokens to read; nine steps of 5 tokens that emit 3 each.
    assert 1000 * row.duration_s == pytest.approx(4 * 10 + 1.03 + 9 * 12.05)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("step.offered + 1", "step 2: choose() returned 5 drafts at index 0"),
        ("-step.offered", "returned -4 drafts"),
        ("step.offered / 3", "returned 1.33"),
        ("step.offered * np.nan", "returned nan drafts"),
        ("3", "step 1: choose() returned 3. Return a number for each"),
        ("None", "returned None"),
        ("np.zeros(9)", "of shape (9,)"),
        ("[[1], [1, 2]]", "returned [[1], [1, 2]]"),
        (
            "step.offered * (1 // (step.number - 5)).__abs__()",
            "step 5: choose() raised ZeroDivisionError",
        ),
        ("step.offered * step.missing", "(bad.py, line 3)"),
        ("exit()", "SystemExit"),
    ],
)
def test_a_bad_answer_names_the_policy_and_the_step(cli, answer, cause):
    Path("bad.py").write_text(f"import numpy as np\ndef policy(step):\n    return {answer}\n")
    settings = experiment(policies=[python("bad.py:policy", name="mine")], workload=LONE)
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    result = cli("run", "e.yaml", "--no-report")
    assert result.status == 2 and "policy 'mine', step" in result.err and cause in result.err


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (python("nowhere.py"), "nowhere.py: cannot be read"),
        (python("mine.py:Fixd"), "Did you mean 'Fixed'"),
        (python("mine.py:np"), "has no `choose"),
        (python("broken.py"), "SyntaxError"),
        (python("no_such_module:X"), "ModuleNotFoundError"),
        (python("unheard-of"), "no entry point"),
        (python("mine.py", params={"draft": 1}), "does not take these `params`"),
        (python(Dspark(), params={"lag": 1}), "already made"),
        ({"type": "python"}, "needs `policy`"),
        ({"type": "dspark", "params": {"a": 1}}, "has no effect"),
        ({"type": "dspark", "confidences": "raw"}, "no temperatures"),
    ],
)
def test_a_policy_that_cannot_be_made_is_refused_before_the_run(entry, cause):
    Path("mine.py").write_text(FIXED)
    Path("broken.py").write_text("def (")
    with pytest.raises(dspark_sim.InputError, match=r"policies\[0\]") as refusal:
        simulate(policies=[entry])
    assert cause in str(refusal.value)


def test_files_and_objects_run_in_the_process_pool():
    Path("mine.py").write_text(FIXED)
    settings = experiment(policies=[python("mine.py"), lambda step: step.offered // 2])
    summary = dspark_sim.run(settings, workers=2).summary
    assert summary.verify_len.tolist() == [3, 3]


def test_a_stored_point_is_not_reused_once_the_policy_or_its_helper_changes(monkeypatch):
    def verify_len(policy):
        results = dspark_sim.run(experiment(policies=[policy]), out="out", report=False)
        return results.summary.verify_len[0]

    source = (
        "def policy(step):\n    from helper import DRAFTS\n    return step.offered * 0 + DRAFTS"
    )
    monkeypatch.syspath_prepend(Path.cwd())
    for helper, extra, expected in (("1", "", 2), ("2  # two", "", 3), ("2  # two", " + 1", 4)):
        Path("helper.py").write_text(f"DRAFTS = {helper}")
        Path("mine.py").write_text(source + extra)
        assert verify_len(python("mine.py:policy")) == verify_len(python("mine:policy")) == expected
    drafts = [1]
    policy = python(lambda step: step.offered * 0 + drafts[0])
    assert verify_len(policy) == 2
    drafts[0] = 2
    assert verify_len(policy) == 3


def test_a_dataclass_policy_survives_in_an_experiment_object():
    @dataclass
    class Some:
        drafts: int

        def choose(self, step):
            return np.minimum(step.offered, self.drafts)

    settings = dspark_sim.Experiment(**experiment(policies=[Some(1)]))
    assert dspark_sim.run(settings, workers=1).summary.verify_len[0] == 2


def test_results_plot_onto_the_users_axes():
    policies = [{"type": "mtp"}, {"type": "fixed", "name": "$x_1$"}, {"type": "oracle"}]
    results = simulate(policies=policies, workload=LONE | {"concurrency": [1, 2], "requests": 9})
    axes = Figure().subplots()
    assert dspark_sim.plot(results, axes) is axes
    texts = axes.get_legend().get_texts()
    assert [text.get_text() for text in texts] == [
        "mtp-1 (baseline)",
        "$x_1$",
        "oracle (sees outcomes)",
    ]
    assert not texts[1].get_parse_math()
    drawn = {tuple(point) for line in axes.get_lines() for point in line.get_xydata()}
    assert set(map(tuple, results.summary[["user_tok_s", "output_tok_s_per_gpu"]].values)) <= drawn


def test_a_file_that_a_policy_keeps_open_is_whole_when_the_run_ends():
    class Logging:
        def __init__(self):
            self.log = Path("steps.log").open("w")  # noqa: SIM115

        def choose(self, step):
            print(step.number, file=self.log)
            return 0 * step.offered

    simulate(FLAT, workload=LONE, measure="whole-run", repeats=1, policies=[python(Logging)])
    assert Path("steps.log").read_text().split() == [str(number) for number in range(1, 32)]
