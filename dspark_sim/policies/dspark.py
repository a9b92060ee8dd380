"""DSpark's policy: the prefix scheduler on a step's confidences, or on earlier ones."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field

from dspark_sim.jit import Array, Bool, Int32, Record, inner_kernel, new_records
from dspark_sim.policies.budget import Price, choose_budget, share_budget
from dspark_sim.policies.policy import (
    DEFAULT_LAG,
    MAX_LAG,
    NO_HISTORY,
    ConfidenceKeys,
    Decodes,
    Kernels,
    PlannerKeys,
    Policy,
    Rule,
    Values,
    verify_all,
)
from dspark_sim.profiles.costs import Batch, Costs, step_cost
from dspark_sim.schema import WHOLE, Swept, invalid
from dspark_sim.traces.trace import Trace

_MAX_GRAPHS = 512


class LagKeys(ConfidenceKeys, PlannerKeys):
    lag: Swept[Annotated[int, Field(ge=1, le=MAX_LAG), WHOLE]] | None = None
    """How many steps old the confidences are that set the budget: 2, or 1 for `vllm`."""


class _Keys(LagKeys):
    mode: Swept[Literal["async", "sync"]] | None = None
    """`async`, the default, is the production scheduler; `sync` is Algorithm 1."""


class Scheduling(Record):
    """How the paper's scheduler and the engines' differ."""

    early_stop: Bool  # Algorithm 1
    ignores_prefill: Bool  # the planner does not see a step's prefill chunks
    align: Bool  # fill the graph's spare slots with drafts
    graphs: Int32  # that a step is padded to, if the policy has its own
    graph_tokens: Annotated[Array[int], (np.int32, _MAX_GRAPHS)]


@inner_kernel
def _choose(memory: Array[Scheduling], rule: Rule, batch: Batch, decodes: Decodes) -> int:
    own, count = memory[0], batch.decodes
    survival, drafts = decodes.survival[: count * rule.k], decodes.drafts[:count]
    fill_survival(decodes, decodes.lagged_row if rule.lag else decodes.row, count, rule.k)
    if own.ignores_prefill:
        batch = Batch(count, rule.k, 0, 0, 0, count, count, count, 0)
    price = _price(rule.planner, batch, decodes)
    budget = choose_budget(survival, batch.certain_tokens, price, own.early_stop, decodes.buckets)
    graph, largest_graph = _graph_for(own, count + budget), _graph_for(own, count * (rule.k + 1))
    if own.graphs and largest_graph in (graph, 0):
        verify_all(batch, decodes)
        graph = largest_graph
    else:
        if rule.lag:
            fill_survival(decodes, decodes.row, count, rule.k)
        share_budget(survival, graph - count if own.align else budget, decodes.buckets, drafts)
    padding = graph - count
    for slot in range(count):
        padding -= drafts[slot]
    return max(0, padding)


@inner_kernel
def _price(planner: Costs, batch: Batch, decodes: Decodes) -> Price:
    offered, ms_by_drafts = 0, decodes.ms_by_drafts
    for slot in range(batch.decodes):
        offered += decodes.offered[slot]
    for drafts in range(offered + 1):
        tokens = np.uint32(batch.base_tokens + drafts)
        ms_by_drafts[drafts] = step_cost(planner, batch, tokens).by_tokens_ms
    return Price(step_cost(planner, batch, batch.base_tokens).by_requests_ms, ms_by_drafts)


@inner_kernel
def _graph_for(own: Scheduling, tokens: int) -> int:
    """The smallest graph that holds `tokens`, or 0 if there is none."""
    for graph in range(own.graphs):
        if own.graph_tokens[graph] >= tokens > 0:
            return own.graph_tokens[graph]
    return 0


@inner_kernel
def fill_survival(decodes: Decodes, rows: Array[int], count: int, k: int) -> None:
    """A request without history counts as certain to be accepted."""
    for slot in range(count):
        product, row, offered = 1.0, rows[slot], decodes.offered[slot]
        for position in range(k):
            if position >= offered:
                product = 0.0
            elif row != NO_HISTORY:
                product *= decodes.confidence[np.uint32(row), position]
            decodes.survival[np.uint32(position * count + slot)] = product


@dataclass(frozen=True)
class PrefixScheduled(Policy):
    """As it stands, the best budget over all of the step's tokens."""

    kernels = Kernels(Scheduling, choose=_choose)

    def memory(self) -> Array[Scheduling]:
        return new_records(Scheduling, 1)


@dataclass(frozen=True)
class Dspark(PrefixScheduled):
    type_name = "dspark"
    keys = _Keys
    prominence = 1

    lag: int = DEFAULT_LAG  # 0 is Algorithm 1

    @classmethod
    def check(cls, entry: Any) -> None:
        super().check(entry)
        if entry.lag is not None and entry.mode == ["sync"]:
            raise invalid("has no effect with `mode: sync`. Remove one of them.", "lag")

    @classmethod
    def build(cls, values: Values, gamma: int) -> Self:
        return super().build({**values, "lag": 0} if values["mode"] == "sync" else values, gamma)

    def resolved(self) -> dict[str, Any]:
        return super().resolved() | {"mode": "async" if self.lag else "sync"}

    def memory(self) -> Array[Scheduling]:
        return new_records(Scheduling, 1, early_stop=not self.lag)


@dataclass(frozen=True)
class Oracle(PrefixScheduled):
    type_name = "oracle"
    keys = PlannerKeys
    sees_outcomes = True

    def view_of(self, trace: Trace) -> Trace:
        outcomes = (trace.replayed[:, None] > np.arange(self.k)).astype(np.float32)
        return replace(trace, accepted=trace.replayed, censored=None, confidence=outcomes)
