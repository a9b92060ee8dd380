"""A rank's KV blocks: those that requests hold, and the prefix cache that outlives them.

Cached segments that no request uses count as free blocks, and go least recently used first.
"""

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import Array, inner_kernel, kernel, new_integers, new_records
from dspark_sim.sim.state import (
    NONE,
    Cache,
    Engine,
    Rank,
    Request,
    Segment,
    known_tokens,
    planned_tokens,
)


@inner_kernel
def hold_blocks(rank: Rank, engine: Engine, request: Request, tokens: int) -> bool:
    """Grow a request's KV to `tokens` past those planned. False if the blocks are not there."""
    tokens += planned_tokens(request)
    if tokens > request.kv_blocks * engine.block_size:
        extra = blocks_for(engine, tokens) - request.kv_blocks
        if extra > rank.own.free_blocks:
            return False
        rank.own.free_blocks -= extra
        request.kv_blocks += extra
        _evict(rank)
    return True


@inner_kernel
def blocks_for(engine: Engine, tokens: int) -> int:
    """Lookahead stops at the size of the pool, as vLLM's stops at `max_model_len`."""
    return min((tokens + engine.block_size - 1) // engine.block_size, engine.kv_blocks)


def new_cache(prefixes: NDArray[np.int32] | None = None, segment_blocks: int = 0) -> Cache:
    """`prefixes` numbers every request's segments: equal numbers mean equal prompts up to there."""
    segments = new_records(Segment, 0 if prefixes is None else len(prefixes))
    if prefixes is not None:
        segments["prefix"] = prefixes
    first_copy = new_integers(segments["prefix"].max(initial=-1) + 1)
    first_copy[:] = NONE
    return Cache(segments, first_copy, segment_blocks)


@inner_kernel
def find_prefix(rank: Rank, engine: Engine, request: Request) -> tuple[int, int]:
    """A waiting request's hit in tokens, and the blocks of it that other requests are using.

    A hit is whole blocks, and leaves at least one token to compute.
    """
    if engine.prompts_arrive_computed:
        return 0 if request.generated else request.input_tokens - 1, 0
    if not request.segments:
        return request.cached_tokens, 0  # from a stated hit rate
    cache, max_blocks = rank.cache, (known_tokens(request) - 1) // engine.block_size
    found = in_use = 0
    while found < request.segments and found * cache.segment_blocks < max_blocks:
        copy = _find(rank, request.first_segment + found)
        if copy == NONE:
            break
        found += 1
        in_use += cache.segments[copy].users > 0
    blocks = found * cache.segment_blocks
    if found and engine.hash_covers_next_token and cache.segment_blocks > 1:
        blocks -= 1  # a segment of one block has the next token in its `prefix` already
    return min(blocks, max_blocks) * engine.block_size, in_use * cache.segment_blocks


@inner_kernel
def take_prefix(rank: Rank, engine: Engine, request: Request, hit_tokens: int) -> None:
    request.computed = hit_tokens
    if request.segments:
        while request.kv_blocks * engine.block_size < hit_tokens:
            _use(rank, _find(rank, request.first_segment + request.shared_segments))
            request.shared_segments += 1
            request.kv_blocks += rank.cache.segment_blocks
        if not request.preemptions:
            request.cached_tokens = hit_tokens


@inner_kernel
def cache_segments(rank: Rank, engine: Engine, request: Request, tokens: int) -> None:
    """Let others hit the full segments among its first `tokens`. Equal ones are merged."""
    cache = rank.cache
    segment_tokens = cache.segment_blocks * engine.block_size
    while (
        request.shared_segments < request.segments
        and (request.shared_segments + 1) * segment_tokens <= tokens
    ):
        own = request.first_segment + request.shared_segments
        copy = _find(rank, own)
        if copy == NONE:
            segment = cache.segments[own]
            segment.rank, segment.users = rank.number, 1
            segment.next_copy, cache.first_copy[segment.prefix] = (
                cache.first_copy[segment.prefix],
                own,
            )
        else:  # another request computed it meanwhile
            rank.own.free_blocks += cache.segment_blocks
            _use(rank, copy)
        request.shared_segments += 1


@inner_kernel
def release_blocks(rank: Rank, request: Request) -> None:
    """The end of a prompt goes idle first, so no segment outlives one that comes before it."""
    while request.shared_segments:
        request.shared_segments -= 1
        request.kv_blocks -= rank.cache.segment_blocks
        _stop_using(rank, _find(rank, request.first_segment + request.shared_segments))
    rank.own.free_blocks += request.kv_blocks
    request.kv_blocks = 0


@inner_kernel
def _evict(rank: Rank) -> None:
    """Forget the idle segments whose blocks have been given to requests."""
    cache = rank.cache
    while rank.own.idle_segments * cache.segment_blocks > rank.own.free_blocks:
        oldest = rank.own.oldest_idle
        _leave_idle_list(rank, oldest)
        segment = cache.segments[oldest]
        copy = cache.first_copy[segment.prefix]
        if copy == oldest:
            cache.first_copy[segment.prefix] = segment.next_copy
        else:
            while cache.segments[copy].next_copy != oldest:
                copy = cache.segments[copy].next_copy
            cache.segments[copy].next_copy = segment.next_copy


@kernel
def count_cached_segments(
    cache: Cache, requests: Array[Request], request_id: int, by_rank: NDArray[np.int64]
) -> None:
    """How much of a request's prompt each rank holds."""
    by_rank[:] = 0
    first = requests[request_id].first_segment
    for own in range(first, first + requests[request_id].segments):
        copy = cache.first_copy[cache.segments[own].prefix]
        while copy != NONE:
            by_rank[cache.segments[copy].rank] += 1
            copy = cache.segments[copy].next_copy


@inner_kernel
def _find(rank: Rank, segment: int) -> int:
    """The rank's cached copy of a segment, or NONE."""
    segments = rank.cache.segments
    copy = rank.cache.first_copy[segments[segment].prefix]
    while copy != NONE and segments[copy].rank != rank.number:
        copy = segments[copy].next_copy
    return copy


@inner_kernel
def _use(rank: Rank, copy: int) -> None:
    segment = rank.cache.segments[copy]
    if not segment.users:
        _leave_idle_list(rank, copy)
        rank.own.free_blocks -= rank.cache.segment_blocks
    segment.users += 1


@inner_kernel
def _stop_using(rank: Rank, copy: int) -> None:
    own, segment = rank.own, rank.cache.segments[copy]
    segment.users -= 1
    if segment.users:
        return
    segment.older, segment.newer = own.newest_idle, NONE
    if own.idle_segments:
        rank.cache.segments[own.newest_idle].newer = copy
    else:
        own.oldest_idle = copy
    own.newest_idle = copy
    own.idle_segments += 1
    own.free_blocks += rank.cache.segment_blocks


@inner_kernel
def _leave_idle_list(rank: Rank, copy: int) -> None:
    own, segments = rank.own, rank.cache.segments
    older, newer = segments[copy].older, segments[copy].newer
    if older == NONE:
        own.oldest_idle = newer
    else:
        segments[older].newer = newer
    if newer == NONE:
        own.newest_idle = older
    else:
        segments[newer].older = older
    own.idle_segments -= 1
