"""A step's time from physics. It works alike on numbers and on arrays."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from dspark_sim.profiles.estimate.shard import Shard

CONSTANTS = Path(__file__).with_name("constants.yaml")
GRAPH_LIMIT = 512  # tokens


class Constants(NamedTuple):
    """What the data sheet does not say. None belongs to a model."""

    bandwidth_share: Any = 0.85  # of the peak, in reading weights
    kv_bandwidth_share: Any = 0.8
    compute_share: Any = 0.65  # of the peak, in 16-bit products
    narrow_gain: Any = 0.7  # arithmetic that is n times faster on paper is n ** this faster
    expert_compute_share: Any = 0.5
    attention_compute_share: Any = 0.5
    unpacked_bandwidth_share: Any = 0.8  # of `bandwidth_share`
    activation_passes: Any = 10.0  # over a token's hidden state, in each half of a layer
    routing_evenness: Any = 2.0  # the shape of the gamma distribution of experts' popularity
    layer_us: Any = 20.0  # the least for attention or an MLP: its kernels' launches and tails
    stage_us: Any = 25.0  # and for each extra stage of attention
    expert_layer_us: Any = 40.0
    collective_us: Any = 5.0  # for each doubling of the GPUs
    link_share: Any = 0.6
    logit_passes: Any = 4.0
    amd_slowdown: Any = 1.3
    step_ms: Any = 0.5  # on the host, not hidden behind the GPU's work
    request_us: Any = 5.0
    eager_layer_us: Any = 250.0  # on the host, for half a layer outside CUDA graphs
    frontend_ms: Any = 10.0


@cache
def calibrated(engine: str) -> Constants:
    stated = yaml.load(CONSTANTS.read_bytes(), yaml.CSafeLoader)
    return Constants(**stated["shared"] | stated["engines"][engine])


class Parts(NamedTuple):
    """Of a forward pass, in ms."""

    dense: Any
    experts: Any
    activations: Any
    collectives: Any
    floor: Any


def forward_parts(shard: Shard, c: Constants, tokens: Any) -> Parts:
    """With `tokens` on each data-parallel rank."""
    slow = np.where(shard.is_amd, c.amd_slowdown, 1.0)
    bandwidth = shard.bytes_per_ms * c.bandwidth_share / slow
    halves = _half_layers(shard)
    sampled = np.minimum(tokens, GRAPH_LIMIT)  # the rest is prefill, which needs no logits
    dense_ms = tokens * shard.dense_ms_per_token * shard.dense_speed ** (1 - c.narrow_gain)
    dense = _roofline(
        (shard.dense_bytes + shard.head_bytes) / bandwidth,
        (dense_ms + sampled * shard.head_ms_per_token) * slow / c.compute_share,
    )

    routed = tokens * shard.dp
    expert_ms = routed * shard.expert_ms_per_token * shard.expert_speed ** (1 - c.narrow_gain)
    unpacked = np.where(shard.is_expert_unpacked, c.unpacked_bandwidth_share, 1.0)
    experts = _roofline(
        shard.expert_bytes * touched_share(shard, c, routed) / (bandwidth * unpacked),
        expert_ms * slow / c.expert_compute_share,
    )
    moved = halves * shard.activation_bytes * shard.residual_streams * c.activation_passes
    floor_us = (
        (shard.attention_layers + shard.mlp_layers) * c.layer_us
        + shard.complex_layers * c.stage_us
        + shard.expert_layers * c.expert_layer_us
    )
    collectives = _collectives_ms(shard, c, tokens)
    return Parts(dense, experts, tokens * moved / bandwidth, collectives, floor_us * slow / 1000)


def forward_ms(shard: Shard, c: Constants, tokens: Any) -> Any:
    gpu_ms = sum(forward_parts(shard, c, tokens))
    launch_ms = _half_layers(shard) * c.eager_layer_us / 1000
    return np.where(tokens > GRAPH_LIMIT, np.maximum(gpu_ms, launch_ms), gpu_ms)


def touched_share(shard: Shard, c: Constants, tokens: Any) -> Any:
    """Of its experts, on the GPU that has most to read."""
    one = shard.active_experts / shard.experts
    share = 1 - (1 - one) * (1 + (tokens - 1) * one / c.routing_evenness) ** -c.routing_evenness
    spread = np.sqrt(share * (1 - share) * shard.ep / shard.experts)
    return np.minimum(1, share + spread * np.sqrt(np.log(shard.ep)))


def request_ms(shard: Shard, c: Constants) -> Any:
    """For each request in a step: the host's work, sampling, and its state."""
    moved = shard.request_bytes + shard.state_bytes + 4 * shard.vocab_size * c.logit_passes
    return c.request_us / 1000 + moved / (shard.bytes_per_ms * c.kv_bandwidth_share)


def read_ms(shard: Shard, c: Constants) -> tuple[Any, Any]:
    """For each token of a request's context, and for each within the window."""
    slow = np.where(shard.is_amd, c.amd_slowdown, 1.0)
    bandwidth = shard.bytes_per_ms * c.kv_bandwidth_share
    whole, window = (
        slow * _roofline(read / bandwidth, pair_ms / c.attention_compute_share)
        for read, pair_ms in (
            (shard.read_bytes, shard.pair_ms),
            (shard.window_read_bytes, shard.window_pair_ms),
        )
    )
    return whole, window


def prefill_pair_ms(shard: Shard, c: Constants) -> tuple[Any, Any]:
    """For each pair, and for each within the window."""
    scale = np.where(shard.is_amd, c.amd_slowdown, 1.0) / c.attention_compute_share
    return shard.prefill_pair_ms * scale, shard.window_prefill_pair_ms * scale


def _half_layers(shard: Shard) -> Any:
    return shard.attention_layers + shard.mlp_layers + shard.expert_layers


def _collectives_ms(shard: Shard, c: Constants, tokens: Any) -> Any:
    def all_reduce_ms(gpus: Any, size: Any) -> Any:
        latency_ms = c.collective_us / 1000 * np.log2(gpus) * np.where(shard.is_nvlink, 1, 3)
        return latency_ms + 2 * (1 - 1 / gpus) * size / (shard.link_bytes_per_ms * c.link_share)

    in_rank = all_reduce_ms(shard.tp, tokens * shard.activation_bytes)
    # Ranks gather their tokens for the experts and scatter the results, or send each to its own.
    copies = np.where(shard.ep > 1, np.minimum(shard.dp, shard.active_experts), shard.dp)
    across = all_reduce_ms(shard.tp * shard.dp, tokens * copies * shard.dispatch_bytes)
    experts = np.where(shard.dp > 1, across, in_rank)
    return (shard.attention_layers + shard.mlp_layers) * in_rank + shard.expert_layers * experts


def _roofline(memory_ms: Any, compute_ms: Any) -> Any:
    """Near the ridge a kernel reaches neither peak."""
    return np.hypot(memory_ms, compute_ms)
