"""What `trace synth` reads from each engine's logs, metrics and results."""

import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
from pytest import approx

from dspark_sim import InputError
from dspark_sim.traces.engine_metrics import read_reported
from tests.traces.test_synthesis import log_line, scores, synth

RESULTS = Path(__file__).parents[1] / "fixtures" / "results"
DECODE = "Decode batch. #running-req: {}, accept len: {:.2f}, accept rate: {:.2f}, #queue-req: 0\n"
LLAMA = "draft acceptance rate = 0.50000 (  150 accepted /   300 generated)\n"
TOTALS = "statistics mtp: #gen drafts = {}, #acc drafts = {}, #gen tokens = {}, #acc tokens = {}\n"


def read(text, gamma=None):
    Path("log").write_text(text)
    return read_reported(Path("log"), gamma)


@pytest.mark.parametrize(
    ("name", "survival", "rounds", "caveat"),
    [
        ("vllm-table-c1.txt", [0.615, 0.3425, 0.17], 11_550, None),
        ("llamacpp.log", [0.8, 0.62, 0.48], 100, "rest on 100 rounds"),
        ("vllm-log-heading.log", [0.9, 0.8, 0.7], 2000, "rest on 2,000 rounds"),
        ("vllm-log-weak.log", [0.326, 0.07, 0.01], 10_000, None),
    ],
)
def test_survival(name, survival, rounds, caveat):
    reported = read_reported(RESULTS / name)
    assert reported.survival == approx(survival) and reported.rounds == approx(rounds)
    assert [caveat in own for own in reported.caveats()] == [True] * bool(caveat)


@pytest.mark.parametrize(
    ("name", "length", "gamma", "caveat"),
    [
        ("sglang-decode.log", 3.0, 3, None),
        ("sglang-metrics.txt", 3.1, 7, "only the last interval"),
        ("sglang-trimmed.jsonl", 3.01, 7, "`speculative_dspark_sps_table_path` is set"),
    ],
)
def test_an_accepted_length(name, length, gamma, caveat):
    reported = read_reported(RESULTS / name)
    assert (reported.accept_len, reported.gamma) == (approx(length), gamma)
    assert [caveat in own for own in reported.caveats()] == [True] * bool(caveat)


def test_drafts_of_varying_length():
    reported = read_reported(RESULTS / "vllm-log-suffix.log")
    assert reported.rounds == approx(8000) and 1 + sum(reported.survival) == approx(2.225)
    assert "only 12.5% of the positions, 3.0 drafts a round" in reported.caveats()[0]


def test_positions_that_no_round_drafted_are_left_out():
    reported = read(
        "Accepted: 4000 tokens, Drafted: 5000 tokens, Per-position acceptance rate: 0.8, 0"
    )
    assert reported.survival == [0.8] and not reported.caveats()


@pytest.mark.parametrize("name", ["vllm-log-heading.log", "llamacpp.log", "sglang-decode.log"])
def test_lines_may_be_wrapped_anywhere(name):
    lines, whole = (RESULTS / name).read_text().splitlines(), read_reported(RESULTS / name)
    for width in range(40, 120):
        hard = [line[at : at + width] for line in lines for at in range(0, len(line), width)]
        soft = [part for line in lines for part in textwrap.wrap(line, width)]
        for pieces in (hard, soft):
            assert replace(read("\n".join(pieces)), source=whole.source) == whole, width


def test_vllms_lines_may_lack_their_prefix_and_their_rates():
    text = log_line(1000, 0.5, 0.2) + log_line(3000, 0.9, 0.6)
    assert read(text.replace("SpecDecoding metrics:", "")).survival == approx([0.8, 0.5])
    reported = read(text.replace("Per-position", ""))
    assert (reported.accept_len, reported.gamma) == (approx(2.3), 2)


def test_sglangs_lines_are_weighed_by_their_requests():
    """In the form of earlier versions, whose rate counts the bonus."""
    reported = read(DECODE.format(1, 2.2, 2.2 / 4) + DECODE.format(9, 3.2, 3.2 / 4))
    assert (reported.accept_len, reported.gamma) == (approx(3.1), 3)
    assert "lower bound" in read(DECODE.format(1, 3, 0.67) + ", cap len: 3.5").caveats()[0]


def test_sglangs_rate_may_fit_two_lengths():
    with pytest.raises(InputError, match=r"fits 4 or 5 drafts.*--gamma"):
        read(DECODE.format(1, 3, 0.5))
    assert read(DECODE.format(1, 3, 0.5), gamma=4).accept_len == 3
    assert read("speculative_num_draft_tokens=6,\n" + DECODE.format(1, 3, 0.5)).gamma == 5


def test_earlier_builds_of_llama_cpp():
    with pytest.raises(InputError, match="Give --gamma"):
        read(LLAMA)
    assert read(LLAMA * 2, gamma=3).accept_len == approx(2.5)
    reported = read(LLAMA + TOTALS.format(10, 1, 30, 1) + TOTALS.format(100, 80, 300, 140))
    assert reported.survival == approx([0.8, 0.4, 0.2]) and reported.rounds == 100


def test_a_trimmed_run_is_marked_in_its_trace(cli):
    trace, warnings = synth(cli, RESULTS / "sglang-trimmed.jsonl", "--responses", 32)
    assert "lower bound" in warnings and "lower bound" in trace.provenance.caveats[0]


def test_a_weak_drafter_ranks_its_drafts_as_the_recorded_ones_do(cli):
    made = scores(synth(cli, RESULTS / "vllm-log-weak.log")[0])
    assert made.survival == approx([0.326, 0.07, 0.01], abs=0.001)
    assert made.auc[0] == approx(0.75, abs=0.02)


def test_a_tree_is_as_deep_as_its_steps_and_is_called_a_tree():
    arguments = (
        "speculative_num_steps=5, speculative_eagle_topk={}, speculative_num_draft_tokens={}\n"
    )
    tree = read(arguments.format(8, 32) + DECODE.format(4, 3.2, 0.1))
    assert tree.gamma == 5 and "a tree of drafts" in tree.caveats()[0]
    chain = read(arguments.format(1, 6) + DECODE.format(4, 3.0, 0.5))
    assert chain.gamma == 5 and not chain.caveats()


def test_a_rule_after_the_rates_is_no_part_of_them():
    text = "Mean acceptance length: 2.70, Per-position acceptance rate: 0.900, 0.800\n---\n"
    assert read(text).survival == [0.9, 0.8]
