"""A language model with random weights, cut to as many layers as the device can hold."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import transformers

from dspark_sim.errors import InputError
from dspark_sim.measure.drafters.config import head_dim, is_llama_like
from dspark_sim.measure.loading import Hardware
from dspark_sim.measure.profiling.stopwatch import free_bytes
from dspark_sim.measure.ragged import RaggedModel

_USABLE_SHARE = 0.8  # of free memory: the rest is for activations and CUDA graphs


class Needs(NamedTuple):
    """The most that any timed step asks for."""

    longest_tokens: int  # of one request
    kv_tokens: int = 0  # of all its requests
    logit_bytes: int = 0


@dataclass(frozen=True)
class RandomModel:
    config: Any  # of the whole model
    engine: RaggedModel  # of its first `layers` layers
    layers: int
    weight_bytes: int  # of the whole model

    @property
    def layer_factor(self) -> float:
        return float(self.config.num_hidden_layers / self.layers)

    @property
    def kv_bytes_per_token(self) -> float:
        return self.engine.kv_bytes_per_token * self.layer_factor


def build_random_model(
    config: Any, flag: str, hardware: Hardware, needs: Needs, layers: int | None = None
) -> RandomModel:
    """As many layers as leave room for the largest step, and `layers` at most."""
    if not is_llama_like(config) or getattr(config, "kv_lora_rank", None):
        raise InputError(
            f"{flag}: '{config.model_type}' models cannot be timed: only those built like Llama "
            "and Qwen, dense or with routed experts. Try `profile compose` or `profile fit`."
        )
    depth = config.num_hidden_layers
    first_bytes, all_bytes = (_weight_bytes(config, count, hardware) for count in (1, depth))
    spare_bytes = _USABLE_SHARE * free_bytes(hardware.device) - first_bytes
    if spare_bytes < 0:
        raise InputError(
            f"{flag}: one layer and the embeddings take {first_bytes / 2**30:.1f} GiB, too much "
            f"for {hardware.device}. Use a larger device, or `profile compose`."
        )
    alike, layer_bytes = _layers_are_alike(config, hardware), all_bytes - first_bytes
    if alike:  # otherwise all are needed, and it is the largest steps that are left out
        kv_bytes = needs.kv_tokens * _layer_kv_bytes_per_token(config, hardware)
        spare_bytes -= needs.logit_bytes + kv_bytes
        layer_bytes += (depth - 1) * kv_bytes
    fitting = 1 + max(0, int(spare_bytes * (depth - 1) / max(1, layer_bytes)))
    layers = min(depth, fitting, layers or depth)
    if layers < depth and not alike:
        raise InputError(
            f"{flag}: its layers differ, as when dense ones come before experts, so the time of "
            f"the first {layers} cannot be scaled. Time all {depth}, or use `profile compose`."
        )
    torch.manual_seed(0)
    with hardware.device:
        model = _first_layers(config, layers, hardware)
    # `auto` weighs launch time, which a CUDA graph removes. For a few tokens it then picks
    # `batched_mm`, which copies an expert for each token, where an engine reads each expert once.
    if model.config._experts_implementation == "auto":
        model.set_experts_implementation("grouped_mm")
    return RandomModel(config, RaggedModel(model.eval(), needs.longest_tokens), layers, all_bytes)


def _layer_kv_bytes_per_token(config: Any, hardware: Hardware) -> int:
    return int(2 * config.num_key_value_heads * head_dim(config) * hardware.dtype.itemsize)


def _first_layers(config: Any, layers: int, hardware: Hardware) -> Any:
    config = copy.deepcopy(config)
    config.num_hidden_layers = layers
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[:layers]
    return transformers.AutoModelForCausalLM.from_config(config, dtype=hardware.dtype)


def _layers_are_alike(config: Any, hardware: Hardware) -> bool:
    with torch.device("meta"):
        layers = _first_layers(config, config.num_hidden_layers, hardware).base_model.layers
    return len({sum(map(torch.numel, layer.parameters())) for layer in layers}) == 1


def _weight_bytes(config: Any, layers: int, hardware: Hardware) -> int:
    with torch.device("meta"):
        return int(
            _first_layers(config, layers, hardware).num_parameters() * hardware.dtype.itemsize
        )
