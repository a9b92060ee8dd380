"""A user's program that touches all of the public API. Run it in a copy of this folder."""

from pathlib import Path

import numpy as np
import yaml
from matplotlib.figure import Figure

from dspark_sim import (
    DraftPolicy,
    Experiment,
    InputError,
    Outcome,
    Plan,
    Results,
    Step,
    assert_no_regression,
    plan,
    plot,
    prefix_schedule,
    run,
)
from dspark_sim.policies.examples import Dspark, GlobalSearch, best_budget, share, survival_of
from dspark_sim.policies.research import LearnedCosts, LongRun, SpeedFloor


class Mine(DraftPolicy):
    def draft_length(self, most):
        return most - 1

    def choose(self, step):
        assert isinstance(step, Step)
        by_request = [step.confidence, step.offered, step.request, step.request_class]
        by_request += [step.speed_floor, step.age_ms, step.decoding_ms, step.generated_tokens]
        by_request += [step.context_tokens, step.rounds]
        assert {len(values) for values in by_request} == {len(step.request)}
        assert step.number >= 1 and min(step.now_ms, step.draft_ms, step.catch_up_ms) >= 0
        assert step.base_tokens >= step.requests >= step.certain_tokens
        assert step.step_ms[step.base_tokens] > 0
        survival = survival_of(confidence=step.confidence, step=step)
        self.drafts = share(budget=best_budget(survival=survival, step=step), survival=survival)
        return self.drafts

    def observe(self, outcome):
        assert isinstance(outcome, Outcome)
        assert np.array_equal(outcome.drafts, self.drafts) and outcome.step_ms > 0
        assert (outcome.accepted <= outcome.drafts).all() and outcome.finished.ndim == 1


class Blind:
    reads_confidence = False

    def choose(self, step):
        return np.minimum(1, step.offered)


# As a unit test of a policy makes them.
one, zero = np.ones(1, dtype=int), np.zeros(1)
step = Step(
    confidence=np.array([[0.9, 0.1]]),
    offered=2 * one,
    request=one,
    request_class=np.array(["all"]),
    speed_floor=zero,
    age_ms=zero,
    decoding_ms=zero,
    generated_tokens=one,
    context_tokens=one,
    rounds=one,
    number=1,
    now_ms=0.0,
    requests=1,
    base_tokens=1,
    certain_tokens=1,
    step_ms=np.array([10.0, 10, 11, 20]),
    draft_ms=1.0,
    catch_up_ms=0.0,
)
mine = Mine()
assert list(mine.choose(step)) == [1]
mine.observe(Outcome(drafts=one, accepted=one, step_ms=11.0, finished=one))
mine.observe(Outcome(one, one, 11.0))

confidence, step_ms = [[0.9, 0.8], [0.5, 0.2]], [10, 10, 10, 10, 10, 12, 20]
drafts = prefix_schedule(confidence=confidence, step_ms=step_ms, history=None, early_stop=True)
assert list(drafts) == list(prefix_schedule(confidence, step_ms, confidence, False)) == [2, 0]

settings = {
    "version": 1,
    "profile": "profile.yaml",
    "trace": "trace-v1.parquet",
    "repeats": 1,
    "slo": {"user_tok_s": 50},
    "workload": {"concurrency": [2, 4], "requests": 8, "input_tokens": 8, "output_tokens": 16},
}
by_path = {
    "type": "python",
    "name": "by-path",
    "policy": "dspark_sim.policies.research:LongRun",
    "params": {"memory_steps": 20},
}
policies = [
    {"type": "mtp"},
    by_path,
    Mine(),
    Blind,
    Dspark(lag=1),
    GlobalSearch(),
    LearnedCosts(optimism=0.5),
    LongRun(memory_steps=50, patience_steps=1),
    SpeedFloor(boost=5, lead_tokens=10),
]
results = run(
    experiment=settings | {"policies": policies},
    out=Path("run"),
    overrides=["seed=1"],
    workers=1,
    report=False,
    scheduler=None,
    records=True,
    timeline=True,
)
assert isinstance(results, Results) and results.classes is None
assert list(results.summary.completed) == [8] * 18 and len(results.requests) == 8 * 18
assert "policy" in results.gains and "time_s" in results.timeline
assert all(isinstance(text, str) for text in results.answer + results.warnings)
assert results.manifest["settings"]["seed"] == 1
axes = Figure().subplots()
assert plot(results=results, ax=axes, panel=0) is axes and axes.lines

experiment = Experiment(**settings, policies=[{"type": "dspark"}])
assert experiment.repeats == 1
found = plan(
    experiment=experiment,
    out="plan",
    overrides=["workload.concurrency=4", "plan.sensitivity=0"],
    workers=1,
    report=False,
    scheduler=None,
)
assert isinstance(found, Plan) and found.feasible and found.classes is None
assert list(found.table.replicas) == [1] and len(found.trials) >= 1
assert all(isinstance(text, str) for text in found.answer + found.warnings)
assert found.manifest["tool"] == "dspark-sim"

Path("mine.yaml").write_text(yaml.safe_dump(settings | {"policies": [{"type": "dspark"}]}))
assert_no_regression(
    experiment="mine.yaml",
    baseline="mine.json",
    update=True,
    overrides=["seed=2"],
    tolerance=0.02,
    workers=1,
)
assert_no_regression("mine.yaml", "mine.json", overrides=["seed=2"])

try:
    run(settings | {"policies": [{"type": "no-such-type"}]})
except InputError as error:
    assert isinstance(error, ValueError)
    print("Done.")
