"""`prefix_schedule` against exhaustive search, SGLang, and the paper's Appendix A."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pytest import approx

from dspark_sim import InputError, prefix_schedule

ORACLE = json.loads((Path(__file__).parents[1] / "fixtures/sglang-schedules.json").read_text())[
    "cases"
]

probabilities = st.sampled_from([0.0, 0.5, 1.0]) | st.floats(0.05, 1)
confidences = arrays(float, st.tuples(st.integers(1, 4), st.integers(1, 3)), elements=probabilities)
any_costs = arrays(float, 17, elements=st.floats(1, 20), fill=st.nothing())


def rate(confidence, step_ms, drafts):
    survival = np.cumprod(confidence, axis=1)
    tokens = sum(1 + row[:count].sum() for row, count in zip(survival, drafts, strict=True))
    return tokens / step_ms[len(drafts) + sum(drafts)]


def best_rate(confidence, step_ms):
    """Over every choice of lengths that verifies no hopeless draft."""
    lengths = (range(1 + np.count_nonzero(row)) for row in np.cumprod(confidence, axis=1))
    return max(rate(confidence, step_ms, drafts) for drafts in product(*lengths))


@given(confidences, any_costs)
def test_global_search_equals_exhaustive_search(confidence, step_ms):
    drafts = prefix_schedule(confidence, step_ms)
    assert rate(confidence, step_ms, drafts) == approx(best_rate(confidence, step_ms))


@given(confidences, any_costs)
def test_algorithm_1_is_optimal_on_convex_costs(confidence, increments):
    step_ms = 100 + np.cumsum(np.sort(increments))
    drafts = prefix_schedule(confidence, step_ms, early_stop=True)
    assert rate(confidence, step_ms, drafts) == approx(best_rate(confidence, step_ms))


@pytest.mark.parametrize("spread", [(1, 1), (0.2, 0.2), (200, 1), (1, 8)])
@pytest.mark.parametrize("requests", [1, 3, 40, 700])
@pytest.mark.parametrize("costs", ["ragged", "linear", "stairs", "flat", "dips"])
def test_any_batch_equals_a_plain_sort(costs, requests, spread):
    rng = np.random.default_rng(requests)
    for _ in range(10):
        now, before = rng.beta(*spread, (2, requests, 7)).round(3)
        sizes, slope = np.arange(8 * requests + 1), rng.exponential(0.2)
        step_ms = (
            requests
            + {
                "ragged": np.cumsum(rng.exponential(0.2, len(sizes))),
                "linear": slope * sizes,
                "stairs": slope * 16 * np.ceil(sizes / 16),
                "flat": 0 * sizes,
                "dips": slope * sizes * rng.uniform(0.9, 1.1, len(sizes)),
            }[costs]
        )
        earlier = np.sort(np.cumprod(before, axis=1), axis=None)[::-1]
        tokens = requests + np.cumsum([0, *earlier[earlier >= 1e-6]])
        budget = np.argmax(tokens / step_ms[requests:][: len(tokens)])
        by_position = np.cumprod(now, axis=1).T.ravel()
        chosen = np.argsort(-by_position, kind="stable")[:budget]
        expected = np.bincount(chosen[by_position[chosen] >= 1e-6] % requests, minlength=requests)
        assert prefix_schedule(now, step_ms, before).tolist() == expected.tolist()


def test_budgets_that_tie_are_settled_as_by_a_plain_sort():
    """The cost of a draft equals the gain from a whole group of equal ones."""
    rng = np.random.default_rng(0)
    for _ in range(200):
        confidence = np.tile(rng.integers(1, 10, 3) / 10, (20, 1))
        ranked = np.sort(np.cumprod(confidence, axis=1), axis=None)[::-1]
        tokens = np.cumsum([20, *ranked])
        step_ms = tokens[30] / ranked[30] + np.arange(81) - 50
        assert prefix_schedule(confidence, step_ms).sum() == np.argmax(tokens / step_ms[20:])


def test_algorithm_1_stops_at_a_size_that_cannot_run():
    step_ms = [1] * 6 + [np.inf] * 5 + [1] * 5
    assert prefix_schedule([[0.9, 0.1]] * 5, step_ms, early_stop=True).tolist() == [0] * 5


def sglang_step_ms(case):
    table, requests = case["table"], len(case["confidences"])
    tokens = np.arange(requests * (case["gamma"] + 1) + 1)
    if case["table_kind"] == "sps":
        probe = np.maximum(0, np.searchsorted(table["sample_batch_tokens"], tokens, "right") - 1)
        return 1000 / np.array(table["sample_steps_per_sec"])[probe]
    alpha = np.interp(requests, table["bs_probes"], table["alpha_seconds"])
    theta = np.interp(tokens, table["m_probes"], table["theta_seconds"])
    return 1000 * (table["bias_seconds"] + alpha + theta)


def test_the_oracle_is_whole():
    assert len(ORACLE) == 44


@pytest.mark.parametrize("case", ORACLE, ids=lambda case: case["id"])
def test_equals_sglang(case):
    step_ms, history = sglang_step_ms(case), case["history_confidences"]
    drafts = prefix_schedule(case["confidences"], step_ms, history)
    assert drafts.tolist() == case["expected"]["draft_lens"]

    # With certain drafts, none of the budget is left unused.
    certain, history = np.ones_like(case["confidences"]), history or case["confidences"]
    assert prefix_schedule(certain, step_ms, history).sum() == case["expected"]["budget"]
    stopped = prefix_schedule(certain, step_ms, history, early_stop=True)
    assert stopped.sum() == case["info"]["early_stop_budget"]


@pytest.mark.parametrize(
    ("options", "lengths", "emits_a"),
    [
        ({}, [2, 0], 0.85),
        ({"early_stop": True}, [0, 0], 0.7),
        ({"history": [[0.8, 0.9]]}, [2, 1], 0.7),
    ],
    ids=["global search leaks", "Algorithm 1", "lagged budget"],
)
def test_appendix_a(options, lengths, emits_a):
    step_ms = [np.nan, 1 / 1.0, 1 / 0.5, 1 / 0.45]
    p, q = np.array([0.7, 0.3]), np.array([0.5, 0.5])
    residual = np.maximum(p - q, 0) / np.maximum(p - q, 0).sum()
    emitted, verified = np.zeros(2), []
    for draft, second_confidence in enumerate([0.9, 0.0]):
        verified += prefix_schedule([[0.8, second_confidence]], step_ms, **options).tolist()
        accept = min(1, p[draft] / q[draft])
        checked = accept * np.eye(2)[draft] + (1 - accept) * residual
        emitted += q[draft] * (checked if verified[-1] else p)
    assert verified == lengths
    assert emitted[0] == approx(emits_a)


def test_ties_go_to_the_lower_position_then_the_lower_row():
    step_ms = [1] * 8 + [100] * 5
    assert prefix_schedule(np.ones((3, 3)), step_ms).tolist() == [2, 1, 1]


def test_no_requests_or_no_drafts():
    assert prefix_schedule(np.empty((0, 3)), [1]).tolist() == []
    assert prefix_schedule(np.empty((2, 0)), [1, 1, 1]).tolist() == [0, 0]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([0.5, 0.5], [1] * 4), "2 dimensions"),
        (([[0.5, 1.5]], [1] * 4), "probabilities"),
        (([[0.5, np.nan]], [1] * 4), "probabilities"),
        (([[0.5], [0.5, 0.5]], [1] * 9), "rectangular"),
        (([[0.5, 0.5]], [1] * 3), "up to 3"),
        (([[0.5, 0.5]], [1, 1, 0, 1]), "positive"),
        (([[0.5, 0.5]], [1] * 4, [[0.5]]), "history"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(InputError, match=cause):
        prefix_schedule(*arguments)
