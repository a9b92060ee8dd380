"""Perturbing the steps of a real run, to see whether a draft's admission depends on that draft.

A draft decides the confidences after it. Those of all requests are changed at once, which a
policy that admits drafts in order never notices. One request's drafts may rightly move another's,
so a leak counts only once it has been narrowed down to a change in the request itself.
"""

import contextlib
import copy
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dspark_sim.jit import compiled_for
from dspark_sim.policies.policy import NO_HISTORY, Load, StepTotals
from dspark_sim.policies.protocol import Floats, Integers
from dspark_sim.policies.python import CheckedPolicy, PythonPolicy
from dspark_sim.policies.table import ask_drafts, ask_length, new_rule, tell_outcome
from dspark_sim.profiles.costs import Batch, Costs, step_cost
from dspark_sim.sim.pool import Pool
from dspark_sim.sim.python_policy import Decoding, PythonRank, RankView, call_back
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.studies.audit.made_up import NEARLY, copy_of, not_repeatable

Ask = Callable[[Floats], Integers]  # the drafts that a step would verify with those confidences

_RANGES = ("step", "decodes", "prefill tokens", "context", "output so far", "queue", "free KV")
_BANDS_PER_OCTAVE = 2
_SAMPLED_VISITS = frozenset(8**power for power in range(10))  # to a kind of step
_RAISING_INTERVAL = 8  # samples between those that raise confidences, which is slow to clear
_NARROWINGS = 3


@dataclass
class RealSteps:
    """What was tried. The runs end at the first leak."""

    steps: int = 0
    sampled: int = 0
    trials: int = 0  # one for each request of each perturbed step
    example: str = ""  # of the leak
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)  # of the sampled steps


def perturb_runs(scenarios: Iterable[Scenario], seed: int) -> RealSteps:
    """Run the first repeat of each."""
    auditor = _Auditor()
    with contextlib.suppress(_LeakError):
        for scenario in scenarios:
            policy, cluster = scenario.policy, build_cluster(scenario, seed, 0)
            pool, ranks = cluster.pools[-1], scenario.replicas * scenario.dp_ranks
            if isinstance(policy, PythonPolicy):
                for number in range(ranks):
                    _AuditedPython(auditor, pool, number, policy, scenario)
            else:
                compiled = [_AuditedKernels(auditor, pool, number) for number in range(ranks)]
                relay = new_rule(
                    PythonPolicy(policy.k, lag=policy.lag), pool.setup.rule.planner, ranks
                )
                pool.setup = pool.setup._replace(rule=relay)
                for number, rank in enumerate(compiled):
                    call_back(pool, number, rank.draft_length, rank.choose, rank.observe)
            cluster.run()
    return auditor.found


class _LeakError(Exception):
    pass


class _Auditor:
    def __init__(self) -> None:
        self.found = RealSteps()
        self._visits: Counter[tuple[int, ...]] = Counter()
        self._random = np.random.default_rng(0)

    def visit(
        self, rank: RankView, number: int, now: Decoding, ask: Callable[[Costs, Floats], Integers]
    ) -> None:
        """Try steps of a kind that is new, and ever more rarely those of a familiar kind."""
        self.found.steps += 1
        if not now.confidence.size:
            return
        count, generated = now.batch.decodes, rank.field["generated"][now.ids]
        contexts = (rank.field["input_tokens"][now.ids] + generated - 1).tolist()
        prefill, outputs = now.batch.base_tokens - count, generated.tolist()
        values = (
            [number],
            [count],
            [prefill],
            contexts,
            outputs,
            [rank.waiting],
            [rank.free_kv_tokens],
        )
        ends = [end(own) for own in values for end in (min, max)]
        octave = count.bit_length()
        kinds = [(count,), (octave, now.batch.draft_length)] + [
            (octave, place, int(_BANDS_PER_OCTAVE * math.log2(1 + value)))
            for place, value in enumerate(ends)
            if value < math.inf
        ]
        self._visits.update(kinds)
        if _SAMPLED_VISITS.isdisjoint(map(self._visits.__getitem__, kinds)):
            return
        self.found.sampled += 1
        for name, low, high in zip(_RANGES, ends[::2], ends[1::2], strict=True):
            known = self.found.ranges.get(name, (low, high))
            self.found.ranges[name] = min(known[0], low), max(known[1], high)
        planner = rank.setup.rule.planner
        for costs, note in (
            (planner, ""),
            (self._steeper(planner, now.batch), " at steeper costs"),
        ):
            own_ask = partial(ask, costs)
            drafts = own_ask(now.confidence)
            for tested, changed in self._perturbations(now.confidence, drafts):
                self.found.trials += count
                if leak := _find_leak(own_ask, now.confidence, drafts, tested, changed):
                    place = f"step {number:,} (decodes {count}, prefill tokens {prefill:,})"
                    self.found.example = f"in {place}{note}, {leak}"
                    raise _LeakError

    def _steeper(self, costs: Costs, batch: Batch) -> Costs:
        """With stairs that make drafts dear. Where all are worth verifying, no leak would show."""
        stair = self._random.integers(2, 2 * batch.decodes + 2)
        stairs = np.maximum(np.arange(len(costs.verify_ms)) - batch.base_tokens, 0) / stair
        ms_per_request = step_cost(costs, batch, batch.base_tokens).total_ms / batch.decodes
        stair_ms = self._random.uniform(0.1, 0.4) * ms_per_request * stair
        return costs._replace(verify_ms=costs.verify_ms + stair_ms * np.ceil(stairs))

    def _perturbations(
        self, confidence: Floats, drafts: Integers
    ) -> Iterator[tuple[Integers, Floats]]:
        """For each request a draft, from 1, and the confidences with those after it changed."""
        last, random = np.maximum(drafts, 1), self._random
        any_value = random.uniform(NEARLY, 1 - NEARLY, confidence.shape)
        trials: list[tuple[Integers, Floats | float]] = [
            (drafts + 1, any_value if self.found.sampled % 2 else 1 - NEARLY),
            (last, NEARLY),
            (random.integers(1, last + 1), confidence * any_value),
        ]
        if self.found.sampled % _RAISING_INTERVAL == 0 or len(drafts) == 1:
            trials.append((random.integers(1, last + 1), 1 - NEARLY))
        for tested, value in trials:
            is_later = np.arange(confidence.shape[1]) >= tested[:, None]
            yield tested, np.where(is_later, value, confidence)


def _find_leak(
    ask: Ask, confidence: Floats, drafts: Integers, tested: Integers, changed: Floats
) -> str:
    """Bisect for the request whose change tips a decision. It leaks if the decision is its own.

    If it is another's, go on from just before the tipping point, with those that were affected.
    """

    def with_changes(requests: Integers) -> Floats:
        mixed = confidence.copy()
        mixed[requests] = changed[requests]
        return mixed

    def affected(answer: Integers) -> Integers:
        return np.flatnonzero((answer >= tested) != (drafts >= tested))

    suspects = np.arange(len(drafts))
    for _ in range(_NARROWINGS):
        low, high, tipped = 0, len(suspects), ask(with_changes(suspects))
        if not affected(tipped).size:
            break
        while high - low > 1:
            middle = (low + high) // 2
            if affected(answer := ask(with_changes(suspects[:middle]))).size:
                high, tipped = middle, answer
            else:
                low = middle
        request, confidence = suspects[low], with_changes(suspects[:low])
        if request in (suspects := affected(tipped)):
            before, after = (own[request].round(2).tolist() for own in (confidence, changed))
            return (
                f"a request with confidences {before} verified {ask(confidence)[request]} drafts. "
                f"With {after}, which differ only after draft {tested[request]}, it verified "
                f"{tipped[request]}."
            )
    return ""


class _AuditedPython(PythonRank):
    def __init__(
        self, auditor: _Auditor, pool: Pool, number: int, policy: PythonPolicy, scenario: Scenario
    ) -> None:
        policy = policy.with_max_requests(scenario.max_num_seqs)
        super().__init__(pool, number, policy, scenario.planner_profile, scenario.classes)
        self._auditor = auditor

    def decide(self, policy: CheckedPolicy, now: Decoding) -> tuple[Integers, Integers | None]:
        self._auditor.visit(self, policy.steps + 1, now, partial(self._ask, now))
        return super().decide(policy, now)

    def _ask(self, now: Decoding, planner: Costs, confidence: Floats) -> Integers:
        """The unchanged step is asked twice, lest chance be taken for a leak."""
        twin = copy.copy(self)
        twin.setup = self.setup._replace(rule=self.setup.rule._replace(planner=planner))

        def answer() -> Integers:
            shown = now._replace(confidence=confidence.copy())
            return PythonRank.decide(twin, copy_of(self.policy), shown)[0]

        drafts = answer()
        if confidence is now.confidence and (answer() != drafts).any():
            raise not_repeatable(self.policy)
        return drafts


class _AuditedKernels(RankView):
    """Passes the step's calls on to a compiled policy."""

    def __init__(self, auditor: _Auditor, pool: Pool, number: int) -> None:
        super().__init__(pool, number)
        self._auditor, self._steps = auditor, 0
        self._rule, self._decodes = pool.setup.rule, pool.setup.decodes
        self._length = compiled_for(ask_length, self._rule, 0, Load(0, 0, 0))
        self._drafts = compiled_for(ask_drafts, self._rule, 0, Batch(0), self._decodes)
        self._tell = compiled_for(tell_outcome, self._rule, 0, StepTotals(0, 0, 0, 0))

    def draft_length(self, *load: int) -> int:
        return int(self._length(self._rule, self._number, Load(*load)))

    def choose(self, *counts: int) -> int:
        self._steps += 1
        now = self.decoding(Batch(*counts))
        self._auditor.visit(self, self._steps, now, partial(self._ask, now.batch))
        return int(self._drafts(self._rule, self._number, now.batch, self._decodes))

    def observe(self, *totals: int) -> int:
        return int(self._tell(self._rule, self._number, StepTotals(*totals)))

    def _ask(self, batch: Batch, planner: Costs, confidence: Floats) -> Integers:
        """On a copy of its memory, and a trace of just the current and the lagged rows."""
        decodes, count = self._decodes, batch.decodes
        lagged, slots = decodes.lagged_row[:count], np.arange(count, dtype=np.int32)
        rows = decodes.confidence[np.concatenate([decodes.row[:count], lagged])]
        rows[:count, : batch.draft_length] = confidence
        places: Any = np.array([slots, np.where(lagged == NO_HISTORY, lagged, slots + count)])
        decodes = decodes._replace(confidence=rows, row=places[0], lagged_row=places[1])
        rule = self._rule._replace(planner=planner, memory=self._rule.memory.copy())
        self._drafts(rule, self._number, batch, decodes)
        return np.array(decodes.drafts[:count], np.int64)
