"""`priced` against the best of dspark, every fixed length and no speculation, load by load.

It was developed on v4-flash-b300-fitted and qwen3.5-35b-b300-eagle3, with v4-flash-dspark,
smollm2-pair and smollm2-dspark, at seed 0. Only the last cases here use any of those.
"""

from typing import Any

import numpy as np

import dspark_sim
from dspark_sim.metrics.intervals import half_width

LOADS = [1, 8, 32, 128, 256, 512]
V4 = ("v4-flash-b300-fitted", "v4-flash-dspark", 5)
# Profile, trace and its block; prompt and output; engine; drafter.
CASES: list[tuple[tuple[str, str, int], tuple[int, int], dict[str, Any], str]] = [
    (("qwen3-8b-h100", "qwen3-4b-dspark", 7), (512, 256), {}, "dspark"),
    (("qwen3-8b-h200", "smollm2-dflash", 7), (256, 256), {}, "dflash"),
    (("paper-flash", "qwen3-4b-eagle3", 7), (256, 256), {"prefill": "none"}, "eagle"),
    (("v4-pro-b300", "v4-pro-dspark", 5), (256, 512), {}, "dspark"),
    (
        ("v4-flash-b200", "qwen3-4b-dflash", 7),
        (256, 256),
        {"max_num_batched_tokens": 1024},
        "dflash",
    ),
    (("v4-flash-b300", "qwen3-4b-dspark", 7), (256, 512), {}, "dspark"),
    (V4, (256, 512), {}, "dspark"),
    (V4, (256, 512), {"prefill": "none"}, "dspark"),
    (V4, (256, 512), {"max_num_batched_tokens": 1024}, "dspark"),
]

for (profile, trace, gamma), (prompt, output), engine, method in CASES:
    fixed = {"type": "mtp" if method == "eagle" else "fixed", "k": list(range(1, gamma + 1))}
    drafting = [own | {"method": method} for own in ({"type": "priced"}, {"type": "dspark"}, fixed)]
    workload = {"concurrency": LOADS, "input_tokens": prompt, "output_tokens": output}
    results = dspark_sim.run(
        {"version": 1, "seed": 1, "repeats": 4, "profile": profile, "trace": trace}
        | {"engine": engine, "workload": workload, "policies": [*drafting, {"type": "none"}]},
        workers=1,
    )
    print(f"{profile}, {trace}, {method}, {engine}", flush=True)
    for load, rows in results.repeats.groupby("concurrency"):
        tok_s = rows.pivot(index="repeat", columns="policy", values="output_tok_s")
        ours, best = tok_s.pop("priced"), tok_s.mean().idxmax()
        gains = 100 * (np.array([ours / tok_s[best], ours / tok_s["dspark"]]).T - 1)
        (over_best, over_dspark), widths = gains.mean(axis=0), half_width(gains, 0.975)
        print(
            f"  {load}: {over_best:+.1f} ± {widths[0]:.1f}% over {best}, "
            f"{over_dspark:+.1f} ± {widths[1]:.1f}% over dspark"
        )
