"""What to buy, in sentences: the winner, what speculation saves, and how sure that is."""

import math
from collections.abc import Iterator

from dspark_sim.experiment.grid import describe
from dspark_sim.experiment.ranking import listed
from dspark_sim.studies.planning.advice import Advice, BreakEven, traffic_of
from dspark_sim.studies.planning.causes import bottleneck, describe_peak, describe_sessions
from dspark_sim.studies.planning.peaks import HOUR_S
from dspark_sim.studies.planning.planner import BAND_REACH, Verdict, acceptance_error
from dspark_sim.studies.planning.serving import lacks_mtp_head
from dspark_sim.studies.planning.trials import counted, deployment_of, fleet_text, gpu_name
from dspark_sim.traces.statistics import accept_len

HOURS_A_MONTH = 730


def recommendation(advice: Advice) -> list[str]:
    """The first sentence is the answer."""
    winner, lines = advice.winner, []
    if winner.case.by_fleet:
        lines += [_buy(advice), *filter(None, [describe_peak(winner)])]
        lines += [*_comparisons(advice), *_ranges(advice), *_about_hours(advice)]
        lines += map(_describe_break_even, advice.break_evens)
    elif len(advice.verdicts) > 1:
        lines.append(f"For its cost, {winner.case.label} takes the most load.")
    if assumed := _assumed_drafter(winner):
        lines[:1] = [" ".join([*lines[:1], assumed])]
    if not lacks_mtp_head(winner) and any(map(lacks_mtp_head, advice.verdicts)):
        lines.append("The options with `mtp` assume an MTP head, but the model's config has none.")
    if lines and (traffic := traffic_of(winner)):
        lines[0] = f"With {describe(traffic)}: {lines[0]}"
    return lines


def option_text(verdict: Verdict) -> str:
    """Its policy, hardware and layout, without the size of the fleet."""
    hardware, details = _hardware(verdict)
    text = _policy(verdict) + (f" on {hardware}" if hardware else "")
    return f"{text} ({', '.join(details)})" if details else text


def money(amount: float) -> str:
    """Prices have no currency."""
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:,.2f}"


def _hardware(verdict: Verdict) -> tuple[str, list[str]]:
    """The GPU, or a profile that is one of several; and the layout and other swept settings."""
    case = verdict.case
    stated, panel = deployment_of(case.profile), dict(case.panel)
    name, details = case.profile_name if panel.pop("profile", None) else "", []
    if stated:
        sizes = [key for key in ("tp", "ep", "dp") if key == "tp" or stated.get(key, 1) != 1]
        name, details = gpu_name(stated.get("gpu")), [f"{k} {stated.get(k, 1)}" for k in sizes]
        if case.profile.provenance.kind != "estimated" and "profile" in case.panel:
            details.append(case.profile_name)  # fitted profiles can share a layout
        others = case.inputs.settings.deployments.values()
        for key in ("model", "weights", "kv", "engine", "memory_fraction"):
            if len({getattr(own, key) for own in others}) > 1:
                panel[key] = stated.get(key)
    details += ["two pools"] * bool(panel.pop("disaggregated", False))
    return name, details + [describe(panel)] * bool(panel)


def _policy(verdict: Verdict) -> str:
    label = verdict.case.variant.label
    return "no speculation" if label == "none" else label


def _fleet(verdict: Verdict) -> str:
    assert verdict.chosen is not None
    case, (hardware, details) = verdict.case, _hardware(verdict)
    size, _, shape = fleet_text(verdict.chosen).removesuffix(")").partition(" (")
    if deployment_of(case.profile) and not case.values["prefill_profile"]:
        size = f"{verdict.chosen.gpus:,} × {hardware}"
    elif hardware:
        details = [hardware, *details]
    return f"{size} ({', '.join([shape, *details])}) with {_policy(verdict)}"


def _is_priced(verdict: Verdict) -> bool:
    return verdict.case.inputs.settings.plan.price_per_gpu_hour is not None


def _is_batch(verdict: Verdict) -> bool:
    return any(slo and slo.deadline_s for slo in verdict.case.inputs.settings.slos)


def _priced_fleet(verdict: Verdict) -> str:
    return _fleet(verdict) + (f", at {money(verdict.cost)} an hour" if _is_priced(verdict) else "")


def _buy(advice: Advice) -> str:
    winner = advice.winner
    assert winner.chosen is not None
    chosen, text = winner.chosen, f"Buy {_priced_fleet(winner)}"
    if _is_priced(winner) and _is_batch(winner):
        text += f" ({money(winner.cost * chosen.metrics['duration_s'] / HOUR_S)} for the batch)"
    elif _is_priced(winner):
        text += f" ({money(winner.cost * HOURS_A_MONTH)} a month)"
    text += f". {chosen.metrics['slo_attainment']:.1%} of requests meet the SLO."
    text += describe_sessions(chosen)
    if _is_batch(winner):
        return f"{text} The last one ends after {chosen.metrics['duration_s']:,.1f} s."
    if chosen.is_short:
        return f"{text} The traffic is too short to fill the fleet, which may be far too small."
    if winner.highest and winner.failing:
        headroom = winner.highest.candidate.load / winner.case.stated.load - 1
        room = f"It can take {headroom:.0%} more load" if headroom else "It has little headroom"
        text += f" {room}, and its bottleneck is {bottleneck(winner.failing)}."
    return text


def _assumed_drafter(verdict: Verdict) -> str | None:
    if lacks_mtp_head(verdict):
        return (
            "This assumes an MTP head, but the model's config has none: train one before you buy, "
            "or plan without `mtp`."
        )
    policy = verdict.case.variant.policy
    drafter, is_estimate = policy.drafter, verdict.case.profile.provenance.kind == "estimated"
    if is_estimate and policy.k and drafter and drafter.has_model and drafter.method != "mtp":
        return f"This assumes that you have, or will train, this model's {drafter.method} drafter."
    return None


def _comparisons(advice: Advice) -> Iterator[str]:
    winner, plain = advice.winner, advice.plain
    if len(advice.verdicts) > 1:
        second = advice.verdicts[1]
        extra = second.cost / winner.cost - 1
        how = f"{extra:.0%} more" if extra > 1e-9 else "the same, with no more headroom"
        yield f"The runner-up is {_priced_fleet(second)}: it costs {how}."
    if plain is None:
        if advice.has_plain_option:
            yield "Without speculation, nothing meets the SLO."
    elif plain is not winner and advice.saving(winner) > 1e-9:
        yield f"Speculation saves {_saving(winner, plain)} against {_priced_fleet(plain)}."
        alike = (own for own in advice.verdicts if own.case.hardware == winner.case.hardware)
        same = next((own for own in alike if not own.case.variant.policy.k), plain)
        if same is not plain:
            yield f"Against {_fleet(same)}, it saves {_saving(winner, same)}."
    elif len(advice.verdicts) > 1 and advice.contests:
        yield f"Speculation saves nothing here: {_fleet(plain)} costs no more."
    block, serial = advice.best_with("block"), advice.best_with("autoregressive")
    if block and serial:
        saves = _saving(block, serial) if block.cost < serial.cost * (1 - 1e-9) else "nothing"
        yield f"Moving from {_fleet(serial)} to {_fleet(block)} saves {saves}."


def _saving(own: Verdict, rival: Verdict) -> str:
    assert own.chosen and rival.chosen
    gpus, share = rival.chosen.gpus - own.chosen.gpus, f"({1 - own.cost / rival.cost:.0%})"
    if not _is_priced(own):
        return f"{counted(gpus, 'GPU')} {share}"
    hours, period = (1, "an hour") if _is_batch(own) else (HOURS_A_MONTH, "a month")
    saved = f"{money((rival.cost - own.cost) * hours)} {period} {share}"
    return f"{counted(gpus, 'GPU')} and {saved}" if gpus > 0 else saved


def _ranges(advice: Advice) -> Iterator[str]:
    winner = advice.winner
    if not winner.band:
        return
    low, high, case = winner.band["low"], winner.band["high"], winner.case
    assert low is not None
    errors = f"Real steps may be {case.profile.band}"
    if case.variant.policy.k:
        errors += f", and accepted drafts {acceptance_error(case.inputs.settings):.0%} off"
    if high is None:
        span = (
            f"{counted(low.gpus, 'GPU')} at best. At worst, no fleet that was tried meets the SLO "
            f"(the search stops at {BAND_REACH} times this one)"
        )
    elif low.gpus == high.gpus:
        span = f"still {counted(low.gpus, 'GPU')}"
    else:
        span = f"{low.gpus:,} to {high.gpus:,} GPUs"
        if _is_priced(winner):
            span += ", or {} to {} an hour".format(*map(money, winner.cost_range))
    yield f"{errors}. Within that, it is {span}."
    if rivals := [option_text(own) for own in advice.challengers]:
        yield f"The winner could change within those errors, to {listed(rivals, most=3)}."
    elif len(advice.verdicts) > 1:
        yield "No other option is cheaper anywhere within those errors."


def _about_hours(advice: Advice) -> Iterator[str]:
    if not advice.hours:
        return
    if failing := [hour for hour in advice.hours if math.isnan(hour.gpus)]:
        hours = listed([f"{hour.start_s / HOUR_S:g}" for hour in failing])
        yield f"Planned hour by hour, no fleet that was tried serves hour {hours}."
    else:
        (following, fixed), gpus = advice.gpu_hours, [hour.gpus for hour in advice.hours]
        yield (
            f"Hour by hour it needs {min(gpus):,g} to {max(gpus):,g} GPUs. Following that takes "
            f"{following:,.1f} GPU-hours, which saves {fixed - following:,.1f} "
            f"({1 - following / fixed:.0%}) over keeping {max(gpus):,g} throughout."
        )
    yield "To plan on the busiest hour alone, which is faster, add `--busiest-s 3600`."


def _describe_break_even(found: BreakEven) -> str:
    own, rival, length = found
    assert own.chosen is not None
    scenario = own.chosen.point.scenario
    name, against = option_text(own), option_text(rival)
    if length is None:
        return f"Break-even: no accepted length makes {name} cheaper than {against}."
    k = scenario.policy.k
    assumed = f"This plan has {accept_len(scenario.trace, k):.2f}."
    if length <= 1:
        return f"Break-even: {name} is cheaper than {against} even if no draft is accepted."
    return (
        f"Break-even: {name} is cheaper than {against} from an accepted length of "
        f"{length:.2f}, with {counted(k, 'draft')} verified. {assumed}"
    )
