"""N-gram lookup against a plain search, and `trace record --drafter ngram`."""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from dspark_sim.measure.ngram import MAX_MATCH_TOKENS, Lookup, fit_confidence
from dspark_sim.traces.files import read_trace


def searched(text, shortest, longest, gamma):
    for n in range(longest, shortest - 1, -1):
        for start in range(len(text) - n):
            if text[start : start + n] == text[-n:]:
                return (text[start + n :] + text[-1:] * gamma)[:gamma]
    return text[-1:] * gamma


@pytest.mark.parametrize(("shortest", "longest"), [(1, 1), (2, 4), (5, 5)])
def test_drafts_are_those_of_a_plain_search_and_see_only_the_past(shortest, longest):
    text, lookup = np.random.default_rng(0).integers(0, 3, 150).tolist(), Lookup(shortest, longest)
    accepted, lengths = lookup.blocks(text, 3, 4)
    assert accepted.max() > 2
    for row in range(len(accepted)):
        past, future = text[: 4 + row], [*text[4 + row :], *[None] * 4]
        is_right = np.equal(searched(past, shortest, longest, 4), future[:4])
        assert accepted[row] == is_right.cumprod().sum()
        assert lookup.blocks(past, 3, 4)[1][-1].tolist() == lengths[row].tolist()


def test_match_lengths_by_hand():
    text = list(map(ord, "abcdeXabcdY"))
    accepted, lengths = Lookup(2, 3).blocks(text, 6, 7)
    assert accepted.tolist() == [0, 2, 1, 0, 0]
    assert lengths[:, 0].tolist() == [0, 2, 3, 4, 0]  # it counts on past the longest looked up
    assert lengths[1].tolist() == [2, 3, 4, 5, 6, 7, 0]  # "cdeXab" is all there is to copy


def test_the_fit_recovers_known_chances():
    rng, length = np.random.default_rng(0), np.arange(MAX_MATCH_TOKENS + 1)
    chance = np.where(length, expit(-1 + np.log(length.clip(min=1))), 0.02)
    first = rng.integers(0, 20, (40_000, 1))
    lengths = (first + np.arange(3)) * (first > 0)
    accepted = (rng.random(lengths.shape) < chance[lengths]).cumprod(axis=1).sum(axis=1)
    assert fit_confidence(accepted, lengths) == pytest.approx(chance, abs=0.015)


def test_recording_needs_only_a_target(cli):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    from tests.tiny_models import save_model, save_prompts

    save_model("target", seed=0)
    save_prompts()
    command = "trace record --target target --prompts a.txt --gamma 3 --rows 200 --temperature 0 "
    command = (command + "--max-new-tokens 24 --prompt-lookup-max 2 --drafter").split()
    assert "are for --drafter ngram" in cli(*command, "target").err
    assert "is above" in cli(*command, "ngram", "--prompt-lookup-min", 3).err
    result = cli(*command, "ngram")
    assert result.status == 0, result.err
    trace = read_trace(Path("ngram.parquet"))
    details = trace.provenance.details
    assert (details["prompt_lookup_min"], details["prompt_lookup_max"]) == (2, 2)
    assert list(details["stages"]) == ["calibration", "trace"]
    assert trace.dense and trace.confidence.shape == (len(trace.accepted), 3)
