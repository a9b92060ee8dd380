"""The records that the kernels work on. Time is whole nanoseconds, so that it adds up exactly.

A pool has replicas, and a replica has ranks that step together: one, unless attention is data
parallel. Each rank has a queue, a batch and KV blocks of its own.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel
from dspark_sim.policies.policy import MAX_LAG
from dspark_sim.traces.replay import CURSOR_FIELDS

NS_PER_MS = 10**6
NEVER_NS = 2**62
NONE = -1  # no request, or a time that has not come
UNLIMITED_KV_TOKENS = 2**60

REQUEST = np.dtype(
    [
        ("due_ns", np.int64),  # the earliest that the client may send it
        ("sent_ns", np.int64),
        ("enqueued_ns", np.int64),  # when it reached its latest pool; NONE once admitted there
        ("queue_ns", np.int64),  # from reaching a pool to its first step there, over both pools
        ("first_token_ns", np.int64),
        ("finish_ns", np.int64),
        ("earliest_turn", np.int64),  # of its replica: the steps before it were already planned
        ("input_tokens", np.int32),
        ("output_tokens", np.int32),
        ("cached_tokens", np.int32),  # of its prompt, when it was first admitted
        ("rank", np.int32),  # in its latest pool
        ("generated", np.int32),
        ("computed", np.int32),  # tokens whose KV is held
        ("scheduled", np.int32),  # this step's prefill chunk, or its anchor and offered drafts
        ("kv_blocks", np.int32),  # shared ones included
        ("first_chunk", np.int32),  # its prompt's chunks in the prefix cache's arrays
        ("chunks", np.int32),
        ("shared_chunks", np.int32),  # those that it holds through the cache
        ("preemptions", np.int32),
        ("next_waiting", np.int32),
        ("rounds", np.int32),  # decode steps since it was last admitted
        ("recent_rows", np.int32, (MAX_LAG,)),  # a ring of the last `lag` blocks
        *CURSOR_FIELDS,
        ("request_class", np.int8),
        ("decoding", np.bool_),
        ("handed_over", np.bool_),  # the prefill pool is done with it
        ("rejected", np.bool_),  # for either reason below, or because it can never fit
        ("queue_full", np.bool_),
        ("timed_out", np.bool_),
    ],
    align=True,
)


def _integers(*names: str) -> list[tuple[str, Any]]:
    return [(name, np.int64) for name in names]


RANK = np.dtype(
    [
        *_integers("running", "waiting", "first_waiting", "last_waiting"),
        *_integers("batch_start", "batch_size", "held_blocks"),  # of the latest step
        ("free_blocks", np.int64),  # those that only the prefix cache holds are free too
        *_integers("idle_chunks", "oldest_idle", "newest_idle"),  # cached, and in no one's use
        ("reserve_ratio", np.float64),  # SGLang's
    ]
)

REPLICA = np.dtype(
    [
        ("turn", np.int64),  # steps started, and planned steps dropped for want of work
        *_integers("step_ns", "end_ns", "leaving"),  # of the latest step
        *_integers("fewest_tokens", "most_tokens", "most_requests"),  # of a rank, in any step
    ]
)

# What steps did.
COUNTS = np.dtype(
    [
        *_integers("steps", "prefill_tokens", "output_tokens"),
        # These leave out prefills, and the tokens that prefills emit.
        *_integers("rounds", "round_output_tokens", "verified_tokens", "rejected_drafts"),
        # Requests left waiting by a step, by what it had run out of.
        *_integers("waits_for_kv", "waits_for_slot", "waits_for_budget"),
    ]
)
TOTAL, BEFORE_LATEST_STEP = range(2)

# A chunk is a piece of one request's prompt. It enters a rank's cache if no equal one is there.
CHUNK = np.dtype(
    [(name, np.int32) for name in ("prefix", "rank", "users", "next_copy", "older", "newer")]
)


class Engine(NamedTuple):
    max_seqs: int
    max_batched_tokens: int
    block_size: int
    kv_blocks: int
    prompts_arrive_computed: bool
    pipeline_steps: int
    prefill_first: bool
    prefill_only: bool  # a request leaves once its prompt is computed
    max_queue: int


class Cache(NamedTuple):
    """The prefix caches of a pool's ranks. Without block hashes, the arrays are empty."""

    chunks: NDArray[Any]  # CHUNK records, request by request
    first_copy: NDArray[np.int32]  # by prefix: the head of the list of its cached chunks
    chunk_blocks: int  # KV blocks in a chunk


class PoolState(NamedTuple):
    """Replica r of n has the ranks r, r + n, r + 2n..."""

    replicas: NDArray[Any]  # REPLICA records
    counts: NDArray[Any]  # [replicas, 2] COUNTS records: TOTAL and BEFORE_LATEST_STEP
    leaving: NDArray[np.int32]  # [replicas, slots]: who leaves when the latest step ends
    agenda: NDArray[np.int64]
    ranks: NDArray[Any]  # RANK records
    running: NDArray[np.int32]  # [ranks, slots]: indices into `requests`, in order of admission
    drafts: NDArray[np.int32]  # [ranks, slots]: for each decode of the latest step
    requests: NDArray[Any]  # the whole cluster's REQUEST records
    cache: Cache


class Rank(NamedTuple):
    """One rank's view of its pool."""

    number: int
    own: Any  # its RANK record
    replica: Any  # its REPLICA record
    counts: Any  # its replica's totals
    running: NDArray[np.int32]
    drafts: NDArray[np.int32]
    requests: NDArray[Any]
    cache: Cache


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def rank_of(pool: PoolState, replica: int, number: int) -> Rank:
    """Inlined, because a kernel would return copies of the records."""
    return Rank(
        number,
        pool.ranks[number],
        pool.replicas[replica],
        pool.counts[replica, TOTAL],
        pool.running[number],
        pool.drafts[number],
        pool.requests,
        pool.cache,
    )


@inner_kernel
def known_tokens(request: Any) -> int:
    return int(request.input_tokens + request.generated)
