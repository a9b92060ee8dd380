"""A whole profile for one deployment, with its provenance."""

import shlex
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.profiles.compose import reduction
from dspark_sim.profiles.compose.drafters import Drafter, price_drafters
from dspark_sim.profiles.compose.nvidia import MEMORY_FRACTION, Deployment, Timings, refusals
from dspark_sim.profiles.compose.reduction import FITTED, HELD_OUT, REQUESTS, significant
from dspark_sim.profiles.costs import interpolate
from dspark_sim.profiles.profile import DraftCurve, Profile
from dspark_sim.profiles.rising import Errors

_KERNELS_ONLY = (
    "The times are sums of kernels, not checked against a serving engine. Host time, sampling and "
    "graph padding are left out, and attention is charged as for one query per request."
)
_FUSED = (
    "NVIDIA times this model's attention together with its projections. Each draft is charged that "
    "op at a short context, which is an estimate."
)


def compose_profile(
    wanted: Deployment, gamma: int, context: int, block_layers: int | None = None
) -> tuple[Profile, dict[str, Errors]]:
    """The profile, and its errors against NVIDIA's times for steps that it was not fitted to."""
    with refusals(wanted):
        timings = Timings(wanted)
        kv_tokens = timings.kv_tokens(context)
        longest = min(timings.config["context"], kv_tokens // 2)
        if context > longest:
            raise InputError(
                f"--context: is {context:,}, but the model's limit and the KV pool allow "
                f"{longest:,} at most. Lower it, or raise --tp."
            )
        fitted, held_out = (
            reduction.time_grid(timings, grid, context, kv_tokens) for grid in (FITTED, HELD_OUT)
        )
        drafters = price_drafters(timings, gamma, block_layers)
        curves = {kind: _curve(drafter, context) for kind, drafter in drafters.by_kind.items()}
        fields = {"version": 1, "gpus": wanted.tp, "draft": curves, "kv_tokens": kv_tokens}
        profile = Profile.model_validate(fields | reduction.fit_terms(fitted))

        errors = reduction.reduction_errors(profile, held_out)
        lengths = reduction.contexts(timings, HELD_OUT, context)
        shapes = [(n, c) for n, c in product(HELD_OUT.requests, lengths) if n * c <= kv_tokens]
        shapes = shapes or [(1, context)]
        for kind, drafter in drafters.by_kind.items():
            errors[f"{kind} draft"] = _draft_errors(curves[kind], drafter, shapes)
        sources = timings.source_shares(64, context)

    shortest, *_, longest = reduction.contexts(timings, FITTED, context)
    caveats = [
        _KERNELS_ONLY,
        *([_FUSED] if timings.fused_attention else []),
        f"Reduced to cost terms over contexts of {shortest:,} to {longest:,} tokens, it misses "
        f"NVIDIA's times by {_missed(errors['verify'])} for verify steps, and by "
        f"{_missed(errors['prefill'])} for prefills.",
        f"{drafters.caveat} They are priced at {context:,} tokens of context; at others, a block "
        f"is off by {_missed(errors['block draft'])}.",
        f"The KV size assumes {MEMORY_FRACTION:.0%} of memory, no drafter in it, and requests of "
        f"{context:,} tokens.",
    ]
    details = {
        "command": _command(timings.deployment, gamma, context, block_layers),
        "precision": timings.precision(),
        "time_by_source": sources,
        "error_fitted": _as_data(reduction.reduction_errors(profile, fitted)),
        "error_held_out": _as_data(errors),
    }
    provenance = _origin(timings) | {"caveats": caveats, "details": details}
    fields = profile.model_dump(exclude_unset=True) | {"provenance": provenance}
    return Profile.model_validate(fields), errors


def _curve(drafter: Drafter, context: int) -> DraftCurve:
    """Its running maximum, since neighbouring kernel timings differ by noise."""
    ms = np.maximum.accumulate([drafter.pass_ms(requests, context) for requests in REQUESTS])
    (reading_ms,) = significant([drafter.ms_per_token])
    return DraftCurve(requests=REQUESTS, ms=significant(ms), ms_per_token=reading_ms)


def _draft_errors(curve: DraftCurve, drafter: Drafter, shapes: list[tuple[int, int]]) -> Errors:
    charged = interpolate(curve.requests, curve.ms, np.array(shapes)[:, 0])
    return Errors.between(charged, [drafter.pass_ms(*shape) for shape in shapes])


def _missed(errors: Errors) -> str:
    return f"a median {errors.median:.1%} (at most {errors.worst:.1%})"


def _as_data(errors: dict[str, Errors]) -> dict[str, Any]:
    return {kind: error._asdict() for kind, error in errors.items()}


def _origin(timings: Timings) -> dict[str, Any]:
    model, gpu, tp, ep, backend = timings.deployment
    return {
        "kind": "composed",
        "model": Path(model).resolve().name,
        "hardware": f"{tp}×{gpu.upper().replace('_', ' ')}, TP{tp}" + (f", EP{ep}" if ep else ""),
        "source": f"NVIDIA's kernel timings for {backend} {timings.backend_version}, in aisimulate "
        f"{version('aisimulate')} (Apache-2.0).",
    }


def _command(deployment: Deployment, gamma: int, context: int, block_layers: int | None) -> str:
    options = deployment._asdict() | {"gamma": gamma, "context": context}
    options["block-layers"] = block_layers
    flags = [f"--{flag} {shlex.quote(str(value))}" for flag, value in options.items() if value]
    return f"dspark-sim profile compose {' '.join(flags)}"
