"""The inside of one run, as tables: its requests, and its timeline."""

import numpy as np
import pandas as pd

from dspark_sim.metrics.service import Service
from dspark_sim.sim.scenario import Scenario
from dspark_sim.sim.state import NS_PER_MS
from dspark_sim.sim.timeline import Timeline
from dspark_sim.workloads.traffic import NS_PER_S


def request_table(served: Service, scenario: Scenario) -> pd.DataFrame:
    """The measured requests, in the order in which they were sent."""
    sent, done = served.requests, served.served
    fates = [done, sent["queue_full"], sent["timed_out"]]
    names = np.array([kind.name for kind in scenario.workload.classes] or ["all"], dtype=object)
    columns = {
        "request": np.arange(len(sent)),
        "class": names[sent["request_class"]],
        "status": np.select(fates, ["completed", "queue_full", "timed_out"], "too_long"),
        "sent_s": sent["sent_ns"] / NS_PER_S,
        "finish_s": sent["finish_ns"] / NS_PER_S,
        **{f: sent[f] for f in ("input_tokens", "output_tokens", "cached_tokens", "preemptions")},
        "replica": np.where(done, sent["rank"] % scenario.replicas, np.nan),
        "rank": np.where(done, sent["rank"] // scenario.replicas, np.nan),
        "client_wait_ms": served.held_ms,
        "queue_ms": np.where(done, sent["queue_ns"] / NS_PER_MS, np.nan),
        "ttft_ms": np.where(done, served.ttft_ms, np.nan),
        "tpot_ms": np.where(done & (sent["output_tokens"] > 1), served.tpot_ms, np.nan),
    }
    table = pd.DataFrame(columns | ({"met_slo": served.met} if served.is_judged else {}))
    return table.astype({"replica": "Int32", "rank": "Int32"})


def timeline_table(timeline: Timeline, scenario: Scenario) -> pd.DataFrame:
    pools = ("prefill", "decode") if scenario.prefill_pool else ("all",)
    tables = zip(pools, timeline.columns(), strict=True)
    return pd.concat([pd.DataFrame({"pool": pool, **columns}) for pool, columns in tables])
