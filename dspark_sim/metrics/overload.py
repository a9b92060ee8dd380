"""Whether an open loop keeps up with its arrivals."""

import numpy as np

from dspark_sim.sim.cluster import Records
from dspark_sim.sim.state import NONE

_LEAST_SHORTFALL = 0.02  # of the arrivals
_NOISE_SIGMAS = 3


def overload_score(records: Records, measured: slice) -> float:
    """How much the backlog grew, in units of what a stable queue could show. Above 1 is overload.

    The trend runs from the middle of the warm-up to the last measured arrival.
    """
    finish_ns = records.requests["finish_ns"]
    arrivals = np.arange(measured.start // 2, measured.stop)
    sent_ns = records.requests["sent_ns"][arrivals]
    left = np.searchsorted(np.sort(finish_ns[finish_ns != NONE]), sent_ns, side="right")
    backlog = np.maximum(0, arrivals + 1 - left)
    growth = np.polyfit(arrivals, backlog, deg=1)[0] * len(arrivals)
    # The difference between two Poisson counts of mean n has variance 2n.
    noise = _NOISE_SIGMAS * np.sqrt(2 * backlog.mean())
    return float(growth / max(noise, _LEAST_SHORTFALL * len(arrivals)))
