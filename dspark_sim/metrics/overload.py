"""Whether an open loop keeps up with its arrivals."""

import numpy as np

from dspark_sim.sim.cluster import Records
from dspark_sim.sim.state import NONE
from dspark_sim.workloads.traffic import Workload

_LEAST_SHORTFALL = 0.02  # of the arrivals
_NOISE_SIGMAS = 3


def overload_score(records: Records, workload: Workload) -> float:
    """How much the backlog grew, in units of what a stable queue could show. Above 1 is overload.

    The trend runs from the middle of the warm-up to the last measured arrival. Timed traffic starts
    from an empty cluster and may rise, so there only the requests without a first token count.
    """
    finish_ns, measured = records.requests["finish_ns"], workload.measured
    if workload.is_timed:
        first_token_ns = records.requests["first_token_ns"]
        finish_ns = np.where(first_token_ns == NONE, finish_ns, first_token_ns)
    arrivals = np.arange(measured.start // 2, measured.stop)
    if len(arrivals) < 2:
        return 0.0
    sent_ns = records.requests["sent_ns"][arrivals]
    left = np.searchsorted(np.sort(finish_ns[finish_ns != NONE]), sent_ns, side="right")
    backlog = np.maximum(0, arrivals + 1 - left)
    growth = np.polyfit(arrivals, backlog, deg=1)[0] * len(arrivals)
    # The difference between two Poisson counts of mean n has variance 2n. Bursts add to it.
    noise = _NOISE_SIGMAS * np.sqrt(2 * backlog.mean() / min(1, workload.burstiness))
    return float(growth / max(noise, _LEAST_SHORTFALL * len(arrivals)))
