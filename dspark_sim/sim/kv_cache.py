"""A rank's KV blocks: those that requests hold, and the prefix cache that outlives them.

Cached segments that no request uses count as free blocks, and go least recently used first. The
host tier is a second such cache. No segment outlives one that comes before it in a text, so what a
rank has of a text is always its beginning.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import Array, inner_kernel, kernel
from dspark_sim.sim.state import (
    GPU,
    HOST,
    NEVER_NS,
    NONE,
    Cache,
    Engine,
    Rank,
    Request,
    known_tokens,
    planned_tokens,
)

_IN_USE, _ON_GPU, _ON_RANK, _COMPUTED, _NEW = range(5)  # along a text, they only rise


class Hit(NamedTuple):
    """The beginning of a waiting request that needs no computing."""

    tokens: int
    host_tokens: int  # those of them that have to be loaded
    shared_blocks: int  # that other requests are using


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
        if rank.cache.segment_blocks:
            _evict(rank)
    return True


@inner_kernel
def blocks_for(engine: Engine, tokens: int) -> int:
    """Lookahead stops at the size of the pool, as vLLM's stops at `max_model_len`."""
    return min((tokens + engine.block_size - 1) // engine.block_size, engine.kv_blocks)


@inner_kernel
def find_prefix(rank: Rank, engine: Engine, request: Request) -> Hit:
    """A hit is whole blocks, and leaves at least one token to compute."""
    if engine.prompts_arrive_computed:
        return Hit(0 if request.generated else request.input_tokens - 1, 0, 0)
    if not request.segments:
        return Hit(max(0, request.cached_tokens), 0, 0)  # from a stated hit rate
    on_gpu = tokens = _hit_tokens(rank, engine, request, _ON_GPU)
    if rank.cache.host.segments:
        tokens = _hit_tokens(rank, engine, request, _ON_RANK)
    in_use = _leading_segments(rank, engine, request, _IN_USE)
    return Hit(tokens, tokens - on_gpu, in_use * rank.cache.segment_blocks)


@inner_kernel
def take_prefix(rank: Rank, engine: Engine, request: Request, hit: Hit, now_ns: int) -> None:
    """What is on the host starts to load, into blocks that the caller must then hold."""
    cache, request.computed, request.loaded_ns = rank.cache, hit.tokens, 0
    if not request.segments:
        return
    if not request.preemptions:
        request.cached_tokens, request.host_tokens = hit.tokens, hit.host_tokens
        request.recomputed_tokens = _hit_tokens(rank, engine, request, _COMPUTED) - hit.tokens
    on_gpu = (hit.tokens - hit.host_tokens + cache.segment_tokens - 1) // cache.segment_tokens
    request.shared_segments, request.kv_blocks = on_gpu, on_gpu * cache.segment_blocks
    if on_gpu:
        copy = request.last_shared = _find(rank, GPU, _prefix(cache, request, on_gpu - 1))
        for place in range(on_gpu - 1, NONE, -1):
            _use(rank, copy)
            copy = _before(rank, request, place, copy)
    if hit.host_tokens:
        last = (hit.tokens - 1) // cache.segment_tokens
        for place in range(last, request.shared_segments - 1, -1):
            _keep_on_host(rank, _prefix(cache, request, place), NONE)
        load_ns = hit.host_tokens * cache.host.load_ns_per_token + 0.5
        start_ns = max(now_ns, rank.own.link_free_ns)  # one load at a time
        request.loaded_ns = start_ns + int(min(load_ns, NEVER_NS // 2 - start_ns))
        rank.own.link_free_ns = request.loaded_ns


@inner_kernel
def cache_segments(rank: Rank, request: Request, tokens: int) -> None:
    """Let others hit the full segments among its first `tokens`. Equal ones are merged."""
    cache = rank.cache
    while (
        request.shared_segments < request.segments
        and (request.shared_segments + 1) * cache.segment_tokens <= tokens
    ):
        prefix = _prefix(cache, request, request.shared_segments)
        copy = _find(rank, GPU, prefix)
        if copy == NONE:
            copy = _add(rank, GPU, prefix)
            segment = cache.segments[copy]
            segment.users, segment.previous, segment.host_copy = 1, request.last_shared, NONE
            cache.was_computed[prefix] = True
            on_host = _find(rank, HOST, prefix)
            if on_host != NONE and not cache.host.writes_through:
                _drop(cache, on_host)
        else:  # another request computed it meanwhile
            rank.own.free_blocks += cache.segment_blocks
            _use(rank, copy)
        request.last_shared = copy
        request.shared_segments += 1


@inner_kernel
def release_blocks(rank: Rank, request: Request) -> None:
    """The end of a text goes idle first."""
    cache = rank.cache
    while request.shared_segments:
        is_prompt = request.shared_segments * cache.segment_tokens <= request.input_tokens
        request.shared_segments -= 1
        request.kv_blocks -= cache.segment_blocks
        segment = cache.segments[request.last_shared]
        segment.users -= 1
        if not segment.users:
            _join_idle_list(cache, request.last_shared)
            rank.own.free_blocks += cache.segment_blocks
        if cache.host.writes_through and (is_prompt or cache.host.writes_output):
            segment.host_copy = _keep_on_host(rank, segment.prefix, segment.host_copy)
        request.last_shared = _before(rank, request, request.shared_segments, request.last_shared)
    rank.own.free_blocks += request.kv_blocks
    request.kv_blocks = 0


@kernel
def count_cached_segments(
    cache: Cache, requests: Array[Request], request_id: int, by_tier: NDArray[np.int64]
) -> None:
    """How much of a request's text each tier of each rank reaches."""
    by_tier[:] = 0
    request = requests[request_id]
    for place in range(request.segments):
        copy = cache.first_copy[_prefix(cache, request, place)]
        if copy == NONE:
            break
        while copy != NONE:
            by_tier[cache.segments[copy].tier] = place + 1
            copy = cache.segments[copy].next_copy


@inner_kernel
def _hit_tokens(rank: Rank, engine: Engine, request: Request, state: int) -> int:
    blocks = _leading_segments(rank, engine, request, state) * rank.cache.segment_blocks
    if blocks and engine.hash_covers_next_token and rank.cache.segment_blocks > 1:
        blocks -= 1  # a segment of one block has the next token in its `prefix` already
    return min(blocks, (known_tokens(request) - 1) // engine.block_size) * engine.block_size


@inner_kernel
def _leading_segments(rank: Rank, engine: Engine, request: Request, state: int) -> int:
    """How many of those that a hit could reach are in that state or a lower one, by bisection."""
    cache, max_blocks = rank.cache, (known_tokens(request) - 1) // engine.block_size
    low = 0
    high = min(request.segments, (max_blocks + cache.segment_blocks - 1) // cache.segment_blocks)
    while low < high:
        middle = (low + high) // 2
        if _state_of(rank, _prefix(cache, request, middle)) <= state:
            low = middle + 1
        else:
            high = middle
    return low


@inner_kernel
def _state_of(rank: Rank, prefix: int) -> int:
    copy = _find(rank, GPU, prefix)
    if copy != NONE:
        return _IN_USE if rank.cache.segments[copy].users else _ON_GPU
    if _find(rank, HOST, prefix) != NONE:
        return _ON_RANK
    return _COMPUTED if rank.cache.was_computed[prefix] else _NEW


@inner_kernel
def _evict(rank: Rank) -> None:
    """Forget the idle segments whose blocks have been given to requests, or write them back."""
    cache, idle = rank.cache, rank.cache.idle[2 * rank.number + GPU]
    while idle.size * cache.segment_blocks > rank.own.free_blocks:
        prefix = cache.segments[idle.oldest].prefix
        _drop(cache, idle.oldest)
        if cache.host.segments and not cache.host.writes_through:
            _keep_on_host(rank, prefix, NONE)


@inner_kernel
def _keep_on_host(rank: Rank, prefix: int, guess: int) -> int:
    """As the most recently used. Returns the copy: a right guess spares a walk over all ranks."""
    cache, tier, copy = rank.cache, 2 * rank.number + HOST, guess
    idle = cache.idle[tier]
    if copy == NONE or cache.segments[copy].prefix != prefix or cache.segments[copy].tier != tier:
        copy = _find(rank, HOST, prefix)
    if copy != NONE:
        _leave_idle_list(cache, copy)
    else:
        if idle.size == cache.host.segments:
            _drop(cache, idle.oldest)
        copy = _add(rank, HOST, prefix)
    _join_idle_list(cache, copy)
    return copy


@inner_kernel
def _prefix(cache: Cache, request: Request, place: int) -> int:
    offset = request.prefix_offset if place >= cache.common_segments else 0
    return cache.prefixes[np.uint32(request.first_segment + place)] + offset


@inner_kernel
def _before(rank: Rank, request: Request, place: int, copy: int) -> int:
    """The GPU's copy of the segment before that one, which is at `place` in the request's text.

    Look-ups overlap in memory, as a chain of links cannot. But a common segment is on every rank.
    """
    if place <= rank.cache.common_segments:
        return rank.cache.segments[copy].previous
    return _find(rank, GPU, _prefix(rank.cache, request, place - 1))


@inner_kernel
def _find(rank: Rank, level: int, prefix: int) -> int:
    """The copy on the rank's GPU or on its host, or NONE."""
    segments, copy = rank.cache.segments, rank.cache.first_copy[np.uint32(prefix)]
    while copy != NONE and segments[np.uint32(copy)].tier != 2 * rank.number + level:
        copy = segments[np.uint32(copy)].next_copy
    return copy


@inner_kernel
def _add(rank: Rank, level: int, prefix: int) -> int:
    """A new copy, in the record that was dropped last, or else in one that was never used."""
    cache = rank.cache
    copy, never_used = cache.spare[0], cache.spare[1]
    if copy == NONE:
        copy, cache.spare[1] = never_used, never_used + 1
    else:
        cache.spare[0] = cache.segments[copy].next_copy
    segment = cache.segments[copy]
    segment.prefix, segment.tier = prefix, 2 * rank.number + level
    segment.next_copy, cache.first_copy[prefix] = cache.first_copy[prefix], copy
    return copy


@inner_kernel
def _drop(cache: Cache, copy: int) -> None:
    _leave_idle_list(cache, copy)
    segment = cache.segments[copy]
    before = cache.first_copy[segment.prefix]
    if before == copy:
        cache.first_copy[segment.prefix] = segment.next_copy
    else:
        while cache.segments[before].next_copy != copy:
            before = cache.segments[before].next_copy
        cache.segments[before].next_copy = segment.next_copy
    segment.tier, segment.next_copy, cache.spare[0] = NONE, cache.spare[0], copy


@inner_kernel
def _use(rank: Rank, copy: int) -> None:
    segment = rank.cache.segments[copy]
    if not segment.users:
        _leave_idle_list(rank.cache, copy)
        rank.own.free_blocks -= rank.cache.segment_blocks
    segment.users += 1


@inner_kernel
def _join_idle_list(cache: Cache, copy: int) -> None:
    segment = cache.segments[copy]
    idle = cache.idle[segment.tier]
    segment.older, segment.newer = idle.newest, NONE
    if idle.size:
        cache.segments[idle.newest].newer = copy
    else:
        idle.oldest = copy
    idle.newest = copy
    idle.size += 1


@inner_kernel
def _leave_idle_list(cache: Cache, copy: int) -> None:
    segments = cache.segments
    idle, older, newer = cache.idle[segments[copy].tier], segments[copy].older, segments[copy].newer
    if older == NONE:
        idle.oldest = newer
    else:
        segments[older].newer = newer
    if newer == NONE:
        idle.newest = older
    else:
        segments[newer].older = older
    idle.size -= 1
