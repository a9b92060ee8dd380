"""The size of a run: how many requests measure a point, and what is too large to hold or finish."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from dspark_sim import limits
from dspark_sim.errors import InputError
from dspark_sim.experiment.grid import Values, combination_count
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.limits import MAX_MEASURED_REQUESTS, MAX_REQUESTS, MAX_SECONDS, MAX_TURNS
from dspark_sim.profiles.costs import Batch, costs_of, step_cost
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import Scenario
from dspark_sim.workloads.lengths import mean_length, representative_lengths
from dspark_sim.workloads.sessions import GeneratedSessions, SessionLog, Sessions
from dspark_sim.workloads.traffic import (
    NS_PER_S,
    OPEN_LOOP_REQUESTS,
    OPEN_LOOP_SESSIONS,
    Period,
    RequestClass,
    Workload,
    request_counts,
    session_counts,
)

_LONG_PROBE = 100_000
_USUAL_TOK_S = 50  # only to weigh long sessions against short ones
_TOO_SLOW = f"makes years of arrivals, over the limit of {MAX_SECONDS:,.0f} s. Raise it."


def workloads(
    inputs: Inputs, values: Values, profile: Profile, slowest_tok_s: float | None = None
) -> tuple[Workload, Workload | None]:
    """The workload to measure, and for an open loop the one to judge overload on.

    With `slowest_tok_s`, the run is sized for no more requests in flight than that speed holds.
    """
    traffic = _traffic(inputs, values)
    if traffic.is_timed:
        whole = _timed(inputs, values, traffic)
        return whole, None if traffic.concurrency else whole
    if traffic.sessions is not None:
        return _of_sessions(inputs, values, profile, traffic, traffic.sessions)

    rate = traffic.rate
    input_tokens, output_tokens = traffic.overall_lengths()
    in_flight: float | None = traffic.concurrency
    if in_flight is None:
        means = mean_length(input_tokens), mean_length(output_tokens)
        in_flight = _requests_in_flight(values, profile, *means)
        if slowest_tok_s:
            in_flight = min(in_flight, values["rate"] * means[1] / slowest_tok_s)

    def sized(requests: int | None, steady: bool) -> Workload:
        counts = request_counts(in_flight, output_tokens, rate is None, requests, steady)
        if sum(counts) > MAX_REQUESTS:
            raise inputs.document.error(
                ("workload",),
                f"needs {sum(counts):,} requests with its warm-up and cool-down, over the limit of "
                f"{MAX_REQUESTS:,}. Lower the load or `requests`, or cap the longest outputs.",
            )
        if sum(counts) / (rate or math.inf) > MAX_SECONDS:
            raise inputs.document.error(("workload", "rate"), _TOO_SLOW)
        return replace(traffic, requests=counts[0], warm_up=counts[1], cool_down=counts[2])

    measured = sized(values["requests"], steady=inputs.settings.measure == "steady")
    if traffic.concurrency is not None:
        return measured, None
    requests = max(measured.requests, OPEN_LOOP_REQUESTS)
    if not measured.warm_up and requests > _LONG_PROBE:  # more would only double the work
        usual = request_counts(in_flight, output_tokens, False, None, True)[0]
        requests = min(requests, max(_LONG_PROBE, usual))
    return measured, sized(requests, steady=True)


def _of_sessions(
    inputs: Inputs, values: Values, profile: Profile, traffic: Workload, sessions: Sessions
) -> tuple[Workload, Workload | None]:
    sample, rate, calls = sessions.sample, traffic.rate, traffic.calls_per_session
    pauses_s = np.bincount(sample.session, sample.pause_ns / NS_PER_S)
    lives_s = pauses_s + np.bincount(sample.session, sample.output_tokens / _USUAL_TOK_S)
    in_progress: float | None = traffic.concurrency
    if in_progress is None:  # by Little's law, as if each call computed only what it adds
        assert rate is not None
        by_call = values | {"rate": rate * calls, "prefix_hit_rate": 1 - 1 / calls}
        means = float(sample.input_tokens.mean()), float(sample.output_tokens.mean())
        in_progress = rate * pauses_s.mean() + _requests_in_flight(by_call, profile, *means)

    def sized(count: int | None, steady: bool) -> Workload:
        counts = session_counts(in_progress, lives_s, rate is None, count, steady)
        if (total := round(sum(counts) * calls)) > MAX_REQUESTS:
            cause = f"needs {_over(total, 'calls with its warm-up and cool-down', MAX_REQUESTS)}."
            raise inputs.document.error(("workload",), f"{cause} Lower the load or `count`.")
        if sum(counts) / (rate or math.inf) > MAX_SECONDS:
            raise inputs.document.error(("workload", "rate"), _TOO_SLOW)
        if pauses_s.max() * (1 + sum(counts) / in_progress) > 10 * MAX_SECONDS:
            raise inputs.document.error(
                ("workload", "sessions"), "last for centuries. Cut the pauses."
            )
        return replace(traffic, requests=counts[0], warm_up=counts[1], cool_down=counts[2])

    count, steady = values["sessions"].count, inputs.settings.measure == "steady"
    if isinstance(sessions, SessionLog) and not (count or steady):
        count = sessions.sessions
    measured = sized(count, steady)
    if traffic.concurrency is not None:
        return measured, None
    return measured, sized(max(measured.requests, OPEN_LOOP_SESSIONS), steady=True)


def _sessions(inputs: Inputs, values: Values) -> Sessions | None:
    if (own := values["sessions"]) is None or own.file:
        return inputs.session_log()
    new_tokens, error = values["input_tokens"], inputs.document.error
    if representative_lengths(own.turns).max() > MAX_TURNS:
        raise error(
            ("workload", "sessions", "turns"), f"is over the limit of {MAX_TURNS:,}. Lower it."
        )
    sessions = GeneratedSessions(
        own.turns,
        own.think_s,
        own.system_tokens,
        own.first_input_tokens or new_tokens,
        new_tokens,
        values["output_tokens"],
    )
    try:
        sessions.sample  # noqa: B018
    except InputError as too_long:
        raise error(("workload", "sessions"), str(too_long)) from None
    return sessions


def _traffic(inputs: Inputs, values: Values) -> Workload:
    """All but the number of requests."""
    multiplier, log = values["load_multiplier"] or 1.0, inputs.request_log()
    arrivals = values["arrivals"]
    return Workload(
        values["concurrency"],
        values["rate"],
        values["input_tokens"],
        values["output_tokens"],
        requests=0,
        domains=values["domains"],
        burstiness=values["burstiness"] or 1.0,
        schedule=tuple(
            Period(p.duration_s, p.rate * multiplier, p.domains) for p in values["schedule"] or ()
        ),
        arrivals=log if arrivals else None,
        speed_up=multiplier if arrivals else 1.0,
        jitter_s=arrivals.jitter_s if arrivals else 0.0,
        lengths=None if arrivals else log,
        classes=tuple(
            RequestClass(
                kind.name,
                kind.weight,
                kind.input_tokens or values["input_tokens"],
                kind.output_tokens or values["output_tokens"],
                kind.domains,
            )
            for kind in values["classes"] or ()
        ),
        timeout_s=values["timeout_s"],
        sessions=_sessions(inputs, values),
    )


def _timed(inputs: Inputs, values: Values, traffic: Workload) -> Workload:
    error, log = inputs.document.error, traffic.arrivals
    if log is None:
        requests = max(1, round(sum(p.duration_s * p.rate for p in traffic.schedule)))
        at, fix = "schedule", "Shorten it."
    else:
        requests = values["requests"] or len(log)
        at, fix = "arrivals", "Take a window with `start_s` and `duration_s`."
        if requests > len(log):
            cause = f"is {requests:,}, but the file gives {len(log):,}. Lower it or remove it."
            raise error(("workload", "requests"), cause)
        if (log.duration_s(requests) + traffic.jitter_s) / traffic.speed_up > MAX_SECONDS:
            raise error(("workload", "load_multiplier"), _TOO_SLOW)
    if requests > MAX_MEASURED_REQUESTS:
        cause = f"has {requests:,} requests, over the limit of {MAX_MEASURED_REQUESTS:,}. {fix}"
        raise error(("workload", at), cause)
    return replace(traffic, requests=requests)


def _requests_in_flight(
    values: Values, profile: Profile, input_tokens: float, output_tokens: float
) -> float:
    """Little's law for plain decoding: a policy-free guess that only sizes an open loop's run."""
    ranks = values["replicas"] * values["dp_ranks"]
    rate_per_ms = values["rate"] / ranks / 1000
    kv_tokens = values["kv_tokens"] or profile.kv_tokens or np.inf
    batch = np.arange(1, max(1, int(min(values["max_num_seqs"], kv_tokens / input_tokens))) + 1)
    prefills = values["prefill"] != "none" and not values["prefill_replicas"]
    prefill_per_output = prefills * (1 - values["prefix_hit_rate"]) * input_tokens / output_tokens
    counts: Any = batch
    # The guess has to stay as it is, `by_requests` left out: it decides which requests are sent.
    step_ms = step_cost(
        costs_of(profile.model_copy(update={"by_requests": None})),
        Batch(counts, context_tokens=counts * (input_tokens + output_tokens / 2)),
        np.ceil(batch * (1 + prefill_per_output)).astype(np.int64),
    ).total_ms
    keeps_up = batch >= rate_per_ms * output_tokens * step_ms
    return float(ranks * (batch[keeps_up][0] if keeps_up.any() else batch[-1]))


def check_point_count(inputs: Inputs, points_per_policy: int = 1) -> None:
    """Before any list is expanded."""
    settings = inputs.settings
    points = points_per_policy * sum(combination_count(p.options) for p in settings.policies)
    if points > limits.MAX_POINTS:
        cause = f"the lists make {_over(points, 'points', limits.MAX_POINTS)}. Shorten them."
        raise inputs.document.error((), cause)
    if (runs := points * settings.repeats) > limits.MAX_RUNS:
        cause = f"makes {_over(runs, 'runs', limits.MAX_RUNS)}. Lower it, or shorten the lists."
        raise inputs.document.error(("repeats",), cause)


def check_sweep_tokens(inputs: Inputs, tokens: float) -> None:
    if tokens > limits.MAX_SWEEP_TOKENS:
        raise inputs.document.error(
            (),
            f"the sweep is over the limit of {limits.MAX_SWEEP_TOKENS:,} simulated tokens. "
            "Lower `repeats` or `workload.requests`, or shorten the lists.",
        )


def check_run_tokens(inputs: Inputs, tokens: float) -> None:
    if tokens > limits.MAX_RUN_TOKENS:
        raise inputs.document.error(
            ("workload",),
            f"one run simulates {_over(round(tokens), 'tokens', limits.MAX_RUN_TOKENS)}. Lower "
            "the number of requests, or their lengths.",
        )


def check_memory(inputs: Inputs, scenario: Scenario) -> None:
    error = inputs.document.error
    pools = {"dp_ranks": scenario.replicas * scenario.dp_ranks}
    if pool := scenario.prefill_pool:
        pools["prefill_replicas"] = pool.replicas * pool.dp_ranks
    requests = round(scenario.workload.total_requests * scenario.workload.calls_per_session)
    batch = min(scenario.max_num_seqs, scenario.max_num_batched_tokens, requests)
    for key, ranks in pools.items():
        if ranks > limits.MAX_RANKS:
            cause = f"makes {_over(ranks, 'ranks in all', limits.MAX_RANKS)}. Lower it."
            raise error(("cluster", key), cause)
        if ranks * batch > limits.MAX_SLOTS:
            slots = _over(ranks * batch, "batch slots", limits.MAX_SLOTS)
            raise error(("engine", "max_num_seqs"), f"on {ranks:,} ranks makes {slots}. Lower it.")
    planner = scenario.planner_profile
    largest = scenario.policy.planner_tokens(planner)
    if largest > limits.MAX_STEP_TOKENS:
        raise error(
            ("policies",),
            f"a {scenario.policy.type_name} policy tabulates every size in "
            f"{inputs.name_of(planner)}, which has a step of "
            f"{_over(largest, 'tokens', limits.MAX_STEP_TOKENS)}. Remove that size.",
        )


def _over(count: int, unit: str, most: int) -> str:
    shown = f"{count:,}" if count < 10**18 else "more than 10^18"
    return f"{shown} {unit}, over the limit of {most:,}"
