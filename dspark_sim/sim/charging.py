"""What a step costs."""

import numpy as np
from numpy.typing import NDArray

from dspark_sim.jit import inner_kernel
from dspark_sim.policies.rules import Batch
from dspark_sim.profiles.costs import Costs, overhead_ms
from dspark_sim.sim.state import NEVER_NS, NS_PER_MS, Rank


@inner_kernel
def charge(
    rank: Rank,
    costs: Costs,
    batch: Batch,
    drafts: NDArray[np.int32],
    padding: int,
    now_ns: int,
    extra_ms: float = 0.0,
) -> None:
    """Take on the policy's drafts, and make the replica's step at least as long as this batch."""
    tokens = batch.base_tokens + padding
    for slot in range(batch.decodes):
        rank.drafts[slot] = drafts[slot]
        tokens += drafts[slot]
    step_ms = costs.ms_by_tokens[tokens] + extra_ms
    step_ms += overhead_ms(costs, batch.requests, batch.context_tokens, batch.prefill_pairs)
    replica = rank.replica
    replica.step_ns = max(replica.step_ns, 1, int(min(step_ms * NS_PER_MS + 0.5, NEVER_NS)))
    replica.end_ns = now_ns + replica.step_ns
    replica.fewest_tokens = min(replica.fewest_tokens, tokens)
    replica.most_tokens = max(replica.most_tokens, tokens)
    replica.most_requests = max(replica.most_requests, batch.requests)
