"""`tune` and `check`."""

import os
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from dspark_sim.cli.console import say, show_table, warn
from dspark_sim.cli.running import (
    ExperimentName,
    Overrides,
    Scheduler,
    Workers,
    show_opening,
    simulating,
)
from dspark_sim.errors import InputError

CHECK_FAILED = 1

app = typer.Typer()


@app.command()
def tune(
    experiment: ExperimentName,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Results folder [default: results/NAME-tune].")
    ] = None,
    policy: Annotated[
        str | None, Option(metavar="NAME", help="Tune for this policy's drafter and trace.")
    ] = None,
    overrides: Overrides = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find settings to paste into vLLM and SGLang."""
    from dspark_sim import workflows
    from dspark_sim.experiment.points.inputs import open_experiment
    from dspark_sim.experiment.points.sweep import expand
    from dspark_sim.report import tuning_text

    sweep = expand(open_experiment(experiment, overrides or ()))
    folder = out or Path("results") / f"{sweep.inputs.name}-tune"
    with simulating(sweep.inputs, workers, scheduler) as options:
        tuning = workflows.tune(sweep, policy, folder, options)

    show_opening(sweep.inputs, tuning.warnings, folder / "settings.txt")
    say(*tuning_text.opening(tuning))
    for advice in tuning.advice:
        say()
        for table in tuning_text.gain_tables(advice, sweep.load_axis):
            show_table(table.title, table.headings, table.rows)
        say(f"{tuning_text.break_even(tuning, advice)}\n")
        print("\n".join(tuning_text.settings_lines(advice)).rstrip())  # never wrapped: to paste


@app.command()
def check(
    experiment: ExperimentName,
    baseline: Annotated[Path, Option(metavar="FILE", help="The values to compare with.")],
    update: Annotated[bool, Option("--update", help="Write the baseline from this run.")] = False,
    overrides: Overrides = None,
    tolerance: Annotated[
        str, Option(metavar="SHARE", help="The loss allowed beyond the noise, as 1% or 0.01.")
    ] = "1%",
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Has a policy got worse? Exit status 1 if one has."""
    from dspark_sim import workflows
    from dspark_sim.experiment.points.inputs import open_experiment
    from dspark_sim.files.writing import check_writable, write_bytes
    from dspark_sim.report.check_files import junit_bytes, markdown_bytes
    from dspark_sim.report.check_tables import check_tables, headline

    inputs = open_experiment(experiment, overrides or ())
    _refuse_shared_files(
        {"the experiment": Path(inputs.document.origin), "--baseline": baseline}
        | {"--junit": junit, "--markdown": markdown}
    )
    for given in filter(None, (junit, markdown)):
        check_writable(given)
    with simulating(inputs, workers, scheduler) as options:
        found = workflows.check(
            inputs, baseline, options, update=update, tolerance=_share(tolerance)
        )
    for warning in (*found.assumptions, *found.cautions):
        warn(warning)
    for table in check_tables(found):
        show_table(table.title, table.headings, table.rows, numeric=False)
    say(headline(found))
    for path, render in ((junit, junit_bytes), (markdown, markdown_bytes)):
        if path is not None:
            write_bytes(path, render(found))
    found.raise_if_any_failed()
    if not found.passed:
        raise typer.Exit(CHECK_FAILED)


def _share(text: str) -> float:
    try:
        return float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        raise InputError(f"--tolerance {text}: is not a share. Write it as 1% or 0.01.") from None


def _refuse_shared_files(paths: dict[str, Path | None]) -> None:
    owners: dict[str, str] = {}
    for name, path in paths.items():
        if path is not None and (owner := owners.setdefault(os.path.realpath(path), name)) != name:
            raise InputError(f"{path}: is given as {owner} and as {name}. Give each its own file.")
