"""`profile fit`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from dspark_sim.cli.console import progress, say, show_table, warn
from dspark_sim.cli.out_paths import refuse_existing
from dspark_sim.limits import MAX_GAMMA

if TYPE_CHECKING:
    from dspark_sim.studies.fit.fitting import Fit
    from dspark_sim.studies.fit.runs import Run

_IF_UNSTATED = "For runs that do not state it"
Setting = Annotated[int | None, Option(min=1, max=1_000_000, help=f"{_IF_UNSTATED}.")]


def fit(
    runs: Annotated[
        list[Path],
        Argument(
            help="Results of `vllm bench serve` or SGLang's benchmark, or CSV tables of runs."
        ),
    ],
    drafter: Annotated[
        Literal["autoregressive", "block"],
        Option(help="A pass per draft (MTP, EAGLE, a small model), or per block (DSpark, DFlash)."),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The profile, as YAML.")],
    gpus: Annotated[
        int | None, Option(min=1, max=100_000, help="Per replica [default: 1].")
    ] = None,
    where: Annotated[
        list[str] | None, Option(metavar="COLUMN=A,B", help="Use only these runs; may be repeated.")
    ] = None,
    k: Annotated[
        int | None, Option(min=1, max=MAX_GAMMA, help=f"Drafts per round. {_IF_UNSTATED}.")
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
    from dspark_sim.profiles.files import write_profile
    from dspark_sim.provenance import Provenance
    from dspark_sim.studies.fit.account import finished_profile
    from dspark_sim.studies.fit.fitting import STAGES, fit_profile
    from dspark_sim.studies.fit.reading import Assumptions, model_of, to_runs
    from dspark_sim.studies.fit.records import read_benchmarks

    refuse_existing(out)
    engine = {
        "kv_tokens": kv_tokens,
        "max_num_seqs": max_num_seqs,
        "max_num_batched_tokens": max_num_batched_tokens,
        "prefill": prefill,
    }
    given = Assumptions(drafter, k, {key: value for key, value in engine.items() if value})
    notes = [] if gpus else ["One GPU is assumed: no --gpus was given to `profile fit`."]
    benchmarks = read_benchmarks(runs, where or ())
    chosen = to_runs(benchmarks, given, notes.append)
    with progress() as update:
        update("Fitting", 0, STAGES)
        found = fit_profile(chosen, drafter, lambda stage: update("Fitting", stage, STAGES))

    files = ", ".join(path.name for path in runs) + "".join(f", where {c}" for c in where or ())
    provenance = Provenance(
        kind="fitted",
        source=f"dspark-sim profile fit, on {len(chosen)} runs from {files}.",
        model=next(filter(None, map(model_of, benchmarks.values())), None),
        caveats=list(dict.fromkeys(notes)),
    )
    profile = finished_profile(chosen, found, provenance, gpus or 1)
    write_profile(profile, out)
    _print_fit(chosen, found)
    for caveat in profile.provenance.caveats:
        warn(caveat)
    say(f"Wrote {out}.")


def _print_fit(runs: Sequence["Run"], found: "Fit") -> None:
    from dspark_sim.studies.fit.account import errors_by_metric, typical_errors

    fitted, left_out = (typical_errors(runs, own) for own in (found.predicted, found.left_out))
    residuals = (errors_by_metric(runs, own) for own in (found.predicted, found.left_out))
    show_table(
        "Residuals: simulated against measured",
        ["run", "k", "concurrency", "rate", *fitted, "throughput, left out"],
        (
            [
                Path(run.place).name,
                str(run.policy.k),
                *(
                    f"{load:g}" if load else ""
                    for load in (run.workload.concurrency, run.workload.rate)
                ),
                *(f"{own[name]:+.1%}" if name in own else "" for name in fitted),
                f"{without['throughput']:+.1%}",
            ]
            for run, own, without in zip(runs, *residuals, strict=True)
        ),
    )
    show_table(
        "Errors. Leave-one-out predicts each run from the others, and is the one to believe",
        ["metric", "median", "largest", "median, leave-one-out", "largest, leave-one-out"],
        ([name, *map("{:.1%}".format, fitted[name] + left_out[name])] for name in fitted),
    )
    show_table(
        "Costs in ms, and how far each could move if the others made up for it",
        ["cost of", "fitted", "from", "to", ""],
        (
            [description, *map("{:.3g}".format, ms), "" if is_determined else "undetermined"]
            for description, *ms, is_determined in found.terms
        ),
    )
    profile, drafters = found.profile, dict.fromkeys(run.policy.drafter for run in runs)
    delays = (
        f"{profile.pipeline_steps_with(d)} with{'' if d else 'out'} the drafter" for d in drafters
    )
    say(f"Steps planned ahead, which a new request misses: {', '.join(delays)}.")
