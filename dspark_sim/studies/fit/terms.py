"""The few cost terms that a set of runs is fitted with, and the profile that they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from pydantic import ValidationError

from dspark_sim.errors import InputError
from dspark_sim.profiles.profile import DraftKind, Profile
from dspark_sim.studies.fit.runs import Run
from dspark_sim.studies.fit.solver import Floats
from dspark_sim.workloads.lengths import mean_length

_KNOTS = (1, 8, 32, 64, 128, 256, 512, 1024, 2048, 4096)
_DISTINCT_RATIO = 1.5  # lengths closer than this cannot separate a cost that grows with them
_LEAST_STEP_MS = 1e-3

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


@dataclass(frozen=True)
class Terms:
    """Parameters are the named terms, then the verify curve's slopes, each over its scale."""

    drafter: DraftKind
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
        verify_ms = [max(ms["step"], _LEAST_STEP_MS)]
        for (low, high), slope in zip(pairwise(tokens), values[-len(self.knots) :], strict=True):
            verify_ms.append(verify_ms[-1] + slope * (high - low))
        fields: dict[str, Any] = {
            "version": 1,
            "verify": {"tokens": tokens, "ms": list(map(_rounded, verify_ms))},
            "host_ms_per_request": _rounded(ms["request"]),
            "kv_read_ms_per_token": _rounded(ms["kv_read"]),
            "prefill_attention_ms_per_pair": _rounded(ms["attention"]),
            "frontend_ms": _rounded(ms["frontend"]),
            "pipeline_steps": self.plain_pipeline_steps,
        }
        if ms[ROOT_TERM]:
            fields["by_requests"] = root_curve(ms[ROOT_TERM], self.most_requests)
        if "draft_pass" in self.named_scales_ms:
            requests = [1, max(2, self.most_requests)]
            curve: dict[str, Any] = {
                "requests": requests,
                "ms": [_rounded(ms["draft_pass"] + ms["draft_request"] * n) for n in requests],
                "ms_per_token": _rounded(ms["draft_token"]),
            }
            if self.draft_pipeline_steps != self.plain_pipeline_steps:
                curve["pipeline_steps"] = self.draft_pipeline_steps
            fields["draft"] = {self.drafter: curve}
        try:
            return Profile.model_validate({key: value for key, value in fields.items() if value})
        except ValidationError:
            cause = "would take steps of over an hour. Check their units, and the engine's limits."
            raise InputError(f"{self.origin} and the other runs {cause}") from None


def root_curve(ms: float, most_requests: int) -> dict[str, Any]:
    """A mixture of experts shows this shape: each request wakes fewer new experts than the last."""
    requests = [2**power for power in range((most_requests - 1).bit_length() + 1)]
    return {"requests": requests, "ms": [_rounded(ms * (count**0.5 - 1)) for count in requests]}


def prompt_tokens(run: Run) -> float:
    return mean_length(run.workload.input_tokens)


def context_tokens(run: Run) -> float:
    return prompt_tokens(run) + mean_length(run.workload.output_tokens) / 2


def vary(lengths: Sequence[float]) -> bool:
    return max(lengths) >= _DISTINCT_RATIO * min(lengths)


def terms_for(runs: Sequence[Run], drafter: DraftKind) -> Terms:
    """A term's scale is the value at which it alone would explain some run's step."""

    def scale_ms(uses_per_step: Sequence[float]) -> float:
        return min(run.step_ms / n for run, n in zip(runs, uses_per_step, strict=True) if n)

    requests = np.array([run.in_flight for run in runs])
    drafts = np.array([run.policy.k for run in runs])
    passes = drafts if drafter == "autoregressive" else np.minimum(drafts, 1)
    prompts = np.array([prompt_tokens(run) for run in runs])
    outputs = np.array([mean_length(run.workload.output_tokens) for run in runs])
    prefills = requests * [1 + sum(run.survival) for run in runs] / outputs  # per step
    tokens = requests * (1 + drafts) + prefills * prompts
    contexts = [context_tokens(run) for run in runs]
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


def _rounded(ms: float) -> float:
    return float(f"{ms:.5g}")
