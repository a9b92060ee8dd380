"""The `profile` commands."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from dspark_sim.cli.console import progress, say, show_provenance, show_table, warn
from dspark_sim.cli.options import (
    Device,
    Gamma,
    GammaOrDrafters,
    Precision,
    refuse_existing,
    require_torch,
)
from dspark_sim.errors import InputError
from dspark_sim.files.escapes import printable
from dspark_sim.limits import MAX_GAMMA

if TYPE_CHECKING:
    from dspark_sim.profiles.profile import Profile
    from dspark_sim.studies.fit.fitting import Fit
    from dspark_sim.studies.fit.runs import Run

GAMMA = 7
CONTEXT_TOKENS = 1280  # halfway through a request of 1,024 tokens in and 512 out
MAX_REQUESTS = 16_384

ProfileName = Annotated[str, Argument(help="A YAML file, or a bundled name.")]
ProfileOut = Annotated[Path, Option(metavar="FILE", help="The profile, as YAML.")]
Context = Annotated[int, Option(min=16, max=2**20, help="Tokens that a typical request holds.")]
KvType = Annotated[
    Literal["auto", "bf16", "fp16", "fp8"],
    Option(help="The KV cache's type. FP8 weights do not imply FP8 KV."),
]

_UNITS = {"throughput": "tok/s", "TPOT": "TPOT ms", "TTFT": "TTFT ms"}
_IF_UNSTATED = "For runs that do not state it"
Setting = Annotated[int | None, Option(min=1, max=1_000_000, help=f"{_IF_UNSTATED}.")]


class Backend(StrEnum):
    vllm = "vllm"
    sglang = "sglang"
    trtllm = "trtllm"


class Kind(StrEnum):
    measured = "measured"
    published = "published"
    synthetic = "synthetic"


class Format(StrEnum):
    additive = "sglang-additive"
    sps = "sglang-sps"


def estimate(
    model: Annotated[
        str, Option(help="A name such as Qwen/Qwen3-32B, a folder, or a config file.")
    ],
    gpu: Annotated[str, Option(help="Such as h100, b200 or mi355x, or a data sheet in YAML.")],
    out: ProfileOut,
    tp: Annotated[int, Option(min=1, max=512, help="Tensor parallelism.")] = 1,
    ep: Annotated[int, Option(min=1, max=512, help="Expert parallelism, on the same GPUs.")] = 1,
    dp: Annotated[int, Option(min=1, max=512, help="Data-parallel attention ranks.")] = 1,
    weights: Annotated[
        Literal["bf16", "fp16", "fp8", "int4", "mxfp4", "nvfp4"] | None,
        Option(help="[default: the config's]"),
    ] = None,
    kv: KvType = "auto",
    engine: Annotated[
        Literal["vllm", "sglang", "trtllm", "atom"], Option(help="The server.")
    ] = "vllm",
    memory_fraction: Annotated[
        float | None, Option(help="As the engine means it [default: the engine's].")
    ] = None,
) -> None:
    """Estimate a profile from a model's config and a GPU's data sheet."""
    from dspark_sim.files.document import Document
    from dspark_sim.profiles.estimate.deployment import Deployment
    from dspark_sim.profiles.estimate.estimator import estimate_profile
    from dspark_sim.profiles.files import write_profile

    refuse_existing(out)
    asked = {"model": model, "gpu": gpu, "tp": tp, "ep": ep, "dp": dp, "weights": weights}
    asked |= {"kv": kv, "engine": engine}
    options = Document(asked | {"memory_fraction": memory_fraction}, "profile estimate")
    profile = estimate_profile(options.validate(Deployment))
    write_profile(profile, out)
    for caveat in profile.provenance.caveats:
        warn(caveat)
    print_profile(profile, str(out))
    say(f"Wrote {out}.")


def show(
    profile: ProfileName,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The plot [default: NAME-costs.png].")
    ] = None,
    concurrency: Annotated[
        list[str] | None,
        Option(metavar="N,N", help="Loads to check [default: 1 to 256, where covered]."),
    ] = None,
    gamma: Gamma = GAMMA,
    context: Context = CONTEXT_TOKENS,
) -> None:
    """Print a profile's costs and origin, check that it can be planned with, and plot it."""
    from dspark_sim.files.bundled import locate
    from dspark_sim.profiles.files import read_profile
    from dspark_sim.report.input_figures import profile_figure
    from dspark_sim.report.style import save_figure

    loads = sorted({_load(text) for listed in concurrency or () for text in listed.split(",")})
    path = locate("profile", profile)
    costs = read_profile(path)
    figure_path = out or Path(f"{path.stem}-costs.png")
    save_figure(profile_figure(costs, printable(path.stem)), figure_path)
    print_profile(costs, profile, loads, gamma, context)
    say(f"Plot: {figure_path}")


def import_(
    file: Annotated[
        Path, Argument(help="An SGLang table, its .rounds.jsonl, or a CSV of tokens and ms.")
    ],
    out: ProfileOut,
    gpus: Annotated[int | None, Option(min=1, help="Per replica, or per DP rank.")] = None,
    model: Annotated[str | None, Option(help="The target model, for the record.")] = None,
    hardware: Annotated[str | None, Option(help="The GPUs, for the record.")] = None,
    kind: Annotated[Kind | None, Option(help="Where the times came from.")] = None,
    kv_tokens: Annotated[int | None, Option(min=1, help="The KV pool.")] = None,
    graph_limit: Annotated[
        int | None, Option(min=1, help="Listed sizes up to this are CUDA graphs.")
    ] = None,
    column: Annotated[str | None, Option(help="CSV: the column of milliseconds.")] = None,
    includes_drafting: Annotated[
        bool, Option("--includes-drafting", help="CSV: the times are whole speculative steps.")
    ] = False,
    as_planner: Annotated[
        bool,
        Option(
            "--as-planner", help="Read a table as SGLang's scheduler does, for planner_profile."
        ),
    ] = False,
) -> None:
    """Make a profile from another program's cost table."""
    from dspark_sim.profiles.files import write_profile
    from dspark_sim.profiles.importing import ImportOptions, import_profile

    def given(**options: Any) -> dict[str, Any]:
        return {key: value for key, value in options.items() if value is not None}

    refuse_existing(out)
    profile = import_profile(
        file,
        ImportOptions(as_planner, column, includes_drafting),
        given(gpus=gpus, kv_tokens=kv_tokens, graph_limit=graph_limit),
        given(model=model, hardware=hardware, kind=kind and kind.value),
    )
    write_profile(profile, out)
    print_profile(profile, str(out))
    say(f"Wrote {out}.")


def export(
    profile: ProfileName,
    out: Annotated[Path, Option(metavar="FILE", help="The table, as JSON.")],
    format_: Annotated[
        Format, Option("--format", help="By requests and tokens, or by tokens alone.")
    ] = Format.additive,
    max_requests: Annotated[
        int, Option(min=1, max=MAX_REQUESTS, help="SGLang's --max-running-requests, per DP rank.")
    ] = 256,
    gamma: Gamma = GAMMA,
    context: Context = CONTEXT_TOKENS,
) -> None:
    """Write a cost table for SGLang's DSpark scheduler."""
    from dspark_sim.files.bundled import locate
    from dspark_sim.files.writing import write_bytes
    from dspark_sim.profiles.decoding import examine, planning_warnings
    from dspark_sim.profiles.files import read_profile
    from dspark_sim.profiles.sglang_tables import export_table, export_warnings

    refuse_existing(out)
    costs = read_profile(locate("profile", profile))
    table = export_table(costs, format_.value, max_requests, gamma, context)
    write_bytes(out, f"{table.model_dump_json()}\n".encode())

    for caveat in costs.provenance.caveats:
        warn(f"The profile '{profile}': {caveat}")
    fullest = examine(costs, [max_requests], gamma, context)
    lacks = export_warnings(costs, format_.value, max_requests)
    _warn_about(profile, [*costs.warnings(), *planning_warnings(costs, fullest), *lacks])
    at_context = f", at {context:,} tokens of context" if costs.kv_read_ms_per_token else ""
    say(f"Wrote {out}, for up to {max_requests:,} requests of {gamma} drafts{at_context}.")
    say("In SGLang, set SGLANG_RAGGED_VERIFY_MODE=compact and pass")
    say(f"  --speculative-dspark-sps-table-path {out}")


def compose(
    model: Annotated[str, Option(help="Such as Qwen/Qwen3-8B, or a folder with a config.json.")],
    gpu: Annotated[str, Option(help="Such as h100, h200, b200 or b300.")],
    out: ProfileOut,
    tp: Annotated[int, Option(min=1, max=1024, help="Tensor parallelism: GPUs per replica.")] = 1,
    ep: Annotated[int | None, Option(min=1, help="Expert parallelism [default: --tp].")] = None,
    backend: Annotated[Backend, Option(help="The engine whose kernels to use.")] = Backend.vllm,
    gamma: Gamma = GAMMA,
    context: Context = CONTEXT_TOKENS,
    block_layers: Annotated[
        int | None,
        Option(min=1, max=64, help="Of the block drafter [default: 5, or 3 with experts]."),
    ] = None,
    kv: KvType = "auto",
) -> None:
    """Build a profile from NVIDIA's kernel timings. Needs the `nvidia` extra, and no GPU."""
    from dspark_sim.profiles.compose import compose_profile
    from dspark_sim.profiles.files import write_profile
    from dspark_sim.profiles.nvidia import Deployment

    refuse_existing(out)
    deployment = Deployment(model, gpu, tp, ep, backend.value, kv)
    profile, errors = compose_profile(deployment, gamma, context, block_layers)
    write_profile(profile, out)
    print_profile(profile, str(out), gamma=gamma, context_tokens=context)
    show_table(
        "Error of reducing NVIDIA's times to these terms, on steps that were not fitted",
        ["", "steps", "median", "90th percentile", "worst"],
        [[kind, str(n), *map("{:.1%}".format, sizes)] for kind, (n, *sizes) in errors.items()],
    )
    say(f"Wrote {out}.")


def fit(
    runs: Annotated[
        list[Path],
        Argument(help="Results from vLLM, SGLang, GuideLLM or InferenceX, or tables of runs."),
    ],
    out: ProfileOut,
    drafter: Annotated[
        Literal["autoregressive", "block", "mtp", "eagle", "draft_model", "dspark", "dflash"]
        | None,
        Option(help="A pass per draft, a pass per block, or the method [default: the runs']."),
    ] = None,
    start: Annotated[
        str | None,
        Option(metavar="PROFILE", help="Correct this profile, for which one run is enough."),
    ] = None,
    gpus: Annotated[
        int | None, Option(min=1, max=100_000, help="Per replica [default: the start's, or 1].")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=A,B", help="Use only these runs; may be repeated.")
    ] = None,
    k: Annotated[
        int | None, Option(min=1, max=MAX_GAMMA, help=f"Drafts per round. {_IF_UNSTATED}.")
    ] = None,
    accept_len: Annotated[
        float | None, Option(min=1, help=f"Tokens per round, with the bonus. {_IF_UNSTATED}.")
    ] = None,
    trace: Annotated[
        str | None,
        Option(help="The drafter's, for runs with adaptive verification [default: synthetic]."),
    ] = None,
    kv_tokens: Annotated[int | None, Option(min=1, max=10**12, help=f"{_IF_UNSTATED}.")] = None,
    max_num_seqs: Setting = None,
    max_num_batched_tokens: Setting = None,
    prefill: Annotated[
        Literal["chunked", "first", "none"] | None,
        Option(help="[default: first for SGLang's results, else chunked]"),
    ] = None,
) -> None:
    """Find the costs with which the simulator reproduces your benchmark runs."""
    from dspark_sim.files.bundled import locate
    from dspark_sim.profiles.drafters import DRAFTERS, METHODS
    from dspark_sim.profiles.files import write_profile
    from dspark_sim.studies.fit.fitting import STAGES
    from dspark_sim.studies.fit.reading import Assumptions
    from dspark_sim.studies.fit.study import fit_files
    from dspark_sim.traces.files import read_trace

    refuse_existing(out)
    engine = {
        "kv_tokens": kv_tokens,
        "max_num_seqs": max_num_seqs,
        "max_num_batched_tokens": max_num_batched_tokens,
        "prefill": prefill,
    }
    stated = {key: value for key, value in engine.items() if value}
    recorded = read_trace(locate("trace", trace)) if trace else None
    given = Assumptions((DRAFTERS | METHODS).get(drafter or ""), k, stated, accept_len, recorded)
    with progress() as update:
        study = fit_files(
            runs, where or (), given, gpus, start, lambda stage: update("Fitting", stage, STAGES)
        )
    write_profile(study.profile, out)
    _print_fit(study.runs, study.fit)
    for caveat in study.profile.provenance.caveats:
        warn(caveat)
    if study.next_run:
        say(f"The run to make next: {study.next_run}.")
    say(f"Wrote {out}.")


def measure(
    model: Annotated[
        str, Option(help="A Hugging Face name, or a folder. Only its config is read.")
    ],
    out: ProfileOut,
    drafter: Annotated[
        str | None,
        Option(help="A checkpoint or a small model, in place of the usual one of its kind."),
    ] = None,
    gamma: GammaOrDrafters = None,
    context_tokens: Annotated[
        int | None, Option(min=1, max=10**6, help="Per request [default: 1024; 256 on a CPU].")
    ] = None,
    max_requests: Annotated[
        int | None, Option(min=1, max=10**4, help="In a step [default: 256; 16 on a CPU].")
    ] = None,
    max_tokens: Annotated[
        int | None, Option(min=8, max=10**5, help="In a step [default: 8192; 512 on a CPU].")
    ] = None,
    layers: Annotated[
        int | None, Option(min=1, help="Time this many, and scale [default: as many as fit].")
    ] = None,
    repeats: Annotated[int, Option(min=3, max=1000, help="Of each timing.")] = 9,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Time a model's steps on this machine, with random weights."""
    refuse_existing(out)
    require_torch("measuring")
    from dspark_sim.measure.profiling.measurement import Measurement, measure_profile
    from dspark_sim.profiles.files import write_profile

    asked = Measurement(
        model=model,
        drafter=drafter,
        gamma=gamma,
        context_tokens=context_tokens,
        max_requests=max_requests,
        max_tokens=max_tokens,
        layers=layers,
        repeats=repeats,
        device=device,
        precision=precision,
    )
    with progress() as update:
        profile = measure_profile(asked, update)
    write_profile(profile, out)
    show_provenance(profile.provenance)
    say(f"Wrote {out}. See it with: dspark-sim profile show {out}")


def print_profile(
    profile: "Profile",
    name: str,
    concurrency: Sequence[int] = (),
    gamma: int = GAMMA,
    context_tokens: int = CONTEXT_TOKENS,
) -> None:
    """Every cost term, the origin, decode steps at each load, and the warnings."""
    from dspark_sim.profiles.decoding import examine, planning_warnings, usual_loads
    from dspark_sim.profiles.estimate.breakdown import breakdown_tables

    loads = examine(profile, concurrency or usual_loads(profile, gamma), gamma, context_tokens)
    _warn_about(name, [*profile.warnings(), *planning_warnings(profile, loads)])

    say(name)
    curves = {f"draft.{kind}.": curve for kind, curve in profile.draft if curve}
    for prefix, section in {"": profile, **curves}.items():
        for key, value in section:
            stated = value or key in section.model_fields_set
            if key != "version" and isinstance(value, int | float) and stated:
                say(f"{prefix}{key}: {value}")
    if window := profile.window:
        say(*(f"window.{key}: {value}" for key, value in window))
    say(f"error band: real steps may be {profile.band}")
    show_provenance(profile.provenance)
    for title, headings, rows in breakdown_tables(profile):
        show_table(title, headings, rows, numeric=title.startswith(("Memory", "A forward")))
    _print_curves(profile)
    at_context = f", at {context_tokens:,} tokens of context" * bool(profile.kv_read_ms_per_token)
    show_table(
        f"A whole decode step with a block drafter{at_context}",
        ["concurrency", *(f"{load.requests:,}" for load in loads)],
        [
            ["ms, no draft verified", *(f"{load.anchors_ms:.2f}" for load in loads)],
            [f"ms, all {gamma} verified", *(f"{load.full_ms:.2f}" for load in loads)],
        ],
    )


def _warn_about(name: str, warnings: Iterable[str]) -> None:
    for warning in warnings:
        warn(f"The profile '{name}' {warning}")


def _print_curves(profile: "Profile") -> None:
    import numpy as np

    from dspark_sim.profiles.costs import interpolate, verify_ms

    def sizes_up_to(last: int) -> list[int]:
        return [*(4**power for power in range(21) if 4**power < last), last]

    tokens = sizes_up_to(profile.verify.tokens[-1])
    times = {"Verify": ("tokens", tokens, verify_ms(profile, np.array(tokens)))}
    for kind, curve in profile.draft:
        if curve and any(curve.ms):
            requests = sizes_up_to(curve.requests[-1])
            pass_ms = interpolate(curve.requests, curve.ms, np.array(requests))
            times[f"Draft, one {kind} pass"] = ("requests", requests, pass_ms)
    for title, (unit, sizes, ms) in times.items():
        show_table(title, [unit, *map("{:,}".format, sizes)], [["ms", *map("{:.2f}".format, ms)]])
    for kind, curve in profile.draft:
        if kind in ("block", "autoregressive") and not (curve and any(curve.ms)):
            say(f"Draft, one {kind} pass: {'adds nothing' if curve else 'not stated'}\n")


def _load(text: str) -> int:
    digits = text.strip()
    if not (digits.isdecimal() and len(digits) < 9 and 1 <= int(digits) <= MAX_REQUESTS):
        raise InputError(
            f"--concurrency: '{text:.20}' is not a whole number from 1 to {MAX_REQUESTS}. "
            "Write it as 1,16,64."
        )
    return int(digits)


def _print_fit(runs: Sequence["Run"], found: "Fit") -> None:
    from dspark_sim.studies.fit.fitting import errors_by_metric, typical_errors, verdict

    say(f"{verdict(runs, found)[1]}\n")
    fitted, left_out = (typical_errors(runs, own) for own in (found.predicted, found.left_out))
    residuals = (errors_by_metric(runs, own) for own in (found.predicted, found.left_out))
    main = next(iter(fitted))
    show_table(
        "Runs, as they were read",
        ["run", "k", "accepted", "concurrency", "rate", "requests", "in", "out", *_UNITS.values()],
        (
            [
                Path(run.place).name,
                f"{'up to ' * run.policy.needs_confidence}{run.policy.k}",
                f"{run.trimmed_accept_len or 1 + sum(run.survival):.2f}",
                *(
                    f"{figure:,.6g}" if figure else ""
                    for figure in (
                        run.workload.concurrency,
                        run.workload.rate,
                        run.workload.requests,
                        run.prompt_tokens,
                        run.output_tokens,
                        *map(run.figure, _UNITS),
                    )
                ),
            ]
            for run in runs
        ),
    )
    show_table(
        "Residuals: simulated against measured",
        ["run", "k", "concurrency", "rate", *fitted, f"{main}, left out"],
        (
            [
                Path(run.place).name,
                f"{'up to ' * run.policy.needs_confidence}{run.policy.k}",
                *(
                    f"{load:g}" if load else ""
                    for load in (run.workload.concurrency, run.workload.rate)
                ),
                *(f"{own[name]:+.1%}" if name in own else "" for name in fitted),
                f"{without[main]:+.1%}" if main in without else "",
            ]
            for run, own, without in zip(runs, *residuals, strict=True)
        ),
    )
    show_table(
        "Errors. Leave-one-out predicts a run from the starting profile and the other runs"
        if found.at_start
        else "Errors. Believe leave-one-out: a run predicted from the others, or its residual",
        ["metric", "median", "largest", "median, leave-one-out", "largest, leave-one-out"],
        ([name, *map("{:.1%}".format, fitted[name] + left_out[name])] for name in fitted),
    )
    show_table(
        "Factors on the starting profile, and the range that holds each with 80% confidence"
        if found.at_start
        else "Costs in ms, and how far each could move if the others made up for it",
        ["cost of", "fitted", "from", "to", ""],
        (
            [description, *map("{:.3g}".format, ms), "" if is_determined else "undetermined"]
            for description, *ms, is_determined in found.terms
        ),
    )
    from dspark_sim.profiles.drafters import pipeline_steps

    profile, drafters = found.profile, dict.fromkeys(run.policy.drafter for run in runs)
    delays = (
        f"{pipeline_steps(profile, d)} with{'' if d else 'out'} the drafter" for d in drafters
    )
    if cost := profile.scheduling:
        each = (
            f"{cost.ms_per_step:.3g} ms a step, and {cost.ms_per_request:.3g} ms for each request"
        )
        say(f"Scheduling by confidence costs {each}.")
    say(f"Steps planned ahead, which a new request misses: {', '.join(delays)}.")
