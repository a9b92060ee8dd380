"""Running an experiment from Python. The command line takes the same path."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from dspark_sim.errors import InputError
from dspark_sim.experiment.execute import Runner
from dspark_sim.experiment.folder import check_folder, save_results
from dspark_sim.experiment.inputs import Source, open_experiment
from dspark_sim.experiment.results import Findings, Results, run_sweep
from dspark_sim.experiment.store import Store
from dspark_sim.experiment.sweep import expand
from dspark_sim.files.table import csv_bytes
from dspark_sim.report.check_tables import headline, sentence
from dspark_sim.studies.checking.gate import run_check
from dspark_sim.studies.planning.planner import Verdict, list_cases
from dspark_sim.studies.planning.results import Plan, run_plan
from dspark_sim.studies.planning.sentences import why_not

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def run(
    experiment: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    report: bool = True,
    scheduler: str | None = None,
    records: bool = False,
    timeline: bool = False,
) -> Results:
    """Run a sweep. Bad input raises `InputError` before anything is simulated.

    If some points fail, the others are written, and the `InputError` has them as `results`.

    Args:
        experiment: a bundled name, a path, a dict with the YAML file's keys, or an `Experiment`.
        out: the folder to write the results to, and to resume from. Without it nothing is written.
        overrides: assignments as for `--set`, such as `"workload.concurrency=[1, 8]"`.
        workers: how many processes to use. The default depends on the size of the sweep.
        report: whether `out` also gets the figures and the HTML page.
        scheduler: the address of a Dask scheduler to run on.
        records: whether to keep a row for every measured request.
        timeline: whether to sample each point's first repeat over time.
    """
    sweep = expand(open_experiment(experiment, overrides))
    runner = Runner(workers, scheduler, _checked(out))
    findings = run_sweep(sweep, runner, records=records, timeline=timeline)
    if out is not None:
        save(findings, Path(out), report, runner.store)
    findings.raise_if_any_failed()
    return findings.results


def plan(
    experiment: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    report: bool = True,
    scheduler: str | None = None,
) -> Plan:
    """Find each policy's smallest fleet, or highest load, that meets the experiment's `slo`.

    The arguments are those of `run`. That no fleet meets the SLO is an answer, not an error.
    """
    cases = list_cases(open_experiment(experiment, overrides))
    runner = Runner(workers, scheduler, _checked(out))
    found, verdicts = run_plan(cases, runner, lambda done, total: None)
    if out is not None:
        save_plan(found, verdicts, Path(out), report, runner.store)
    raise_if_any_failed(verdicts)
    return found


def assert_no_regression(
    experiment: Source,
    baseline: str | os.PathLike[str],
    *,
    update: bool = False,
    overrides: Sequence[str] = (),
    tolerance: float = 0.01,
    workers: int | None = None,
) -> None:
    """`dspark-sim check` as a test: raises `AssertionError`, listing what got worse.

    Bad input, or a policy that raises, is an `InputError`. What weakens the check, such as an
    input that differs from the baseline's, is a warning.

    Args:
        baseline: the file to compare with.
        update: whether to write it from this run. Claims must still hold.
        tolerance: the loss that is allowed beyond the paired noise.
    """
    __tracebackhide__ = True
    inputs = open_experiment(experiment, overrides)
    check = run_check(inputs, Path(baseline), update, tolerance, Runner(workers))
    for caution in (*check.cautions, *map(str, check.differences)):
        warnings.warn(caution, stacklevel=2)
    check.raise_if_any_failed()
    if not check.passed:
        failures = map(sentence, filter(check.fails, check.findings))
        raise AssertionError("\n".join([headline(check), *failures, *map(str, check.differences)]))


def plot(results: Results, ax: "Axes | None" = None, *, panel: int = 0) -> "Axes":
    """Draw the policies' frontiers, with a legend, and return the axes.

    Args:
        results: from `run`.
        ax: where to draw. The default is a new pyplot figure.
        panel: which combination of the swept settings, other than the load and the policies.
    """
    from dspark_sim.report.sweep_figures import draw_frontiers

    if not 0 <= panel < len(results._panels):
        raise InputError(f"panel is {panel}, but must be from 0 to {len(results._panels) - 1}.")
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots()[1]
    draw_frontiers(ax, results._panels[panel])
    for text in ax.legend().get_texts():
        text.set_parse_math(False)
    return ax


def save(findings: Findings, folder: Path, report: bool, store: Store | None) -> None:
    results = findings.results
    files = _csv_files(
        summary=results.summary,
        gains=results.gains,
        classes=results.classes,
        timeline=results.timeline,
    )
    if results.requests is not None:
        files["requests.parquet"] = results.requests.to_parquet(index=False)
    if report:
        from dspark_sim.report.page import render_report  # matplotlib is slow to import

        files |= render_report(findings)
    save_results(folder, files, results.manifest, store)


def save_plan(
    found: Plan, verdicts: list[Verdict], folder: Path, report: bool, store: Store | None
) -> None:
    files = _csv_files(plan=found.table, trials=found.trials, classes=found.classes)
    if report:
        from dspark_sim.report.page import image_files
        from dspark_sim.report.plan_figure import attainment_figure

        files |= image_files({"attainment": attainment_figure(verdicts)})
    save_results(folder, files, found.manifest, store)


def raise_if_any_failed(verdicts: list[Verdict]) -> None:
    if failures := [why_not(verdict) for verdict in verdicts if verdict.failure]:
        raise InputError("\n".join(failures))


def _checked(out: str | os.PathLike[str] | None) -> Path | None:
    if out is None:
        return None
    check_folder(Path(out))
    return Path(out)


def _csv_files(**tables: pd.DataFrame | None) -> dict[str, bytes]:
    return {f"{name}.csv": csv_bytes(table) for name, table in tables.items() if table is not None}
