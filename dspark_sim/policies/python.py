"""A policy written in Python. Its kernels call back, and whatever goes wrong names the step."""

import inspect
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, JsonValue, PlainSerializer, WithJsonSchema

from dspark_sim.errors import InputError
from dspark_sim.jit import Array, Int64, Record, call_python, inner_kernel, new_records
from dspark_sim.policies import protocol
from dspark_sim.policies.engines import sglang_graph_tokens, vllm_graph_tokens
from dspark_sim.policies.policy import (
    ConfidenceKeys,
    Decodes,
    DrafterKeys,
    Kernels,
    Load,
    PlannerKeys,
    Policy,
    Rule,
    StepTotals,
    Values,
)
from dspark_sim.policies.protocol import DraftPolicy, Floats, Integers, Outcome, Step
from dspark_sim.profiles.costs import Batch, Costs
from dspark_sim.profiles.profile import Profile
from dspark_sim.schema import Swept


def name_of(reference: Any) -> str:
    if isinstance(reference, str):
        return reference
    return str(getattr(reference, "__name__", type(reference).__name__))


class _Keys(ConfidenceKeys, PlannerKeys, DrafterKeys):
    policy: Annotated[
        Any,
        BeforeValidator(
            lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value
        ),
        PlainSerializer(name_of, when_used="json-unless-none"),
        WithJsonSchema({"type": "string"}),
    ] = None
    """FILE.py:NAME, MODULE:NAME, or an entry point. From Python, also a class or an object."""
    params: dict[str, Swept[JsonValue]] | None = None
    """For its constructor. A list is swept."""
    padding: Swept[Literal["sglang", "vllm"]] | None = None
    """Charge each step for that engine's next CUDA graph."""


class Callbacks(Record):
    """The `id` of each function that stands in for a kernel, or 0 if there is none."""

    draft_length: Int64
    choose: Int64
    observe: Int64


@inner_kernel
def _draft_length(memory: Array[Callbacks], rule: Rule, load: Load) -> int:
    return call_python(memory[0].draft_length, load) if memory[0].draft_length else rule.k


@inner_kernel
def _choose(memory: Array[Callbacks], rule: Rule, batch: Batch, decodes: Decodes) -> int:
    return call_python(memory[0].choose, batch)


@inner_kernel
def _observe(memory: Array[Callbacks], totals: StepTotals) -> int:
    return call_python(memory[0].observe, totals) if memory[0].observe else 0


@dataclass(frozen=True)
class PythonPolicy(Policy):
    type_name = "python"
    keys = _Keys
    required = {"policy": "my_policy.py:MyPolicy"}
    kernels = Kernels(Callbacks, _draft_length, _choose, _observe)
    prominence = 2

    label: str = ""  # for messages
    factory: Callable[[], DraftPolicy] | None = None
    reads_confidence: bool = True
    padding: str | None = None
    max_requests: int = 1  # the engine's cap

    @property
    def needs_confidence(self) -> bool:
        return self.reads_confidence

    def name_stem(self, values: Values) -> str:
        return Path(name_of(values["policy"]).rpartition(":")[2]).name.removesuffix(".py")

    def with_max_requests(self, max_requests: int) -> Self:
        return replace(self, max_requests=max_requests)

    def graph_tokens(self, profile: Profile) -> Integers:
        if self.padding == "sglang":
            return sglang_graph_tokens(self.k, self.max_requests)
        has_graphs = self.padding or profile.graph_limit
        return vllm_graph_tokens(profile) if has_graphs else np.zeros(0, np.int64)

    def costs(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        if self.padding:
            max_tokens += int(np.diff(self.graph_tokens(profile), prepend=0).max())
        return super().costs(profile, max_tokens, max_requests)

    def planner(self, profile: Profile, max_tokens: int, max_requests: int) -> Costs:
        """`Step.step_ms` reaches as far as all drafts would, even past the token budget."""
        return self.costs(profile, max_tokens + max_requests * self.k, max_requests)

    def memory(self) -> Array[Callbacks]:
        return new_records(Callbacks, 1)


class CheckedPolicy:
    """An instance of the user's policy."""

    def __init__(self, policy: PythonPolicy) -> None:
        self.steps = 0  # those that it has been asked about
        self.name, self._k = policy.label, policy.k
        self._policy: Any = self._call("its constructor", policy.factory)
        self.observes = hasattr(self._policy, "observe")
        self.sets_length = hasattr(self._policy, "draft_length")
        self.stops_early = hasattr(self._policy, "keep_drafting")
        self._sees_batch = self.sets_length and "batch" in self._call(
            "draft_length()", lambda: inspect.signature(self._policy.draft_length).parameters
        )

    def draft_length(self, view: Callable[[], protocol.Batch]) -> int:
        if not self.sets_length:
            return self._k
        shown = {"batch": view()} if self._sees_batch else {}
        length = self._call("draft_length()", self._policy.draft_length, self._k, **shown)
        if not isinstance(length, int | np.integer) or not 0 <= length <= self._k:
            cause = f"draft_length() returned {length!r:.40}"
            raise self._error(f"{cause}. Return a whole number from 0 to {self._k}.")
        return int(length)

    def decide(
        self, view: Callable[[Floats, Integers | None], Step], confidence: Floats, offered: Integers
    ) -> tuple[Integers, Integers | None]:
        """The drafts that each request verifies and, if it may stop early, that it has made.

        `view` makes a `Step` of the confidences so far, and of the drafts made.
        """
        self.steps += 1
        count, length = confidence.shape
        if not (self.stops_early and count and length):
            return self._choose(view(confidence, None), offered), None
        made, goes_on = np.ones(count, np.int64), np.ones(count, bool)
        for passes in range(1, length):
            so_far = confidence[:, :passes] * (np.arange(passes) < made[:, None])
            goes_on &= self._keep_drafting(view(so_far, made), count)
            if not goes_on.any():
                break
            made += goes_on
        step = view(confidence * (np.arange(length) < made[:, None]), made)
        return self._choose(step, np.minimum(offered, made)), made

    def _keep_drafting(self, step: Step, count: int) -> Any:
        answer = self._call("keep_drafting()", self._policy.keep_drafting, step)
        flags = _as_array(answer)
        if flags.dtype != bool or flags.shape not in ((), (count,)):
            fix = f"Return True or False, for all or for each of the {count} requests."
            raise self._error(f"keep_drafting() returned {_shown(answer)}. {fix}")
        return flags

    def _choose(self, step: Step, offered: Integers) -> Integers:
        """`offered` is a copy that the policy cannot have changed."""
        answer = self._call("choose()", self._policy.choose, step)
        drafts = _as_array(answer)
        if drafts.shape != offered.shape or drafts.dtype.kind not in "iuf":
            fix = f"Return a number for each of the {len(offered)} requests."
            raise self._error(f"choose() returned {_shown(answer)}. {fix}")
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

    def _call(self, what: str, function: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            return function(*arguments, **keywords)
        except (Exception, SystemExit) as error:
            raise self._error(f"{what} raised {describe(error)}. Correct the policy.") from error

    def _error(self, cause: str) -> InputError:
        when = f"step {self.steps}" if self.steps else "before its first step"
        return InputError(f"policy '{self.name}', {when}: {cause}")


def _as_array(answer: Any) -> NDArray[Any]:
    try:
        return np.asarray(answer)
    except ValueError:
        return np.asarray(None)


def _shown(answer: Any) -> str:
    array = _as_array(answer)
    return f"{array.dtype} of shape {array.shape}" if array.ndim else f"{answer!r:.40}"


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
