"""What a plan chooses among. Whatever can be refused is refused here, before any simulation."""

from collections.abc import Iterator
from typing import NamedTuple

from dspark_sim.errors import InputError
from dspark_sim.experiment.grid import (
    Options,
    combination_count,
    combinations,
    options_of,
    swept_keys,
)
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.policies import list_variants
from dspark_sim.experiment.sizing import check_point_count
from dspark_sim.experiment.sweep import panel_of
from dspark_sim.profiles.estimate.catalogue import find_model
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.estimate.estimator import DoesNotFitError, LayoutError, estimate_profile
from dspark_sim.studies.planning.peaks import on_busiest_window
from dspark_sim.studies.planning.trials import Case, load_key

_REPLICA_GPUS = (1, 2, 4, 8, 16, 32, 64)
_NODE_GPUS = 8
_SIZES_BEYOND_A_NODE = 2  # larger replicas are tried only until this many sizes fit


class Discard(NamedTuple):
    policy: str  # empty for all
    profile: str
    cause: str  # one of a few, for counting
    reason: str


class Choices(NamedTuple):
    cases: list[Case]
    discarded: list[Discard]


def list_cases(inputs: Inputs) -> Choices:
    inputs = on_busiest_window(inputs)
    settings = inputs.settings
    discarded: list[Discard] = []
    profiles = [
        name for stated in settings.profiles for name in _fitting(inputs, stated, discarded)
    ]
    options: Options = {"profile": list(dict.fromkeys(profiles))}
    options |= options_of(settings.engine, settings.cluster, settings.workload)
    check_point_count(inputs, combination_count(options))
    if not any(settings.slos):
        cause = "a plan needs an `slo`. Add one, such as `slo: {user_tok_s: 80, ttft_ms: 2000}`."
        raise inputs.document.error(("slo",), cause)
    if settings.plan.find == "replicas":
        options["replicas"] = [1]
        options["prefill_replicas"] = sorted({min(1, n) for n in options["prefill_replicas"]})
    else:
        options[load_key(settings)] = options[load_key(settings)][:1]
    variants = list_variants(inputs)
    if oracles := [variant.label for variant in variants if variant.policy.sees_outcomes]:
        cause = f"{oracles[0]} sees outcomes, so no fleet can run it. Remove it to plan."
        raise inputs.document.error(("policies",), cause)

    cases, swept = [], swept_keys(options)
    if settings.prunes and "profile" not in swept:
        swept.insert(0, "profile")
    for values in combinations(options):
        panel = panel_of(values, swept)
        if settings.plan.find == "replicas" and "prefill_replicas" in panel:
            panel["disaggregated"] = bool(panel.pop("prefill_replicas"))
        for variant in variants:
            if variant.profile and values["profile"] != options["profile"][0]:
                continue  # it is the same case on each of the experiment's profiles
            case = Case(inputs, variant, values, panel.copy())
            if "profile" in panel:
                case.panel["profile"] = case.profile_name
            try:
                case.cost(case.stated)
            except DoesNotFitError:
                reason = "Its drafter leaves no room for a KV pool."
                discarded.append(Discard(variant.label, case.profile_name, "fit", reason))
            else:
                cases.append(case)
    if not cases:
        raise inputs.document.error(("profile",), f"nothing fits. {discarded[-1].reason}")
    return Choices(cases, discarded)


def _fitting(inputs: Inputs, name: str, discarded: list[Discard]) -> Iterator[str]:
    """The names of the profiles that `name` stands for, less those that cannot be served."""
    stated = inputs.deployments.get(name)
    if stated is None:
        inputs.profile(name, ("profile",))
        yield name
        return
    folder = inputs.document.folder_of(("profile", "model"))
    sizes_that_fit: set[int] = set()
    try:
        has_experts = bool(find_model(stated.model, folder).architecture.experts)
    except InputError as error:
        raise inputs.document.error(("profile", "model"), str(error)) from None
    for own in _layouts(stated, has_experts):
        gpus = int(own.tp) * own.dp
        if gpus > _NODE_GPUS and len(sizes_that_fit - {gpus}) >= _SIZES_BEYOND_A_NODE:
            break
        inputs.deployments[own.name] = own
        try:
            inputs.profile(own.name, ("profile",))
        except LayoutError:
            try:  # again, for the cause without its place in the experiment
                estimate_profile(own, folder)
            except LayoutError as error:
                discarded.append(Discard("", own.name, "fit", str(error)))
        else:
            sizes_that_fit.add(gpus)
            yield own.name


def _layouts(stated: Deployment, has_experts: bool) -> Iterator[Deployment]:
    """By rising size. `ep` and `dp` are searched only if neither is above 1."""
    if stated.tp != "auto":
        yield stated
        return
    for gpus in _REPLICA_GPUS:
        yield stated.model_copy(update={"tp": gpus})
        if has_experts and gpus > 1 and stated.ep == stated.dp == 1:
            yield stated.model_copy(update={"tp": gpus, "ep": gpus})
            yield stated.model_copy(update={"tp": 1, "ep": gpus, "dp": gpus})
