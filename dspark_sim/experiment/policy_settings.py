"""A policy's entry in an experiment."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    WithJsonSchema,
    model_validator,
)

from dspark_sim.experiment.grid import Options, Reference, Swept, Unswept, options_of
from dspark_sim.experiment.user_code import name_of
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.policies.policy import MAX_LAG, PolicyType, SglangTable
from dspark_sim.policies.uniform import EmaSlot
from dspark_sim.profiles.profile import DraftKind
from dspark_sim.schema import WHOLE, Label, Section, invalid

PARAM_PREFIX = "params."
_PLANNING = ("k", "planner_profile", "confidences")
_KEYS = {
    "none": (),
    "mtp": ("k",),
    "fixed": ("k",),
    "threshold": ("k", "threshold", "confidences"),
    "dspark": (*_PLANNING, "mode", "lag"),
    "sglang": (*_PLANNING, "lag", "table", "align", "graph_requests"),
    "vllm": (*_PLANNING, "lag"),
    "oracle": ("k", "planner_profile"),
    "by-batch-size": ("k", "drafter", "schedule"),
    "ema": ("k", "drafter", "slots"),
    "python": (*_PLANNING, "drafter", "policy", "params"),
}
_REQUIRED = {
    "threshold": ("threshold", "0.4"),
    "by-batch-size": ("schedule", "[[1, 16, 5], [17, 128, 1]]"),
    "python": ("policy", "my_policy.py:MyPolicy"),
}


def _slots(config: Any) -> Any:
    """SGLang's file also has settings beside its slots, which hold for all of them."""
    if not isinstance(config, dict):
        return config
    slots = {str(key): slot for key, slot in config.items() if str(key).isdecimal()}
    shared = {key: value for key, value in config.items() if not str(key).isdecimal()}
    return {key: shared | slot if isinstance(slot, dict) else slot for key, slot in slots.items()}


_Definition = Annotated[
    Any,
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
    PlainSerializer(name_of, when_used="json-unless-none"),
    WithJsonSchema({"type": "string"}),
]


class PolicySettings(Section):
    name: Label | None = None
    type: PolicyType
    k: Swept[Annotated[int, Field(ge=1, le=MAX_GAMMA), WHOLE]] | None = None
    """Drafts per request. The default is 1 for `mtp`, and otherwise the trace's whole block."""
    threshold: Swept[Annotated[float, Field(ge=0, le=1)]] | None = None
    mode: Swept[Literal["async", "sync"]] | None = None
    """`async`, the default, is the production scheduler; `sync` is Algorithm 1."""
    lag: Swept[Annotated[int, Field(ge=1, le=MAX_LAG), WHOLE]] | None = None
    """How many steps old the confidences are that set the budget: 2, or 1 for `vllm`."""
    trace: Swept[Reference] | None = None
    planner_profile: Swept[Reference] | None = None
    """The costs that the policy believes. Steps are still charged by `profile`."""
    confidences: Swept[Literal["calibrated", "raw"]] | None = None
    """`raw` undoes the trace's temperatures."""
    table: Swept[SglangTable] | None = None
    """Which of SGLang's cost tables is made from the planner's profile."""
    align: Swept[bool] | None = None
    """Fill the spare slots of SGLang's CUDA graph with drafts."""
    graph_requests: Swept[Annotated[int, Field(ge=1, le=4096), WHOLE]] | None = None
    """The largest batch that SGLang captures. The default is 256."""
    drafter: Swept[DraftKind] | None = None
    """Which draft cost is charged: `block` for `python`, and otherwise `autoregressive`."""
    schedule: Unswept[Unswept[Annotated[int, Field(ge=0), WHOLE]]] | None = None
    """vLLM's `num_speculative_tokens_per_batch_size`: [from, to, drafts] for each range."""
    slots: Annotated[dict[str, EmaSlot], BeforeValidator(_slots)] | None = None
    """SGLang's `--speculative-adaptive-config`."""
    policy: _Definition = None
    """FILE.py:NAME, MODULE:NAME, or an entry point. From Python, also a class or an object."""
    params: dict[str, Swept[JsonValue]] | None = None
    """For its constructor. A list is swept."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key, value in self:
            if value is not None and key not in ("name", "type", "trace", *_KEYS[self.type]):
                raise invalid(f"has no effect on a policy of type {self.type}. Remove it.", key)
        key, example = _REQUIRED.get(self.type, ("type", ""))
        if getattr(self, key) is None:
            raise invalid(f"a {self.type} policy needs `{key}`, such as {example}.")
        if self.lag is not None and self.mode == ["sync"]:
            raise invalid("has no effect with `mode: sync`. Remove one of them.", "lag")
        if self.slots is not None and min(map(int, self.slots), default=0) != 1:
            raise invalid("must start with a slot for batch size 1. Add one.", "slots")
        if self.schedule is not None:
            _check_schedule(self.schedule)
        return self

    @property
    def options(self) -> Options:
        """The values of each setting, every parameter being a setting of its own."""
        params = {PARAM_PREFIX + name: values for name, values in (self.params or {}).items()}
        return options_of(self) | {"params": [None], "policy": [self.policy]} | params


def _check_schedule(ranges: tuple[tuple[int, ...], ...]) -> None:
    if not any(own[2:] and own[2] for own in ranges):
        raise invalid("never drafts. Use a policy of type none.", "schedule")
    last = 0
    for index, own in enumerate(ranges):
        if len(own) != 3 or own[2] > MAX_GAMMA:
            raise invalid(f"write it as [from, to, drafts up to {MAX_GAMMA}].", "schedule", index)
        if not last < own[0] <= own[1] or (index == 0 and own[0] != 1):
            raise invalid("ranges must start at 1, rise, and not overlap.", "schedule", index)
        last = own[1]


def _as_entry(value: Any) -> Any:
    is_policy = hasattr(value, "choose") or callable(value)
    return {"type": "python", "policy": value} if is_policy else value


PolicyEntry = Annotated[PolicySettings, BeforeValidator(_as_entry)]
