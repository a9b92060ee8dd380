"""A step's time from physics. It works alike on numbers and on arrays."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from dspark_sim.profiles.estimate.shard import Shard

CONSTANTS = Path(__file__).with_name("constants.yaml")
GRAPH_LIMIT = 512  # tokens
_BEST_BANDWIDTH_SHARE = 0.95
_SLOW_LINK_LATENCY = 3  # of a collective over PCIe or a network, against NVLink


class Constants(NamedTuple):
    """What a data sheet does not say. None belongs to a model.

    The defaults are the guesses from which calibration starts, and towards which it is pulled.
    """

    # Shares of the data sheet's peaks.
    bandwidth_share: Any = 0.85  # in reading weights
    expert_bandwidth_share: Any = 0.8
    kv_bandwidth_share: Any = 0.85
    compute_share: Any = 0.65  # in 16-bit products
    expert_compute_share: Any = 0.5
    attention_compute_share: Any = 0.5
    scan_compute_share: Any = 0.03  # in the recurrence of linear attention and Mamba
    link_share: Any = 0.6
    # Shares of those shares, for weights that the GPU has to unpack.
    unpacked_bandwidth_share: Any = 0.8
    unpacked_compute_share: Any = 0.8
    narrow_gain: Any = 0.7  # arithmetic that is n times faster on paper is n ** this faster
    ridge_sharpness: Any = 2.5  # the norm that joins a kernel's memory and compute times

    # How often memory is passed over.
    activation_passes: Any = 8.0  # a token's hidden state, in each half of a layer
    dispatch_passes: Any = 4.0  # its copy for an expert
    logit_passes: Any = 4.0

    routing_evenness: Any = 2.0  # the shape of the gamma distribution of experts' popularity
    prefill_overlap_share: Any = 0.4  # of the other ranks, that prefill when one does

    # The least that kernels take, with their launches and tails.
    layer_us: Any = 20.0  # attention, or an MLP
    stage_us: Any = 25.0  # each extra stage of attention
    expert_layer_us: Any = 30.0
    quantise_us: Any = 5.0  # activations, before narrow products
    floor_growth: Any = 0.05  # of those four, for each doubling of the tokens
    collective_us: Any = 8.0  # between two GPUs
    collective_growth: Any = 0.5  # the power of the doublings of GPUs by which that grows
    all_to_all_us: Any = 40.0  # more, to exchange tokens between data-parallel ranks
    collective_ramp: Any = 0.5  # how slowly a growing message reaches the link's full speed

    # On the host, and not hidden behind the GPU's work.
    step_ms: Any = 0.4
    request_us: Any = 5.0
    draft_pass_ms: Any = 0.3
    eager_layer_us: Any = 250.0  # to launch half a layer outside CUDA graphs
    frontend_ms: Any = 15.0

    # The quality of an engine's kernels, and of those for a generation of GPUs.
    floor_scale: Any = 1.0
    compute_scale: Any = 1.0
    memory_scale: Any = 1.0


@cache
def calibration() -> dict[str, Any]:
    stated: dict[str, Any] = yaml.load(CONSTANTS.read_bytes(), yaml.CSafeLoader)
    return stated


def constants_in(stated: dict[str, Any], engine: str, generation: str | None) -> Constants:
    """An engine and a generation each multiply a few of the shared constants."""
    values = dict(stated["shared"])
    for factors in (stated["engines"][engine], stated["generations"].get(generation, {})):
        for name, factor in factors.items():
            values[name] = values.get(name, 1.0) * factor
    return Constants(**values)


class Parts(NamedTuple):
    """Of a forward pass, in ms."""

    dense: Any
    experts: Any
    activations: Any
    collectives: Any
    floor: Any


def forward_parts(shard: Shard, c: Constants, tokens: Any) -> Parts:
    """With `tokens` on each data-parallel rank. Those past the graphs are taken to be prefill."""
    bandwidth = _bytes_per_ms(shard, c, c.bandwidth_share)
    decoded, routed = np.minimum(tokens, GRAPH_LIMIT), routed_tokens(shard, c, tokens)

    def product_ms(read_ms: Any, peak_ms: Any, speed: Any, unpacked: Any) -> Any:
        compute_ms = peak_ms * speed ** (1 - c.narrow_gain) * c.compute_scale
        return _roofline(
            c,
            read_ms / c.unpacked_bandwidth_share**unpacked,
            compute_ms / c.unpacked_compute_share**unpacked,
        )

    dense = product_ms(
        shard.dense_bytes / bandwidth,
        tokens * shard.dense_ms_per_token / c.compute_share,
        shard.dense_speed,
        shard.dense_unpacked,
    )
    dense += product_ms(
        shard.head_bytes / bandwidth, decoded * shard.head_ms_per_token / c.compute_share, 1, 0
    )
    experts = product_ms(
        shard.expert_bytes
        * touched_share(shard, c, routed)
        / _bytes_per_ms(shard, c, c.expert_bandwidth_share),
        routed * shard.expert_ms_per_token / c.expert_compute_share,
        shard.expert_speed,
        shard.experts_unpacked,
    )
    copies = routed * shard.expert_layers * shard.active_experts / shard.ep
    moved = copies * shard.dispatch_bytes * c.dispatch_passes
    streams = tokens * _half_layers(shard) * shard.residual_streams
    moved += streams * shard.activation_bytes * c.activation_passes
    scan_ms = tokens * shard.scan_ms_per_token / c.scan_compute_share
    floor_us = (
        (shard.attention_layers + shard.mlp_layers) * c.layer_us
        + shard.extra_stages * c.stage_us
        + shard.expert_layers * c.expert_layer_us
        + shard.quantising_layers * c.quantise_us
    )
    floor_us = floor_us * (1 + c.floor_growth * np.log2(decoded))
    collectives = _collectives_ms(shard, c, tokens, routed)
    return Parts(
        dense + scan_ms, experts, moved / bandwidth, collectives, floor_us * c.floor_scale / 1000
    )


def forward_ms(shard: Shard, c: Constants, tokens: Any) -> Any:
    gpu_ms = sum(forward_parts(shard, c, tokens))
    launch_ms = (_half_layers(shard) + shard.extra_stages) * c.eager_layer_us / 1000
    return np.where(tokens > GRAPH_LIMIT, np.maximum(gpu_ms, launch_ms), gpu_ms)


def routed_tokens(shard: Shard, c: Constants, tokens: Any) -> Any:
    """That reach the experts from all ranks, when one has `tokens`."""
    decoded = np.minimum(tokens, GRAPH_LIMIT)
    return tokens + (shard.dp - 1) * (decoded + (tokens - decoded) * c.prefill_overlap_share)


def touched_share(shard: Shard, c: Constants, tokens: Any) -> Any:
    """Of its experts, on the GPU that has most to read."""
    one = shard.active_experts / shard.experts
    share = 1 - (1 - one) * (1 + (tokens - 1) * one / c.routing_evenness) ** -c.routing_evenness
    spread = np.sqrt(share * (1 - share) * shard.ep / shard.experts)
    return np.minimum(1, share + spread * np.sqrt(np.log(shard.ep)))


def request_ms(shard: Shard, c: Constants) -> Any:
    """For each request in a step: the host's work, its state, and sampling."""
    moved = shard.request_bytes + shard.state_bytes + 4 * shard.vocab_size * c.logit_passes
    return c.request_us / 1000 + kv_ms(shard, c, moved)


def kv_ms(shard: Shard, c: Constants, size: Any) -> Any:
    return size / _bytes_per_ms(shard, c, c.kv_bandwidth_share)


def read_ms(shard: Shard, c: Constants, queries: Any = 1) -> tuple[Any, Any]:
    """For each token of a request's context, and for each within the window."""
    scale = queries * c.compute_scale / c.attention_compute_share
    return (
        _roofline(c, kv_ms(shard, c, shard.read_bytes), shard.pair_ms * scale),
        _roofline(c, kv_ms(shard, c, shard.window_read_bytes), shard.window_pair_ms * scale),
    )


def prefill_pair_ms(shard: Shard, c: Constants) -> tuple[Any, Any]:
    """For each pair, and for each within the window."""
    scale = c.compute_scale / c.attention_compute_share
    return shard.prefill_pair_ms * scale, shard.window_prefill_pair_ms * scale


def _bytes_per_ms(shard: Shard, c: Constants, share: Any) -> Any:
    return shard.bytes_per_ms * np.minimum(share / c.memory_scale, _BEST_BANDWIDTH_SHARE)


def _half_layers(shard: Shard) -> Any:
    return shard.attention_layers + shard.mlp_layers + shard.expert_layers


def _collectives_ms(shard: Shard, c: Constants, tokens: Any, routed: Any) -> Any:
    slow = np.where(shard.is_nvlink, 1, _SLOW_LINK_LATENCY)

    def all_reduce_ms(gpus: Any, size: Any) -> Any:
        latency_ms = slow * c.collective_us / 1000 * np.log2(gpus) ** c.collective_growth
        transfer_ms = 2 * (1 - 1 / gpus) * size / (shard.link_bytes_per_ms * c.link_share)
        return latency_ms + transfer_ms + c.collective_ramp * np.sqrt(latency_ms * transfer_ms)

    in_rank = all_reduce_ms(shard.tp, tokens * shard.activation_bytes)
    # Ranks gather all tokens for the experts and scatter the results, or send each to its own.
    sent = np.where(shard.ep > 1, np.minimum(routed, tokens * shard.active_experts), routed)
    across = all_reduce_ms(shard.tp * shard.dp, sent * shard.dispatch_bytes)
    experts = np.where(shard.dp > 1, across + slow * c.all_to_all_us / 1000, in_rank)
    return (shard.attention_layers + shard.mlp_layers) * in_rank + shard.expert_layers * experts


def _roofline(c: Constants, memory_ms: Any, compute_ms: Any) -> Any:
    """Near the ridge a kernel reaches neither peak."""
    norm = c.ridge_sharpness
    return (memory_ms**norm + compute_ms**norm) ** (1 / norm)
