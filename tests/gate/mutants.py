"""Checks gate.yaml against its baselines under each of a set of small changes to the scheduler.

Run it with NUMBA_DISABLE_JIT=1. The kernels are then plain Python, so that a change needs no
compilation. It prints, by mutation, whether the results and each gate's verdict changed.
"""

import json
from dataclasses import replace
from pathlib import Path
from unittest import mock

import tests.uncompiled  # noqa: F401

# isort: split
from dspark_sim.experiment import execution
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.jobs import Failure
from dspark_sim.sim import scheduler, step
from dspark_sim.studies.check import EXACT, Criteria, run_check


def with_engine(**changes):
    """For a function of a rank and an engine, which is shown another engine."""

    def mutate(original):
        def mutant(rank, engine, *rest):
            changed = {key: change(getattr(engine, key)) for key, change in changes.items()}
            return original(rank, engine._replace(**changed), *rest)

        return mutant

    return mutate


# The engine whose rules it changes, the module and name, and the mutant given the original.
MUTATIONS = {
    "a token less of budget": (
        "chunked", step, "plan_step", with_engine(max_batched_tokens=lambda n: n - 1),
    ),
    "a slot less": ("chunked", scheduler, "_may_admit", with_engine(max_seqs=lambda n: n - 1)),
    "a token more of lookahead": (
        "chunked", step, "plan_step", with_engine(lookahead=lambda n: n + 1),
    ),
    "the preempted queue at the back": (
        "chunked", scheduler, "preempt", lambda f: lambda rank, place, _: f(rank, place, False),
    ),
    "a chunk leaves a token of the budget": (
        "chunked", scheduler, "_next_tokens",
        lambda f: lambda engine, request, budget, k: f(engine, request, max(1, budget - 1), k),
    ),
    "the drafter is charged a token of the budget": (
        "chunked", step, "plan_step", with_engine(extra_budget=lambda n: n + 1),
    ),
    "admission wants a spare block": (
        "chunked", scheduler, "blocks_for", lambda f: lambda *given: f(*given) + 1,
    ),
    "a step takes a nanosecond more": (
        "chunked", step, "step_cost",
        lambda f: lambda *given: (cost := f(*given))._replace(total_ms=cost.total_ms + 1e-6),
    ),
    "owed output counts two tokens more": (
        "first", scheduler, "_owed_tokens", lambda f: lambda request: f(request) + 2,
    ),
    "the reserve falls faster": ("first", scheduler, "_RATIO_FALL_PER_STEP", lambda n: 10 * n),
    "KV is held a token further ahead": (
        "first", scheduler, "_sglang_tokens_ahead", lambda f: lambda *given: f(*given) + 1,
    ),
    "the oldest is retracted": ("first", scheduler, "_least_advanced", lambda f: lambda rank: 0),
    # These change the code, and no result.
    "same: a limit that is never reached": (
        "first", scheduler, "_MAX_RESERVED_TOKENS", lambda n: n - 1,
    ),
    "same: a rule of the other engine": (
        "chunked", scheduler, "_least_advanced", lambda f: lambda rank: 0,
    ),
}  # fmt: skip


def outcome(prefill):
    """The rows that `run --records` would write, and whether each gate passes."""
    tables, attempt = [], execution.attempt

    def recorded(job):
        result = attempt(replace(job, records=True))
        assert not isinstance(result, Failure), result.cause
        tables.append(result.records.to_csv())
        return result

    inputs = open_experiment("gate.yaml", [f"engine.prefill={prefill}"])
    with mock.patch.object(execution, "attempt", recorded):
        runner = execution.Runner(workers=1)
        check = run_check(inputs, Path(f"{prefill}.json"), False, Criteria(0.01, True), runner)
    failed = {c.metric for c in check.comparisons if check.fails(c)}
    return tables, {"exact fails": EXACT in failed, "ordinary fails": bool(failed - {EXACT})}


if __name__ == "__main__":
    originals = {prefill: outcome(prefill) for prefill in ("chunked", "first")}
    found = {f"same: {key}": own[1] | {"changed": False} for key, own in originals.items()}
    for title, (prefill, module, name, mutate) in MUTATIONS.items():
        with mock.patch.object(module, name, mutate(getattr(module, name))):
            tables, verdicts = outcome(prefill)
        found[title] = verdicts | {"changed": tables != originals[prefill][0]}
    print(json.dumps(found))
