"""Warnings of what the inputs and settings of any simulation take for granted."""

import re
from collections.abc import Iterator
from itertools import zip_longest

import numpy as np

from dspark_sim.experiment.inputs import InputFile, Inputs
from dspark_sim.experiment.jobs import JobResult
from dspark_sim.experiment.ranking import listed, major, minor, plain
from dspark_sim.experiment.sweep import Point
from dspark_sim.metrics.service import MIN_LIFETIMES, is_short
from dspark_sim.profiles.drafters import NGRAM
from dspark_sim.profiles.profile import Profile
from dspark_sim.workloads.lengths import mean_length
from dspark_sim.workloads.log_file import LogFile
from dspark_sim.workloads.sessions import SessionLog
from dspark_sim.workloads.traffic import Workload

_KIND_WARNINGS = {
    "synthetic": "is synthetic, not measured.",
    "fitted": "was fitted to benchmark results, not measured.",
    "composed": "was composed from kernel timings, not measured as a whole.",
    "estimated": "was estimated from a config and a data sheet, not measured.",
}
_WIDE_BAND = 0.2
_LONGEST_VALIDATED = 33_000  # mean tokens of a request, in the corpus
_LONG_CONTEXT = 16_000  # mean tokens of a prompt
_MAX_SPEED_UP = 2
_FAR_BEYOND = 2  # times a profile's last size
_FEW_SESSIONS = 30


def list_assumptions(
    inputs: Inputs, points: list[Point], outcomes: list[list[JobResult]]
) -> list[str]:
    """Their ranks are kept, so that the caller can add its own before it calls `ranked`."""
    texts = [major(text) for text in inputs.document.warnings()]
    texts += [*_about_spans(points, outcomes), *_about_policies(inputs, points)]
    texts += about_ranges(inputs, points, outcomes)
    texts += [*_about_settings(inputs, points), *_about_sessions(inputs, points)]
    texts += _about_caching(inputs, points)
    texts += [*_about_estimates(inputs, points), *_about_long_contexts(inputs, points)]
    # In turns, so that one file's many caveats do not bury another's first.
    files = sorted(inputs.files.values(), key=lambda file: not isinstance(file.content, LogFile))
    by_file = (_about_file(inputs, file) for file in files)
    return texts + [text for turn in zip_longest(*by_file) for text in turn if text]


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
            yield (major if most > _FAR_BEYOND * last else plain)(
                "Steps held up to {}. Their cost is extrapolated.",
                f"{most:,} {unit}, but the profile '{name}' ends at {last:,}",
            )
    for (name, first), tokens in fewest.items():
        if tokens < first:
            yield minor(
                "Steps held as few as {}. They are charged that size.",
                f"{tokens:,} tokens, but the profile '{name}' starts at {first:,}",
            )


def _about_file(inputs: Inputs, file: InputFile) -> Iterator[str]:
    content, subject = file.content, f"The {file.kind} '{file.name}'"
    if isinstance(content, LogFile):
        subject, arrivals = f"The file '{file.name}'", inputs.settings.workload.arrivals
        jittered = arrivals is None or arrivals.jitter_s > 0
        yield from (major(f"{subject} {warning}") for warning in content.warnings(jittered))
        if arrivals and content.has_hashes and content.log.hashes is None:
            yield f"{subject} has block hashes, which only `engine.prefix_cache: true` uses."
        return
    any_file, name = f"The {file.kind} {{}}", f"'{file.name}'"
    if not isinstance(content, Profile):
        yield from content.warnings
    if content.provenance.kind == "unknown":
        yield minor(f"{any_file} does not say where it came from.", name)
    if content.provenance.kind in _KIND_WARNINGS:
        text, rank = f"{any_file} {_KIND_WARNINGS[content.provenance.kind]}", plain
        if isinstance(content, Profile) and content.provenance.kind != "synthetic":
            text += f" Real steps may be {content.band}."
            rank = major if content.band.high > _WIDE_BAND else plain
        yield rank(text, name)
    elif isinstance(content, Profile) and content.error_band:
        yield plain(f"{any_file}: real steps may be {content.band}.", name)
    rank = major if content.provenance.kind == "estimated" else plain
    yield from (rank(f"{any_file}: {caveat}", name) for caveat in content.provenance.caveats)
    if isinstance(content, Profile):
        yield from (major(f"{any_file} {warning}", name) for warning in content.warnings())
    elif not content.dense:
        yield plain(
            f"{any_file} holds rounds, so replay at other draft lengths is approximate.", name
        )


def _about_estimates(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    for scenario in (point.scenario for point in points):
        profile, drafter = scenario.profile, scenario.policy.drafter
        if profile.provenance.kind != "estimated":
            continue
        name = f"'{inputs.name_of(profile)}'"
        if sum(map(mean_length, scenario.workload.overall_lengths())) > _LONGEST_VALIDATED:
            yield major(
                f"Requests average over {_LONGEST_VALIDATED:,} tokens, which is outside what the "
                "estimate {} was validated on.",
                name,
            )
        if drafter and drafter.method == "draft_model":
            yield major("The estimate {} takes the draft model to be like Qwen3-1.7B.", name)
        if scenario.preset and (scenario.preset == "sglang") != (profile.prefill == "first"):
            yield f"The profile {name} was estimated for another engine than {scenario.preset}."


def _about_long_contexts(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    for scenario in (point.scenario for point in points):
        profile, drafter = scenario.profile, scenario.policy.drafter
        curve = drafter.curve(profile) if drafter and drafter.has_model else None
        if not curve or curve.kv_read_ms_per_token or not profile.kv_read_ms_per_token:
            continue
        if mean_length(scenario.workload.overall_lengths()[0]) > _LONG_CONTEXT:
            yield major(
                "The profile {} lets only the target's cost grow with context, which is long here. "
                "That favours speculation. An estimated profile has the drafter's too.",
                f"'{inputs.name_of(profile)}'",
            )


def _about_settings(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    workload, cluster = inputs.settings.workload, inputs.settings.cluster
    if inputs.log_files() and {"input_tokens", "output_tokens"} & workload.model_fields_set:
        yield minor("`input_tokens` and `output_tokens` are not used: the file gives the lengths.")
    if (speed_up := max(point.scenario.workload.speed_up for point in points)) > _MAX_SPEED_UP:
        yield (
            f"The arrivals are replayed up to {speed_up:g} times faster, so their peaks are as "
            "many times shorter. Queues absorb short peaks better than long ones."
        )
    if any(cluster.prefill_replicas):
        if cluster.kv_transfer_ms is None and cluster.kv_transfer_ms_per_token is None:
            yield "The KV transfer is free, because `kv_transfer_ms_per_token` is not set."
        if "first" in inputs.settings.engine.prefill:
            yield minor("`prefill: first` has no effect where prompts have a pool of their own.")
    if any(p.scenario.prefix_cache and p.scenario.kv_tokens is None for p in points):
        yield "The prefix cache never evicts, because the KV pool is unlimited. Set `kv_tokens`."
    if max(cluster.dp_ranks + (cluster.prefill_dp_ranks or [])) > 1:
        yield minor(
            "With data-parallel ranks, the profile is taken to describe one rank: its GPUs, its KV "
            "pool, and its step time by its own tokens."
        )


def _about_sessions(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    scenarios = [point.scenario for point in points]
    if not inputs.settings.workload.sessions or not scenarios:
        return
    if not any(
        own.prefix_cache or own.prefix_hit_rate or own.prefill == "none" for own in scenarios
    ):
        yield major(
            "Every call computes its whole prompt again. Engines cache it by default: set "
            "`engine.prefix_cache: true`."
        )
    if not any("affine" in name for name in inputs.settings.cluster.router) and any(
        own.prefix_cache and own.gpus > own.profile.gpus for own in scenarios
    ):
        yield major(
            "The router sends a session's calls to any replica, so many miss their cache. To "
            "keep them together, set `cluster.router: session-affine`."
        )
    if any(_pauses_alike(own.workload) for own in scenarios):
        yield major(
            "Every pause is equally long, so calls that finish together come back together, "
            "which inflates TTFT. Give `think_s` a distribution, such as "
            "`{type: exponential, mean: 10}`."
        )
    log, uses = scenarios[0].workload.sessions, max(own.workload.requests for own in scenarios)
    if isinstance(log, SessionLog) and log.sessions < min(uses, _FEW_SESSIONS):
        yield major(
            f"The file's sessions, {log.sessions} in all, are replayed over and over, so no "
            "interval covers other sessions. Record more."
        )


def _about_caching(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    engine, scenarios = inputs.settings.engine, [point.scenario for point in points]
    tiered = [own for own in scenarios if own.host_kv_tokens]
    if engine.host_kv_ms_per_token is None and any(not own.host_kv_ms_per_token for own in tiered):
        yield major("Loading KV from the host is free. Set `engine.host_kv_ms_per_token`.")
    if any(
        own.host_kv_policy == "write_through" and own.host_kv_tokens <= (own.kv_tokens or 0)
        for own in tiered
    ):
        yield (
            "The host tier is no larger than the KV pool that it copies, so it adds little. Raise "
            "`host_kv_tokens`, or set `host_kv_policy: write_back`."
        )


def _pauses_alike(workload: Workload) -> bool:
    if workload.sessions is None or workload.concurrency == 1:
        return False
    calls = workload.sessions.sample
    pauses_ns = calls.pause_ns[calls.waits_for >= 0]
    return len(pauses_ns) > 1 and bool(0 < pauses_ns.min() == pauses_ns.max())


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
        yield major(
            f"The traffic lasts under {MIN_LIFETIMES} request lifetimes: {listed(short)}. The "
            "cluster starts empty and barely fills, so traffic that goes on may need far more "
            "GPUs. Take a longer window or schedule, or use a `rate` with the same lengths."
        )


def _about_lookup(point: Point, trace_name: str) -> Iterator[str]:
    """A lookup is free and seldom right, so it must not be mixed up with a model."""
    drafter, origin = point.variant.policy.drafter, point.variant.trace.provenance
    was_lookup, label = origin.details.get("drafter") == NGRAM.method, point.variant.label
    if drafter == NGRAM and origin.model and not was_lookup:
        yield major(
            f"The trace '{trace_name}' was not recorded with n-gram lookup, so its drafts come "
            "free for {}. Record one with `trace record --drafter ngram`.",
            label,
        )
    if drafter and drafter != NGRAM and was_lookup:
        yield major(
            f"The trace '{trace_name}' is of n-gram lookup, but a drafter's passes are charged "
            "for {}. Set `method: ngram`.",
            label,
        )
    if drafter == NGRAM and point.scenario.preset == "sglang":
        yield "SGLang's NGRAM verifies a tree from a shared trie. A chain of drafts is simulated."


def _about_policies(inputs: Inputs, points: list[Point]) -> Iterator[str]:
    name_of = inputs.name_of
    uncharged: dict[tuple[str, str], list[str]] = {}
    for point in {
        (p.variant, id(p.scenario.profile), id(p.scenario.trace)): p for p in points
    }.values():
        variant, profile = point.variant, point.scenario.profile
        policy, trace, planner = (
            variant.policy,
            point.scenario.trace,
            point.scenario.planner_profile,
        )
        models = (trace.provenance.model, profile.provenance.model)
        if policy.drafter and all(models) and models[0] != models[1]:
            pair = f"'{name_of(trace)}' and the profile '{name_of(profile)}'"
            if profile.provenance.kind == "estimated":  # a plan may have dozens
                pair = f"'{name_of(trace)}' and the estimate"
            shorter, longer = sorted(map(str, models), key=len)
            if re.fullmatch(rf"{re.escape(shorter)}-\d{{4,}}", longer):  # a date
                text = f"The trace {{}} may come from different releases ({shorter} and {longer})."
                yield minor(text, pair)
            else:
                text = f"The trace {{}} come from different models ({models[0]} and {models[1]})."
                yield major(text, pair)
        if policy.drafter and policy.drafter.is_uncharged(profile):
            labels = uncharged.setdefault((name_of(profile), policy.drafter.kind), [])
            labels += [variant.label] * (variant.label not in labels)
        if planner is not profile and (not policy.drafter or policy.drafter.is_uncharged(planner)):
            text = "The planner profile {} has no draft cost; 0 is assumed."
            yield plain(text, f"'{name_of(planner)}'")
        if policy.sees_outcomes:
            yield minor("{} sees outcomes, so no engine can run it. It is no bound.", variant.label)
        yield from _about_lookup(point, name_of(trace))
        if policy.k > trace.gamma:
            yield (
                f"The trace '{name_of(trace)}' does not state its block size, and no row accepts "
                f"more than {trace.gamma} drafts. Later drafts count as rejected."
            )
        if policy.lag == 1 and trace.dense:
            yield minor(
                "At lag 1 the budget reads confidences that were recorded along text that is still "
                "ahead, which can overstate accepted length by about 1%."
            )
    for (name, drafter), labels in uncharged.items():
        yield major(
            f"The profile {{}} has no {drafter} draft cost, so drafting is not "
            f"charged for {listed(labels)}. That favours {'them' if labels[1:] else labels[0]}.",
            f"'{name}'",
        )
