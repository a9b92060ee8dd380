"""One step of a replica: form the batch, ask the policy, charge the cost, commit."""

from typing import Any, NamedTuple

from dspark_sim.jit import kernel
from dspark_sim.policies.rules import Batch, Blocks, Rule, choose_drafts
from dspark_sim.profiles.costs import Costs, overhead_ms
from dspark_sim.sim.batching import form_batch, known_tokens, release_blocks
from dspark_sim.sim.state import BEFORE_LATEST_STEP, NS_PER_MS, TOTAL, Engine, ReplicaState
from dspark_sim.traces.tape import Tape, advance_cursor


class Setup(NamedTuple):
    """What all replicas share. `blocks` holds nothing from one step to the next."""

    engine: Engine
    rule: Rule
    costs: Costs
    tape: Tape
    blocks: Blocks


@kernel
def run_steps(state: ReplicaState, setup: Setup, now_ns: int, until_ns: int) -> tuple[int, int]:
    """Run one step, then more while they start before `until_ns` and no request has finished.

    Returns when the last step ends, and how many requests finish with it.
    """
    engine, rule, costs, tape, blocks = setup
    while True:
        batch = form_batch(state, engine, rule, blocks)
        drafts = choose_drafts(rule, batch, blocks, tape.confidence)
        now_ns += charge(state, costs, batch, batch.base_tokens + drafts)
        finished = commit(state, batch, blocks, tape, now_ns)
        if finished or now_ns >= until_ns:
            return now_ns, finished


@kernel
def charge(state: ReplicaState, costs: Costs, batch: Batch, tokens: int) -> int:
    """The step's length in nanoseconds."""
    step_ms = costs.ms_by_tokens[tokens]
    step_ms += overhead_ms(costs, batch.requests, batch.context_tokens, batch.prefill_pairs)
    own = state.own[0]
    own.step_ns = max(1, int(step_ms * NS_PER_MS + 0.5))
    own.fewest_tokens = min(own.fewest_tokens, tokens)
    own.most_tokens = max(own.most_tokens, tokens)
    own.most_requests = max(own.most_requests, batch.requests)
    return int(own.step_ns)


@kernel
def commit(state: ReplicaState, batch: Batch, blocks: Blocks, tape: Tape, end_ns: int) -> int:
    """Apply the step's outcome to its requests, and return how many finish."""
    state.counts[BEFORE_LATEST_STEP] = state.counts[TOTAL]
    counts = state.counts[TOTAL]
    counts.steps += 1
    own = state.own[0]
    slot = staying = 0
    for place in range(own.running):
        request = state.requests[state.running[place]]
        if place < batch.requests and request.decoding:
            _commit_round(request, blocks.drafts[slot], tape, counts)
            slot += 1
        elif place < batch.requests:
            _commit_prefill(request, tape, counts, end_ns)

        if request.generated == request.output_tokens:
            request.finish_ns = end_ns
            release_blocks(own, request)
        else:
            state.running[staying] = state.running[place]
            staying += 1
    finished: int = own.running - staying
    own.running = staying
    return finished


@kernel
def _commit_round(request: Any, drafts: int, tape: Tape, counts: Any) -> None:
    accepted = min(tape.accepted[request.row], drafts)
    emitted = min(accepted + 1, request.output_tokens - request.generated)
    request.generated += emitted
    request.computed += emitted
    request.rounds += 1
    advance_cursor(request, tape, emitted if tape.dense else 1)
    counts.rounds += 1
    counts.output_tokens += emitted
    counts.round_output_tokens += emitted
    counts.verified_tokens += drafts + 1
    counts.rejected_drafts += drafts - accepted


@kernel
def _commit_prefill(request: Any, tape: Tape, counts: Any, end_ns: int) -> None:
    request.computed += request.scheduled
    counts.prefill_tokens += request.scheduled
    if request.computed < known_tokens(request):
        return
    if request.generated == 0:
        request.first_token_ns = end_ns  # it is the anchor of the cursor's first row
    elif tape.dense:
        advance_cursor(request, tape, 1)
    request.generated += 1
    request.decoding = True
    counts.output_tokens += 1
