"""Verify a request's drafts up to the first whose confidence is below a threshold."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from dspark_sim.jit import Array, Record, inner_kernel, new_records
from dspark_sim.policies.policy import ConfidenceKeys, Decodes, Kernels, Policy, Rule, Values
from dspark_sim.profiles.costs import Batch
from dspark_sim.schema import Swept


class _Keys(ConfidenceKeys):
    threshold: Swept[Annotated[float, Field(ge=0, le=1)]] | None = None


class _Memory(Record):
    threshold: Annotated[float, np.float32]  # as traces store it, so that 0.7 is not below 0.7


@inner_kernel
def _choose(memory: Array[_Memory], rule: Rule, batch: Batch, decodes: Decodes) -> int:
    threshold = memory[0].threshold
    for slot in range(batch.decodes):
        drafts, row = 0, decodes.row[slot]
        while drafts < decodes.offered[slot] and decodes.confidence[row, drafts] >= threshold:
            drafts += 1
        decodes.drafts[slot] = drafts
    return 0


@dataclass(frozen=True)
class Threshold(Policy):
    type_name = "threshold"
    keys = _Keys
    required = {"threshold": "0.4"}
    kernels = Kernels(_Memory, choose=_choose)

    threshold: float = 0.0

    def name_stem(self, values: Values) -> str:
        return f"threshold-{self.threshold:.12g}"

    def memory(self) -> Array[_Memory]:
        return new_records(_Memory, 1, threshold=self.threshold)
