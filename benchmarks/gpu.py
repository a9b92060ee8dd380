"""Measure Qwen3-8B and Qwen3-30B-A3B on this GPU, and print them beside NVIDIA's composed timings.

The weights are random and the configs are below, so nothing is downloaded. NVIDIA's timings come
from the `nvidia` extra, or without it from a bundled profile, where there is one for the GPU.

This script has not run on a GPU. `--tiny` runs it on a CPU, with toy sizes that tell nothing.
"""

import argparse
import tempfile
import time
from pathlib import Path

import torch
import transformers

from dspark_sim.cli.console import progress, show_provenance, show_table, warn
from dspark_sim.errors import InputError
from dspark_sim.files.bundled import locate
from dspark_sim.measure.profiling.measurement import Measurement, measure_profile
from dspark_sim.profiles.compose import compose_profile
from dspark_sim.profiles.costs import Batch, costs_of, interpolate, step_cost
from dspark_sim.profiles.files import read_profile, write_profile
from dspark_sim.profiles.nvidia import Deployment

# From each model's config.json.
QWEN3 = {
    "vocab_size": 151_936,
    "num_attention_heads": 32,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
    "rope_theta": 1e6,
}
MODELS = {
    "Qwen3-8B": {
        "model_type": "qwen3",
        "num_hidden_layers": 36,
        "hidden_size": 4096,
        "intermediate_size": 12_288,
        "num_key_value_heads": 8,
    },
    "Qwen3-30B-A3B": {
        "model_type": "qwen3_moe",
        "num_hidden_layers": 48,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_key_value_heads": 4,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 768,
        "norm_topk_prob": True,
    },
}
TINY = {
    "vocab_size": 64,
    "num_hidden_layers": 1,
    "hidden_size": 16,
    "intermediate_size": 16,
    "head_dim": 8,
    "moe_intermediate_size": 8,
}
GAMMA, CONTEXT_TOKENS = 7, 1024
DECODES = [
    (1, 1),
    (1, 8),
    (8, 1),
    (32, 1),
    (32, 8),
    (128, 1),
    (128, 8),
    (256, 8),
]  # requests, width
PREFILL_TOKENS = (512, 2048, 8192)
DRAFT_REQUESTS = (1, 32, 128)


def measure(name, tiny):
    with tempfile.TemporaryDirectory() as parent, progress() as update:
        folder = Path(parent, name + "-tiny" * tiny)  # which names the profile's model
        sizes = QWEN3 | MODELS[name] | (TINY if tiny else {})
        transformers.AutoConfig.for_model(**sizes).save_pretrained(folder)
        asked = Measurement(
            model=str(folder),
            drafter=None,
            gamma=GAMMA,
            context_tokens=8 if tiny else CONTEXT_TOKENS,
            max_requests=1 if tiny else None,
            max_tokens=12 if tiny else None,
            layers=None,
            repeats=3 if tiny else 9,
            device="cpu" if tiny else "cuda",
            precision="auto",
        )
        return measure_profile(asked, update)


def composed(name, gpu):
    try:
        return compose_profile(Deployment(name, gpu), GAMMA, CONTEXT_TOKENS)[0]
    except InputError as error:
        warn(str(error))
    try:
        return read_profile(locate("profile", f"{name}-{gpu}".lower(), Path()))
    except InputError:
        return None


def step_times_ms(profile):
    """By step. One that lies beyond what the profile timed is left out."""
    costs, most_tokens, times_ms = costs_of(profile), profile.verify.tokens[-1], {}
    steps = {
        f"decode, {n} × {width} tokens": (Batch(n, context_tokens=n * CONTEXT_TOKENS), n * width)
        for n, width in DECODES
    } | {
        f"prefill, {tokens} tokens": (Batch(1, prefill_pairs=tokens * (tokens + 1) // 2), tokens)
        for tokens in PREFILL_TOKENS
    }
    for name, (batch, tokens) in steps.items():
        if tokens <= most_tokens:
            times_ms[name] = float(step_cost(costs, batch, tokens).total_ms)
    for n in DRAFT_REQUESTS:
        if (curve := profile.draft.block) and n <= curve.requests[-1]:
            times_ms[f"DSpark, {n} × {GAMMA} drafts"] = interpolate(curve.requests, curve.ms, n)
    return times_ms


def rows(measured, nvidia):
    theirs = step_times_ms(nvidia) if nvidia else {}
    for step, ms in step_times_ms(measured).items():
        beside = [f"{theirs[step]:.2f}", f"{ms / theirs[step]:.2f}"] if step in theirs else []
        yield [step, f"{ms:.2f}", *beside]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/gpu"), help="for the profiles")
    parser.add_argument("--gpu", help="NVIDIA's name for it, such as h100 (default: from torch)")
    parser.add_argument("--tiny", action="store_true", help="try the script on a CPU")
    options = parser.parse_args(arguments)
    if not options.tiny and not torch.cuda.is_available():
        parser.error("torch sees no GPU. Use --tiny to try the script on a CPU.")
    device = "NVIDIA H100" if options.tiny else torch.cuda.get_device_name()
    gpu = options.gpu or device.removeprefix("NVIDIA ").split()[0].lower()

    start_s = time.perf_counter()
    for name in MODELS:
        profile = measure(name, options.tiny)
        write_profile(profile, options.out / f"{profile.provenance.model.lower()}.yaml")
        show_provenance(profile.provenance)
        nvidia = composed(name, gpu)
        title = f"{profile.provenance.model} on {profile.provenance.hardware}"
        beside = [f"NVIDIA, {nvidia.provenance.hardware} (ms)", "ratio"] if nvidia else []
        show_table(title, ["step", "measured (ms)", *beside], rows(profile, nvidia))
    print(f"Decodes are priced at {CONTEXT_TOKENS:,} tokens of context.")
    print(f"It took {time.perf_counter() - start_s:.0f} s. The profiles are in {options.out}.")


if __name__ == "__main__":
    main()
