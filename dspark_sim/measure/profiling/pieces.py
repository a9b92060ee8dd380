"""The pieces of a step, each set up as work of fixed shapes that never waits for the host."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dspark_sim.measure.drafters.layers import KeyValues
from dspark_sim.measure.drafters.network import Memory, Network
from dspark_sim.measure.profiling.stopwatch import Work, require_memory
from dspark_sim.measure.ragged import RaggedModel
from dspark_sim.measure.sampling import distribution, draw_at

_LOGIT_COPIES = 6  # float32 arrays of [tokens, vocabulary] that sampling holds at once


def ragged_lengths(tokens: int, requests: int, longest: int) -> list[int]:
    """Lengths from 1 to `longest` that add up to `tokens`, and are as uneven as a scheduler's."""
    lengths = [tokens // requests + (index < tokens % requests) for index in range(requests)]
    for index in range(0, requests - 1, 2):
        moved = min(longest - lengths[index], lengths[index + 1] - 1, 1 + index // 2 % longest)
        lengths[index] += max(0, moved)
        lengths[index + 1] -= max(0, moved)
    return lengths


def layers_pass(engine: RaggedModel, new: Sequence[int], context_tokens: int) -> Work:
    """The decoder layers, on requests that hold `context_tokens` each in a real KV cache."""
    model, capacity_tokens = engine.model, context_tokens + max(new)
    engine.allocate(0, 0)
    require_memory(engine.kv_bytes_per_token * len(new) * capacity_tokens, model.device)
    engine.allocate(len(new), capacity_tokens)
    engine.kv.copy_(torch.randn_like(engine.kv[0]))  # equal requests would wake the same experts
    step = engine.plan([context_tokens] * len(new), new)
    tokens = torch.randint(model.config.vocab_size, (sum(new),), device=model.device)
    return lambda: engine.forward(tokens, step, headless=True)


def head_and_sampling(head: torch.nn.Linear, tokens: int, requests: int) -> Work:
    """Logits for every token, the test of each draft, and one draw for each request."""
    require_memory(4 * _LOGIT_COPIES * tokens * head.out_features, head.weight.device)
    hidden = head.weight.new_empty(tokens, head.in_features).normal_()
    q = distribution(head(hidden).detach(), 1.0).flip(0)
    chances = torch.rand(tokens, device=q.device)
    drafts = draw_at(q, chances)[:, None]

    def work() -> tuple[Tensor, Tensor]:
        p = distribution(head(hidden), 1.0)
        kept = chances[:, None] * q.gather(1, drafts) < p.gather(1, drafts)
        return kept, draw_at((p[:requests] - q[:requests]).clamp(min=0), chances[:requests])

    return work


def drafting(network: Network, requests: int, context_tokens: int, slots: int) -> Work:
    """A block for each request: its backbone or passes, its sequential head, and its draws."""
    config, weight = network.config, network.fc.weight
    shape = (requests, config.num_key_value_heads, context_tokens, config.head_dim)
    copies = 2 * config.num_hidden_layers + 1
    logit_bytes = 4 * _LOGIT_COPIES * requests * config.vocab_size
    require_memory(
        copies * torch.Size(shape).numel() * weight.itemsize + logit_bytes, weight.device
    )
    by_layer = [
        KeyValues(*(_random(weight, *shape[1:]).repeat(requests, 1, 1, 1) for _ in range(2)))
        for _ in network.layers
    ]
    states = _random(weight, context_tokens, config.hidden_size).expand(requests, -1, -1)
    anchors = torch.full((requests, 1), context_tokens, device=weight.device)
    chances = torch.rand(requests, device=weight.device)

    def work() -> Tensor:
        previous = torch.ones_like(anchors)
        advance = network.open_blocks(Memory(states, by_layer), anchors, previous)
        for _ in range(slots):
            logits, _ = advance(previous[..., None])
            previous = draw_at(distribution(logits[:, 0, 0], 1.0), chances)[:, None]
        return previous

    return work


def reading(network: Network, tokens: int) -> Work:
    """Turning the target's features of new tokens into the drafter's keys and values."""
    features = _random(network.fc.weight, 1, tokens, network.config.feature_size)
    next_tokens = torch.ones(1, tokens, dtype=torch.int64, device=features.device)
    return lambda: network.remember(features, next_tokens)


def _random(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape).normal_()
