"""A policy's entry in an experiment. Its keys are those of all the types in the table."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, create_model, model_validator

from dspark_sim.experiment.grid import Options, TraceReference, options_of
from dspark_sim.policies.ema import swept_slot_settings
from dspark_sim.policies.table import POLICY_TYPES
from dspark_sim.profiles.estimate.deployment import ProfileReferences
from dspark_sim.schema import Label, Section, Swept, invalid

PARAM_PREFIX = "params."
# Result columns and labels list swept keys in this order. Any other key follows these.
_FIRST_KEYS = (
    *("name", "type", "k", "threshold", "mode", "lag", "trace", "planner_profile", "confidences"),
    *("table", "align", "graph_requests", "drafter", "schedule", "slots", "policy", "params"),
)

if TYPE_CHECKING:
    _TypeName = str
else:
    _TypeName = Literal[tuple(POLICY_TYPES)]


class _CommonKeys(Section):
    name: Label | None = None
    type: _TypeName
    trace: Swept[TraceReference] | None = None
    profile: ProfileReferences | None = None
    """In place of the experiment's."""


def _all_keys() -> Any:
    sections: list[type[Section]] = [
        _CommonKeys,
        *(policy.keys for policy in POLICY_TYPES.values()),
    ]
    fields: dict[str, Any] = dict.fromkeys(_FIRST_KEYS) | {
        key: (field.annotation, field)
        for own in sections
        for key, field in own.model_fields.items()
    }
    return create_model("PolicyKeys", __base__=Section, **fields)


class PolicySettings(_all_keys()):  # type: ignore[misc]
    @model_validator(mode="before")
    @classmethod
    def _refuse_other_types_keys(cls, data: Any) -> Any:
        """Before their values are judged, since mending one would be of no use."""
        name = data.get("type") if isinstance(data, dict) else None
        if isinstance(name, str) and name in POLICY_TYPES:
            own = _CommonKeys.model_fields | POLICY_TYPES[name].keys.model_fields
            for key in cls.model_fields:
                if data.get(key) is not None and key not in own:
                    raise invalid(f"has no effect on a policy of type {name}. Remove it.", key)
        return data

    @model_validator(mode="after")
    def _check(self) -> Self:
        policy = POLICY_TYPES[self.type]
        for key, example in policy.required.items():
            if getattr(self, key) is None:
                raise invalid(f"a {self.type} policy needs `{key}`, such as {example}.")
        policy.check(self)
        return self

    @property
    def options(self) -> Options:
        """The values of each setting, every parameter being a setting of its own."""
        params = {PARAM_PREFIX + name: values for name, values in (self.params or {}).items()}
        params |= swept_slot_settings(self.slots or {})
        return options_of(self) | {"params": [None], "policy": [self.policy]} | params


def _as_entry(value: Any) -> Any:
    is_policy = hasattr(value, "choose") or callable(value)
    return {"type": "python", "policy": value} if is_policy else value


PolicyEntry = Annotated[PolicySettings, BeforeValidator(_as_entry)]
