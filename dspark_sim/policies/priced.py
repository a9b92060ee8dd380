"""Verify a draft if its token is worth its time, at a price that is best over many steps.

Every token brings its request nearer to leaving, and so brings the next prompt nearer. The best
rate of one step ignores that. Here a model of the steady state picks a draft length and a token's
worth in ms, and each step then maximises worth × tokens − time.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from dspark_sim.jit import Array, Float64, Int64, Record, inner_kernel, large_kernel, new_records
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.policies.budget import nth_likeliest, share_budget
from dspark_sim.policies.dspark import fill_survival
from dspark_sim.policies.policy import (
    ConfidenceKeys,
    Decodes,
    Kernels,
    Load,
    PlannerKeys,
    Policy,
    Rule,
    StepTotals,
)
from dspark_sim.profiles.costs import Batch, Costs, Floats, step_cost

_BINS = 32  # of survival
_STATES = 12  # of the model: the prompts in a step
_DISCOUNTS = (1.0, 1.4, 0.75, 0.55, 0.4, 0.28, 0.18, 0.1)  # of the worth without prefills
_REVIEW_STEPS = 16
_FADE = 15 / 16  # of what it has seen, at each review
_KEPT_BLOCKS = 8192  # that a position keeps however old they are
_FIRST_BLOCKS = 2048  # that are drafted whole before it tries shorter ones
_PRIOR_DRAFTS = 20  # at each end of the scale, that are taken to have gone as stated
_PLAN_REVIEWS = 16  # that a plan lasts at most
_LOAD_CHANGE = 0.1  # that ends a plan
_MARGIN = 0.003  # of the rate, that a change of length or worth must gain
_PROBE_SHARE = 0.002  # of the time, spent on whole blocks to see whether they have improved


class _Keys(ConfidenceKeys, PlannerKeys):
    pass


class _Memory(Record):
    length: Int64
    worth_ms: Float64  # of one more token for every request
    planned_requests: Float64
    planned_review: Int64
    probe_ms: Float64  # the cost of a spell of whole blocks, less what is saved up for it

    steps: Int64
    verified: Int64  # drafts, in the latest step
    expected: Float64  # the sum of their survivals
    demand: Float64  # these are sums since the last review
    queue: Float64
    full_steps: Int64  # that used up the token budget

    requests: Float64  # these are fading sums
    context_tokens: Float64
    prefill_tokens: Float64  # in steps that also decode
    prompts: Float64
    emitted: Float64
    moments: Annotated[Floats, (np.float64, 5)]  # for `_calibration`
    blocks: Annotated[Floats, (np.float64, MAX_GAMMA)]  # by position
    drafts: Annotated[Floats, (np.float64, (MAX_GAMMA, _BINS))]  # by position and survival

    shares: Annotated[Floats, (np.float64, _BINS)]  # these are scratch space
    tokens: Annotated[Floats, (np.float64, _STATES)]
    ms: Annotated[Floats, (np.float64, _STATES)]
    chances: Annotated[Floats, (np.float64, (2, _STATES))]
    moves: Annotated[Floats, (np.float64, (_STATES, _STATES))]


@inner_kernel
def _draft_length(memory: Array[_Memory], rule: Rule, load: Load) -> int:
    own = memory[0]
    own.demand += load.running
    own.queue += load.waiting
    return own.length


@large_kernel
def _choose(memory: Array[_Memory], rule: Rule, batch: Batch, decodes: Decodes) -> int:
    """Admit drafts by falling survival, and look at none before all likelier ones are admitted.

    That keeps it lossless. Past a stair in the cost it looks ahead by what is usual, instead.
    """
    own, count, length = memory[0], batch.decodes, batch.draft_length
    if not count:
        return 0
    survival, offered, budget = decodes.survival[: count * length], 0, 0
    fill_survival(decodes, decodes.row, count, length)
    for slot in range(count):
        offered += decodes.offered[slot]
    worth_ms, gain = own.worth_ms / count, decodes.ms_by_drafts
    if not own.worth_ms:
        budget = offered
    while budget < offered:
        likeliest = nth_likeliest(survival, decodes.buckets, budget + 1)
        _fill_gain(own, length, likeliest, True, gain[: offered - budget + 1])
        tokens = batch.base_tokens + budget
        more = _best_drafts(rule.planner, batch, tokens, worth_ms, gain[: offered - budget + 1])
        if not more:
            break
        budget += (more + 1) // 2
    share_budget(survival, budget, decodes.buckets, decodes.drafts[:count])
    _note(own, rule, batch, decodes, offered)
    if own.steps % _REVIEW_STEPS == 0:
        _review(own, rule, decodes)
    return 0


@inner_kernel
def _observe(memory: Array[_Memory], totals: StepTotals) -> int:
    own, accepted = memory[0], totals.accepted_drafts
    own.emitted += totals.decodes + accepted
    if totals.decodes and own.verified:
        mean = own.expected / own.verified
        own.moments[0] += own.verified
        own.moments[1] += own.expected
        own.moments[2] += own.expected * mean
        own.moments[3] += accepted
        own.moments[4] += accepted * mean
    return 0


@inner_kernel
def _calibration(own: _Memory) -> tuple[float, float]:
    """The least-squares line from a draft's stated survival to its chance of being accepted."""
    sums, prior = own.moments, _PRIOR_DRAFTS
    count, x, xx = sums[0] + 2 * prior, sums[1] + prior, sums[2] + prior
    y, xy = sums[3] + prior, sums[4] + prior
    slope = max(0.0, (count * xy - x * y) / (count * xx - x * x))
    return (y - slope * x) / count, slope


@large_kernel
def _fill_gain(own: _Memory, length: int, top: float, is_known: bool, gain: Floats) -> None:
    """`gain[n]` is the usual yield of the n likeliest, of drafts whose survival is at most `top`.

    If `is_known`, the first of them is `top` itself.
    """
    number, total, first = min(int(top * _BINS), _BINS - 1), 0.0, int(is_known)
    for lower in range(number + 1):
        share = 1e-9
        for position in range(length):
            share += own.drafts[position, lower] / max(own.blocks[position], 1.0)
        own.shares[lower] = share * min(1.0, top * _BINS - lower + 1e-9)
        total += own.shares[lower]
    floor, slope = _calibration(own)
    gain[0], gain[first], above = 0.0, max(0.0, floor + slope * top) * first, 0.0
    for drafts in range(first + 1, len(gain)):
        quantile = (drafts - first - 0.5) / (len(gain) - 1 - first) * total
        while number and above + own.shares[number] < quantile:
            above, number = above + own.shares[number], number - 1
        width = min(1.0, top * _BINS - number)
        value = (number + width * (1 - (quantile - above) / own.shares[number])) / _BINS
        gain[drafts] = gain[drafts - 1] + max(0.0, floor + slope * value)


@large_kernel
def _best_drafts(planner: Costs, batch: Batch, tokens: int, worth_ms: float, gain: Floats) -> int:
    """How many to add to a step of `tokens`."""
    best, most_ms = 0, -math.inf
    for drafts in range(len(gain)):
        cost = step_cost(planner, batch, np.uint32(tokens + drafts))
        saved_ms = worth_ms * gain[drafts] - cost.by_tokens_ms
        if saved_ms > most_ms:
            best, most_ms = drafts, saved_ms
    return best


@inner_kernel
def _note(own: _Memory, rule: Rule, batch: Batch, decodes: Decodes, offered: int) -> None:
    count = batch.decodes
    own.verified = own.expected = 0
    for slot in range(count):
        own.verified += decodes.drafts[slot]
        for position in range(decodes.offered[slot]):
            value = decodes.survival[np.uint32(position * count + slot)]
            own.blocks[position] += 1
            own.drafts[position, min(int(value * _BINS), _BINS - 1)] += 1
            own.expected += value * (position < decodes.drafts[slot])
    own.steps += 1
    own.full_steps += batch.base_tokens + offered + rule.k >= len(rule.planner.verify_ms) - 1
    own.requests += batch.requests
    own.context_tokens += batch.context_tokens
    own.prefill_tokens += batch.base_tokens - count
    own.prompts += batch.certain_tokens - count
    own.probe_ms -= _PROBE_SHARE * step_cost(rule.planner, batch, batch.base_tokens).total_ms


@large_kernel
def _review(own: _Memory, rule: Rule, decodes: Decodes) -> None:
    """Let the past fade, and plan again if the plan is old or the load has changed."""
    # A queue behind a full token budget would run if the blocks were shorter.
    demand = own.demand + own.queue * (own.full_steps == _REVIEW_STEPS)
    requests = min(max(demand / _REVIEW_STEPS, 1.0), len(decodes.row))
    own.demand = own.queue = own.full_steps = 0
    own.requests, own.context_tokens = _FADE * own.requests, _FADE * own.context_tokens
    own.prefill_tokens, own.prompts = _FADE * own.prefill_tokens, _FADE * own.prompts
    own.emitted *= _FADE
    for number in range(len(own.moments) if own.moments[0] > _KEPT_BLOCKS * rule.k else 0):
        own.moments[number] *= _FADE
    for position in range(rule.k):
        blocks = own.blocks[position]
        keep = _FADE if blocks > _KEPT_BLOCKS else 1.0
        if own.probe_ms < 0:  # forgetting makes it draft whole blocks again
            keep = min(1.0, _FIRST_BLOCKS / 2 / max(blocks, 1.0))
        own.blocks[position] *= keep
        for number in range(_BINS):
            own.drafts[position, number] *= keep

    review = own.steps // _REVIEW_STEPS
    is_old = review - own.planned_review >= min(_PLAN_REVIEWS, review // 4)
    if is_old or own.probe_ms < 0 or abs(requests - own.planned_requests) > _LOAD_CHANGE * requests:
        _plan(own, rule, int(requests + 0.5), decodes.ms_by_drafts)
        is_learning = own.blocks[rule.k - 1] < _FIRST_BLOCKS
        own.planned_review, own.planned_requests = review, 0.0 if is_learning else requests


@large_kernel
def _plan(own: _Memory, rule: Rule, demand: int, scratch: Floats) -> None:
    """The length and the worth that give the best rate, if `demand` requests are always there."""
    planner, budget = rule.planner, len(rule.planner.verify_ms) - 1
    context = own.context_tokens / own.requests
    current = own.length
    best_rate = whole_rate = spell_ms = 0.0
    for length in range(rule.k, rule.k - 1 if own.blocks[rule.k - 1] < _FIRST_BLOCKS else -1, -1):
        # The budget must hold the blocks, and the prompts that their tokens bring.
        _fill_gain(own, length, 1.0, False, scratch[: length + 1])
        prefill = (1 + scratch[length]) * own.prefill_tokens / max(own.emitted, 1.0)
        count = max(1, min(demand, int(budget / (1 + length + prefill))))
        gain = scratch[: min(count * length, budget - count) + 1]
        _fill_gain(own, length, 1.0, False, gain)
        batch = Batch(count, length, int(context * count), 0, 0, count, count, count, 0)
        worth_ms = step_cost(planner, batch, count).total_ms / count
        for _ in range(3):  # Dinkelbach's iteration, for the best rate without prefills
            drafts = _best_drafts(planner, batch, count, worth_ms, gain)
            step_ms = step_cost(planner, batch, count + drafts).total_ms
            worth_ms = step_ms / (count + gain[drafts])
        own_rate = own_worth_ms = 0.0
        for discount in _DISCOUNTS:
            rate = _steady_rate(own, planner, batch, discount * worth_ms, gain)
            if rate > own_rate * (1 + _MARGIN):
                own_rate, own_worth_ms = rate, discount * worth_ms
        if length == rule.k:
            whole_rate, spell_ms = own_rate, step_ms * (_REVIEW_STEPS + _FIRST_BLOCKS / 2 / count)
        own_rate *= 1 + _MARGIN * (length == current)
        if own_rate > best_rate * (1 + _MARGIN / 2):
            best_rate, own.length, own.worth_ms = own_rate, length, own_worth_ms * count

    if own.length == rule.k:
        own.probe_ms = math.inf
    elif own.probe_ms == math.inf or own.length != current:
        own.probe_ms = spell_ms * max(1 - whole_rate / best_rate, _MARGIN)
        own.probe_ms += planner.catch_up_ms_per_token * context * demand * (not own.length)


@large_kernel
def _steady_rate(
    own: _Memory, planner: Costs, batch: Batch, worth_ms: float, gain: Floats
) -> float:
    """Tokens per ms in a Markov chain: a step's tokens bring a Poisson number of prompts."""
    count = batch.decodes
    room = len(planner.verify_ms) - count - len(gain)  # of the budget, for prefill
    per_token = own.prefill_tokens / max(own.emitted, 1.0)
    most_prefill = per_token * (count + gain[len(gain) - 1])
    # Where prompts are many, one of the model's stands for several.
    prompt = min(own.prefill_tokens / max(own.prompts, 1.0), room)
    prompt = max(prompt, 2.5 * most_prefill / _STATES, 1.0)
    for state in range(_STATES):
        prefill = min(int(state * prompt + 0.5), room)
        drafts = _best_drafts(planner, batch, count + prefill, worth_ms, gain)
        own.tokens[state] = count + gain[drafts]
        own.ms[state] = step_cost(planner, batch, count + prefill + drafts).total_ms
        mean = min(per_token * own.tokens[state] / prompt + state - prefill / prompt, _STATES)
        chance, left = math.exp(-mean), 1.0
        for later in range(_STATES):
            own.moves[state, later] = chance if later < _STATES - 1 else left
            left, chance = left - chance, chance * mean / (later + 1)
        own.chances[0, state] = state == 0
    for turn in range(16):
        for later in range(_STATES):
            chance = 0.0
            for state in range(_STATES):
                chance += own.chances[turn % 2, state] * own.moves[state, later]
            own.chances[1 - turn % 2, later] = chance
    tokens = ms = 0.0
    for state in range(_STATES):
        tokens += own.chances[0, state] * own.tokens[state]
        ms += own.chances[0, state] * own.ms[state]
    return tokens / ms


@dataclass(frozen=True)
class Priced(Policy):
    type_name = "priced"
    keys = _Keys
    kernels = Kernels(_Memory, _draft_length, _choose, _observe)
    fits_length = True
    prominence = 1

    def memory(self) -> Array[_Memory]:
        return new_records(_Memory, 1, length=self.k, probe_ms=math.inf)
