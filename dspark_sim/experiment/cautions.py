"""Where a result rests on an assumption, or leaves what its inputs cover."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from dspark_sim.experiment.comparison import Curve, Panel, held_back
from dspark_sim.experiment.execute import Outcome
from dspark_sim.experiment.inputs import InputFile
from dspark_sim.experiment.sweep import Point, Sweep
from dspark_sim.profiles.profile import Profile

_KIND_CAUTIONS = {
    "unknown": "does not say where it came from.",
    "synthetic": "is synthetic, not measured.",
    "fitted": "was fitted to benchmark results, not measured.",
    "composed": "was composed from kernel timings, not measured as a whole.",
}
_WIDEST_LOAD_RATIO = 1.5


def list_warnings(
    sweep: Sweep, outcomes: list[list[Outcome]], summary: pd.DataFrame, panels: list[Panel]
) -> list[str]:
    warnings = [text for file in sweep.inputs.files.values() for text in _about_file(file)]
    warnings += _about_policies(sweep)
    warnings += _about_ranges(sweep, outcomes)
    warnings += _about_load(sweep, summary)
    warnings += _about_unread_gains(panels)
    warnings += _about_interpolation(panels, sweep.load_axis)
    if sweep.inputs.settings.repeats == 1:
        warnings.append("One repeat gives no intervals: differences may be noise.")
    return list(dict.fromkeys(warnings))


def _about_file(file: InputFile) -> Iterator[str]:
    content, subject = file.content, f"The {file.kind} '{file.name}'"
    if content.provenance.kind in _KIND_CAUTIONS:
        yield f"{subject} {_KIND_CAUTIONS[content.provenance.kind]}"
    yield from (f"{subject}: {caveat}" for caveat in content.provenance.caveats)
    if isinstance(content, Profile):
        yield from (f"{subject} {doubt}" for doubt in content.doubts())
        return
    yield from content.warnings
    if not content.dense:
        yield f"{subject} holds rounds, so replay at other draft lengths is approximate."


def _about_policies(sweep: Sweep) -> Iterator[str]:
    name_of, profile = sweep.inputs.name_of, sweep.points[0].scenario.profile
    uncharged: dict[str, list[str]] = {}
    for contender in dict.fromkeys(point.contender for point in sweep.points):
        policy, trace, planner = contender.policy, contender.trace, contender.planner_profile
        models = (trace.provenance.model, profile.provenance.model)
        if policy.drafter and all(models) and models[0] != models[1]:
            yield (
                f"The trace '{name_of(trace)}' and the profile '{name_of(profile)}' come from "
                f"different models ({models[0]} and {models[1]})."
            )
        if policy.drafter and not profile.draft_curve(policy.drafter):
            uncharged.setdefault(policy.drafter, []).append(contender.label)
        if planner is not profile and not planner.draft_curve(policy.drafter):
            yield f"The planner profile '{name_of(planner)}' has no block draft cost; 0 is assumed."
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
    for drafter, labels in uncharged.items():
        yield (
            f"The profile '{name_of(profile)}' has no {drafter} draft cost, so drafting is not "
            f"charged for {_listed(labels)}. That favours {'them' if labels[1:] else labels[0]}."
        )


def _about_ranges(sweep: Sweep, outcomes: list[list[Outcome]]) -> Iterator[str]:
    reached: dict[tuple[str, str, int], int] = {}
    for point, repeats in zip(sweep.points, outcomes, strict=True):
        scenario = point.scenario
        _, most_tokens, most_requests = np.max([o.step_sizes for o in repeats], axis=0)
        for profile in (scenario.profile, scenario.planner_profile):
            ranges = {"tokens": (profile.verify.tokens[-1], most_tokens)}
            if curve := profile.draft_curve(scenario.policy.drafter):
                ranges["requests"] = (curve.requests[-1], most_requests)
            for unit, (last, most) in ranges.items():
                key = (sweep.inputs.name_of(profile), unit, last)
                reached[key] = max(reached.get(key, 0), most)
    for (name, unit, last), most in reached.items():
        if most > last:
            yield (
                f"Steps held up to {most:,} {unit}, but the profile '{name}' ends at {last:,}. "
                "Their cost is extrapolated."
            )
    profile = sweep.points[0].scenario.profile
    fewest = min(outcome.step_sizes.fewest_tokens for repeats in outcomes for outcome in repeats)
    if fewest < profile.verify.tokens[0] and profile.graph_limit is None:
        yield (
            f"Steps held as few as {fewest:,} tokens, but the profile "
            f"'{sweep.inputs.name_of(profile)}' starts at {profile.verify.tokens[0]:,}. "
            "They are charged that size."
        )


def _about_load(sweep: Sweep, summary: pd.DataFrame) -> Iterator[str]:
    def where(selected: "pd.Series[bool]") -> str:
        return _listed([_place(sweep, sweep.points[row]) for row in np.flatnonzero(selected)])

    if (rejects := summary["rejected"] > 0).any():
        yield (
            f"Up to {summary['rejected'].max():g} requests per repeat were rejected, because "
            f"prompt and output together can never fit the KV pool: {where(rejects)}."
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
    few = summary["completed"] + summary["rejected"] < 2 * summary["concurrency"]
    if few.any():
        yield (
            "Fewer requests were measured than twice the concurrency, so the run is too short "
            f"to show that load: {where(few)}. Raise `workload.requests`."
        )


def _about_unread_gains(panels: list[Panel]) -> Iterator[str]:
    for panel in panels:
        if (featured := panel.featured) is None:
            continue
        unread = [f"{gain.sla:g}" for gain in featured.gains if np.isnan(gain.throughput_gain)]
        if unread:
            spans = " and ".join(_speed_span(curve) for curve in (panel.baseline, featured))
            yield (
                f"No throughput gain can be read at {_listed(unread)} tok/s/user: {spans}. "
                "Widen the loads, or change `sla`."
            )


def _speed_span(curve: Curve) -> str:
    speeds = curve.frontier_rows["user_tok_s"]
    span = f"spans {speeds.min():,.0f} to {speeds.max():,.0f}" if len(speeds) else "has no frontier"
    return f"{curve.contender.label} {span}"


def _about_interpolation(panels: list[Panel], load_axis: str) -> Iterator[str]:
    """The intervals do not show this error, and on a coarse sweep it is by far the larger."""
    gaps = set()
    for curve, column, at in (reading for panel in panels for reading in _readings(panel)):
        rows = curve.frontier_rows.sort_values(column)
        either_side = (rows[rows[column] <= at].tail(1), rows[rows[column] >= at].head(1))
        loads = pd.concat(either_side)[load_axis]
        low, high = loads.min(), loads.max()
        if high > _WIDEST_LOAD_RATIO * low and (load_axis == "rate" or high > low + 1):
            gaps.add((low, high))
    if gaps:
        spans = _listed([f"{low:g} to {high:g}" for low, high in sorted(gaps)])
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


def _place(sweep: Sweep, point: Point) -> str:
    return f"{point.contender.label} at {sweep.load_axis} {point.load[sweep.load_axis]:g}"


def _listed(items: list[str], most: int = 4) -> str:
    items = list(dict.fromkeys(items))
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")
