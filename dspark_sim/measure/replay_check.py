"""Replay against reality: record a dense trace over a live run's own outputs, and simulate it.

Both sides then meet the same texts. What is left to chance is which drafts were proposed and
accepted along them, and at temperature 0 nothing is.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspark_sim.measure.blocks import record_blocks
from dspark_sim.measure.live import LiveLoop, LiveRequest
from dspark_sim.measure.sampling import distribution
from dspark_sim.measure.target import layer_outputs
from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace
from dspark_sim.workloads.traffic import Workload


class Lengths(NamedTuple):
    """Tokens emitted and verified per round."""

    accept_len: float
    verify_len: float


def live_lengths(requests: Sequence[LiveRequest]) -> Lengths:
    rounds = sum(len(request.confidences) for request in requests)
    emitted = sum(len(request.output) - 1 for request in requests)
    return Lengths(emitted / rounds, sum(request.verified_tokens for request in requests) / rounds)


def record_outputs(loop: LiveLoop, requests: Sequence[LiveRequest], count: int) -> list[Trace]:
    """`count` independent recordings. Each response ends in filler, so all its rows replay."""
    pair, gamma, temperature = loop.pair, loop.rule.k, loop.pair.target.temperature
    accepted, confidence = [], []
    for request in requests:
        output = loop.engine.forward(
            request.tokens[:-1],
            loop.engine.plan([0], [len(request.tokens) - 1]),
            output_hidden_states=True,
        )
        logits = output.logits[0, request.prompt_tokens - 1 :, : pair.target.vocab_size]
        text = (request.tokens, layer_outputs(output, pair.target_layers)[0], request.prompt_tokens)
        p = distribution(logits, temperature)
        rows = [
            record_blocks(pair.drafter, *text, p, gamma, temperature, loop.rng)
            for _ in range(count)
        ]
        accepted.append(np.pad([own for own, _ in rows], [(0, 0), (0, gamma)]))
        confidence.append(np.pad([own for _, own in rows], [(0, 0), (0, gamma), (0, 0)]))
    bounds = np.cumsum([0, *(own.shape[1] for own in accepted)])
    domains = (DEFAULT_DOMAIN,) * len(requests)
    return [
        Trace(own.astype(np.int8), own_confidence, bounds, domains, gamma, dense=True)
        for own, own_confidence in zip(np.hstack(accepted), np.hstack(confidence), strict=True)
    ]


def replayed_lengths(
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
