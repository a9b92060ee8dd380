"""How well an estimate predicts a deployment once `profile fit --start` has seen two of its runs.

    python benchmarks/corpus_two_runs.py [EVERY]

It takes each deployment of the corpus, or each EVERYth, that has five runs or more without
speculation. In order of load, those a quarter and three quarters along are fitted, starting from
constants that never saw the model's family. The deployment's other such runs are predicted.
"""

import sys
from collections import defaultdict

import numpy as np

from dspark_sim.studies.fit.correction import correct_profile
from dspark_sim.studies.fit.runs import Engine, Run
from dspark_sim.studies.validation.corpus import held_out_profile
from dspark_sim.studies.validation.corpus_runs import public_runs


def as_benchmark(run, profile):
    engine = Engine(profile.prefill, None, run.max_running, run.step_tokens)
    return Run(run.source, run.policy, (), run.workload, engine, run.measured)


def tpot_error(run, profile):
    error = abs(run.simulate(profile)[run.tpot_metric] / run.measured[run.tpot_metric] - 1)
    return np.nan_to_num(error, nan=np.inf)


def main(every=1):
    by_server, errors = defaultdict(list), []
    for run in public_runs():
        if not run.policy.k:
            by_server[run.server].append(run)
    chosen = [runs for runs in by_server.values() if len(runs) >= 5][:: int(every)]
    for done, runs in enumerate(chosen, start=1):
        runs.sort(key=lambda run: (run.workload.rate or run.workload.concurrency, run.input_tokens))
        fitted = [runs.pop(3 * len(runs) // 4), runs.pop(len(runs) // 4)]
        start = held_out_profile(runs[0])
        corrected = correct_profile(start, [as_benchmark(run, start) for run in fitted]).profile
        errors += [tpot_error(run, corrected) for run in runs]
        median, tail = np.percentile(errors, [50, 90], method="higher")
        print(
            f"{done} of {len(chosen)} deployments, {len(errors)} predicted runs: TPOT is off by "
            f"{median:.1%} at the median, and {tail:.1%} at the 90th percentile.",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
