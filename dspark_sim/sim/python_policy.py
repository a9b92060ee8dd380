"""What a policy written in Python is shown of a rank. The step calls it in place of a kernel."""

from collections.abc import Sequence

import numpy as np

from dspark_sim.jit import dtype_of
from dspark_sim.policies.protocol import Integers, Outcome, Step
from dspark_sim.policies.python import Callbacks, CheckedPolicy, PythonPolicy
from dspark_sim.profiles.costs import Batch, step_cost
from dspark_sim.sim.pool import Pool
from dspark_sim.sim.state import NONE, NS_PER_MS


class PythonRank:
    """Gives one rank an instance of the policy. It lives as long as the pool is open."""

    def __init__(
        self,
        pool: Pool,
        number: int,
        policy: PythonPolicy,
        class_names: Sequence[str],
        speed_floors: Sequence[float],
    ) -> None:
        self._policy, self._reads_confidence = CheckedPolicy(policy), policy.reads_confidence
        self._state, self._setup, self._number = pool.state, pool.setup, number
        requests = pool.state.requests
        self._field = {name: requests[name] for name in requests.dtype.names or ()}
        self._class_names, self._speed_floors = np.array(class_names), np.array(speed_floors, float)
        self._latest: tuple[Integers, Integers, Integers]  # its decodes' ids, drafts and accepted

        callbacks = (
            self._policy.draft_length if self._policy.sets_length else None,
            self._choose,
            self._observe if self._policy.observes else None,
        )
        pool.callbacks += callbacks
        memory = pool.setup.rule.memory[number].view(dtype_of(Callbacks))
        memory[0] = tuple(id(callback) if callback else 0 for callback in callbacks)

    def _choose(self, *counts: int) -> int:
        batch, decodes, state = Batch(*counts), self._setup.decodes, self._state
        entries = state.scheduled[self._number][state.ranks["first_plan"].item(self._number)]
        ids = entries["request"][decodes.place[: batch.decodes]].astype(np.int64)
        rows = decodes.row[: batch.decodes]
        offered = np.array(decodes.offered[: batch.decodes], np.int64)
        step = self._view(batch, ids, rows, offered.copy())
        drafts = decodes.drafts[: batch.decodes] = self._policy.choose(step, offered)
        self._latest = ids, drafts, np.minimum(self._setup.replay.accepted[rows], drafts)
        return 0

    def _observe(self, draft_length: int, rounds: int, accepted_drafts: int, step_ns: int) -> int:
        ids, drafts, accepted = self._latest
        has_ended = self._field["finish_ns"][ids] != NONE
        finished = ids[has_ended & (self._field["steps_in_flight"][ids] == 0)]  # not shown again
        self._policy.observe(Outcome(drafts, accepted, step_ns / NS_PER_MS, finished))
        return 0

    def _view(self, batch: Batch, ids: Integers, rows: Integers, offered: Integers) -> Step:
        field, rule, replicas = self._field, self._setup.rule, self._state.replicas
        now_ns = self._state.agenda.item(len(replicas) + self._number % len(replicas), 0)
        if self._reads_confidence:
            confidence = self._setup.replay.confidence[rows, : batch.draft_length].astype(float)
        else:
            confidence = np.full((batch.decodes, batch.draft_length), np.nan)
        classes, caught_up = field["request_class"][ids], batch._replace(unread_tokens=0)
        generated = field["generated"][ids].astype(np.int64)
        tokens = np.arange(batch.base_tokens + batch.decodes * rule.k + 1)
        drafting = step_cost(rule.planner, Batch(batch.requests, rule.k), batch.base_tokens)
        return Step(
            confidence=confidence,
            offered=offered,
            request=ids.copy(),
            request_class=self._class_names[classes],
            speed_floor=self._speed_floors[classes],
            age_ms=(now_ns - field["sent_ns"][ids]) / NS_PER_MS,
            decoding_ms=(now_ns - field["first_token_ns"][ids]) / NS_PER_MS,
            generated_tokens=generated,
            context_tokens=field["input_tokens"][ids] + generated - 1,
            rounds=field["rounds"][ids].astype(np.int64),
            number=self._policy.steps + 1,
            now_ms=now_ns / NS_PER_MS,
            requests=batch.requests,
            base_tokens=batch.base_tokens,
            certain_tokens=batch.certain_tokens,
            step_ms=step_cost(rule.planner, caught_up, tokens).total_ms,
            draft_ms=float(drafting.draft_ms),
            catch_up_ms=rule.planner.catch_up_ms_per_token * batch.unread_tokens,
        )
