"""Benchmark results as runs. A run that would mislead a fit is refused."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dspark_sim.benchmark_results import MAX_TRIMMED_SHARE, Benchmark, fixed_drafts
from dspark_sim.errors import InputError
from dspark_sim.limits import (
    MAX_FIT_REQUESTS,
    MAX_FIT_RUNS,
    MAX_FIT_TOKENS,
    MAX_GAMMA,
    MAX_SECONDS,
    MAX_TOKENS,
)
from dspark_sim.policies.engines import Sglang, Vllm
from dspark_sim.policies.fixed import NoSpeculation, fixed_length
from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.drafters import METHODS, Drafter
from dspark_sim.sim.presets import SGLANG_SPECULATIVE_REQUESTS
from dspark_sim.studies.fit.coverage import (
    cached_prompts,
    check_one_deployment,
    check_settings,
    drafter_name,
)
from dspark_sim.studies.fit.runs import Engine, Lengths, Run
from dspark_sim.traces.statistics import acceptance
from dspark_sim.traces.survival import check_survival, survival_from_length
from dspark_sim.traces.trace import Trace
from dspark_sim.workloads.traffic import Workload

Note = Callable[[str], None]

MIN_LOADS = 3
_MIN_FIGURE, _MAX_FIGURE = 1e-3, 1e9  # in ms, or in tokens per second
_MIN_BURSTINESS = 1e-3
_REQUESTS_PER_CLIENT = 10  # as InferenceX sends
_FULL_SHARE = 0.9  # of the cap on requests in flight, or of the offered rate
_BURST_SHARE = 0.45  # requests that are sent at once and served in turn average half in flight
_MIN_SPECULATED_SHARE, _USUAL_SPECULATED_SHARE = 0.5, 0.8  # of the tokens after the first
_METHODS = METHODS | {"nextn": METHODS["mtp"], "standalone": METHODS["draft_model"]}  # SGLang's


@dataclass(frozen=True)
class Assumptions:
    """What the user says of runs whose files do not."""

    drafter: Drafter | None
    k: int | None
    engine: Mapping[str, Any]  # fields of `Engine`
    accept_len: float | None = None
    trace: Trace | None = None  # for runs with adaptive verification


def to_runs(
    benchmarks: Mapping[str, Benchmark], given: Assumptions, note: Note, least: int = MIN_LOADS
) -> list[Run]:
    """`note` hears what had to be assumed, once for each run that it concerns.

    Runs with adaptive verification come last, and do not count towards `least`.
    """
    check_one_deployment(benchmarks)
    runs = [to_run(place, benchmark, given, note) for place, benchmark in benchmarks.items()]
    _check_size(runs)
    if (given.k or given.accept_len) and not any(run.policy.k for run in runs):
        raise InputError(
            f"{'--k' if given.k else '--accept-len'}: no run has an accepted length or names a "
            "drafter, so none speculates. Add `spec_decode_acceptance_length` to those that do, "
            "or leave the option out."
        )
    fixed = [run for run in runs if not run.policy.needs_confidence]
    adaptive = [
        _with_untrimmed_drafts(run, benchmarks[run.place], fixed, given.trace)
        for run in runs
        if run.policy.needs_confidence
    ]
    if given.trace and not adaptive:
        raise InputError(
            "--trace: no run has adaptive verification, so it is not used. Mark those that do with "
            "`enable_adaptive_verification`, or leave it out."
        )
    loads = {(run.policy, run.workload) for run in fixed}
    if len(loads) < least:
        raise InputError(
            f"{', '.join(benchmarks)}: {len(loads)} distinct runs are too few to fit. Give at "
            f"least {least}, from a lone request up to the load that you plan for. With "
            "--start and a profile from `profile estimate`, one is enough."
        )
    if warning := cached_prompts(runs):
        note(warning)
    return fixed + adaptive


def to_run(place: str, benchmark: Benchmark, given: Assumptions, note: Note) -> Run:
    check_settings(place, benchmark)
    requests = _requests(place, benchmark, note)
    input_tokens, output_tokens, listed = _lengths(place, benchmark, requests, note)
    engine = _engine(benchmark, given)
    longest = max([input_tokens + output_tokens, *map(sum, zip(*listed or (), strict=True))])
    if longest > min(MAX_TOKENS, (engine.kv_tokens or MAX_TOKENS) - engine.block_size):
        raise InputError(
            f"{place}: a request of {longest:,} tokens cannot fit the KV cache. Correct "
            "`kv_tokens`, or the lengths."
        )
    if output_tokens < 2 or (listed and max(listed.output_tokens) < 2):
        raise InputError(f"{place}: outputs of one token have no TPOT. Leave the run out.")
    if benchmark.request_rate == 0:
        raise InputError(f"{place}: `request_rate` is 0. Give the rate, or inf for no limit.")
    if benchmark.request_rate and requests / benchmark.request_rate > MAX_SECONDS:
        raise InputError(f"{place}: `request_rate` makes years of arrivals. Correct it.")

    survival = _survival(place, benchmark, given, note)
    policy: Policy = NoSpeculation()
    if survival:
        policy = fixed_length(_drafter(place, benchmark, given), len(survival))
    concurrency = benchmark.max_concurrency or (None if benchmark.request_rate else requests)
    workload = Workload(concurrency, benchmark.request_rate, input_tokens, output_tokens, requests)
    if benchmark.request_rate and benchmark.burstiness is not None:
        workload = replace(workload, burstiness=max(_MIN_BURSTINESS, benchmark.burstiness))
    measured = _measured(place, benchmark, output_tokens, note)
    run = Run(place, policy, survival, workload, engine, measured, listed)
    _check_load(run, benchmark, note)
    is_cap_known = benchmark.max_num_seqs or "max_num_seqs" in given.engine
    if benchmark.is_sglang and survival and not is_cap_known:
        run = _with_sglangs_cap(run, note)
    if sign := _sign_of_trimming(benchmark):
        if not survival:
            raise InputError(
                f"{place}: {sign}, but it has no accepted length. Add "
                "`spec_decode_acceptance_length`."
            )
        policy = (Sglang if benchmark.is_sglang else Vllm)(policy.k, policy.drafter)
        return replace(run, policy=policy, trimmed_accept_len=1 + sum(survival))
    return run


def _with_sglangs_cap(run: Run, note: Note) -> Run:
    """Its default under speculation, unless the run shows that more requests were decoding."""
    cap = SGLANG_SPECULATIVE_REQUESTS
    if run.in_flight > 1.1 * cap or (run.workload.concurrency or math.inf) <= cap:
        return run
    note(
        f"SGLang is taken to have run at most {cap} requests, its default. Or give --max-num-seqs."
    )
    return replace(run, engine=replace(run.engine, max_num_seqs=cap))


def _sign_of_trimming(benchmark: Benchmark) -> str | None:
    drafted, verified = benchmark.spec_decode_draft_tokens, benchmark.spec_decode_verified_tokens
    if drafted and verified is not None and verified < drafted * (1 - MAX_TRIMMED_SHARE):
        return f"only {verified / drafted:.0%} of its drafts were verified (adaptive verification)"
    return benchmark.trimmed_by and f"ran with `{benchmark.trimmed_by}` (adaptive verification)"


def _with_untrimmed_drafts(
    run: Run, benchmark: Benchmark, fixed: Sequence[Run], trace: Trace | None
) -> Run:
    """Its own acceptance is censored, so it takes the trace's, or the nearest fixed run's."""
    k = run.policy.k
    others = [own for own in fixed if own.policy.k >= (1 if trace else k)]
    if not others:
        raise InputError(
            f"{run.place}: {_sign_of_trimming(benchmark)}, so its steps had no fixed size. Add "
            f"runs that verify all {k} drafts, or leave it out."
        )
    if trace is None:
        nearest = min(others, key=lambda own: abs(math.log(own.in_flight / run.in_flight)))
        return replace(run, survival=nearest.survival[:k])
    if trace.confidence is None or trace.gamma < k:
        raise InputError(
            f"--trace: needs confidences for the {k} drafts of {run.place}. Give another, or leave "
            "it out."
        )
    survival = acceptance(trace, trace.visited_rows()).survival
    return replace(run, survival=tuple(own or 0.0 for own in survival[:k]), trace=trace)


def _check_size(runs: list[Run]) -> None:
    """A fit simulates every run some fifty times."""
    tokens = 0.0
    for count, run in enumerate(runs, start=1):
        tokens += run.workload.simulated_tokens(run.engine.max_num_batched_tokens)
        if count > MAX_FIT_RUNS or tokens > MAX_FIT_TOKENS:
            raise InputError(
                f"{run.place}: with this run, the fit is over the limit of {MAX_FIT_RUNS:,} runs "
                f"or {MAX_FIT_TOKENS:,} simulated tokens. Give fewer runs, or shorter ones."
            )


def _requests(place: str, benchmark: Benchmark, note: Note) -> int:
    if benchmark.completed is None and benchmark.input_tokens and benchmark.max_concurrency:
        note(f"The runs count no requests, so {_REQUESTS_PER_CLIENT} for each client are assumed.")
        completed = _REQUESTS_PER_CLIENT * benchmark.max_concurrency
    else:
        completed = int(_required(place, benchmark, "completed"))
    # `num_prompts` is only what was asked for, so it tells nothing where failures are counted.
    sent = len(benchmark.output_lens or ()) or benchmark.num_prompts or 0
    if failed := max(0, sent - completed) if benchmark.failed is None else benchmark.failed:
        raise InputError(
            f"{place}: {failed:,} requests failed, and the time that they took is in its figures. "
            "Run it again, or leave it out."
        )
    if (requests := completed + (benchmark.unfinished or 0)) > MAX_FIT_REQUESTS:
        cause = f"is over the limit of {MAX_FIT_REQUESTS:,} requests. Give a shorter run."
        raise InputError(f"{place}: {cause}")
    return requests


def _required(place: str, benchmark: Benchmark, key: str) -> float:
    if value := getattr(benchmark, key):
        return float(value)
    raise InputError(
        f"{place}: `{key}` is missing or 0. Give the whole result of a finished benchmark."
    )


def _lengths(
    place: str, benchmark: Benchmark, requests: int, note: Note
) -> tuple[int, int, Lengths | None]:
    """The mean input and output, and each request's."""
    means = [
        getattr(benchmark, f"{side}_tokens")
        or _required(place, benchmark, f"total_{side}_tokens") / (benchmark.completed or requests)
        for side in ("input", "output")
    ]
    inputs, outputs, ratio = (
        benchmark.input_lens,
        benchmark.output_lens,
        benchmark.random_range_ratio,
    )
    listed = None
    if inputs and outputs:
        if not len(inputs) == len(outputs) == requests or 0 in inputs or 0 in outputs:
            raise InputError(
                f"{place}: `input_lens` and `output_lens` must each hold {requests:,} positive "
                "lengths, one for each completed request. Run it again, or remove both lists."
            )
        listed = Lengths(tuple(inputs), tuple(outputs))
    elif ratio and ratio < 1 and benchmark.input_tokens and benchmark.completed is None:
        note(
            f"Lengths are taken to be uniform from {ratio:.0%} to 100% of those stated, as "
            "InferenceX draws them. If they were not, add `random_range_ratio`, with 1 for equal."
        )
        shares, rng = (
            ratio + (1 - ratio) * (np.arange(requests) + 0.5) / requests,
            np.random.default_rng(0),
        )
        drawn = (np.ceil(most * rng.permutation(shares)).astype(int).tolist() for most in means)
        listed = Lengths(*map(tuple, drawn))
        means = [most * (1 + ratio) / 2 for most in means]
    else:
        note(
            "Every request was given its run's mean lengths. If the real ones varied, the run's "
            "drain is in the costs, which can then be 15% off. List them: vLLM's --save-detailed, "
            "or SGLang's --output-details."
        )
    return max(1, round(means[0])), max(1, round(means[1])), listed


def _engine(benchmark: Benchmark, given: Assumptions) -> Engine:
    """The run's own figures come first, then the user's, then the engine's defaults."""
    keys = ("kv_tokens", "max_num_seqs", "max_num_batched_tokens")
    stated = {key: value for key in keys if (value := getattr(benchmark, key))}
    engine = Engine(prefill="first", preset="sglang") if benchmark.is_sglang else Engine()
    return replace(engine, **{**given.engine, **stated})


def _drafter(place: str, benchmark: Benchmark, given: Assumptions) -> Drafter:
    method = benchmark.setting("method") or ""
    stated = (
        drafter for name, drafter in _METHODS.items() if name in str(method) and drafter.has_model
    )
    if drafter := given.drafter or next(stated, None):
        return drafter
    raise InputError(
        f"{place}: speculates, but does not say how. Give --drafter autoregressive (MTP, EAGLE, a "
        "small model) or --drafter block (DSpark, DFlash)."
    )


def _survival(
    place: str, benchmark: Benchmark, given: Assumptions, note: Note
) -> tuple[float, ...]:
    _check_rounds(place, benchmark, note)
    k, accept_len = benchmark.k, benchmark.spec_decode_acceptance_length
    if rates := benchmark.spec_decode_per_position_acceptance_rates:
        check_survival(rates, f"{place}: spec_decode_per_position_acceptance_rates")
        if not k or k > len(rates) or any(rates[k:]):
            raise InputError(f"{place}: has {len(rates)} rates, but `k` is {k}. Correct one.")
        return tuple(rates[:k])

    if (k or (k is None and drafter_name(benchmark))) and not accept_len:
        if not (accept_len := given.accept_len):
            raise InputError(
                f"{place}: speculates, but has no accepted length. Give --accept-len, or add "
                "`spec_decode_acceptance_length`."
            )
        note(f"Runs without an accepted length were given {accept_len:g}. Their costs rest on it.")
    elif accept_len and accept_len > 1 and benchmark.is_sglang:
        note("SGLang averages `accept_length` since the server started, not over one run.")
    if not accept_len or (accept_len == 1 and not k):
        if benchmark.is_cut_short:
            note(
                f"{place} lacks the table's last line. It is taken not to speculate; if it did, "
                "paste all of it."
            )
        return ()
    k = given.k if k is None else k
    if k is None or not 1 <= k <= MAX_GAMMA:
        raise InputError(
            f"{place}: has an accepted length, but no number of drafts from 1 to {MAX_GAMMA}. "
            "Give --k, or a `k` in each run."
        )
    return tuple(survival_from_length(accept_len, k, f"{place}: the accepted length"))


def _check_rounds(place: str, benchmark: Benchmark, note: Note) -> None:
    """Every step must have drafted, and as many drafts as every other."""
    rounds, drafted = benchmark.spec_decode_num_drafts, benchmark.spec_decode_draft_tokens
    if not rounds:
        return
    rates = benchmark.spec_decode_per_position_acceptance_rates or []
    made = rounds * (benchmark.spec_decode_acceptance_length or 1 + sum(rates))
    tokens = benchmark.total_output_tokens or 0
    share = made / max(1, tokens - (benchmark.completed or 0))
    faults = []
    positions = rates or [0.0] * min(MAX_GAMMA, benchmark.k or 0)
    if drafted and not fixed_drafts(positions, drafted / rounds):
        faults.append(f"it has {drafted / rounds:.2f} drafts a round, of up to {len(positions)}")
    if share < _MIN_SPECULATED_SHARE:
        faults.append(f"its rounds made only {made:,.0f} of {tokens:,} tokens")
    if faults:
        raise InputError(
            f"{place}: {', and '.join(faults)}. Its steps had no fixed size, as under a batch-size "
            "schedule or with suffix or n-gram drafts. Leave it out, or run it at one length."
        )
    if share < _USUAL_SPECULATED_SHARE:
        note(
            f"The rounds of {place} made only {share:.0%} of its tokens, but every step is taken "
            "to draft. If a batch-size schedule skipped some, the costs are off."
        )


def _measured(place: str, benchmark: Benchmark, output_tokens: int, note: Note) -> dict[str, float]:
    throughput = (
        benchmark.output_throughput
        or (benchmark.output_tput_per_gpu or 0) * (benchmark.gpus or 0)
        or (benchmark.total_output_tokens or 0) / (benchmark.duration or math.inf)
    )
    ttft_ms, tpot_ms = benchmark.mean_ttft_ms, benchmark.mean_tpot_ms
    if not (tpot_ms or benchmark.median_tpot_ms) and ttft_ms and benchmark.mean_e2el_ms:
        tpot_ms = (benchmark.mean_e2el_ms - ttft_ms) / (output_tokens - 1)
    tpot = {"mean_tpot_ms": tpot_ms} if tpot_ms else {"p50_tpot_ms": benchmark.median_tpot_ms}
    if not any(tpot.values()):
        if not throughput:
            raise InputError(
                f"{place}: `output_throughput` and `mean_tpot_ms` are both missing or 0. Give the "
                "whole result of a finished benchmark."
            )
        note(
            f"Runs without `mean_tpot_ms` were fitted on throughput{' and TTFT' * bool(ttft_ms)} "
            "alone, which tells less well how time divides between prefill and decoding."
        )
    elif benchmark.unfinished:
        note("Runs that stopped with requests unfinished were fitted on their latencies alone.")
        throughput = 0
    figures = {"output_tok_s": throughput, **tpot, "mean_ttft_ms": ttft_ms}
    measured = {metric: value for metric, value in figures.items() if value}
    for metric, value in measured.items():
        if not _MIN_FIGURE <= value <= _MAX_FIGURE:
            cause = f"`{metric}` is {value:g}, which no server gives. Check its unit."
            raise InputError(f"{place}: {cause}")
    return measured


def _check_load(run: Run, benchmark: Benchmark, note: Note) -> None:
    """Little's law shows whether a closed loop can stand for arrivals that are not known."""
    workload, tok_s = run.workload, run.measured.get("output_tok_s", 0)
    requests_s = tok_s / run.output_tokens
    has_tpot = run.figure("TPOT") is not None
    latency_ms = run.measured.get("mean_ttft_ms", 0) + (run.output_tokens - 1) * run.tpot_ms
    in_flight = has_tpot * requests_s * latency_ms / 1000
    if not has_tpot and workload.rate and requests_s > _FULL_SHARE * workload.rate:
        raise InputError(
            f"{run.place}: its throughput is just the rate that was offered, and says nothing of "
            "the server. Add `mean_tpot_ms`, or leave it out."
        )
    if benchmark.unknown_rate == "trace":
        if in_flight < _FULL_SHARE * (benchmark.max_concurrency or math.inf):
            raise InputError(
                f'{run.place}: replayed a data set\'s own times (`request_rate` is "trace"), '
                "which the result does not hold, and no `max_concurrency` was kept full. Run it "
                "at a rate or a concurrency."
            )
        note(
            "The arrival times are unknown, since a data set's own were replayed. They kept "
            "`max_concurrency` full, so the runs were simulated as closed loops."
        )
    if benchmark.unknown_rate == "unprinted":
        if in_flight < _BURST_SHARE * workload.requests:
            raise InputError(
                f"{run.place}: states no load. Add a line such as `Maximum request concurrency: "
                "8` or `Traffic request rate: 2` at the top of the table."
            )
        note(f"{run.place} states no load, so its requests are taken to be sent all at once.")
