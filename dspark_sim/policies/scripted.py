"""Calling a user's policy: whatever goes wrong is reported with its name and the step."""

import traceback
from typing import Any

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.policies.policy import Script
from dspark_sim.policies.protocol import Integers, Outcome, Step


class CheckedPolicy:
    def __init__(self, script: Script, k: int) -> None:
        self.steps = 0  # those that it has been asked about
        self.name, self._k = script.name, k
        self._policy: Any = self._call("its constructor", script.new)
        self.observes = hasattr(self._policy, "observe")
        self._sets_length = hasattr(self._policy, "draft_length")

    def draft_length(self) -> int:
        if not self._sets_length:
            return self._k
        length = self._call("draft_length()", self._policy.draft_length, self._k)
        if not isinstance(length, int | np.integer) or not 0 <= length <= self._k:
            cause = f"draft_length() returned {length!r:.40}"
            raise self._error(f"{cause}. Return a whole number from 0 to {self._k}.")
        return int(length)

    def choose(self, step: Step, offered: Integers) -> Integers:
        """`offered` is a copy that the policy cannot have changed."""
        self.steps += 1
        answer = self._call("choose()", self._policy.choose, step)
        try:
            drafts = np.asarray(answer)
        except ValueError:
            drafts = np.asarray(None)
        if drafts.shape != offered.shape or drafts.dtype.kind not in "iuf":
            found = f"{drafts.dtype} of shape {drafts.shape}" if drafts.ndim else f"{answer!r:.40}"
            fix = f"Return a number for each of the {len(offered)} requests."
            raise self._error(f"choose() returned {found}. {fix}")
        valid = (drafts >= 0) & (drafts <= offered)
        if drafts.dtype.kind == "f":
            valid &= drafts == np.floor(drafts)
        if not valid.all():
            at = int(np.argmin(valid))
            raise self._error(
                f"choose() returned {drafts[at]} drafts at index {at}. Return a whole number from "
                f"0 to step.offered, which is {offered[at]} there."
            )
        return drafts.astype(np.int64)

    def observe(self, outcome: Outcome) -> None:
        self._call("observe()", self._policy.observe, outcome)

    def _call(self, what: str, function: Any, *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except (Exception, SystemExit) as error:
            raise self._error(f"{what} raised {describe(error)}. Correct the policy.") from error

    def _error(self, cause: str) -> InputError:
        when = f"step {self.steps}" if self.steps else "before its first step"
        return InputError(f"policy '{self.name}', {when}: {cause}")


def describe(error: BaseException) -> str:
    """Its type and text, and the last line of the user's own file that it passed through."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((__file__.rpartition("policies")[0], "<frozen"))
    ]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {error}{place}"
