"""Running an experiment from Python. The command line takes the same path."""

import os
from collections.abc import Sequence
from pathlib import Path

from dspark_sim.errors import InputError
from dspark_sim.experiment.folder import check_folder, save_results
from dspark_sim.experiment.inputs import Source, open_experiment
from dspark_sim.experiment.results import Findings, Results, run_sweep
from dspark_sim.experiment.sweep import expand


def run(
    experiment: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    report: bool = True,
) -> Results:
    """Run a sweep. Bad input raises `InputError` before anything is simulated.

    Args:
        experiment: a bundled name, a path, a dict with the YAML file's keys, or an `Experiment`.
        out: the folder to write the results to. Without it nothing is written.
        overrides: assignments as for `--set`, such as `"workload.concurrency=[1, 8]"`.
        workers: how many processes to use. The default depends on the size of the sweep.
        report: whether `out` also gets the figures and the HTML page.
    """
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}, but must be at least 1.")
    sweep = expand(open_experiment(experiment, overrides))
    if out is not None:
        check_folder(Path(out))
    findings = run_sweep(sweep, workers, on_progress=lambda done, total: None)
    if out is not None:
        save(findings, Path(out), report)
    return findings.results


def save(findings: Findings, folder: Path, report: bool) -> None:
    report_files = {}
    if report:
        from dspark_sim.report.page import render_report  # matplotlib is slow to import

        report_files = render_report(findings)
    save_results(findings.results, report_files, folder)
