"""How uncertain a profile is after some runs, and which further runs would narrow that most.

Nothing is simulated: a run is taken as its steady decode step, with its share of prefills.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from dspark_sim.policies.fixed import NoSpeculation
from dspark_sim.policies.policy import Policy
from dspark_sim.profiles.costs import Batch, costs_of, step_cost
from dspark_sim.profiles.profile import Profile
from dspark_sim.studies.fit.factors import NAMES, NOISE, posterior, scaled
from dspark_sim.studies.fit.runs import Run
from dspark_sim.studies.fit.solver import Floats

_CONCURRENCIES = (1, 4, 16, 64, 256)
_PROMPT_RATIO = 4  # between the prompts of two runs that separate the costs of context
_PROBE = 0.05
_SURVIVAL = 0.7  # of each draft. It only weighs decoding against prefill.


class Load(NamedTuple):
    """A closed loop."""

    concurrency: int
    input_tokens: int
    output_tokens: int
    policy: Policy = NoSpeculation()

    @classmethod
    def of(cls, run: Run) -> "Load":
        sizes = (run.in_flight, run.prompt_tokens, run.output_tokens)
        concurrency, input_tokens, output_tokens = map(round, sizes)
        return cls(concurrency, input_tokens, output_tokens, run.policy)

    def __str__(self) -> str:
        k = self.policy.k
        drafts = f"with {k} draft{'s' * (k > 1)}" if k else "without speculation"
        return (
            f"concurrency {self.concurrency:,}, {self.input_tokens:,} tokens in and "
            f"{self.output_tokens:,} out, {drafts}"
        )


def next_runs(
    profile: Profile, wanted: Sequence[Load], made: Sequence[Load] = (), count: int = 1
) -> list[Load]:
    """The runs, besides those `made`, after which TPOT at the `wanted` loads is surest."""
    choices = list(dict.fromkeys([*wanted, *loads_around(profile, wanted)]))
    slopes = _slopes(profile, [*wanted, *made, *choices])
    targets, known, offered = np.split(slopes, np.cumsum([len(wanted), len(made)]))
    chosen = []
    for _ in range(count):
        spreads = [_spread(targets, np.concatenate([known, own[None]])) for own in offered]
        best = int(np.argmin(spreads))
        known = np.concatenate([known, offered[best, None]])
        chosen.append(choices[best])
    return chosen


def uncertainty(profile: Profile, wanted: Sequence[Load], made: Sequence[Load] = ()) -> float:
    """The standard deviation of log TPOT at the `wanted` loads, due to the factors alone."""
    slopes = _slopes(profile, [*wanted, *made])
    return _spread(slopes[: len(wanted)], slopes[len(wanted) :])


def loads_around(profile: Profile, loads: Sequence[Load]) -> list[Load]:
    """From a lone request up to a full KV pool, with their prompts and with longer ones."""
    output = round(float(np.median([load.output_tokens for load in loads])))
    prompts = sorted({load.input_tokens for load in loads})
    prompts = sorted({prompts[0], max(prompts[-1], _PROMPT_RATIO * prompts[0])})
    longest = max((load.policy for load in loads), key=lambda policy: policy.k)
    found = []
    for policy, prompt in product(dict.fromkeys([NoSpeculation(), longest]), prompts):
        curve = policy.drafter.curve(profile) if policy.drafter else None
        pool = profile.kv_tokens_at(prompt + output, curve) or np.inf
        if prompt + output <= (profile.max_context or np.inf):
            found += [
                Load(count * profile.dp_ranks, prompt, output, policy)
                for count in _CONCURRENCIES
                if count * (prompt + output) <= pool
            ]
    return found or list(loads)


def _spread(targets: Floats, known: Floats) -> float:
    noise = np.tile([NOISE["TPOT"], NOISE["TTFT"]], len(known))
    covariance, tpot = posterior(known.reshape(-1, len(NAMES)), noise), targets[:, 0]
    return float(np.sqrt(np.mean(np.sum(tpot @ covariance * tpot, axis=1))))


def _slopes(profile: Profile, loads: Sequence[Load]) -> Floats:
    """[loads, TPOT and TTFT, factors], in logarithms."""
    points = np.vstack([np.zeros(len(NAMES)), _PROBE * np.eye(len(NAMES))])
    profiles = (scaled(profile, point, may_fall=True) for point in points)
    base, *moved = np.log([[_latencies_ms(own, load) for load in loads] for own in profiles])
    return np.stack([(own - base) / _PROBE for own in moved], axis=-1)


def _latencies_ms(profile: Profile, load: Load) -> tuple[float, float]:
    concurrency, prompt, output, policy = load
    k, requests = policy.k, max(1, concurrency // profile.dp_ranks)
    costs = costs_of(profile, policy.drafter, k)
    context = requests * (prompt + output // 2)
    decodes = Batch(requests, k, context, decodes=requests, base_tokens=requests)
    step_ms = step_cost(costs, decodes, requests * (1 + k)).total_ms
    prefill = Batch(1, k, prefill_pairs=prompt**2 // 2, base_tokens=prompt)
    prefill_ms = step_cost(costs, prefill, prompt).total_ms
    tokens_per_step = sum(_SURVIVAL**position for position in range(k + 1))
    return (
        step_ms / tokens_per_step + (concurrency - 1) * prefill_ms / output,
        profile.frontend_ms + prefill_ms + step_ms,
    )
