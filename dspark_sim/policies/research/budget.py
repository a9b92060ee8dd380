"""What a budget is set from. Earlier blocks cannot depend on this step's drafts."""

from collections import deque

import numpy as np

from dspark_sim.policies.examples import survival_of
from dspark_sim.policies.policy import DEFAULT_LAG
from dspark_sim.policies.protocol import Floats, Integers, Step


class EarlierBlocks:
    """Those of the last few steps alone, so that a request which leaves is forgotten."""

    def __init__(self) -> None:
        self._steps: deque[tuple[Integers, Floats]] = deque(maxlen=DEFAULT_LAG)

    def swap(self, step: Step, unknown: Floats | float = 1.0) -> Floats:
        """Keep this step's blocks, and give survivals [k, R] from two decoding steps before.

        A request that was not in that step gets the confidences `unknown`.
        """
        earlier = np.full(step.confidence.shape, unknown)
        if len(step.request):
            if len(self._steps) == DEFAULT_LAG:
                requests, confidence = self._steps[0]
                rows = np.minimum(requests.searchsorted(step.request), len(requests) - 1)
                known = requests[rows] == step.request
                earlier[known] = confidence[rows[known]]
            order = step.request.argsort()
            self._steps.append((step.request[order], step.confidence[order]))
        return survival_of(earlier, step)


def gain_by_budget(worth: Floats) -> Floats:
    """Entry K is the worth of the K best drafts."""
    return np.append(0.0, np.sort(worth[worth > 0])[::-1].cumsum())


def ms_by_budget(step: Step, gain: Floats) -> Floats:
    return step.step_ms[step.base_tokens : step.base_tokens + len(gain)]
