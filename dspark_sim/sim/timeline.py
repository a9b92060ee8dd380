"""Watching a run: what each pool holds, at evenly spaced times. It changes no result."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from simpy.events import ProcessGenerator

from dspark_sim.sim.clients import Moment, Phase
from dspark_sim.sim.cluster import Cluster
from dspark_sim.sim.pool import Pool
from dspark_sim.sim.state import COUNT_NAMES, NS_PER_MS
from dspark_sim.workloads.traffic import NS_PER_S

_MAX_SAMPLES = 1000
_SAMPLE = ("time_s", "waiting", "batch_size", "kv_tokens", *COUNT_NAMES)


class Timeline:
    """The run's length is not known ahead, so the interval doubles whenever there are too many."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._samples: list[list[list[float]]] = []  # [time, pool, _SAMPLE]
        cluster.env.process(self._watch())

    def columns(self) -> list[dict[str, NDArray[Any]]]:
        """By pool. Batch size and KV are means over ranks; drafts are means over the interval."""
        samples = np.reshape(self._samples, (-1, len(self._cluster.pools), len(_SAMPLE)))
        tables = []
        for of_pool, pool in zip(samples.swapaxes(0, 1), self._cluster.pools, strict=True):
            values = dict(zip(_SAMPLE, of_pool.T, strict=True))
            steps, rounds, verified = (
                np.diff(values[name], prepend=0) for name in ("steps", "rounds", "verified_tokens")
            )
            dp_ranks = len(pool.state.ranks) // len(pool.state.replicas)
            with np.errstate(invalid="ignore", divide="ignore"):
                drafts = {
                    "drafts_per_step": (verified - rounds) / steps / dp_ranks,
                    "drafts_per_request": (verified - rounds) / rounds,
                }
            tables.append({name: values[name] for name in _SAMPLE[:4]} | drafts)
        return tables

    def _watch(self) -> ProcessGenerator:
        env, interval_ns = self._cluster.env, NS_PER_MS
        while True:
            yield Moment(env).at((len(self._samples) + 1) * interval_ns, Phase.SAMPLE)
            self._samples.append([_sample(pool, int(env.now)) for pool in self._cluster.pools])
            if len(self._samples) == _MAX_SAMPLES:
                self._samples, interval_ns = self._samples[1::2], 2 * interval_ns


def _sample(pool: Pool, now_ns: int) -> list[float]:
    ranks, replicas = pool.state.ranks, pool.state.replicas
    in_step = np.resize(replicas["end_ns"] >= now_ns, len(ranks))
    return [
        now_ns / NS_PER_S,
        ranks["waiting"].sum(),
        (ranks["batch_size"] * in_step).mean(),
        (ranks["held_blocks"] * in_step).mean() * pool.setup.engine.block_size,
        *pool.counts_now(),
    ]
