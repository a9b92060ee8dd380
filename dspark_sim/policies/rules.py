"""The compiled policies, and what they may see: confidences and costs, never outcomes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import kernel
from dspark_sim.policies.prefix import schedule
from dspark_sim.policies.ranking import Ranking, new_ranking
from dspark_sim.profiles.costs import Costs, overhead_ms

VERIFY_ALL, THRESHOLD, PREFIX = range(3)
NO_HISTORY = -1


class Rule(NamedTuple):
    kind: int
    k: int  # drafts proposed for each request
    threshold: float
    lag: int  # PREFIX takes its budget from this many steps back; 0 is Algorithm 1
    planner: Costs  # what the policy believes that a step costs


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
    survival: NDArray[np.float64]  # [k, slots]
    lagged_survival: NDArray[np.float64]
    ranking: Ranking


def new_blocks(slots: int, k: int) -> Blocks:
    row, lagged_row, offered, drafts = np.zeros((4, slots), dtype=np.int32)
    survival, lagged_survival = np.zeros((2, k, slots))
    return Blocks(
        row, lagged_row, offered, drafts, survival, lagged_survival, new_ranking(slots * k)
    )


@kernel
def choose_drafts(rule: Rule, batch: Batch, blocks: Blocks, confidence: NDArray[np.float32]) -> int:
    """Fill `blocks.drafts`, and return their sum."""
    if rule.kind == PREFIX:
        _schedule_by_confidence(rule, batch, blocks, confidence)
    elif rule.kind == THRESHOLD:
        _stop_below_threshold(rule, batch, blocks, confidence)
    else:
        for slot in range(batch.decodes):
            blocks.drafts[slot] = blocks.offered[slot]
    return int(blocks.drafts[: batch.decodes].sum())


@kernel
def _stop_below_threshold(
    rule: Rule, batch: Batch, blocks: Blocks, confidence: NDArray[np.float32]
) -> None:
    threshold = np.float32(rule.threshold)  # as stored, so that 0.7 is not below 0.7
    for slot in range(batch.decodes):
        drafts = 0
        while drafts < blocks.offered[slot] and confidence[blocks.row[slot], drafts] >= threshold:
            drafts += 1
        blocks.drafts[slot] = drafts


@kernel
def _schedule_by_confidence(
    rule: Rule, batch: Batch, blocks: Blocks, confidence: NDArray[np.float32]
) -> None:
    survival = blocks.survival[:, : batch.decodes]
    _fill_survival(survival, blocks.row, blocks.offered, confidence)
    budget_survival = survival
    if rule.lag:
        budget_survival = blocks.lagged_survival[:, : batch.decodes]
        _fill_survival(budget_survival, blocks.lagged_row, blocks.offered, confidence)
    schedule(
        survival,
        budget_survival,
        batch.certain_tokens,
        rule.planner.ms_by_tokens[batch.base_tokens :],
        overhead_ms(rule.planner, batch.requests, batch.context_tokens, batch.prefill_pairs),
        rule.lag == 0,
        blocks.ranking,
        blocks.drafts[: batch.decodes],
    )


@kernel
def _fill_survival(
    survival: NDArray[np.float64],
    rows: NDArray[np.int32],
    offered: NDArray[np.int32],
    confidence: NDArray[np.float32],
) -> None:
    for slot in range(survival.shape[1]):
        product = 1.0
        for position in range(survival.shape[0]):
            if position >= offered[slot]:
                product = 0.0
            elif rows[slot] != NO_HISTORY:
                product *= confidence[rows[slot], position]
            survival[position, slot] = product
