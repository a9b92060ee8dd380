"""From a deployment to its profile."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dspark_sim.errors import InputError
from dspark_sim.profiles.estimate import timing
from dspark_sim.profiles.estimate.architecture import Checkpoint
from dspark_sim.profiles.estimate.breakdown import Breakdown
from dspark_sim.profiles.estimate.catalogue import find_model
from dspark_sim.profiles.estimate.deployment import Deployment
from dspark_sim.profiles.estimate.drafts import (
    DraftModel,
    draft_models,
    pass_ms,
    pass_read_ms,
    reading_ms_per_token,
)
from dspark_sim.profiles.estimate.gpus import Gpu, find_gpu
from dspark_sim.profiles.estimate.memory import GIB, Memory, memory_of
from dspark_sim.profiles.estimate.shard import Layout, Shard, shard_of, tflops
from dspark_sim.profiles.estimate.timing import GRAPH_LIMIT, Constants
from dspark_sim.profiles.profile import ErrorBand, KvBytes, Profile

CONTEXT_TOKENS = 2048  # at which `kv_tokens` is stated
_LOADED_TOKENS = 32_768  # of a hit on the host, over which windows and states are spread
_HOST_LINK_SHARE = 0.8  # of its nominal rate: assumed
_DATA_PARALLEL_BAND = ErrorBand(low=-0.53, high=0.34)  # of the corpus's 67 such runs
_MAX_TP = 64
_GRAPH_SIZES = [1, 2, 4, *range(8, 256, 8), *range(256, GRAPH_LIMIT + 1, 16)]
_EAGER_SIZES = [GRAPH_LIMIT + 1, *(n << power for power in range(8, 15) for n in (3, 4))]
_SHOWN_TOKENS = [1, 8, 64, 512, 2048, 8192]
_REQUESTS = [1 << power for power in range(13)]


class LayoutError(InputError):
    """This model cannot be split this way."""


class DoesNotFitError(LayoutError):
    """Its weights leave the GPUs no room for a KV pool."""


def estimate_profile(deployment: Deployment, folder: Path = Path()) -> Profile:
    """Paths are taken from `folder`. It raises `LayoutError` where another layout might do."""
    return Replica.of(deployment, folder).profile()


@dataclass(frozen=True)
class Replica:
    """A deployment whose model and GPU have been found."""

    deployment: Deployment
    checkpoint: Checkpoint
    gpu: Gpu
    layout: Layout

    @classmethod
    def of(cls, deployment: Deployment, folder: Path = Path()) -> "Replica":
        if deployment.tp == "auto":
            raise InputError(
                "`tp: auto` is for `plan`, in the experiment's own `profile`. Give a number."
            )
        gpu = find_gpu(deployment.gpu, folder)
        checkpoint = find_model(deployment.model, folder).stored_as(deployment.weights)
        return cls(deployment, checkpoint, gpu, Layout(deployment.tp, deployment.ep, deployment.dp))

    @property
    def kv(self) -> str:
        stated = [kv for kv in (self.deployment.kv, self.checkpoint.kv) if kv != "auto"]
        return stated[0] if stated else "fp16" if self.checkpoint.weights == "fp16" else "bf16"

    @cached_property
    def shard(self) -> Shard:
        return shard_of(self.checkpoint, self.gpu, self.layout, self.kv)

    def draft_shard(self, drafter: DraftModel) -> Shard:
        return shard_of(drafter.checkpoint, self.gpu, self.layout, self.kv)

    def memory(self, drafter: DraftModel | None = None) -> Memory:
        extra = 0.0
        if drafter:
            own = self.draft_shard(drafter)
            extra = own.dense_bytes + own.expert_bytes
            extra += 0 if drafter.shares_embeddings else own.head_bytes
        asked = self.deployment
        return memory_of(self.shard, self.gpu, asked.engine, asked.memory_fraction, extra)

    def kv_bytes(self, drafter: DraftModel | None = None) -> KvBytes:
        shards = [self.shard, *([self.draft_shard(drafter)] if drafter else [])]
        return KvBytes(
            context_tokens=CONTEXT_TOKENS,
            per_token=round(sum(own.kv_bytes for own in shards)),
            per_window_token=round(sum(own.window_kv_bytes for own in shards)),
            per_request=round(sum(own.request_bytes for own in shards)),
        )

    def kv_tokens(self, drafter: DraftModel | None = None) -> int:
        each = self.kv_bytes(drafter).mean_per_token(CONTEXT_TOKENS, self.shard.window_tokens)
        return max(0, int(self.memory(drafter).kv_pool / each))

    def host_kv_ms_per_token(self) -> float:
        """Each GPU loads its own part over its own link."""
        each = self.kv_bytes().mean_per_token(_LOADED_TOKENS, self.shard.window_tokens)
        return each / (_HOST_LINK_SHARE * self.gpu.host_link_gb_s * 1e6)

    def check(self) -> None:
        self._check_layout()
        if self.kv_tokens() >= CONTEXT_TOKENS:
            return
        memory, layout = self.memory(), self.layout
        larger = (replace(self, layout=replace(layout, tp=tp)) for tp in self._tp_sizes())
        fitting = (own.layout.tp for own in larger if own.kv_tokens() >= CONTEXT_TOKENS)
        fix = "No `tp` is enough. Choose a larger GPU, narrower `weights`, or a higher `dp`."
        if smallest := next(fitting, None):
            fix = f"The smallest `tp` that fits is {smallest}."
        fix = " ".join([fix, *self.checkpoint.caveats])
        raise DoesNotFitError(
            f"{self.deployment.model} does not fit on {layout.gpus} × {self.gpu.name}: its "
            f"{self.checkpoint.weights} weights take {memory.weights / GIB:,.1f} GiB of each GPU's "
            f"{memory.total / GIB:,.1f}, and the engine keeps "
            f"{(memory.activations + memory.unused) / GIB:,.1f}, which leaves no KV pool. {fix}"
        )

    def _tp_sizes(self) -> list[int]:
        groups = self.checkpoint.architecture.attention
        return [
            tp
            for tp in range(1, max(_MAX_TP, self.layout.tp) + 1)
            if all(own.heads % tp == 0 for own in groups)
            and all(max(tp, own.kv_heads) % min(tp, own.kv_heads) == 0 for own in groups)
        ]

    def _check_layout(self) -> None:
        layout, model, name = self.layout, self.checkpoint.architecture, self.deployment.model
        if layout.tp not in (sizes := self._tp_sizes()):
            first = min(model.attention, key=lambda own: own.state_bytes)
            raise LayoutError(
                f"tp {layout.tp} does not divide the heads of {name} ({first.heads} attention "
                f"heads, {first.kv_heads} KV). Choose from: {', '.join(map(str, sizes))}."
            )
        if not model.experts and max(layout.ep, layout.dp) > 1:
            raise LayoutError(
                f"{name} has no experts, so `ep` and `dp` must be 1. For copies of it, set "
                "`cluster.replicas`."
            )
        if layout.gpus % layout.ep or (model.experts and layout.ep > model.experts.count):
            raise LayoutError(
                f"ep {layout.ep} must divide the replica's {layout.gpus} GPUs (tp × dp), and be "
                "no more than the experts. Raise `tp` or `dp`, or lower `ep`."
            )

    def constants(self, calibration: dict[str, Any] | None = None) -> Constants:
        stated = calibration or timing.calibration()
        return timing.constants_in(stated, self.deployment.engine, self.gpu.generation)

    def profile(self, calibration: dict[str, Any] | None = None) -> Profile:
        self.check()
        shard, c = self.shard, self.constants(calibration)
        sizes = _GRAPH_SIZES + _EAGER_SIZES
        read_ms, window_read_ms = timing.read_ms(shard, c)
        pair_ms, window_pair_ms = timing.prefill_pair_ms(shard, c)
        window = {
            "tokens": shard.window_tokens,
            "kv_read_ms_per_token": _rounded(window_read_ms),
            "prefill_attention_ms_per_pair": _rounded(window_pair_ms),
        }
        drafters = draft_models(self.checkpoint)
        fields = {
            "version": 1,
            "gpus": self.layout.tp,
            "dp_ranks": self.layout.dp if self.layout.dp > 1 else None,
            "verify": {
                "tokens": sizes,
                "ms": _rounded(timing.forward_ms(shard, c, np.array(sizes))),
            },
            "graph_limit": GRAPH_LIMIT,
            "draft": {kind: self._draft_curve(own, c) for kind, own in drafters.items()},
            "host_ms_per_step": _rounded(c.step_ms),
            "host_ms_per_request": _rounded(timing.request_ms(shard, c)),
            "kv_read_ms_per_token": _rounded(read_ms),
            "prefill_attention_ms_per_pair": _rounded(pair_ms),
            "window": window if shard.window_tokens else None,
            "prefill": "first" if self.deployment.engine in ("sglang", "atom") else "chunked",
            "pipeline_steps": 1,
            "frontend_ms": _rounded(c.frontend_ms),
            "kv_tokens": self.kv_tokens(),
            "kv_bytes": self.kv_bytes(),
            "host_kv_ms_per_token": _rounded(self.host_kv_ms_per_token()),
            "max_context": self.checkpoint.architecture.max_context,
            "provenance": {
                "kind": "estimated",
                "source": "dspark-sim profile estimate, from the model's config and a data sheet.",
                "model": self.deployment.model,
                "hardware": f"{self.layout.gpus} × {self.gpu.name}",
                "caveats": list(self._caveats()),
                "details": {
                    "deployment": self.deployment.model_dump(),
                    "mtp_layers": self.checkpoint.architecture.mtp_layers,
                    "breakdown": self._breakdown(c, drafters).model_dump(),
                },
            },
        }
        profile = Profile.model_validate({k: v for k, v in fields.items() if v is not None})
        band = _DATA_PARALLEL_BAND if self.layout.dp > 1 else profile.band
        return profile.model_copy(update={"error_band": band})

    def _draft_curve(self, drafter: DraftModel, c: Constants) -> dict[str, Any]:
        shard, each = self.draft_shard(drafter), drafter.tokens_per_request
        return {
            "requests": _REQUESTS,
            "ms": _rounded(pass_ms(shard, self.shard, c, np.array(_REQUESTS), each)),
            "kv_read_ms_per_token": _rounded(pass_read_ms(shard, self.shard, c, each)),
            "ms_per_token": _rounded(reading_ms_per_token(shard, c, drafter.reads_in_full)),
            "kv_share": _rounded(self.kv_tokens(drafter) / self.kv_tokens()),
        }

    def _breakdown(self, c: Constants, drafters: dict[str, DraftModel]) -> Breakdown:
        model, shard, gpu = self.checkpoint.architecture, self.shard, self.gpu
        memory, size, tokens = self.memory(), self.kv_bytes(), np.array(_SHOWN_TOKENS)
        types: str = self.checkpoint.weights
        if self.checkpoint.attention_weights != types:
            types += f", with attention and shared experts in {self.checkpoint.attention_weights}"
        kinds = Counter(own.kind for own in model.attention for _ in range(own.layers))
        layers = [f"{count} {kind}" for kind, count in kinds.items()]
        parts = timing.forward_parts(shard, c, tokens)
        total = timing.forward_ms(shard, c, tokens)
        touched = timing.touched_share(shard, c, timing.routed_tokens(shard, c, tokens))
        read = shard.dense_bytes + shard.head_bytes + shard.expert_bytes * touched
        work = {"GB of weights read": read / 1e9}
        if model.experts:
            work["share of experts read"] = touched
        times = {
            "dense products": parts.dense,
            "experts": parts.experts,
            "activations": parts.activations,
            "collectives": parts.collectives,
            "kernels' floor": parts.floor,
            "waiting for launches": np.maximum(0, total - sum(parts)),
            "in all": total,
        }
        return Breakdown(
            model={
                "parameters": f"{model.params / 1e9:,.1f} billion, "
                f"{model.active_params / 1e9:,.1f} active",
                "layers of attention": ", ".join(layers),
                "weights": types,
                "KV on one GPU": f"{self.kv}, {size.per_token:,} bytes a token"
                + f", {size.per_window_token:,} more within the window"
                * bool(size.per_window_token)
                + f", {size.per_request:,} a request" * bool(size.per_request),
                "GPU": f"{gpu.bandwidth_gb_s:,g} GB/s, {gpu.bf16_tflops:,g} TFLOPS in 16 bits",
            },
            memory_gib={
                part: _rounded(size / GIB)
                for part, size in {
                    "weights": memory.weights,
                    "activations and runtime": memory.activations,
                    "left unused by the engine": memory.unused,
                    "KV pool": memory.kv_pool,
                    "in all": memory.total,
                }.items()
            },
            tokens=_SHOWN_TOKENS,
            work={name: _rounded(values) for name, values in work.items()},
            forward_ms={
                f"ms, {name}": _rounded(ms) for name, ms in times.items() if np.any(ms > 1e-9)
            },
            drafters={kind: own.description for kind, own in drafters.items()},
        )

    def _caveats(self) -> Iterator[str]:
        yield from self.checkpoint.caveats
        if beyond := list(self._beyond_corpus()):
            yield (
                "The estimate lies outside what it was validated on: no run had "
                f"{', or '.join(beyond)}. Its error may be larger than its band."
            )
        if "bandwidth_gb_s" in self.gpu.unchecked:
            yield f"The data sheet of {self.gpu.name} was not checked against a source."
        if self.layout.dp > 1:
            yield (
                "Data-parallel ranks are taken to prefill whenever each has a prompt. An engine "
                "that gathers their prefills can be twice as fast on long prompts."
            )
        for weights in dict.fromkeys([self.checkpoint.weights, self.checkpoint.attention_weights]):
            if weights != "int4" and tflops(self.gpu, weights) is None:
                yield (
                    f"{self.gpu.name} has no {weights} kernels. The weights are taken to be stored "
                    f"as {weights} and multiplied in 16 bits, as engines do with Marlin."
                )

    def _beyond_corpus(self) -> Iterator[str]:
        covered, layout, gpu = timing.calibration()["coverage"], self.layout, self.gpu
        model, engine = self.checkpoint.architecture, self.deployment.engine
        if gpu.name not in covered["gpus"]:
            yield f"the GPU {gpu.name}"
        elif gpu.generation not in covered["generations_by_engine"][engine]:
            yield f"{engine} on a GPU like {gpu.name}"
        if layout.gpus > gpu.gpus_per_node and layout.dp == 1:
            yield "tensor parallelism across nodes"
        elif layout.gpus > covered["most_gpus"]:
            yield f"over {covered['most_gpus']} GPUs"
        elif 1 < layout.gpus <= gpu.gpus_per_node and not self.shard.is_nvlink:
            yield "GPUs joined by PCIe (three did, which is too few)"
        least, most = covered["active_params"]
        if not least / 2 <= model.active_params <= most * 2:
            yield f"under {least / 1e9:.0f} or over {most / 1e9:.0f} billion active parameters"


def _rounded(values: Any) -> Any:
    """To five figures."""
    if np.ndim(values):
        return [_rounded(value) for value in values]
    return float(f"{float(values):.5g}")
