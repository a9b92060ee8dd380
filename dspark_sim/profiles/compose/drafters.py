"""What drafting costs: NVIDIA's own figure where it has one, and otherwise an estimate."""

from collections.abc import Callable
from typing import Any, NamedTuple

from dspark_sim.profiles.compose.nvidia import Timings, decode_ops, prefill_ops
from dspark_sim.profiles.profile import DraftKind

_DENSE_LAYERS, _EXPERT_LAYERS = 5, 3  # of the released DSpark drafters for Qwen3, and for V4
_EAGLE_VOCABULARY = 32_000
_PROMPT_TOKENS = 2048


class Drafter(NamedTuple):
    pass_ms: Callable[[int, int], float]  # by requests, and the context of each
    ms_per_token: float


class Drafters(NamedTuple):
    by_kind: dict[DraftKind, Drafter]
    caveat: str


def price_drafters(timings: Timings, gamma: int, block_layers: int | None) -> Drafters:
    layers = block_layers or (_EXPERT_LAYERS if timings.config["num_experts"] else _DENSE_LAYERS)
    if timings.model.model_family == "LLAMA" and timings.deployment.backend != "trtllm":
        return Drafters(
            {"block": _dspark(timings, gamma, layers), "autoregressive": _eagle(timings)},
            f"The drafters are assumed: DSpark with {layers} layers and {gamma} drafts, and "
            f"EAGLE-3 with one layer and a vocabulary of {_EAGLE_VOCABULARY:,}.",
        )
    return Drafters(
        {"block": _scaled(timings, layers, gamma), "autoregressive": _scaled(timings, 1, 1)},
        "NVIDIA does not price drafters for this deployment. Their costs are estimates, and "
        f"probably low: the output head and {layers} of the target's layers on {gamma} tokens for "
        "a block, and the head and one layer for an autoregressive pass.",
    )


def _dspark(timings: Timings, gamma: int, layers: int) -> Drafter:
    config = timings.config
    taps = [config["layers"] * tap // 5 for tap in range(5)]  # only their number costs anything
    shape = {"num_hidden_layers": layers, "block_size": gamma, "target_layer_ids": taps}
    # The context passes through the input projection and each layer's keys and values, no more.
    kv_share = 2 * config["n_kv"] / (config["n"] + 2 * config["n_kv"])
    return _priced(timings, "dspark", {}, shape, {"main_proj": 1, "qkv_gemm": kv_share})


def _eagle(timings: Timings) -> Drafter:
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
) -> Drafter:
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
    return Drafter(pass_ms, reading_ms / _PROMPT_TOKENS)


def _scaled(timings: Timings, layers: int, width: int) -> Drafter:
    def pass_ms(requests: int, context: int) -> float:
        head_ms = timings.head_ms(requests * width, context)
        body_ms = timings.verify_ms(requests, requests * width, context) - head_ms
        return float(head_ms + body_ms * layers / timings.config["layers"])

    return Drafter(pass_ms, 0.0)
