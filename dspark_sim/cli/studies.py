"""`arrivals`, `tune`, `check`, `audit` and `validate`."""

import json
import math
import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dspark_sim.cli.console import progress, say, show_table, warn
from dspark_sim.cli.options import (
    ExperimentName,
    Overrides,
    Scheduler,
    Workers,
    show_opening,
    simulating,
)
from dspark_sim.errors import InputError

if TYPE_CHECKING:
    from dspark_sim.studies.validation.case import Case


_FAILED = 1  # the exit status of a failed check or audit
_EVIDENCE = (
    "Passing is evidence, not proof: a policy may leak in a state that these trials do not reach."
)

_MOST_PRINTED_RUNS = 500


def validate(
    case: Annotated[
        list[str] | None,
        Option(help="corpus, qwen3-32b, qwen3.5-35b, v4-flash or paper; repeatable [default: all]"),
    ] = None,
    out: Annotated[
        Path, Option(metavar="DIR", help="For a figure and a CSV file of each case.")
    ] = Path("results/validation"),
    workers: Annotated[int | None, Option(min=1, help="Processes [default: one a core].")] = None,
) -> None:
    """Print and draw simulated beside published results, and say what was fitted."""
    from dspark_sim.files.table import csv_bytes
    from dspark_sim.files.writing import locked, write_files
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


def audit(
    subject: Annotated[
        str,
        Argument(
            metavar="EXPERIMENT | POLICY",
            help="An experiment, whose policies are all audited; FILE.py[:NAME] or MODULE:NAME; "
            "or a policy type, such as dspark.",
        ),
    ],
    overrides: Overrides = None,
) -> None:
    """Is a policy lossless? Exit status 1 if one is not."""
    from dspark_sim.experiment.sweep import expand
    from dspark_sim.studies.audit import verdict as audits

    sweep = expand(audits.open_subject(subject, overrides or ()))
    variants, verdicts = list(dict.fromkeys(point.variant for point in sweep.points)), {}
    with progress() as update:
        for done, variant in enumerate(variants):
            update("Policies", done, len(variants))
            verdicts[variant.label] = audits.audit(sweep, variant)
    show_table(
        "Whether a draft is verified must not depend on that draft, or on later ones",
        ["policy", "leaks", "P(A), due 0.70", "largest distance", "verdict"],
        (
            [
                label,
                f"{verdict.leaks:,} of {verdict.trials:,}",
                f"{verdict.appendix_a_chance:.2f}",
                f"{verdict.largest_distance:.3f}",
                "passed" if verdict.passed else "NOT LOSSLESS",
            ]
            for label, verdict in verdicts.items()
        ),
    )
    say(
        "P(A) is from Appendix A of the DSpark paper. Distance is the total variation from the "
        "target's own output, on toy models."
    )
    for label, verdict in verdicts.items():
        if (real := verdict.real_steps).sampled:
            covered = ", ".join(
                f"{name} {low:,} to {high:,}"
                for name, (low, high) in real.ranges.items()
                if high < math.inf
            )
            say(f"{label}: perturbed {real.sampled:,} of {real.steps:,} real steps: {covered}.")
        if verdict.example:
            say(f"{label}: {verdict.example}")
    say(_EVIDENCE)
    if not all(verdict.passed for verdict in verdicts.values()):
        raise typer.Exit(_FAILED)


def arrivals(
    file: Annotated[Path, Argument(help="A file of requests, or a file or folder of sessions.")],
    overrides: Annotated[
        list[str] | None,
        Option(
            "--set", metavar="a.b=VALUE", help="A key of `workload.arrivals`, such as time_unit=ms."
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what is read from a file of requests or sessions."""
    from dspark_sim.files.document import Document
    from dspark_sim.workloads.session_reader import read_any

    options = Document({}, "--set")
    for assignment in overrides or ():
        options.override(assignment)
    content, *as_sessions = read_any(file, options)
    for warning in options.warnings():
        warn(warning)
    of_arrivals = list(content.warnings(jittered=False))
    for warning in of_arrivals:
        warn(f"The file {warning}")
    for own in as_sessions:
        for warning in (text for text in own.warnings(False) if text not in of_arrivals):
            warn(f"As sessions, the file {warning}")
    if as_json:
        say(
            json.dumps(
                content.facts | ({"as_sessions": as_sessions[0].facts} if as_sessions else {})
            )
        )
    else:
        say(content.describe(), *(f"As sessions: {own.describe()}" for own in as_sessions))


def tune(
    experiment: ExperimentName,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Results folder [default: results/NAME-tune].")
    ] = None,
    policy: Annotated[
        str | None, Option(metavar="NAME", help="Tune for this policy's drafter and trace.")
    ] = None,
    model: Annotated[
        str | None, Option(metavar="NAME", help="The model to serve [default: the profile's].")
    ] = None,
    drafter: Annotated[
        str | None, Option(metavar="NAME", help="The drafter's Hugging Face name or folder.")
    ] = None,
    gated_delta: Annotated[
        bool, Option("--gated-delta", help="The model has gated delta layers, as Qwen3.5 has.")
    ] = False,
    overrides: Overrides = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the best settings, as commands that start vLLM and SGLang."""
    from dspark_sim import workflows
    from dspark_sim.experiment.inputs import open_experiment
    from dspark_sim.experiment.sweep import expand
    from dspark_sim.report.tuning import break_even, gain_tables, opening, settings_lines
    from dspark_sim.studies.tuning.served import ServingOptions

    sweep = expand(open_experiment(experiment, overrides or ()))
    folder = out or Path("results") / f"{sweep.inputs.name}-tune"
    with simulating(sweep.inputs, workers, scheduler) as options:
        serving = ServingOptions(model, drafter, gated_delta)
        tuning = workflows.tune(sweep, policy, serving, folder, options)

    show_opening(sweep.inputs, tuning.warnings, folder / "settings.txt")
    say(*opening(tuning))
    for advice in tuning.advice:
        say()
        for table in gain_tables(advice, sweep.load_axis):
            show_table(*table)
        say(f"{break_even(tuning, advice)}\n")
        print("\n".join(settings_lines(advice)).rstrip())  # never wrapped: to paste


def check(
    experiment: ExperimentName,
    baseline: Annotated[Path, Option(metavar="FILE", help="The values to compare with.")],
    update: Annotated[bool, Option("--update", help="Write the baseline from this run.")] = False,
    overrides: Overrides = None,
    tolerance: Annotated[
        str, Option(metavar="SHARE", help="The loss allowed beyond the noise, as 1% or 0.01.")
    ] = "1%",
    exact: Annotated[
        bool, Option("--exact", help="Fail on any change in any request's result.")
    ] = False,
    hold: Annotated[
        list[str] | None,
        Option(metavar="METRIC", help="Also compare p99_tpot_ms or p99_ttft_ms. Repeatable."),
    ] = None,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Has a policy got worse? Exit status 1 if one has."""
    from dspark_sim import workflows
    from dspark_sim.experiment.inputs import open_experiment
    from dspark_sim.files.writing import check_writable, write_bytes
    from dspark_sim.report.check import check_tables, headline, junit_bytes, markdown_bytes

    inputs = open_experiment(experiment, overrides or ())
    _refuse_shared_files(
        {"the experiment": Path(inputs.document.origin), "--baseline": baseline}
        | {"--junit": junit, "--markdown": markdown}
    )
    for given in filter(None, (junit, markdown)):
        check_writable(given)
    with simulating(inputs, workers, scheduler) as options:
        found = workflows.check(
            inputs,
            baseline,
            options,
            update=update,
            tolerance=_share(tolerance),
            exact=exact,
            hold=hold or (),
        )
    for warning in (*found.assumptions, *found.warnings):
        warn(warning)
    for table in check_tables(found):
        show_table(*table, numeric=False)
    say(headline(found))
    for path, render in ((junit, junit_bytes), (markdown, markdown_bytes)):
        if path is not None:
            write_bytes(path, render(found))
    found.raise_if_any_failed()
    if not found.passed:
        raise typer.Exit(_FAILED)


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


def _print_case(case: "Case") -> None:
    from dspark_sim.report.validation import METRIC_LABELS, error_rows, points_frame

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
    if len(rows) <= _MOST_PRINTED_RUNS:  # the CSV file has them all
        headings = ["", "concurrency", *map(METRIC_LABELS.__getitem__, metrics)]
        show_table("Predicted / published", headings, rows)
    show_table("Errors", ["", "error", "aim", ""], error_rows(case))
    for note in case.notes:
        say(note)
    say()


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")
