"""The policies of an experiment, one for each combination of a policy's swept settings."""

from dataclasses import dataclass, replace
from typing import Any

from dspark_sim.errors import InputError, suggest
from dspark_sim.experiment import user_code
from dspark_sim.experiment.grid import Values, combinations, describe, swept_keys
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.policy_settings import PARAM_PREFIX
from dspark_sim.experiment.sizing import check_point_count
from dspark_sim.files.yaml import KeyPath
from dspark_sim.policies.ema import SLOT_PREFIX
from dspark_sim.policies.fixed import Mtp
from dspark_sim.policies.policy import Policy
from dspark_sim.policies.python import PythonPolicy, name_of
from dspark_sim.policies.table import POLICY_TYPES
from dspark_sim.profiles.drafters import AUTOREGRESSIVE
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.profile import Profile
from dspark_sim.traces.replay import replayable_domains
from dspark_sim.traces.survival import Figures
from dspark_sim.traces.trace import Trace

_IN_DEFAULT_NAMES = ("k", "threshold", "mode", "lag")
_ALWAYS_LISTED = ("threshold", "mode", "lag")


@dataclass(frozen=True, eq=False)
class PolicyVariant:
    name: str  # the `policy` column
    label: str  # unique: the name, with the swept settings that the name does not show
    values: Values
    policy: Policy
    trace: Trace  # of swept traces, the one with the shortest blocks
    planner_profile: Profile | None  # None for the profile that steps are charged by
    profile: Profile | None = None  # None for the experiment's

    def cells(self, columns: list[str]) -> Values:
        return {key: _as_cell(self.values.get(key)) for key in columns}

    def resolved(self, inputs: Inputs) -> Values:
        planner = self.planner_profile or self.profile
        settings, traces = inputs.settings, inputs.settings.traces
        shared = settings.profile if isinstance(settings.profile, str) else settings.profiles
        values = {
            key: _as_cell(value)
            for key, value in self.values.items()
            if value is not None or key in _ALWAYS_LISTED
        }
        return values | {
            "name": self.name,
            "trace": list(map(_shown, traces)) if traces[1:] else inputs.name_of(self.trace),
            "planner_profile": inputs.name_of(planner) if planner else shared,
        }


def list_variants(inputs: Inputs) -> list[PolicyVariant]:
    check_point_count(inputs)
    variants: dict[str, PolicyVariant] = {}
    names: set[str] = set()
    for index, settings in enumerate(inputs.settings.policies):
        own, options = {}, settings.options
        for values in combinations(options):
            variant = _variant(inputs, ("policies", index), values, swept_keys(options))
            own[variant.label] = variant  # `mode: sync` makes several lags one variant
        own_names = {variant.name for variant in own.values()}
        if taken := sorted(own_names & names):
            cause = f"two policies are named '{taken[0]}'. Give each a `name` of its own."
            raise inputs.document.error(("policies", index), cause)
        variants |= own
        names |= own_names
    return list(variants.values())


def choose_baseline(inputs: Inputs, variants: list[PolicyVariant]) -> PolicyVariant:
    wanted = inputs.settings.baseline
    if wanted is None:
        return min(variants, key=lambda c: (not isinstance(c.policy, Mtp), c.policy.sees_outcomes))
    by_label = {variant.label: variant for variant in variants}
    if wanted not in by_label:
        cause = f"'{wanted}' does not pick one policy. {suggest(wanted, by_label)}"
        raise inputs.document.error(("baseline",), cause)
    return by_label[wanted]


def _variant(inputs: Inputs, at: KeyPath, values: Values, swept: list[str]) -> PolicyVariant:
    traces = [inputs.trace(reference, ("trace",)) for reference in inputs.settings.traces]
    if values["trace"]:
        traces = [inputs.trace(values["trace"], (*at, "trace"))]
    trace = min(traces, key=lambda own: own.gamma)
    planner = None
    if values["planner_profile"]:
        planner = inputs.profile(values["planner_profile"], (*at, "planner_profile"))
    profile = inputs.profile(values["profile"], (*at, "profile")) if values["profile"] else None

    policy = POLICY_TYPES[values["type"]].build(values, trace.gamma)
    name = values["name"] or policy.default_name(values)
    values = values | policy.resolved()
    named = [key for key in swept if key in _IN_DEFAULT_NAMES or key.startswith(SLOT_PREFIX)]
    unnamed = [key for key in swept if values["name"] or key not in named]
    shown = describe(
        {
            key.removeprefix(PARAM_PREFIX): _shown(values[key])
            for key in unnamed
            if values[key] is not None
        }
    )
    label = f"{name} ({shown})" if shown else name
    if isinstance(policy, PythonPolicy):
        policy = _with_user_code(inputs, (*at, "policy"), replace(policy, label=label), values)
    for own in traces:
        _check_trace_serves(inputs, at, policy, own)
    return PolicyVariant(name, label, values, policy, trace, planner, profile)


def _with_user_code(inputs: Inputs, at: KeyPath, policy: PythonPolicy, values: Values) -> Policy:
    params = {
        key.removeprefix(PARAM_PREFIX): value
        for key, value in values.items()
        if key.startswith(PARAM_PREFIX)
    }
    factory = user_code.Factory(inputs.script(values["policy"], at), params)
    try:
        instance = user_code.checked(factory, values["policy"])
    except InputError as error:
        raise inputs.document.error(at, str(error)) from error.__cause__
    if hasattr(instance, "keep_drafting") and policy.drafter and policy.drafter.is_parallel:
        if values["method"] or values["drafter"]:
            cause = (
                f"`keep_drafting` cannot stop the {policy.drafter.method} drafter, which makes a "
                "block in one pass. Set `method` to mtp, eagle or draft_model."
            )
            raise inputs.document.error(at, cause)
        policy = replace(policy, drafter=AUTOREGRESSIVE)
    reads_confidence = bool(getattr(instance, "reads_confidence", True))
    return replace(policy, factory=factory, reads_confidence=reads_confidence)


def _shown(value: Any) -> Any:
    return value.name if isinstance(value, Deployment | Figures) else value


def _as_cell(value: Any) -> Any:
    value = _shown(value)
    if value is None or isinstance(value, str | int | float):
        return value
    return str(value) if isinstance(value, list | tuple | dict) else name_of(value)


def _check_trace_serves(inputs: Inputs, at: KeyPath, policy: Policy, trace: Trace) -> None:
    name, error = inputs.name_of(trace), inputs.document.error
    if policy.needs_confidence and trace.confidence is None:
        raise error(
            at,
            f"a {policy.type_name} policy reads confidences, and the trace '{name}' has none. "
            "Use a trace with `conf_1`… columns, or a none, mtp or fixed policy.",
        )
    if policy.confidences == "raw" and not trace.temperatures:
        cause = f"the trace '{name}' has no temperatures to undo. Calibrate it, or remove this."
        raise error((*at, "confidences"), cause)
    if policy.k > trace.gamma and trace.gamma_is_stated:
        raise error(
            (*at, "k"),
            f"{policy.k} drafts, but the trace '{name}' has blocks of {trace.gamma}. "
            "Lower it, or record a trace with a larger --gamma.",
        )
    domains = replayable_domains(trace)
    workload = inputs.settings.workload
    mixes = {("classes", i): kind.domains for i, kind in enumerate(workload.classes or ())}
    mixes |= {("schedule", i): period.domains for i, period in enumerate(workload.schedule or ())}
    for owner, mix in [((), workload.domains), *mixes.items()]:
        for domain in mix or ():
            if domain not in domains:
                cause = f"the trace '{name}' has no such domain. {suggest(domain, domains)}"
                raise error(("workload", *owner, "domains", domain), cause)
