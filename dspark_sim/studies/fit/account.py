"""What a fit may claim: its errors, and what the runs leave undetermined."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dspark_sim.metrics.summary import Metrics
from dspark_sim.profiles.profile import Profile
from dspark_sim.provenance import Provenance
from dspark_sim.studies.fit.fitting import Fit
from dspark_sim.studies.fit.runs import Run
from dspark_sim.studies.fit.terms import context_tokens, vary

METRIC_NAMES = {
    "output_tok_s": "throughput",
    "mean_tpot_ms": "TPOT",
    "p50_tpot_ms": "TPOT",
    "mean_ttft_ms": "TTFT",
}
_POOR_ERROR = 0.1


def errors_by_metric(runs: Sequence[Run], predicted: Sequence[Metrics]) -> list[dict[str, float]]:
    """Per run: predicted over measured, less one."""
    return [
        {METRIC_NAMES[metric]: own[metric] / value - 1 for metric, value in run.measured.items()}
        for run, own in zip(runs, predicted, strict=True)
    ]


def typical_errors(runs: Sequence[Run], predicted: Sequence[Metrics]) -> dict[str, list[float]]:
    """The median and the largest absolute error in each metric."""
    errors = errors_by_metric(runs, predicted)
    names = dict.fromkeys(name for own in errors for name in own)
    sizes = {name: [abs(own[name]) for own in errors if name in own] for name in names}
    return {
        name: [round(float(f(own)), 4) for f in (np.median, max)] for name, own in sizes.items()
    }


def limits(runs: Sequence[Run], fit: Fit) -> list[str]:
    found = []
    median, worst = typical_errors(runs, fit.left_out)["throughput"]
    if median > _POOR_ERROR / 2 or worst > 2 * _POOR_ERROR:
        found.append(
            f"It predicts a run that is left out poorly: throughput is off by a median {median:.0%}"
            f", and at worst {worst:.0%}. Check the engine's settings, or add runs between these."
        )
    if loose := [term.description for term in fit.terms if not term.is_determined]:
        found.append(f"The runs do not separate these costs from others: {'; '.join(loose)}.")
    drafts = sorted({run.policy.k for run in runs})
    if drafts == [0]:
        found.append("No run speculates, so the drafter's cost is unknown.")
    elif drafts[0]:
        found.append(
            "Every run speculates, so the drafter's cost cannot be told from the target's. Results "
            "without speculation, or with fewer passes, may be off by half. Add runs without it."
        )
    if len([k for k in drafts if k]) == 1:
        found.append(
            f"Speculation ran at {drafts[-1]} drafts alone. Other lengths assume that it has no "
            "fixed cost beyond the drafter's passes."
        )
    contexts = [context_tokens(run) for run in runs]
    if not vary(contexts):
        found.append(
            f"Every run had about {np.mean(contexts):,.0f} tokens of context. All cost per request "
            "is put down to reading KV, and none to prefill attention. Other lengths are a guess."
        )
    if any(run.engine.kv_tokens is None for run in runs):
        found.append("The KV size is unknown, and taken as unlimited. If it bound, costs are off.")
    if len(sizes := {run.engine.kv_tokens for run in runs} - {None}) > 1:
        found.append(
            f"The runs' KV sizes differ, up to {max(size or 0 for size in sizes):,} tokens. The "
            "profile holds the least; set `engine.kv_tokens` for the others."
        )
    if not any("mean_ttft_ms" in run.measured for run in runs):
        found.append("No run has a TTFT, so delays before the first token are left out.")
    return found


def finished_profile(
    runs: Sequence[Run], fit: Fit, provenance: Provenance, gpus: int | None
) -> Profile:
    """`provenance` says where the runs came from; the fit's own account is added to it."""
    details: dict[str, Any] = {
        "runs": len(runs),
        "median_and_largest_error": typical_errors(runs, fit.predicted),
        "median_and_largest_error_left_out": typical_errors(runs, fit.left_out),
    }
    caveats = [*provenance.caveats, *limits(runs, fit)]
    fields: dict[str, Any] = {"version": 1} | ({"gpus": gpus} if gpus else {})
    fields |= fit.profile.model_dump(exclude_unset=True)
    if sizes := [run.engine.kv_tokens for run in runs if run.engine.kv_tokens]:
        fields["kv_tokens"] = min(sizes)
    fields["provenance"] = provenance.model_copy(update={"caveats": caveats, "details": details})
    return Profile.model_validate(fields)
