"""Finding the costs with which the simulator reproduces a set of benchmark runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from dspark_sim.metrics.summary import Metrics
from dspark_sim.profiles.profile import DraftKind, Profile
from dspark_sim.studies.fit.runs import Run, simulate, time_error
from dspark_sim.studies.fit.solver import Floats, Linearised, descend, linearise
from dspark_sim.studies.fit.terms import ROOT_TERM, Terms, terms_for

STAGES = 4
_TTFT_WEIGHT = 0.2  # a mean TTFT is several times noisier than a throughput or a TPOT
_MOST_SLOPES = 4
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
    terms, model = _merge_slopes(terms, model, min(_MOST_SLOPES, len(runs) // _RUNS_PER_SLOPE))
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
