"""From opened inputs to written results. The Python API and the command line both come here.

Each study is imported when it is used, so that a sweep waits for none of them, nor for matplotlib.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from dspark_sim.errors import InputError, is_out_of_memory
from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.explanation import check_load
from dspark_sim.experiment.folder import ResultsFolder, open_results_folder
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.results import SweepRun, run_sweep
from dspark_sim.experiment.sweep import Sweep
from dspark_sim.files.disk import read_bytes
from dspark_sim.files.table import csv_bytes

if TYPE_CHECKING:
    from dspark_sim.studies.check import Check
    from dspark_sim.studies.planning.cases import Choices
    from dspark_sim.studies.planning.results import PlanRun
    from dspark_sim.studies.tuning.served import ServingOptions
    from dspark_sim.studies.tuning.tuner import Tuning


@dataclass(frozen=True)
class RunOptions:
    """Where to simulate, and whom to tell what happens. None of it changes a result."""

    workers: int | None
    scheduler: str | None
    warn: Callable[[str], None]
    inform: Callable[[str], None] = lambda text: None
    on_progress: Callable[[str, int, int], None] = lambda task, done, total: None


def run(
    sweep: Sweep,
    out: Path | None,
    options: RunOptions,
    *,
    report: bool,
    records: bool,
    timeline: bool,
    explain: float | None = None,
) -> SweepRun:
    is_drawn = report and out is not None
    if explain is not None:
        check_load(sweep, explain)
        if not is_drawn:
            raise InputError(
                "explain: chooses a load for the report, and none is written. Remove it."
            )
    with _simulating(out, options) as (runner, folder):
        on_progress = partial(options.on_progress, "Simulating")
        sweep_run = run_sweep(sweep, runner, on_progress, records, timeline, is_drawn, explain)
        if folder is not None:
            folder.save(_sweep_files(sweep_run, report), sweep_run.results.manifest)
    return sweep_run


def plan(
    choices: "Choices",
    out: Path | None,
    options: RunOptions,
    *,
    report: bool,
    experiment: bytes | None = None,
) -> "PlanRun":
    """`experiment` is the text of one that has no file yet."""
    from dspark_sim.studies.planning.results import run_plan

    with _simulating(out, options) as (runner, folder):
        plan_run = run_plan(choices, runner, options.on_progress, out or Path())
        if folder is not None:
            files = _plan_files(plan_run, report) | _inputs_within(plan_run.inputs, folder.path)
            files |= {"experiment.yaml": experiment} if experiment else {}
            folder.save(files, plan_run.plan.manifest)
    return plan_run


def tune(
    sweep: Sweep, policy: str | None, serving: "ServingOptions", out: Path, options: RunOptions
) -> "Tuning":
    from dspark_sim.report.tuning import settings_bytes
    from dspark_sim.studies.tuning.candidates import choose_drafter
    from dspark_sim.studies.tuning.tuner import run_tuning

    drafter = choose_drafter(sweep, policy)
    with _simulating(out, options) as (runner, folder):
        tuning = run_tuning(sweep, drafter, serving, runner, out, options.on_progress)
        if folder is not None:
            folder.save(tuning.files | {"settings.txt": settings_bytes(tuning)}, tuning.manifest)
    return tuning


def check(
    inputs: Inputs,
    baseline: Path,
    options: RunOptions,
    *,
    update: bool,
    tolerance: float,
    exact: bool,
    hold: Sequence[str],
) -> "Check":
    from dspark_sim.studies.check import Criteria, run_check

    criteria = Criteria(tolerance, exact, hold)
    with _simulating(None, options) as (runner, _):
        on_progress = partial(options.on_progress, "Checking")
        return run_check(inputs, baseline, update, criteria, runner, on_progress)


@contextmanager
def _simulating(
    out: Path | None, options: RunOptions
) -> Iterator[tuple[Runner, ResultsFolder | None]]:
    if out is not None and "\0" in str(out):
        raise InputError(f"{str(out)!r}: a path cannot hold a NUL. Choose another.")
    with nullcontext() if out is None else open_results_folder(out, options.warn) as folder:
        store = folder.store if folder else None
        runner = Runner(options.workers, options.scheduler, store, options.inform, options.warn)
        try:
            yield runner, folder
        except (KeyboardInterrupt, Exception) as error:
            was_stopped = isinstance(error, KeyboardInterrupt) or is_out_of_memory(error)
            if was_stopped and store is not None:
                options.inform("What has finished is stored: the same command goes on from there.")
            raise
    if runner.reused:
        options.inform(f"Reused {runner.reused:,} stored runs, and simulated {runner.simulated:,}.")


def _sweep_files(sweep_run: SweepRun, report: bool) -> dict[str, bytes]:
    results = sweep_run.results
    files = _csv_files(
        summary=results.summary,
        gains=results.gains,
        differences=results.differences,
        repeats=results.repeats,
        classes=results.classes,
        timeline=results.timeline,
    )
    if results.requests is not None:
        files["requests.parquet"] = results.requests.to_parquet(index=False)
    if report:
        from dspark_sim.report.page import render_report

        files |= render_report(sweep_run)
    return files


def _plan_files(plan_run: "PlanRun", report: bool) -> dict[str, bytes]:
    found = plan_run.plan
    files = plan_run.files | _csv_files(
        plan=found.table,
        trials=found.trials,
        classes=found.classes,
        discarded=found.discarded,
        hours=found.hours,
    )
    if found.commands:
        files["commands.txt"] = f"{found.commands}\n".encode(errors="backslashreplace")
    if report:
        from dspark_sim.report.plan_page import render_plan

        files |= render_plan(plan_run)
    return files


def _inputs_within(inputs: Inputs, folder: Path) -> dict[str, bytes]:
    """A plan may be run again from the files that it wrote, which saving must then keep."""
    paths = [Path(inputs.document.origin), *(p for _, p in inputs.files if isinstance(p, Path))]
    own = (path for path in paths if path.is_file() and path.parent.samefile(folder))
    return {path.name: read_bytes(path) for path in own}


def _csv_files(**tables: pd.DataFrame | None) -> dict[str, bytes]:
    return {f"{name}.csv": csv_bytes(table) for name, table in tables.items() if table is not None}
