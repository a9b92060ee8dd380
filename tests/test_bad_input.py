"""Bad input exits 2 before anything is simulated, naming the file, the line and the cause."""

from pathlib import Path

import pytest

from dspark_sim.traces.files import write_trace
from tests.builders import constant_trace

EXPERIMENT = """version: 1
profile: p.yaml
trace: t.parquet
workload:
  concurrency: [1, 4]
  output_tokens: 8
engine:
  block_size: 16
policies:
  - {type: mtp}
  - {type: fixed, k: 3}
"""
PROFILE = """version: 1
gpus: 1
verify:
  tokens: [1, 64]
  ms: [2, 3]
"""
ALIAS_BOMB = "a0: &a0 [1]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.fixture
def refused(cli):
    def run(*arguments, experiment=EXPERIMENT, profile=PROFILE):
        write_trace(constant_trace(), Path("t.parquet"))
        Path("e.yaml").write_text(experiment)
        Path("p.yaml").write_text(profile)
        result = cli("run", "e.yaml", *arguments)
        assert result.status == 2 and "Simulating" not in result.err
        assert not Path("results").exists()
        return result.err

    return run


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("concurrency", "concurency", 5, "Did you mean 'concurrency'?"),
        ("policies", "polices", 9, "Did you mean 'policies'?"),
        ("[1, 4]", "[1,\n    0]", 6, "greater than or equal to 1"),
        ("[1, 4]", "[1, 1]", 5, "listed twice"),
        ("[1, 4]", "[]", 5, "at least 1 item"),
        ("[1, 4]", "[1,024]", 5, "'024'"),
        ("[1, 4]", "2.5", 5, "integer"),
        ("[1, 4]", "true", 5, "integer"),
        ("[1, 4]", "[1, 4", 6, "not valid YAML"),
        ("concurrency: [1, 4]", "rate: .nan", 5, "finite"),
        ("concurrency: [1, 4]", "rate: -1", 5, "greater than"),
        ("concurrency: [1, 4]", "requests: 5", 4, "has no load"),
        ("output_tokens: 8", "requests: 1e13", 6, "over the limit of 10,000,000. Lower it"),
        ("output_tokens: 8", "concurrency: 2", 6, "already set on line 5"),
        ("output_tokens: 8", "output_tokens: {type: normal}", 6, "lognormal"),
        ("output_tokens: 8", "output_tokens: {type: uniform, min: 9, max: 2}", 6, "above `max`"),
        ("output_tokens: 8", "output_tokens: {type: lognormal, mean: 9}", 6, "'std' is required"),
        ("output_tokens: 8", "domains: {al: 1}", 6, "Did you mean 'all'?"),
        ("output_tokens: 8", "domains: {1: 1}", 6, "Quote it"),
        ("block_size: 16", "kv_tokens: 8", 8, "less than one block"),
        ("block_size: 16", "prefill: eager", 8, "'chunked' or 'none'"),
        ("k: 3", "k: 5", 11, "has blocks of 4"),
        ("k: 3", "lag: 2", 11, "no effect"),
        ("k: 3", "name: mtp-1", 11, "two policies are named 'mtp-1'"),
        ("fixed, k: 3", "threshold", 11, "needs `threshold`"),
        ("fixed, k: 3", "dspark, lag: 0", 11, "greater than or equal to 1"),
        ("fixed, k: 3", "dpsark", 11, "'dspark'"),
        ("engine:", "baseline: mtp\nengine:", 7, "Did you mean 'mtp-1'?"),
        ("engine:", 'notes: ["\\ud83d"]\nengine:', 7, "half a character"),
        ("p.yaml", "q.yaml", 2, "no profile file at 'q.yaml'"),
        ("t.parquet", "smollm2pair", 3, "Did you mean 'smollm2-pair'?"),
        ("trace: t.parquet\n", "", 1, "'trace' is required"),
        ("version: 1", "version: 2\nnew_key: 1", 1, "newer than this release"),
        ("version: 1\n", "", 1, "version: 1"),
        ("version: 1", "version: !!python/object/apply:int [1]", 1, "not valid YAML"),
        (EXPERIMENT, "- 1", 1, "key: value"),
        (EXPERIMENT, "a: &a [*a]", 1, "aliases"),
    ],
)
def test_experiment(refused, old, new, line, cause):
    message = refused(experiment=EXPERIMENT.replace(old, new))
    assert f"e.yaml, line {line}:" in message and cause in message


def test_an_alias_bomb_is_refused(refused):
    assert "aliases" in refused(experiment=ALIAS_BOMB)


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("[2, 3]", "[2, -3]", 5, "greater than 0"),
        ("[2, 3]", "[0, 3]", 5, "greater than 0"),
        ("[2, 3]", "[2, .inf]", 5, "finite"),
        ("[2, 3]", "[2]", 5, "1 times for 2"),
        ("[1, 64]", "[64, 1]", 4, "increasing order"),
        ("gpus: 1", "gpus: 0", 2, "greater than or equal to 1"),
        ("gpus", "gpu", 2, "Did you mean 'gpus'?"),
        ("gpus: 1", "provenance: {kind: guessed}", 2, "'published'"),
        ("version: 1", "version: 7", 1, "newer than this release"),
    ],
)
def test_profile(refused, old, new, line, cause):
    message = refused(profile=PROFILE.replace(old, new))
    assert f"p.yaml, line {line}:" in message and cause in message


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("seed", "KEY=VALUE"),
        ("seed=-1", "greater than or equal to 0"),
        ("workload.concurency=2", "Did you mean 'concurrency'?"),
        ("worklod.concurrency=2", "Did you mean 'workload'?"),
        ("policies.7.k=2", "no item '7'"),
        ("trace.k=2", "has no key"),
        ("trace=nothing.csv", "no trace file"),
        ("seed=!!int ''", "not valid YAML"),
        ("sla=[1", "not valid YAML"),
    ],
)
def test_set(refused, assignment, cause):
    message = refused("--set", assignment)
    assert f"--set {assignment}" in message and cause in message


@pytest.mark.parametrize("out", ["e.yaml", "e.yaml/inside", "."])
def test_out(refused, out):
    assert "--out" in refused("--out", out)


def test_missing_experiment(cli):
    result = cli("run", "quikstart")
    assert result.status == 2 and "Did you mean 'quickstart'?" in result.err
