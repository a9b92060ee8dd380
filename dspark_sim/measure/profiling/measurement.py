"""From a Hugging Face config to a measured profile."""

import platform
import statistics
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import torch

from dspark_sim.errors import InputError
from dspark_sim.measure import OnProgress
from dspark_sim.measure.drafters import checkpoint
from dspark_sim.measure.drafters.config import DrafterConfig, config_for_target, spread_layers
from dspark_sim.measure.drafters.network import WEIGHT_STD
from dspark_sim.measure.loading import Hardware, choose_hardware, load_config, public_name, versions
from dspark_sim.measure.profiling.bench import GRAPH_SIZES, Bench, Curve, Grid
from dspark_sim.measure.profiling.random_model import RandomModel, build_random_model
from dspark_sim.measure.profiling.stopwatch import Stopwatch, require_memory
from dspark_sim.profiles.profile import Profile

_RELEASED_LAYERS, _RELEASED_RANK = 5, 256
_USABLE_MEMORY_SHARE = 0.9
_NOISY_SPREAD = 0.1


@dataclass(frozen=True)
class Measurement:
    """None stands for a default that depends on the device or the drafter."""

    model: str
    drafter: str | None
    gamma: int | None
    context_tokens: int | None
    max_requests: int | None
    max_tokens: int | None
    layers: int | None
    repeats: int
    device: str
    precision: str


def measure_profile(asked: Measurement, on_progress: OnProgress) -> Profile:
    hardware = choose_hardware(asked.device, asked.precision)
    on_gpu = hardware.device.type == "cuda"
    if on_gpu:
        torch.cuda.set_device(hardware.device.index or 0)
    config = load_config(asked.model, "--model")
    given = checkpoint.read_config(asked.drafter, "--drafter") if asked.drafter else None
    if given:
        checkpoint.check_fits_target(given, config, str(asked.drafter), "--drafter")
    draft_model = load_config(asked.drafter, "--drafter") if asked.drafter and not given else None
    grid = Grid(
        gamma=checkpoint.block_size(given, asked.drafter, asked.gamma),
        context_tokens=asked.context_tokens or (1024 if on_gpu else 256),
        max_requests=asked.max_requests or (256 if on_gpu else 16),
        max_tokens=asked.max_tokens or (8192 if on_gpu else 512),
        graphs=on_gpu,
    )
    needs = grid.needs(config.vocab_size)
    bench = Bench(grid, Stopwatch(hardware.device, asked.repeats), on_progress)

    target = build_random_model(config, "--model", hardware, needs, asked.layers)
    slopes = bench.slopes(target)
    if not (verify := bench.verify(target, slopes)):
        raise InputError(
            "--model: memory ran out at the first step. Lower --layers or --context-tokens."
        )
    fields: dict[str, Any] = {"version": 1, "gpus": 1, "verify": verify, **slopes._asdict()}
    if on_gpu and (graphs := list(takewhile(verify["tokens"].__contains__, GRAPH_SIZES))):
        fields["graph_limit"] = graphs[-1]  # a step would be padded across any size that is missing
    if kv_tokens := _kv_tokens(target, hardware):
        fields["kv_tokens"] = kv_tokens
    caveats = _target_caveats(target, hardware, grid, kv_tokens)
    del target

    drafts = {}
    for kind, layers, rank in (
        ("block", _RELEASED_LAYERS, _RELEASED_RANK),
        ("autoregressive", None, 0),
    ):
        if draft_model and not layers:
            drafts[kind] = bench.model_draft(
                build_random_model(draft_model, "--drafter", hardware, needs)
            )
        else:
            usual = config_for_target(
                config, spread_layers(config.num_hidden_layers), grid.gamma, layers, rank
            )
            drafts[kind] = _time_network(
                bench, given if given and given.is_block == bool(layers) else usual, hardware
            )
    fields["draft"] = {kind: curve for kind, curve in drafts.items() if curve}
    fields["provenance"] = _provenance(asked, bench, hardware, caveats)
    return Profile.model_validate(fields)


def _time_network(bench: Bench, config: DrafterConfig, hardware: Hardware) -> Curve:
    with torch.device("meta"):
        network = checkpoint.new_network(config)
    try:
        require_memory(
            sum(map(torch.numel, network.parameters())) * hardware.dtype.itemsize, hardware.device
        )
        tensors = {name: _random_like(own, hardware) for name, own in network.state_dict().items()}
    except torch.OutOfMemoryError:
        bench.cut_short.append("a drafter's weights")
        return {}
    network.load_state_dict(tensors, assign=True)
    return bench.network_draft(checkpoint.to_hardware(network, hardware))


def _random_like(tensor: torch.Tensor, hardware: Hardware) -> torch.Tensor:
    if not tensor.is_floating_point():  # the token ids of a reduced vocabulary
        return torch.arange(len(tensor), device=hardware.device)
    weights = torch.empty_like(tensor, device=hardware.device, dtype=hardware.dtype)
    return weights.normal_(std=WEIGHT_STD)


def _kv_tokens(target: RandomModel, hardware: Hardware) -> int | None:
    if hardware.device.type != "cuda":
        return None
    usable_bytes = _USABLE_MEMORY_SHARE * torch.cuda.mem_get_info(hardware.device)[1]
    return max(0, int((usable_bytes - target.weight_bytes) / target.kv_bytes_per_token)) or None


def _target_caveats(
    target: RandomModel, hardware: Hardware, grid: Grid, kv_tokens: int | None
) -> list[str]:
    caveats = [
        "These are plain torch kernels, which are slower than an engine's. An engine's own host "
        "time is left out.",
        f"Decodes and drafters were timed at {grid.context_tokens:,} tokens of context. A prefill "
        "is charged the output head for as many tokens as a decode step of its size.",
    ]
    config = target.config
    if target.layers < config.num_hidden_layers:
        caveats.append(
            f"Only {target.layers} of {config.num_hidden_layers} layers were timed, and their "
            "time was scaled up. No communication between devices is included."
        )
    if getattr(config, "num_experts_per_tok", None):
        caveats.append("Random weights spread tokens over the experts more evenly than real ones.")
    if getattr(config, "quantization_config", None):
        caveats.append(f"The model is quantised, but was timed in {hardware.precision}.")
    if kv_tokens:
        caveats.append(
            f"The KV size is {_USABLE_MEMORY_SHARE:.0%} of the GPU's memory less the target's "
            "weights. A drafter and activations take some of it."
        )
    elif hardware.device.type == "cuda":
        caveats.append("The whole model does not fit this GPU, so there is no KV size.")
    if hardware.device.type == "cuda":
        caveats.append("This release's CUDA timing code was tested on a CPU only, never on a GPU.")
    return caveats


def _provenance(
    asked: Measurement, bench: Bench, hardware: Hardware, caveats: list[str]
) -> dict[str, Any]:
    spread = statistics.median(timing.spread for timing in bench.timings.values())
    if spread > _NOISY_SPREAD:
        caveats.append(f"The device was busy: a typical timing's quartiles are {spread:.0%} apart.")
    if bench.stopwatch.uncaptured:
        caveats.append(
            f"{bench.stopwatch.uncaptured} timings refused a CUDA graph, so include launch time."
        )
    caveats += [f"Memory ran out in {what}. The rest is kept." for what in bench.cut_short]
    drafters = f"{public_name(asked.drafter)}, and otherwise " if asked.drafter else ""
    return {
        "kind": "measured",
        "model": public_name(asked.model),
        "hardware": str(hardware) if hardware.device.type == "cuda" else _cpu_name(hardware),
        "source": f"dspark-sim profile measure, with random weights: medians of {asked.repeats}. "
        f"Drafters: {drafters}a five-layer DSpark and a one-layer MTP head.",
        "caveats": caveats,
        "details": {
            "gamma": bench.grid.gamma,
            "versions": versions() | ({"cuda": torch.version.cuda} if torch.version.cuda else {}),
            "median_ms_and_relative_interquartile_range": {
                what: [float(f"{ms:.4g}"), round(own, 3)]
                for what, (ms, own) in bench.timings.items()
            },
        },
    }


def _cpu_name(hardware: Hardware) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    name = next(names, platform.processor() or platform.machine())
    return f"{name} CPU, threads: {torch.get_num_threads()}, {hardware.precision}"
