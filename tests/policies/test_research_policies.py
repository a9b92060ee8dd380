"""The research policies, on cases whose best answer is plain."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import yaml

from dspark_sim import InputError, Outcome, Step
from dspark_sim.policies import research
from tests.builders import SLOPED, constant_trace, experiment, random_trace, simulate

DSPARK = {"type": "dspark"}
STEADY = {"concurrency": 8, "requests": 16, "input_tokens": 1, "output_tokens": 300}


def policy(name, **settings):
    return {"type": "python", "policy": f"dspark_sim.policies.research:{name}", **settings}


def throughputs(profile, trace, policies):
    return simulate(profile, trace, policies=policies, workload=STEADY).summary.output_tok_s


def step_of(number, confidence, step_ms, **changes):
    count, k = confidence.shape
    zeros = np.zeros(count, dtype=np.int64)
    unused = ("speed_floor", "age_ms", "decoding_ms", "context_tokens", "rounds")
    fields = dict.fromkeys(unused, zeros) | {
        "confidence": confidence,
        "offered": zeros + k,
        "request": np.arange(count),
        "request_class": np.full(count, ""),
        "generated_tokens": zeros + 1,
        "number": number,
        "now_ms": 0.0,
        "requests": count,
        "base_tokens": count,
        "certain_tokens": count,
        "step_ms": step_ms,
        "draft_ms": 0.0,
        "catch_up_ms": 0.0,
    }
    return Step(**fields | changes)


@pytest.mark.parametrize(("draft_ms", "tok_s"), [(5, 8 * 2 / 0.015), (20, 8 / 0.010)])
def test_long_run_drafts_only_if_that_pays(draft_ms, tok_s):
    """Drafts double a 10 ms step's tokens, so they are worth up to 10 ms."""
    profile = {
        "version": 1,
        "verify": {"tokens": [1], "ms": [10]},
        "draft": {"block": {"requests": [1], "ms": [draft_ms]}},
    }
    trace = constant_trace(accepted=1, gamma=1, confidence=0.99)
    assert throughputs(profile, trace, [policy("LongRun")])[0] == pytest.approx(tok_s, rel=0.02)


def steps_until_drafting_resumes(catch_up_ms):
    """Drafts are hopeless for 20 steps, and then certain."""
    long_run, drafted = research.LongRun(), []
    for number in range(6000):
        k, good = long_run.draft_length(2), number >= 20
        ms = np.full(1000, 15.0 if k else 10.0)
        unread_ms = catch_up_ms * (0 in drafted[-1:])
        step = step_of(number, np.full((300, k), 1.0 * good), ms, draft_ms=5, catch_up_ms=unread_ms)
        drafts = np.asarray(long_run.choose(step))
        long_run.observe(Outcome(drafts, drafts * good, ms[0]))
        drafted.append(k)
        if number > 30 and all(drafted[-5:]):
            assert drafted[19] == 0
            return number


def test_long_run_notices_better_drafts_but_later_if_catching_up_is_dear():
    assert steps_until_drafting_resumes(0) < steps_until_drafting_resumes(5) < 2000


@pytest.mark.parametrize(("floors", "drafts"), [([0, 0], [2, 0]), ([10, 200], [0, 2])])
def test_speed_floor_gives_scarce_drafts_to_the_late(floors, drafts):
    """Both run at 100 tok/s, there is room for two drafts, and the first request's are likelier."""
    step = step_of(
        1,
        np.array([[0.9, 0.9], [0.6, 0.6]]),
        np.array([10.0] * 5 + [1000] * 2),
        speed_floor=np.array(floors),
        generated_tokens=np.array([101, 101]),
        decoding_ms=np.array([1000.0, 1000.0]),
    )
    assert research.SpeedFloor().choose(step).tolist() == drafts


@pytest.mark.parametrize(("true_ms", "believed_ms"), [(50, 10), (10, 50)])
def test_learned_costs_corrects_a_table_that_is_too_flat_or_too_steep(true_ms, believed_ms):
    """Either drafts are free, or each costs as much as a sure token."""
    true, table = (
        {"version": 1, "verify": {"tokens": [8, 40], "ms": [10, ms]}}
        for ms in (true_ms, believed_ms)
    )
    Path("table.yaml").write_text(yaml.safe_dump(table))
    wrong = {"planner_profile": "table.yaml"}
    policies = [DSPARK, DSPARK | wrong | {"name": "wrong"}, policy("LearnedCosts", **wrong)]
    best, misled, learned = throughputs(true, random_trace(), policies)
    assert misled < 0.7 * best and learned > 0.9 * best


@pytest.mark.parametrize("name", research.__all__)
def test_state_does_not_grow_with_the_requests_served(name):
    own, sizes = getattr(research, name)(), []
    for number in range(300, 400):
        requests = np.arange(64) + 64 * number
        step = step_of(number, np.full((64, 2), 0.9), np.full(200, 10.0), request=requests)
        drafts = own.choose(step)
        if hasattr(own, "observe"):
            own.observe(Outcome(drafts, drafts, 10.0))
        sizes.append(len(pickle.dumps(own)))
    assert sizes[-1] == sizes[20]


@pytest.mark.parametrize("prefill", ["chunked", "first"])
def test_they_serve_through_preemption_and_steps_of_prefill_alone(prefill):
    summary = simulate(
        SLOPED,
        random_trace(),
        policies=[policy(name, k=[1, 4]) for name in research.__all__],
        workload={"concurrency": 8, "requests": 12, "input_tokens": 20, "output_tokens": 100},
        engine={"prefill": prefill, "kv_tokens": 320, "max_num_batched_tokens": 32},
        slo={"user_tok_s": 300},
    ).summary
    assert (summary.completed == 12).all() and (summary.preemptions > 0).all()


def test_they_pass_the_audit(cli):
    policies = [policy(name) for name in research.__all__]
    Path("e.yaml").write_text(yaml.safe_dump(experiment(SLOPED, policies=policies)))
    assert cli("audit", "e.yaml").status == 0


@pytest.mark.parametrize(
    ("name", "key"),
    [("LongRun", "memory_steps"), ("SpeedFloor", "boost"), ("LearnedCosts", "optimism")],
)
def test_a_bad_parameter_is_named(name, key):
    with pytest.raises(InputError, match=f"{key} must be"):
        simulate(policies=[policy(name, params={key: -1})])
