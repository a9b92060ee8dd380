"""A plan's results as tables of text, for the terminal and the page."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from dspark_sim.report.tables import TextTable
from dspark_sim.report.text import UNDEFINED, number
from dspark_sim.studies.planning.advice import Advice
from dspark_sim.studies.planning.answer import option_text
from dspark_sim.studies.planning.peaks import HOUR_S
from dspark_sim.studies.planning.results import PlanRun
from dspark_sim.studies.planning.trials import counted

Row = dict[Hashable, Any]

# Column, heading, format.
_COLUMNS = (
    ("gpus", "GPUs", ",.0f"),
    ("prefill_replicas", "prefill", ",.0f"),
    ("replicas", "replicas", ",.0f"),
    ("slo_attainment", "SLO met", ".1%"),
    ("goodput_tok_s", "goodput (tok/s)", ",.0f"),
    ("highest_load", "highest load", ",g"),
    ("headroom", "headroom", ".0%"),
    ("cost_per_million_output_tokens", "cost/Mtok", "#,.3g"),
)
_RANKING = (
    ("cost_per_hour", "cost/h", ",.2f"),
    ("saving", "saving", ".0%"),
    ("slo_attainment", "SLO met", ".1%"),
    ("worst_window_attainment", "worst window", ".0%"),
)
_FAILS = "SLO missed"  # by everything that was tried
_CAUSES = {
    "fit": "that cannot fit",
    "engine": "that the engine refuses",
    "bound": "by bounds",
    "simulation": "by simulation",
}


def plan_tables(run: PlanRun) -> list[TextTable]:
    if not run.plan.feasible:
        return []
    if run.inputs.settings.prunes:
        return [ranking_table(run), *sensitivity_tables(run)]
    return [fleet_table(run), *sensitivity_tables(run)]


def ranking_table(run: PlanRun) -> TextTable:
    by_verdict = dict(zip(run.verdicts, run.plan.table.to_dict("records"), strict=True))
    ranked = [verdict for advice in run.advice for verdict in advice.verdicts]
    columns = [own for own in _RANKING if run.plan.table[own[0]].notna().any()]
    rows = [
        [
            option_text(verdict),
            number((row := by_verdict[verdict])["gpus"], ",.0f"),
            _range(row) if verdict.band else UNDEFINED,
            *(number(row[column], spec) for column, _, spec in columns),
        ]
        for verdict in dict.fromkeys(ranked + run.verdicts)
    ]
    headings = ["option", "GPUs", "range", *(heading for _, heading, _ in columns)]
    return TextTable("The options, cheapest first", headings, rows)


def fleet_table(run: PlanRun) -> TextTable:
    table, case = run.plan.table, run.verdicts[0].case
    hidden = "highest_load" if case.by_fleet else "headroom"
    columns = [c for c in _COLUMNS if c[0] != hidden and table[c[0]].fillna(0).any()]
    rows = [
        [
            label,
            *(_cell(row, column, spec) for column, _, spec in columns),
            row["binds"] if isinstance(row["binds"], str) else UNDEFINED,
        ]
        for label, row in _labelled(run)
    ]
    title = "The smallest fleet" if case.by_fleet else f"The highest {case.load_key}"
    return TextTable(title, ["policy", *(heading for _, heading, _ in columns), "bottleneck"], rows)


def sensitivity_tables(run: PlanRun) -> list[TextTable]:
    """None or one."""
    by_fleet, error = run.verdicts[0].case.by_fleet, run.inputs.settings.plan.sensitivity
    varied = [str(column) for column in run.plan.table if "_if_" in str(column)]
    columns = ["gpus" if by_fleet else "highest_load", *varied]
    rows = [
        [label, *(number(row[column], ",g").replace(UNDEFINED, _FAILS) for column in columns)]
        for label, row in _labelled(run)
        if row["feasible"]
    ]
    names = [column.split("_if_")[1].replace("_", " ") for column in varied]
    title = f"{'GPUs' if by_fleet else 'Load'} if an input is {error * 100:g}% off"
    if run.inputs.settings.plan.uses_error_bands:
        title += ", or for steps at the ends of the profile's error band"
    return [TextTable(title, ["policy", "as given", *names], rows)] if varied else []


def hours_table(advice: Advice) -> TextTable:
    rows = [
        [
            f"{hour.start_s / HOUR_S:g} to {hour.end_s / HOUR_S:.4g}",
            *(number(own, ",.0f") for own in (hour.requests, hour.replicas, hour.gpus)),
        ]
        for hour in advice.hours
    ]
    return TextTable("Hour by hour", ["hour", "requests", "replicas", "GPUs"], rows)


def discard_summary(discarded: pd.DataFrame) -> str:
    counts = discarded["cause"].value_counts()
    parts = [f"{counts[cause]:,} {text}" for cause, text in _CAUSES.items() if cause in counts]
    return f"Discarded {counted(len(discarded), 'option')}: {', '.join(parts)}."


def _labelled(run: PlanRun) -> list[tuple[str, Row]]:
    prunes = run.inputs.settings.prunes
    labels = (option_text(own) if prunes else own.case.label for own in run.verdicts)
    return list(zip(labels, run.plan.table.to_dict("records"), strict=True))


def _range(row: Row) -> str:
    low, high = (number(row[f"gpus_{end}"], ",.0f") for end in ("low", "high"))
    if high == UNDEFINED:
        return f"{low} at best, {_FAILS} at worst"
    return low if low == high else f"{low} to {high}"


def _cell(row: Row, column: str, spec: str) -> str:
    is_bound = row["at_least"] and column in ("highest_load", "headroom")
    return ("at least " if is_bound else "") + number(row[column], spec)
