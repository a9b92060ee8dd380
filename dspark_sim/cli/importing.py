"""`trace import`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dspark_sim.cli.console import say, warn
from dspark_sim.cli.model_options import require_torch
from dspark_sim.cli.out_paths import refuse_existing
from dspark_sim.errors import InputError

if TYPE_CHECKING:
    from dspark_sim.traces.trace import Trace


def import_(
    files: Annotated[
        list[Path],
        Argument(help="SGLang's step dumps or STS shards, vLLM's responses, or CSV or JSONL rows."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The trace: .parquet or .csv.")],
    domain: Annotated[str | None, Option(help="Put every response in this domain.")] = None,
    sts: Annotated[
        Path | None, Option(metavar="FILE", help="The STS file that a step dump's server ran with.")
    ] = None,
    untrimmed: Annotated[
        bool, Option("--untrimmed", help="Vouch that the shards came from cap-accept mode.")
    ] = False,
) -> None:
    """Make a trace of what an engine dumped. The format is detected."""
    from dspark_sim.cli.traces import print_statistics, save_trace
    from dspark_sim.traces.files import check_trace_suffix
    from dspark_sim.traces.importers.detection import import_trace
    from dspark_sim.traces.trimming import check_censoring

    check_trace_suffix(out)
    refuse_existing(out)
    if domain is not None and not (domain.strip() and domain.isprintable()):
        raise InputError("--domain: is empty or not printable. Give a name, such as chat.")
    trace = import_trace(files, partial(_read_shards, untrimmed=untrimmed))
    if domain:
        trace = replace(trace, domains=(domain.strip(),) * len(trace.domains))
    if sts:
        trace = _scaled_by_server(trace, sts)
    warnings = [*trace.warnings, *trace.provenance.caveats, *check_censoring(trace, files[0].name)]
    if trace.confidence is None:
        warnings.append("There are no confidences, so it serves only none, mtp and fixed policies.")
    save_trace(trace, out)
    for warning in warnings:
        warn(warning)
    print_statistics(trace, str(out))
    say(f"Wrote {out}.")


def _read_shards(paths: Sequence[Path], untrimmed: bool) -> "Trace":
    from dspark_sim.traces.trimming import looks_trimmed

    require_torch(
        f"{paths[0]}: reading STS shards", ["torch"], " Or import the step dump, which needs none."
    )
    from dspark_sim.measure.shards import read_shards

    trace = read_shards(paths)
    if looks_trimmed(trace) and not untrimmed:
        raise InputError(
            f"{paths[0]}: the least confident drafts are never accepted, as when compact mode "
            "trims them. Shards do not mark such censored rounds, so they would count as "
            "rejections. Collect with SGLANG_RAGGED_VERIFY_MODE=cap-accept, or import the step "
            "dump. If these are from cap-accept, add --untrimmed."
        )
    return trace


def _scaled_by_server(trace: "Trace", sts: Path) -> "Trace":
    from dspark_sim.traces.sts_file import UNKNOWN_STS, read_sts

    if trace.confidence is None or trace.temperatures or "STS shards" in trace.provenance.source:
        raise InputError(
            "--sts: names the temperatures behind confidences that a server has scaled, and these "
            "files hold none. To apply temperatures, use `trace calibrate --sts-in`."
        )
    details = {key: value for key, value in trace.provenance.details.items() if key != UNKNOWN_STS}
    provenance = trace.provenance.model_copy(update={"details": details})
    return replace(trace, temperatures=tuple(read_sts(sts, trace.gamma)), provenance=provenance)
