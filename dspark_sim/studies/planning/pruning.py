"""The cheapest of the options that differ only in layout, draft length and scheduling.

The likeliest is sized first. Each of the rest then has to pass on the largest fleet that costs
less, unless a bound already shows that it cannot.
"""

import math
from collections.abc import Callable

from dspark_sim.policies.fixed import Fixed, NoSpeculation
from dspark_sim.studies.planning.cases import Discard
from dspark_sim.studies.planning.planner import Verdict, nearest_failure, smallest_fleet
from dspark_sim.studies.planning.trials import Case, Search, fleet_text
from dspark_sim.studies.tuning.commands import ENGINE_NAMES, serving_commands


def rivals(cases: list[Case]) -> list[list[Case]]:
    """A group for each GPU or named profile, drafter, trace and other swept setting."""
    groups: dict[object, list[Case]] = {}
    for case in cases:
        variant, panel = case.variant, {**case.panel, "profile": case.hardware}
        drafting = (variant.policy.drafter, id(variant.trace)) if variant.policy.k else None
        groups.setdefault((str(panel), drafting, id(variant.profile)), []).append(case)
    return list(groups.values())


def cheapest(cases: list[Case], discard: Callable[[Case, Discard], None]) -> Search[Verdict]:
    """Every case but the verdict's is passed to `discard`."""

    def drop(case: Case, cause: str, reason: str) -> None:
        discard(case, Discard(case.variant.label, case.profile_name, cause, reason))

    refusals = {case: _refusal(case) for case in cases}
    if not all(refusals.values()):
        for case in filter(refusals.get, cases):
            drop(case, "engine", refusals[case])
        cases = [case for case in cases if not refusals[case]]

    best: Verdict | None = None
    failed: list[Verdict] = []
    for case in sorted(cases, key=_promise):
        least, likely, _, excess, limit = case.bound
        most = case.ample_replicas
        if best is not None:
            most = min(case.max_replicas, case.replicas_under(best.cost))
        if excess > 1 and (best or failed):
            drop(case, "bound", f"Even an idle replica takes {excess:.2f} times `{limit}`'s time.")
        elif best is not None and least > most:
            drop(case, "bound", f"{_at_least(case, least)}, no cheaper than {_rival(best)}.")
        else:
            start = most if best or failed or excess > 1 else max(least, math.ceil(likely))
            guess = case.stated._replace(replicas=min(most, start))
            if guess.prefill_replicas:  # the limit is each pool's, and the search grows both
                guess = guess._replace(replicas=min(most, least))
                if best is not None:
                    most = min(case.max_replicas, _largest_pool(case, best.cost))
            chosen = yield from smallest_fleet(case, guess, most)
            own = Verdict(case, chosen, failing=None if chosen else nearest_failure(case))
            if best is None and chosen is None:
                failed.append(own)
            elif best is None or own.cost < best.cost:
                if best is not None:
                    drop(best.case, "simulation", _outcome(best, own))
                best = own
            else:
                drop(case, "simulation", _outcome(own, best))

    best = best or min(failed, key=lambda own: own.failing.excess if own.failing else math.inf)
    for own in failed:
        if own is not best:
            drop(own.case, "simulation", _outcome(own, None))
    return best


def _promise(case: Case) -> tuple[float, float, float]:
    """Of fleets that cost the same, the one with the most to spare comes first, and so stays."""
    own, each = case.bound, case.cost(case.stated)
    replicas = max(own.least, math.ceil(own.likely))
    return max(1, own.excess), replicas * each, own.likely * each


def _largest_pool(case: Case, cost: float) -> int:
    """Either pool, in a fleet that costs less."""
    decode = case.cost(case.stated._replace(prefill_replicas=0))
    return math.ceil(cost / min(decode, case.cost(case.stated) - decode))


def _refusal(case: Case) -> str:
    """Why the engine of the experiment's preset cannot schedule drafts this way."""
    scenario = case.point(case.stated).scenario
    if not scenario.preset or isinstance(scenario.policy, Fixed | NoSpeculation):
        return ""
    command = next(own for own in serving_commands(scenario) if own.engine == scenario.preset)
    return command.refusal and f"{ENGINE_NAMES[command.engine]} cannot serve it: {command.refusal}"


def _at_least(case: Case, replicas: int) -> str:
    gpus = case.point(case.stated._replace(replicas=replicas)).scenario.gpus
    cause = "One replica has" if replicas == 1 else "The traffic's work needs at least"
    return f"{cause} {gpus:,} GPU{'s' * (gpus > 1)}"


def _rival(best: Verdict) -> str:
    assert best.chosen is not None
    return f"{best.case.variant.label} on {fleet_text(best.chosen)}"


def _outcome(own: Verdict, best: Verdict | None) -> str:
    if own.chosen and best:
        return f"It needs {fleet_text(own.chosen)}, no cheaper than {_rival(best)}."
    assert own.failing is not None
    share = own.failing.attainment[1].min()
    how = f"{share:.1%} meet the SLO" if own.failing.keeps_up else "it falls behind"
    rest = f", and more is no cheaper than {_rival(best)}" if best else ""
    return f"It fails on {fleet_text(own.failing)}, where {how}{rest}."
