"""How requests join and leave a rank, and which replica starts a step next."""

from typing import cast

import numpy as np

from dspark_sim.jit import Array, inner_kernel, kernel
from dspark_sim.sim.kv_cache import release_blocks
from dspark_sim.sim.state import NEVER_NS, NONE, PoolState, Rank, Request, rank_of

_ROOT = 1  # of the agenda


@kernel
def enqueue(pool: PoolState, max_queue: int, number: int, request_id: int, now_ns: int) -> int:
    """Returns when the pool's next step starts, or NONE if the queue is full."""
    replica = number % len(pool.replicas)
    rank, request = rank_of(pool, replica, number), pool.requests[request_id]
    if rank.own.waiting >= max_queue:
        return NONE
    request.rank, request.enqueued_ns = number, now_ns
    _join_queue(rank, request_id, False)
    book_next_step(pool, replica, now_ns)
    return next_step(pool)[0]


@kernel
def abort(pool: PoolState, request_id: int, now_ns: int) -> tuple[bool, int]:
    """Drop a request. Returns whether it was there, and when the pool's next step starts."""
    number = pool.requests[request_id].rank
    replica = number % len(pool.replicas)
    rank = rank_of(pool, replica, number)
    found = _remove(rank, request_id)
    book_next_step(pool, replica, now_ns)
    return found, next_step(pool)[0]


@inner_kernel
def admit_first_waiting(rank: Rank) -> None:
    own, request_id = rank.own, rank.own.first_waiting
    leave_queue(rank, request_id)
    rank.running[own.running] = request_id
    rank.requests[request_id].is_running = True
    own.running += 1


@inner_kernel
def _remove(rank: Rank, request_id: int) -> bool:
    """Returns whether it was there. The steps that it is planned in still run its tokens."""
    if not rank.requests[request_id].is_running:
        return leave_queue(rank, request_id)
    stop_running(rank, rank.requests[request_id])
    forget_stopped(rank)
    return True


@inner_kernel
def stop_running(rank: Rank, request: Request) -> None:
    """It stays in `rank.running` until `forget_stopped`."""
    release_blocks(rank, request)
    request.computed = request.tokens_in_flight = 0
    request.is_running = request.decoding = False


@inner_kernel
def forget_stopped(rank: Rank) -> None:
    staying = 0
    for place in range(rank.own.running):
        request_id = rank.running[np.uint32(place)]
        rank.running[np.uint32(staying)] = request_id
        staying += rank.requests[np.uint32(request_id)].is_running
    rank.own.running = staying


@inner_kernel
def preempt(rank: Rank, place: int, to_front: bool) -> None:
    """It loses its KV and queues again, to recompute its prompt and its output so far."""
    request_id = rank.running[place]
    request = rank.requests[request_id]
    stop_running(rank, request)
    rank.own.running -= 1
    for later in range(place, rank.own.running):
        rank.running[later] = rank.running[later + 1]
    request.rounds = 0
    request.preemptions += 1
    _join_queue(rank, request_id, to_front)


@inner_kernel
def _join_queue(rank: Rank, request_id: int, at_front: bool) -> None:
    own, request = rank.own, rank.requests[request_id]
    request.next_waiting = own.first_waiting if at_front else NONE
    if not own.waiting:
        own.first_waiting = own.last_waiting = request_id
    elif at_front:
        own.first_waiting = request_id
    else:
        rank.requests[own.last_waiting].next_waiting = request_id
        own.last_waiting = request_id
    own.waiting += 1


@inner_kernel
def leave_queue(rank: Rank, request_id: int) -> bool:
    own, before, current = rank.own, NONE, rank.own.first_waiting
    while current != request_id:
        if current == NONE:
            return False
        before, current = current, rank.requests[current].next_waiting
    if before == NONE:
        own.first_waiting = rank.requests[request_id].next_waiting
    else:
        rank.requests[before].next_waiting = rank.requests[request_id].next_waiting
    if own.last_waiting == request_id:
        own.last_waiting = before
    own.waiting -= 1
    return True


@inner_kernel
def first_loaded_ns(pool: PoolState, replica: int) -> int:
    """When a replica can go on, if all its running requests wait for loads from the host."""
    first_ns = NEVER_NS
    for number in range(replica, len(pool.ranks), len(pool.replicas)):
        for place in range(pool.ranks[number].running):
            first_ns = min(first_ns, pool.requests[pool.running[number][place]].loaded_ns)
    return first_ns


def new_agenda(replicas: int) -> Array[int]:
    return cast(Array[int], np.full((2 * replicas, 2), NEVER_NS, dtype=np.int64))


@inner_kernel
def next_step(pool: PoolState) -> tuple[int, int]:
    """When it starts, or NEVER_NS, and on which replica."""
    return pool.agenda[_ROOT, 0], pool.agenda[_ROOT, 1]


@inner_kernel
def book_next_step(pool: PoolState, replica: int, now_ns: int) -> None:
    """A replica that has work goes on as soon as its latest step has ended."""
    start_ns = NEVER_NS
    for number in range(replica, len(pool.ranks), len(pool.replicas)):
        if pool.ranks[number].running or pool.ranks[number].waiting or pool.ranks[number].plans:
            start_ns = max(now_ns, pool.replicas[replica].end_ns)

    tree, node = pool.agenda, len(pool.replicas) + replica
    tree[node, 0], tree[node, 1] = start_ns, replica
    while node > _ROOT:
        node //= 2
        winner = 2 * node + (tree[2 * node + 1, 0] < tree[2 * node, 0])
        tree[node, 0], tree[node, 1] = tree[winner, 0], tree[winner, 1]
