"""`plan` and `arrivals`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from dspark_sim.cli.console import say, show_table, warn
from dspark_sim.cli.running import (
    ExperimentName,
    NoReport,
    Overrides,
    Scheduler,
    Workers,
    show_opening,
    simulating,
)

NOT_FEASIBLE = 1

app = typer.Typer()


@app.command()
def plan(
    experiment: ExperimentName,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Results folder [default: results/NAME-plan]."),
    ] = None,
    overrides: Overrides = None,
    replicas: Annotated[
        int | None,
        typer.Option(min=1, help="Take this fleet as given, and find its highest load."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    no_report: NoReport = False,
) -> None:
    """Find the fewest GPUs that meet the SLO."""
    from dspark_sim import workflows
    from dspark_sim.experiment.points.inputs import open_experiment
    from dspark_sim.report.plan_tables import plan_tables
    from dspark_sim.studies.planning.planner import list_cases
    from dspark_sim.studies.planning.results import raise_if_any_failed

    fleet = [] if replicas is None else ["plan.find=load", f"cluster.replicas={replicas}"]
    inputs = open_experiment(experiment, [*(overrides or ()), *fleet])
    cases = list_cases(inputs)
    folder = out or Path("results") / f"{inputs.name}-plan"
    with simulating(inputs, workers, scheduler) as options:
        found, verdicts = workflows.plan(cases, folder, options, report=not no_report)

    show_opening(inputs, found.warnings, folder / "plan.csv")
    for table in plan_tables(found.table, verdicts):
        show_table(table.title, table.headings, table.rows)
    for sentence in found.answer:
        say(sentence)
    raise_if_any_failed(verdicts)
    if not found.feasible:
        raise typer.Exit(NOT_FEASIBLE)


@app.command()
def arrivals(
    file: Annotated[Path, typer.Argument(help="A file of requests.")],
    overrides: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="a.b=VALUE", help="A key of `workload.arrivals`, such as time_unit=ms."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what is read from a file of requests."""
    from dspark_sim.arrivals.options import ReadOptions
    from dspark_sim.arrivals.reading import read_log
    from dspark_sim.files.document import Document

    options = Document({}, "--set")
    for assignment in overrides or ():
        options.override(assignment)
    content = read_log(file, options.validate(ReadOptions), times="optional")
    for doubt in content.doubts(jittered=False):
        warn(f"The file {doubt}")
    say(json.dumps(content.facts) if as_json else content.describe())
