"""Running an experiment against its baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from dspark_sim.errors import InputError
from dspark_sim.experiment.execution import Progress, Runner
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.experiment.jobs import Failure
from dspark_sim.experiment.sweep import expand, policy_at
from dspark_sim.experiment.warnings import list_assumptions, listed
from dspark_sim.files.writing import check_writable, is_written_through, write_bytes
from dspark_sim.studies.checking.baseline import (
    Baseline,
    Difference,
    Entry,
    baseline_bytes,
    blank_entry,
    differences,
    entries_of,
    inputs_of,
    read_baseline,
    read_replaceable,
)
from dspark_sim.studies.checking.judging import (
    Finding,
    Status,
    compare_entries,
    is_overloaded,
    judge_claims,
    refuse_empty_claims,
)
from dspark_sim.studies.paired import run_points


@dataclass(frozen=True)
class Check:
    name: str
    tolerance: float
    findings: list[Finding]
    differences: list[Difference]
    cautions: list[str]  # about the comparison
    assumptions: list[str]  # about the simulation
    updated: bool  # the baseline was written, which accepts whatever moved

    def fails(self, finding: Finding) -> bool:
        return finding.status.fails and (bool(finding.claim) or not self.updated)

    @property
    def passed(self) -> bool:
        return not any(map(self.fails, self.findings))

    def raise_if_any_failed(self) -> None:
        if errors := [finding for finding in self.findings if finding.status is Status.ERROR]:
            places = listed([policy_at(error.policy, error.place) for error in errors])
            raise InputError(f"No results for {places}; no baseline was written. {errors[0].cause}")


def run_check(
    inputs: Inputs,
    path: Path,
    update: bool,
    tolerance: float,
    runner: Runner,
    on_progress: Progress | None = None,
) -> Check:
    if not 0 <= tolerance < 1:
        raise InputError(f"the tolerance is {tolerance:g}, but must be a share: 0.01 for 1%.")
    if update:
        check_writable(path)
    before = read_replaceable(path) if update else read_baseline(path)
    was_unreadable = before is None and path.exists() and not is_written_through(path)
    asked = {"seed": inputs.settings.seed, "repeats": inputs.settings.repeats}
    earlier = asked if before is None else {"seed": before.seed, "repeats": before.repeats}
    settings = inputs.settings if update else inputs.settings.model_copy(update=earlier)
    sweep = expand(replace(inputs, settings=settings))
    refuse_empty_claims(sweep)
    with runner:
        results = run_points(sweep.points, settings, runner, on_progress)

    entries: list[Entry] = []
    errors = []
    for point, result in zip(sweep.points, results, strict=True):
        if isinstance(result, Failure):
            blank = blank_entry(sweep, point)
            errors.append(Finding(blank.policy, blank.place, Status.ERROR, cause=result.cause))
        else:
            entries += entries_of(sweep, point, result)
    now = Baseline(
        seed=settings.seed, repeats=settings.repeats, inputs=inputs_of(sweep), points=entries
    )
    findings = [*errors, *judge_claims(sweep, entries, tolerance)]
    if before is not None and (earlier == asked or not update):
        failed = {(error.policy, error.place) for error in errors}
        moves = compare_entries(before.points, entries, tolerance)
        findings += [f for f in moves if (f.policy, f.place.split(", class=")[0]) not in failed]
    is_broken = any(f.claim and f.status in (Status.WORSE, Status.UNDEFINED) for f in findings)
    written = update and not errors and not is_broken
    if written:
        if now.is_empty:
            raise inputs.document.error(
                ("workload",), "gives no value to store. Run it to see why."
            )
        write_bytes(path, baseline_bytes(now))

    cautions = list(_cautions(now, findings, earlier != asked, update))
    if was_unreadable:
        cautions.append("The old baseline could not be read, so it was not compared.")
    outcomes = [[] if isinstance(result, Failure) else result for result in results]
    if idle := [
        sweep.place(point, with_panel=True)
        for point, repeats in zip(sweep.points, outcomes, strict=True)
        if repeats and not any(outcome.metrics["completed"] for outcome in repeats)
    ]:
        cautions.append(
            f"No request finishes for {listed(idle)}, so a baseline of this run guards nothing "
            "there. Run the experiment to see why."
        )
    return Check(
        inputs.name,
        tolerance,
        findings,
        [] if before is None else differences(earlier | before.inputs, asked | now.inputs),
        cautions,
        list(dict.fromkeys(list_assumptions(sweep.inputs, sweep.points, outcomes))),
        written,
    )


def _cautions(
    now: Baseline, findings: list[Finding], other_numbers: bool, update: bool
) -> Iterator[str]:
    if other_numbers and update:
        yield "The old baseline has another seed or number of repeats, so it was not compared."
    elif other_numbers:
        yield (
            f"The run took the baseline's seed ({now.seed}) and repeats ({now.repeats}), so that "
            "repeats pair up. --update adopts the experiment's."
        )
    if now.repeats == 1:
        yield "One repeat gives no measure of noise, so the tolerance alone decides."
    if unsure := [policy_at(f.policy, f.place) for f in findings if f.status is Status.UNSURE]:
        yield (
            f"Too noisy to tell, and so not failed: {listed(unsure)}. Raise `repeats` or "
            "`workload.requests`, and --update on the code that the baseline came from."
        )
    if overloaded := [policy_at(e.policy, e.place) for e in now.points if is_overloaded(e)]:
        yield (
            f"Overloaded: {listed(overloaded)}. Speed and attainment there depend on the run's "
            "length, so they compare only while that stays the same."
        )
