"""The types of policy, and the three calls by which a step reaches the kernels of any of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dspark_sim.jit import dtype_of, inlined, kernel
from dspark_sim.policies.by_batch_size import ByBatchSize
from dspark_sim.policies.dspark import Dspark, Oracle
from dspark_sim.policies.ema import Ema
from dspark_sim.policies.engines import Sglang, Vllm
from dspark_sim.policies.fixed import Fixed, Mtp, NoSpeculation
from dspark_sim.policies.policy import (
    NO_HISTORY,
    Decodes,
    Load,
    Policy,
    Rule,
    StepTotals,
    new_decodes,
    verify_all,
)
from dspark_sim.policies.priced import Priced
from dspark_sim.policies.python import PythonPolicy
from dspark_sim.policies.threshold import Threshold
from dspark_sim.profiles.costs import Batch, Costs

POLICY_TYPES: dict[str, type[Policy]] = {
    policy.type_name: policy
    for policy in (
        NoSpeculation,
        Mtp,
        Fixed,
        Threshold,
        Dspark,
        Sglang,
        Vllm,
        Priced,
        Oracle,
        ByBatchSize,
        Ema,
        PythonPolicy,
    )
}
_KERNELS = list(dict.fromkeys(policy.kernels for policy in POLICY_TYPES.values()))


def new_rule(policy: Policy, planner: Costs, ranks: int = 1) -> Rule:
    records = policy.memory()
    row = np.zeros(0, np.uint8) if records is None else records.view(np.uint8)
    memory = np.tile(row, (ranks, 1))
    return Rule(_KERNELS.index(policy.kernels), policy.k, policy.lag, planner, memory)


def _branch(number: int, name: str, otherwise: Callable[..., int]) -> Callable[..., int]:
    """Calls the kernel `name` if the rule has the kernels of that number."""
    kernels = _KERNELS[number]
    if kernels is None or (own_kernel := getattr(kernels, name)) is None:
        return otherwise
    dtype = dtype_of(kernels.memory)

    @inlined
    def call(rule: Rule, rank: int, arguments: Any) -> Any:
        if rule.kernels == number:
            return own_kernel(rule.memory[rank].view(dtype), *arguments)
        return otherwise(rule, rank, arguments)

    return call


def _dispatch(name: str) -> Callable[[Callable[..., int]], Callable[[Rule, int, Any], int]]:
    """Puts every type's kernel `name` before a default. One compiled step then serves them all."""

    def chain(default: Callable[..., int]) -> Callable[..., int]:
        call = inlined(default)
        for number in range(len(_KERNELS)):
            call = _branch(number, name, call)
        return call

    return chain


@_dispatch("draft_length")
def draft_length(rule: Rule, rank: int, arguments: tuple[Rule, Load]) -> int:
    return rule.k


@_dispatch("choose")
def choose(rule: Rule, rank: int, arguments: tuple[Rule, Batch, Decodes]) -> int:
    verify_all(arguments[1], arguments[2])
    return 0


@_dispatch("observe")
def observe(rule: Rule, rank: int, arguments: tuple[StepTotals]) -> int:
    return 0


def ask_rule(
    rule: Rule,
    confidences: Sequence[Sequence[ArrayLike]],
    offered: ArrayLike,
    prefills: int = 0,
    accepted: ArrayLike = 0,
) -> NDArray[np.int64]:
    """One step of a compiled policy outside the simulator: the drafts for each request.

    Args:
        confidences: for each request, those of its rounds so far, the current one last.
        prefills: further requests, which each bring one token to the step.
        accepted: what each request accepts if all is verified. The policy hears it afterwards.
    """
    count, rows = len(confidences), [rounds[-1] for rounds in confidences]
    lagged_row = [NO_HISTORY] * count
    for slot, rounds in enumerate(confidences):
        if 0 < rule.lag < len(rounds):
            lagged_row[slot] = len(rows)
            rows.append(rounds[-1 - rule.lag])
    decodes = new_decodes(count, rule.k, np.array(rows, np.float32))
    decodes.row[:], decodes.offered[:], decodes.lagged_row[:] = range(count), offered, lagged_row
    lone_step(rule, decodes, prefills, np.full(count, accepted, np.int64))
    return np.array(decodes.drafts, np.int64)


def lone_step(rule: Rule, decodes: Decodes, prefills: int, accepted: NDArray[np.int64]) -> int:
    """Returns the tokens of padding."""
    count, size = len(accepted), len(accepted) + prefills
    length = ask_length(rule, 0, Load(size, size, 0))
    np.minimum(decodes.offered, length, out=decodes.offered)
    padding = ask_drafts(rule, 0, Batch(size, length, 0, 0, 0, count, size, size, 0), decodes)
    accepted_drafts = int(np.minimum(accepted, decodes.drafts[:count]).sum())
    tell_outcome(rule, 0, StepTotals(length, count, accepted_drafts, 0))
    return padding


# The step's three calls, for Python to make.


@kernel
def ask_length(rule: Rule, rank: int, load: Load) -> int:
    return draft_length(rule, rank, (rule, load))


@kernel
def ask_drafts(rule: Rule, rank: int, batch: Batch, decodes: Decodes) -> int:
    return choose(rule, rank, (rule, batch, decodes))


@kernel
def tell_outcome(rule: Rule, rank: int, totals: StepTotals) -> int:
    return observe(rule, rank, (totals,))
