"""Finding the costs with which the simulator reproduces benchmark runs, and the fit's errors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from dspark_sim.metrics.summary import Metrics
from dspark_sim.profiles.profile import DraftKind, Profile
from dspark_sim.provenance import Provenance
from dspark_sim.studies.fit.runs import Run, simulate, time_error
from dspark_sim.studies.fit.solver import Floats, Linearised, descend, linearise
from dspark_sim.studies.fit.terms import ROOT_TERM, Terms, context_tokens, terms_for, vary

STAGES = 4
_TTFT_WEIGHT = 0.2  # a mean TTFT is several times noisier than a throughput or a TPOT
_MAX_SLOPES = 4
_RUNS_PER_SLOPE = 2
_ROOT_LOSS_SHARE = 0.5  # the root term must cut the loss to this
_SPLIT_LOSS_SHARE = 0.8  # and a drafter's own pipeline steps, to this
_PIPELINE_STEPS = (0, 1, 2)
_TOLERANCE = 0.02  # predictions closer than this count as equally good
_LOOSE_SHARE = 0.15  # of some run's time: a term that can move by more is undetermined


class Term(NamedTuple):
    description: str
    ms: float
    least_ms: float  # the range within which other terms can make up for it
    most_ms: float
    is_determined: bool


@dataclass(frozen=True)
class Fit:
    profile: Profile
    terms: list[Term]
    predicted: list[Metrics]  # by run
    left_out: list[Metrics]  # by run: what a fit to the other runs predicts


def weight_of(metric: str) -> float:
    return _TTFT_WEIGHT if "ttft" in metric else 1.0


def weighted_errors(runs: Sequence[Run], predicted: Sequence[Metrics]) -> Floats:
    return np.array(
        [
            weight_of(metric) * time_error(metric, own[metric], value)
            for run, own in zip(runs, predicted, strict=True)
            for metric, value in run.measured.items()
        ]
    )


def fit_profile(
    runs: Sequence[Run], drafter: DraftKind, on_stage: Callable[[int], None] = lambda _: None
) -> Fit:
    terms = terms_for(runs, drafter)
    guess = [0.7 if name == "step" else 0.1 for name in terms.named_scales_ms]
    model = linearise(partial(_errors, runs, terms), np.array(guess + [0.3] * len(terms.knots)))
    model = descend(partial(_errors, runs, terms), model, trials=1)
    on_stage(1)
    terms, model = _choose_pipelines(runs, terms, model)
    on_stage(2)
    terms, model = _merge_slopes(terms, model, min(_MAX_SLOPES, len(runs) // _RUNS_PER_SLOPE))
    terms, model = _drop_idle_root(terms, model)
    errors_at = partial(_errors, runs, terms)
    model = linearise(errors_at, model.point)
    on_stage(3)
    model = descend(errors_at, model, trials=3)

    predicted = [simulate(run, terms.profile(model.point)) for run in runs]
    seen = {
        key: int(max(own[key] for own in predicted)) for key in ("most_tokens", "most_requests")
    }
    terms = replace(terms, most_tokens=seen["most_tokens"], most_requests=seen["most_requests"])
    on_stage(STAGES)
    return Fit(
        terms.profile(model.point), _described(terms, model), predicted, _left_out(runs, model)
    )


def _errors(runs: Sequence[Run], terms: Terms, point: Floats) -> Floats:
    profile = terms.profile(point)
    return weighted_errors(runs, [simulate(run, profile) for run in runs])


def _choose_pipelines(
    runs: Sequence[Run], terms: Terms, model: Linearised
) -> tuple[Terms, Linearised]:
    """Whole steps of delay, with and without the drafter. Only TTFT shows them."""
    if "frontend" not in terms.named_scales_ms:
        return terms, model

    def with_steps(plain: int, draft: int) -> Terms:
        return replace(terms, plain_pipeline_steps=plain, draft_pipeline_steps=draft)

    errors = {n: _errors(runs, with_steps(n, n), model.point) for n in _PIPELINE_STEPS}
    drafts = np.array([bool(run.policy.k) for run in runs for _ in run.measured])
    models = {
        (plain, draft): replace(
            model, errors=np.where(drafts, errors[draft], errors[plain])
        ).solved()
        for plain, draft in product(_PIPELINE_STEPS, repeat=2)
        if plain == draft or (drafts.any() and not drafts.all())
    }
    best = min(models, key=lambda n: models[n].loss / (1 if n[0] == n[1] else _SPLIT_LOSS_SHARE))
    return with_steps(*best), models[best]


def _merge_slopes(terms: Terms, model: Linearised, most: int) -> tuple[Terms, Linearised]:
    """Drop the knots that matter least. Two slopes that merge become one parameter."""

    def merged(knot: int) -> Linearised:
        column = len(terms.named_scales_ms) + knot
        return model.without(column, tied_to=column - 1).solved()

    while len(terms.knots) > max(1, most):
        knot = min(range(1, len(terms.knots)), key=lambda index: merged(index).loss)
        model, terms = merged(knot), terms.without_knot(knot)
    return terms, model


def _drop_idle_root(terms: Terms, model: Linearised) -> tuple[Terms, Linearised]:
    if ROOT_TERM not in terms.named_scales_ms:
        return terms, model
    without = model.without(list(terms.named_scales_ms).index(ROOT_TERM)).solved()
    if model.loss < _ROOT_LOSS_SHARE * without.loss:
        return terms, model
    return terms.without_term(ROOT_TERM), without


def _described(terms: Terms, model: Linearised) -> list[Term]:
    ranges = model.allowed_ranges(_TOLERANCE)
    effect = np.abs(model.jacobian).max(axis=0)
    return [
        Term(
            description,
            value * scale,
            low * scale,
            high * scale,
            high - low < _LOOSE_SHARE / max(own, 1e-9),
        )
        for description, value, scale, (low, high), own in zip(
            terms.descriptions, model.point, terms.scales_ms, ranges, effect, strict=True
        )
    ]


def _left_out(runs: Sequence[Run], model: Linearised) -> list[Metrics]:
    """From the linear model, with the knots and pipeline steps that all the runs chose."""
    run_of_row = np.repeat(np.arange(len(runs)), [len(run.measured) for run in runs])
    predictions = []
    for index, run in enumerate(runs):
        errors = model.solved(run_of_row != index).errors[run_of_row == index]
        own = {}
        for (metric, value), error in zip(run.measured.items(), errors, strict=True):
            ratio = max(1e-3, 1 + error / weight_of(metric))
            own[metric] = value / ratio if metric == "output_tok_s" else value * ratio
        predictions.append(own)
    return predictions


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
