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
from dspark_sim.metrics.summary import ci95
from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace
from dspark_sim.workloads.traffic import Workload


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
