"""A rank's KV blocks: those that requests hold, and the prefix cache that outlives them.

Cached segments that no request uses count as free blocks, and go least recently used first. The
host tier is a second such cache. No segment outlives one that comes before it in a text, so what a
rank has of a text is always its beginning.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import Array, inner_kernel, kernel
from dspark_sim.sim.radix_tree import (
    add,
    common_end,
    find,
    move_start,
    prefix_at,
    reach,
    shorten_oldest,
)
from dspark_sim.sim.state import (
    GPU,
    HOST,
    NEVER_NS,
    NONE,
    Cache,
    Engine,
    Node,
    Rank,
    Request,
    known_tokens,
    planned_tokens,
)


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
    cache, limit = rank.cache, _max_hit_segments(rank.cache, engine, request)
    in_use = reach(cache, _tier(rank, GPU), request, 0, limit, 1)
    on_gpu = reach(cache, _tier(rank, GPU), request, in_use, limit, 0)
    on_host = reach(cache, _tier(rank, HOST), request, _host_start(cache, on_gpu), limit, 0)
    tokens = _hit_tokens(cache, engine, request, max(on_gpu, on_host))
    host_tokens = tokens - _hit_tokens(cache, engine, request, on_gpu)
    return Hit(tokens, host_tokens, in_use * cache.segment_blocks)


@inner_kernel
def take_prefix(rank: Rank, engine: Engine, request: Request, hit: Hit, now_ns: int) -> None:
    """What is on the host starts to load, into blocks that the caller must then hold."""
    cache, request.computed, request.loaded_ns = rank.cache, hit.tokens, 0
    if not request.segments:
        return
    if not request.preemptions:
        request.cached_tokens, request.host_tokens = hit.tokens, hit.host_tokens
        computed = _computed_segments(cache, request, _max_hit_segments(cache, engine, request))
        request.recomputed_tokens = _hit_tokens(cache, engine, request, computed) - hit.tokens
    _share(rank, request, _segments_for(cache, hit.tokens - hit.host_tokens))
    request.kv_blocks = request.shared_segments * cache.segment_blocks
    if hit.host_tokens:
        start = _host_start(cache, request.shared_segments)
        _refresh_on_host(rank, request, start, _segments_for(cache, hit.tokens))
        load_ns = hit.host_tokens * cache.host.load_ns_per_token + 0.5
        start_ns = max(now_ns, rank.own.link_free_ns)  # one load at a time
        request.loaded_ns = start_ns + int(min(load_ns, NEVER_NS // 2 - start_ns))
        rank.own.link_free_ns = request.loaded_ns


@inner_kernel
def cache_segments(rank: Rank, request: Request, tokens: int) -> None:
    """Let others hit the full segments among its first `tokens`. Equal ones are merged."""
    cache, before = rank.cache, request.shared_segments
    if before >= request.segments or (before + 1) * cache.segment_tokens > tokens:
        return
    end = min(request.segments, tokens // cache.segment_tokens)
    _share(rank, request, end)  # what another request has computed meanwhile
    start, request.shared_segments = request.shared_segments, end
    rank.own.free_blocks += (start - before) * cache.segment_blocks
    if start < end:
        add(cache, _tier(rank, GPU), request, start, end, 1)
        if not cache.host.writes_through:
            _drop_from_host(rank, request, start, end)
    while start < end and not cache.was_computed[prefix_at(cache, request, end - 1)]:
        end -= 1
        cache.was_computed[prefix_at(cache, request, end)] = True


@inner_kernel
def release_blocks(rank: Rank, request: Request) -> None:
    """The segments that it alone used become one idle node."""
    cache, end = rank.cache, request.shared_segments
    place = in_use = 0
    while place < end:
        copy = find(cache, _tier(rank, GPU), prefix_at(cache, request, place))
        node = cache.nodes[copy]
        place = node.end
        if node.users > 1:
            node.users, in_use = node.users - 1, place
        else:
            move_start(cache, copy, place)
    if in_use < end:
        add(cache, _tier(rank, GPU), request, in_use, end, 0)
    if end and cache.host.writes_through:
        prompt_end = min(end, request.input_tokens // cache.segment_tokens)
        _refresh_on_host(rank, request, 0, end if cache.host.writes_output else prompt_end)
    rank.own.free_blocks += request.kv_blocks - in_use * cache.segment_blocks
    request.kv_blocks = request.shared_segments = 0


@kernel
def count_cached_segments(
    cache: Cache, requests: Array[Request], request_id: int, by_rank: NDArray[np.int64]
) -> None:
    """How much of a request's text each rank has, in either tier."""
    by_rank[:] = 0
    request = requests[request_id]
    copy = cache.first_copy[prefix_at(cache, request, 0)] if request.segments else NONE
    while copy != NONE:
        node = cache.nodes[copy]
        place = common_end(cache, node, request, request.segments)
        for tier in range(node.tier, (node.tier | HOST) + 1):  # the host may go on from the GPU
            place = reach(cache, tier, request, place, request.segments, 0)
        by_rank[node.tier // 2] = max(by_rank[node.tier // 2], place)
        copy = node.next_copy


@inner_kernel
def _segments_for(cache: Cache, tokens: int) -> int:
    return (tokens + cache.segment_tokens - 1) // cache.segment_tokens


@inner_kernel
def _max_hit_segments(cache: Cache, engine: Engine, request: Request) -> int:
    max_blocks = (known_tokens(request) - 1) // engine.block_size
    return min(request.segments, _segments_for(cache, max_blocks * engine.block_size))


@inner_kernel
def _hit_tokens(cache: Cache, engine: Engine, request: Request, segments: int) -> int:
    blocks = segments * cache.segment_blocks
    if blocks and engine.hash_covers_next_token and cache.segment_blocks > 1:
        blocks -= 1  # a segment of one block has the next token in its `prefix` already
    return min(blocks, (known_tokens(request) - 1) // engine.block_size) * engine.block_size


@inner_kernel
def _computed_segments(cache: Cache, request: Request, limit: int) -> int:
    """Those at its beginning that any rank has ever cached."""
    low = 0
    while low < limit:
        middle = (low + limit) // 2
        if cache.was_computed[prefix_at(cache, request, middle)]:
            low = middle + 1
        else:
            limit = middle
    return low


@inner_kernel
def _share(rank: Rank, request: Request, limit: int) -> None:
    """Make it a user of its further segments up to `limit`, as far as the GPU has them."""
    cache, tier = rank.cache, _tier(rank, GPU)
    while request.shared_segments < limit:
        start = request.shared_segments
        copy = find(cache, tier, prefix_at(cache, request, start))
        if copy == NONE:
            return
        users, end = cache.nodes[copy].users, common_end(cache, cache.nodes[copy], request, limit)
        if not users:
            rank.own.free_blocks -= (end - start) * cache.segment_blocks
        move_start(cache, copy, end)
        add(cache, tier, request, start, end, users + 1)
        request.shared_segments = end


@inner_kernel
def _evict(rank: Rank) -> None:
    """Forget the idle segments whose blocks have been given to requests, or write them back."""
    cache, idle = rank.cache, rank.cache.idle[_tier(rank, GPU)]
    while idle.segments * cache.segment_blocks > rank.own.free_blocks:
        node = cache.nodes[idle.oldest]
        excess = idle.segments - rank.own.free_blocks // cache.segment_blocks
        if cache.host.segments and not cache.host.writes_through:
            _add_to_host(rank, node, max(node.start, node.end - excess), node.end)
        shorten_oldest(cache, idle, excess)


@inner_kernel
def _host_start(cache: Cache, on_gpu: int) -> int:
    """Where the host's part of a text begins."""
    return 0 if cache.host.writes_through else on_gpu


@inner_kernel
def _refresh_on_host(rank: Rank, request: Request, start: int, end: int) -> None:
    if start < end:
        _drop_from_host(rank, request, start, end)
        _add_to_host(rank, request, start, end)


@inner_kernel
def _drop_from_host(rank: Rank, request: Request, start: int, end: int) -> None:
    cache = rank.cache
    while start < end:
        copy = find(cache, _tier(rank, HOST), prefix_at(cache, request, start))
        if copy == NONE:
            return
        start = common_end(cache, cache.nodes[copy], request, end)
        move_start(cache, copy, start)


@inner_kernel
def _add_to_host(rank: Rank, text: Request | Node, start: int, end: int) -> None:
    """As the most recently used. A text that is evicted piece by piece stays one node."""
    cache, idle = rank.cache, rank.cache.idle[_tier(rank, HOST)]
    if (
        idle.segments
        and cache.nodes[idle.newest].start == end
        and prefix_at(cache, cache.nodes[idle.newest], end - 1) == prefix_at(cache, text, end - 1)
    ):
        move_start(cache, idle.newest, start)
    else:
        add(cache, _tier(rank, HOST), text, start, end, 0)
    while idle.segments > cache.host.segments:
        shorten_oldest(cache, idle, idle.segments - cache.host.segments)


@inner_kernel
def _tier(rank: Rank, level: int) -> int:
    return 2 * rank.number + level
