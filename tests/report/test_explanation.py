"""The steps at one load, in the report."""

from pathlib import Path

import pytest
import yaml

from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.results import run_sweep
from dspark_sim.experiment.store import Store
from dspark_sim.experiment.sweep import expand
from dspark_sim.report.explanation import explanation_figures
from tests.builders import FLAT, experiment

# Eight requests with all four drafts take 40 tokens, and so leave the graphs.
CLIFF = FLAT | {
    "verify": {"tokens": [1, 24, 25, 1000], "ms": [10, 10, 100, 100]},
    "graph_limit": 24,
    "draft": {"block": {"requests": [1], "ms": [2]}},
}
SETTINGS = {
    "workload": {"concurrency": [1, 8, 64], "requests": 130, "output_tokens": 61},
    "engine": {"prefill": "none"},
    "policies": [{"type": "fixed", "k": [1, 4]}, {"type": "dspark"}],
}


def explained(load=None):
    runner = Runner(1, store=Store(Path(), print))
    sweep = expand(open_experiment(experiment(CLIFF, **SETTINGS)))
    return run_sweep(sweep, runner, explained=True, explained_load=load).explanation, runner


def test_the_default_load_is_where_scheduling_gains_and_a_resumed_run_can_choose_another():
    assert explained()[0].load == 8
    explanation, runner = explained(1)
    assert runner.simulated == 0 and explanation.load == 1
    figures = explanation_figures(explanation)
    bars = figures["step-time"].axes[0].containers
    verify, draft, kv_read, prefill, host, padding = (own.datavalues for own in bars)
    assert [*(verify + prefill), *draft] == pytest.approx([10] * 3 + [2] * 3)
    assert not (kv_read + host + padding).any()

    # Of the longest length's four drafts, the trace accepts two.
    verified, accepted = figures["positions"].axes[0].containers[-2:]
    assert verified.datavalues.tolist() == [1] * 4 and accepted.datavalues.tolist() == [1, 1, 0, 0]
    shares, edges, _ = figures["step-sizes"].axes[0].patches[-1].get_data()
    assert shares.max() == pytest.approx(20 / 21)  # a first token, and 20 rounds of 3
    assert edges[shares.argmax()] < 5 < edges[shares.argmax() + 1]
    assert figures["best-fixed"].axes[0].get_lines()[0].get_ydata().tolist() == [4, 1, 4]


@pytest.mark.parametrize(
    ("options", "message"), [([3], "Choose from: 1, 8, 64."), ([8, "--no-report"], "none is")]
)
def test_a_load_that_cannot_be_explained_is_refused(cli, options, message):
    Path("e.yaml").write_text(yaml.safe_dump(experiment(CLIFF, **SETTINGS)))
    result = cli("run", "e.yaml", "--explain", *options)
    assert result.status == 2 and message in result.err and not Path("results").exists()
