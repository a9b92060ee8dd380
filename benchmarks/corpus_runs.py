"""Makes the bundled corpus from a table of public runs: python benchmarks/corpus_runs.py runs.csv

A run is left out only if its inputs are unknown: the model's config, or what was verified and
accepted. None is left out for its result.
"""

import sys

import pandas as pd

from dspark_sim.studies.validation.case import PUBLISHED

FAMILIES = {
    "Llama": "Llama",
    "Qwen3-": "Qwen3",
    r"Qwen3\.": "Qwen3.5",
    "DeepSeek-(?:R1|V3)": "DeepSeek-V3",
    "DeepSeek-V4": "DeepSeek-V4",
    "GLM": "GLM",
    "gpt-oss": "gpt-oss",
    "[Gg]emma": "Gemma",
    "Nemotron": "Nemotron",
    "Muse": "Muse",
}
COLUMNS = [
    "source",
    "family",
    "model",
    "gpu",
    "tp",
    "ep",
    "dp",
    "engine",
    "weights",
    "kv",
    "method",
    "k",
    "accept_len",
    "concurrency",
    "rate",
    "burstiness",
    "max_running",
    "requests",
    "input_tokens",
    "output_tokens",
    "lengths",
    "output_tok_s",
    "mean_tpot_ms",
    "p50_tpot_ms",
    "mean_ttft_ms",
    "deployment",
]


def main(path):
    runs = pd.read_csv(path)

    def note(key):
        return runs["notes"].str.extract(rf"\b{key}=([^;]*)")[0]

    runs["accept_len"] = runs["accept_len"].fillna(note("implied_accept_len").astype(float))
    runs["accept_len"] = runs["accept_len"].clip(1, runs["k"] + 1)
    for pattern, family in FAMILIES.items():
        runs.loc[runs["model"].str.contains(pattern), "family"] = family
    workload = note("workload")
    runs["lengths"] = "fixed"
    runs.loc[workload.str.contains("ratio 0.8"), "lengths"] = "ratio-0.8"
    runs.loc[workload.eq("random"), "lengths"] = "ratio-0.8"  # known only to vary
    runs.loc[workload.str.contains("sharegpt"), "lengths"] = "sharegpt"
    runs = runs.assign(
        weights=runs["weights_dtype"].replace("fp8+mxfp4_experts", "mxfp4"),
        kv=runs["kv_dtype"].fillna("auto"),
        method=runs["speculation"].replace({"eagle3": "eagle", "none": None}),
        concurrency=runs["max_concurrency"],
        rate=runs["request_rate"].replace(float("inf"), None),
        burstiness=note("burstiness"),
        max_running=note("max_running"),
        requests=runs["completed"],
        output_tok_s=runs["output_throughput"],
        p50_tpot_ms=runs["median_tpot_ms"].where(runs["mean_tpot_ms"].isna()),
        deployment=runs["deployment"].factorize()[0],
    )
    unknown = {
        "config": note("flags").str.contains("no_config", na=False),
        "number of verified drafts": runs["speculation"].str.endswith("adaptive"),
        "acceptance": runs["method"].notna() & runs["accept_len"].isna(),
    }
    for what, rows in unknown.items():
        print(f"{rows[runs.index].sum()} runs have no {what}.")
        runs = runs[~rows[runs.index]]
    runs[COLUMNS].to_csv(PUBLISHED / "corpus.csv", index=False, float_format="%.6g")
    print(f"{len(runs)} runs of {runs['deployment'].nunique()} deployments are kept.")


if __name__ == "__main__":
    main(sys.argv[1])
