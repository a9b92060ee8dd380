"""A plan as tables of text."""

from collections.abc import Hashable
from typing import Any

import pandas as pd

from dspark_sim.report.tables import TextTable
from dspark_sim.report.text import UNDEFINED, number
from dspark_sim.studies.planning.planner import Verdict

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


def plan_tables(table: pd.DataFrame, verdicts: list[Verdict]) -> list[TextTable]:
    plan = verdicts[0].case.inputs.settings.plan
    by_fleet = plan.find == "replicas"
    hidden = "highest_load" if by_fleet else "headroom"
    columns = [c for c in _COLUMNS if c[0] != hidden and table[c[0]].fillna(0).any()]
    labelled = list(zip((v.case.label for v in verdicts), table.to_dict("records"), strict=True))
    rows = [
        [label, *(_cell(row, c, spec) for c, _, spec in columns), _text(row["binds"])]
        for label, row in labelled
    ]
    title = "The smallest fleet" if by_fleet else f"The highest {verdicts[0].case.load_key}"
    tables = [TextTable(title, ["policy", *(heading for _, heading, _ in columns), "binds"], rows)]

    varied = ["gpus" if by_fleet else "highest_load", *(c for c in table if "_if_" in str(c))]
    if plan.sensitivity:
        rows = [
            [label, *(number(row[c], ",g").replace(UNDEFINED, "none") for c in varied)]
            for label, row in labelled
            if row["feasible"]
        ]
        names = [str(column).split("_if_")[1].replace("_", " ") for column in varied[1:]]
        title = f"{'GPUs' if by_fleet else 'Load'} if an input is {plan.sensitivity * 100:g}% off"
        tables.append(TextTable(title, ["policy", "as given", *names], rows))
    return tables if table["feasible"].any() else []


def _cell(row: dict[Hashable, Any], column: str, spec: str) -> str:
    is_bound = row["at_least"] and column in ("highest_load", "headroom")
    return ("at least " if is_bound else "") + number(row[column], spec)


def _text(cell: object) -> str:
    return cell if isinstance(cell, str) else UNDEFINED
