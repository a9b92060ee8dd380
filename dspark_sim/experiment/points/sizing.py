"""The workload of one point: its traffic, and how many requests it takes to measure it."""

import math
from dataclasses import replace

import numpy as np

from dspark_sim.experiment.points.inputs import Inputs
from dspark_sim.experiment.settings.grid import Values
from dspark_sim.limits import MOST_MEASURED_REQUESTS, MOST_REQUESTS, MOST_SECONDS
from dspark_sim.profiles.costs import verify_ms
from dspark_sim.profiles.profile import Profile
from dspark_sim.workloads.lengths import mean_length
from dspark_sim.workloads.traffic import (
    OPEN_LOOP_REQUESTS,
    Period,
    RequestClass,
    Workload,
    request_counts,
)

_LONG_PROBE = 100_000
_TOO_SLOW = f"makes years of arrivals, over the limit of {MOST_SECONDS:,.0f} s. Raise it."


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
        if sum(counts) > MOST_REQUESTS:
            raise inputs.document.error(
                ("workload",),
                f"needs {sum(counts):,} requests with its warm-up and cool-down, over the limit of "
                f"{MOST_REQUESTS:,}. Lower the load or `requests`, or cap the longest outputs.",
            )
        if sum(counts) / (rate or math.inf) > MOST_SECONDS:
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
        schedule=tuple(Period(p.duration_s, p.rate * multiplier) for p in values["schedule"] or ()),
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
        if (log.duration_s(requests) + traffic.jitter_s) / traffic.speed_up > MOST_SECONDS:
            raise error(("workload", "load_multiplier"), _TOO_SLOW)
    if requests > MOST_MEASURED_REQUESTS:
        cause = f"has {requests:,} requests, over the limit of {MOST_MEASURED_REQUESTS:,}. {fix}"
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
    step_ms = verify_ms(profile, np.ceil(batch * (1 + prefill_per_output)).astype(np.int64))
    step_ms += profile.host_ms_per_step + profile.host_ms_per_request * batch
    step_ms += profile.kv_read_ms_per_token * batch * (input_tokens + output_tokens / 2)
    keeps_up = batch >= rate_per_ms * output_tokens * step_ms
    return float(ranks * (batch[keeps_up][0] if keeps_up.any() else batch[-1]))
