"""Prompts' KV, shared between a rank's requests and kept afterwards until the space is needed.

Chunks that no request uses count as free blocks, and go least recently used first.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel, kernel
from dspark_sim.sim.state import CHUNK, NONE, Cache, Engine, Rank, known_tokens


def new_cache(prefixes: NDArray[np.int32] | None = None, chunk_blocks: int = 0) -> Cache:
    """`prefixes` numbers every request's chunks: equal numbers mean equal prompts up to there."""
    chunks = np.zeros(0 if prefixes is None else len(prefixes), dtype=CHUNK)
    if prefixes is not None:
        chunks["prefix"] = prefixes
    first_copy = np.full(chunks["prefix"].max(initial=-1) + 1, NONE, dtype=np.int32)
    return Cache(chunks, first_copy, chunk_blocks)


@inner_kernel
def blocks_in_use_by_others(rank: Rank, request: Any) -> int:
    """The part of a waiting request's prompt that would take no free blocks."""
    chunks = 0
    while chunks < request.chunks:
        copy = _find(rank, request.first_chunk + chunks)
        if copy == NONE or not rank.cache.chunks[copy].users:
            break
        chunks += 1
    return chunks * rank.cache.chunk_blocks


@inner_kernel
def take_prefix(rank: Rank, engine: Engine, request: Any) -> None:
    """Start an admitted request from what is computed. Its last token is always run again."""
    if engine.prompts_arrive_computed:
        request.computed = 0 if request.generated else request.input_tokens - 1
    elif not request.chunks:
        request.computed = request.cached_tokens  # from a stated hit rate
    else:
        evict(rank)
        while request.shared_chunks < request.chunks:
            copy = _find(rank, request.first_chunk + request.shared_chunks)
            if copy == NONE:
                break
            _use(rank, copy)
            request.shared_chunks += 1
        request.kv_blocks = request.shared_chunks * rank.cache.chunk_blocks
        request.computed = min(request.kv_blocks * engine.block_size, known_tokens(request) - 1)
        if not request.preemptions:
            request.cached_tokens = request.computed


@inner_kernel
def share_computed_chunks(rank: Rank, engine: Engine, request: Any) -> None:
    cache = rank.cache
    chunk_tokens = cache.chunk_blocks * engine.block_size
    while request.shared_chunks < min(request.chunks, request.computed // chunk_tokens):
        own = request.first_chunk + request.shared_chunks
        copy = _find(rank, own)
        if copy == NONE:
            chunk = cache.chunks[own]
            chunk.rank, chunk.users = rank.number, 1
            chunk.next_copy, cache.first_copy[chunk.prefix] = cache.first_copy[chunk.prefix], own
        else:  # another request computed it meanwhile
            rank.own.free_blocks += cache.chunk_blocks
            _use(rank, copy)
        request.shared_chunks += 1


@inner_kernel
def release_blocks(rank: Rank, request: Any) -> None:
    """The end of a prompt goes idle first, so no chunk outlives one that comes before it."""
    while request.shared_chunks:
        request.shared_chunks -= 1
        request.kv_blocks -= rank.cache.chunk_blocks
        _stop_using(rank, _find(rank, request.first_chunk + request.shared_chunks))
    rank.own.free_blocks += request.kv_blocks
    request.kv_blocks = 0


@inner_kernel
def evict(rank: Rank) -> None:
    """Forget the idle chunks whose blocks have been given to requests."""
    cache = rank.cache
    while rank.own.idle_chunks * cache.chunk_blocks > rank.own.free_blocks:
        oldest = rank.own.oldest_idle
        _leave_idle_list(rank, oldest)
        chunk = cache.chunks[oldest]
        copy = cache.first_copy[chunk.prefix]
        if copy == oldest:
            cache.first_copy[chunk.prefix] = chunk.next_copy
        else:
            while cache.chunks[copy].next_copy != oldest:
                copy = cache.chunks[copy].next_copy
            cache.chunks[copy].next_copy = chunk.next_copy


@kernel
def count_cached_chunks(cache: Cache, requests: Any, index: int, by_rank: Any) -> None:
    """How much of a request's prompt each rank holds."""
    by_rank[:] = 0
    first = requests[index].first_chunk
    for own in range(first, first + requests[index].chunks):
        copy = cache.first_copy[cache.chunks[own].prefix]
        while copy != NONE:
            by_rank[cache.chunks[copy].rank] += 1
            copy = cache.chunks[copy].next_copy


@inner_kernel
def _find(rank: Rank, chunk: int) -> int:
    """The rank's cached copy of a chunk, or NONE."""
    chunks = rank.cache.chunks
    copy: int = rank.cache.first_copy[chunks[chunk].prefix]
    while copy != NONE and chunks[copy].rank != rank.number:
        copy = chunks[copy].next_copy
    return copy


@inner_kernel
def _use(rank: Rank, copy: int) -> None:
    chunk = rank.cache.chunks[copy]
    if not chunk.users:
        _leave_idle_list(rank, copy)
        rank.own.free_blocks -= rank.cache.chunk_blocks
    chunk.users += 1


@inner_kernel
def _stop_using(rank: Rank, copy: int) -> None:
    own, chunk = rank.own, rank.cache.chunks[copy]
    chunk.users -= 1
    if chunk.users:
        return
    chunk.older, chunk.newer = own.newest_idle, NONE
    if own.idle_chunks:
        rank.cache.chunks[own.newest_idle].newer = copy
    else:
        own.oldest_idle = copy
    own.newest_idle = copy
    own.idle_chunks += 1
    own.free_blocks += rank.cache.chunk_blocks


@inner_kernel
def _leave_idle_list(rank: Rank, copy: int) -> None:
    own, chunks = rank.own, rank.cache.chunks
    older, newer = chunks[copy].older, chunks[copy].newer
    if older == NONE:
        own.oldest_idle = newer
    else:
        chunks[older].newer = newer
    if newer == NONE:
        own.newest_idle = older
    else:
        chunks[newer].older = older
    own.idle_chunks -= 1
