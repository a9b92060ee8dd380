"""Which steps of a model and its drafters are timed, and how the times become a profile's terms."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy.optimize import isotonic_regression
from torch import Tensor

from dspark_sim.measure import OnProgress
from dspark_sim.measure.drafters.network import Context, KeyValues, Network
from dspark_sim.measure.profiling.random_model import Needs, RandomModel
from dspark_sim.measure.profiling.stopwatch import Stopwatch, Timing, Work, require_memory
from dspark_sim.measure.ragged import RaggedModel
from dspark_sim.measure.sampling import distribution, draw_at

# vLLM's CUDA graphs, in tokens.
GRAPH_SIZES = (1, 2, 4, *range(8, 256, 8), *range(256, 513, 16))
_SHORT_CONTEXT_TOKENS = 16
_PROBE_REQUESTS = 32
_PROBE_CHUNK_TOKENS = 512

_LOGIT_COPIES = 6  # float32 arrays of [tokens, vocabulary] that sampling holds at once

Curve = dict[str, Any]  # as in a profile


class Step(NamedTuple):
    requests: int
    tokens: int
    context_tokens: int  # of each request
    is_prefill: bool = False

    @property
    def prefill_pairs(self) -> int:
        pairs = self.tokens * self.context_tokens + self.tokens * (self.tokens + 1) // 2
        return pairs if self.is_prefill else 0


class Slopes(NamedTuple):
    """The profile's terms beside `verify`, under its names."""

    host_ms_per_request: float = 0.0
    kv_read_ms_per_token: float = 0.0
    prefill_attention_ms_per_pair: float = 0.0

    def ms(self, step: Step) -> float:
        uses = (step.requests, step.requests * step.context_tokens, step.prefill_pairs)
        return float(np.dot(self, uses))


@dataclass(frozen=True)
class Grid:
    gamma: int
    context_tokens: int
    max_requests: int
    max_tokens: int
    graphs: bool

    @property
    def request_counts(self) -> list[int]:
        return _about_doubling(self.max_requests)

    @property
    def chunk_tokens(self) -> int:
        return min(_PROBE_CHUNK_TOKENS, self.max_tokens)

    def steps(self) -> list[Step]:
        """In order of tokens: decodes that verify half their drafts, then prefills."""
        sizes = _about_doubling(self.max_tokens)
        if self.graphs:
            above = [size for size in sizes if size > GRAPH_SIZES[-1]]
            sizes = [size for size in GRAPH_SIZES if size <= self.max_tokens] + above
        return [
            self._decode(size) if self._can_decode(size) else Step(1, size, 0, True)
            for size in sizes
        ]

    def probes(self) -> list[tuple[Step, Step]]:
        """A pair of steps for each slope, differing in its cause and in earlier slopes' alone."""
        many = min(_PROBE_REQUESTS, self.max_requests, self.max_tokens)
        decode = self._decode(min(self.max_tokens, many * (self.gamma + 2) // 2))
        short, long = _SHORT_CONTEXT_TOKENS, _SHORT_CONTEXT_TOKENS + self.context_tokens
        return [
            (Step(math.ceil(many / (self.gamma + 1)), many, short), Step(many, many, short)),
            (decode._replace(context_tokens=short), decode._replace(context_tokens=long)),
            (Step(1, self.chunk_tokens, 0, True), Step(1, self.chunk_tokens, long, True)),
        ]

    def needs(self, vocab_size: int) -> Needs:
        steps = [*self.steps(), *(step for pair in self.probes() for step in pair)]
        capacities = [step.context_tokens + self.most_new_tokens(step) for step in steps]
        return Needs(
            max(capacities),
            max(step.requests * own for step, own in zip(steps, capacities, strict=True)),
            _logit_bytes(max(step.tokens for step in steps if not step.is_prefill), vocab_size),
        )

    def most_new_tokens(self, step: Step) -> int:
        """Of one request."""
        return step.tokens if step.is_prefill else self.gamma + 1

    def _can_decode(self, tokens: int) -> bool:
        return tokens <= self.max_requests * (self.gamma + 1)

    def _decode(self, tokens: int) -> Step:
        requests = max(math.ceil(tokens / (self.gamma + 1)), round(2 * tokens / (self.gamma + 2)))
        return Step(min(requests, self.max_requests), tokens, self.context_tokens)


def time_what_fits(sizes: Iterable[int], time_ms: Callable[[int], float]) -> dict[int, float]:
    """A later size may need less memory: a prefill holds one request's KV, and a decode many."""
    found = {}
    for size in sizes:
        with suppress(torch.OutOfMemoryError):
            found[size] = time_ms(size)
    return found


def solve_slopes(
    probes: Sequence[tuple[Step, Step]], differences_ms: Mapping[int, float]
) -> Slopes:
    """A slope whose probe was not timed, or came out negative, is 0."""
    units = [Slopes(*row) for row in np.eye(len(probes)).tolist()]
    uses = np.array([[unit.ms(more) - unit.ms(less) for unit in units] for less, more in probes])
    found = np.zeros(len(probes))
    if timed := list(differences_ms):
        found[timed] = np.linalg.lstsq(uses[timed][:, timed], list(differences_ms.values()))[0]
    return Slopes(*(float(f"{max(0.0, slope):.4g}") for slope in found))


def monotone(times_ms: Iterable[float]) -> list[float]:
    """The nearest curve that never falls: a dip would be noise that a scheduler then exploits."""
    return [float(f"{max(ms, 1e-4):.4g}") for ms in isotonic_regression(list(times_ms)).x]


def _about_doubling(largest: int) -> list[int]:
    """1, 2, 3, 4, 6, 8, 12, … and `largest`."""
    sizes = {size * 2**power // 2 for size in (2, 3) for power in range(largest.bit_length())}
    return sorted({size for size in sizes if size < largest} | {largest})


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
    require_memory(engine.kv_bytes_per_token * len(new) * capacity_tokens, model.device)
    engine.allocate(len(new), capacity_tokens)
    engine.kv.copy_(torch.randn_like(engine.kv[0]))  # equal requests would wake the same experts
    step = engine.plan([context_tokens] * len(new), new)
    tokens = torch.randint(model.config.vocab_size, (sum(new),), device=model.device)
    return lambda: engine.forward(tokens, step, headless=True)


def head_and_sampling(head: torch.nn.Linear, tokens: int, requests: int) -> Work:
    """Logits for every token, the test of each draft, and one draw for each request."""
    require_memory(_logit_bytes(tokens, head.out_features), head.weight.device)
    hidden = _random(head.weight, tokens, head.in_features)
    q = distribution(head(hidden).detach(), 1.0).flip(0)
    chances = torch.rand(tokens, device=q.device)
    drafts = draw_at(q, chances)[:, None]

    def work() -> tuple[Tensor, Tensor]:
        p = distribution(head(hidden), 1.0)
        kept = chances[:, None] * q.gather(1, drafts) < p.gather(1, drafts)
        return kept, draw_at((p[:requests] - q[:requests]).clamp(min=0), chances[:requests])

    return work


def draft_pass(network: Network, requests: int, context_tokens: int, slots: int) -> Work:
    """A block for each request: its backbone or passes, its sequential head, and its draws."""
    config, weight = network.config, network.fc.weight
    shape = (requests, config.num_key_value_heads, context_tokens, config.head_dim)
    copies = 2 * config.num_hidden_layers + 1
    logit_bytes = _logit_bytes(requests, config.vocab_size)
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
        advance = network.open_blocks(Context(states, by_layer), anchors, previous)
        for _ in range(slots):
            logits, _ = advance(previous[..., None])
            previous = draw_at(distribution(logits[:, 0, 0], 1.0), chances)[:, None]
        return previous

    return work


def context_pass(network: Network, tokens: int) -> Work:
    """Turning the target's features of new tokens into the drafter's keys and values."""
    features = _random(network.fc.weight, 1, tokens, network.config.feature_size)
    next_tokens = torch.ones(1, tokens, dtype=torch.int64, device=features.device)
    return lambda: network.read_context(features, next_tokens)


def _logit_bytes(tokens: int, vocab_size: int) -> int:
    return 4 * _LOGIT_COPIES * tokens * vocab_size


def _random(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape).normal_()


@dataclass
class Bench:
    grid: Grid
    stopwatch: Stopwatch
    on_progress: OnProgress
    timings: dict[str, Timing] = field(default_factory=dict)  # unscaled, by what was timed
    cut_short: list[str] = field(default_factory=list)  # what memory ran out in

    def slopes(self, target: RandomModel) -> Slopes:
        probes = self.grid.probes()

        def difference_ms(index: int) -> float:
            less, more = (self._layers_ms("probe", target, step) for step in probes[index])
            return more - less

        found = self._series("the probes of context and prefill", [0, 1, 2], difference_ms)
        return solve_slopes(probes, found)

    def verify(self, target: RandomModel, slopes: Slopes) -> Curve:
        """What is left of each step once the slopes are taken off."""
        steps, head_ms = {step.tokens: step for step in self.grid.steps()}, 0.0

        def own_ms(tokens: int) -> float:
            nonlocal head_ms
            step = steps[tokens]
            if not step.is_prefill:  # a larger step samples no more than the largest decode
                head_ms = self._head_ms("target", target, step)
            return self._layers_ms("target", target, step) + head_ms - slopes.ms(step)

        found = self._series("the verify steps", list(steps), own_ms)
        return {"tokens": list(found), "ms": monotone(found.values())} if found else {}

    def network_draft(self, network: Network) -> Curve:
        kind, slots = ("block", self.grid.gamma) if network.config.is_block else ("MTP", 1)

        def pass_ms(requests: int) -> float:
            work = draft_pass(network, requests, self.grid.context_tokens, slots)
            return self._ms(f"{kind} drafter: {requests} requests", work, capture=True)

        def read_ms(tokens: int) -> float:
            work = context_pass(network, tokens)
            return self._ms(f"{kind} drafter: reading {tokens} tokens", work, capture=True)

        return self._draft_curve(f"the {kind} drafter", pass_ms, read_ms)

    def model_draft(self, model: RandomModel) -> Curve:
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
        reads_ms = time_what_fits([1, chunk], read_ms)
        extra_ms = max(0.0, reads_ms[chunk] - reads_ms[1]) if len(reads_ms) == 2 else 0.0
        ms_per_token = float(f"{extra_ms / max(1, chunk - 1):.4g}")
        return {
            "requests": list(found),
            "ms": monotone(found.values()),
            "ms_per_token": ms_per_token,
        }

    def _series(
        self, what: str, sizes: list[int], time_ms: Callable[[int], float]
    ) -> dict[int, float]:
        def with_progress(size: int) -> float:
            self.on_progress(f"Timing {what}", sizes.index(size), len(sizes))
            return time_ms(size)

        found = time_what_fits(sizes, with_progress)
        self.on_progress(f"Timing {what}", len(sizes), len(sizes))
        if missed := len(sizes) - len(found):
            self.cut_short.append(f"{what}, at {missed} of {len(sizes)} sizes")
        return found

    def _layers_ms(self, role: str, model: RandomModel, step: Step) -> float:
        lengths = ragged_lengths(step.tokens, step.requests, self.grid.most_new_tokens(step))
        what = (
            f"{role} layers: {step.tokens} tokens, {step.requests} × {step.context_tokens} context"
        )
        try:
            work = layers_pass(model.engine, lengths, step.context_tokens)
            return model.layer_factor * self._ms(what, work, step.tokens <= GRAPH_SIZES[-1])
        finally:
            model.engine.allocate(0, 0)  # the next piece of work needs the memory

    def _head_ms(self, role: str, model: RandomModel, step: Step) -> float:
        head = model.engine.model.get_output_embeddings()
        work = head_and_sampling(head, step.tokens, step.requests)
        what = f"{role} head and sampling: {step.tokens} tokens"
        return self._ms(what, work, step.tokens <= GRAPH_SIZES[-1])

    def _ms(self, what: str, work: Work, capture: bool) -> float:
        self.timings[what] = self.stopwatch.time(work, capture)
        return self.timings[what].ms
