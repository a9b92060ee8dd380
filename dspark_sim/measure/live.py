"""Speculative decoding for real, and the check of a trace's replay against it.

The live loop drafts, asks a policy, verifies and samples. It shares only the policy's kernel with
the simulator. The check records a dense trace over that loop's own outputs, so both sides meet the
same texts, and at temperature 0 nothing is left to chance.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dspark_sim.measure.models import Drafter, ModelPair
from dspark_sim.measure.ragged import RaggedModel
from dspark_sim.measure.record import record_blocks
from dspark_sim.measure.sampling import distribution, draw, verify_drafts
from dspark_sim.measure.target import layer_outputs
from dspark_sim.metrics.intervals import ci95
from dspark_sim.policies.policy import Policy, Rule
from dspark_sim.policies.table import ask_rule
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace
from dspark_sim.workloads.traffic import Workload


class Block(NamedTuple):
    drafts: Tensor  # [k]
    q: Tensor  # [k, V]
    confidence: list[float]


@dataclass(eq=False)
class LiveRequest:
    tokens: Tensor  # the prompt, then the output so far
    prompt_tokens: int
    slot: int  # of the KV cache
    drafter: Drafter
    features: list[Tensor] = field(default_factory=list)
    confidences: list[list[float]] = field(default_factory=list)  # of each round's block
    verified_tokens: int = 0  # anchors included

    @property
    def output(self) -> list[int]:
        return self.tokens[self.prompt_tokens :].tolist()


@dataclass(frozen=True)
class LiveLoop:
    pair: ModelPair
    engine: RaggedModel  # around the pair's target; it has a slot for each concurrent request
    rule: Rule
    max_new_tokens: int
    rng: np.random.Generator

    def run(self, prompts: Sequence[Sequence[int]]) -> list[LiveRequest]:
        """A request's first step is its prefill, which emits one token and drafts nothing."""
        waiting, free_slots = deque(prompts), list(range(self.engine.slots))
        admitted: list[LiveRequest] = []
        running: list[LiveRequest] = []
        while waiting or running:
            joining = []
            while waiting and free_slots:
                joining.append(self._prefill(waiting.popleft(), free_slots.pop(0)))
            if running:
                blocks = [self._draft(request) for request in running]
                self._verify(running, blocks, self._ask_policy(running, joining))
            admitted += joining
            free_slots += [r.slot for r in running + joining if self._is_finished(r)]
            running = [r for r in running + joining if not self._is_finished(r)]
        return admitted

    def _prefill(self, prompt: Sequence[int], slot: int) -> LiveRequest:
        tokens = torch.tensor(prompt, device=self.engine.kv.device)
        request = LiveRequest(tokens, len(prompt), slot, self.pair.new_drafter())
        p, features = self._target_pass(tokens, [0], [len(prompt)], slot, logits_to_keep=1)
        request.tokens = torch.cat([tokens, draw(p, self.rng)])
        request.features.append(features)
        return request

    def _draft(self, request: LiveRequest) -> Block:
        drafter, tokens, temperature = request.drafter, request.tokens, self.pair.target.temperature
        drafts, q, confidence = [tokens[-1:]], [torch.empty(0, device=tokens.device)], []
        if self.rule.k:
            if request.confidences:
                drafter.extend(tokens, torch.cat(request.features))
            else:
                drafter.read(tokens, torch.cat(request.features), len(tokens) - 1)
            drafter.begin(torch.tensor([len(tokens) - 1], device=tokens.device))
        for _ in range(self.rule.k):
            logits, slot_confidence = drafter.advance(drafts[-1])
            q.append(distribution(logits, temperature))
            drafts.append(draw(q[-1], self.rng))
            confidence.append(float(slot_confidence))
        request.confidences.append(confidence)
        q_rows = torch.cat(q).reshape(self.rule.k, self.pair.target.vocab_size)
        return Block(torch.cat(drafts)[1:], q_rows, confidence)

    def _ask_policy(self, running: list[LiveRequest], joining: list[LiveRequest]) -> list[int]:
        """A joining request counts as one token, as in a decode pool: its prefill ran apart."""
        blocks_so_far = [request.confidences for request in running]
        return list(ask_rule(self.rule, blocks_so_far, self.rule.k, len(joining)).tolist())

    def _verify(self, running: list[LiveRequest], blocks: list[Block], lengths: list[int]) -> None:
        """Rejected drafts stay in the KV cache until the next round overwrites them."""
        by_slot = sorted(zip(running, blocks, lengths, strict=True), key=lambda own: own[0].slot)
        known, new = [0] * (by_slot[-1][0].slot + 1), [0] * (by_slot[-1][0].slot + 1)
        for request, _, length in by_slot:
            known[request.slot], new[request.slot] = len(request.tokens) - 1, 1 + length
        fed = [torch.cat([r.tokens[-1:], block.drafts[:length]]) for r, block, length in by_slot]
        p, features = (torch.split(t, new) for t in self._target_pass(torch.cat(fed), known, new))
        for request, block, length in by_slot:
            drafts = block.drafts[:length]
            accepted, own_token = verify_drafts(drafts, block.q, p[request.slot], self.rng)
            request.verified_tokens += 1 + length
            for index, token in enumerate([*drafts[:accepted].tolist(), own_token]):
                if not self._is_finished(request):
                    request.tokens = torch.cat([request.tokens, drafts.new_tensor([token])])
                    request.features.append(features[request.slot][index : index + 1])

    def _target_pass(
        self, tokens: Tensor, known: list[int], new: list[int], first_slot: int = 0, **options: Any
    ) -> tuple[Tensor, Tensor]:
        """The target's distributions, and its features, after each token."""
        target, layers = self.pair.target, self.pair.target_layers
        step = self.engine.plan(known, new, first_slot)
        output = self.engine.forward(tokens, step, output_hidden_states=bool(layers), **options)
        p = distribution(output.logits[0, :, : target.vocab_size], target.temperature)
        return p, layer_outputs(output, layers)[0]

    def _is_finished(self, request: LiveRequest) -> bool:
        at_limit = len(request.tokens) - request.prompt_tokens == self.max_new_tokens
        return at_limit or int(request.tokens[-1]) in self.pair.target.stop_tokens


class Lengths(NamedTuple):
    """Tokens emitted and verified per round."""

    accept_len: float
    verify_len: float


class Trial(NamedTuple):
    outputs: list[list[int]]
    live: Lengths
    replayed: Lengths


def run_trial(
    loop: LiveLoop, policy: Policy, profile: Profile, prompts: Sequence[Sequence[int]]
) -> Trial:
    """`loop.rule` is `policy`, planning with `profile`."""
    requests = loop.run(prompts)
    outputs = [request.output for request in requests]
    rounds = sum(len(request.confidences) for request in requests)
    verified_tokens = sum(request.verified_tokens for request in requests)
    live = Lengths(sum(len(output) - 1 for output in outputs) / rounds, verified_tokens / rounds)
    trace, lengths = _record_outputs(loop, requests), [len(output) for output in outputs]
    return Trial(outputs, live, _replay(trace, policy, profile, loop.engine.slots, lengths))


def replay_errors(trials: Sequence[Trial]) -> list[tuple[float, float]]:
    """For each length: the mean relative error of replay, and its 95% half-width over trials."""
    errors = np.array([np.divide(trial.replayed, trial.live) - 1 for trial in trials])
    return [(float(own.mean()), ci95(own)) for own in errors.T]


def _record_outputs(loop: LiveLoop, requests: Sequence[LiveRequest]) -> Trace:
    """Each response ends in a block of filler, so that all its own rows replay."""
    pair, gamma, temperature = loop.pair, loop.rule.k, loop.pair.target.temperature
    accepted, confidence = [], []
    for request in requests:
        step = loop.engine.plan([0], [len(request.tokens) - 1])
        output = loop.engine.forward(
            request.tokens[:-1], step, output_hidden_states=True, logits_to_keep=len(request.output)
        )
        text = (request.tokens, layer_outputs(output, pair.target_layers)[0], request.prompt_tokens)
        p = distribution(output.logits[0, :, : pair.target.vocab_size], temperature)
        rows = record_blocks(pair.drafter, *text, p, gamma, temperature, loop.rng)
        accepted.append(np.pad(rows[0], (0, gamma)).astype(np.int8))
        confidence.append(np.pad(rows[1], [(0, gamma), (0, 0)]))
    bounds, domains = np.cumsum([0, *map(len, accepted)]), (DEFAULT_DOMAIN,) * len(requests)
    return Trace(
        np.concatenate(accepted), np.vstack(confidence), bounds, domains, gamma, dense=True
    )


def _replay(
    trace: Trace, policy: Policy, profile: Profile, concurrency: int, output_tokens: Sequence[int]
) -> Lengths:
    """Request i replays response i of `trace`, in a decode pool."""
    workload = Workload(concurrency, None, 1, 1, requests=len(output_tokens))
    scenario = Scenario(
        trace, profile, profile, policy, workload, "none", 1024, 8192, 16, None, 1, "least-loaded"
    )
    cluster = build_cluster(scenario, seed=0, repeat=0)
    cluster.requests["output_tokens"] = output_tokens
    cluster.requests["response"] = np.arange(len(output_tokens))
    cluster.requests["row"] = trace.bounds[:-1]
    counts = cluster.run().window_counts
    rounds = counts["rounds"]
    return Lengths(counts["round_output_tokens"] / rounds, counts["verified_tokens"] / rounds)
