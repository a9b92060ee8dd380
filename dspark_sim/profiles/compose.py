"""Composing a profile from NVIDIA's kernel timings.

The target is priced on a grid of steps and reduced to the profile's terms. The drafters are priced
by requests. Both are then checked on steps that they were not fitted to.
"""

import shlex
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.profiles.costs import Batch, costs_of, interpolate, step_cost
from dspark_sim.profiles.monotone import Axis, Errors, fit_monotone
from dspark_sim.profiles.nvidia import (
    MEMORY_FRACTION,
    Deployment,
    Timings,
    as_input_errors,
    decode_ops,
    prefill_ops,
)
from dspark_sim.profiles.profile import DraftCurve, DraftKind, Profile

_DENSE_LAYERS, _EXPERT_LAYERS = 5, 3  # of the released DSpark drafters for Qwen3, and for V4
_EAGLE_VOCABULARY = 32_000
_PROMPT_TOKENS = 2048

SIZES = sorted({*(2**power for power in range(15)), *(3 * 2**power for power in range(3, 13))})
REQUESTS = [size for size in SIZES if size <= 512]

_KERNELS_ONLY = (
    "The times are sums of kernels, not checked against a serving engine. Host time, sampling and "
    "graph padding are left out, and attention is charged as for one query per request."
)
_FUSED = (
    "NVIDIA times this model's attention together with its projections. Each draft is charged that "
    "op at a short context, which is an estimate."
)


class Grid(NamedTuple):
    requests: Sequence[int]
    widths: Sequence[int]  # tokens verified for each request
    chunks: Sequence[int]
    context_factors: Sequence[float]  # times the typical context


FITTED = Grid(REQUESTS, (1, 2, 4, 8), [size for size in SIZES if size >= 64], (0.25, 1, 4, 8))
HELD_OUT = Grid((3, 7, 13, 40, 110, 220, 450), (1, 3, 6), (100, 700, 2500, 7000), (0.5, 2, 6))


class DraftCost(NamedTuple):
    pass_ms: Callable[[int, int], float]  # by requests, and the context of each
    ms_per_token: float


class DraftCosts(NamedTuple):
    by_kind: dict[DraftKind, DraftCost]
    caveat: str


def price_drafters(timings: Timings, gamma: int, block_layers: int | None) -> DraftCosts:
    layers = block_layers or (_EXPERT_LAYERS if timings.config["num_experts"] else _DENSE_LAYERS)
    if timings.model.model_family == "LLAMA" and timings.deployment.backend != "trtllm":
        return DraftCosts(
            {"block": _dspark(timings, gamma, layers), "autoregressive": _eagle(timings)},
            f"The drafters are assumed: DSpark with {layers} layers and {gamma} drafts, and "
            f"EAGLE-3 with one layer and a vocabulary of {_EAGLE_VOCABULARY:,}.",
        )
    return DraftCosts(
        {"block": _scaled(timings, layers, gamma), "autoregressive": _scaled(timings, 1, 1)},
        "NVIDIA does not price drafters for this deployment. Their costs are estimates, and "
        f"probably low: the output head and {layers} of the target's layers on {gamma} tokens for "
        "a block, and the head and one layer for an autoregressive pass.",
    )


def _dspark(timings: Timings, gamma: int, layers: int) -> DraftCost:
    config = timings.config
    taps = [config["layers"] * tap // 5 for tap in range(5)]  # only their number costs anything
    shape = {"num_hidden_layers": layers, "block_size": gamma, "target_layer_ids": taps}
    # The context passes through the input projection and each layer's keys and values, no more.
    kv_share = 2 * config["n_kv"] / (config["n"] + 2 * config["n_kv"])
    return _priced(timings, "dspark", {}, shape, {"main_proj": 1, "qkv_gemm": kv_share})


def _eagle(timings: Timings) -> DraftCost:
    shape = {"num_hidden_layers": 1, "draft_vocab_size": _EAGLE_VOCABULARY}
    # The context passes through all of the layer's matrices, but needs no logits.
    whole_layer = dict.fromkeys(("_fc", "qkv_gemm", "proj_gemm", "ffn1_gemm", "ffn2_gemm"), 1.0)
    return _priced(timings, "eagle3", {"num_speculative_tokens": 1}, shape, whole_layer)


def _priced(
    timings: Timings,
    kind: str,
    params: dict[str, int],
    shape: dict[str, Any],
    reading_shares: dict[str, float],
) -> DraftCost:
    """`reading_shares` says how much of each op a token of the target's costs the drafter."""
    draft_config = timings.config["raw_config"] | shape
    engine = timings.compile(
        speculation={"kind": kind, "params": params, "draft_config": draft_config}
    )

    def pass_ms(requests: int, context: int) -> float:
        ops = decode_ops(engine, requests, context)
        return sum(op.ms for op in ops if op.name.startswith("draft_"))

    reading_ms = sum(
        share * op.ms
        for op in prefill_ops(engine, _PROMPT_TOKENS)
        for ending, share in reading_shares.items()
        if op.name.startswith("draft_") and op.name.endswith(ending)
    )
    return DraftCost(pass_ms, reading_ms / _PROMPT_TOKENS)


def _scaled(timings: Timings, layers: int, width: int) -> DraftCost:
    def pass_ms(requests: int, context: int) -> float:
        head_ms = timings.head_ms(requests * width, context)
        body_ms = timings.verify_ms(requests, requests * width, context) - head_ms
        return float(head_ms + body_ms * layers / timings.config["layers"])

    return DraftCost(pass_ms, 0.0)


class Step(NamedTuple):
    """What the simulator prices a step by, and NVIDIA's time for it."""

    tokens: int
    requests: int
    context_tokens: int
    prefill_pairs: int
    ms: float


def contexts(timings: Timings, grid: Grid, typical: int) -> list[int]:
    longest = timings.config["context"]
    return sorted({min(int(factor * typical), longest) for factor in grid.context_factors})


def time_grid(timings: Timings, grid: Grid, typical: int, kv_tokens: int) -> list[Step]:
    """Verify steps that fit the KV pool, and prefills: with a prefix, alone and several at once."""
    lengths = contexts(timings, grid, typical)
    steps = [
        Step(n * width, n, n * context, 0, timings.verify_ms(n, n * width, context))
        for n, width, context in product(grid.requests, grid.widths, lengths)
        if n * context <= kv_tokens
    ]
    prefills = [(1, chunk, prefix) for chunk, prefix in product(grid.chunks, [0, *lengths[1:]])]
    prefills += [(n, chunk // n, 0) for n, chunk in product((4, 16), grid.chunks)]
    for n, chunk, prefix in prefills:
        pairs = n * (chunk * prefix + chunk * (chunk + 1) // 2)
        steps.append(Step(n * chunk, n, n * prefix, pairs, timings.prefill_ms(n, chunk, prefix)))
    return steps


def fit_terms(steps: Sequence[Step]) -> dict[str, Any]:
    tokens, requests, context, pairs, ms = np.array(steps).T
    (verify,), factors = fit_monotone(ms, [Axis(SIZES, tokens)], [requests, context, pairs])
    keys = ("host_ms_per_request", "kv_read_ms_per_token", "prefill_attention_ms_per_pair")
    return {
        "verify": {"tokens": SIZES, "ms": significant(verify)},
        **dict(zip(keys, significant(factors), strict=True)),
    }


def reduction_errors(profile: Profile, steps: Sequence[Step]) -> dict[str, Errors]:
    tokens, requests, context, pairs, ms = np.array(steps).T
    batches = Batch(requests, context_tokens=context, prefill_pairs=pairs)
    charged = step_cost(costs_of(profile), batches, tokens.astype(np.int64)).total_ms
    kinds = {"verify": pairs == 0, "prefill": pairs > 0}
    return {kind: Errors.between(charged[rows], ms[rows]) for kind, rows in kinds.items()}


def significant(values: Iterable[float]) -> list[float]:
    return [float(f"{value:.4g}") for value in values]


def compose_profile(
    wanted: Deployment, gamma: int, context: int, block_layers: int | None = None
) -> tuple[Profile, dict[str, Errors]]:
    """The profile, and its errors against NVIDIA's times for steps that it was not fitted to."""
    with as_input_errors(wanted):
        timings = Timings(wanted)
        kv_tokens = timings.kv_tokens(context)
        longest = min(timings.config["context"], kv_tokens // 2)
        if context > longest:
            raise InputError(
                f"--context: is {context:,}, but the model's limit and the KV pool allow "
                f"{longest:,} at most. Lower it, or raise --tp."
            )
        fitted, held_out = (
            time_grid(timings, grid, context, kv_tokens) for grid in (FITTED, HELD_OUT)
        )
        drafters = price_drafters(timings, gamma, block_layers)
        curves = {kind: _curve(drafter, context) for kind, drafter in drafters.by_kind.items()}
        fields = {"version": 1, "gpus": wanted.tp, "draft": curves, "kv_tokens": kv_tokens}
        profile = Profile.model_validate(fields | fit_terms(fitted))

        errors = reduction_errors(profile, held_out)
        lengths = contexts(timings, HELD_OUT, context)
        shapes = [(n, c) for n, c in product(HELD_OUT.requests, lengths) if n * c <= kv_tokens]
        shapes = shapes or [(1, context)]
        for kind, drafter in drafters.by_kind.items():
            errors[f"{kind} draft"] = _draft_errors(curves[kind], drafter, shapes)
        sources = timings.source_shares(64, context)

    shortest, *_, longest = contexts(timings, FITTED, context)
    caveats = [
        _KERNELS_ONLY,
        *([_FUSED] if timings.fused_attention else []),
        f"Reduced to cost terms over contexts of {shortest:,} to {longest:,} tokens, it misses "
        f"NVIDIA's times by {_missed(errors['verify'])} for verify steps, and by "
        f"{_missed(errors['prefill'])} for prefills.",
        f"{drafters.caveat} They are priced at {context:,} tokens of context; at others, a block "
        f"is off by {_missed(errors['block draft'])}.",
        f"The KV size assumes {timings.deployment.kv} KV (--kv), {MEMORY_FRACTION:.0%} of memory, "
        f"no drafter in it, and requests of {context:,} tokens.",
    ]
    details = {
        "command": _command(timings.deployment, gamma, context, block_layers),
        "precision": timings.precision(),
        "time_by_source": sources,
        "error_fitted": _as_data(reduction_errors(profile, fitted)),
        "error_held_out": _as_data(errors),
    }
    provenance = _origin(timings) | {"caveats": caveats, "details": details}
    fields = profile.model_dump(exclude_unset=True) | {"provenance": provenance}
    return Profile.model_validate(fields), errors


def _curve(drafter: DraftCost, context: int) -> DraftCurve:
    """Its running maximum, since neighbouring kernel timings differ by noise."""
    ms = np.maximum.accumulate([drafter.pass_ms(requests, context) for requests in REQUESTS])
    (reading_ms,) = significant([drafter.ms_per_token])
    return DraftCurve(requests=REQUESTS, ms=significant(ms), ms_per_token=reading_ms)


def _draft_errors(curve: DraftCurve, drafter: DraftCost, shapes: list[tuple[int, int]]) -> Errors:
    charged = interpolate(curve.requests, curve.ms, np.array(shapes)[:, 0])
    return Errors.between(charged, [drafter.pass_ms(*shape) for shape in shapes])


def _missed(errors: Errors) -> str:
    return f"a median {errors.median:.1%} (at most {errors.worst:.1%})"


def _as_data(errors: dict[str, Errors]) -> dict[str, Any]:
    return {kind: error._asdict() for kind, error in errors.items()}


def _origin(timings: Timings) -> dict[str, Any]:
    model, gpu, tp, ep, backend, _ = timings.deployment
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
