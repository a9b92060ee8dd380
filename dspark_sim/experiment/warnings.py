"""A sweep's warnings: its assumptions, and where its loads or gains mislead."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from dspark_sim.experiment.comparison import Curve, Panel, held_back, too_few_requests
from dspark_sim.experiment.inputs import InputFile, Inputs
from dspark_sim.experiment.jobs import JobResult
from dspark_sim.experiment.sweep import Point, Sweep
from dspark_sim.metrics.service import MIN_LIFETIMES, is_short
from dspark_sim.profiles.profile import Profile
from dspark_sim.workloads.log_reader import LogFile

_KIND_WARNINGS = {
    "unknown": "does not say where it came from.",
    "synthetic": "is synthetic, not measured.",
    "fitted": "was fitted to benchmark results, not measured.",
    "composed": "was composed from kernel timings, not measured as a whole.",
}
_MAX_SPEED_UP = 2
_MAX_LOAD_RATIO = 1.5
_MIN_ARRIVALS = 10
# By a column that stands for those that are undefined with it.
_ABSENCES = {
    "mean_tpot_ms": (
        "TPOT and speed per user are empty, and there is no frontier, where a repeat completed no "
        "request of more than one token: {}. A one-token output meets any SLO on speed."
    ),
    "accept_len": "Accepted and verified lengths are empty where a repeat saw no decoding: {}.",
    "output_tok_s": "Throughput is empty where a repeat's measured window had no length: {}.",
}


def list_warnings(
    sweep: Sweep, outcomes: list[list[JobResult]], summary: pd.DataFrame, panels: list[Panel]
) -> list[str]:
    warnings = list_assumptions(sweep.inputs, sweep.points, outcomes)
    warnings += _about_load(sweep, summary)
    warnings += _about_absences(sweep, summary)
    warnings += _about_unread_gains(panels)
    warnings += _about_interpolation(panels, sweep.load_axis)
    if sweep.inputs.settings.repeats == 1:
        warnings.append("One repeat gives no intervals: differences may be noise.")
    return list(dict.fromkeys(warnings))


def list_assumptions(
    inputs: Inputs, points: list[Point], outcomes: list[list[JobResult]]
) -> list[str]:
    texts = [text for file in inputs.files.values() for text in _about_file(inputs, file)]
    texts += _about_settings(inputs, points)
    texts += _about_spans(points, outcomes)
    texts += _about_policies(inputs, points)
    return [*texts, *about_ranges(inputs, points, outcomes)]


def listed(items: list[str], most: int = 4) -> str:
    items = list(dict.fromkeys(items))
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")


def about_ranges(
    inputs: Inputs, points: list[Point], outcomes: list[list[JobResult]]
) -> Iterator[str]:
    reached: dict[tuple[str, str, int], int] = {}
    fewest: dict[tuple[str, int], int] = {}
    for point, repeats in zip(points, outcomes, strict=True):
        scenario = point.scenario
        pools = [([scenario.profile, scenario.planner_profile], scenario.policy.drafter)]
        if scenario.prefill_pool:
            pools.append(([scenario.prefill_pool.profile], None))
        for pool, (profiles, drafter) in enumerate(pools):
            sizes = [outcome.step_sizes[pool] for outcome in repeats if outcome.step_sizes]
            if not sizes:
                continue
            _, most_tokens, most_requests = np.max(sizes, axis=0)
            for profile in profiles:
                ranges = {"tokens": (profile.verify.tokens[-1], most_tokens)}
                if drafter and (curve := drafter.curve(profile)):
                    ranges["requests"] = (curve.requests[-1], most_requests)
                for unit, (last, most) in ranges.items():
                    key = (inputs.name_of(profile), unit, last)
                    reached[key] = max(reached.get(key, 0), most)
            if profiles[0].graph_limit is None:
                start = (inputs.name_of(profiles[0]), profiles[0].verify.tokens[0])
                fewest[start] = min(fewest.get(start, start[1]), min(sizes).fewest_tokens)
    for (name, unit, last), most in reached.items():
        if most > last:
            yield (
                f"Steps held up to {most:,} {unit}, but the profile '{name}' ends at {last:,}. "
                "Their cost is extrapolated."
            )
    for (name, first), tokens in fewest.items():
        if tokens < first:
            yield (
                f"Steps held as few as {tokens:,} tokens, but the profile '{name}' starts at "
                f"{first:,}. They are charged that size."
            )


def _about_file(inputs: Inputs, file: InputFile) -> Iterator[str]:
    content, subject = file.content, f"The {file.kind} '{file.name}'"
    if isinstance(content, LogFile):
        subject, arrivals = f"The file '{file.name}'", inputs.settings.workload.arrivals
        jittered = arrivals is None or arrivals.jitter_s > 0
        yield from (f"{subject} {warning}" for warning in content.warnings(jittered))
        if arrivals and content.has_hashes and content.log.hashes is None:
            yield f"{subject} has block hashes, which only `engine.prefix_cache: true` uses."
        return
    if content.provenance.kind in _KIND_WARNINGS:
        yield f"{subject} {_KIND_WARNINGS[content.provenance.kind]}"
    yield from (f"{subject}: {caveat}" for caveat in content.provenance.caveats)
    if isinstance(content, Profile):
        yield from (f"{subject} {warning}" for warning in content.warnings())
        return
    yield from content.warnings
    if not content.dense:
        yield f"{subject} holds rounds, so replay at other draft lengths is approximate."


def _about_settings(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    workload, cluster = inputs.settings.workload, inputs.settings.cluster
    if inputs.log_files() and {"input_tokens", "output_tokens"} & workload.model_fields_set:
        yield "`input_tokens` and `output_tokens` are not used: the file gives the lengths."
    if (speed_up := max(point.scenario.workload.speed_up for point in points)) > _MAX_SPEED_UP:
        yield (
            f"The arrivals are replayed up to {speed_up:g} times faster, so their peaks are as "
            "many times shorter. Queues absorb short peaks better than long ones."
        )
    if any(cluster.prefill_replicas):
        if cluster.kv_transfer_ms is None and cluster.kv_transfer_ms_per_token is None:
            yield "The KV transfer is free, because `kv_transfer_ms_per_token` is not set."
        if "first" in inputs.settings.engine.prefill:
            yield "`prefill: first` has no effect where prompts have a pool of their own."
    if any(p.scenario.prefix_cache and p.scenario.kv_tokens is None for p in points):
        yield "The prefix cache never evicts, because the KV pool is unlimited. Set `kv_tokens`."
    if max(cluster.dp_ranks + (cluster.prefill_dp_ranks or [])) > 1:
        yield (
            "With data-parallel ranks, the profile is taken to describe one rank: its GPUs, its KV "
            "pool, and its step time by its own tokens."
        )


def _about_spans(points: list[Point], outcomes: list[list[JobResult]]) -> Iterator[str]:
    short = []
    for point, repeats in zip(points, outcomes, strict=True):
        workload, lives_s = point.scenario.workload, [outcome.lifetime_s for outcome in repeats]
        if is_short(workload, lives_s):
            short.append(
                f"{point.variant.label} (arrivals last {workload.span_s:,.3g} s, "
                f"and a request {np.mean(lives_s):,.3g} s)"
            )
    if short:
        yield (
            f"The traffic lasts under {MIN_LIFETIMES} request lifetimes: {listed(short)}. The "
            "cluster starts empty and barely fills, so traffic that goes on may need far more "
            "GPUs. Take a longer window or schedule, or use a `rate` with the same lengths."
        )


def _about_policies(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    name_of = inputs.name_of
    uncharged: dict[tuple[str, str], list[str]] = {}
    for point in {(p.variant, id(p.scenario.profile)): p for p in points}.values():
        variant, profile = point.variant, point.scenario.profile
        policy, trace, planner = variant.policy, variant.trace, point.scenario.planner_profile
        models = (trace.provenance.model, profile.provenance.model)
        if policy.drafter and all(models) and models[0] != models[1]:
            yield (
                f"The trace '{name_of(trace)}' and the profile '{name_of(profile)}' come from "
                f"different models ({models[0]} and {models[1]})."
            )
        if policy.drafter and not policy.drafter.curve(profile):
            uncharged.setdefault((name_of(profile), policy.drafter.kind), []).append(variant.label)
        if planner is not profile and not (policy.drafter and policy.drafter.curve(planner)):
            yield f"The planner profile '{name_of(planner)}' has no draft cost; 0 is assumed."
        if policy.is_bound:
            yield f"{variant.label} sees outcomes. It is a bound, which no engine can run."
        if policy.k > trace.gamma:
            yield (
                f"The trace '{name_of(trace)}' does not state its block size, and no row accepts "
                f"more than {trace.gamma} drafts. Later drafts count as rejected."
            )
        if policy.lag == 1 and trace.dense:
            yield (
                "At lag 1 the budget reads confidences that were recorded along text that is still "
                "ahead, which can overstate accepted length by about 1%."
            )
    for (name, drafter), labels in uncharged.items():
        yield (
            f"The profile '{name}' has no {drafter} draft cost, so drafting is not "
            f"charged for {listed(labels)}. That favours {'them' if labels[1:] else labels[0]}."
        )


def _places(sweep: Sweep, selected: "pd.Series[bool]") -> str:
    return listed([sweep.place(sweep.points[row]) for row in np.flatnonzero(selected)])


def _about_absences(sweep: Sweep, summary: pd.DataFrame) -> Iterator[str]:
    """A point that failed, or had every request rejected, has a warning of its own."""
    for column, text in _ABSENCES.items():
        if (empty := summary[column].isna() & (summary["completed"] > 0)).any():
            yield text.format(_places(sweep, empty))


def _about_load(sweep: Sweep, summary: pd.DataFrame) -> Iterator[str]:
    where = partial(_places, sweep)
    limits = summary.reindex(columns=["queue_full", "timed_out"], fill_value=0)
    too_long = (summary["rejected"] - limits.sum(axis=1)).round(6)
    for counts, cause in (
        (too_long, "prompt and output together can never fit the KV pool"),
        (limits["queue_full"], "a queue was full. Latencies leave them out"),
        (limits["timed_out"], "they timed out. Latencies leave them out"),
    ):
        if (counts > 0).any():
            yield (
                f"Up to {counts.max():g} requests per repeat were rejected, because {cause}: "
                f"{where(counts > 0)}."
            )
    if summary["overloaded"].any():
        yield (
            "Overloaded, and left off the frontier, because the backlog kept growing: "
            f"{where(summary['overloaded'])}. Latencies there depend on the run's length."
        )
    if (capped := held_back(summary)).any():
        yield (
            f"The concurrency cap held requests at the client: {where(capped)}. TTFT "
            "leaves that wait out (see mean_client_wait_ms), and less than the "
            "offered rate may have been served."
        )
    if (few := too_few_requests(summary)).any():
        yield (
            "Fewer requests were measured than twice the concurrency, so the run is too short "
            f"to show that load: {where(few)}. Raise `workload.requests`."
        )
    measured = summary["completed"] + summary["rejected"]
    if (thin := summary["concurrency"].isna() & (measured < _MIN_ARRIVALS)).any():
        yield (
            f"Fewer than {_MIN_ARRIVALS} arrivals were measured, so throughput and latencies "
            f"say little about that rate: {where(thin)}. Send more requests."
        )


def _about_unread_gains(panels: list[Panel]) -> Iterator[str]:
    for panel in panels:
        if (featured := panel.featured) is None:
            continue
        unread = [f"{gain.sla:g}" for gain in featured.gains if np.isnan(gain.throughput_gain)]
        if unread:
            spans = " and ".join(_speed_span(curve) for curve in (panel.baseline, featured))
            yield (
                f"No throughput gain can be read at {listed(unread)} tok/s/user: {spans}. "
                "Widen the loads, or change `sla`."
            )


def _speed_span(curve: Curve) -> str:
    speeds = curve.frontier_rows["user_tok_s"]
    span = f"spans {speeds.min():,.0f} to {speeds.max():,.0f}" if len(speeds) else "has no frontier"
    return f"{curve.variant.label} {span}"


def _about_interpolation(panels: list[Panel], load_axis: str) -> Iterator[str]:
    """The intervals do not show this error, and on a coarse sweep it is by far the larger."""
    gaps = set()
    for curve, column, at in (reading for panel in panels for reading in _readings(panel)):
        rows = curve.frontier_rows.sort_values(column)
        either_side = (rows[rows[column] <= at].tail(1), rows[rows[column] >= at].head(1))
        loads = pd.concat(either_side)[load_axis]
        low, high = loads.min(), loads.max()
        if high > _MAX_LOAD_RATIO * low and (load_axis != "concurrency" or high > low + 1):
            gaps.add((low, high))
    if gaps:
        spans = listed([f"{low:g} to {high:g}" for low, high in sorted(gaps)])
        yield (
            f"Gains are read off straight lines across {load_axis} {spans}. That can be wrong by "
            "much more than their intervals. Add loads in between."
        )


def _readings(panel: Panel) -> Iterator[tuple[Curve, str, float]]:
    """Where frontiers are read for the featured gains: the curve, the column and its value."""
    if (featured := panel.featured) is None:
        return
    for gain in featured.gains:
        if not np.isnan(gain.throughput_gain):
            yield featured, "user_tok_s", gain.sla
        if not np.isnan(gain.speed_gain):
            yield featured, "output_tok_s_per_gpu", gain.baseline_tok_s_per_gpu
        if not (np.isnan(gain.throughput_gain) and np.isnan(gain.speed_gain)):
            yield panel.baseline, "user_tok_s", gain.sla
