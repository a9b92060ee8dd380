"""A Python policy's say in drafting, what it is shown for that, and the published baselines."""

import math
from pathlib import Path

import numpy as np
import pytest
import yaml

from dspark_sim import InputError
from tests.builders import (
    FLAT,
    PER_TOKEN,
    SLOPED,
    experiment,
    only_row,
    random_trace,
    simulate,
    trace_of,
)

PASSES = {"draft": {"autoregressive": {"requests": [1, 100], "ms": [1, 100]}}}  # 1 ms a request
LONE = {"concurrency": 1, "requests": 2, "input_tokens": 1, "output_tokens": 61}
BASELINES = ("SmartSpec", "Tetris", "SpecDecPlusPlus", "Bandit")
seen = []


def python(policy, **settings):
    return [{"type": "python", "policy": policy, **settings}]


def baseline(name, **settings):
    return python(f"dspark_sim.policies.baselines:{name}", **settings)


class VerifiesAll:
    def choose(self, step):
        return step.offered


class Staggered(VerifiesAll):
    """The first decode makes one draft, and the second three."""

    def keep_drafting(self, step):
        return step.confidence.shape[1] < np.array([1, 3])[: len(step.request)]

    def choose(self, step):
        self.step = step
        return step.offered

    def observe(self, outcome):
        seen.append((self.step, outcome))


def test_a_pass_is_charged_for_the_requests_that_are_still_in_it():
    seen.clear()
    simulate(FLAT | PASSES, policies=python(Staggered), workload=LONE | {"concurrency": 2})
    step, outcome = next(pair for pair in seen if len(pair[0].request) == 2)
    assert step.offered.tolist() == [1, 3]
    assert step.confidence.tolist() == [[0.75, 0, 0, 0], [0.75, 0.75, 0.75, 0]]
    assert outcome.step_ms == step.step_ms[6] == 10 + 2 + 1 + 1


def test_passes_that_do_not_run_read_no_kv_and_delay_no_first_token():
    drafter = {"requests": [1, 100], "ms": [1, 100], "kv_read_ms_per_token": 0.01}
    profile = FLAT | {"draft": {"autoregressive": drafter}}
    workload = LONE | {"input_tokens": 500}
    ours = only_row(profile, policies=python(Staggered), workload=workload)
    mtp = only_row(profile, policies=[{"type": "mtp", "k": 1}], workload=workload)
    assert ours.mean_tpot_ms == pytest.approx(mtp.mean_tpot_ms)
    assert ours.mean_ttft_ms == pytest.approx(mtp.mean_ttft_ms)


@pytest.mark.parametrize(("threshold", "k"), [(0.2, 1), (0.5, 3), (1, 4)])
def test_stopping_after_k_passes_is_mtp_k(threshold, k):
    policies = baseline("SpecDecPlusPlus", params={"threshold": threshold})
    ours = only_row(SLOPED | PASSES, policies=policies, workload=LONE)
    mtp = only_row(SLOPED | PASSES, policies=[{"type": "mtp", "k": k}], workload=LONE)
    assert (ours.verify_len, ours.mean_tpot_ms) == (k + 1, pytest.approx(mtp.mean_tpot_ms))


def test_a_wrong_answer_between_passes_and_a_block_drafter_are_named():
    class Counts(VerifiesAll):
        def keep_drafting(self, step):
            return step.offered

    with pytest.raises(InputError, match=r"step 2: keep_drafting\(\) returned int64"):
        simulate(policies=python(Counts))
    with pytest.raises(InputError, match="cannot stop the dflash drafter"):
        simulate(policies=python(Counts, method="dflash"))


def test_the_batch_the_queue_and_the_kv_are_shown():
    class Watches:
        def draft_length(self, most, batch):
            self.batch = batch
            return most

        def choose(self, step):
            seen.append((self.batch, step))
            return step.offered

    seen.clear()
    engine = {"max_num_seqs": 3, "kv_tokens": 640, "block_size": 64}
    simulate(PER_TOKEN | PASSES, policies=python(Watches, method="mtp"), engine=engine)
    batch, step = seen[1]
    assert (batch.running, batch.waiting, step.waiting) == (3, 1, 1)
    assert batch.free_kv_tokens == step.free_kv_tokens == 640 - 3 * 64
    assert batch.request.tolist() == step.request.tolist()
    assert batch.context_tokens.tolist() == step.context_tokens.tolist() == [16] * 3
    assert batch.ms_by_length == pytest.approx([3 * (k + 1) + 3 * k for k in range(5)])
    simulate(policies=python(Watches))
    assert seen[-1][1].free_kv_tokens == math.inf and not seen[-1][1].graph_tokens.size


@pytest.mark.parametrize(("padding", "tokens"), [(None, 3), ("vllm", 4), ("sglang", 5)])
def test_a_step_is_charged_an_engines_padding(padding, tokens):
    def two(step):
        if step.offered.size:
            assert step.step_ms[3] == pytest.approx(tokens)
            assert not padding or tokens in step.graph_tokens
        return step.offered.clip(max=2)

    row = only_row(PER_TOKEN, policies=python(two, padding=padding), workload=LONE)
    assert row.mean_tpot_ms == pytest.approx(tokens / 3)


@pytest.mark.parametrize("name", ["SmartSpec", "Bandit"])
def test_the_length_with_the_best_rate_is_found(name):
    """Acceptance is a half: 1.5 tokens in 11 ms, 1.75 in 12, and then 1.875 in 20."""
    profile = FLAT | {"verify": {"tokens": [1, 3, 4, 5], "ms": [10, 12, 20, 30]}}
    trace = trace_of([0, 1, 0, 2, 0, 1, 0, 4] * 25, np.full((200, 4), 0.5), dense=False)
    workload = LONE | {"output_tokens": 1500}
    row = only_row(profile, trace, policies=baseline(name), workload=workload)
    assert row.verify_len == pytest.approx(3, abs=0.15)


def test_tetris_verifies_a_fixed_number_better_than_a_fixed_length_does():
    policies = [*baseline("Tetris", params={"drafts": 2}), {"type": "fixed", "k": 2}]
    workload = LONE | {"concurrency": 16, "requests": 32}
    summary = simulate(trace=random_trace(), policies=policies, workload=workload).summary
    assert summary.verify_len.tolist() == pytest.approx([3, 3])
    assert summary.accept_len[0] > 1.04 * summary.accept_len[1]


def test_the_baselines_pass_the_audit(cli):
    policies = [baseline(name)[0] for name in BASELINES]
    Path("e.yaml").write_text(yaml.safe_dump(experiment(SLOPED, random_trace(), policies=policies)))
    assert cli("audit", "e.yaml").status == 0
