"""How requests join and leave a rank's queue and its running set."""

from dspark_sim.jit import inner_kernel, kernel
from dspark_sim.sim.agenda import book_next_step, next_step
from dspark_sim.sim.prefix_cache import release_blocks, take_prefix
from dspark_sim.sim.state import NONE, Engine, PoolState, Rank, rank_of


@kernel
def enqueue(pool: PoolState, engine: Engine, number: int, index: int, now_ns: int) -> int:
    """Returns when the pool's next step starts, or NONE if the queue is full."""
    replica = number % len(pool.replicas)
    rank, request = rank_of(pool, replica, number), pool.requests[index]
    if rank.own.waiting >= engine.max_queue:
        return NONE
    end_ns = rank.replica.end_ns
    busy = now_ns < end_ns or (now_ns == end_ns and _any_running(pool, replica))
    request.earliest_turn = rank.replica.turn + engine.pipeline_steps if busy else 0
    request.rank, request.enqueued_ns = number, now_ns
    _join_queue(rank, index, False)
    book_next_step(pool, replica, now_ns)
    return next_step(pool)[0]


@kernel
def abort(pool: PoolState, index: int, now_ns: int) -> tuple[bool, int]:
    """Drop a request. Returns whether it was there, and when the pool's next step starts."""
    number = pool.requests[index].rank
    replica = number % len(pool.replicas)
    rank = rank_of(pool, replica, number)
    found = _leave_queue(rank, index)
    for place in range(rank.own.running):
        if rank.running[place] == index:
            _stop_running(rank, place)
            found = True
            break
    book_next_step(pool, replica, now_ns)
    return found, next_step(pool)[0]


@inner_kernel
def skip_empty_turns(pool: PoolState, engine: Engine, replica: int) -> None:
    """Steps that were planned ahead are dropped if no request could run in them."""
    own = pool.replicas[replica]
    for number in range(replica, len(pool.ranks), len(pool.replicas)):
        rank = pool.ranks[number]
        if rank.running:
            return
        if rank.waiting and pool.requests[rank.first_waiting].earliest_turn <= own.turn:
            return
    own.turn += engine.pipeline_steps


@inner_kernel
def someone_is_due(rank: Rank) -> bool:
    """Whether the head of the queue came before this step was planned."""
    if not rank.own.waiting:
        return False
    return bool(rank.requests[rank.own.first_waiting].earliest_turn <= rank.replica.turn)


@inner_kernel
def admit_first_waiting(rank: Rank, engine: Engine, now_ns: int) -> None:
    own, index = rank.own, rank.own.first_waiting
    request = rank.requests[index]
    _leave_queue(rank, index)
    rank.running[own.running] = index
    own.running += 1
    take_prefix(rank, engine, request)
    if request.enqueued_ns != NONE:
        request.queue_ns += now_ns - request.enqueued_ns
        request.enqueued_ns = NONE


@inner_kernel
def preempt(rank: Rank, place: int, to_front: bool) -> None:
    """It loses its KV and queues again, to recompute its prompt and its output so far."""
    index = rank.running[place]
    request = rank.requests[index]
    _stop_running(rank, place)
    request.computed = request.rounds = 0
    request.decoding = False
    request.preemptions += 1
    _join_queue(rank, index, to_front)


@inner_kernel
def _join_queue(rank: Rank, index: int, at_front: bool) -> None:
    own, request = rank.own, rank.requests[index]
    request.next_waiting = own.first_waiting if at_front else NONE
    if not own.waiting:
        own.first_waiting = own.last_waiting = index
    elif at_front:
        own.first_waiting = index
    else:
        rank.requests[own.last_waiting].next_waiting = index
        own.last_waiting = index
    own.waiting += 1


@inner_kernel
def _leave_queue(rank: Rank, index: int) -> bool:
    own, before, current = rank.own, NONE, rank.own.first_waiting
    while current != index:
        if current == NONE:
            return False
        before, current = current, rank.requests[current].next_waiting
    if before == NONE:
        own.first_waiting = rank.requests[index].next_waiting
    else:
        rank.requests[before].next_waiting = rank.requests[index].next_waiting
    if own.last_waiting == index:
        own.last_waiting = before
    own.waiting -= 1
    return True


@inner_kernel
def _stop_running(rank: Rank, place: int) -> None:
    release_blocks(rank, rank.requests[rank.running[place]])
    rank.own.running -= 1
    for later in range(place, rank.own.running):
        rank.running[later] = rank.running[later + 1]


@inner_kernel
def _any_running(pool: PoolState, replica: int) -> bool:
    running = 0
    for number in range(replica, len(pool.ranks), len(pool.replicas)):
        running += pool.ranks[number].running
    return running > 0
