"""Where a result rests on an assumption, or leaves what its inputs cover."""

from collections.abc import Iterator

import numpy as np

from dspark_sim.arrivals.log_file import LogFile
from dspark_sim.experiment.points.inputs import InputFile, Inputs
from dspark_sim.experiment.points.sweep import Point
from dspark_sim.experiment.running.jobs import JobResult
from dspark_sim.metrics.lifetime import LEAST_LIFETIMES, is_short
from dspark_sim.profiles.profile import Profile

_KIND_CAUTIONS = {
    "unknown": "does not say where it came from.",
    "synthetic": "is synthetic, not measured.",
    "fitted": "was fitted to benchmark results, not measured.",
    "composed": "was composed from kernel timings, not measured as a whole.",
}
_MOST_SPEED_UP = 2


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


def _about_file(inputs: Inputs, file: InputFile) -> Iterator[str]:
    content, subject = file.content, f"The {file.kind} '{file.name}'"
    if isinstance(content, LogFile):
        subject, arrivals = f"The file '{file.name}'", inputs.settings.workload.arrivals
        jittered = arrivals is None or arrivals.jitter_s > 0
        yield from (f"{subject} {doubt}" for doubt in content.doubts(jittered))
        if arrivals and content.has_hashes and content.log.hashes is None:
            yield f"{subject} has block hashes, which only `engine.prefix_cache: true` uses."
        return
    if content.provenance.kind in _KIND_CAUTIONS:
        yield f"{subject} {_KIND_CAUTIONS[content.provenance.kind]}"
    yield from (f"{subject}: {caveat}" for caveat in content.provenance.caveats)
    if isinstance(content, Profile):
        yield from (f"{subject} {doubt}" for doubt in content.doubts())
        return
    yield from content.warnings
    if not content.dense:
        yield f"{subject} holds rounds, so replay at other draft lengths is approximate."


def _about_settings(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    workload, cluster = inputs.settings.workload, inputs.settings.cluster
    if inputs.log_files() and {"input_tokens", "output_tokens"} & workload.model_fields_set:
        yield "`input_tokens` and `output_tokens` are not used: the file gives the lengths."
    if (speed_up := max(point.scenario.workload.speed_up for point in points)) > _MOST_SPEED_UP:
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
                f"{point.contender.label} (arrivals last {workload.span_s:,.3g} s, "
                f"and a request {np.mean(lives_s):,.3g} s)"
            )
    if short:
        yield (
            f"The traffic lasts under {LEAST_LIFETIMES} request lifetimes: {listed(short)}. The "
            "cluster starts empty and barely fills, so traffic that goes on may need far more "
            "GPUs. Take a longer window or schedule, or use a `rate` with the same lengths."
        )


def _about_policies(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    name_of = inputs.name_of
    uncharged: dict[tuple[str, str], list[str]] = {}
    for point in {(p.contender, id(p.scenario.profile)): p for p in points}.values():
        contender, profile = point.contender, point.scenario.profile
        policy, trace, planner = contender.policy, contender.trace, point.scenario.planner_profile
        models = (trace.provenance.model, profile.provenance.model)
        if policy.drafter and all(models) and models[0] != models[1]:
            yield (
                f"The trace '{name_of(trace)}' and the profile '{name_of(profile)}' come from "
                f"different models ({models[0]} and {models[1]})."
            )
        if policy.drafter and not profile.draft_curve(policy.drafter):
            uncharged.setdefault((name_of(profile), policy.drafter), []).append(contender.label)
        if planner is not profile and not planner.draft_curve(policy.drafter):
            yield f"The planner profile '{name_of(planner)}' has no draft cost; 0 is assumed."
        if policy.is_bound:
            yield f"{contender.label} sees outcomes. It is a bound, which no engine can run."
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
                if curve := profile.draft_curve(drafter):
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
