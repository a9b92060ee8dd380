"""`run`, `list`, `init` and `schema`."""

import json
import os
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from dspark_sim.cli.console import inform, progress, say, show_table, warn
from dspark_sim.errors import InputError

_MOST_PANELS_PRINTED = 4
_MOST_SENTENCES_PRINTED = 12


class Format(StrEnum):
    experiment = "experiment"
    profile = "profile"


def run(
    experiment: Annotated[str, typer.Argument(help="A YAML file, or a bundled name.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Results folder [default: results/NAME].")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="a.b=VALUE", help="Override a setting; may be repeated."),
    ] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Processes [default: by the size of the sweep].")
    ] = None,
    no_report: Annotated[
        bool, typer.Option("--no-report", help="Skip the figures and the HTML page.")
    ] = False,
) -> None:
    """Run a sweep and draw its frontier."""
    from dspark_sim.api import save
    from dspark_sim.experiment.folder import check_folder
    from dspark_sim.experiment.inputs import open_experiment
    from dspark_sim.experiment.results import run_sweep
    from dspark_sim.experiment.sweep import expand
    from dspark_sim.jit import on_first_compile
    from dspark_sim.report.tables import short_table

    sweep = expand(open_experiment(experiment, overrides or ()))
    folder = out or Path("results") / sweep.inputs.name
    check_folder(folder)
    compiling = on_first_compile(lambda: inform("Compiling the simulator; later runs skip this."))
    with progress() as update, compiling:
        findings = run_sweep(sweep, workers, lambda done, total: update("Simulating", done, total))
    save(findings, folder, report=not no_report)

    results = findings.results
    for warning in results.warnings:
        warn(warning)
    say()
    for note in sweep.inputs.settings.notes:
        say(f"Note: {note}")
    say(f"Results: {folder / ('summary.csv' if no_report else 'report.html')}\n")
    for panel in findings.panels[:_MOST_PANELS_PRINTED]:
        table = short_table(panel, sweep.load_axis)
        show_table(table.title, table.headings, table.rows)
    if findings.panels[_MOST_PANELS_PRINTED:] or results.answer[_MOST_SENTENCES_PRINTED:]:
        say("summary.csv and gains.csv hold the rest.\n")
    for sentence in results.answer[:_MOST_SENTENCES_PRINTED]:
        say(sentence)


def list_bundled() -> None:
    """List the bundled experiments, traces and profiles."""
    from dspark_sim.experiment.inputs import open_experiment
    from dspark_sim.files.bundled import bundled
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


def init(
    file: Annotated[Path, typer.Argument(help="The file to create.")] = Path("experiment.yaml"),
) -> None:
    """Write a commented experiment to start from."""
    from dspark_sim.files.disk import write_bytes

    if os.path.lexists(file):
        raise InputError(f"{file}: already exists. Give another name.")
    write_bytes(file, Path(__file__).with_name("starter.yaml").read_bytes())
    say(f"Wrote {file}. Run it with: dspark-sim run {file}")


def schema(
    of: Annotated[Format, typer.Argument(help="Which file format.")] = Format.experiment,
) -> None:
    """Print a JSON Schema for editors."""
    from dspark_sim.experiment.settings import Experiment
    from dspark_sim.profiles.profile import Profile

    print(
        json.dumps((Profile if of is Format.profile else Experiment).model_json_schema(), indent=2)
    )
