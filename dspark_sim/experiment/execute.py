"""Running a sweep's points, here or in a pool of processes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import joblib

from dspark_sim.experiment.sweep import Sweep
from dspark_sim.metrics.overload import overload_score
from dspark_sim.metrics.summary import Metrics, Slo, summarise
from dspark_sim.sim.pool import StepSizes
from dspark_sim.sim.scenario import Scenario, build_cluster
from dspark_sim.workloads.lengths import mean_length
from dspark_sim.workloads.traffic import Workload

_TOKENS_TO_REPAY_A_WORKER = 20_000_000  # about what one process simulates while another starts


@dataclass(frozen=True)
class Outcome:
    """One repeat of one point."""

    metrics: Metrics
    overload_score: float
    step_sizes: StepSizes


def execute(
    sweep: Sweep, workers: int | None, on_progress: Callable[[int, int], None]
) -> list[list[Outcome]]:
    """Outcomes by point and repeat. They do not depend on `workers`."""
    settings = sweep.inputs.settings
    runs = [
        joblib.delayed(_run)(p.scenario, p.overload_probe, settings.seed, repeat, settings.slo)
        for p in sweep.points
        for repeat in range(settings.repeats)
    ]
    on_progress(0, len(runs))
    _compile_kernels(sweep.points[0].scenario)
    workers = min(workers or _useful_workers(sweep), len(runs))
    # Without `max_nbytes=None`, workers would get read-only arrays, and compile kernels for them.
    pool = joblib.Parallel(workers, return_as="generator", max_nbytes=None)
    outcomes = []
    for outcome in pool(runs):
        outcomes.append(outcome)
        on_progress(len(outcomes), len(runs))
    return [outcomes[i : i + settings.repeats] for i in range(0, len(runs), settings.repeats)]


def _run(
    scenario: Scenario, overload_probe: Scenario | None, seed: int, repeat: int, slo: Slo | None
) -> Outcome:
    records = build_cluster(scenario, seed, repeat).run()
    metrics = summarise(records, scenario.workload, scenario.gpus, slo)
    score = 0.0
    if overload_probe is not None:
        is_own_probe = overload_probe.workload == scenario.workload
        probed = records if is_own_probe else build_cluster(overload_probe, seed, repeat).run()
        score = overload_score(probed, overload_probe.workload.measured)
    return Outcome(metrics, score, records.step_sizes)


def _compile_kernels(scenario: Scenario) -> None:
    """One tiny run before the pool starts, so that its workers find the kernels on disk."""
    tiny = Workload(concurrency=1, rate=None, input_tokens=1, output_tokens=1, requests=1)
    build_cluster(replace(scenario, workload=tiny, kv_tokens=None, replicas=1), 0, 0).run()


def _useful_workers(sweep: Sweep) -> int:
    workloads = [point.scenario.workload for point in sweep.points]
    tokens = sum(w.measured.stop * mean_length(w.output_tokens) for w in workloads)
    wanted = int(tokens * sweep.inputs.settings.repeats / _TOKENS_TO_REPAY_A_WORKER)
    return max(1, min(wanted, int(joblib.cpu_count())))
