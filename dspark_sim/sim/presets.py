"""The defaults of vLLM 0.35.0 and SGLang 1.0.1, and the settings that each refuses."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from dspark_sim.policies.ema import Ema
from dspark_sim.policies.engines import Sglang, Vllm
from dspark_sim.policies.policy import Policy
from dspark_sim.sim.scenario import Scenario

if TYPE_CHECKING:
    from dspark_sim.profiles.estimate.gpus import Gpu

Preset = Literal["vllm", "sglang"]

_PREFILL = {"vllm": "chunked", "sglang": "first"}
SGLANG_SPECULATIVE_REQUESTS = 48  # over all data-parallel ranks
GATED_DELTA_MODELS = r"qwen3[._][5-8]|qwen3-(coder-)?next"  # in names, whatever their case
FLASH_ATTENTION_2_GPUS = r"\b(a100|a800|a10g?|a[34]0|l4|l[24]0s?|gb10|rtx\d*)(\b|_)"  # likewise


def preset_defaults(
    preset: Preset, policy: Policy, dp_ranks: int, gpu: "Gpu | None"
) -> dict[str, Any]:
    """By key of `engine`, for one rank. An unknown GPU is taken to have 70 to 160 GiB."""
    if preset == "vllm":
        defaults = {"max_num_seqs": 1024, "max_num_batched_tokens": 8192, "block_size": 64}
        if gpu and gpu.memory_gib >= 160:
            defaults["max_num_batched_tokens"] = 16384
        elif gpu and (gpu.memory_gib < 70 or re.search("A100|GB10", gpu.name)):
            defaults |= {"max_num_seqs": 256, "max_num_batched_tokens": 2048}
    else:
        defaults = {"max_num_batched_tokens": max(1, 8192 // dp_ranks)}
        if policy.drafter:
            defaults["max_num_seqs"] = max(1, SGLANG_SPECULATIVE_REQUESTS // dp_ranks)
    return {"prefill": _PREFILL[preset], "host_kv_policy": "write_through", **defaults}


def with_preset(scenario: Scenario, preset: Preset) -> Scenario:
    """Under that engine's batching, with the scenario's own limits."""
    prefill = "none" if scenario.prefill == "none" else _PREFILL[preset]
    return replace(scenario, preset=preset, prefill=prefill)


def refusal(scenario: Scenario) -> str | None:
    """Why the engine of its preset would not start, and what to change."""
    policy, drafter = scenario.policy, scenario.policy.drafter
    budget = scenario.max_num_batched_tokens
    if scenario.preset == "vllm":
        if budget < scenario.max_num_seqs:
            return (
                f"vLLM refuses a `max_num_batched_tokens` ({budget:,}) below `max_num_seqs` "
                f"({scenario.max_num_seqs:,}). Raise the first, or lower the second."
            )
        if drafter and budget <= drafter.lookahead(policy.k):
            return (
                f"vLLM refuses a `max_num_batched_tokens` ({budget}) that does not exceed the "
                f"drafter's lookahead ({drafter.lookahead(policy.k)}). Raise it, or lower `k`."
            )
        hardware = scenario.profile.provenance.hardware or ""
        if isinstance(policy, Vllm) and re.search(FLASH_ATTENTION_2_GPUS, hardware, re.IGNORECASE):
            return (
                "vLLM refuses adaptive verification with FlashAttention 2, which it uses on "
                f"{hardware}. Use a `fixed` policy, or a Hopper or data-centre Blackwell GPU."
            )
    if scenario.preset == "sglang" and drafter:
        if drafter.method == "ngram" and scenario.dp_ranks > 1:
            return (
                "SGLang refuses n-gram lookup with data-parallel attention. Use one rank, or "
                "`preset: vllm`."
            )
        if isinstance(policy, Ema) and drafter.method not in ("mtp", "eagle"):
            return (
                f"SGLang's --speculative-adaptive serves only EAGLE and MTP, not {drafter.method}. "
                "Set `method: eagle`, or use another policy."
            )
        model = scenario.profile.provenance.model or ""
        if isinstance(policy, Sglang) and re.search(GATED_DELTA_MODELS, model, re.IGNORECASE):
            return (
                f"SGLang refuses compact verification for {model}, which has gated delta layers. "
                "Use a `fixed` policy."
            )
        is_dense = model and "deepseek-v4" not in model.lower()  # its drafter, that is
        if isinstance(policy, Sglang) and is_dense and scenario.dp_ranks > 1:
            return (
                "SGLang refuses compact verification with data-parallel attention for a dense "
                f"drafter, as that of {model} is taken to be. Use a `fixed` policy, or one rank."
            )
    if drafter and budget <= drafter.extra_budget:  # under any preset, no request could run
        return f"{drafter.method} takes all of `max_num_batched_tokens` for itself. Raise it."
    return None
