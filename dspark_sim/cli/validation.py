"""`validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from dspark_sim.cli.console import progress, say, show_table, warn

if TYPE_CHECKING:
    from dspark_sim.studies.validation.case import Case


def validate(
    case: Annotated[
        list[str] | None,
        Option(help="qwen3-32b, qwen3.5-35b, v4-flash or paper; may be repeated [default: all]."),
    ] = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="For a figure and a CSV file of each case.")
    ] = Path("results/validation"),
    workers: Annotated[int | None, Option(min=1, help="Processes [default: one a core].")] = None,
) -> None:
    """Print and draw simulated beside published results, and say what was fitted."""
    from dspark_sim.files.locking import locked
    from dspark_sim.files.table import csv_bytes
    from dspark_sim.files.writing import write_files
    from dspark_sim.report.style import export
    from dspark_sim.report.validation import case_figure, points_frame
    from dspark_sim.studies.validation.cases import CASES, run_cases

    names, cases = list(dict.fromkeys(case or CASES)), []
    with locked(out, warn):
        pending = run_cases(names, workers)
        with progress() as update:
            update("Cases", 0, len(names))
            for finished in pending:
                cases.append(finished)
                update("Cases", len(cases), len(names))
        files = {}
        for own in cases:
            _print_case(own)
            files[f"{own.name}.csv"] = csv_bytes(points_frame(own))
            files[f"{own.name}.png"] = export(case_figure(own), "png")
        write_files(out, files)
    say(f"Wrote every point, and the figures, to {out}.")


def _print_case(case: "Case") -> None:
    from dspark_sim.report.validation import METRIC_LABELS, findings_rows, points_frame

    say(f"{case.name}: {case.title}", f"Fitted: {case.fitted}", f"Assumed: {case.assumed}\n")
    frame = points_frame(case)
    metrics = list(frame["metric"].unique())
    rows = []
    for (series, load), own in frame[~frame["was_fitted"]].groupby(
        ["series", "concurrency"], sort=False
    ):
        cells = {
            row[
                "metric"
            ]: f"{_short(row['predicted'])} / {_short(row['measured'])} ({row['error']:+.0%})"
            for row in own.to_dict("records")
        }
        rows.append([str(series), f"{load:g}", *(cells.get(metric, "") for metric in metrics)])
    order = list(frame["series"].unique())
    rows.sort(key=lambda row: (order.index(row[0]), float(row[1])))
    show_table(
        "Predicted / published", ["", "concurrency", *map(METRIC_LABELS.__getitem__, metrics)], rows
    )
    show_table("Errors", ["", "error", "aim", ""], findings_rows(case))
    for note in case.notes:
        say(note)
    say()


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")
