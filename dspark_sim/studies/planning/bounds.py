"""What can be said of a fleet without simulating it, from the mean step at each batch size.

A bound errs only in an option's favour: steps cost their lower convex hull, which no mix of step
sizes can beat, prompts never delay a decode, and a scheduler verifies no draft in vain.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dspark_sim.metrics.intervals import Floats
from dspark_sim.metrics.service import LIMITS, Slo
from dspark_sim.policies.fixed import Fixed, NoSpeculation
from dspark_sim.profiles.costs import Batch, costs_of, step_cost, verify_ms
from dspark_sim.sim.scenario import Scenario
from dspark_sim.sim.state import NS_PER_MS
from dspark_sim.traces.statistics import accept_len
from dspark_sim.workloads.traffic import generate

_SLACK = 1.25  # for what means leave out, such as the requests that may miss the SLO
_LEAST_ATTAINMENT = 0.85  # below it, too many may miss for means to bound anything
_LIKELY_SHARE = 0.7  # of the speed limit, and of capacity, that a passing fleet uses
_BATCH_SIZES = 64


class Bound(NamedTuple):
    least: int  # replicas
    likely: float  # replicas: only a place to start
    ample: float = math.inf  # replicas on which every request is alone, so that more cannot help
    excess: float = 0.0  # above 1, an idle replica is this many times too slow
    limit: str = ""  # that an idle replica comes nearest to breaking


def bound(scenario: Scenario, slos: Sequence[Slo | None]) -> Bound:
    workload, engine = scenario.workload, scenario.engine
    limits_ms = np.max([(slo or Slo()).limits_ms for slo in slos], axis=0)
    attainment = min(slo.attainment if slo else 0.0 for slo in slos)
    steps = _Steps(scenario)
    if not len(steps.inputs):
        return Bound(1, 1.0, 1)

    # A request alone, with every draft accepted.
    k, inputs, outputs = scenario.policy.k, steps.inputs, steps.outputs
    ttft_ms = steps.ms(1, 0, 0, inputs, inputs**2 / 2) * steps.prefills
    round_ms = steps.ms(1, steps.drafts[-1], inputs, 1, 0) * (outputs > 1)
    life_ms = ttft_ms + round_ms * (outputs - 1) / (k + 1)
    ratios = np.array([round_ms / (k + 1), ttft_ms, round_ms, life_ms, life_ms]).T / limits_ms
    excess = float(np.quantile(ratios.max(axis=1), attainment * 0.98, method="lower"))
    limit = LIMITS[int(np.quantile(ratios, attainment, axis=0).argmax())]

    longest_ms = 2 * (ttft_ms + steps.ms(1, k, inputs + outputs, k + 1, 0) * outputs)
    left = np.searchsorted(np.sort(steps.due_ms + longest_ms), steps.due_ms)
    ample = min(workload.concurrency or math.inf, (np.arange(len(left)) + 1 - left).max())
    if workload.sessions or scenario.prefill_pool or scenario.router != "least-loaded":
        ample = math.inf

    tpot_ms = limits_ms[0]
    likely_per_ms, batch = steps.capacity(tpot_ms * _LIKELY_SHARE, is_bound=False)
    if not (rate := workload.mean_rate):
        in_flight = (workload.concurrency or workload.requests) / batch / scenario.dp_ranks
        in_time = workload.requests / limits_ms[-1] / likely_per_ms / scenario.dp_ranks
        likely = max(in_time or in_flight, _holding_all(scenario, steps))
        return Bound(1, likely, ample, excess, limit)
    rate *= workload.calls_per_session
    ranks_per_ms = rate / 1000 * steps.share_that_fits / scenario.dp_ranks
    likely = ranks_per_ms / likely_per_ms / _LIKELY_SHARE
    sheds = workload.timeout_s or scenario.max_queue or workload.concurrency
    if sheds or attainment < _LEAST_ATTAINMENT or not steps.has_one_acceptance:
        return Bound(1, likely, ample, excess, limit)
    most_per_ms = steps.capacity(tpot_ms * _SLACK, is_bound=True)[0] * _SLACK
    if workload.is_timed:  # what arrives last may be served after the span
        life_ms = limits_ms[1] + tpot_ms * np.quantile(outputs, attainment)
        span_ms, drain_ms = workload.span_s * 1000, min(life_ms, *limits_ms[-2:])
        most_per_ms *= 1 + drain_ms / span_ms if drain_ms < math.inf else 2
        most_per_ms += 0 if drain_ms < math.inf else engine.max_seqs / span_ms
    return Bound(max(1, math.ceil(ranks_per_ms / most_per_ms)), likely, ample, excess, limit)


def _holding_all(scenario: Scenario, steps: "_Steps") -> float:
    """The replicas whose caches hold the contexts of all sessions in progress."""
    if scenario.workload.sessions is None or not (scenario.prefix_cache and scenario.kv_tokens):
        return 0.0
    room = max(scenario.kv_tokens, scenario.host_kv_tokens) * scenario.dp_ranks
    return (scenario.workload.concurrency or 0) * float(steps.inputs.mean()) / room


class _Steps:
    """One rank's steps, on the lengths of the requests that it can serve."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario = scenario
        profile, policy, engine = scenario.profile, scenario.policy, scenario.engine
        workload, traffic = scenario.workload, generate(scenario.workload, 0, 0)
        self._kv_tokens = engine.kv_blocks * engine.block_size
        fits = traffic.full_tokens <= min(self._kv_tokens, profile.max_context or math.inf)
        fits[: workload.warm_up] = False
        self.share_that_fits = float(fits[workload.warm_up :].mean())
        self.inputs = traffic.input_tokens[fits].astype(float)
        self.outputs = traffic.output_tokens[fits].astype(float)
        self.due_ms = traffic.due_ns[fits] / NS_PER_MS
        is_cached = scenario.prefix_cache or scenario.prefix_hit_rate
        self.prefills = not (engine.prompts_arrive_computed or is_cached)
        self.is_fixed = isinstance(policy, Fixed | NoSpeculation)
        self.drafts = [policy.k] if self.is_fixed else list(range(policy.k, -1, -1))
        mixes = [workload, *workload.classes, *workload.schedule]
        self.has_one_acceptance = not (policy.k and any(own.domains for own in mixes))  # type: ignore[attr-defined]

        costs, budget = costs_of(profile, policy.drafter, policy.k), engine.max_batched_tokens
        tokens = np.unique(np.clip([1, *profile.verify.tokens, budget], 1, budget))
        requests = np.unique(np.geomspace(1, engine.max_seqs, _BATCH_SIZES).astype(int))
        self._costs = costs._replace(
            verify_ms=_Hull(tokens, verify_ms(profile, tokens)),
            host_ms=_Hull(requests, costs.host_ms[requests]),
            draft_pass_ms=_Hull(requests, costs.draft_pass_ms[requests]),
        )

    def ms(self, requests: Any, drafts: int, context: Any, tokens: Any, pairs: Any) -> Any:
        batch = Batch(requests, drafts, context, pairs, decodes=requests, base_tokens=requests)
        return step_cost(self._costs, batch, tokens).total_ms

    def capacity(self, tpot_ms: float, is_bound: bool) -> tuple[float, float]:
        """The most requests per ms at that speed, and the batch size that gives them."""
        scenario, inputs, decoded = self._scenario, self.inputs, self.outputs - 1 + 1e-3
        context = np.average(inputs + decoded / 2, weights=decoded)
        most = math.inf if scenario.prefix_cache else self._kv_tokens / context
        batch = np.geomspace(1, max(1, min(most, scenario.engine.max_seqs)), _BATCH_SIZES)
        best = 0.0, 1.0
        for k in self.drafts:
            emitted = accept_len(scenario.trace, k)
            verified = emitted if is_bound and not self.is_fixed else k + 1
            ending = batch * emitted / decoded.mean()  # requests in a step
            prompts, pairs = (ending * self.prefills * x.mean() for x in (inputs, inputs**2 / 2))
            decode_ms = self.ms(batch, k, batch * context, batch * verified, 0)
            step_ms = self.ms(batch, k, batch * context, batch * verified + prompts, pairs)
            is_fast = (decode_ms if is_bound else step_ms) <= tpot_ms * emitted
            is_fast[0] = True
            if is_bound:  # the limit lies between two of the sizes
                is_fast[1:] |= is_fast[:-1]
            best = max(best, *zip((ending / step_ms)[is_fast], batch[is_fast], strict=True))
        return best


class _Hull:
    """Indexed like a curve. Past its end, every unit costs the least that any does."""

    def __init__(self, sizes: Any, ms: Floats) -> None:
        corners: list[tuple[float, float]] = []
        for x, y in zip(sizes.tolist(), ms.tolist(), strict=True):
            while len(corners) > 1:
                (x0, y0), (x1, y1) = corners[-2:]
                if (y1 - y0) * (x - x0) < (y - y0) * (x1 - x0):
                    break
                corners.pop()
            corners.append((x, y))
        self._sizes, self._ms = np.transpose(corners)

    def __getitem__(self, counts: Any) -> Any:
        beyond = counts * (self._ms / self._sizes).min()
        return np.where(counts > self._sizes[-1], beyond, np.interp(counts, self._sizes, self._ms))
