"""`trace inspect` and `trace calibrate`."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dspark_sim.cli import importing, synthesis
from dspark_sim.cli.console import say, show_provenance, show_table, warn
from dspark_sim.cli.out_paths import refuse_existing
from dspark_sim.errors import InputError
from dspark_sim.files.escapes import printable
from dspark_sim.report.text import number

if TYPE_CHECKING:
    from dspark_sim.traces.trace import Trace

app = typer.Typer(no_args_is_help=True, help="What a drafter proposed, and what survived.")
app.command("import")(importing.import_)
app.command()(synthesis.synth)

TraceArgument = Annotated[str, Argument(help="A Parquet or CSV file, a recipe, or a bundled name.")]


@app.command()
def inspect(
    trace: TraceArgument,
    as_json: Annotated[bool, Option("--json", help="Print JSON; draw only with --out.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The diagram [default: NAME-reliability.png].")
    ] = None,
) -> None:
    """Print acceptance, AUC and ECE, and draw the reliability diagram."""
    content, path = open_trace(trace)
    figure_path = out or (None if as_json else Path(f"{path.stem}-reliability.png"))
    if figure_path and content.confidence is None:
        warn(f"{trace} has no confidences, so there is no reliability diagram.")
        figure_path = None
    if figure_path:
        from dspark_sim.report.input_figures import reliability_figure
        from dspark_sim.report.style import save_figure

        save_figure(reliability_figure(content, printable(path.stem)), figure_path)
    if as_json:
        print(json.dumps(_statistics(content), indent=2, allow_nan=False))
        return
    print_statistics(content, trace)
    if figure_path:
        say(f"Reliability diagram: {figure_path}")


@app.command()
def calibrate(
    trace: TraceArgument,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the calibrated trace: .parquet or .csv.")
    ] = None,
    sts_in: Annotated[
        Path | None, Option(metavar="FILE", help="Apply SGLang's STS JSON instead of fitting.")
    ] = None,
    sts_out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the temperatures as SGLang's STS JSON.")
    ] = None,
) -> None:
    """Fit a temperature for each position (STS)."""
    from dspark_sim.files.writing import write_bytes
    from dspark_sim.traces.files import check_trace_suffix
    from dspark_sim.traces.sts_file import check_raw_is_known, sts_bytes

    if out and out.suffix.lower() == ".json":
        raise InputError(f"{out}: --out is the calibrated trace. For SGLang's JSON, use --sts-out.")
    if out:
        check_trace_suffix(out)
    if sts_out and sts_out.suffix.lower() in (".parquet", ".csv"):
        raise InputError(f"{sts_out}: --sts-out is SGLang's JSON. For the trace, use --out.")
    for path in (written := [path for path in (out, sts_out) if path]):
        refuse_existing(path)
    before, _ = open_trace(trace)
    if before.confidence is None:
        raise InputError(f"{trace}: has no confidences to calibrate. Add `conf_1`… columns.")
    if sts_in or sts_out:
        check_raw_is_known(before, trace)
    calibrated = _calibrated(before, trace, sts_in)
    with ExitStack() as undo:  # one file alone would make the same command refuse to run again
        if out:
            save_trace(calibrated, out)
            undo.callback(out.unlink)
        if sts_out:
            write_bytes(sts_out, sts_bytes(calibrated, trace))
        undo.pop_all()
    if sts_out and before.temperatures:
        say(f"{sts_out} is for raw confidences: it includes the trace's earlier temperatures.")
    if written:
        say(f"Wrote {' and '.join(map(str, written))}.")
    else:
        say("Nothing was written. Add --out FILE or --sts-out FILE to keep the result.")


def _calibrated(before: "Trace", name: str, sts_in: Path | None) -> "Trace":
    """Fits or reads the temperatures, and prints what they do."""
    from dspark_sim.traces import calibration
    from dspark_sim.traces.statistics import acceptance
    from dspark_sim.traces.sts_file import read_sts

    rows = before.visited_rows()
    if sts_in:
        temperatures = read_sts(sts_in, before.gamma)
        after = calibration.rescaled_to(before, temperatures)
        caveat = f"Its temperatures are those of {sts_in.name}."
    else:
        temperatures = calibration.fit_temperatures(before, rows)
        after = calibration.with_temperatures(before, temperatures)
        caveat = "Its temperatures were fitted on its own rows, which flatters its calibration."
    errors: dict[str, Sequence[float | None] | None] = {
        "ECE before": acceptance(before, rows).ece,
        "ECE after": acceptance(after, rows).ece,
    }
    if not sts_in:
        errors["ECE after, held out"] = calibration.held_out_errors(before)
    show_table(
        f"{name}: {len(rows):,} visited anchors",
        ["position", "temperature", *errors],
        (
            [str(k + 1), f"{t:.3f}", *(number(e[k] if e else None, ".2%") for e in errors.values())]
            for k, t in enumerate(temperatures)
        ),
    )
    return after.with_caveats(caveat)


def open_trace(reference: str) -> tuple["Trace", Path]:
    from dspark_sim.files.bundled import locate
    from dspark_sim.traces.files import read_trace

    path = locate("trace", reference)
    trace = read_trace(path)
    for warning in trace.warnings:
        warn(warning)
    return trace, path


def save_trace(trace: "Trace", path: Path) -> None:
    from dspark_sim.traces.files import write_trace

    is_csv = path.suffix.lower() == ".csv"
    for domain in dict.fromkeys(trace.domains) if is_csv else ():
        if domain != domain.strip() or "\r" in domain:
            raise InputError(
                f"{path}: CSV would not keep the spaces of the domain {domain!r}. Write .parquet."
            )
    write_trace(trace, path)
    if is_csv:
        warn(f"{path} holds no provenance or temperatures. Write .parquet to keep them.")


def _statistics(trace: "Trace") -> dict[str, object]:
    from dspark_sim.traces.statistics import acceptance, acceptance_by_domain

    rows = trace.visited_rows()
    return {
        "rows": len(trace.accepted),
        "responses": len(trace.domains),
        "gamma": trace.gamma,
        "dense": trace.dense,
        "censored": 0 if trace.censored is None else int(trace.censored.sum()),
        **asdict(acceptance(trace, rows)),
        "domains": {name: asdict(own) for name, own in acceptance_by_domain(trace, rows).items()},
        "temperatures": trace.temperatures,
        "provenance": trace.provenance.model_dump(mode="json"),
    }


def print_statistics(trace: "Trace", name: str) -> None:
    from dspark_sim.traces.statistics import acceptance, acceptance_by_domain

    rows = trace.visited_rows()
    overall = acceptance(trace, rows)
    layout = "dense rows" if trace.dense else "rounds (replay is approximate)"
    if trace.censored is not None:
        layout += f", {trace.censored.sum():,} of them censored"
    gamma = f"γ = {trace.gamma}" + ("" if trace.gamma_is_stated else " (the most accepted)")
    say(f"{name}: {len(trace.accepted):,} {layout}, {len(trace.domains):,} responses, {gamma}")
    show_provenance(trace.provenance)
    columns: dict[str, tuple[Sequence[float | None], str]] = {
        "survival": (overall.survival, ".3f"),
        "conditional": (overall.conditional, ".3f"),
        "AUC": (overall.auc, ".3f"),
        "ECE": (overall.ece, ".2%"),
        "temperature": (trace.temperatures or [None] * trace.gamma, ".3f"),
    }
    show_table(
        f"Accepted length {overall.accept_len:.2f}, over the {len(rows):,} anchors visited when "
        "every draft is verified",
        ["position", *columns],
        (
            [str(k + 1), *(number(values[k], spec) for values, spec in columns.values())]
            for k in range(trace.gamma)
        ),
    )
    show_table(
        "Accepted length, and survival at each position, by domain",
        ["domain", "anchors", "length", *(str(k + 1) for k in range(trace.gamma))],
        (
            [domain, f"{own.anchors:,}", *map("{:.2f}".format, [own.accept_len, *own.survival])]
            for domain, own in acceptance_by_domain(trace, rows).items()
        ),
    )
