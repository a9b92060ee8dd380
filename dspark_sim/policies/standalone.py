"""Asking a compiled policy outside the simulator."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dspark_sim.policies.protocol import Integers
from dspark_sim.policies.rules import NO_HISTORY, Batch, Rule, choose_drafts, new_blocks


def ask_rule(
    rule: Rule, blocks_so_far: Sequence[Sequence[ArrayLike]], offered: ArrayLike, prefills: int = 0
) -> Integers:
    """Drafts for each request, given the confidences of its blocks, the current one last.

    Each of `prefills` further requests brings one token to the step.
    """
    count = len(blocks_so_far)
    slots, rows = new_blocks(count, rule.k), [blocks[-1] for blocks in blocks_so_far]
    slots.row[:], slots.offered[:], slots.lagged_row[:] = range(count), offered, NO_HISTORY
    for slot, blocks in enumerate(blocks_so_far):
        if 0 < rule.lag < len(blocks):
            slots.lagged_row[slot] = len(rows)
            rows.append(blocks[-1 - rule.lag])
    size = count + prefills
    choose_drafts(rule, Batch(size, count, size, size, 0, 0), slots, np.array(rows, np.float32))
    return slots.drafts.astype(np.int64)
