"""Everything that is asked of NVIDIA's `aisimulate` package."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from dspark_sim.errors import InputError, suggest

MEMORY_FRACTION = 0.9
_SHORT_CONTEXT = 128  # where attention's time is nearly all projections


class Deployment(NamedTuple):
    model: str
    gpu: str
    tp: int = 1
    ep: int | None = None  # by default, experts are spread over all the GPUs
    backend: str = "vllm"
    kv: str = "auto"


class Op(NamedTuple):
    name: str
    ms: float
    source: str  # silicon, mixed, empirical or sol


@contextmanager
def as_input_errors(deployment: Deployment) -> Iterator[None]:
    """The package refuses a shape or a missing table with errors of many kinds."""
    try:
        yield
    except InputError:
        raise
    except (AssertionError, LookupError, OSError, RuntimeError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        fix = "Try another --tp, --ep, --kv, --backend or --gpu."
        if "no KV budget" in cause:
            cause, fix = "its weights leave no memory for KV", "Raise --tp."
        elif "no queryable versions" in cause or "data directory not found" in cause:
            cause = "that GPU was not timed with that engine"
        raise InputError(
            f"NVIDIA's timings cannot price {deployment.model} on {deployment.tp}×{deployment.gpu} "
            f"with {deployment.backend}: {cause:.400}. {fix}"
        ) from None


class Timings:
    """One deployment's kernels. Call it within `as_input_errors`."""

    def __init__(self, wanted: Deployment) -> None:
        try:
            from aisimulate_core import sdk
            from aisimulate_core.sdk import common, models, perf_database, utils
        except ImportError as error:
            raise InputError(
                f"composing needs NVIDIA's aisimulate package ({error}). Install the `nvidia` "
                "extra, best in an environment of its own: in a clone of dspark-sim, run "
                "`pip install '.[nvidia]'`."
            ) from None
        model = wanted.model
        if not (Path(model) / "config.json").is_file():  # any other name would be downloaded
            model = _known("--model", model, common.DefaultHFModels)
        gpu = _known("--gpu", wanted.gpu, common.SupportedSystems)
        try:
            self.config: dict[str, Any] = utils.get_model_config_from_model_path(model)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else f"{error!s:.300}"
            raise InputError(
                f"{model}/config.json: NVIDIA's package cannot use it: {cause}. Give the Hugging "
                "Face config of an architecture that it knows."
            ) from None
        ep, self._sizes = _parallel_sizes(wanted, has_experts=bool(self.config["num_experts"]))
        kv = _engines_kv(self.config["raw_config"]) if wanted.kv == "auto" else wanted.kv
        self.deployment = wanted._replace(model=model, gpu=gpu, ep=ep, kv=kv)
        # Left to itself, the package gives FP8 weights an FP8 cache, which engines do not.
        self._types = {"kvcache_quant_mode": "fp8"}
        if kv != "fp8":
            self._types = {"kvcache_quant_mode": "bfloat16", "fmha_quant_mode": "bfloat16"}
        modes = {
            "kvcache_quant_mode": common.KVCacheQuantMode,
            "fmha_quant_mode": common.FMHAQuantMode,
        }
        types = {key: modes[key][name] for key, name in self._types.items()}
        self.backend_version = perf_database.resolve_query_version(gpu, wanted.backend, "current")
        self._sdk, self._names = sdk, (model, gpu, wanted.backend, self.backend_version)
        self._engine = self.compile()
        self.model = models.get_model(
            model, sdk.ModelConfig(**self._sizes, **types), wanted.backend
        )
        self._decode = functools.cache(functools.partial(decode_ops, self._engine))

        # Latent attention goes by other names, but only attention grows with the context.
        short, long = self._decode(64, _SHORT_CONTEXT), self._decode(64, 4096)
        changed = {op.name for op in set(short) ^ set(long)}
        self._attention = changed | {op.name for op in short if "attention" in op.name}
        self.fused_attention = not any("qkv" in op.name for op in short)

    def compile(self, **options: Any) -> Any:
        return self._sdk.EngineHandle.compile(
            *self._names[:3],
            backend_version=self.backend_version,
            **self._sizes,
            **self._types,
            **options,
        )

    def verify_ms(self, requests: int, tokens: int, context: int) -> float:
        """A request reads its KV once, however many of its tokens are verified."""
        ms = sum(op.ms for op in self._decode(tokens, context) if op.name not in self._attention)
        ms += self._attention_ms(requests, context)
        if self.fused_attention:  # its projections are paid for every token
            short = min(context, _SHORT_CONTEXT)
            ms += max(0, self._attention_ms(tokens, short) - self._attention_ms(requests, short))
        return ms

    def head_ms(self, tokens: int, context: int) -> float:
        return sum(op.ms for op in self._decode(tokens, context) if "logits" in op.name)

    def prefill_ms(self, requests: int, chunk: int, prefix: int) -> float:
        return float(self._engine.predict_prefill_latency(requests, prefix + chunk, prefix))

    def kv_tokens(self, context: int) -> int:
        """From the bytes, since some models keep much fixed state for each request."""
        memory = self._sdk.estimate_kv_cache(
            *self._names,
            max_num_tokens=8192,
            max_batch_size=256,
            memory_fraction_kind="of_free" if self.deployment.backend == "trtllm" else "of_total",
            memory_fraction_value=MEMORY_FRACTION,
            **self._sizes,
            **self._types,
        )
        request_bytes = self.model.get_kvcache_bytes_per_sequence(context)
        return int(memory["total_kv_size_bytes"] * context // request_bytes)

    def precision(self) -> dict[str, str]:
        parts = ("gemm", "kvcache", *(["moe"] if self.deployment.ep else []))
        return {part: getattr(self.model.config, f"{part}_quant_mode").name for part in parts}

    def source_shares(self, requests: int, context: int) -> dict[str, float]:
        """How much of a decode step's time comes from each kind of source."""
        ms: dict[str, float] = defaultdict(float)
        for op in self._decode(requests, context):
            ms[op.source] += op.ms
        return {source: round(ms[source] / sum(ms.values()), 3) for source in sorted(ms)}

    def _attention_ms(self, requests: int, context: int) -> float:
        return sum(op.ms for op in self._decode(requests, context) if op.name in self._attention)


def decode_ops(engine: Any, requests: int, context: int) -> list[Op]:
    return _ops(engine.decode_step_per_op(requests, context, 2))


def prefill_ops(engine: Any, tokens: int) -> list[Op]:
    return _ops(engine.run_static_per_op(batch_size=1, isl=tokens, osl=1, mode="static_ctx")[0])


def _ops(rows: Iterable[tuple[str, float, float, str]]) -> list[Op]:
    return [Op(name, ms, source) for name, ms, _, source in rows]


def _engines_kv(config: dict[str, Any]) -> str:
    is_declared = str(config.get("kv_cache_quant_algo")).lower() == "fp8"
    return "fp8" if is_declared or "deepseek_v4" in config.get("model_type", "") else "bf16"


def _known(flag: str, name: str, choices: Iterable[str]) -> str:
    """Case does not matter, a model may omit its owner, and a GPU its `_sxm`."""
    spellings = {choice.lower(): choice for choice in sorted(choices)}
    short = {key.split("/")[-1].removesuffix("_sxm"): full for key, full in spellings.items()}
    if found := (short | spellings).get(name.lower()):
        return found
    hint = suggest(name.split("/")[-1], short)
    folder = " A folder with a config.json also serves." if flag == "--model" else ""
    raise InputError(f"{flag}: NVIDIA's package does not know '{name}'. {hint}{folder}")


def _parallel_sizes(wanted: Deployment, has_experts: bool) -> tuple[int | None, dict[str, int]]:
    if not has_experts:
        if wanted.ep not in (None, 1):
            raise InputError(f"--ep: {wanted.model} has no experts. Leave the option out.")
        return None, {"tp_size": wanted.tp}
    ep = wanted.ep or wanted.tp
    if wanted.tp % ep:
        raise InputError(f"--ep: {ep} does not divide --tp ({wanted.tp}). Choose one that does.")
    return ep, {"tp_size": wanted.tp, "moe_tp_size": wanted.tp // ep, "moe_ep_size": ep}
