"""Timing a model's steps and its drafters on one device."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dspark_sim.measure.drafters.network import Network
from dspark_sim.measure.profiling import pieces
from dspark_sim.measure.profiling.grid import (
    GRAPH_SIZES,
    Grid,
    Slopes,
    Step,
    rising,
    solve_slopes,
    until_out_of_memory,
)
from dspark_sim.measure.profiling.specimen import Specimen
from dspark_sim.measure.profiling.stopwatch import Stopwatch, Timing, Work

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
            work = pieces.drafting(network, requests, self.grid.context_tokens, slots)
            return self._ms(f"{kind} drafter: {requests} requests", work, capture=True)

        def read_ms(tokens: int) -> float:
            work = pieces.reading(network, tokens)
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
        lengths = pieces.ragged_lengths(step.tokens, step.requests, longest)
        work = pieces.layers_pass(specimen.engine, lengths, step.context_tokens)
        what = (
            f"{role} layers: {step.tokens} tokens, {step.requests} × {step.context_tokens} context"
        )
        return specimen.layer_factor * self._ms(what, work, step.tokens <= GRAPH_SIZES[-1])

    def _head_ms(self, role: str, specimen: Specimen, step: Step) -> float:
        head = specimen.engine.model.get_output_embeddings()
        work = pieces.head_and_sampling(head, step.tokens, step.requests)
        what = f"{role} head and sampling: {step.tokens} tokens"
        return self._ms(what, work, step.tokens <= GRAPH_SIZES[-1])

    def _ms(self, what: str, work: Work, capture: bool) -> float:
        self.timings[what] = self.stopwatch.time(work, capture)
        return self.timings[what].ms
