"""The policies of an experiment, one for each combination of a policy's swept settings."""

from dataclasses import dataclass

from dspark_sim.errors import suggest
from dspark_sim.experiment.grid import Values, combinations, describe, options_of, swept_keys
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.files.strict_yaml import KeyPath
from dspark_sim.policies.policy import DEFAULT_LAG, Policy
from dspark_sim.profiles.profile import Profile
from dspark_sim.traces.tape import replayable_domains
from dspark_sim.traces.trace import Trace


@dataclass(frozen=True, eq=False)
class Contender:
    name: str  # the `policy` column
    label: str  # unique: the name, with the swept settings that the name does not show
    values: Values
    policy: Policy
    trace: Trace
    planner_profile: Profile | None  # None for the profile that steps are charged by

    def cells(self, columns: list[str]) -> Values:
        return {key: self.values[key] for key in columns}

    def resolved(self, inputs: Inputs) -> Values:
        planner = self.planner_profile
        return self.values | {
            "name": self.name,
            "trace": inputs.name_of(self.trace),
            "planner_profile": inputs.name_of(planner) if planner else inputs.settings.profile,
        }


def list_contenders(inputs: Inputs) -> list[Contender]:
    contenders: dict[str, Contender] = {}
    for index, settings in enumerate(inputs.settings.policies):
        own, options = {}, options_of(settings)
        for values in combinations(options):
            contender = _contender(inputs, ("policies", index), values, swept_keys(options))
            own[contender.label] = contender  # `mode: sync` makes several lags one contender
        if taken := sorted({c.name for c in own.values()} & {c.name for c in contenders.values()}):
            cause = f"two policies are named '{taken[0]}'. Give each a `name` of its own."
            raise inputs.document.error(("policies", index), cause)
        contenders |= own
    return list(contenders.values())


def choose_baseline(inputs: Inputs, contenders: list[Contender]) -> Contender:
    wanted = inputs.settings.baseline
    if wanted is None:
        return next((c for c in contenders if c.policy.type == "mtp"), contenders[0])
    by_label = {contender.label: contender for contender in contenders}
    if wanted not in by_label:
        cause = f"'{wanted}' does not pick one policy. {suggest(wanted, by_label)}"
        raise inputs.document.error(("baseline",), cause)
    return by_label[wanted]


def _contender(inputs: Inputs, at: KeyPath, values: Values, swept: list[str]) -> Contender:
    trace = inputs.trace(inputs.settings.trace, ("trace",))
    if values["trace"]:
        trace = inputs.trace(values["trace"], (*at, "trace"))
    planner = None
    if values["planner_profile"]:
        planner = inputs.profile(values["planner_profile"], (*at, "planner_profile"))

    kind = values["type"]
    lagged = kind == "dspark" and values["mode"] != "sync"
    policy = Policy(
        kind,
        k=values["k"] or {"none": 0, "mtp": 1}.get(kind, trace.gamma),
        threshold=values["threshold"] or 0.0,
        lag=(values["lag"] or DEFAULT_LAG) if lagged else 0,
    )
    _check_trace_serves(inputs, at, policy, trace)

    name = values["name"] or _default_name(policy, states_k=values["k"] is not None)
    values = values | {"k": policy.k, "lag": policy.lag or None}
    if kind == "dspark":
        values["mode"] = "async" if lagged else "sync"
    unnamed = [key for key in swept if values["name"] or key in ("trace", "planner_profile")]
    shown = describe({key: values[key] for key in unnamed if values[key] is not None})
    return Contender(name, f"{name} ({shown})" if shown else name, values, policy, trace, planner)


def _default_name(policy: Policy, states_k: bool) -> str:
    if policy.type in ("mtp", "fixed"):
        return f"{policy.type}-{policy.k}"
    parts: list[str] = [policy.type]
    if policy.type == "threshold":
        parts.append(f"{policy.threshold:.12g}")
    if states_k:
        parts.append(f"k{policy.k}")
    if policy.type == "dspark" and policy.lag != DEFAULT_LAG:
        parts.append(f"lag{policy.lag}" if policy.lag else "sync")
    return "-".join(parts)


def _check_trace_serves(inputs: Inputs, at: KeyPath, policy: Policy, trace: Trace) -> None:
    name, error = inputs.name_of(trace), inputs.document.error
    if policy.needs_confidence and trace.confidence is None:
        raise error(
            at,
            f"a {policy.type} policy reads confidences, and the trace '{name}' has none. "
            "Use a trace with `conf_1`… columns, or a none, mtp or fixed policy.",
        )
    if policy.k > trace.gamma and trace.gamma_is_stated:
        raise error(
            (*at, "k"),
            f"{policy.k} drafts, but the trace '{name}' has blocks of {trace.gamma}. "
            "Lower it, or record a trace with a larger --gamma.",
        )
    domains = replayable_domains(trace)
    workload = inputs.settings.workload
    mixes = {("classes", i): kind.domains for i, kind in enumerate(workload.classes or ())}
    for owner, mix in [((), workload.domains), *mixes.items()]:
        for domain in mix or ():
            if domain not in domains:
                cause = f"the trace '{name}' has no such domain. {suggest(domain, domains)}"
                raise error(("workload", *owner, "domains", domain), cause)
