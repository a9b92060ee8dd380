"""`trace inspect` and `trace calibrate`."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from dspark_sim.cli import synthesis
from dspark_sim.cli.console import say, show_provenance, show_table, warn
from dspark_sim.errors import InputError
from dspark_sim.report.text import number

if TYPE_CHECKING:
    from dspark_sim.traces.trace import Trace

app = typer.Typer(no_args_is_help=True, help="What a drafter proposed, and what survived.")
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

        save_figure(reliability_figure(content, path.stem), figure_path)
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
) -> None:
    """Fit a temperature for each position (STS)."""
    from dspark_sim.traces.calibration import fit_temperatures, held_out_errors, with_temperatures
    from dspark_sim.traces.statistics import acceptance

    raw, _ = open_trace(trace)
    if raw.confidence is None:
        raise InputError(f"{trace}: has no confidences to calibrate. Add `conf_1`… columns.")
    rows = raw.visited_rows()
    temperatures = fit_temperatures(raw, rows)
    calibrated = with_temperatures(raw, temperatures)
    if out:
        refuse_existing(out)
        caveat = "Its temperatures were fitted on its own rows, which flatters its calibration."
        caveats = list(dict.fromkeys([*raw.provenance.caveats, caveat]))
        provenance = raw.provenance.model_copy(update={"caveats": caveats})
        save_trace(replace(calibrated, provenance=provenance), out)
    errors = (acceptance(raw, rows).ece, acceptance(calibrated, rows).ece, held_out_errors(raw))
    show_table(
        f"{trace}: {len(rows):,} visited anchors",
        ["position", "temperature", "ECE before", "ECE after", "ECE after, held out"],
        (
            [str(k + 1), f"{t:.3f}", *(number(ece[k] if ece else None, ".2%") for ece in errors)]
            for k, t in enumerate(temperatures)
        ),
    )
    say(f"Wrote {out}." if out else "Nothing was written. Add --out FILE to keep the result.")


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise InputError(f"{path}: already exists. Choose another --out, or delete it.")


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

    write_trace(trace, path)
    if path.suffix.lower() == ".csv":
        warn(f"{path} holds no provenance or temperatures. Write .parquet to keep them.")


def _statistics(trace: "Trace") -> dict[str, object]:
    from dspark_sim.traces.statistics import acceptance, acceptance_by_domain

    rows = trace.visited_rows()
    return {
        "rows": len(trace.accepted),
        "responses": len(trace.domains),
        "gamma": trace.gamma,
        "dense": trace.dense,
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
