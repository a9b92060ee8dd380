"""The `trace` commands."""

import json
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from dspark_sim.cli.console import progress, say, show_provenance, show_table, warn
from dspark_sim.cli.options import (
    PROMPTS,
    THINKING,
    BatchSize,
    Device,
    GammaOrDrafters,
    MaxNewTokens,
    MaxPromptTokens,
    Precision,
    Seed,
    Target,
    prompt_files,
    refuse_existing,
    require_torch,
    resumable,
)
from dspark_sim.errors import InputError
from dspark_sim.files.escapes import printable
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.report.text import number

if TYPE_CHECKING:
    from dspark_sim.traces.synthesis import Recipe
    from dspark_sim.traces.trace import Trace


TraceOut = Annotated[Path, Option(metavar="FILE", help="The trace: .parquet or .csv.")]
TraceArgument = Annotated[str, Argument(help="A Parquet or CSV file, a recipe, or a bundled name.")]

_USUAL_GAMMA = 7
_NOTABLE_ECE = 0.01


def import_(
    files: Annotated[
        list[Path],
        Argument(help="SGLang's step dumps or STS shards, vLLM's responses, or CSV or JSONL rows."),
    ],
    out: TraceOut,
    domain: Annotated[str | None, Option(help="Put every response in this domain.")] = None,
    sts: Annotated[
        Path | None, Option(metavar="FILE", help="The STS file that a step dump's server ran with.")
    ] = None,
    untrimmed: Annotated[
        bool, Option("--untrimmed", help="Vouch that the shards came from cap-accept mode.")
    ] = False,
) -> None:
    """Make a trace of what an engine dumped. The format is detected."""
    from dspark_sim.traces.importing import import_trace
    from dspark_sim.traces.trimming import check_censoring

    _check_out(out)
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
    _save_trace(trace, out)
    for warning in warnings:
        warn(warning)
    _print_statistics(trace, str(out))
    say(f"Wrote {out}.")


def synth(
    out: TraceOut,
    file: Annotated[
        Path | None,
        Argument(help="An engine's log or /metrics text, a benchmark's result, or a recipe."),
    ] = None,
    survival: Annotated[
        str | None, Option(metavar="A,B,…", help="Chance that the first 1, 2, … drafts survive.")
    ] = None,
    conditional: Annotated[
        str | None, Option(metavar="A,B,…", help="Chance of each draft, given those before it.")
    ] = None,
    accept_len: Annotated[
        float | None, Option(help="Tokens emitted per round, the bonus included.")
    ] = None,
    gamma: Annotated[
        int | None,
        Option(min=1, max=MAX_GAMMA, help="Drafts behind an accepted length [default: 7]."),
    ] = None,
    auc: Annotated[
        float | None,
        Option(help="Discrimination at position 1: 0.5 to 0.99 [default: DSpark's spread]."),
    ] = None,
    overconfidence: Annotated[
        float | None, Option(help="Multiplies the confidences' log-odds [default: 1].")
    ] = None,
    bias: Annotated[float | None, Option(help="Is added to their log-odds [default: 0].")] = None,
    responses: Annotated[int | None, Option(help="Of about 256 tokens [default: 256].")] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
) -> None:
    """Generate a dense trace from summary figures."""
    from dspark_sim.files.document import Document
    from dspark_sim.traces.synthesis import Recipe, generate

    _check_out(out)
    if sum(source is not None for source in (file, survival, conditional, accept_len)) != 1:
        raise InputError(
            "give exactly one of --survival, --conditional, --accept-len and a file of metrics, "
            "such as --survival 0.8,0.6,0.45."
        )
    if file:
        recipe = _recipe_from_file(file, gamma)
    else:
        recipe = _recipe_from_flags(survival, conditional, accept_len, gamma)
    document = Document(recipe.model_dump(), "trace synth")
    options = {"auc": auc, "overconfidence": overconfidence, "bias": bias}
    for key, value in (options | {"responses": responses, "seed": seed}).items():
        if value is not None:
            document.data[key], document.overrides[(key,)] = value, f"--{key}"
    recipe = document.validate(Recipe)
    trace = generate(recipe, str(file or "--auc"))
    if gamma not in (None, trace.gamma):
        stated = f"{file} states" if file else "the figures cover"
        raise InputError(f"--gamma: is {gamma}, but {stated} {trace.gamma} drafts. Leave it out.")
    _save_trace(trace, out)
    _print_statistics(trace, str(out))
    say(f"Wrote {out}.")


def inspect(
    trace: TraceArgument,
    as_json: Annotated[bool, Option("--json", help="Print JSON; draw only with --out.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The diagram [default: NAME-reliability.png].")
    ] = None,
) -> None:
    """Print acceptance, AUC and ECE, and draw the reliability diagram."""
    content, path = _open_trace(trace)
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
    _print_statistics(content, trace)
    if figure_path:
        say(f"Reliability diagram: {figure_path}")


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
    offsets: Annotated[
        bool, Option("--offsets", help="Also fit an offset for each position, to remove a bias.")
    ] = False,
) -> None:
    """Fit a temperature for each position (STS)."""
    from dspark_sim.files.writing import write_bytes
    from dspark_sim.traces.calibration import check_raw_is_known, sts_bytes
    from dspark_sim.traces.files import check_trace_suffix

    if offsets and sts_in:
        raise InputError("--offsets: are fitted, and --sts-in fits nothing. Remove one of them.")
    if out and out.suffix.lower() == ".json":
        raise InputError(f"{out}: --out is the calibrated trace. For SGLang's JSON, use --sts-out.")
    if out:
        check_trace_suffix(out)
    if sts_out and sts_out.suffix.lower() in (".parquet", ".csv"):
        raise InputError(f"{sts_out}: --sts-out is SGLang's JSON. For the trace, use --out.")
    for path in (written := [path for path in (out, sts_out) if path]):
        refuse_existing(path)
    before, _ = _open_trace(trace)
    if before.confidence is None:
        raise InputError(f"{trace}: has no confidences to calibrate. Add `conf_1`… columns.")
    if sts_in or sts_out:
        check_raw_is_known(before, trace)
    calibrated = _calibrated(before, trace, sts_in, offsets)
    with ExitStack() as undo:  # one file alone would make the same command refuse to run again
        if out:
            _save_trace(calibrated, out)
            undo.callback(out.unlink)
        if sts_out:
            write_bytes(sts_out, sts_bytes(calibrated, trace))
        undo.pop_all()
    if sts_out and calibrated.offsets:
        warn(
            f"SGLang's STS file cannot carry offsets, so {sts_out} holds the temperatures that are "
            "best without them. The bias remains in SGLang."
        )
    elif sts_out and before.temperatures:
        say(f"{sts_out} is for raw confidences: it includes the trace's earlier temperatures.")
    if written:
        say(f"Wrote {' and '.join(map(str, written))}.")
    else:
        say("Nothing was written. Add --out FILE or --sts-out FILE to keep the result.")


_VLLM_LOOKUP_TOKENS = 5


def record(
    target: Target,
    drafter: Annotated[
        str,
        Option(help="A drafter's checkpoint, a small model of the target's family, or ngram."),
    ],
    prompts: Annotated[list[str] | None, PROMPTS] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help=".parquet or .csv [default: DRAFTER.parquet].")
    ] = None,
    temperature: Annotated[float, Option(min=0, max=100, help="0 is greedy.")] = 1.0,
    gamma: GammaOrDrafters = None,
    prompt_lookup_min: Annotated[
        int | None, Option(min=1, max=64, help="The shortest match, for ngram [default: 5].")
    ] = None,
    prompt_lookup_max: Annotated[
        int | None, Option(min=1, max=64, help="The longest match, for ngram [default: 5].")
    ] = None,
    rows: Annotated[int, Option(min=1, help="Stop after the batch that reaches this.")] = 60_000,
    max_new_tokens: MaxNewTokens = 512,
    max_prompt_tokens: MaxPromptTokens = 1024,
    batch_size: BatchSize = 16,
    thinking: Annotated[bool | None, THINKING] = None,
    seed: Seed = 0,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Record a calibrated, dense trace. After an interruption, the same command resumes."""

    out = out or Path(f"{Path(drafter).resolve().name}.parquet")
    _check_out(out)
    if not (temperature == 0 or temperature >= 1e-4):
        raise InputError(f"--temperature: is {temperature}. Give 0 for greedy, or at least 0.0001.")
    is_lookup = drafter == "ngram"
    if not is_lookup and (prompt_lookup_min or prompt_lookup_max):
        raise InputError("--prompt-lookup-min and -max are for --drafter ngram. Remove them.")
    shortest = prompt_lookup_min or min(
        _VLLM_LOOKUP_TOKENS, prompt_lookup_max or _VLLM_LOOKUP_TOKENS
    )
    longest = prompt_lookup_max or max(_VLLM_LOOKUP_TOKENS, shortest)
    if shortest > longest:
        raise InputError(
            f"--prompt-lookup-min: is above --prompt-lookup-max ({longest}). Lower it."
        )
    require_torch("recording")
    from dspark_sim.measure.drafters.checkpoint import block_size, read_config
    from dspark_sim.measure.ngram import Lookup
    from dspark_sim.measure.record import BATCH_FILES, Recording, record_lookup, record_trace
    from dspark_sim.measure.storage import remove_work_folder

    gamma = block_size(None if is_lookup else read_config(drafter, "--drafter"), drafter, gamma)
    if max_new_tokens <= gamma:
        raise InputError(f"--max-new-tokens: must be above --gamma ({gamma}). Raise it.")
    recording = Recording(
        target=target,
        drafter=drafter,
        temperature=temperature,
        gamma=gamma,
        rows=rows,
        max_new_tokens=max_new_tokens,
        max_prompt_tokens=max_prompt_tokens,
        batch_size=batch_size,
        seed=seed,
        device=device,
        precision=None if precision == "auto" else precision,
        thinking=thinking,
    )
    work_folder = out.with_name(f"{out.name}.work")
    with resumable(work_folder), progress() as update:

        def on_rows(stage: str, done: int, wanted: int) -> None:
            update(f"Rows for the {stage}", done, wanted)

        files = prompt_files(prompts or ())
        if is_lookup:
            lookup = Lookup(shortest, longest)
            trace = record_lookup(recording, lookup, files, work_folder, on_rows, warn)
        else:
            trace = record_trace(recording, files, work_folder, on_rows, warn)
    _save_trace(trace, out)
    remove_work_folder(work_folder, BATCH_FILES)
    _print_statistics(trace, str(out))
    say(f"Wrote {out}.")


def _check_out(path: Path) -> None:
    from dspark_sim.traces.files import check_trace_suffix

    check_trace_suffix(path)
    refuse_existing(path)


def _open_trace(reference: str) -> tuple["Trace", Path]:
    from dspark_sim.files.bundled import locate
    from dspark_sim.traces.files import read_trace

    path = locate("trace", reference)
    trace = read_trace(path)
    for warning in trace.warnings:
        warn(warning)
    return trace, path


def _save_trace(trace: "Trace", path: Path) -> None:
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


def _print_statistics(trace: "Trace", name: str) -> None:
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
    if trace.offsets:
        columns["offset"] = (trace.offsets, "+.3f")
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


def _calibrated(before: "Trace", name: str, sts_in: Path | None, with_offsets: bool) -> "Trace":
    """Fits or reads the temperatures, and prints what they do."""
    from dspark_sim.traces import calibration
    from dspark_sim.traces.statistics import acceptance

    rows, offsets = before.visited_rows(), None
    if sts_in:
        temperatures = calibration.read_sts(sts_in, before.gamma)
        after = calibration.rescaled_to(before, temperatures)
        caveat = f"Its temperatures are those of {sts_in.name}."
    else:
        if with_offsets:
            temperatures, offsets = calibration.fit_with_offsets(before, rows)
        else:
            temperatures = calibration.fit_temperatures(before, rows)
        after = calibration.with_temperatures(before, temperatures, offsets)
        fitted = "temperatures and offsets" if offsets else "temperatures"
        caveat = f"Its {fitted} were fitted on its own rows, which flatters its calibration."
    columns: dict[str, tuple[Sequence[float | None] | None, str]] = {
        "temperature": (temperatures, ".3f"),
        **({"offset": (offsets, "+.3f")} if offsets else {}),
        "ECE before": (acceptance(before, rows).ece, ".2%"),
        "ECE after": (acceptance(after, rows).ece, ".2%"),
    }
    alone = offset = None
    if not sts_in:
        alone, offset = (calibration.held_out_errors(before, each) for each in (False, True))
        columns["ECE after, held out"] = (offset if offsets else alone, ".2%")
    show_table(
        f"{name}: {len(rows):,} visited anchors",
        ["position", *columns],
        (
            [str(k + 1), *(number(v[k] if v else None, spec) for v, spec in columns.values())]
            for k in range(before.gamma)
        ),
    )
    if alone and offset:
        _judge_offsets(fmean(alone), fmean(offset), with_offsets)
    return after.with_caveats(caveat)


def _judge_offsets(ece_without: float, ece_with: float, are_fitted: bool) -> None:
    both = f"Held out, the mean ECE is {ece_with:.1%} with offsets and {ece_without:.1%} without."
    if are_fitted and ece_with >= ece_without:
        warn(f"{both} Leave out --offsets.")
    elif are_fitted:
        say(f"{both} SGLang's STS file cannot carry them.")
    elif ece_with < ece_without - _NOTABLE_ECE:
        say(f"{both} Add --offsets to remove that bias.")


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
        "offsets": trace.offsets,
        "provenance": trace.provenance.model_dump(mode="json"),
    }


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
    from dspark_sim.traces.calibration import UNKNOWN_STS, read_sts

    if trace.confidence is None or trace.temperatures or "STS shards" in trace.provenance.source:
        raise InputError(
            "--sts: names the temperatures behind confidences that a server has scaled, and these "
            "files hold none. To apply temperatures, use `trace calibrate --sts-in`."
        )
    details = {key: value for key, value in trace.provenance.details.items() if key != UNKNOWN_STS}
    provenance = trace.provenance.model_copy(update={"details": details})
    return replace(trace, temperatures=tuple(read_sts(sts, trace.gamma)), provenance=provenance)


def _recipe_from_flags(
    survival: str | None, conditional: str | None, accept_len: float | None, gamma: int | None
) -> "Recipe":
    from dspark_sim.traces.survival import check_survival, survival_from_conditional

    if accept_len is not None:
        figures = _one_length(accept_len, gamma, "--accept-len")
        return _recipe(figures, source="Generated from one accepted length.")
    if survival is not None:
        check_survival(rates := _rates(survival, "--survival"), "--survival")
        return _recipe({"survival": rates}, source="Generated from survival by position.")
    survival_from_conditional(rates := _rates(conditional or "", "--conditional"), "--conditional")
    return _recipe({"conditional": rates}, source="Generated from conditional rates.")


def _recipe_from_file(path: Path, gamma: int | None) -> "Recipe":
    from dspark_sim.traces.engine_metrics import read_reported
    from dspark_sim.traces.files import RECIPE_SUFFIXES
    from dspark_sim.traces.synthesis import read_recipe

    if path.suffix.lower() in RECIPE_SUFFIXES:
        return read_recipe(path)
    reported = read_reported(path, gamma)
    figures: dict[str, Any] = {"survival": reported.survival}
    if reported.accept_len is not None:
        gamma = reported.gamma or gamma
        figures = _one_length(reported.accept_len, gamma, f"{path}: the accepted length")
    say(f"Read {reported.source}: {reported.describe()}.")
    for caveat in (caveats := reported.caveats()):
        warn(f"{path}: {caveat}")
    source = f"Generated from {reported.source}."
    return _recipe(figures, source=source, model=reported.model, caveats=caveats)


def _one_length(accept_len: float, gamma: int | None, place: str) -> dict[str, Any]:
    from dspark_sim.traces.survival import survival_from_length

    if (gamma or 0) > MAX_GAMMA:
        raise InputError(f"{place}: is of {gamma} drafts, over the limit of {MAX_GAMMA}. Check it.")
    survival_from_length(accept_len, gamma or _USUAL_GAMMA, place)
    if gamma is None:
        warn(f"{_USUAL_GAMMA} drafts per round are assumed. Give --gamma if there were not.")
    return {"accept_len": accept_len, "gamma": gamma or _USUAL_GAMMA}


def _recipe(figures: dict[str, Any], **provenance: Any) -> "Recipe":
    from dspark_sim.traces.synthesis import Recipe
    from dspark_sim.traces.trace import DEFAULT_DOMAIN

    domains = {DEFAULT_DOMAIN: figures}
    return Recipe.model_validate({"version": 1, "domains": domains, "provenance": provenance})


def _rates(text: str, flag: str) -> list[float]:
    try:
        return [float(rate) for rate in re.split(r"\s*,\s*|\s+", text.strip("[] "))]
    except ValueError:
        raise InputError(
            f"{flag}: '{text:.60}' is not a list of numbers. Write it like 0.8,0.6,0.45."
        ) from None
