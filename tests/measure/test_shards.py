"""SGLang's STS shards."""

from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

from dspark_sim.traces.files import read_trace
from tests.builders import random_trace

torch = pytest.importorskip("torch")

ROUNDS = random_trace(rows=2000, dense=False)
LOGITS = torch.logit(torch.tensor(ROUNDS.confidence))
MASK = torch.tensor(ROUNDS.survived(np.arange(2000))).float()


def run_import(cli, *shards, options=()):
    for index, shard in enumerate(shards):
        torch.save(shard, f"s.{index}.pt")
    return cli("trace", "import", *sorted(Path().glob("*.pt")), "--out", "t.parquet", *options)


def shard(logits=LOGITS, mask=MASK):
    return {"logits": logits, "prefix_mask": mask}


def test_shards_are_joined_with_a_warning_about_their_labels(cli):
    result = run_import(cli, shard(LOGITS[:700], MASK[:700]), shard(LOGITS[700:], MASK[700:]))
    trace = read_trace(Path("t.parquet"))
    assert np.array_equal(trace.accepted, ROUNDS.accepted)
    assert trace.confidence == approx(ROUNDS.confidence, abs=1e-6)
    assert "argmax" in result.err and "argmax" in trace.provenance.caveats[0]


def test_trimmed_shards_are_refused_unless_vouched_for(cli):
    trimmed = shard(mask=MASK * (LOGITS.sigmoid().cumprod(1) > 0.3))
    result = run_import(cli, trimmed)
    assert result.status == 2 and "censored" in result.err and "cap-accept" in result.err
    assert run_import(cli, trimmed, options=["--untrimmed"]).status == 0


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ([shard() | {"note": Fraction(1, 2)}], "holds more than tensors"),
        ([{"logits": LOGITS}], "tensor `prefix_mask`"),
        ([[LOGITS, MASK]], "tensor `logits`"),
        ([shard(mask=MASK[:5])], "[2000, 4] and `prefix_mask` is [5, 4]"),
        ([shard(LOGITS[:1], torch.tensor([[1.0, 0, 1, 0]]))], "row 1: `prefix_mask` is not ones"),
        ([shard(LOGITS * torch.nan)], "NaN"),
        ([shard(LOGITS[:0], MASK[:0])], "no rounds"),
        ([shard(), shard(LOGITS[:, :2], MASK[:, :2])], "s.1.pt: the block size is 2"),
    ],
)
def test_bad_shards(cli, shards, message):
    result = run_import(cli, *shards)
    assert result.status == 2 and message in result.err


def test_a_truncated_shard(cli):
    torch.save(shard(), "s.pt")
    Path("s.pt").write_bytes(Path("s.pt").read_bytes()[:-100])
    result = run_import(cli)
    assert result.status == 2 and "s.pt: is cut short" in result.err
