"""Refusing settings that are each within their range, but together too much to hold or finish."""

from dspark_sim import limits
from dspark_sim.experiment.points.inputs import Inputs
from dspark_sim.experiment.settings.grid import combination_count
from dspark_sim.sim.scenario import Scenario


def check_point_count(inputs: Inputs, points_per_policy: int = 1) -> None:
    """Before any list is expanded."""
    settings = inputs.settings
    points = points_per_policy * sum(combination_count(p.options) for p in settings.policies)
    if points > limits.MOST_POINTS:
        cause = f"the lists make {_over(points, 'points', limits.MOST_POINTS)}. Shorten them."
        raise inputs.document.error((), cause)
    if (runs := points * settings.repeats) > limits.MOST_RUNS:
        cause = f"makes {_over(runs, 'runs', limits.MOST_RUNS)}. Lower it, or shorten the lists."
        raise inputs.document.error(("repeats",), cause)


def check_sweep_tokens(inputs: Inputs, tokens: float) -> None:
    if tokens > limits.MOST_SWEEP_TOKENS:
        raise inputs.document.error(
            (),
            f"the sweep is over the limit of {limits.MOST_SWEEP_TOKENS:,} simulated tokens. "
            "Lower `repeats` or `workload.requests`, or shorten the lists.",
        )


def check_run_tokens(inputs: Inputs, tokens: float) -> None:
    if tokens > limits.MOST_RUN_TOKENS:
        raise inputs.document.error(
            ("workload",),
            f"one run simulates {_over(round(tokens), 'tokens', limits.MOST_RUN_TOKENS)}. Lower "
            "the number of requests, or their lengths.",
        )


def check_memory(inputs: Inputs, scenario: Scenario) -> None:
    error = inputs.document.error
    pools = {"dp_ranks": scenario.replicas * scenario.dp_ranks}
    if pool := scenario.prefill_pool:
        pools["prefill_replicas"] = pool.replicas * pool.dp_ranks
    batch = min(
        scenario.max_num_seqs, scenario.max_num_batched_tokens, scenario.workload.total_requests
    )
    for key, ranks in pools.items():
        if ranks > limits.MOST_RANKS:
            cause = f"makes {_over(ranks, 'ranks in all', limits.MOST_RANKS)}. Lower it."
            raise error(("cluster", key), cause)
        if ranks * batch > limits.MOST_SLOTS:
            slots = _over(ranks * batch, "batch slots", limits.MOST_SLOTS)
            raise error(("engine", "max_num_seqs"), f"on {ranks:,} ranks makes {slots}. Lower it.")
    planner = scenario.planner_profile
    largest = planner.verify.tokens[-1]
    if scenario.policy.type == "vllm" and planner.graph_limit and largest > limits.MOST_STEP_TOKENS:
        raise error(
            ("policies",),
            f"a vllm policy tabulates every size in {inputs.name_of(planner)}, which has a step of "
            f"{_over(largest, 'tokens', limits.MOST_STEP_TOKENS)}. Remove that size.",
        )


def _over(count: int, unit: str, most: int) -> str:
    shown = f"{count:,}" if count < 10**18 else "more than 10^18"
    return f"{shown} {unit}, over the limit of {most:,}"
