"""What comes of a step: tokens are emitted, cursors move on, and finished requests leave."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel
from dspark_sim.sim.prefix_cache import release_blocks, share_computed_chunks
from dspark_sim.sim.state import Engine, PoolState, Rank, known_tokens, rank_of
from dspark_sim.traces.replay import Replay, advance_cursor


@inner_kernel
def commit(pool: PoolState, engine: Engine, replay: Replay, replica: int) -> None:
    for number in range(replica, len(pool.ranks), len(pool.replicas)):
        _commit_rank(rank_of(pool, replica, number), engine, replay, pool.leaving[replica])
    pool.replicas[replica].turn += 1


@inner_kernel
def _commit_rank(rank: Rank, engine: Engine, replay: Replay, leaving: NDArray[np.int32]) -> None:
    """Apply the step's outcome to the rank's requests, and list those that leave with it."""
    own, replica = rank.own, rank.replica
    slot, staying, batch_end = 0, own.batch_start, own.batch_start + own.batch_size
    for place in range(own.batch_start, own.running):
        index = rank.running[place]
        request = rank.requests[index]
        leaves = False
        if place < batch_end and request.decoding:
            _commit_round(request, rank.drafts[slot], replay, rank.counts)
            slot += 1
        elif place < batch_end:
            leaves = _commit_prefill(rank, engine, request, replay)

        if request.generated == request.output_tokens:
            request.finish_ns, leaves = replica.end_ns, True
        if leaves:
            release_blocks(rank, request)
            leaving[replica.leaving] = index
            replica.leaving += 1
        else:
            rank.running[staying] = index
            staying += 1
    own.running = staying


@inner_kernel
def _commit_round(request: Any, drafts: int, replay: Replay, counts: Any) -> None:
    accepted = min(replay.accepted[request.row], drafts)
    emitted = min(accepted + 1, request.output_tokens - request.generated)
    request.generated += emitted
    request.computed += emitted
    request.rounds += 1
    advance_cursor(request, replay, emitted if replay.dense else 1)
    counts.rounds += 1
    counts.output_tokens += emitted
    counts.round_output_tokens += emitted
    counts.verified_tokens += drafts + 1
    counts.rejected_drafts += drafts - accepted


@inner_kernel
def _commit_prefill(rank: Rank, engine: Engine, request: Any, replay: Replay) -> bool:
    """Returns whether the request now moves on to the decode pool."""
    request.computed += request.scheduled
    rank.counts.prefill_tokens += request.scheduled
    if request.chunks:
        share_computed_chunks(rank, engine, request)
    if request.computed < known_tokens(request):
        return False
    if engine.prefill_only:
        request.computed = request.chunks = 0  # the decode pool has no prefix cache
        return True
    if request.generated == 0:
        request.first_token_ns = rank.replica.end_ns  # it is the anchor of the cursor's first row
    elif replay.dense:
        advance_cursor(request, replay, 1)
    request.generated += 1
    request.decoding = True
    rank.counts.output_tokens += 1
    return False
