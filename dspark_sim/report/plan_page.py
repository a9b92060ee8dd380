"""A plan as one self-contained page, with no script."""

from collections.abc import Iterator

from dspark_sim.experiment.grid import describe
from dspark_sim.experiment.ranking import MOST_SHOWN
from dspark_sim.profiles.profile import Profile
from dspark_sim.report.page import embedded, image_files, load_template, settings_yaml
from dspark_sim.report.plan_figures import MAX_BARS, attainment_figure, cost_figure, time_figure
from dspark_sim.report.plan_tables import (
    discard_summary,
    fleet_table,
    hours_table,
    ranking_table,
    sensitivity_tables,
)
from dspark_sim.report.style import export
from dspark_sim.report.tables import TextTable
from dspark_sim.studies.planning.causes import describe_limit, describe_verdict
from dspark_sim.studies.planning.results import PlanRun
from dspark_sim.workloads.log_file import LogFile


def render_plan(run: PlanRun) -> dict[str, bytes]:
    """File contents by name. With several traffics, cost and time are drawn for the first."""
    plan, settings = run.plan, run.inputs.settings
    advice = run.advice[0] if run.advice and settings.plan.find == "replicas" else None
    attainment = attainment_figure(run)
    contents = image_files({"attainment": attainment})
    images = {"attainment": embedded(attainment, contents["attainment.svg"])}
    if advice and (chosen := advice.winner.chosen):
        figures = {"cost": cost_figure(advice)}
        figures |= {"time": time_figure(advice)} if chosen.worst_window.window else {}
        images |= {name: embedded(own, export(own, "svg")) for name, own in figures.items()}
    discarded = plan.discarded
    page = load_template("plan.html").render(
        title=settings.title or run.inputs.name,
        settings=settings,
        settings_yaml=settings_yaml(settings),
        plan=plan,
        answer=run.recommendation or plan.answer,
        first_warnings=MOST_SHOWN,
        images=images,
        most_bars=MAX_BARS if advice and len(advice.verdicts) > MAX_BARS else None,
        ranking=ranking_table(run) if advice else None,
        tables=[fleet_table(run), *sensitivity_tables(run)] if plan.feasible else [],
        hours=hours_table(advice) if advice else None,
        limit=describe_limit(run.advice[0].winner) if run.advice else "",
        failures=[describe_verdict(own) for own in run.verdicts if not own.chosen],
        assumptions=list(_assumptions(run)),
        discard_summary=discarded is not None and discard_summary(discarded),
        discarded=discarded is not None
        and TextTable("", list(discarded.columns), discarded.values.tolist()),
    )
    return contents | {"report.html": page.encode(errors="backslashreplace")}


def _assumptions(run: PlanRun) -> Iterator[tuple[str, str]]:
    settings, case = run.inputs.settings, run.verdicts[0].case
    names = [f"{kind.name}: " for kind in settings.workload.classes or ()] or [""]
    for name, slo in zip(names, settings.slos, strict=True):
        if slo:
            yield "SLO", name + describe(slo.model_dump(exclude_none=True))
    point = case.point(case.stated)
    load = {key: value for key, value in point.load.items() if value}
    unit = "sessions" if settings.workload.sessions else "requests"
    yield "Traffic", f"{describe(load)}, over {point.scenario.workload.requests:,} {unit}"
    if prices := settings.plan.price_per_gpu_hour:
        each = describe(prices) if isinstance(prices, dict) else f"{prices:g}"
        yield "Prices", f"{each} for a GPU and an hour"
    alike: dict[tuple[str, str], list[str]] = {}
    for file in run.inputs.files.values():
        content = file.content
        if isinstance(content, LogFile):
            yield "Log", f"{file.name}: {content.describe()}"
        else:
            band = f" Real steps may be {content.band}." if isinstance(content, Profile) else ""
            text = f"({content.provenance.kind}). {content.provenance.source}{band}"
            alike.setdefault((file.kind.capitalize(), text), []).append(file.name)
    for (kind, text), files in alike.items():
        yield kind, f"{', '.join(files)} {text}"
