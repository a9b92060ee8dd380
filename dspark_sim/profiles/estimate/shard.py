"""What one GPU of a replica holds, and what a token asks of it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from dspark_sim.profiles.estimate.architecture import KV_BYTES, WEIGHT_BYTES, Attention, Checkpoint
from dspark_sim.profiles.estimate.gpus import Gpu

_FASTEST_PCIE_GB_S = 64


@dataclass(frozen=True)
class Layout:
    tp: int = 1
    ep: int = 1
    dp: int = 1

    @property
    def gpus(self) -> int:
        return self.tp * self.dp


class Shard(NamedTuple):
    """Sums over layers. Times are at the data sheet's peak.

    Every field is a number, or an array with one for each of many deployments.
    """

    tp: Any
    ep: Any
    dp: Any
    bytes_per_ms: Any
    link_bytes_per_ms: Any
    is_nvlink: Any  # or its like: all the replica's GPUs are joined by more than PCIe

    attention_layers: Any
    extra_stages: Any  # of attention: a latent, an indexer, a compressor, a state
    mlp_layers: Any
    expert_layers: Any
    quantising_layers: Any  # halves of layers whose arithmetic is narrow
    activation_bytes: Any  # of one token, at one layer
    residual_streams: Any

    dense_bytes: Any  # weights that every step reads, but for the head
    dense_ms_per_token: Any
    dense_speed: Any  # of its arithmetic, as a multiple of 16-bit arithmetic
    dense_unpacked: Any  # the share of it that is stored in a type that the GPU cannot multiply
    scan_ms_per_token: Any
    head_bytes: Any
    head_ms_per_token: Any
    embedding_bytes: Any
    vocab_size: Any

    experts: Any
    active_experts: Any
    expert_bytes: Any
    expert_ms_per_token: Any  # for a token of any rank
    expert_speed: Any
    experts_unpacked: Any
    dispatch_bytes: Any  # that one token sends to one expert

    kv_bytes: Any  # for each token of context
    window_kv_bytes: Any  # and for each within the window
    request_bytes: Any  # and for a request, whatever its length
    state_bytes: Any  # the part of those that each step rewrites
    window_tokens: Any
    read_bytes: Any  # for each token of context
    window_read_bytes: Any
    pair_ms: Any
    window_pair_ms: Any
    prefill_pair_ms: Any
    window_prefill_pair_ms: Any

    @property
    def weight_bytes(self) -> Any:
        return self.dense_bytes + self.head_bytes + self.embedding_bytes + self.expert_bytes


def tflops(gpu: Gpu, weights: str) -> float | None:
    """None if the GPU has no such arithmetic: engines then unpack the weights to 16 bits."""
    if weights == "fp8":
        return gpu.fp8_tflops
    if weights == "mxfp4" or (weights == "nvfp4" and gpu.generation != "cdna4"):
        return gpu.fp4_tflops
    return gpu.bf16_tflops if WEIGHT_BYTES[weights] == 2 else None


def shard_of(checkpoint: Checkpoint, gpu: Gpu, layout: Layout, kv: str) -> Shard:
    model, tp = checkpoint.architecture, layout.tp
    experts, groups = model.experts, model.attention

    def speed(weights: str) -> float:
        return (tflops(gpu, weights) or gpu.bf16_tflops) / gpu.bf16_tflops

    def multiply_ms(params: float, weights: str) -> float:
        return 2 * params / (speed(weights) * gpu.bf16_tflops * 1e9)

    attention = sum(
        own.layers * (own.params / tp + own.kv_params * _kv_share(own, tp) + own.copied_params)
        for own in groups
    )
    if experts:
        attention += experts.layers * (
            experts.shared_params / tp + model.hidden_size * experts.count
        )
    dense = [
        (attention, checkpoint.attention_weights),
        (model.mlp_layers * model.mlp_params / tp, checkpoint.weights),
    ]
    dense_params = sum(params for params, _ in dense)
    dense_ms = sum(multiply_ms(*part) for part in dense)
    one_expert = experts.layers * experts.params / layout.gpus if experts else 0
    count, active = (experts.count, experts.active) if experts else (1, 1)
    in_node = layout.gpus <= gpu.gpus_per_node
    link_gb_s = gpu.link_gb_s
    if not in_node:  # only the part of the traffic that leaves a node goes over the network
        link_gb_s = min(link_gb_s, gpu.network_gb_s / (1 - gpu.gpus_per_node / layout.gpus))
    return Shard(
        tp=tp,
        ep=layout.ep,
        dp=layout.dp,
        bytes_per_ms=gpu.bandwidth_gb_s * 1e6,
        link_bytes_per_ms=link_gb_s * 1e6,
        is_nvlink=in_node and link_gb_s > _FASTEST_PCIE_GB_S,
        attention_layers=sum(own.layers for own in groups),
        extra_stages=sum(own.layers * _extra_stages(own) for own in groups),
        mlp_layers=model.mlp_layers,
        expert_layers=experts.layers if experts else 0,
        quantising_layers=sum(own.layers for own in groups)
        * (speed(checkpoint.attention_weights) > 1)
        + (model.mlp_layers + (experts.layers if experts else 0)) * (speed(checkpoint.weights) > 1),
        activation_bytes=2 * model.hidden_size,
        residual_streams=model.residual_streams,
        dense_bytes=sum(params * WEIGHT_BYTES[weights] for params, weights in dense),
        dense_ms_per_token=dense_ms,
        dense_speed=multiply_ms(dense_params, "bf16") / dense_ms,
        dense_unpacked=sum(n for n, weights in dense if not tflops(gpu, weights)) / dense_params,
        scan_ms_per_token=multiply_ms(
            sum(own.layers * own.scan_flops for own in groups) / 2 / tp, "bf16"
        ),
        head_bytes=2 * model.head_params / tp,
        head_ms_per_token=multiply_ms(model.head_params / tp, "bf16"),
        embedding_bytes=0 if model.tied_embeddings else 2 * model.head_params / tp,
        vocab_size=model.vocab_size,
        experts=count,
        active_experts=active,
        expert_bytes=one_expert * count * WEIGHT_BYTES[checkpoint.weights],
        expert_ms_per_token=multiply_ms(one_expert * active, checkpoint.weights),
        expert_speed=speed(checkpoint.weights),
        experts_unpacked=float(tflops(gpu, checkpoint.weights) is None),
        dispatch_bytes=2 * experts.width if experts else 0,
        **_context_terms(groups, gpu, tp, kv),
    )


def _kv_share(group: Attention, tp: int) -> float:
    return 1 / min(tp, group.kv_heads)


def _extra_stages(group: Attention) -> int:
    is_plain = group.kind in ("full", "sliding") and not group.copied_params
    return (not is_plain) + (group.index_bytes > 0) + (group.compression > 1)


def _context_terms(groups: list[Attention], gpu: Gpu, tp: int, kv: str) -> dict[str, float]:
    """A profile has one window, the longest. Shorter ones count as always full."""
    window = max(max(own.window, own.top_k) for own in groups)
    names = Shard._fields[Shard._fields.index("kv_bytes") :]
    terms: dict[str, float] = dict.fromkeys(names, 0.0) | {"window_tokens": window}
    for own in groups:
        value_bytes = own.layers * KV_BYTES[kv] * _kv_share(own, tp)
        flop_ms = own.layers / (gpu.bf16_tflops * 1e9)
        pair_ms = own.pair_flops * flop_ms / tp
        prefill_pair_ms = (own.prefill_pair_flops or own.pair_flops) * flop_ms / tp
        if own.kv_values:
            terms["kv_bytes"] += own.kv_values * value_bytes + own.layers * own.index_bytes
            span = "window_" if own.top_k else ""
            terms[f"{span}read_bytes"] += own.kv_values * value_bytes
            terms[f"{span}pair_ms"] += pair_ms / own.compression
            terms[f"{span}prefill_pair_ms"] += prefill_pair_ms / own.compression
        index_ms = (
            own.index_pair_flops * flop_ms * gpu.bf16_tflops / (gpu.fp8_tflops or gpu.bf16_tflops)
        )
        terms["read_bytes"] += own.layers * own.index_bytes
        terms["pair_ms"] += index_ms
        terms["prefill_pair_ms"] += index_ms
        if own.window and own.window == window:
            terms["window_kv_bytes"] += own.window_values * value_bytes
            terms["window_read_bytes"] += own.window_values * value_bytes
            terms["window_pair_ms"] += pair_ms
            terms["window_prefill_pair_ms"] += prefill_pair_ms
        else:
            terms["request_bytes"] += own.window * own.window_values * value_bytes
        terms["state_bytes"] += own.layers * own.state_bytes / tp
    terms["request_bytes"] += terms["state_bytes"]
    return terms
