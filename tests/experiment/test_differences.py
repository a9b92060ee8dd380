"""Gains at equal load, the headline about them, and the order of warnings."""

import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from scipy import stats

from dspark_sim.experiment.ranking import major, minor, plain, ranked
from tests.builders import FLAT, SLOPED, experiment, random_trace, simulate

LOADS = {"concurrency": [64, 1, 8], "requests": 130, "input_tokens": 4, "output_tokens": 40}
POLICIES = [{"type": "none"}, {"type": "fixed", "k": [1, 4]}, {"type": "dspark"}]
BOTH_DRAFTERS = FLAT | {
    "draft": {kind: {"requests": [1], "ms": [5]} for kind in ("block", "autoregressive")}
}


def test_differences_are_those_of_the_repeats():
    results = simulate(SLOPED, random_trace(), workload=LOADS, policies=POLICIES, repeats=3)
    summary, repeats = (
        table.set_index(["policy", "concurrency"]).sort_index()
        for table in (results.summary, results.repeats)
    )
    assert len(results.differences) == 2 * len(summary) and len(repeats) == 3 * len(summary)
    best = summary.drop(index="dspark").output_tok_s.unstack().idxmax()
    assert best.nunique() > 1
    for row in results.differences.itertuples():
        assert row.reference == (best[row.concurrency] if row.against == "best-fixed" else "none")
        ours, theirs = (row.policy, row.concurrency), (row.reference, row.concurrency)
        for column, metric in (("throughput_gain", "output_tok_s"), ("speed_gain", "user_tok_s")):
            gain = summary[metric][ours] / summary[metric][theirs] - 1
            pairs = repeats[metric][ours].to_numpy() / repeats[metric][theirs].to_numpy()
            width = stats.t.ppf(0.975, 2) * np.std(pairs, ddof=1) / np.sqrt(3)
            found = getattr(row, column), getattr(row, f"{column}_ci95")
            assert found == pytest.approx((gain, width), abs=1e-9)


def test_the_headline_names_the_loads_at_which_a_policy_is_behind():
    """One draft gives 2 tokens a round and four give 3, but no fixed length fits 64 requests."""
    policies = [{"type": "fixed", "k": [1, 4]}, {"type": "dspark", "k": 1}]
    profile = FLAT | {"verify": {"tokens": [1, 120, 121, 1000], "ms": [10, 10, 1000, 1000]}}
    results = simulate(profile, workload=LOADS, policies=policies)
    (line,) = (text for text in results.answer if "best fixed length" in text)
    assert "is ahead at concurrency 64 (" in line and "behind at concurrency 1 to 8 (" in line


def test_a_cheaper_drafter_is_not_credited_to_the_policy():
    """Both verify four drafts. A step takes 10 + 4 × 5 ms with one, and 10 + 5 with the other."""
    policies = [{"type": "mtp", "k": 4}, {"type": "dspark"}]
    alone = " ".join(simulate(BOTH_DRAFTERS, policies=policies).answer)
    assert "not the policy's alone" in alone and "No fixed length here has the drafter" in alone
    answer = simulate(BOTH_DRAFTERS, policies=[*policies, {"type": "fixed"}]).answer
    assert "Changing only the drafter gives +100% speed" in answer[-2]
    assert answer[-1].endswith("dspark is within noise of it.")
    same = simulate(BOTH_DRAFTERS, policies=[{"type": "fixed"}, {"type": "dspark"}]).answer
    assert "drafter" not in " ".join(same)


def test_a_point_that_rejects_most_requests_is_in_no_gain():
    """Two requests take 0.31 s, so about 6 of 100 a second are served."""
    workload = {"rate": [0.5, 100], "requests": 200, "input_tokens": 1, "output_tokens": 31}
    results = simulate(workload=workload, engine={"max_num_seqs": 2, "max_queue": 2})
    crowded = results.summary.iloc[1]
    assert crowded.rejected > crowded.completed > 0 and not crowded.overloaded
    assert results.summary.on_frontier.tolist() == [True, False]
    assert results.differences.throughput_gain.isna().tolist() == [False, False, True, True]
    assert results.warnings[0].startswith("Mostly rejected")


def test_warnings_are_ranked_and_merged():
    given = [minor("c"), "b {}", plain("At {}.", "1"), major("a"), plain("At {}.", "{2}"), "b {}"]
    assert ranked(given) == ["a", "b {}", "At 1, {2}.", "c"]
    assert {type(text) for text in ranked(given)} == {str}


@pytest.mark.parametrize(
    ("text", "merged"),
    [
        ("The profile {} was fitted.", "The profile a was fitted. The same holds for b, c."),
        ("The trace {}: no full stop", "The trace a: no full stop. The same holds for b, c."),
        ("{} sees outcomes.", "a sees outcomes. The same holds for b, c."),
        ("The trace 't' is free for {}.", "The trace 't' is free for a, b, c."),
    ],
)
def test_a_merged_warning_keeps_its_subject_singular(text, merged):
    assert ranked(plain(text, place) for place in "abac") == [merged]
    assert ranked([plain(text, "a")] * 2) == [text.format("a")]


@pytest.mark.parametrize("command", ["run", "plan", "tune"])
def test_a_terminal_gets_three_warnings_and_the_manifest_all(cli, command):
    profile = FLAT | {"provenance": {"caveats": list("abcde")}}
    settings = experiment(profile, policies=[{"type": "mtp"}], slo={"user_tok_s": 10})
    Path("e.yaml").write_text(yaml.safe_dump(settings))
    options = ["--no-report"] * (command != "tune")
    result = cli(command, "e.yaml", "--out", "out", "--workers", 1, *options)
    kept = json.loads(Path("out/manifest.json").read_text())["warnings"]
    shown = [line[9:] for line in result.err.splitlines() if line.startswith("warning: ")]
    assert shown == kept[:3] and f"{len(kept) - 3} more warnings" in result.err
    assert any("drafting is not charged" in text for text in shown)
