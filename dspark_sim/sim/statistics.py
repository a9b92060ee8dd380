"""Where the time of a pool's steps goes, and what they verify. Gathering it changes no result."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel
from dspark_sim.policies.policy import Decodes
from dspark_sim.profiles.costs import Batch, Costs, Floats, StepCost, interpolate, verify_ms
from dspark_sim.profiles.profile import Profile

PARTS = ("verify", "draft", "kv_read", "prefill", "host", "padding")
_UNPADDED_MS, _STEPS, _PART_MS, _VERIFIED, _ACCEPTED = range(5)  # the rows of a tally


@dataclass(frozen=True)
class StepStatistics:
    """Of the steps that started in the measured window, each rank's counted apart."""

    ms_by_part: dict[str, float]  # means, which add up to the mean step
    steps_by_tokens: NDArray[np.int64]
    verified_by_position: Floats  # the share of rounds that verified each draft
    accepted_by_position: Floats


class Tally(NamedTuple):
    """Running totals in one array, which has no columns unless they are wanted."""

    rows: Floats


def new_tally(profile: Profile, costs: Costs, k: int, is_wanted: bool) -> Tally:
    tokens = np.arange(max(len(costs.verify_ms), len(PARTS), k + 1) if is_wanted else 0)
    rows = np.zeros((_ACCEPTED + 1, len(tokens)))
    line_ms = interpolate(profile.verify.tokens, profile.verify.ms, tokens)
    in_graphs = tokens <= (profile.graph_limit or 0)
    rows[_UNPADDED_MS] = np.where(in_graphs, line_ms, verify_ms(profile, tokens))
    return Tally(rows)


@inner_kernel
def count_step(
    tally: Tally, cost: StepCost, batch: Batch, decodes: Decodes, accepted: NDArray[Any]
) -> None:
    """Padding is what a step costs beyond the straight line between its graphs' sizes.

    Prefill is what the step's prompts add to the target's pass over its decodes.
    """
    rows, drafts = tally.rows, 0
    for slot in range(batch.decodes):
        drafts += decodes.drafts[slot]
        rows[_VERIFIED, decodes.drafts[slot]] += 1
        rows[_ACCEPTED, min(decodes.drafts[slot], accepted[decodes.row[slot]])] += 1
    rows[_STEPS, batch.base_tokens + drafts] += 1
    target_ms = min(rows[_UNPADDED_MS, batch.base_tokens + drafts], cost.verify_ms)
    decodes_ms = (
        min(rows[_UNPADDED_MS, batch.decodes + drafts], target_ms) if batch.decodes else 0.0
    )
    part_ms = rows[_PART_MS]
    part_ms[0] += decodes_ms
    part_ms[1] += cost.draft_ms
    part_ms[2] += cost.kv_read_ms
    part_ms[3] += target_ms - decodes_ms + cost.prefill_attention_ms
    part_ms[4] += cost.host_ms
    part_ms[5] += cost.verify_ms - target_ms


def statistics_between(before: Floats, after: Floats, k: int) -> StepStatistics:
    """From copies of a tally's rows."""
    rows = after - before
    steps, rounds = max(1.0, rows[_STEPS].sum()), max(1.0, rows[_VERIFIED].sum())
    at_least = np.cumsum(rows[_VERIFIED:, k:0:-1], axis=1)[:, ::-1] / rounds
    return StepStatistics(
        dict(zip(PARTS, (rows[_PART_MS] / steps).tolist(), strict=False)),
        np.trim_zeros(rows[_STEPS].astype(np.int64), "b"),
        *at_least,
    )
