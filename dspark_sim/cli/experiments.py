"""`run`, `list`, `init` and `schema`."""

import json
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dspark_sim.cli.console import say, show_table
from dspark_sim.cli.options import (
    ExperimentName,
    NoReport,
    Overrides,
    Scheduler,
    Workers,
    show_opening,
    simulating,
)
from dspark_sim.errors import InputError
from dspark_sim.files.escapes import shell_word

_MAX_PANELS_PRINTED = 4
_MAX_ANSWERS_PRINTED = 12
_MAX_CLASS_ROWS_PRINTED = 24


class Format(StrEnum):
    experiment = "experiment"
    profile = "profile"


def run(
    experiment: ExperimentName,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Results folder [default: results/NAME].")
    ] = None,
    overrides: Overrides = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    no_report: NoReport = False,
    records: Annotated[
        bool, Option("--records", help="Write every request to requests.parquet.")
    ] = False,
    timeline: Annotated[
        bool, Option("--timeline", help="Plot queue, batch, KV and drafts over time.")
    ] = False,
    explain: Annotated[
        float | None,
        Option(metavar="LOAD", help="Show the steps at this load [default: of the largest gain]."),
    ] = None,
) -> None:
    """Run a sweep and draw its frontier."""
    from dspark_sim import workflows
    from dspark_sim.experiment.inputs import open_experiment
    from dspark_sim.experiment.sweep import expand
    from dspark_sim.report.tables import class_table, difference_table, short_tables

    sweep = expand(open_experiment(experiment, overrides or ()))
    folder = out or Path("results") / sweep.inputs.name
    with simulating(sweep.inputs, workers, scheduler) as options:
        sweep_run = workflows.run(
            sweep,
            folder,
            options,
            report=not no_report,
            records=records,
            timeline=timeline,
            explain=explain,
        )

    results = sweep_run.results
    main_file = folder / ("summary.csv" if no_report else "report.html")
    show_opening(sweep.inputs, results.warnings, main_file)
    for panel in sweep_run.panels[:_MAX_PANELS_PRINTED]:
        for table in short_tables(panel, sweep.load_axis):
            show_table(*table)
    if len(sweep_run.panels) == 1 and (table := difference_table(sweep_run.panels[0])).rows:
        show_table(*table)
    if 0 < len((table := class_table(sweep_run)).rows) <= _MAX_CLASS_ROWS_PRINTED:
        show_table("By class", table.headings, table.rows)
    if sweep_run.panels[_MAX_PANELS_PRINTED:] or results.answer[_MAX_ANSWERS_PRINTED:]:
        say("summary.csv, gains.csv and differences.csv hold the rest.\n")
    say(*results.answer[:_MAX_ANSWERS_PRINTED])
    sweep_run.raise_if_any_failed()


def list_() -> None:
    """List the bundled experiments, traces and profiles."""
    from dspark_sim.experiment.inputs import open_experiment
    from dspark_sim.files.bundled import bundled
    from dspark_sim.profiles.estimate.catalogue import catalogue
    from dspark_sim.profiles.estimate.gpus import data_sheets
    from dspark_sim.profiles.files import read_profile
    from dspark_sim.traces.files import read_trace

    experiments = bundled("experiment").items()
    titles = [[name, open_experiment(path).settings.title or ""] for name, path in experiments]
    show_table("Experiments", ["name", "title"], titles, numeric=False)
    origins = {
        "Traces": {name: read_trace(path).provenance for name, path in bundled("trace").items()},
        "Profiles": {n: read_profile(path).provenance for n, path in bundled("profile").items()},
    }
    for title, by_name in origins.items():
        rows = [[name, o.kind, o.model or "", o.hardware or ""] for name, o in by_name.items()]
        show_table(title, ["name", "kind", "model", "hardware"], rows, numeric=False)
    say(f"GPUs, for `profile estimate`: {', '.join(gpu.name for gpu in data_sheets())}.\n")
    say(f"Models, for `profile estimate`: {', '.join(catalogue())}.")


def init(
    file: Annotated[Path, Argument(help="The file to create.")] = Path("experiment.yaml"),
) -> None:
    """Write a commented experiment to start from."""
    from dspark_sim.files.writing import write_bytes

    if os.path.lexists(file):
        raise InputError(f"{file}: already exists. Give another name.")
    write_bytes(file, Path(__file__).with_name("starter.yaml").read_bytes())
    say(f"Wrote {file}. Run it with: dspark-sim run {shell_word(str(file))}")


def schema(
    of: Annotated[Format, Argument(help="Which file format.")] = Format.experiment,
) -> None:
    """Print a JSON Schema for editors."""
    from dspark_sim.experiment.settings import Experiment
    from dspark_sim.profiles.profile import Profile

    print(
        json.dumps((Profile if of is Format.profile else Experiment).model_json_schema(), indent=2)
    )
