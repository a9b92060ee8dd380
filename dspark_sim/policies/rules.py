"""The compiled policies, and what they may see: confidences and costs, never outcomes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel, kernel
from dspark_sim.policies.buckets import Buckets, new_buckets
from dspark_sim.policies.budget import Price, choose_budget, share_budget
from dspark_sim.profiles.costs import Costs, overhead_ms

VERIFY_ALL, THRESHOLD, PREFIX = range(3)
NO_HISTORY = -1


class Rule(NamedTuple):
    kind: int
    k: int  # drafts proposed for each request
    threshold: float
    lag: int  # PREFIX takes its budget from this many steps back
    planner: Costs  # what the policy believes that a step costs
    early_stop: bool  # Algorithm 1
    counts_prefill: bool  # whether the planner sees a step's prefill chunks
    tiers: NDArray[np.int64]  # SGLang's graphs, in tokens; otherwise empty
    align: bool  # fill the graph's spare slots with drafts


class Batch(NamedTuple):
    """A step before its drafts are chosen."""

    requests: int
    decodes: int  # requests that are past their prefill: only they have drafts
    base_tokens: int  # anchors and prefill chunks
    certain_tokens: int  # requests that emit a token whatever is verified
    context_tokens: int
    prefill_pairs: int


class Blocks(NamedTuple):
    """One slot for each of a step's decodes, and space for the scheduler."""

    row: NDArray[np.int32]  # of the trace, for the current block
    lagged_row: NDArray[np.int32]  # of the block `lag` steps back, or NO_HISTORY
    offered: NDArray[np.int32]  # drafts that the token budget has room for
    drafts: NDArray[np.int32]  # the policy's answer
    survival: NDArray[np.float64]  # by position, then by slot
    buckets: Buckets


def new_blocks(slots: int, k: int) -> Blocks:
    row, lagged_row, offered, drafts = np.zeros((4, slots), dtype=np.int32)
    return Blocks(row, lagged_row, offered, drafts, np.zeros(slots * k), new_buckets(slots * k))


@kernel
def choose_drafts(rule: Rule, batch: Batch, blocks: Blocks, confidence: NDArray[np.float32]) -> int:
    """Fill `blocks.drafts`, and return the slots that are left empty in the policy's graph."""
    if rule.kind == PREFIX:
        return _schedule_by_confidence(rule, batch, blocks, confidence)
    if rule.kind == THRESHOLD:
        _stop_below_threshold(rule, batch, blocks, confidence)
    else:
        _verify_all(batch, blocks)
    return 0


@inner_kernel
def _stop_below_threshold(
    rule: Rule, batch: Batch, blocks: Blocks, confidence: NDArray[np.float32]
) -> None:
    threshold = np.float32(rule.threshold)  # as stored, so that 0.7 is not below 0.7
    for slot in range(batch.decodes):
        drafts = 0
        while drafts < blocks.offered[slot] and confidence[blocks.row[slot], drafts] >= threshold:
            drafts += 1
        blocks.drafts[slot] = drafts


@inner_kernel
def _schedule_by_confidence(
    rule: Rule, batch: Batch, blocks: Blocks, confidence: NDArray[np.float32]
) -> int:
    survival, drafts = blocks.survival[: batch.decodes * rule.k], blocks.drafts[: batch.decodes]
    budget_rows = blocks.lagged_row if rule.lag else blocks.row
    _fill_survival(blocks, budget_rows, batch.decodes, rule.k, confidence)
    if not rule.counts_prefill:
        batch = Batch(batch.decodes, batch.decodes, batch.decodes, batch.decodes, 0, 0)
    price = Price(
        overhead_ms(rule.planner, batch.requests, batch.context_tokens, batch.prefill_pairs),
        rule.planner.ms_by_tokens[batch.base_tokens :],
    )
    budget = choose_budget(survival, batch.certain_tokens, price, rule.early_stop, blocks.buckets)
    tier = _tier_for(rule.tiers, batch.decodes + budget)
    whole_blocks_tier = _tier_for(rule.tiers, batch.decodes * (rule.k + 1))
    if len(rule.tiers) and whole_blocks_tier in (tier, 0):
        _verify_all(batch, blocks)
        tier = whole_blocks_tier
    else:
        if rule.lag:
            _fill_survival(blocks, blocks.row, batch.decodes, rule.k, confidence)
        budget = tier - batch.decodes if rule.align else budget
        share_budget(survival, budget, blocks.buckets, drafts)
    padding = tier - batch.decodes
    for count in drafts:
        padding -= count
    return max(0, padding)


@inner_kernel
def _tier_for(tiers: NDArray[np.int64], tokens: int) -> int:
    """The smallest graph that holds `tokens`, or 0 if there is none."""
    for tier in tiers:
        if tier >= tokens > 0:
            return int(tier)
    return 0


@inner_kernel
def _verify_all(batch: Batch, blocks: Blocks) -> None:
    for slot in range(batch.decodes):
        blocks.drafts[slot] = blocks.offered[slot]


@inner_kernel
def _fill_survival(
    blocks: Blocks, rows: NDArray[np.int32], decodes: int, k: int, confidence: NDArray[np.float32]
) -> None:
    """A request without history counts as certain to be accepted."""
    for slot in range(decodes):
        product, row, offered = 1.0, rows[slot], blocks.offered[slot]
        for position in range(k):
            if position >= offered:
                product = 0.0
            elif row != NO_HISTORY:
                product *= confidence[np.uint32(row), position]
            blocks.survival[np.uint32(position * decodes + slot)] = product
