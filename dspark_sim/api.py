"""The public functions. Like the commands, they open the inputs and call `workflows`."""

import inspect
import os
import traceback
import warnings
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING

from dspark_sim import workflows
from dspark_sim.errors import InputError
from dspark_sim.experiment.inputs import Source, open_experiment
from dspark_sim.experiment.results import Results
from dspark_sim.experiment.sweep import expand

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from dspark_sim.studies.planning.results import Plan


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
    explain: float | None = None,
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
        explain: the load whose steps the report shows. The default is where scheduling gains most.
    """
    sweep = expand(open_experiment(experiment, overrides))
    folder, options = _path(out), workflows.RunOptions(workers, scheduler, _warn)
    sweep_run = workflows.run(
        sweep, folder, options, report=report, records=records, timeline=timeline, explain=explain
    )
    sweep_run.raise_if_any_failed()
    return sweep_run.results


def plan(
    experiment: Source,
    *,
    out: str | os.PathLike[str] | None = None,
    overrides: Sequence[str] = (),
    workers: int | None = None,
    report: bool = True,
    scheduler: str | None = None,
) -> "Plan":
    """Find each policy's smallest fleet, or highest load, that meets the experiment's `slo`.

    The arguments are those of `run`. That no fleet meets the SLO is an answer, not an error.
    """
    from dspark_sim.studies.planning.cases import list_cases
    from dspark_sim.studies.planning.results import raise_if_any_failed

    choices = list_cases(open_experiment(experiment, overrides))
    options = workflows.RunOptions(workers, scheduler, _warn)
    plan_run = workflows.plan(choices, _path(out), options, report=report)
    raise_if_any_failed(plan_run.verdicts)
    return plan_run.plan


def assert_no_regression(
    experiment: Source,
    baseline: str | os.PathLike[str],
    *,
    update: bool = False,
    overrides: Sequence[str] = (),
    tolerance: float = 0.01,
    workers: int | None = None,
    exact: bool = False,
    hold: Sequence[str] = (),
) -> None:
    """`dspark-sim check` as a test: raises `AssertionError`, listing what got worse.

    Bad input, or a policy that raises, is an `InputError`. What weakens the check, such as an
    input that differs from the baseline's, is a warning.

    Args:
        baseline: the file to compare with.
        update: whether to write it from this run. Claims must still hold.
        tolerance: the loss that is allowed beyond the paired noise.
        exact: whether any change in any request's result fails.
        hold: more metrics to compare: `p99_tpot_ms`, `p99_ttft_ms` or both.
    """
    from dspark_sim.report.check import describe_comparison, headline

    __tracebackhide__ = True
    inputs = open_experiment(experiment, overrides)
    options = workflows.RunOptions(workers, None, _warn)
    hold = [hold] if isinstance(hold, str) else hold
    check = workflows.check(
        inputs, Path(baseline), options, update=update, tolerance=tolerance, exact=exact, hold=hold
    )
    for warning in (*check.warnings, *map(str, check.differences)):
        warnings.warn(warning, stacklevel=2)
    check.raise_if_any_failed()
    if not check.passed:
        failures = map(describe_comparison, filter(check.fails, check.comparisons))
        raise AssertionError("\n".join([headline(check), *failures, *map(str, check.differences)]))


def plot(
    results: Results,
    ax: "Axes | None" = None,
    *,
    panel: int = 0,
    policies: Sequence[str] | None = None,
    highlight: str | None = None,
    x: str = "user_tok_s",
    y: str = "output_tok_s_per_gpu",
    logx: bool = False,
    logy: bool = False,
    gains: bool = False,
    intervals: bool = True,
    best_fixed: bool = False,
    legend: bool = True,
) -> "Axes":
    """Draw the policies' curves to suit the axes' size and your rcParams, and return the axes.

    Args:
        results: from `run`.
        ax: where to draw. The default is a new pyplot figure.
        panel: which combination of the swept settings, other than the load and the policies.
        policies: the names of those to draw, in the legend's order. The default is all.
        highlight: the policy that stands out. The default is the headline's.
        x, y: columns of the summary. The default is the frontier.
        logx, logy: whether that scale is logarithmic.
        gains: whether arrows show the highlighted policy's gains over the baseline.
        intervals: whether points get their 95% bars.
        best_fixed: whether a band follows the best fixed length at each load.
        legend: whether to add one.
    """
    from matplotlib.axes import Axes

    from dspark_sim.report.plot import View, chosen_curves, plot_panel

    if not isinstance(results, Results):
        raise InputError(
            f"plot takes what `run` returns, not a {type(results).__name__}. To draw a folder's "
            "results, call `run` with that folder as `out`: it reuses the stored points."
        )
    if not (isinstance(panel, Integral) and 0 <= panel < len(results._panels)):
        raise InputError(f"panel is {panel!r}, but must be from 0 to {len(results._panels) - 1}.")
    if not isinstance(ax, Axes | None):
        raise InputError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}. Pick one.")
    view = View(policies, highlight, x, y, logx, logy, gains, intervals, best_fixed, legend)
    shown = chosen_curves(results._panels[panel], view)
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    plot_panel(ax, results._panels[panel], shown, view)
    return ax


def _path(out: str | os.PathLike[str] | None) -> Path | None:
    return None if out is None else Path(out)


def _warn(text: str) -> None:
    """Points at the line that called this module, however deep the cause lies."""
    files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(inspect.currentframe())]
    outermost = max(depth for depth, file in enumerate(files) if file == files[0])
    warnings.warn(text, stacklevel=outermost + 2)
