"""Fitting a request's tokens into KV blocks."""

from typing import Any

from dspark_sim.jit import inner_kernel
from dspark_sim.sim.state import Engine, known_tokens


@inner_kernel
def next_tokens(engine: Engine, request: Any, budget: int, k: int) -> int:
    """Its anchor and drafts, or the rest of its prefill, as far as the budget and the pool go."""
    wanted = 1 + k if request.decoding else known_tokens(request) - request.computed
    return int(min(wanted, budget, engine.kv_blocks * engine.block_size - request.computed))


@inner_kernel
def hold_blocks(own: Any, engine: Engine, request: Any, tokens: int) -> bool:
    """Grow a request's KV to `tokens`. False if the blocks are not there."""
    if tokens > request.kv_blocks * engine.block_size:
        extra = blocks_for(engine, tokens) - request.kv_blocks
        if extra > own.free_blocks:
            return False
        own.free_blocks -= extra
        request.kv_blocks += extra
    return True


@inner_kernel
def blocks_for(engine: Engine, tokens: int) -> int:
    """Lookahead stops at the size of the pool, as vLLM's stops at `max_model_len`."""
    return min((tokens + engine.block_size - 1) // engine.block_size, engine.kv_blocks)
