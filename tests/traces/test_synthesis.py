"""`trace synth`: the generator, its sources and its recipes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pytest import approx

from dspark_sim.files.bundled import locate
from dspark_sim.traces.calibration import fit_temperatures
from dspark_sim.traces.files import read_trace
from dspark_sim.traces.statistics import acceptance, predicted_survival
from dspark_sim.traces.synthesis import synthesise
from tests.builders import only_row

COUNTER = "vllm:spec_decode_num_"
METRICS = f"""# HELP {COUNTER}drafts_total Number of spec decoding drafts.
{COUNTER}drafts_total{{engine="0",model_name="m"}} 1e+04
{COUNTER}drafts_total{{engine="1",model_name="m"}} 30000.0
{COUNTER}drafts_created{{engine="0",model_name="m"}} 1.7e+09
{COUNTER}draft_tokens_total{{engine="0",model_name="m"}} 20000.0
{COUNTER}draft_tokens_total{{engine="1",model_name="m"}} 60000.0
{COUNTER}accepted_tokens_total{{engine="0",model_name="m"}} 7000.0
{COUNTER}accepted_tokens_total{{engine="1",model_name="m"}} 45000.0
{COUNTER}accepted_tokens_per_pos_total{{engine="0",model_name="m",position="0"}} 5000.0
{COUNTER}accepted_tokens_per_pos_total{{engine="1",model_name="m",position="0"}} 27000.0
{COUNTER}accepted_tokens_per_pos_total{{engine="0",model_name="m",position="1"}} 2000.0
{COUNTER}accepted_tokens_per_pos_total{{engine="1",model_name="m",position="1"}} 18000.0
"""
BENCH = """{"model_id": "m", "request_rate": Infinity, "max_concurrency": null, "std_itl_ms": NaN,
 "spec_decode_num_drafts": 40000, "spec_decode_draft_tokens": 80000,
 "spec_decode_per_position_acceptance_rates": [0.8, 0.5]}"""


def log_line(rounds, first, second, verified=""):
    return (
        f"(APIServer pid=7) INFO [metrics.py:100] SpecDecoding metrics: Mean acceptance length: "
        f"{1 + first + second:.2f}, Accepted throughput: 13.00 tokens/s, Drafted throughput: 20.00 "
        f"tokens/s, Accepted: {round(rounds * (first + second))} tokens, Drafted: {2 * rounds} "
        f"tokens, {verified}Per-position acceptance rate: {first:.3f}, {second:.3f}, Avg Draft "
        "acceptance rate: 65.0%\n"
    )


LOG = "starting\n" + log_line(10_000, 0.5, 0.2) + log_line(0, 0, 0) + log_line(30_000, 0.9, 0.6)


def scores(trace):
    return acceptance(trace, trace.visited_rows())


def synth(cli, *arguments):
    result = cli("trace", "synth", *arguments, "--out", "s.parquet")
    assert result.status == 0, result.err
    return read_trace(Path("s.parquet")), result.err


@settings(max_examples=25)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=12).map(lambda s: sorted(s)[::-1]))
@example([1, 1, 1])
@example([0, 0])
@example([1, 1, 0.01])
@example([0.5, 0.5, 0.5, 0])
@example(list(0.98 ** np.arange(1, 33)))
def test_any_survival_is_reproduced(survival):
    trace = synthesise(survival)
    assert scores(trace).survival == approx(survival, abs=0.002)
    assert ((trace.confidence >= 0) & (trace.confidence <= 1)).all()
    rows = trace.visited_rows()
    assert predicted_survival(trace.confidence[rows]).mean(0) == approx(survival, abs=0.015)
    # Rounds fill each response exactly, so replay crosses no seam in the middle of one.
    emitted = np.bincount(trace.response_of(rows), trace.accepted[rows] + 1)
    assert np.array_equal(emitted, trace.replayable_ends - trace.bounds[:-1])


@pytest.mark.parametrize(
    "survival", [[0.8, 0.6, 0.45], [0.3], [1, 1, 0.5], [0.97, 0.95, 0.9, 0.9, 0.85, 0.8, 0.1]]
)
def test_the_simulator_replays_it(survival):
    workload = {"concurrency": 8, "requests": 400, "input_tokens": 1, "output_tokens": 50_000}
    row = only_row(trace=synthesise(survival), policies=[{"type": "fixed"}], workload=workload)
    assert row.accept_len == approx(1 + sum(survival), abs=0.01)


def test_a_seed_decides_the_trace():
    first, again, other = (synthesise([0.7, 0.4], seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first.confidence, again.confidence)
    assert not np.array_equal(first.accepted[:1000], other.accepted[:1000])


def test_the_spread_is_that_of_figure_6():
    """Its survival, with its raw head. The figure shows 38% in the top bin at position 1."""
    trace = synthesise(
        [0.769, 0.567, 0.418, 0.304, 0.221, 0.16, 0.116], overconfidence=1.3, bias=0.3
    )
    predicted = predicted_survival(trace.confidence[trace.visited_rows()])[:, ::2]
    assert (predicted > 0.95).mean(0) == approx([0.380, 0.100, 0.044, 0.021], abs=0.02)
    assert (predicted < 0.05).mean(0) == approx([0.000, 0.015, 0.219, 0.529], abs=0.04)
    assert scores(trace).auc[::2] == approx([0.81, 0.81, 0.86, 0.90], abs=0.025)


def test_difficulty_varies_as_in_smollm2_pair():
    def autocorrelation(trace):
        response = trace.response_of(np.arange(len(trace.accepted)))
        rank = pd.Series(trace.confidence[:, 0]).groupby(np.array(trace.domains)[response])
        rank = rank.rank(pct=True)
        return [rank.corr(rank.groupby(response).shift(lag)) for lag in (1, 4, 16, 100)]

    real = read_trace(locate("trace", "smollm2-pair"))
    made = synthesise(scores(real).survival)
    assert autocorrelation(made) == approx(autocorrelation(real), abs=0.04)


@pytest.mark.parametrize("auc", [0.5, 0.7, 0.95])
def test_discrimination_leaves_survival_and_calibration_alone(cli, auc):
    made = scores(synth(cli, "--survival", "0.8,0.6,0.45", "--auc", auc)[0])
    assert made.auc[0] == approx(auc, abs=0.01)
    assert made.survival == approx([0.8, 0.6, 0.45], abs=0.001) and max(made.ece) < 0.015


def test_sts_recovers_the_overconfidence(cli):
    trace, _ = synth(cli, "--survival", "0.8,0.6", "--overconfidence", 2)
    assert np.array_equal(trace.accepted, synthesise([0.8, 0.6], seed=[0, 0]).accepted)
    assert fit_temperatures(trace, trace.visited_rows()) == approx([2, 2], rel=0.12)
    assert "miscalibrated" in trace.provenance.caveats[-1]


@pytest.mark.parametrize(
    ("arguments", "survival"),
    [
        (["--conditional", "0.5, 0.8, 1"], [0.5, 0.4, 0.4]),
        (["--accept-len", 1.875, "--gamma", 3], [0.5, 0.25, 0.125]),
        (["--accept-len", 3, "--gamma", 2], [1, 1]),
        (["--accept-len", 1], [0] * 7),
    ],
)
def test_figures_on_the_command_line(cli, arguments, survival):
    trace, _ = synth(cli, *arguments)
    assert scores(trace).survival == approx(survival, abs=0.001)
    assert trace.provenance.kind == "synthetic"


@pytest.mark.parametrize(
    "text", [METRICS, LOG, LOG.replace(": ", ":\xa0"), BENCH, f"{BENCH}\n{BENCH}", f"[{BENCH}]"]
)
def test_what_vllm_reports_is_pooled_by_rounds(cli, text):
    Path("report").write_text(text, encoding="utf-8")
    trace, warnings = synth(cli, "report")
    assert scores(trace).survival == approx([0.8, 0.5], abs=0.001)
    assert not warnings


def test_trimmed_or_few_rounds_are_flagged(cli):
    Path("log").write_text(log_line(100, 0.8, 0.5, verified="Verified: 180 tokens, "))
    trace, warnings = synth(cli, "log")
    for text in (warnings, str(trace.provenance.caveats)):
        assert "only 90%" in text and "too low" in text and "100 rounds" in text


def test_sglang_gives_one_length(cli):
    Path("b.jsonl").write_text('{"request_rate": Infinity, "accept_length": 1.75}\n')
    trace, _ = synth(cli, "b.jsonl", "--gamma", 2)
    assert scores(trace).survival == approx([0.5, 0.25], abs=0.001)
    assert "same conditional rate" in trace.provenance.caveats[-1]


def sglang_result(**server):
    server_info = {"model_path": "m", "speculative_num_draft_tokens": 3} | server
    result = {"accept_length": 1.75, "p99_tpot_ms": float("nan"), "server_info": server_info}
    Path("b.jsonl").write_text(json.dumps(result))
    return "b.jsonl"


def test_sglangs_settings_give_gamma_less_the_anchor(cli):
    trace, warnings = synth(cli, sglang_result())
    assert scores(trace).survival == approx([0.5, 0.25], abs=0.001)
    assert trace.provenance.model == "m" and not warnings
    result = cli("trace", "synth", "b.jsonl", "--gamma", 3, "--out", "other.parquet")
    assert result.status == 2 and "--gamma: is 3, but b.jsonl states 2 drafts" in result.err


@pytest.mark.parametrize("server", [{"speculative_eagle_topk": 4}, {"speculative_adaptive": True}])
def test_a_tree_or_a_changing_length_gives_no_gamma(cli, server):
    trace, warnings = synth(cli, sglang_result(**server))
    assert trace.gamma == 7 and "are assumed" in warnings


def test_a_recipe_is_a_trace(cli):
    domains = "{a: {survival: [0.9, 0.8]}, b: {conditional: [0.5, 0.5]}}"
    Path("r.yaml").write_text(f"version: 1\ndomains: {domains}")
    stats = json.loads(cli("trace", "inspect", "r.yaml", "--json").out)
    assert stats["domains"]["a"]["survival"] == approx([0.9, 0.8], abs=0.001)
    assert stats["domains"]["b"]["survival"] == approx([0.5, 0.25], abs=0.001)
    assert scores(synth(cli, "r.yaml")[0]).survival == stats["survival"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--survival 0.6,0.8", "--survival: rises from 0.6 to 0.8 at position 2"),
        ("--survival 80,60", "0.8 for 80%"),
        ("--survival 0.8,nan", "is nan at position 2"),
        ("--survival 0.8,,0.6", "not a list of numbers"),
        ("--survival " + ",".join(["0.5"] * 65), "1 to 64"),
        ("--conditional 0.8,-0.1", "--conditional: is -0.1"),
        ("--accept-len 0.8", "the bonus included"),
        ("--accept-len nan", "the bonus included"),
        ("--accept-len 4.5 --gamma 3", "from 1 to 4"),
        ("--survival 0.8 --gamma 3", "--gamma: is 3"),
        ("--survival 0.8 --accept-len 2", "exactly one"),
        ("", "exactly one"),
        ("--survival 0.8 --auc 0.4", "--auc"),
        ("--survival 1,0.5 --auc 0.8", "AUC is undefined"),
        ("--survival 0.8 --overconfidence 0", "--overconfidence"),
        ("--survival 0.8 --bias inf", "--bias"),
        ("--survival 0.8 --seed -1", "--seed"),
        ("missing.txt", "cannot be read"),
    ],
)
def test_bad_figures(cli, arguments, message):
    result = cli("trace", "synth", *arguments.split(), "--out", "s.parquet")
    assert result.status == 2 and message in result.err
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f", "vllm:num_requests_running 3", "no speculative decoding figures"),
        ("f", METRICS * 2, "line 14: repeats"),
        ("f", METRICS.replace('"1",model_name="m"', '"1",model_name="n"'), "several models"),
        ("f", METRICS.replace("1e+04", "0").replace("30000.0", "0"), "is 0 or missing"),
        ("f", METRICS.replace("30000.0", "NaN"), "line 3: 'NaN'"),
        ("f", METRICS.rsplit("\n", 2)[0], "Save the whole"),
        ("f", LOG[:-40], "line 4: its per-position rates are cut short"),
        ("f", log_line(100, 0.5, 0.8), "line 1: the per-position rate: rises"),
        ("f", log_line(0, 0, 0), "nothing was drafted"),
        ("f", LOG + log_line(10, 0.5, 0.2).replace("0.200", "0.200, 0.1"), "line 5: has another"),
        ("f", BENCH[:-20], "line 3: is not JSON"),
        ("f", BENCH.replace("0.5]", '"x"]'), "acceptance_rates[1]"),
        ("f", '{"model_id": "m"}', "a server that speculates"),
        ("f.yaml", "version: 1\ndomains:\n  a: {survival: [0.5, 0.6]}", "line 3: domains.a"),
        ("f.yaml", "version: 1\ndomains:\n  a: {accept_len: 2}", "go together"),
        ("f.yaml", "version: 1\ndomains: {a: {survival: [1]}, b: {survival: [1, 1]}}", "2 in b"),
        ("f.yaml", "version: 2", "newer"),
    ],
)
def test_bad_files(cli, name, text, message):
    Path(name).write_text(text)
    result = cli("trace", "synth", name, "--out", "s.parquet")
    assert result.status == 2 and result.err.startswith(f"error: {name}") and message in result.err
