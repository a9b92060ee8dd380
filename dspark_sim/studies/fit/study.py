"""From the files that `profile fit` is given to the profile that it writes."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dspark_sim.benchmark_results import Benchmark, read_benchmarks
from dspark_sim.errors import InputError
from dspark_sim.files.bundled import locate
from dspark_sim.profiles.drafters import BLOCK
from dspark_sim.profiles.files import read_profile
from dspark_sim.profiles.profile import Profile
from dspark_sim.provenance import Provenance
from dspark_sim.studies.fit.correction import correct_profile, with_kv_of
from dspark_sim.studies.fit.fitting import Fit, finished_profile, fit_profile
from dspark_sim.studies.fit.next_runs import Load, loads_around, next_runs
from dspark_sim.studies.fit.reading import MIN_LOADS, Assumptions, to_runs
from dspark_sim.studies.fit.runs import Run
from dspark_sim.studies.fit.scheduling import with_scheduling

_KEPT_DETAILS = ("deployment", "mtp_layers")  # of the start: a fit does not change them


class Study(NamedTuple):
    runs: list[Run]
    fit: Fit
    profile: Profile
    next_run: Load | None


def fit_files(
    paths: Sequence[Path],
    where: Sequence[str],
    given: Assumptions,
    gpus: int | None,
    start_name: str | None,
    on_stage: Callable[[int], None],
) -> Study:
    start = read_profile(locate("profile", start_name)) if start_name else None
    benchmarks = read_benchmarks(paths, where)
    gpus = _gpus(gpus, benchmarks, start)
    notes = [] if gpus else ["One GPU is assumed: no --gpus was given to `profile fit`."]
    runs = to_runs(benchmarks, given, notes.append, least=1 if start else MIN_LOADS)
    model = next((own.model_id for own in benchmarks.values() if own.model_id), None)
    files = ", ".join(path.name for path in paths) + "".join(f", where {c}" for c in where)
    source = f"dspark-sim profile fit, on {len(runs)} run{'s' * (len(runs) > 1)} from {files}"

    fixed = [run for run in runs if not run.policy.needs_confidence]
    adaptive = runs[len(fixed) :]
    next_run, origin = None, start.provenance if start else Provenance()
    if start:
        fit = correct_profile(start, fixed, on_stage)
        made = list(map(Load.of, fixed))
        adaptive = [with_kv_of(fit.profile, run) for run in adaptive]
        [next_run] = next_runs(fit.profile, loads_around(fit.profile, made), made)
        source += f", starting from {Path(start_name or '').name} ({origin.kind})"
        if model and origin.model and Path(model).name.lower() != Path(origin.model).name.lower():
            notes.append(f"The runs are of '{model}', but the start is of '{origin.model}'.")
        notes += [f"Of the start: {caveat}" for caveat in origin.caveats]
    else:
        drafter = next((run.policy.drafter for run in runs if run.policy.drafter), BLOCK)
        fit = fit_profile(fixed, drafter, on_stage)
    if adaptive:
        fit = with_scheduling(fit, fixed, adaptive)
    provenance = Provenance(
        kind="fitted",
        source=f"{source}.",
        model=origin.model or model,
        caveats=list(dict.fromkeys(notes)),
        details={key: value for key, value in origin.details.items() if key in _KEPT_DETAILS},
    )
    if origin.hardware:
        provenance = provenance.model_copy(update={"hardware": origin.hardware})
    return Study(runs, fit, finished_profile(runs, fit, provenance, gpus or 1), next_run)


def _gpus(
    given: int | None, benchmarks: Mapping[str, Benchmark], start: Profile | None
) -> int | None:
    gpus = given or next((own.gpus for own in benchmarks.values() if own.gpus), None)
    if not (start and "gpus" in start.model_fields_set):
        return gpus
    if gpus not in (None, start.gpus, start.gpus * start.dp_ranks):
        raise InputError(
            f"{'--gpus is' if given else 'the runs state `gpus`'} {gpus}, but the starting profile "
            f"has {start.gpus}. Start from a profile of the same layout."
        )
    return start.gpus
