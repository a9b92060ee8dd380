"""The experiment format. A `Swept` setting takes one value, or a list that is swept."""

import os
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    GetPydanticSchema,
    Tag,
    model_validator,
)

from dspark_sim.metrics.summary import Slo
from dspark_sim.policies.policy import MAX_LAG, PolicyType
from dspark_sim.schema import WHOLE, Count, Label, Section, invalid
from dspark_sim.sim.routers import RouterName
from dspark_sim.traces.trace import MAX_GAMMA
from dspark_sim.workloads.lengths import Choice, Exponential, LogNormal, Tokens, Uniform

T = TypeVar("T")


def _as_list(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value = value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _distinct(values: list[Any]) -> list[Any]:
    for index, value in enumerate(values):
        if value in values[:index]:
            raise invalid(f"{value} is listed twice. Remove one.", index)
    return values


def _one_or_many(core_schema: Any, handler: Any) -> Any:
    many = handler(core_schema)
    return {"anyOf": [many["items"], many]}


Swept = Annotated[
    list[T],
    Field(min_length=1, max_length=1000),
    BeforeValidator(_as_list),
    AfterValidator(_distinct),
    GetPydanticSchema(get_pydantic_json_schema=_one_or_many),
]


def _length_kind(value: Any) -> str:
    if isinstance(value, dict):
        return f"<{value.get('type')}>"
    return f"<{getattr(value, 'type', 'constant')}>"


LengthSetting = Annotated[
    Annotated[Tokens, Tag("<constant>")]
    | Annotated[Uniform, Tag("<uniform>")]
    | Annotated[LogNormal, Tag("<lognormal>")]
    | Annotated[Exponential, Tag("<exponential>")]
    | Annotated[Choice, Tag("<choice>")],
    Discriminator(
        _length_kind,
        custom_error_type="length",
        custom_error_message="must be a number, or a distribution whose `type` is uniform, "
        "lognormal, exponential or choice",
    ),
]
Reference = Annotated[
    str,
    Field(min_length=1),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]


class WorkloadSettings(Section):
    concurrency: Swept[Annotated[int, Field(ge=1, le=500_000), WHOLE]] | None = None
    """Requests in flight over the whole cluster: a closed loop, or with `rate` a cap."""
    rate: Swept[Annotated[float, Field(ge=1e-6, le=1e9)]] | None = None
    """Poisson arrivals per second."""
    requests: Swept[Annotated[int, Field(ge=1, le=10_000_000), WHOLE]] | None = None
    """Measured per repeat. The default grows with the load."""
    input_tokens: Swept[LengthSetting] = [1024]
    output_tokens: Swept[LengthSetting] = [512]
    domains: dict[str, Annotated[float, Field(ge=0, le=1e15)]] | None = None
    """Weights of the trace's domains. By default every recorded response is equally likely."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.concurrency is None and self.rate is None:
            raise invalid("has no load. Set `concurrency`, `rate`, or both.")
        if self.domains is not None and not any(self.domains.values()):
            raise invalid("give at least one domain a weight above 0.", "domains")
        return self


class EngineSettings(Section):
    prefill: Swept[Literal["chunked", "none"]] = ["chunked"]
    """`none` is a decode pool: prompts arrive computed."""
    max_num_seqs: Swept[Annotated[int, Field(ge=1, le=100_000), WHOLE]] = [1024]
    max_num_batched_tokens: Swept[Annotated[int, Field(ge=1, le=10_000_000), WHOLE]] = [8192]
    block_size: Swept[Annotated[int, Field(ge=1, le=65_536), WHOLE]] = [16]
    kv_tokens: Swept[Count] | None = None
    """Per replica. The default is the profile's, else unlimited."""


class ClusterSettings(Section):
    replicas: Swept[Annotated[int, Field(ge=1, le=4096), WHOLE]] = [1]
    router: Swept[RouterName] = ["least-loaded"]


_POLICY_KEYS = {
    "none": (),
    "mtp": ("k",),
    "fixed": ("k",),
    "threshold": ("k", "threshold"),
    "dspark": ("k", "mode", "lag", "planner_profile"),
}


class PolicySettings(Section):
    name: Label | None = None
    type: PolicyType
    k: Swept[Annotated[int, Field(ge=1, le=MAX_GAMMA), WHOLE]] | None = None
    """Drafts per request. The default is 1 for `mtp`, and otherwise the trace's whole block."""
    threshold: Swept[Annotated[float, Field(ge=0, le=1)]] | None = None
    mode: Swept[Literal["async", "sync"]] | None = None
    """`async`, the default, is the production scheduler; `sync` is Algorithm 1."""
    lag: Swept[Annotated[int, Field(ge=1, le=MAX_LAG), WHOLE]] | None = None
    """How many steps old the confidences are that set the budget. The default is 2."""
    trace: Swept[Reference] | None = None
    planner_profile: Swept[Reference] | None = None
    """The costs that the policy believes. Steps are still charged by `profile`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        for key in _POLICY_KEYS["dspark"] + _POLICY_KEYS["threshold"]:
            if getattr(self, key) is not None and key not in _POLICY_KEYS[self.type]:
                raise invalid(f"has no effect on a policy of type {self.type}. Remove it.", key)
        if self.type == "threshold" and self.threshold is None:
            raise invalid("a threshold policy needs `threshold`, such as 0.4.")
        if self.lag is not None and self.mode == ["sync"]:
            raise invalid("has no effect with `mode: sync`. Remove one of them.", "lag")
        return self


class Experiment(Section):
    """The settings of a sweep, with the same keys as the YAML file."""

    version: Literal[1]
    title: Label | None = None
    notes: list[str] = []
    """Assumptions to repeat beside the results."""
    seed: Annotated[int, Field(ge=0, lt=2**64), WHOLE] = 0
    repeats: Annotated[int, Field(ge=1, le=1000), WHOLE] = 3
    profile: Reference
    trace: Reference
    workload: WorkloadSettings
    measure: Literal["steady", "whole-run"] = "steady"
    engine: EngineSettings = EngineSettings()
    cluster: ClusterSettings = ClusterSettings()
    policies: Annotated[list[PolicySettings], Field(min_length=1)]
    baseline: Label | None = None
    """A policy's name. The default is the first `mtp` policy, else the first policy."""
    sla: Swept[Annotated[float, Field(gt=0)]] | None = None
    """The speeds, in tok/s/user, at which gains are read."""
    slo: Slo | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.slo is not None and not (self.slo.user_tok_s or self.slo.ttft_ms):
            raise invalid("sets no limit. Add `user_tok_s`, `ttft_ms`, or both.", "slo")
        return self
