"""The research policies against `dspark`, on traces and profiles that they were not tuned on.

Usage: python benchmarks/research.py [long-run] [speed-floor] [learned-costs]
Figures are percentages with 95% intervals, paired by repeat.
"""

import sys
from dataclasses import replace

import numpy as np

from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.jobs import Failure, Job, attempt
from dspark_sim.experiment.sweep import expand
from dspark_sim.files.bundled import bundled
from dspark_sim.metrics.intervals import ci95
from dspark_sim.metrics.service import Slo

REPEATS = range(4)
LENGTHS = {"input_tokens": 512, "output_tokens": {"type": "uniform", "min": 64, "max": 320}}
DSPARK = {"type": "dspark"}

ATTAINMENT, STRIDE = 0.95, 1.06


def research(name, **settings):
    return {"type": "python", "policy": f"dspark_sim.policies.research:{name}", **settings}


def points_of(profile, trace, workload, policies, **settings):
    named = [policy | {"name": f"p{index}"} for index, policy in enumerate(policies)]
    inputs = {"profile": profile, "trace": trace, "workload": workload, "policies": named}
    sweep = expand(open_experiment({"version": 1, **inputs, **settings}, ()))
    return [
        [point for point in sweep.points if point.variant.name == policy["name"]]
        for policy in named
    ]


def outcome(scenario, repeat, slos=(None,)):
    result = attempt(Job(scenario, None, 1, repeat, slos))  # tuning used seed 0
    if isinstance(result, Failure):
        sys.exit(result.cause)
    return result


def throughputs(*arguments, **settings):
    """[policy, load, repeat]"""
    return np.array(
        [
            [[outcome(point.scenario, n).metrics["output_tok_s"] for n in REPEATS] for point in own]
            for own in points_of(*arguments, **settings)
        ]
    )


def show(label, ratios):
    cells = [f"{100 * (np.mean(row) - 1):+6.1f} ± {100 * ci95(list(row)):3.1f}" for row in ratios]
    print(f"  {label:28}", *cells, flush=True)


def long_run():
    loads = [8, 64, 128, 256]
    for profile, trace in [
        ("qwen3-8b-h200", "smollm2-dspark"),
        ("qwen3-8b-h200", "qwen3-4b-dspark"),
        ("qwen3.5-35b-b300", "smollm2-dspark"),
        ("v4-flash-b300-fitted", "v4-pro-dspark"),
    ]:
        policies = [DSPARK, {"type": "none"}, research("LongRun")]
        dspark, none, ours = throughputs(profile, trace, LENGTHS | {"concurrency": loads}, policies)
        better = np.where((none.mean(axis=1) > dspark.mean(axis=1))[:, None], none, dspark)
        print(f"{profile}, {trace}: throughput at {loads} requests")
        show("none over dspark", none / dspark)
        show("LongRun over the better", ours / better)


def learned_costs():
    loads, folder = [16, 64, 128, 256], bundled("experiment")["wrong-table"].with_suffix("")
    wrong = {name: str(folder / f"{name}.yaml") for name in ("coarse", "no-cliff")}
    start_up = {"start-up": "v4-flash-b300"}
    for prefill, tables in (("chunked", start_up), ("none", start_up | wrong)):
        policies = [DSPARK]
        for table in tables.values():
            believes = {"planner_profile": table}
            policies += [DSPARK | believes, research("LearnedCosts", **believes)]
        workload = LENGTHS | {"concurrency": loads}
        true, *others = throughputs(
            "v4-flash-b300-fitted",
            "qwen3-4b-dspark",
            workload,
            policies,
            engine={"prefill": prefill},
        )
        print(f"prefill {prefill}: throughput at {loads} requests, over dspark with true costs")
        for name, fixed, learned in zip(tables, others[::2], others[1::2], strict=True):
            show(f"dspark, {name}", fixed / true)
            show(f"LearnedCosts, {name}", learned / true)


def highest_rate(scenario, repeat, slos, rate):
    """Where the worse class's attainment crosses the target, by striding from `rate`."""

    def margin(rate):
        loaded = replace(scenario, workload=replace(scenario.workload, rate=rate))
        classes = outcome(loaded, repeat, slos).class_metrics
        return min(metrics["slo_attainment"] for metrics in classes) - ATTAINMENT

    here = margin(rate)
    stride = STRIDE if here >= 0 else 1 / STRIDE
    while ((there := margin(rate * stride)) >= 0) == (here >= 0):
        rate, here = rate * stride, there
        if rate < 0.1:
            sys.exit("No load meets the floors.")
    return rate * stride ** (here / (here - there))


def speed_floor():
    for profile, trace, floors in [
        ("qwen3.5-35b-b300", "qwen3-4b-dspark", (150, 50)),
        ("qwen3-8b-h200", "qwen3-4b-dflash", (150, 50)),
        ("v4-flash-b300-fitted", "v4-pro-dspark", (150, 50)),
    ]:
        classes = [
            {"name": name, "weight": weight, "slo": {"user_tok_s": floor}}
            for name, weight, floor in zip(("few", "many"), (1, 3), floors, strict=True)
        ]
        workload = LENGTHS | {"input_tokens": 256, "rate": 60, "requests": 1000, "classes": classes}
        points = points_of(profile, trace, workload, [DSPARK, research("SpeedFloor")])
        dspark, ours = (own[0].scenario for own in points)
        slos = tuple(Slo(user_tok_s=floor) for floor in floors)
        guess = highest_rate(dspark, 0, slos, 60)
        base = np.array([highest_rate(dspark, n, slos, guess) for n in REPEATS])
        rates = [highest_rate(ours, n, slos, base[n] * STRIDE) for n in REPEATS]
        print(f"{profile}, {trace}, floors {floors}: dspark serves {base.mean():.1f} requests/s")
        show("SpeedFloor over dspark", [rates / base])


if __name__ == "__main__":
    studies = {"long-run": long_run, "speed-floor": speed_floor, "learned-costs": learned_costs}
    for study in sys.argv[1:] or studies:
        studies[study]()
