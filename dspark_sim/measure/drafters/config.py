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


class _OpenSection(BaseModel):
    """Written by another program, so it may hold any other keys."""

    model_config = ConfigDict(extra="allow", frozen=True, strict=True, protected_namespaces=())


class _DflashConfig(_OpenSection):
    causal: bool | None = None


class DrafterConfig(_OpenSection):
    """Keys that are not listed, such as RoPE's, pass through to Transformers."""

    architectures: list[str]
    vocab_size: Count
    hidden_size: Count
    intermediate_size: Count
    num_hidden_layers: Depth
    num_attention_heads: Count
    num_key_value_heads: Count
    head_dim: Count
    attention_bias: bool = False
    layer_types: list[Literal["full_attention", "sliding_attention"]] | None = None
    sliding_window: Count | None = None
    is_causal: bool | None = None
    dflash_config: _DflashConfig | None = None
    num_target_layers: Depth | None = None
    target_layer_ids: Annotated[list[Index], Field(min_length=1)]
    block_size: Annotated[int, Field(ge=1, le=MAX_GAMMA)]
    sample_from_anchor: bool = True  # if not, each mask predicts its own position
    num_speculative_tokens: Count | None = None  # as it is served, where its file says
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
        if self.num_target_layers and max(self.target_layer_ids) >= self.num_target_layers:
            raise invalid("names a layer that the target lacks. Lower it.", "target_layer_ids")
        if self.num_attention_heads % self.num_key_value_heads:
            raise invalid("must divide the attention heads. Change it.", "num_key_value_heads")
        if not self.most_drafts:
            raise invalid("leaves no slot beside the anchor's. Restore the file.", "block_size")
        if self.layer_types and len(self.layer_types) != self.num_hidden_layers:
            raise invalid("must have one entry for each layer. Restore the file.", "layer_types")
        if "sliding_attention" in (self.layer_types or ()) and not (
            self.is_block and self.sliding_window
        ):
            cause = "only a block drafter with a `sliding_window` can slide. Restore the file."
            raise invalid(cause, "layer_types")
        return self

    @property
    def most_drafts(self) -> int:
        return self.block_size - (self.is_block and not self.sample_from_anchor)

    def window(self, layer: int) -> int | None:
        slides = self.layer_types and self.layer_types[layer] == "sliding_attention"
        return self.sliding_window if slides else None

    def is_causal_in(self, layer: int) -> bool:
        """Whether a slot is hidden from those before it in its block, by vLLM's order of keys."""
        stated = (self.is_causal, self.dflash_config.causal if self.dflash_config else None)
        return next((own for own in stated if own is not None), self.window(layer) is not None)

    @property
    def is_block(self) -> bool:
        return self.architectures == [BLOCK_ARCHITECTURE]

    @property
    def feature_size(self) -> int:
        return len(self.target_layer_ids) * self.hidden_size

    def for_transformers(self) -> Any:
        """Masks are made here, so it is not told of them."""
        masks = {"layer_types", "sliding_window", "is_causal"}
        return Qwen3Config.from_dict(self.model_dump(exclude_unset=True, exclude=masks))


class _Proposal(_OpenSection):
    speculative_tokens: Count | None = None


class _Serving(_OpenSection):
    proposal_methods: list[_Proposal] = []


class SpeculatorsConfig(_OpenSection):
    """The layout of vLLM's speculators library, which nests the layers' keys."""

    speculators_model_type: str
    speculators_config: _Serving = _Serving()
    transformer_layer_config: dict[str, Any]
    aux_hidden_state_layer_ids: Annotated[list[Count], Field(min_length=1)]  # counted from 1

    def in_released_layout(self) -> dict[str, Any]:
        own = {key: value for key, value in (self.model_extra or {}).items() if key != "auto_map"}
        keys = {"sample_from_anchor": False} | self.transformer_layer_config | own
        keys |= {
            "architectures": [BLOCK_ARCHITECTURE],
            "model_type": "qwen3",
            "target_layer_ids": [layer - 1 for layer in self.aux_hidden_state_layer_ids],
        }
        if proposals := self.speculators_config.proposal_methods:
            keys["num_speculative_tokens"] = proposals[0].speculative_tokens
        if keys.get("draft_vocab_size") == keys.get("vocab_size"):
            keys["draft_vocab_size"] = None
        return keys


def head_dim(target: Any) -> int:
    return int(
        getattr(target, "head_dim", None) or target.hidden_size // target.num_attention_heads
    )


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
    keys = {key: getattr(target, key) for key in _TARGET_KEYS} | {
        "architectures": [BLOCK_ARCHITECTURE if layers else UNROLLED_ARCHITECTURE],
        "model_type": "qwen3",
        "head_dim": head_dim(target),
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
