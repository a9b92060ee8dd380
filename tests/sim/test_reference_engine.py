"""The kernels against a slow engine written with lists, from vLLM's rules and the paper's."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dspark_sim.sim.scenario import build_cluster
from tests.builders import random_trace
from tests.strategies import closed_loops, scenarios

TRACE = random_trace(rows=64, responses=1)  # one response, so every request reads the same rows
LOOP = 64 - TRACE.gamma


@dataclass(eq=False)
class Request:
    prompt: int
    output: int
    generated: int = 0
    computed: int = 0
    blocks: int = 0
    decoding: bool = False
    history: list = field(default_factory=list)
    finish_ns: int = -1

    @property
    def row(self):
        return (self.generated - 1) % LOOP

    @property
    def known(self):
        return self.prompt + self.generated


def choose(policy, offered, step_ms, certain):
    """Drafts for each request in `offered`. `step_ms(K)` is the planner's time with K drafts."""

    def ranked(row_of):
        candidates = []
        for order, (request, room) in enumerate(offered.items()):
            row = row_of(request)
            block = np.ones(room) if row is None else TRACE.confidence[row, :room].astype(float)
            candidates += [(-a, j, order, request) for j, a in enumerate(np.cumprod(block))]
        return [(-a, request) for a, _, _, request in sorted(candidates) if -a >= 1e-6]

    if policy.type_name == "threshold":
        low = {r: [*(TRACE.confidence[r.row] < policy.threshold), True] for r in offered}
        return {r: min(room, low[r].index(True)) for r, room in offered.items()}
    if policy.type_name != "dspark":
        return offered
    lag = policy.lag
    current = ranked(lambda r: r.row)
    lagged = ranked(lambda r: r.history[-lag] if len(r.history) >= lag > 0 else None)
    tokens = np.cumsum([certain, *(a for a, _ in (lagged if lag else current))])
    rates = [count / step_ms(drafts) for drafts, count in enumerate(tokens)]
    budget = np.argmax(rates) if lag else np.argmax(np.diff([*rates, 0]) <= 0)
    return {r: [owner for _, owner in current[:budget]].count(r) for r in offered}


def form_batch(run, running, waiting):
    engine, k = run.engine, run.policy.k
    batch, preempted = {}, False

    def blocks_for(tokens):
        return min(math.ceil((tokens + k) / engine.block_size), engine.kv_blocks)

    def free():
        return engine.kv_blocks - sum(request.blocks for request in running)

    def schedule(request):
        tokens = min(
            1 + k if request.decoding else request.known - request.computed,
            engine.max_batched_tokens - sum(batch.values()),
            engine.kv_blocks * engine.block_size - request.computed,
        )
        blocks = max(request.blocks, blocks_for(request.computed + tokens))
        if blocks - request.blocks > free():
            return False
        request.blocks, batch[request] = blocks, tokens
        return True

    while len(batch) < len(running) and sum(batch.values()) < engine.max_batched_tokens:
        if not schedule(running[len(batch)]):
            victim, preempted = running.pop(), True
            victim.computed, victim.blocks, victim.decoding, victim.history = 0, 0, False, []
            waiting.insert(0, victim)
    while waiting and not preempted and sum(batch.values()) < engine.max_batched_tokens:
        if len(running) == engine.max_seqs or blocks_for(waiting[0].known) > free():
            break
        running.append(waiting.pop(0))
        if run.prefill == "none" and not running[-1].generated:
            running[-1].computed = running[-1].prompt - 1
        schedule(running[-1])
    return batch


def step(run, batch):
    """Commits the batch and returns its time."""
    offered = {r: tokens - 1 for r, tokens in batch.items() if r.decoding}
    base = sum(batch.values()) - sum(offered.values())
    certain = sum(r.decoding or r.computed + tokens == r.known for r, tokens in batch.items())
    context = sum(r.computed for r in batch)

    def timer(profile):
        costs = run.policy.costs(profile, 100, 10)
        passes = run.policy.k if run.policy.type_name == "mtp" else min(1, run.policy.k)
        fixed_ms = costs.host_ms[len(batch)] + passes * costs.draft_pass_ms[len(batch)]
        fixed_ms += profile.kv_read_ms_per_token * context
        return lambda drafts: fixed_ms + costs.verify_ms[base + drafts]

    drafts = choose(run.policy, offered, timer(run.planner_profile), certain)
    for request, tokens in batch.items():
        if request.decoding:
            request.history.append(request.row)
            emitted = min(int(TRACE.accepted[request.row]), drafts[request]) + 1
            request.generated = min(request.output, request.generated + emitted)
            request.computed = request.known - 1
        else:
            request.computed += tokens
            request.decoding = request.computed == request.known
            request.generated += request.decoding
    return int(timer(run.profile)(sum(drafts.values())) * 1e6 + 0.5)


@settings(max_examples=200)
@given(scenarios(replicas=(1, 1), loads=closed_loops, delays=st.just({})))
def test_every_request_finishes_at_the_same_nanosecond(run):
    records = build_cluster(replace(run, trace=TRACE), 0, 0).run().requests
    served = records[~records["rejected"]]
    requests = [Request(*pair) for pair in served[["input_tokens", "output_tokens"]].tolist()]
    unsent, waiting, running, now_ns = list(requests), [], [], 0
    while unsent or waiting or running:
        while unsent and len(waiting) + len(running) < run.workload.concurrency:
            waiting.append(unsent.pop(0))
        now_ns += step(run, form_batch(run, running, waiting))
        for request in [r for r in running if r.generated == r.output]:
            request.finish_ns = now_ns
            running.remove(request)
    assert served["finish_ns"].tolist() == [request.finish_ns for request in requests]
