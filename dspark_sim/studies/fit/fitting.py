"""The cost terms with which the simulator reproduces benchmark runs, and the fit's errors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from dspark_sim.errors import InputError
from dspark_sim.metrics.summary import Metrics
from dspark_sim.profiles.drafters import Drafter
from dspark_sim.profiles.profile import ErrorBand, Profile
from dspark_sim.provenance import Provenance
from dspark_sim.studies.fit.runs import METRIC_NAMES, Run, simulate, time_error
from dspark_sim.studies.fit.solver import Floats, Linearised, descend, linearise

_KNOTS = (1, 8, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_DISTINCT_RATIO = 1.5  # lengths closer than this cannot separate a cost that grows with them
_MIN_STEP_MS = 1e-3

ROOT_TERM = "request_root"  # it is kept only where it earns its place
DESCRIPTIONS = {
    "step": "a step of one token",
    "request": "each request in a step",
    ROOT_TERM: "the square root of the requests in a step",
    "kv_read": "each token of context",
    "attention": "each attended pair in a prefill",
    "draft_pass": "a pass of the drafter",
    "draft_request": "each request in a pass of the drafter",
    "draft_token": "the drafter's reading of each token",
    "frontend": "the front end, for each request",
}
STAGES = 4
_TTFT_WEIGHT = 0.2  # a mean TTFT is several times noisier than a throughput or a TPOT
_MAX_SLOPES = 4
_RUNS_PER_SLOPE = 2
_ROOT_LOSS_SHARE = 0.5  # the root term must cut the loss to this
_SPLIT_LOSS_SHARE = 0.8  # and a drafter's own pipeline steps, to this
_PIPELINE_STEPS = (0, 1, 2)
_TOLERANCE = 0.02  # predictions closer than this count as equally good
_LOOSE_SHARE = 0.15  # of some run's time: a term that can move by more is undetermined
_POOR_MEDIAN, _POOR_WORST = 0.05, 0.2
_MIN_BAND, _MAX_BAND = 0.04, 4  # in logarithms. The least is about what repeats of a run differ by.


@dataclass(frozen=True)
class Terms:
    """Parameters are the named terms, then the verify curve's slopes, each over its scale."""

    drafter: Drafter
    named_scales_ms: dict[str, float]
    knots: tuple[int, ...]  # where each slope starts
    slope_scale_ms: float
    most_tokens: int
    most_requests: int
    plain_pipeline_steps: int = 0
    draft_pipeline_steps: int = 0
    origin: str = ""  # the place of the slowest run

    @property
    def scales_ms(self) -> Floats:
        return np.array([*self.named_scales_ms.values(), *[self.slope_scale_ms] * len(self.knots)])

    @property
    def descriptions(self) -> list[str]:
        ends = [*(f"to {knot:,}" for knot in self.knots[1:]), "on"]
        slopes = [f"each token from {k:,} {end}" for k, end in zip(self.knots, ends, strict=True)]
        return [DESCRIPTIONS[name] for name in self.named_scales_ms] + slopes

    def without_knot(self, index: int) -> "Terms":
        return replace(self, knots=self.knots[:index] + self.knots[index + 1 :])

    def without_term(self, name: str) -> "Terms":
        kept = {key: scale for key, scale in self.named_scales_ms.items() if key != name}
        return replace(self, named_scales_ms=kept)

    def profile(self, point: Floats) -> Profile:
        values = (point * self.scales_ms).tolist()
        ms = dict.fromkeys(DESCRIPTIONS, 0.0) | dict(
            zip(self.named_scales_ms, values, strict=False)
        )
        tokens = [*self.knots, max(self.most_tokens, self.knots[-1] + 1)]
        verify_ms = [max(ms["step"], _MIN_STEP_MS)]
        for (low, high), slope in zip(pairwise(tokens), values[-len(self.knots) :], strict=True):
            verify_ms.append(verify_ms[-1] + slope * (high - low))
        fields: dict[str, Any] = {
            "version": 1,
            "verify": {"tokens": tokens, "ms": list(map(rounded, verify_ms))},
            "host_ms_per_request": rounded(ms["request"]),
            "kv_read_ms_per_token": rounded(ms["kv_read"]),
            "prefill_attention_ms_per_pair": rounded(ms["attention"]),
            "frontend_ms": rounded(ms["frontend"]),
        }
        if ms[ROOT_TERM]:
            fields["by_requests"] = root_curve(ms[ROOT_TERM], self.most_requests)
        if "draft_pass" in self.named_scales_ms:
            requests = [1, max(2, self.most_requests)]
            curve: dict[str, Any] = {
                "requests": requests,
                "ms": [rounded(ms["draft_pass"] + ms["draft_request"] * n) for n in requests],
                "ms_per_token": rounded(ms["draft_token"]),
            }
            if self.draft_pipeline_steps != self.plain_pipeline_steps:
                curve["pipeline_steps"] = self.draft_pipeline_steps
            fields["draft"] = {self.drafter.kind: curve}
        try:
            stated = {key: value for key, value in fields.items() if value}
            return Profile.model_validate(stated | {"pipeline_steps": self.plain_pipeline_steps})
        except ValidationError:
            cause = "would take steps of over an hour. Check their units, and the engine's limits."
            raise InputError(f"{self.origin} and the other runs {cause}") from None


class Term(NamedTuple):
    """A cost in ms, or a factor on a starting profile's."""

    description: str
    value: float
    low: float  # the range within which other terms can make up for it
    high: float
    is_determined: bool


@dataclass(frozen=True)
class Fit:
    profile: Profile
    terms: list[Term]
    predicted: list[Metrics]  # by run
    left_out: list[Metrics]  # by run: from a fit to the others, or this one if it misses by more
    caveats: list[str]
    at_start: list[Metrics] | None = None  # by run at a fixed length: what a starting profile gave


def fit_profile(
    runs: Sequence[Run], drafter: Drafter, on_stage: Callable[[int], None] = lambda _: None
) -> Fit:
    terms = terms_for(runs, drafter)
    guess = [0.7 if name == "step" else 0.1 for name in terms.named_scales_ms]
    model = linearise(partial(_errors_at, runs, terms), np.array(guess + [0.3] * len(terms.knots)))
    model = descend(partial(_errors_at, runs, terms), model, trials=1)
    on_stage(1)
    terms, model = _choose_pipelines(runs, terms, model)
    on_stage(2)
    terms, model = _merge_slopes(terms, model, min(_MAX_SLOPES, len(runs) // _RUNS_PER_SLOPE))
    terms, model = _drop_idle_root(terms, model)
    errors_at = partial(_errors_at, runs, terms)
    model = linearise(errors_at, model.point)
    on_stage(3)
    model = descend(errors_at, model, trials=3)

    predicted = [simulate(run, terms.profile(model.point)) for run in runs]
    seen = {
        key: int(max(own[key] for own in predicted)) for key in ("most_tokens", "most_requests")
    }
    terms = replace(terms, most_tokens=seen["most_tokens"], most_requests=seen["most_requests"])
    on_stage(STAGES)
    left_out = no_closer_than(runs, left_out_of(runs, model), predicted)
    known: dict[str, Any] = {"error_band": _band(runs, left_out)}
    if sizes := [run.engine.kv_tokens for run in runs if run.engine.kv_tokens]:
        known["kv_tokens"] = min(sizes)
    profile, found = terms.profile(model.point).model_copy(update=known), _described(terms, model)
    return Fit(profile, found, predicted, left_out, _limits(runs, found))


def finished_profile(
    runs: Sequence[Run], fit: Fit, provenance: Provenance, gpus: int | None
) -> Profile:
    """`provenance` says where the runs came from; the fit's errors and limits are added to it."""
    details: dict[str, Any] = provenance.details | {
        "runs": len(runs),
        "median_and_largest_error": typical_errors(runs, fit.predicted),
        "median_and_largest_error_left_out": typical_errors(runs, fit.left_out),
    }
    is_poor, sentence = verdict(runs, fit)
    caveats = [sentence] * is_poor + [*provenance.caveats, *fit.caveats]
    fields: dict[str, Any] = {"version": 1} | ({"gpus": gpus} if gpus else {})
    fields |= fit.profile.model_dump(exclude_unset=True)
    fields["provenance"] = provenance.model_copy(update={"caveats": caveats, "details": details})
    return Profile.model_validate(fields)


def root_curve(ms: float, most_requests: int) -> dict[str, Any]:
    """A mixture of experts shows this shape: each request wakes fewer new experts than the last."""
    requests = [2**power for power in range((most_requests - 1).bit_length() + 1)]
    return {"requests": requests, "ms": [rounded(ms * (count**0.5 - 1)) for count in requests]}


def vary(lengths: Sequence[float]) -> bool:
    return max(lengths) >= _DISTINCT_RATIO * min(lengths)


def terms_for(runs: Sequence[Run], drafter: Drafter) -> Terms:
    """A term's scale is the value at which it alone would explain some run's step."""

    def scale_ms(uses_per_step: Sequence[float]) -> float:
        return min(run.step_ms / n for run, n in zip(runs, uses_per_step, strict=True) if n)

    requests = np.array([run.in_flight for run in runs])
    drafts = np.array([run.policy.k for run in runs])
    passes = np.array([drafter.passes(run.policy.k) for run in runs])
    prompts = np.array([run.prompt_tokens for run in runs])
    outputs = np.array([run.output_tokens for run in runs])
    prefills = requests * [1 + sum(run.survival) for run in runs] / outputs  # per step
    tokens = requests * (1 + drafts) + prefills * prompts
    contexts = [run.context_tokens for run in runs]
    uses = {"step": np.ones(len(runs)), "kv_read": requests * contexts}
    if vary(contexts):
        uses["request"] = requests
    if vary(prompts.tolist()):
        uses["attention"] = prefills * prompts**2 / 2
    if drafts.any():
        uses |= {"draft_pass": passes, "draft_request": passes * requests}
    if drafts.any() and not drafts.all():
        uses["draft_token"] = tokens * (drafts > 0)
    if len(set(drafts)) > 1:
        uses[ROOT_TERM] = np.sqrt(requests)
    if any("mean_ttft_ms" in run.measured for run in runs):
        uses["frontend"] = np.ones(len(runs))

    most_tokens = max(run.engine.max_num_batched_tokens for run in runs)
    usual_tokens = min(most_tokens, max(tokens.max(), prompts.max()))
    return Terms(
        drafter,
        {name: scale_ms(own.tolist()) for name, own in uses.items()},
        tuple(knot for knot in _KNOTS if knot == 1 or knot < usual_tokens / _DISTINCT_RATIO),
        scale_ms(tokens.tolist()),
        most_tokens,
        max(run.engine.max_num_seqs for run in runs),
        origin=max(runs, key=lambda run: run.step_ms).place,
    )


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


def no_closer_than(
    runs: Sequence[Run], left_out: Sequence[Metrics], fitted: Sequence[Metrics]
) -> list[Metrics]:
    """A linear model can promise for a run what the simulator does not give, even fitted to it."""
    return [
        {
            metric: max(without[metric], own[metric], key=partial(_distance, value))
            for metric, value in run.measured.items()
        }
        for run, without, own in zip(runs, left_out, fitted, strict=True)
    ]


def verdict(runs: Sequence[Run], fit: Fit) -> tuple[bool, str]:
    """Whether the fit is poor, and a sentence on its errors in throughput and TPOT."""

    def judged(predicted: Sequence[Metrics]) -> tuple[bool, str]:
        errors = typical_errors(runs[: len(predicted)], predicted)
        errors.pop("TTFT", None)
        name = max(errors, key=lambda name: errors[name][0] + errors[name][1] / 4)
        median, worst = errors[name]
        is_poor = any(m > _POOR_MEDIAN or w > _POOR_WORST for m, w in errors.values())
        size = f"a median {median:.1%}, and at worst " * (len(predicted) > 1) + f"{worst:.1%}"
        return is_poor, f"{name} is off by {size}"

    (misses_own, own), (misses_others, others) = judged(fit.predicted), judged(fit.left_out)
    if misses_own:
        return True, (
            f"The fit is poor: even on its own runs, {own}. Check the engine's limits, its KV "
            "size and the lengths before you rely on it."
        )
    if fit.at_start:
        return False, (
            f"With the starting profile, {judged(fit.at_start)[1]}. Corrected, {own}. At other "
            f"loads, expect steps from {fit.profile.band}."
        )
    if misses_others:
        return True, (
            f"The fit predicts poorly: on a run that is left out, {others}. Check the engine's "
            "settings, or add runs between these."
        )
    return False, f"The fit is good: on a run that is left out, {others}."


def _band(runs: Sequence[Run], left_out: Sequence[Metrics]) -> ErrorBand:
    """It holds nine in ten of the errors in throughput and TPOT on runs that were left out."""
    sizes = [
        abs(np.log(own[metric] / value))
        for run, own in zip(runs, left_out, strict=True)
        for metric, value in run.measured.items()
        if METRIC_NAMES[metric] != "TTFT"
    ]
    size = float(np.clip(np.percentile(sizes, 90), _MIN_BAND, _MAX_BAND))
    return ErrorBand(low=round(math.expm1(-size), 3), high=round(math.expm1(size), 3))


def _limits(runs: Sequence[Run], terms: Sequence[Term]) -> list[str]:
    found = []
    if loose := [term.description for term in terms if not term.is_determined]:
        found.append(f"The runs do not separate these costs from others: {'; '.join(loose)}.")
    drafts = sorted({run.policy.k for run in runs})
    if drafts == [0]:
        found.append(
            "No run speculates, so the drafter's cost is unknown. With --start, it is estimated."
        )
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
    contexts = [run.context_tokens for run in runs]
    if not vary(contexts):
        found.append(
            f"Every run had about {np.mean(contexts):,.0f} tokens of context. All cost per request "
            "is put down to reading KV, and none to prefill attention. Other lengths are a guess."
        )
    if any(run.engine.kv_tokens is None for run in runs):
        found.append(
            "The KV size is unknown, and taken as unlimited. If it ran out, costs are off."
        )
    if len(sizes := {run.engine.kv_tokens for run in runs} - {None}) > 1:
        found.append(
            f"The runs' KV sizes differ, up to {max(size or 0 for size in sizes):,} tokens. The "
            "profile holds the least; set `engine.kv_tokens` for the others."
        )
    if not any("mean_ttft_ms" in run.measured for run in runs):
        found.append("No run has a TTFT, so delays before the first token are left out.")
    return found


def _distance(a: float, b: float) -> float:
    return abs(a - b)


def rounded(ms: float) -> float:
    return float(f"{ms:.5g}")


def _errors_at(runs: Sequence[Run], terms: Terms, point: Floats) -> Floats:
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

    errors = {n: _errors_at(runs, with_steps(n, n), model.point) for n in _PIPELINE_STEPS}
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


def left_out_of(runs: Sequence[Run], model: Linearised) -> list[Metrics]:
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
