"""Timing a model's steps and its drafters on one device."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from dspark_sim.measure.drafters.network import KeyValues, Memory, Network
from dspark_sim.measure.profiling.grid import (
    GRAPH_SIZES,
    Grid,
    Slopes,
    Step,
    rising,
    solve_slopes,
    until_out_of_memory,
)
from dspark_sim.measure.profiling.random_model import Specimen
from dspark_sim.measure.profiling.stopwatch import Stopwatch, Timing, Work, require_memory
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


Curve = dict[str, Any]  # as in a profile


@dataclass
class Bench:
    grid: Grid
    stopwatch: Stopwatch
    on_progress: Callable[[str, int, int], None]
    timings: dict[str, Timing] = field(default_factory=dict)  # unscaled, by what was timed
    cut_short: list[str] = field(default_factory=list)  # what memory ran out in

    def slopes(self, target: Specimen) -> Slopes:
        probes = self.grid.probes()

        def difference_ms(index: int) -> float:
            less, more = (self._layers_ms("probe", target, step) for step in probes[index])
            return more - less

        found = self._series("the probes of context and prefill", [0, 1, 2], difference_ms)
        return solve_slopes(probes, list(found.values()))

    def verify(self, target: Specimen, slopes: Slopes) -> Curve:
        """What is left of each step once the slopes are taken off."""
        steps, head_ms = {step.tokens: step for step in self.grid.steps()}, 0.0

        def own_ms(tokens: int) -> float:
            nonlocal head_ms
            step = steps[tokens]
            if not step.is_prefill:  # a larger step samples no more than the largest decode
                head_ms = self._head_ms("target", target, step)
            return self._layers_ms("target", target, step) + head_ms - slopes.ms(step)

        found = self._series("the verify steps", list(steps), own_ms)
        return {"tokens": list(found), "ms": rising(found.values())} if found else {}

    def network_draft(self, network: Network) -> Curve:
        kind, slots = ("block", self.grid.gamma) if network.config.is_block else ("MTP", 1)

        def pass_ms(requests: int) -> float:
            work = drafting(network, requests, self.grid.context_tokens, slots)
            return self._ms(f"{kind} drafter: {requests} requests", work, capture=True)

        def read_ms(tokens: int) -> float:
            work = reading(network, tokens)
            return self._ms(f"{kind} drafter: reading {tokens} tokens", work, capture=True)

        return self._draft_curve(f"the {kind} drafter", pass_ms, read_ms)

    def model_draft(self, model: Specimen) -> Curve:
        def pass_ms(requests: int) -> float:
            step = Step(requests, requests, self.grid.context_tokens)
            return sum(
                time_ms("drafter", model, step) for time_ms in (self._layers_ms, self._head_ms)
            )

        def read_ms(tokens: int) -> float:
            return self._layers_ms("drafter", model, Step(1, tokens, 0, is_prefill=True))

        return self._draft_curve("the draft model", pass_ms, read_ms)

    def _draft_curve(
        self, what: str, pass_ms: Callable[[int], float], read_ms: Callable[[int], float]
    ) -> Curve:
        found = self._series(what, self.grid.request_counts, pass_ms)
        if not found:
            return {}
        chunk = self.grid.chunk_tokens
        reads_ms = until_out_of_memory([1, chunk], read_ms)
        extra_ms = max(0.0, reads_ms[chunk] - reads_ms[1]) if chunk in reads_ms else 0.0
        ms_per_token = float(f"{extra_ms / max(1, chunk - 1):.4g}")
        return {"requests": list(found), "ms": rising(found.values()), "ms_per_token": ms_per_token}

    def _series(
        self, what: str, sizes: list[int], time_ms: Callable[[int], float]
    ) -> dict[int, float]:
        def with_progress(size: int) -> float:
            self.on_progress(f"Timing {what}", sizes.index(size), len(sizes))
            return time_ms(size)

        found = until_out_of_memory(sizes, with_progress)
        self.on_progress(f"Timing {what}", len(sizes), len(sizes))
        if len(found) < len(sizes):
            self.cut_short.append(f"{what}, after {len(found)} of {len(sizes)} sizes")
        return found

    def _layers_ms(self, role: str, specimen: Specimen, step: Step) -> float:
        longest = step.tokens if step.is_prefill else self.grid.gamma + 1
        lengths = ragged_lengths(step.tokens, step.requests, longest)
        work = layers_pass(specimen.engine, lengths, step.context_tokens)
        what = (
            f"{role} layers: {step.tokens} tokens, {step.requests} × {step.context_tokens} context"
        )
        return specimen.layer_factor * self._ms(what, work, step.tokens <= GRAPH_SIZES[-1])

    def _head_ms(self, role: str, specimen: Specimen, step: Step) -> float:
        head = specimen.engine.model.get_output_embeddings()
        work = head_and_sampling(head, step.tokens, step.requests)
        what = f"{role} head and sampling: {step.tokens} tokens"
        return self._ms(what, work, step.tokens <= GRAPH_SIZES[-1])

    def _ms(self, what: str, work: Work, capture: bool) -> float:
        self.timings[what] = self.stopwatch.time(work, capture)
        return self.timings[what].ms
