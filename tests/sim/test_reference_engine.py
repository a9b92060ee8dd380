"""The kernels against a slow engine written with lists, from vLLM's rules and the paper's."""

import math
from dataclasses import dataclass, field, replace
from itertools import takewhile, zip_longest

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dspark_sim.sim.scenario import build_cluster
from dspark_sim.workloads.traffic import Workload
from tests.builders import log_of, random_trace
from tests.strategies import closed_loops, scenarios

TRACE = random_trace(rows=64, responses=1)  # one response, so every request reads the same rows
LOOP = 64 - TRACE.gamma


# Lookahead beyond k, extra budget, and whether a block's hash covers the next token.
RULES = {
    "dspark": (0, 0, False),
    "dflash": (1, 0, False),
    "mtp": (0, 0, True),
    "eagle": (0, 0, True),
    "draft_model": (0, 1, False),
}


@dataclass(eq=False)
class Request:
    prompt: int
    output: int
    due_ns: int = 0
    text: str = ""  # a letter for each block that has a hash
    generated: int = 0
    computed: int = 0  # scheduled tokens included
    blocks: list = field(default_factory=list)  # the keys of cached ones, then None for its own
    decoding: bool = False
    history: list = field(default_factory=list)
    first_token_ns: int = -1
    latest_token_ns: int = -1
    longest_gap_ns: int = 0
    finish_ns: int = -1
    preemptions: int = 0
    cached_tokens: int = 0
    host_tokens: int = 0

    @property
    def row(self):
        return (self.generated - 1) % LOOP

    @property
    def known(self):
        return self.prompt + self.generated


@dataclass
class Work:
    """A request's part in a planned step."""

    tokens: int
    start: int
    chunk: int  # 0 for a decode
    samples: bool
    needs_drafts: bool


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


class Engine:
    def __init__(self, run):
        self.run, self.k, self.size = run, run.policy.k, run.block_size
        self.method = run.policy.drafter.method if self.k else None
        more, self.extra, self.covers_next = RULES.get(self.method, (0, 0, False))
        self.lookahead, self.budget = self.k + more, run.max_num_batched_tokens
        if self.method == "ngram":  # a lookup has no KV
            self.lookahead = 0
        self.slots = min(run.max_num_seqs, self.budget)
        if self.method in ("dspark", "dflash"):
            self.slots = min(self.slots, max(1, self.budget // self.lookahead))
        self.pool = (run.kv_tokens or 10**9) // self.size
        self.waiting, self.running, self.plans, self.idle = [], [], [], []
        self.host, self.writes_through = [], run.host_kv_policy == "write_through"

    def key(self, request, block):
        end = block + 1 + self.covers_next
        return request.text[:end] if end <= len(request.text) else (request, block)

    def in_use(self):
        return {key for request in self.running for key in request.blocks if key}

    def free(self):
        own = sum(request.blocks.count(None) for request in self.running)
        return self.pool - own - len(self.in_use())

    def blocks_for(self, tokens):
        return min(math.ceil(tokens / self.size), self.pool)

    def allocate(self, request, tokens):
        more = self.blocks_for(request.computed + tokens + self.lookahead) - len(request.blocks)
        if more > self.free():
            return False
        request.blocks += [None] * more
        while len(self.idle) > self.free():
            evicted = self.idle.pop(0)
            self.keep_on_host([] if self.writes_through else [evicted])
        return True

    def keep_on_host(self, keys):
        """The first of them becomes the most recently used."""
        self.host = [key for key in self.host if key not in keys] + keys[::-1]
        del self.host[: max(0, len(self.host) - self.run.host_kv_tokens // self.size)]

    def cache(self, request, tokens):
        for block in range(tokens // self.size if self.run.prefix_cache else 0):
            request.blocks[block] = self.key(request, block)
        self.idle = [key for key in self.idle if key not in request.blocks]
        self.host = [key for key in self.host if self.writes_through or key not in request.blocks]

    def hit(self, request):
        """The keys on the GPU, those after them on the host, and the tokens of both."""
        if self.run.prefill == "none":
            return [], [], 0 if request.generated else request.prompt - 1
        keys = [self.key(request, block) for block in range((request.known - 1) // self.size)]
        cached = {*self.idle, *self.in_use()}
        on_gpu = list(takewhile(cached.__contains__, keys))
        on_host = list(takewhile(self.host.__contains__, keys[len(on_gpu) :]))
        return on_gpu, on_host, len(on_gpu + on_host) * self.size

    def release(self, request):
        self.running.remove(request)
        self.idle += [key for key in request.blocks[::-1] if key and key not in self.in_use()]
        if self.writes_through:
            self.keep_on_host([key for key in request.blocks[: request.prompt // self.size] if key])
        request.computed, request.blocks, request.decoding = 0, [], False

    def promised(self, request):
        """Its output if every step in flight gives it one token."""
        return request.generated + sum(p[request].samples for p in self.plans if request in p)

    def add(self, plan, request, tokens, padding=0):
        samples = request.decoding or request.computed + tokens >= request.known
        needs_drafts = samples and self.promised(request) + 1 < request.output
        chunk = 0 if request.decoding else tokens - padding
        plan[request] = Work(tokens, request.computed, chunk, samples, needs_drafts)
        request.computed, request.decoding = request.computed + tokens, samples
        self.cache(request, min(request.computed, request.known - self.covers_next))

    def plan(self):
        plan, preempted = {}, False

        def left():
            return self.budget - self.extra - sum(w.tokens + self.extra for w in plan.values())

        for request in list(self.running):
            wanted = 1 + self.k if request.decoding else request.known - request.computed
            tokens = min(wanted, left(), self.pool * self.size - request.computed)
            if tokens <= 0 or self.promised(request) >= request.output:
                continue
            while request in self.running and not self.allocate(request, tokens):
                self.release(victim := self.running[-1])
                victim.history, victim.preemptions, preempted = [], victim.preemptions + 1, True
                self.waiting.insert(0, victim)
            if request in self.running:
                self.add(plan, request, tokens)

        has_running, has_prefills = bool(plan), any(work.chunk for work in plan.values())
        while self.waiting and not preempted and left() > 0 and len(self.running) < self.slots:
            request = self.waiting[0]
            keys, on_host, hit = self.hit(request)
            tokens, padding = min(request.known - hit, left()), 0
            is_last_token = request.known - hit == 1 and self.run.prefill != "none"
            if is_last_token and not has_prefills and (hit or has_running):
                padding = min(self.k, self.budget - self.extra - 1)
            tokens += padding
            room = self.blocks_for(max(request.known, hit + tokens + self.lookahead))
            fits = tokens <= left() and room - len(self.in_use() & {*keys}) <= self.free()
            if not fits or any(request in earlier for earlier in self.plans):
                break
            self.running.append(self.waiting.pop(0))
            request.blocks, request.computed = keys, hit
            self.idle = [key for key in self.idle if key not in keys]
            if not request.preemptions:
                request.host_tokens = len(on_host) * self.size
                request.cached_tokens = len(keys) * self.size + request.host_tokens
            if on_host:
                self.keep_on_host(keys * self.writes_through + on_host)
            self.allocate(request, tokens)
            self.add(plan, request, tokens, padding)
        return plan

    def step(self, now_ns):
        """Runs the oldest plan, and returns when it ends."""
        run, plan = self.run, self.plans.pop(0)
        offered = {r: work.tokens - 1 for r, work in plan.items() if not work.chunk}
        base = sum(work.tokens for work in plan.values()) - sum(offered.values())
        context = sum(work.start if work.chunk else r.known - 1 for r, work in plan.items())
        passes = 1 if self.method in ("dspark", "dflash") else self.k
        passes *= self.method != "ngram" and any(work.needs_drafts for work in plan.values())

        def timer(profile):
            costs = run.policy.costs(profile, 100, 10)
            fixed_ms = costs.host_ms[len(plan)] + passes * costs.draft_pass_ms[len(plan)]
            fixed_ms += profile.kv_read_ms_per_token * context
            return lambda drafts: fixed_ms + costs.verify_ms[base + drafts]

        certain = sum(work.samples for work in plan.values())
        drafts = choose(run.policy, offered, timer(run.planner_profile), certain)
        now_ns += int(timer(run.profile)(sum(drafts.values())) * 1e6 + 0.5)
        for request, work in plan.items():
            if request.finish_ns >= 0:
                request.history.append(request.row)
                continue
            emitted = int(work.samples)
            if not work.chunk:
                request.history += [request.row] * (request in self.running)
                emitted += min(int(TRACE.accepted[request.row]), drafts[request])
            if emitted and not request.generated:
                request.first_token_ns = request.latest_token_ns = now_ns
            if emitted:
                gap_ns, request.latest_token_ns = now_ns - request.latest_token_ns, now_ns
                request.longest_gap_ns = max(request.longest_gap_ns, gap_ns)
            request.generated = min(request.output, request.generated + emitted)
            if request in self.running and work.samples:
                request.computed -= work.tokens - (work.chunk or emitted)
                self.cache(request, request.known - 1)
            if request.generated == request.output:
                request.finish_ns = now_ns
                (self.release if request in self.running else self.waiting.remove)(request)
        return now_ns


def assert_served_alike(run, texts=()):
    records = build_cluster(replace(run, trace=TRACE), 0, 0).run().requests
    rows = records[["input_tokens", "output_tokens", "due_ns"]].tolist()
    requests = [Request(*row, text) for row, text in zip_longest(rows, texts, fillvalue="")]
    requests = [
        r for r, rejected in zip(requests, records["rejected"], strict=True) if not rejected
    ]
    engine, unsent, now_ns = Engine(run), list(requests), 0
    while unsent or engine.waiting or engine.running or engine.plans:
        if not (engine.waiting or engine.running or engine.plans):
            now_ns = max(now_ns, unsent[0].due_ns)
        while unsent and unsent[0].due_ns <= now_ns:
            if len(engine.waiting) + len(engine.running) == run.workload.concurrency:
                break
            engine.waiting.append(unsent.pop(0))
        while len(engine.plans) <= run.profile.pipeline_steps and (plan := engine.plan()):
            engine.plans.append(plan)
        now_ns = engine.step(now_ns)
    times = ("first_token_ns", "longest_gap_ns", "finish_ns")
    for name in (*times, "preemptions", "cached_tokens", "host_tokens"):
        assert records[~records["rejected"]][name].tolist() == [getattr(r, name) for r in requests]


pipelines = st.sampled_from([{"pipeline_steps": steps} for steps in (0, 1, 1, 2)])


@settings(max_examples=200)
@given(scenarios(replicas=(1, 1), loads=closed_loops, delays=pipelines))
def test_every_request_finishes_at_the_same_nanosecond(run):
    assert_served_alike(run)


@st.composite
def conversations(draw, fewest=4, tick_ms=10):
    """Requests whose prompts and outputs are blocks of 4 tokens, and some tokens more."""
    texts, arrivals = [], []
    for tick in sorted(draw(st.lists(st.integers(0, 30), min_size=fewest, max_size=fewest + 12))):
        start = draw(st.sampled_from(["", *texts]))[:6]
        prompt = len(start) * 4 + draw(st.integers(0 if start else 1, 6))
        output = draw(st.integers(1, 16))
        blocks = (prompt + output * draw(st.booleans())) // 4
        texts.append(
            start + draw(st.text("ab", min_size=blocks - len(start), max_size=blocks - len(start)))
        )
        arrivals.append((tick_ms * tick, prompt, output))
    hashes = log_of([(0, text, 1) for text in texts]).hashes
    return replace(log_of(arrivals), hashes=hashes), texts


def assert_cached_alike(run, conversation, kv_blocks, **changes):
    log, texts = conversation
    workload = Workload(None, None, 1, 1, len(log), arrivals=log)
    changes |= {"prefill": "chunked", "block_size": 4, "kv_tokens": 4 * kv_blocks}
    assert_served_alike(replace(run, workload=workload, prefix_cache=True, **changes), texts)


@settings(max_examples=300)
@given(scenarios(replicas=(1, 1), delays=pipelines), conversations(), st.integers(12, 30))
def test_and_with_a_prefix_cache(run, conversation, kv_blocks):
    assert_cached_alike(run, conversation, kv_blocks)


@settings(max_examples=150)
@given(
    scenarios(replicas=(1, 1), delays=pipelines),
    conversations(fewest=16, tick_ms=50),
    st.sampled_from([60, 100, 12, 40]),
    st.sampled_from(["write_through", "write_back"]),
)
def test_and_with_a_host_tier_that_loads_at_once(run, conversation, tokens, policy):
    assert_cached_alike(run, conversation, 10, host_kv_tokens=tokens, host_kv_policy=policy)
