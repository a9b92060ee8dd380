"""A model as the numbers that decide its speed and its memory. Counts are for one layer."""

from typing import Literal

from pydantic import Field

from dspark_sim.profiles.estimate.deployment import KvType, WeightType
from dspark_sim.schema import Section

# With the scales of each group of weights.
WEIGHT_BYTES = {"bf16": 2, "fp16": 2, "fp8": 1, "int4": 0.52, "mxfp4": 0.53125, "nvfp4": 0.5625}
KV_BYTES = {"bf16": 2, "fp16": 2, "fp8": 1}


class Attention(Section):
    """Layers of one kind that mix tokens. A pair is a token and one that it attends to."""

    kind: Literal["full", "sliding", "latent", "sparse", "compressed", "linear", "mamba"]
    layers: int
    heads: int
    kv_heads: int = 1  # tensor parallelism beyond these copies the KV
    params: int  # split by head
    kv_params: int = 0  # split by KV head
    copied_params: int = 0  # whole on every GPU
    kv_values: float = 0  # kept for every token of the context
    top_k: int = 0  # only this many tokens of the context are read
    window: int = 0
    window_values: int = 0  # kept for each of the last `window` tokens
    pair_flops: int = 0
    prefill_pair_flops: int = 0  # where prefill computes another way
    compression: int = 1  # tokens to an entry of the KV
    index_bytes: float = 0  # for every token, on every GPU: what `top_k` is chosen by
    index_pair_flops: float = 0
    state_bytes: int = 0  # of a request, whatever its length
    scan_flops: int = 0  # to pass a token through that state

    @property
    def all_params(self) -> int:
        return self.params + self.kv_params + self.copied_params


class Experts(Section):
    layers: int
    count: int
    active: int  # for a token
    params: int  # of one expert
    width: int  # of what is sent to an expert
    shared_params: int = 0  # that every token passes through


class Architecture(Section):
    hidden_size: int
    vocab_size: int
    tied_embeddings: bool = False
    max_context: int | None = None
    attention: list[Attention]
    mlp_layers: int = 0
    mlp_params: int = 0
    experts: Experts | None = None
    residual_streams: int = 1
    mtp_layers: int = 0

    @property
    def head_params(self) -> int:
        return self.hidden_size * self.vocab_size

    @property
    def params(self) -> int:
        """Without MTP layers, vision towers, norms and biases."""
        return self._params(self.experts.count if self.experts else 0)

    @property
    def active_params(self) -> int:
        return self._params(self.experts.active if self.experts else 0)

    def _params(self, routed: int) -> int:
        total = self.head_params * (1 if self.tied_embeddings else 2)
        total += sum(own.layers * own.all_params for own in self.attention)
        if experts := self.experts:
            router = self.hidden_size * experts.count
            total += experts.layers * (routed * experts.params + experts.shared_params + router)
        return total + self.mlp_layers * self.mlp_params


class Checkpoint(Section):
    """An architecture, and the types that it is stored in."""

    architecture: Architecture
    weights: WeightType = "bf16"
    attention_weights: WeightType = "bf16"  # 4-bit checkpoints often spare attention
    kv: KvType = "auto"  # if it declares one
    # What its config left to be assumed, as sentences. The catalogue keeps neither.
    layers_caveat: str | None = Field(default=None, exclude=True)
    weights_caveat: str | None = Field(default=None, exclude=True)

    @property
    def caveats(self) -> list[str]:
        return list(filter(None, (self.weights_caveat, self.layers_caveat)))

    def stored_as(self, weights: WeightType | None) -> "Checkpoint":
        if weights is None:
            return self
        spared = WEIGHT_BYTES[weights] < 1 and self.architecture.experts
        attention = self.attention_weights if spared or weights == self.weights else weights
        stated = {"weights": weights, "attention_weights": attention, "weights_caveat": None}
        return self.model_copy(update=stated)
