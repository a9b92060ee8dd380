"""One forward pass for many requests, each with a different number of new tokens.

The tokens are packed into a single row, as serving engines pack them, so that the linear layers
do no work on padding. Attention alone lays them out by request, against a preallocated KV cache.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from dspark_sim.errors import InputError

_ATTENTION_NAME = "dspark_sim_ragged"
_TRIAL_TOKENS = 4


@dataclass(frozen=True)
class RaggedStep:
    """Everything is a tensor of fixed shape, so a pass can be captured in a CUDA graph."""

    kv: Tensor  # [layers, 2, requests, KV heads, longest context, d]: a view of the cache
    request: Tensor  # [tokens]
    offset: Tensor  # [tokens]: among its request's new tokens
    position: Tensor  # [tokens]
    # [requests, 1, most new tokens * heads per KV head, longest context]. A lone request has none.
    visible: Tensor | None


class RaggedModel:
    def __init__(self, model: Any, longest_tokens: int) -> None:
        """`model` is changed for good: afterwards it runs only through `forward`."""
        config = model.config.get_text_config()
        heads = getattr(config, "num_attention_heads", 1)
        kv_heads = getattr(config, "num_key_value_heads", None) or heads
        head_dim = getattr(config, "head_dim", None) or config.hidden_size // heads
        self.model, self._group = model, heads // kv_heads
        self._sizes = (config.num_hidden_layers, kv_heads, head_dim)
        self.kv_bytes_per_token: int = 2 * math.prod(self._sizes) * model.dtype.itemsize
        self.allocate(1, _TRIAL_TOKENS)
        window = getattr(config, "sliding_window", None) or longest_tokens
        if window < longest_tokens or not self._switch_attention():
            raise InputError(
                f"'{config.model_type}' models are not supported here: every layer must have "
                "plain, full attention, as in Llama and Qwen3. Choose another model."
            )

    def allocate(self, slots: int, capacity_tokens: int) -> None:
        """Replace the KV cache with an empty one."""
        (layers, kv_heads, head_dim), self.slots = self._sizes, slots
        self.kv = torch.empty(0, dtype=self.model.dtype, device=self.model.device)  # frees it first
        self.kv = self.kv.new_zeros((layers, 2, slots, kv_heads, capacity_tokens, head_dim))

    def plan(self, known: Sequence[int], new: Sequence[int], first_slot: int = 0) -> RaggedStep:
        """For each slot from `first_slot` on: `new` tokens follow the `known` ones in its cache."""
        device = self.kv.device
        starts, counts = torch.tensor(known, device=device), torch.tensor(new, device=device)
        offsets = torch.arange(max(new), device=device)
        request, offset = torch.nonzero(offsets < counts[:, None], as_tuple=True)
        longest = max(map(sum, zip(known, new, strict=True)))
        visible = None
        if len(new) > 1:
            last_seen = starts[:, None] + offsets.repeat_interleave(self._group)
            visible = torch.arange(longest, device=device) <= last_seen[:, None, :, None]
        return RaggedStep(
            self.kv[:, :, first_slot : first_slot + len(new), :, :longest],
            request,
            offset,
            starts[request] + offset,
            visible,
        )

    @torch.no_grad()
    def forward(
        self, tokens: Tensor, step: RaggedStep, headless: bool = False, **options: Any
    ) -> Any:
        return (self.model.base_model if headless else self.model)(
            tokens[None],
            position_ids=step.position[None],
            use_cache=False,
            ragged_step=step,
            **options,
        )

    @torch.no_grad()
    def _switch_attention(self) -> bool:
        """Whether two passes through the cache then equal one plain pass."""
        tokens = torch.arange(_TRIAL_TOKENS, device=self.kv.device)
        plain = self.model(tokens[None]).logits[0, -1].float()
        try:
            self.model.set_attn_implementation(_ATTENTION_NAME)
            self.forward(tokens[:-1], self.plan([0], [len(tokens) - 1]))
            ragged = self.forward(tokens[-1:], self.plan([len(tokens) - 1], [1])).logits[0, -1]
        except Exception:  # each architecture refuses in its own way
            return False
        tolerance = 1e-3 if self.model.dtype == torch.float32 else 0.2
        return bool(self.kv[-1].any() and (ragged - plain).std() <= tolerance * plain.std())


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    _mask: None,
    *,
    ragged_step: RaggedStep,
    scaling: float | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """Inputs are [1, heads, tokens, d]. Heads that share a KV head become extra query rows."""
    step = ragged_step
    keys, values = step.kv[module.layer_idx]
    keys[step.request, :, step.position] = key[0].transpose(0, 1)
    values[step.request, :, step.position] = value[0].transpose(0, 1)

    if step.visible is None:
        return _attend_causally(query, keys, values, scaling).transpose(1, 2), None

    requests, kv_heads, _longest, head_dim = keys.shape
    group = query.shape[1] // kv_heads
    queries = query.new_zeros(requests, kv_heads, step.visible.shape[2] // group, group, head_dim)
    by_token = query[0].transpose(0, 1)
    queries[step.request, :, step.offset] = by_token.reshape(-1, kv_heads, group, head_dim)
    mixed = scaled_dot_product_attention(
        queries.flatten(2, 3), keys, values, step.visible, scale=scaling
    )
    return mixed.reshape(queries.shape)[step.request, :, step.offset].flatten(1, 2)[None], None


def _attend_causally(query: Tensor, keys: Tensor, values: Tensor, scaling: float | None) -> Tensor:
    """A mask would rule out the flash kernel, and make a prefill compute the hidden pairs too."""
    new, total = query.shape[2], keys.shape[2]
    after_context = causal_lower_right(new, total) if new < total else None
    return scaled_dot_product_attention(
        query, keys, values, after_context, is_causal=new == total, scale=scaling, enable_gqa=True
    )


transformers.AttentionInterface.register(_ATTENTION_NAME, _attend)
