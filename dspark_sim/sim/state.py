"""The records that the kernels work on. Time is whole nanoseconds, so that it adds up exactly."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.policies.policy import MAX_LAG
from dspark_sim.traces.tape import CURSOR_FIELDS

NS_PER_MS = 10**6
NEVER_NS = 2**62
NONE = -1  # no request, or a time that has not come
UNLIMITED_KV_TOKENS = 2**60

REQUEST = np.dtype(
    [
        ("due_ns", np.int64),  # the earliest that the client may send it
        ("sent_ns", np.int64),
        ("first_token_ns", np.int64),
        ("finish_ns", np.int64),
        ("earliest_turn", np.int64),  # of its replica: the steps before it were already planned
        ("input_tokens", np.int32),
        ("output_tokens", np.int32),
        ("generated", np.int32),
        ("computed", np.int32),  # tokens whose KV is held
        ("scheduled", np.int32),  # this step's prefill chunk, or its anchor and offered drafts
        ("kv_blocks", np.int32),
        ("preemptions", np.int32),
        ("next_waiting", np.int32),
        ("rounds", np.int32),  # decode steps since it was last admitted
        ("recent_rows", np.int32, (MAX_LAG,)),  # a ring of the last `lag` blocks
        *CURSOR_FIELDS,
        ("decoding", np.bool_),
        ("rejected", np.bool_),
    ],
    align=True,
)

REPLICA = np.dtype(
    [
        ("running", np.int64),
        ("first_waiting", np.int64),
        ("last_waiting", np.int64),
        ("free_blocks", np.int64),
        ("turn", np.int64),  # steps started, and planned steps dropped for want of work
        ("step_ns", np.int64),  # of the latest step
        ("fewest_tokens", np.int64),  # in any step
        ("most_tokens", np.int64),
        ("most_requests", np.int64),
    ]
)

# What steps did. The last four leave out prefills, and the tokens that prefills emit.
COUNTS = np.dtype(
    [
        (name, np.int64)
        for name in (
            "steps",
            "prefill_tokens",
            "output_tokens",
            "rounds",
            "round_output_tokens",
            "verified_tokens",
            "rejected_drafts",
        )
    ]
)
TOTAL, BEFORE_LATEST_STEP = range(2)


class Engine(NamedTuple):
    max_seqs: int
    max_batched_tokens: int
    block_size: int
    kv_blocks: int
    prompts_arrive_computed: bool
    pipeline_steps: int


class ReplicaState(NamedTuple):
    own: NDArray[Any]  # one REPLICA record
    counts: NDArray[Any]  # COUNTS records: TOTAL and BEFORE_LATEST_STEP
    running: NDArray[np.int32]  # indices into `requests`, in order of admission
    requests: NDArray[Any]  # the whole cluster's REQUEST records


def new_replica_state(engine: Engine, requests: NDArray[Any]) -> ReplicaState:
    own = np.zeros(1, dtype=REPLICA)
    own["first_waiting"] = own["last_waiting"] = NONE
    own["fewest_tokens"] = engine.max_batched_tokens
    own["free_blocks"] = engine.kv_blocks
    running = np.zeros(engine.max_seqs, dtype=np.int32)
    return ReplicaState(own, np.zeros(2, dtype=COUNTS), running, requests)
