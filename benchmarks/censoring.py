"""Censors smollm2-pair's rounds as schedulers would, and estimates their accepted length again."""

from dataclasses import replace

import numpy as np

from dspark_sim.files.bundled import locate
from dspark_sim.traces.files import read_trace
from dspark_sim.traces.statistics import acceptance, predicted_survival
from dspark_sim.traces.trimming import looks_trimmed

dense = read_trace(locate("trace", "smollm2-pair"))
visited = dense.visited_rows()
whole = replace(
    dense,
    accepted=dense.accepted[visited],
    confidence=dense.confidence[visited],
    bounds=np.searchsorted(visited, dense.bounds),
    dense=False,
)
rows, rng = np.arange(len(visited)), np.random.default_rng(0)
survival = predicted_survival(whole.confidence)
SCHEDULERS = {
    "nothing": np.full(len(rows), whole.gamma),
    "at random": rng.integers(0, whole.gamma + 1, len(rows)),
    "survival under 0.2": (survival >= 0.2).sum(axis=1),
    "survival under 0.5": (survival >= 0.5).sum(axis=1),
    "survival under U(0, 0.6)": (survival >= rng.uniform(0, 0.6, (len(rows), 1))).sum(axis=1),
    "confidence under 0.7": np.cumprod(whole.confidence >= 0.7, axis=1).sum(axis=1),
}

print("trimmed | censored | as rejections | Kaplan-Meier | with confidences | seen without marks")
for name, verified in SCHEDULERS.items():
    naive = replace(whole, accepted=np.minimum(whole.accepted, verified).astype(np.int8))
    marked = replace(naive, censored=(whole.accepted >= verified) & (verified < whole.gamma))
    traces = (naive, replace(marked, confidence=None), marked)
    lengths = [f"{acceptance(trace, rows).accept_len:.2f}" for trace in traces]
    print(name, f"{marked.censored.mean():.0%}", *lengths, looks_trimmed(naive), sep=" | ")
