"""A policy on the examination table: it serves a fixed set of requests, and can be copied."""

import copy
from collections.abc import Sequence

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.policies.policy import Policy
from dspark_sim.policies.protocol import Floats, Integers, Outcome, Step
from dspark_sim.policies.scripted import CheckedPolicy, describe
from dspark_sim.policies.standalone import ask_rule
from dspark_sim.profiles.profile import Profile

_PROMPT_TOKENS = 100


class Subject:
    def __init__(
        self, policy: Policy, profile: Profile, requests: int, class_names: Sequence[str] = ("",)
    ) -> None:
        self.policy, self.requests = policy, requests
        self.prefills = 0  # 0 or 1: a further request in the next step, with one token
        self._profile, self._limits = profile, (requests * (policy.k + 1) + 1, requests + 1)
        self._rule = policy.rule(policy.planner(profile, *self._limits))
        self._script = CheckedPolicy(policy.script, policy.k) if policy.script else None
        self._class_names = np.resize(class_names, requests)
        self._blocks: list[Floats] = []
        self._generated, self._now_ms = np.ones(requests, dtype=np.int64), 0.0

    def after(
        self, confidence: Floats, accepted: Integers, most_drafts: int | None = None
    ) -> tuple["Subject", Integers]:
        """A copy that has lived through one more step, and the drafts that it verified.

        `accepted` is what would be accepted of whole blocks. Only an oracle is shown it.
        """
        later = copy.copy(self)
        offered = np.full(self.requests, min(self.policy.k, most_drafts or self.policy.k))
        if self.policy.is_bound:
            confidence = (accepted[:, None] > np.arange(self.policy.k)).astype(np.float64)
        later._blocks = [*self._blocks, confidence]
        if self._script is None:
            return later, ask_rule(
                self._rule,
                list(zip(*later._blocks[-1 - self.policy.lag :], strict=True)),
                offered,
                self.prefills,
            )

        later._script = script = self._copy_of(self._script)
        step = self._view(confidence, offered, script.draft_length())
        drafts = script.choose(step, step.offered.copy())
        step_ms = float(
            self._step_ms(step.confidence.shape[1])[self.requests + self.prefills + drafts.sum()]
        )
        accepted = np.minimum(accepted, drafts)
        later._generated, later._now_ms = self._generated + accepted + 1, self._now_ms + step_ms
        if script.observes:
            script.observe(Outcome(drafts.copy(), accepted, step_ms))
        return later, drafts

    def _view(self, confidence: Floats, offered: Integers, drafted: int) -> Step:
        count, step_ms = self.requests, self._step_ms(drafted)
        lone_tok_s = 1000 / step_ms[count]
        return Step(
            confidence=confidence[:, :drafted].copy(),
            offered=np.minimum(offered, drafted),
            request=np.arange(count),
            request_class=self._class_names.copy(),
            speed_floor=lone_tok_s * np.resize([2.0, 0.5, 0.0, 4.0], count),  # some are behind
            age_ms=np.full(count, self._now_ms + step_ms[count]),
            decoding_ms=np.full(count, self._now_ms),
            generated_tokens=self._generated.copy(),
            context_tokens=_PROMPT_TOKENS + self._generated - 1,
            rounds=np.full(count, len(self._blocks)),
            number=len(self._blocks) + 1,
            now_ms=self._now_ms,
            requests=count + self.prefills,
            base_tokens=count + self.prefills,
            certain_tokens=count + self.prefills,
            step_ms=step_ms,
            draft_ms=float(self._step_ms(self.policy.k)[count] - self._step_ms(0)[count]),
            catch_up_ms=0.0,
        )

    def _step_ms(self, drafted: int) -> Floats:
        costs = self.policy.costs(self._profile, *self._limits, drafted)
        return np.asarray(costs.ms_by_tokens + costs.ms_by_requests[self.requests])

    def _copy_of(self, script: CheckedPolicy) -> CheckedPolicy:
        try:
            return copy.deepcopy(script)
        except Exception as error:  # the policy's own state may hold anything
            raise InputError(
                f"policy '{script.name}' cannot be copied ({describe(error)}), so it cannot be "
                "asked twice. Keep open files and the like out of its attributes."
            ) from None
