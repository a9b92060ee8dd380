"""What a policy written in Python is shown of a rank. The step calls it in place of a kernel."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dspark_sim.jit import dtype_of
from dspark_sim.policies import protocol
from dspark_sim.policies.protocol import Floats, Integers, Outcome, Step
from dspark_sim.policies.python import Callbacks, CheckedPolicy, PythonPolicy
from dspark_sim.profiles.costs import Batch, step_cost, stopped_early
from dspark_sim.profiles.profile import Profile
from dspark_sim.sim.pool import Pool
from dspark_sim.sim.state import NONE, NS_PER_MS, UNLIMITED_KV_TOKENS


class Decoding(NamedTuple):
    """The step in hand, and the arrays of its decodes."""

    batch: Batch
    ids: Integers
    rows: Integers
    offered: Integers
    confidence: Floats


def call_back(pool: Pool, number: int, *callbacks: Callable[..., int] | None) -> None:
    """Put functions in place of that rank's three kernels. The pool's rule must be Python's."""
    pool.callbacks += callbacks
    memory = pool.setup.rule.memory[number].view(dtype_of(Callbacks))
    memory[0] = tuple(id(callback) if callback else 0 for callback in callbacks)


class RankView:
    """Reads one rank's state, between the kernels' calls."""

    def __init__(self, pool: Pool, number: int) -> None:
        self._state, self.setup, self._number = pool.state, pool.setup, number
        requests, ranks = pool.state.requests, pool.state.ranks
        self.field = {name: requests[name] for name in requests.dtype.names or ()}
        self._own = {name: ranks[name].data for name in ("first_plan", "waiting", "free_blocks")}

    def decoding(self, batch: Batch, reads_confidence: bool = True) -> Decoding:
        decodes, count = self.setup.decodes, batch.decodes
        entries = self._state.scheduled[self._number][self._own["first_plan"][self._number]]
        ids, rows = entries["request"][decodes.place[:count]].astype(np.int64), decodes.row[:count]
        if reads_confidence:
            confidence = self.setup.replay.confidence[rows, : batch.draft_length].astype(float)
        else:
            confidence = np.full((count, batch.draft_length), np.nan)
        return Decoding(batch, ids, rows, np.array(decodes.offered[:count], np.int64), confidence)

    @property
    def now_ns(self) -> int:
        replicas = len(self._state.replicas)
        return int(self._state.agenda.item(replicas + self._number % replicas, 0))

    @property
    def waiting(self) -> int:
        return self._own["waiting"][self._number]

    @property
    def free_kv_tokens(self) -> float:
        engine = self.setup.engine
        if engine.kv_blocks == UNLIMITED_KV_TOKENS // engine.block_size:
            return math.inf
        return self._own["free_blocks"][self._number] * engine.block_size


class PythonRank(RankView):
    """Gives one rank an instance of the policy. It lives as long as the pool is open."""

    def __init__(
        self,
        pool: Pool,
        number: int,
        policy: PythonPolicy,
        planner_profile: Profile,
        classes: Sequence[tuple[str, float]],
    ) -> None:
        super().__init__(pool, number)
        self.policy, self._reads_confidence = CheckedPolicy(policy), policy.reads_confidence
        self._class_names, self._speed_floors = map(np.array, zip(*classes, strict=True))
        self._padding, self._graph_tokens = policy.padding, policy.graph_tokens(planner_profile)
        self._graph_tokens.flags.writeable = False
        self._latest: tuple[Integers, Integers, Integers]  # its decodes' ids, drafts and accepted
        self._passes = 1  # of the latest step with decodes, which a step without any repeats
        length = self._draft_length if self.policy.sets_length else None
        call_back(
            pool, number, length, self._choose, self._observe if self.policy.observes else None
        )

    def decide(self, policy: CheckedPolicy, now: Decoding) -> tuple[Integers, Integers | None]:
        """Ask that instance. The rank is left as it is."""
        return policy.decide(partial(self._step, now, policy), now.confidence, now.offered)

    def _draft_length(self, planned: int, running: int, waiting: int) -> int:
        return self.policy.draft_length(partial(self._batch, running))

    def _choose(self, *counts: int) -> int:
        batch, decodes = Batch(*counts), self.setup.decodes
        now = self.decoding(batch, self._reads_confidence)
        drafts, made = self.decide(self.policy, now)
        decodes.drafts[: batch.decodes] = drafts
        if self.policy.stops_early:
            if made is not None:
                self._passes = int(made.max())
            elif not batch.decodes:
                made = np.array([self._passes])
            decodes.stopped[:] = 0 if made is None else self._stopped(made)
        self._latest = now.ids, drafts, np.minimum(self.setup.replay.accepted[now.rows], drafts)
        if not self._padding:
            return 0
        tokens = batch.base_tokens + int(drafts.sum())
        return int(self._padded(batch, tokens)) - tokens

    def _observe(self, draft_length: int, rounds: int, accepted_drafts: int, step_ns: int) -> int:
        ids, drafts, accepted = self._latest
        has_ended = self.field["finish_ns"][ids] != NONE
        finished = ids[has_ended & (self.field["steps_in_flight"][ids] == 0)]  # not shown again
        self.policy.observe(Outcome(drafts, accepted, step_ns / NS_PER_MS, finished))
        return 0

    def _stopped(self, made: Integers) -> Integers:
        """As `Decodes.stopped`."""
        return np.bincount(made + 1, minlength=self.setup.rule.k + 2).cumsum()[:-1]

    def _padded(self, batch: Batch, tokens: Any) -> Any:
        """SGLang's graphs hold anchors and drafts, and vLLM's the whole step."""
        if not self._padding:
            return tokens
        outside = batch.base_tokens - batch.decodes if self._padding == "sglang" else 0
        graphs, inside = self._graph_tokens, tokens - outside
        graph = graphs.take(graphs.searchsorted(inside), mode="clip")
        return outside + np.maximum(inside, graph * (inside > 0))

    def _step(
        self, now: Decoding, policy: CheckedPolicy, confidence: Floats, made: Integers | None
    ) -> Step:
        field, rule, batch, ids = self.field, self.setup.rule, now.batch, now.ids
        classes, caught_up = field["request_class"][ids], batch._replace(unread_tokens=0)
        generated, now_ns = field["generated"][ids].astype(np.int64), self.now_ns
        tokens = np.arange(batch.base_tokens + batch.decodes * rule.k + 1)
        cost = step_cost(rule.planner, caught_up, self._padded(batch, tokens))
        if made is not None:
            cost = stopped_early(cost, rule.planner, batch, self._stopped(made))
        drafting = step_cost(rule.planner, Batch(batch.requests, rule.k), batch.base_tokens)
        return Step(
            confidence=confidence,
            offered=now.offered.copy() if made is None else np.minimum(now.offered, made),
            request=ids.copy(),
            request_class=self._class_names[classes],
            speed_floor=self._speed_floors[classes],
            age_ms=(now_ns - field["sent_ns"][ids]) / NS_PER_MS,
            decoding_ms=(now_ns - field["first_token_ns"][ids]) / NS_PER_MS,
            generated_tokens=generated,
            context_tokens=field["input_tokens"][ids] + generated - 1,
            rounds=field["rounds"][ids].astype(np.int64),
            number=policy.steps,
            now_ms=now_ns / NS_PER_MS,
            requests=batch.requests,
            base_tokens=batch.base_tokens,
            certain_tokens=batch.certain_tokens,
            step_ms=cost.total_ms,
            draft_ms=float(drafting.draft_ms),
            catch_up_ms=rule.planner.catch_up_ms_per_token * batch.unread_tokens,
            waiting=self.waiting,
            free_kv_tokens=self.free_kv_tokens,
            graph_tokens=self._graph_tokens,
        )

    def _batch(self, running: int) -> protocol.Batch:
        field, rule = self.field, self.setup.rule
        ids = np.array(self._state.running[self._number][:running], np.int64)
        unread = int(np.minimum(field["unread"][ids], field["computed"][ids]).sum())
        ids = ids[field["decoding"][ids]]
        count, generated = len(ids), field["generated"][ids].astype(np.int64)
        context = field["input_tokens"][ids] + np.maximum(generated - 1, 0)
        batch, ms = Batch(count, 0, int(context.sum()), 0, 0, count, count, count), []
        for length in range(rule.k + 1):
            tokens = self._padded(batch, count * (length + 1))
            ms.append(step_cost(rule.planner, batch._replace(draft_length=length), tokens).total_ms)
        return protocol.Batch(
            request=ids,
            generated_tokens=generated,
            context_tokens=context,
            running=running,
            waiting=self.waiting,
            free_kv_tokens=self.free_kv_tokens,
            max_tokens=self.setup.engine.max_batched_tokens,
            ms_by_length=np.array(ms),
            catch_up_ms=rule.planner.catch_up_ms_per_token * unread,
        )
