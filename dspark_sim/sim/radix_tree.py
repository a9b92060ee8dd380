"""The segments in each tier of cache, as the nodes of a radix tree.

A node is found by the prefix of its first segment, so it needs no links to its parent or children,
and a text may branch off anywhere in it. A request then takes time by the nodes that it meets,
however long its hit. Idle nodes are listed by their last use, and a node's end is its oldest part.
"""

import numpy as np

from dspark_sim.jit import inner_kernel
from dspark_sim.sim.state import NONE, Cache, IdleList, Node, Request


@inner_kernel
def prefix_at(cache: Cache, text: Request | Node, place: int) -> int:
    offset = text.prefix_offset if place >= cache.common_segments else 0
    return cache.prefixes[np.uint32(text.first_segment + place)] + offset


@inner_kernel
def find(cache: Cache, tier: int, prefix: int) -> int:
    """The tier's node that starts with it, or NONE."""
    copy = cache.first_copy[np.uint32(prefix)]
    while copy != NONE and cache.nodes[np.uint32(copy)].tier != tier:
        copy = cache.nodes[np.uint32(copy)].next_copy
    return copy


@inner_kernel
def common_end(cache: Cache, node: Node, request: Request, limit: int) -> int:
    """Where the request's text leaves a node whose start it shares, up to `limit`."""
    low, high = node.start + 1, min(node.end, limit)
    probe = high  # it mostly shares all
    while low < high:
        if prefix_at(cache, node, probe - 1) == prefix_at(cache, request, probe - 1):
            low = probe
        else:
            high = probe - 1
        probe = (low + high + 1) // 2
    return low


@inner_kernel
def reach(cache: Cache, tier: int, request: Request, place: int, limit: int, users: int) -> int:
    """How far from `place` the tier has the request's text, with at least that many users."""
    while place < limit:
        copy = find(cache, tier, prefix_at(cache, request, place))
        if copy == NONE or cache.nodes[copy].users < users:
            break
        place = common_end(cache, cache.nodes[copy], request, limit)
    return place


@inner_kernel
def add(cache: Cache, tier: int, text: Request | Node, start: int, end: int, users: int) -> None:
    """It takes the record that was dropped last, or else one that was never used."""
    copy, never_used = cache.spare[0], cache.spare[1]
    if copy == NONE:
        copy, cache.spare[1] = never_used, never_used + 1
    else:
        cache.spare[0] = cache.nodes[copy].next_copy
    node, idle = cache.nodes[copy], cache.idle[tier]
    node.first_segment, node.prefix_offset = text.first_segment, text.prefix_offset
    node.tier, node.start, node.end, node.users = tier, start, end, users
    _link(cache, copy)
    if not users:
        node.older, node.newer = idle.newest, NONE
        if idle.segments:
            cache.nodes[idle.newest].newer = copy
        else:
            idle.oldest = copy
        idle.newest = copy
        idle.segments += end - start


@inner_kernel
def move_start(cache: Cache, copy: int, start: int) -> None:
    """The node keeps its place among the idle ones. If nothing is left of it, it is dropped."""
    node = cache.nodes[copy]
    _unlink(cache, copy)
    if not node.users:
        cache.idle[node.tier].segments -= start - node.start
    node.start = start
    if start < node.end:
        _link(cache, copy)
        return
    if not node.users:
        _leave_idle_list(cache, node)
    node.next_copy, cache.spare[0] = cache.spare[0], copy


@inner_kernel
def shorten_oldest(cache: Cache, idle: IdleList, segments: int) -> None:
    """By up to that many."""
    node = cache.nodes[idle.oldest]
    if segments < node.end - node.start:
        node.end -= segments
        idle.segments -= segments
    else:
        move_start(cache, idle.oldest, node.end)


@inner_kernel
def _link(cache: Cache, copy: int) -> None:
    node = cache.nodes[copy]
    prefix = prefix_at(cache, node, node.start)
    node.next_copy, cache.first_copy[prefix] = cache.first_copy[prefix], copy


@inner_kernel
def _unlink(cache: Cache, copy: int) -> None:
    node = cache.nodes[copy]
    prefix = prefix_at(cache, node, node.start)
    before = cache.first_copy[prefix]
    if before == copy:
        cache.first_copy[prefix] = node.next_copy
        return
    while cache.nodes[before].next_copy != copy:
        before = cache.nodes[before].next_copy
    cache.nodes[before].next_copy = node.next_copy


@inner_kernel
def _leave_idle_list(cache: Cache, node: Node) -> None:
    idle = cache.idle[node.tier]
    if node.older == NONE:
        idle.oldest = node.newer
    else:
        cache.nodes[node.older].newer = node.newer
    if node.newer == NONE:
        idle.newest = node.older
    else:
        cache.nodes[node.newer].older = node.older
