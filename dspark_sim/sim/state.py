"""The records that the kernels work on. Time is whole nanoseconds, so that it adds up exactly.

A pool has replicas, and a replica has ranks that step together: one, unless attention is data
parallel. Each rank has a queue, a batch and KV blocks of its own. A block is always of KV, and a
chunk is always the part of a prefill that one step computes.
"""

from typing import Annotated, NamedTuple

import numpy as np

from dspark_sim.jit import Array, Bool, Float64, Int8, Int32, Int64, Record, inlined, inner_kernel
from dspark_sim.policies.policy import MAX_LAG
from dspark_sim.traces.replay import Cursor

NS_PER_MS = 10**6
NEVER_NS = 2**62
NONE = -1  # no request, or a time that has not come
UNLIMITED_KV_TOKENS = 2**60
TOTAL, BEFORE_LATEST_STEP = range(2)
GPU, HOST = range(2)  # a rank's tiers of cache are numbered 2 * rank + these


class Request(Cursor):
    """Its index among the cluster's requests is its id, whenever it is sent."""

    due_ns: Int64  # the earliest that the client may send it; with `waits_for`, after that leaves
    sent_ns: Int64
    enqueued_ns: Int64  # when it reached its latest pool; NONE once admitted there
    queue_ns: Int64  # from reaching a pool to its first step there, over both pools
    first_token_ns: Int64
    latest_token_ns: Int64
    longest_gap_ns: Int64  # between two steps in which it emitted
    finish_ns: Int64
    loaded_ns: Int64  # when its hit on the host has reached the GPU

    input_tokens: Int32
    output_tokens: Int32
    generated: Int32  # output tokens so far
    computed: Int32  # tokens whose KV has been computed
    tokens_in_flight: Int32  # planned since then, drafts included
    unread: Int32  # computed tokens that the drafter was skipped for
    kv_blocks: Int32  # shared ones included
    rounds: Int32  # decode steps since it was last admitted
    recent_rows: Annotated[Array[int], (np.int32, MAX_LAG)]  # a ring of its last `lag` rows

    cached_tokens: Int32  # of its prompt, when it was first admitted
    host_tokens: Int32  # those of them that were on the host
    recomputed_tokens: Int32  # those after them that some rank had computed before
    first_segment: Int32  # these three are as in `workloads.texts.Texts`
    segments: Int32
    prefix_offset: Int32
    shared_segments: Int32  # those that it holds through the cache
    rank: Int32  # in its latest pool
    next_waiting: Int32  # the id of the request behind it in the queue
    waits_for: Int32  # the id of a request that must leave before it is sent, or NONE
    session: Int32
    preemptions: Int32

    request_class: Int8
    steps_in_flight: Int8  # planned, and not yet ended
    samples_in_flight: Int8  # those of them in which it emits
    is_running: Bool
    decoding: Bool  # the end of its prefill has been planned
    handed_over: Bool  # the prefill pool is done with it
    rejected: Bool  # for either reason below, or because it can never fit
    queue_full: Bool
    timed_out: Bool


class Scheduled(Record):
    """One request's part in a planned step."""

    request: Int32
    tokens: Int32  # of the budget: its anchor and drafts, or its chunk and padding
    chunk: Int32  # prefill tokens, or 0 for a decode
    start: Int32  # the tokens before its chunk
    drafts: Int8  # that the policy chose to verify
    samples: Bool  # it emits: it is a decode, or a last chunk
    needs_drafts: Bool  # it may go on after this step


class Plan(Record):
    size: Int64  # requests
    draft_length: Int64
    loaded_ns: Int64  # its step cannot end before this


class RankState(Record):
    running: Int64  # requests
    waiting: Int64
    first_waiting: Int64  # ids
    last_waiting: Int64
    free_blocks: Int64  # those that only the prefix cache holds are free too
    link_free_ns: Int64  # when the loads from the host are over
    reserve_ratio: Float64  # SGLang's share of the owed output that admission keeps KV for

    first_plan: Int64  # its place in the ring
    plans: Int64  # that have not run
    planned_requests: Int64  # these two are of the latest plan
    held_blocks: Int64
    batch_size: Int64  # of the latest step


class Replica(Record):
    step_ns: Int64  # these three are of the latest step
    end_ns: Int64
    leaving: Int64  # requests
    fewest_tokens: Int64  # these three are of a rank, in any step
    most_tokens: Int64
    most_requests: Int64


class Counts(Record):
    """What steps did."""

    steps: Int64
    prefill_tokens: Int64
    output_tokens: Int64
    # These leave out prefills, and the tokens that prefills emit.
    rounds: Int64
    round_output_tokens: Int64
    verified_tokens: Int64
    rejected_drafts: Int64
    # Requests left waiting by a step, by what it had run out of.
    waits_for_kv: Int64
    waits_for_slot: Int64
    waits_for_budget: Int64


class Node(Record):
    """Consecutive segments of a text, in one tier of a rank's cache and with the same users."""

    first_segment: Int32  # these two are those of a request that has the text
    prefix_offset: Int32
    start: Int32  # places in the text
    end: Int32
    tier: Int32
    users: Int32  # running requests that hold it
    next_copy: Int32  # a node in another tier that starts with the same segment
    older: Int32  # its neighbours among the idle nodes
    newer: Int32


class IdleList(Record):
    """The nodes of a tier that no request uses. On the host, that is all of them."""

    segments: Int64
    oldest: Int64
    newest: Int64


class Engine(NamedTuple):
    max_seqs: int
    max_batched_tokens: int
    block_size: int  # in tokens
    kv_blocks: int
    lookahead: int  # KV slots that a request holds for the drafter
    extra_budget: int  # tokens of the budget that the drafter takes for each request
    hash_covers_next_token: bool  # a cached block is equal only if the token after it is
    pads_admissions: bool
    min_free_slots: int  # before SGLang starts a prefill
    prompts_arrive_computed: bool
    pipeline_steps: int  # planned ahead of the one that runs
    prefill_first: bool
    prefill_only: bool  # a request leaves once its prompt is computed
    max_queue: int


class HostTier(NamedTuple):
    segments: int = 0  # that a rank's host holds
    load_ns_per_token: float = 0.0
    writes_through: bool = False  # it copies what the GPU has, instead of taking what that evicts
    writes_output: bool = True


class Cache(NamedTuple):
    """The prefix caches of a pool's ranks. Without caching, a segment has no blocks."""

    prefixes: Array[int]  # these two are as in `workloads.texts.Texts`
    common_segments: int
    first_copy: Array[int]  # by prefix: the head of the list of the nodes that start with it
    was_computed: Array[bool]  # by prefix
    nodes: Array[Node]
    spare: Array[int]  # of `nodes`: the head of the list of dropped ones, and the first unused
    idle: Array[IdleList]  # by tier
    segment_blocks: int  # KV blocks in a segment
    segment_tokens: int
    host: HostTier


class PoolState(NamedTuple):
    """Replica r of n has the ranks r, r + n, r + 2n..."""

    replicas: Array[Replica]
    counts: Array[Counts]  # [replicas, 2]: TOTAL and BEFORE_LATEST_STEP
    leaving: Array[Array[int]]  # [replicas, slots]: who leaves when the latest step ends
    agenda: Array[int]  # a tournament tree, whose nodes hold (start, replica)
    ranks: Array[RankState]
    running: Array[Array[int]]  # [ranks, slots]: ids, in order of admission
    plans: Array[Array[Plan]]  # [ranks, pipeline_steps + 1]: a ring
    scheduled: Array[Array[Array[Scheduled]]]  # as `plans`, by slot
    requests: Array[Request]  # the whole cluster's
    cache: Cache


class Rank(NamedTuple):
    """One rank's view of its pool."""

    number: int
    own: RankState
    replica: Replica
    counts: Counts  # its replica's totals
    running: Array[int]
    plans: Array[Plan]
    scheduled: Array[Array[Scheduled]]
    requests: Array[Request]
    cache: Cache


@inlined
def rank_of(pool: PoolState, replica: int, number: int) -> Rank:
    return Rank(
        number,
        pool.ranks[number],
        pool.replicas[replica],
        pool.counts[replica, TOTAL],
        pool.running[number],
        pool.plans[number],
        pool.scheduled[number],
        pool.requests,
        pool.cache,
    )


@inner_kernel
def known_tokens(request: Request) -> int:
    return request.input_tokens + request.generated


@inner_kernel
def planned_tokens(request: Request) -> int:
    """What vLLM calls `num_computed_tokens`."""
    return request.computed + request.tokens_in_flight


COUNT_NAMES = tuple(Counts.__annotations__)
