"""How much of a GPU's memory each engine leaves for the KV pool."""

from typing import NamedTuple

from dspark_sim.profiles.estimate.gpus import Gpu
from dspark_sim.profiles.estimate.shard import Shard

GIB = 2**30
STEP_TOKENS = 8192  # that activations are reserved for
_RUNTIME_GIB = 1.5  # the driver's context, libraries' workspaces and CUDA graphs
_COLLECTIVES_GIB = 1.0
_ACTIVATION_COPIES = 16  # of a step's hidden states, at the peak
_SAMPLED_REQUESTS = 1024
# For each logit, at the sampler's peak; verifying takes half as much again. Both agree with the
# pools that vLLM logged in the `qwen3-32b` case of `validate`.
_SAMPLING_BYTES = 32


class Memory(NamedTuple):
    """Bytes on one GPU."""

    total: float
    weights: float
    activations: float  # with the runtime's own
    unused: float  # that the engine's memory fraction leaves

    @property
    def kv_pool(self) -> float:
        return self.total - self.weights - self.activations - self.unused


def memory_of(
    shard: Shard, gpu: Gpu, engine: str, fraction: float | None, drafter_bytes: float = 0
) -> Memory:
    """Each engine means another thing by its `fraction`."""
    total, weights = gpu.memory_gib * GIB, shard.weight_bytes + drafter_bytes
    gpus, is_large = shard.tp * shard.dp, gpu.memory_gib > 60
    runtime = (_RUNTIME_GIB + _COLLECTIVES_GIB * (gpus > 1)) * GIB
    step = _ACTIVATION_COPIES * STEP_TOKENS * shard.activation_bytes
    logits = _SAMPLING_BYTES * _SAMPLED_REQUESTS * shard.vocab_size * (1.5 if drafter_bytes else 1)
    activations = runtime + max(step, logits) / (1 if is_large else 4)
    if engine == "sglang":  # of weights and KV: all else lives in the rest
        reserve_mib = 512 + 128 * gpus + (1.5 * STEP_TOKENS + 512 if is_large else 1.5 * 2048)
        rest = (1 - fraction) * total if fraction else reserve_mib * 2**20
        return Memory(total, weights, activations, max(0, rest + runtime / 2 - activations))
    if engine == "trtllm":  # of what weights and activations leave free
        free = max(0, total - weights - activations)
        return Memory(total, weights, activations, free * (1 - (fraction or 0.9)))
    default = 0.9 if engine == "atom" else 1.0
    return Memory(total, weights, activations, total * (1 - (fraction or default)))
