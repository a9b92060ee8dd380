"""A drafter's `config.json`: the target's, with the drafter's own keys added."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, JsonValue, model_validator
from transformers import Qwen3Config

from dspark_sim.limits import MAX_GAMMA
from dspark_sim.schema import Count, Section, invalid

BLOCK_ARCHITECTURE = "Qwen3DSparkModel"  # the released layout
UNROLLED_ARCHITECTURE = "DSparkSimMtpModel"

_TARGET_KEYS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "max_position_embeddings",
    "rms_norm_eps",
    "rope_parameters",
)

Index = Annotated[int, Field(ge=0)]
Depth = Annotated[int, Field(ge=1, le=1024)]
HeadType = Literal["vanilla", "rnn", "gated"]


class TrainingHistory(Section):
    """How `drafter train` made a checkpoint."""

    version: Literal[1] = 1
    runs: list[dict[str, JsonValue]] = []
    prompts: list[str] = []  # fingerprints, so that a trace can leave them out


class DrafterConfig(BaseModel):
    """Keys that are not listed, such as RoPE's, pass through to Transformers."""

    model_config = ConfigDict(extra="allow", frozen=True, strict=True, protected_namespaces=())

    architectures: list[str]
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Depth
    num_attention_heads: Count
    num_key_value_heads: Count
    head_dim: Count
    attention_bias: bool = False
    layer_types: list[Literal["full_attention"]] | None = None
    num_target_layers: Depth
    target_layer_ids: Annotated[list[Index], Field(min_length=1)]
    block_size: Annotated[int, Field(ge=1, le=MAX_GAMMA)]
    mask_token_id: Index
    markov_rank: Index = 0
    markov_head_type: HeadType = "vanilla"
    enable_confidence_head: bool = False
    confidence_head_with_markov: bool = False
    draft_vocab_size: Count | None = None  # not in the released layout
    dspark_sim: TrainingHistory = TrainingHistory()  # nor is this

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.mask_token_id >= self.vocab_size:
            raise invalid("is outside the vocabulary. Restore the file.", "mask_token_id")
        if max(self.target_layer_ids) >= self.num_target_layers:
            raise invalid("names a layer that the target lacks. Lower it.", "target_layer_ids")
        if self.num_attention_heads % self.num_key_value_heads:
            raise invalid("must divide the attention heads. Change it.", "num_key_value_heads")
        return self

    @property
    def is_block(self) -> bool:
        return self.architectures == [BLOCK_ARCHITECTURE]

    @property
    def feature_size(self) -> int:
        return len(self.target_layer_ids) * self.hidden_size

    def for_transformers(self) -> Any:
        return Qwen3Config.from_dict(self.model_dump(exclude_unset=True))


def is_llama_like(target: Any) -> bool:
    """Whether a target's config holds all that a drafter borrows."""
    complete = all(getattr(target, key, None) is not None for key in _TARGET_KEYS)
    return complete and "rope_type" in target.rope_parameters


def spread_layers(depth: int) -> tuple[int, ...]:
    """Five of a target's layers, spread as in the released checkpoints."""
    spread = np.linspace(1, depth - 3, 5) if depth >= 8 else np.arange(depth)
    return tuple(np.rint(spread).astype(int).tolist())


def config_for_target(
    target: Any,
    target_layers: Sequence[int],
    gamma: int,
    layers: int | None,
    rank: int,
    **more: Any,
) -> DrafterConfig:
    """A block drafter of `layers` layers, or the unrolled head for None, as wide as the target."""
    head_dim = getattr(target, "head_dim", None) or target.hidden_size // target.num_attention_heads
    keys = {key: getattr(target, key) for key in _TARGET_KEYS} | {
        "architectures": [BLOCK_ARCHITECTURE if layers else UNROLLED_ARCHITECTURE],
        "model_type": "qwen3",
        "head_dim": head_dim,
        "num_hidden_layers": layers or 1,
        "layer_types": ["full_attention"] * (layers or 1),
        "tie_word_embeddings": False,
        "num_target_layers": target.num_hidden_layers,
        "target_layer_ids": list(target_layers),
        "block_size": gamma,
        "mask_token_id": 0,
        "markov_rank": rank,
        "enable_confidence_head": True,
        "confidence_head_with_markov": rank > 0,
    }
    return DrafterConfig.model_validate(keys | more)
