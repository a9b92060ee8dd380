"""dspark-sim and NVIDIA's AISimulate on the same job, in turn, on one core of a quiet machine.

Start-up is the same command with one request. Exits 1 if a target is missed.
"""

import argparse
import csv
import json
import sys
import tempfile
from functools import partial
from pathlib import Path

import timing
from timing import Usage

REQUESTS, CONCURRENCY, TRIALS = 40_000, 128, 5
LEAST_WHOLE_RATIO, LEAST_NET_RATIO = 2, 2.5

# The shape of DeepSeek's DSpark drafter for Qwen3-8B, which AISimulate prices drafting from.
_DRAFTER = {
    "block_size": 7,
    "markov_rank": 256,
    "target_layer_ids": [1, 9, 17, 25, 33],
    "num_hidden_layers": 5,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "vocab_size": 151936,
}


def run_ours(folder: Path, requests: int) -> tuple[Usage, float]:
    """Also returns the output tokens that were simulated."""
    usage, out = timing.time_run(timing.job(requests, CONCURRENCY), folder)
    with (out / "summary.csv").open() as summary:
        return usage, float(next(csv.DictReader(summary))["output_tokens"])


def run_theirs(program: str, folder: Path, requests: int) -> tuple[Usage, float]:
    lengths = {"input_tokens": timing.INPUT_TOKENS, "output_tokens": timing.OUTPUT_TOKENS}
    worker = {
        "scheduler": {
            "max_batched_tokens": timing.MAX_BATCHED_TOKENS,
            "max_sequences": timing.MAX_SEQS,
        },
        "kv_cache": {
            "block_size": timing.BLOCK_TOKENS,
            "capacity": {"type": "fixed", "blocks": timing.KV_BLOCKS},
        },
    }
    job = {
        "traffic": {
            "source": {"type": "synthetic", **lengths},
            "load": {"type": "concurrency", "concurrency": CONCURRENCY},
            "stop": {"requests": requests},
        },
        "engine": {
            "mode": "aggregated",
            "model": "Qwen/Qwen3-8B",
            "hardware": "h100_sxm",
            "backend": "vllm",
            "backend_version": "0.24.0",
            "workers": {"aggregated": worker},
            "speculation": {
                "kind": "dspark",
                "params": {"num_draft_tokens": timing.DRAFTS},
                "expected_accepted_tokens": 3.0,
                "draft_config": _DRAFTER,
            },
        },
    }
    file, out = folder / "peer.yaml", folder / "peer"
    file.write_text(json.dumps(job))
    usage = timing.time_process(
        [program, "predict", "-c", file, "--output-dir", out, "--overwrite"]
    )
    return usage, json.loads((out / "prediction.json").read_text())["total_output_tokens"]


def measure(program: str, folder: Path) -> dict[str, list[Usage]]:
    """By simulator: start-up, and the whole job."""
    runs = {"dspark-sim": run_ours, "AISimulate": partial(run_theirs, program)}
    trials: dict[tuple[str, int], list[Usage]] = {}
    for run in runs.values():
        run(folder, 1)  # compile, and fill the disk cache
    for _ in range(TRIALS):
        for requests in (1, REQUESTS):
            for name, run in runs.items():
                usage, tokens = run(folder, requests)
                if tokens != requests * timing.OUTPUT_TOKENS:
                    sys.exit(f"{name} simulated {tokens:,} tokens for {requests:,} requests.")
                trials.setdefault((name, requests), []).append(usage)
    return {name: [timing.median(trials[name, size]) for size in (1, REQUESTS)] for name in runs}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("aisimulate", help="the path of the `aisimulate` program")
    with tempfile.TemporaryDirectory() as folder:
        usages = measure(parser.parse_args().aisimulate, Path(folder))

    print("| | Whole, CPU s | Start-up | Net | Million tokens per net CPU s | Peak MiB |")
    for name, (start, whole) in usages.items():
        net_s = whole.cpu_s - start.cpu_s
        speed = (REQUESTS - 1) * timing.OUTPUT_TOKENS / net_s / 1e6
        seconds = f"{whole.cpu_s:.2f} | {start.cpu_s:.2f} | {net_s:.2f}"
        print(f"| {name} | {seconds} | {speed:.1f} | {whole.peak_mib:.0f} |")
    (our_start, ours), (their_start, theirs) = usages.values()
    whole_ratio = theirs.cpu_s / ours.cpu_s
    net_ratio = (theirs.cpu_s - their_start.cpu_s) / (ours.cpu_s - our_start.cpu_s)
    print(f"{whole_ratio:.1f} times as fast as a whole process, and {net_ratio:.1f} times net.")
    return timing.verdict(
        {
            f"{LEAST_WHOLE_RATIO} times as a whole process": whole_ratio >= LEAST_WHOLE_RATIO,
            f"{LEAST_NET_RATIO} times net of start-up": net_ratio >= LEAST_NET_RATIO,
            "no more memory": ours.peak_mib <= theirs.peak_mib,
        }
    )


if __name__ == "__main__":
    sys.exit(main())
