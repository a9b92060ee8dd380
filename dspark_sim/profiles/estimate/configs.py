"""Reading a Hugging Face config. What it does not know, it refuses or warns of by name."""

import difflib
import re
from collections import Counter
from pathlib import Path
from typing import Any

from dspark_sim.errors import InputError
from dspark_sim.files.json import read_object
from dspark_sim.limits import SETTINGS_FILE
from dspark_sim.profiles.estimate.architecture import (
    WEIGHT_BYTES,
    Architecture,
    Attention,
    Checkpoint,
    Experts,
)
from dspark_sim.profiles.estimate.deployment import KvType, WeightType

_MAX_NUMBER = 10**8
_MAX_LAYERS = 2000
_TYPO = 0.9  # how alike a misspelt key is
_NESTS = ("text_config", "llm_config", "language_config")
_LAYER_KINDS = {
    "full_attention": "full",
    "attention": "full",
    "deepseek_sparse_attention": "full",  # the indexer's keys say that it is sparse
    "sliding_attention": "sliding",
    "chunked_attention": "sliding",
    "linear_attention": "linear",
    "mamba": "mamba",
    "moe": "experts",
    "mlp": "mlp",
}
_PATTERN_KINDS = {"*": "full", "M": "mamba", "E": "experts", "-": "mlp"}
# Every how many layers one attends to all the context, where the config need not say.
_FULL_EVERY = {"gemma2": 2, "gemma3_text": 6, "cohere2": 4, "llama4_text": 4}
_TIED_BY_DEFAULT = ("gemma", "cohere")
# Where these lack the key, it does not follow from the heads, so a guess would misprice the KV.
_STATES_HEAD_DIM = ("qwen3", "gemma", "gpt_oss", "minimax_m2", "glm4_moe")
_STATES_KV_HEADS = (*_STATES_HEAD_DIM, "qwen2", "mistral", "mixtral", "nemotron_h", "llama4")
_UNGATED = ("gpt_neox", "phi", "starcoder2", "opt", "nemotron", "nemotron_h", "apertus")
# Those of the catalogue's models, and those that the rules here name.
_KNOWN_FAMILIES = {
    *("deepseek_v3", "deepseek_v32", "deepseek_v4", "kimi_k2", "minimax_m2", "mimo", "gpt_oss"),
    *("glm4_moe", "glm4_moe_lite", "glm_moe_dsa", "gemma", "gemma4_text", "muse_glimmer_text"),
    *("qwen2", "qwen3", "qwen3_moe", "qwen3_next", "qwen3_vl_text", "qwen3_vl_moe_text"),
    *("qwen3_5_text", "qwen3_5_moe_text", "llama", "mistral", "mixtral", "cohere"),
    *_FULL_EVERY,
    *_UNGATED,
}
# How checkpoints' names spell their type, by the `weights` of that size.
_WEIGHTS_IN_NAMES = {
    "bf16": r"bf16|fp16|b?float16|unquanti[sz]ed",
    "fp8": r"(mx)?fp8|int8|w8a(fp)?\d+|8-?bits?|q8",
    "mxfp4": r"mxfp4",
    "nvfp4": r"(nv)?fp4(a16)?",
    "int4": r"awq|gptq|int4|nf4|w4a(fp)?\d+|4-?bits?|q4",
}
_NAMED_WEIGHTS = re.compile(
    r"(?<![a-z\d])(?:{})(?![a-z\d])".format(
        "|".join(f"(?P<{weights}>{marks})" for weights, marks in _WEIGHTS_IN_NAMES.items())
    ),
    re.IGNORECASE,
)
# A key like these, set and yet never read, describes a layer that would be priced wrongly.
_STRUCTURAL = re.compile(
    r"mamba|ssm|rwkv|lru_|linear_(att|num|key|value)|lightning|kda|hybrid|sparse|compress_ratio"
    r"|expert|moe_(layer|inter|k$|topk)|block_(config|type)|cross_att|attn_layer|attn_type|swa_"
    r"|conv_|index_topk|lora_rank|engram|attention_other|ffn_config"
    r"|kv_shared|per_layer_input|layer_(types?|pattern)|layers_block|kv_source"
)
_FOREIGN = ("block_configs", "linear_attn_config", "attn_layer_period", "is_encoder_decoder")
_HARMLESS = re.compile(
    r"_(bias|act|dtype|eps|coef|overlap|gate|norm|scale|fn)$|^use_mamba_kernels$|^vocab_size_per"
    r"|^(num_expert_groups?|mtp_.*|.*_loss.*)$"
)


class _Config:
    """Remembers which keys were read."""

    def __init__(self, data: dict[str, Any], place: str) -> None:
        self.data, self.place = data, place
        self.unread = set(data)

    def get(self, *keys: str) -> Any:
        """The first of these names for one setting that is set."""
        self.unread -= set(keys)
        return next((self.data[key] for key in keys if self.data.get(key) is not None), None)

    def number(self, *keys: str, default: int | None = None) -> int:
        value = self.get(*keys)
        if value is None and default is None:
            near = difflib.get_close_matches(keys[0], self.data.keys() - {keys[0]}, 1, _TYPO)
            hint = f" Is '{near[0]}' a misspelling of it?" if near else ""
            raise self.error(f"lacks the key '{keys[0]}'. Add it, or give the whole config.{hint}")
        if default is not None and value in (None, 0, False):
            return default
        if type(value) is not int or not 1 <= value <= _MAX_NUMBER:
            key = next(key for key in keys if self.data.get(key) is not None)
            raise self.error(
                f"{key}: is {value!r:.40}, but must be one whole number from 1 to "
                f"{_MAX_NUMBER:,}. Correct it."
            )
        return value

    def by_layer(self, layers: int, *keys: str) -> list[Any] | None:
        """Entries past the last layer are those of MTP layers."""
        if (values := self.get(*keys)) is None:
            return None
        is_list = isinstance(values, list | str) and all(type(v) in (str, int) for v in values)
        if not is_list or len(values) < layers:
            raise self.error(f"{keys[0]}: must list each of the {layers} layers. Correct it.")
        return list(values[:layers])

    def layer_numbers(self, key: str) -> list[Any] | None:
        if not isinstance(values := self.get(key), list | None):
            raise self.error(f"{key}: must be a list of layers. Correct it.")
        return values

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")

    def unknown(self, what: str, joint: str = ",") -> InputError:
        return self.error(
            f"{what}{joint} a kind of layer that cannot be estimated. Benchmark the model, and "
            "use `profile fit`."
        )


def read_config(path: Path) -> Checkpoint:
    """ModelOpt keeps a checkpoint's quantisation in a file beside its config."""
    data = read_object(path, SETTINGS_FILE).data
    beside = path.with_name(path.name.replace("config.json", "hf_quant_config.json"))
    if beside != path and beside.is_file():
        stated = read_object(beside, SETTINGS_FILE).data
        own = _section(data, "quantization_config")
        data = data | {"quantization_config": (_section(stated, "quantization") or stated) | own}
    return checkpoint_of(data, str(path), str(path.absolute()))


def checkpoint_of(data: dict[str, Any], place: str, path: str = "") -> Checkpoint:
    text = next(filter(None, (_section(data, key) for key in _NESTS)), data)
    inherited = ("dtype", "torch_dtype", "tie_word_embeddings", "quantization_config")
    config = _Config({key: data[key] for key in inherited if key in data} | text, place)
    for key in _FOREIGN:  # these would first show as a missing key
        if config.data.get(key):
            raise config.unknown(f"the key '{key}' describes", joint="")
    checkpoint = _with_types(config, _architecture(config))
    for key in sorted(config.unread):
        if config.data[key] and _STRUCTURAL.search(key) and not _HARMLESS.search(key):
            raise config.unknown(f"the key '{key}' describes", joint="")
    caveats = {"layers_caveat": _about_family(config, checkpoint.architecture)}
    if WEIGHT_BYTES[checkpoint.weights] == WEIGHT_BYTES["bf16"]:
        names = f"{data.get('_name_or_path')} {path}"
        caveats["weights_caveat"] = _about_name(names, checkpoint.weights)
    return checkpoint.model_copy(update=caveats)


def _about_family(config: _Config, architecture: Architecture) -> str | None:
    family = config.get("model_type")
    if str(family) in _KNOWN_FAMILIES:
        return None
    cause = f"`model_type` {family!r:.60} is not known" if family else "`model_type` is missing"
    is_dense = not architecture.experts and {own.kind for own in architecture.attention} == {"full"}
    taken = "be a dense transformer like Llama" if is_dense else "have just what its keys describe"
    return (
        f"The config's {cause}, so the model is assumed to {taken}. Check its parameters and KV "
        "against the model's card."
    )


def _about_name(names: str, weights: WeightType) -> str | None:
    """The last mark counts, as in `DeepSeek-V3-FP8-to-BF16` and `fp8/Qwen3-8B-AWQ`."""
    marks = list(_NAMED_WEIGHTS.finditer(names))
    if not marks or (named := marks[-1].lastgroup) == "bf16":
        return None
    return (
        f"The model's name or path says {marks[-1][0]}, but its config has no "
        f"`quantization_config`, so the weights are taken to be {weights}. For weights of that "
        f"size, give `--weights {named}`, or `weights: {named}` in an experiment's profile."
    )


def _section(data: dict[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := data.get(key), dict) else {}


def _architecture(config: _Config) -> Architecture:
    hidden, family = config.number("hidden_size"), str(config.get("model_type"))
    kinds = _layer_kinds(config, family)
    attention = [
        group
        for kind, count in Counter(kinds).items()
        if kind not in ("mlp", "experts")
        for group in _attention(config, kind, count, hidden)
    ]
    if not attention:
        raise config.error("has no layer of attention. Give the config of a language model.")
    matrices = 2 if family in _UNGATED or config.get("mlp_hidden_act") == "relu2" else 3
    mlp_layers, expert_layers = _feed_forward_layers(config, kinds)
    width = config.number("intermediate_size_mlp", default=0)
    width = width or (config.number("intermediate_size") if mlp_layers else 0)
    tied = config.get("tie_word_embeddings")
    return Architecture(
        hidden_size=hidden,
        vocab_size=config.number("vocab_size"),
        tied_embeddings=family.startswith(_TIED_BY_DEFAULT) if tied is None else bool(tied),
        max_context=_max_context(config),
        attention=attention,
        mlp_layers=mlp_layers,
        mlp_params=matrices * hidden * width,
        experts=_experts(config, expert_layers, hidden, matrices) if expert_layers else None,
        residual_streams=config.number("hc_mult", default=1),
        mtp_layers=config.number(
            "num_nextn_predict_layers", "mtp_num_hidden_layers", "num_mtp_modules", default=0
        ),
    )


def _max_context(config: _Config) -> int | None:
    """As vLLM derives it: YaRN stretches the length that the model was trained at."""
    stated = config.number("max_position_embeddings", default=0)
    rope = _section(config.data, "rope_scaling") or _section(config.data, "rope_parameters")
    factor, trained = rope.get("factor", 0), rope.get("original_max_position_embeddings", stated)
    is_yarn = rope.get("rope_type", rope.get("type")) == "yarn"
    if is_yarn and all(type(v) in (int, float) and 0 < v < _MAX_NUMBER for v in (factor, trained)):
        return max(stated, min(int(factor * trained), _MAX_NUMBER))
    return stated or None


def _layer_kinds(config: _Config, family: str) -> list[str]:
    listed = config.get("layers_block_type")
    layers = config.number(
        "num_hidden_layers", default=(len(listed) or None) if isinstance(listed, list) else None
    )
    if layers > _MAX_LAYERS:
        raise config.error(f"num_hidden_layers: is over the limit of {_MAX_LAYERS:,}. Correct it.")
    if set(config.by_layer(layers, "attn_type_list") or [1]) != {1}:
        raise config.unknown("attn_type_list has lightning attention")
    interval = config.number("full_attention_interval", default=0)
    period = config.data.get("sliding_window_pattern")
    period = period if type(period) is int and period > 0 else _FULL_EVERY.get(family, 0)
    for key, names in (
        ("hybrid_override_pattern", _PATTERN_KINDS),
        ("layers_block_type", _LAYER_KINDS),
        ("layer_types", _LAYER_KINDS),
    ):
        if stated := config.by_layer(layers, key):
            if unknown := [name for name in stated if name not in names]:
                raise config.unknown(f"{key} has {unknown[0]!r:.60}")
            return [names[name] for name in stated]
    if interval or period:
        other = "linear" if interval else "sliding"
        return [other if (n + 1) % (interval or period) else "full" for n in range(layers)]
    if config.get("sliding_window") and config.get("use_sliding_window") is not False:
        full = min(layers, config.number("max_window_layers", default=0))
        return ["full"] * full + ["sliding"] * (layers - full)
    return ["full"] * layers


def _attention(config: _Config, kind: str, layers: int, hidden: int) -> list[Attention]:
    if kind == "linear":
        return [_gated_delta(config, layers, hidden)]
    if kind == "mamba":
        return [_mamba(config, layers, hidden)]
    if config.get("compress_ratios"):
        ratios = Counter(config.by_layer(layers, "compress_ratios"))
        return [_compressed(config, ratio, count, hidden) for ratio, count in ratios.items()]
    if config.get("kv_lora_rank"):
        return _latent(config, layers, hidden)
    return [_grouped_query(config, kind, layers, hidden)]


def _grouped_query(config: _Config, kind: str, layers: int, hidden: int) -> Attention:
    heads, family = config.number("num_attention_heads"), str(config.get("model_type"))
    usual_heads = None if family.startswith(_STATES_KV_HEADS) else heads
    usual_size = None if family.startswith(_STATES_HEAD_DIM) else max(1, hidden // heads)
    kv_heads = config.number("num_key_value_heads", default=usual_heads)
    size, projections = config.number("head_dim", default=usual_size), 2
    if kind == "full":
        kv_heads = config.number("num_global_key_value_heads", default=kv_heads)
        size = config.number("global_head_dim", default=size)
        projections = 1 if config.get("attention_k_eq_v") else 2  # both are still cached
    is_gated = config.get("attn_output_gate") or family == "qwen3_next"
    values = 2 * kv_heads * size
    kept: dict[str, Any] = {"kind": "full", "kv_values": values}
    if kind == "sliding":
        window = config.number("sliding_window", "attention_chunk_size")
        kept = {"kind": "sliding", "window": window, "window_values": values}
    return Attention(
        layers=layers,
        heads=heads,
        kv_heads=kv_heads,
        params=(3 if is_gated else 2) * hidden * heads * size,
        kv_params=projections * hidden * kv_heads * size,
        pair_flops=4 * heads * size,
        **kept,
    )


def _latent(config: _Config, layers: int, hidden: int) -> list[Attention]:
    """MLA. Decoding attends to the latent itself, and a dense prefill expands it first."""
    heads, rank = config.number("num_attention_heads"), config.number("kv_lora_rank")
    plain, rope = config.number("qk_nope_head_dim"), config.number("qk_rope_head_dim")
    value, q_rank = config.number("v_head_dim"), config.number("q_lora_rank", default=0)
    per_head = (q_rank or hidden) * (plain + rope) + rank * (plain + value) + value * hidden
    dense = Attention(
        kind="latent",
        layers=layers,
        heads=heads,
        params=heads * per_head,
        copied_params=hidden * (q_rank + rank + rope),
        kv_values=rank + rope,
        pair_flops=2 * heads * (2 * rank + rope),
        prefill_pair_flops=2 * heads * (plain + rope + value),
    )
    if not (top_k := config.number("index_topk", default=0)):
        return [dense]
    sparse = dense.model_copy(update={"kind": "sparse", "top_k": top_k, "prefill_pair_flops": 0})
    config.get("index_topk_freq", "index_topk_pattern")
    shared = (config.by_layer(layers, "indexer_types") or []).count("shared")
    groups = [_with_indexer(config, sparse, q_rank or hidden, hidden), sparse]
    counts = zip(groups, (layers - shared, shared), strict=True)
    return [group.model_copy(update={"layers": count}) for group, count in counts if count]


def _compressed(config: _Config, ratio: Any, layers: int, hidden: int) -> Attention:
    """DeepSeek-V4: a window of whole tokens, and one entry for every `ratio` of the context."""
    if type(ratio) is not int or ratio < 0:
        raise config.unknown(f"compress_ratios has {ratio!r:.40}")
    heads, size = config.number("num_attention_heads"), config.number("head_dim")
    q_rank, o_rank = config.number("q_lora_rank"), config.number("o_lora_rank")
    compressors = {0: 0, 4: 4}.get(ratio, 2)  # at 4, neighbouring groups overlap
    group = Attention(
        kind="compressed" if ratio else "sliding",
        layers=layers,
        heads=heads,
        params=heads * size * (q_rank + o_rank) + config.number("o_groups") * o_rank * hidden,
        copied_params=hidden * (q_rank + size + compressors * size),
        kv_values=size / ratio if ratio else 0,
        window=config.number("sliding_window"),
        window_values=size,
        pair_flops=4 * heads * size,
        compression=ratio or 1,
    )
    top_k = config.number("index_topk")
    if ratio != 4:
        return group
    return _with_indexer(config, group.model_copy(update={"top_k": top_k * ratio}), q_rank, hidden)


def _with_indexer(config: _Config, group: Attention, q_rank: int, hidden: int) -> Attention:
    """Its keys are FP8, with a scale of four bytes."""
    heads, size = config.number("index_n_heads"), config.number("index_head_dim")
    indexer = {
        "copied_params": group.copied_params + q_rank * heads * size + hidden * (size + heads),
        "index_bytes": (size + 4) / group.compression,
        "index_pair_flops": 2 * heads * size / group.compression,
    }
    return group.model_copy(update=indexer)


def _gated_delta(config: _Config, layers: int, hidden: int) -> Attention:
    heads, key_size = config.number("linear_num_value_heads"), config.number("linear_key_head_dim")
    keys = config.number("linear_num_key_heads") * key_size
    values = heads * config.number("linear_value_head_dim")
    convolved = (2 * keys + values) * (config.number("linear_conv_kernel_dim") - 1)
    return Attention(
        kind="linear",
        layers=layers,
        heads=heads,
        params=hidden * (2 * keys + 3 * values + 2 * heads),
        scan_flops=6 * values * key_size,
        state_bytes=values * key_size * _state_value_bytes(config) + 2 * convolved,
    )


def _mamba(config: _Config, layers: int, hidden: int) -> Attention:
    heads = config.number("mamba_num_heads", "mamba_n_heads")
    inner = heads * config.number("mamba_head_dim", "mamba_d_head")
    state = config.number("ssm_state_size", "mamba_d_state")
    shared = 2 * config.number("n_groups", "mamba_n_groups") * state
    convolved = (inner + shared) * (config.number("conv_kernel", "mamba_d_conv") - 1)
    config.get("mamba_expand", "mamba_chunk_size")
    return Attention(
        kind="mamba",
        layers=layers,
        heads=heads,
        params=hidden * (3 * inner + shared + heads),
        scan_flops=4 * inner * state,
        state_bytes=inner * state * _state_value_bytes(config) + 2 * convolved,
    )


def _state_value_bytes(config: _Config) -> int:
    return 4 if config.get("mamba_ssm_dtype", "mamba_ssm_cache_dtype") == "float32" else 2


_EXPERT_COUNT = ("n_routed_experts", "num_local_experts", "num_experts")
_ACTIVE_EXPERTS = ("num_experts_per_tok", "top_k_experts", "experts_per_token")


def _feed_forward_layers(config: _Config, kinds: list[str]) -> tuple[int, int]:
    """Those with a dense MLP, and those with experts."""
    if {"mlp", "experts"} & set(kinds):
        return kinds.count("mlp"), kinds.count("experts")
    layers = len(kinds)
    if not config.number(*_EXPERT_COUNT, default=0):
        config.get(*_ACTIVE_EXPERTS, "interleave_moe_layer_step")
        return layers, 0
    if config.get("enable_moe_block"):  # side by side in every layer
        return layers, layers
    first = config.number("first_k_dense_replace", "num_dense_layers", default=0)
    step = config.number("decoder_sparse_step", "interleave_moe_layer_step", default=1)
    dense, listed = config.layer_numbers("mlp_only_layers"), config.layer_numbers("moe_layers")
    if isinstance(config.get("moe_layer_freq"), list):
        marks = config.by_layer(layers, "moe_layer_freq")
    else:
        every = config.number("moe_layer_freq", default=1)
        marks = [
            n >= first and not n % every and not (n + 1) % step and n not in (dense or ())
            for n in range(layers)
        ]
    if types := config.by_layer(layers, "mlp_layer_types"):
        if unknown := [name for name in types if name not in ("dense", "sparse")]:
            raise config.unknown(f"mlp_layer_types has {unknown[0]!r:.60}")
        marks = [name == "sparse" for name in types]
    sparse = min(layers, len(listed)) if listed else sum(map(bool, marks or ()))
    return layers - sparse, sparse


def _experts(config: _Config, layers: int, hidden: int, matrices: int) -> Experts:
    count, active = config.number(*_EXPERT_COUNT), config.number(*_ACTIVE_EXPERTS)
    if active > count:
        raise config.error(f"a token picks {active} experts of only {count}. Correct one of them.")
    size = config.number("moe_intermediate_size", "expert_intermediate_size", "intermediate_size")
    always = int(config.get("model_type") == "llama4_text")
    shared = config.number(
        "shared_expert_intermediate_size",
        "moe_shared_expert_intermediate_size",
        "shared_intermediate_size",
        default=size * config.number("n_shared_experts", "num_shared_experts", default=always),
    )
    latent = config.number("moe_latent_size", default=0)
    return Experts(
        layers=layers,
        count=count,
        active=active,
        params=matrices * (latent or hidden) * size,
        width=latent or hidden,
        shared_params=hidden * (matrices * shared + 2 * latent),
    )


def _with_types(config: _Config, architecture: Architecture) -> Checkpoint:
    base: WeightType = "fp16" if config.get("dtype", "torch_dtype") == "float16" else "bf16"
    stated = _section(config.data, "quantization_config")
    weights = _quantised_type(config, stated) if stated else base
    keys = ("ignore", "exclude_modules", "modules_to_not_convert", "exclude")
    spared = [str(stated[key]) for key in keys if stated.get(key)]
    is_spared = bool(architecture.experts)  # as most 4-bit mixtures are, where they do not say
    if spared:
        is_spared = bool(re.search(r"attn(?!\.indexer)(?![._]\w*norm)", " ".join(spared)))
    attention = base if WEIGHT_BYTES[weights] < 1 and is_spared else weights
    mixed = _section(stated, "quantized_layers").items()
    if any(re.search("attn|in_proj", name) and "FP8" in str(own) for name, own in mixed):
        attention = "fp8"
    if config.get("expert_dtype") == "fp4":
        attention = "fp8"
        weights = "nvfp4" if stated.get("moe_quant_algo") == "NVFP4" else "mxfp4"
    declares_fp8 = stated.get("kv_cache_quant_algo") == "FP8" or stated.get("kv_cache_scheme")
    kv: KvType = "fp8" if declares_fp8 or config.get("compress_ratios") else "auto"
    return Checkpoint(
        architecture=architecture, weights=weights, attention_weights=attention, kv=kv
    )


def _quantised_type(config: _Config, stated: dict[str, Any]) -> WeightType:
    groups = [*_section(stated, "config_groups").values(), _section(stated, "global_quant_config")]
    schemes = [
        _section(group, "weights") or _section(group, "weight")
        for group in groups
        if isinstance(group, dict)
    ]
    names = [stated.get(key) for key in ("quant_algo", "quant_method", "format", "bits")]
    names += [f"{own.get('type')}{own.get('num_bits')} {own.get('dtype')}" for own in schemes]
    names += map(str, _section(stated, "quantized_layers").values())
    text = " ".join(map(str, names)).lower()
    patterns: dict[WeightType, str] = {
        "mxfp4": r"mxfp4|quark.* fp4",
        "nvfp4": r"nvfp4|float4",
        "fp8": r"fp8|float8",
        "int4": r"int4|w4a16|(awq|gptq|auto-round) .* 4\b|awq .* none|pack-quantized none(?! int)",
    }
    for name, pattern in patterns.items():
        if re.search(pattern, text):
            return name
    method = stated.get("quant_method") or stated.get("quant_algo")
    raise config.error(
        f"quantization_config: {method!r:.40} with these settings cannot be estimated. Give the "
        f"unquantised model, and as `weights` one of {', '.join(WEIGHT_BYTES)}."
    )
