"""The drafter that is tuned, and the policies that stand for each setting."""

from dataclasses import dataclass, replace

from dspark_sim.errors import InputError, suggest
from dspark_sim.experiment.points.contenders import Contender
from dspark_sim.experiment.points.sweep import Point, Sweep
from dspark_sim.experiment.settings import scripts
from dspark_sim.policies.policy import Policy, Script
from dspark_sim.policies.uniform import ByBatchSize
from dspark_sim.profiles.profile import DraftKind, Profile
from dspark_sim.traces.trace import Trace

Schedule = tuple[tuple[int, int, int], ...]  # from, to, drafts


@dataclass(frozen=True)
class Drafter:
    kind: DraftKind
    trace: Trace
    trace_name: str
    reason: str  # where the two came from

    def contender(self, name: str, policy: Policy, planner: Profile | None = None) -> Contender:
        return Contender(name, name, {}, policy, self.trace, planner)

    def fixed(self, k: int) -> Contender:
        if not k:
            return self.contender("none", Policy("none"))
        policy = Policy("fixed" if self.kind == "block" else "mtp", k)
        return self.contender(f"{policy.type}-{k}", policy)

    def scheduled(self, name: str, schedule: Schedule) -> Contender:
        script = Script(name, scripts.built_in(ByBatchSize, ranges=schedule), self.kind, False)
        most = max(drafts for *_, drafts in schedule)
        return self.contender(name, Policy("by-batch-size", most, script=script))


def choose_drafter(sweep: Sweep, wanted: str | None) -> Drafter:
    """That of the policy named, else of the first with a block drafter, else of the first."""
    inputs = sweep.inputs
    drafting = {p.contender.label: p.contender for p in sweep.points if p.contender.policy.drafter}
    if wanted is not None and wanted not in drafting:
        fix = suggest(wanted, drafting) if drafting else "Remove the option."
        raise InputError(f"--policy {wanted}: no policy of that name drafts. {fix}")
    if drafting:
        usual = min(drafting.values(), key=lambda own: own.policy.drafter != "block")
        chosen = usual if wanted is None else drafting[wanted]
        kind, trace = chosen.policy.drafter or "block", chosen.trace
        reason = f"as the policy {chosen.label} has them"
    else:
        costs = sweep.points[0].scenario.profile.draft
        kind = "autoregressive" if costs.autoregressive and not costs.block else "block"
        trace = inputs.trace(inputs.settings.trace, ("trace",))
        reason = "by default, because no policy drafts"
    if not trace.gamma:
        raise inputs.document.error(("trace",), "holds no drafts to tune. Give another trace.")
    return Drafter(kind, trace, inputs.name_of(trace), reason)


def with_contender(point: Point, contender: Contender) -> Point:
    """The same requests on the same cluster."""
    scenario = replace(
        point.scenario,
        policy=contender.policy,
        trace=contender.trace,
        planner_profile=contender.planner_profile or point.scenario.profile,
    )
    probe = point.overload_probe and replace(scenario, workload=point.overload_probe.workload)
    return replace(point, contender=contender, scenario=scenario, overload_probe=probe)
