"""Devices, and Transformers models from Hugging Face or from folders."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import transformers

from dspark_sim import __version__
from dspark_sim.errors import InputError, suggest
from dspark_sim.measure.target import Target

_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    dtype: torch.dtype

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def __str__(self) -> str:
        on_gpu = self.device.type == "cuda"
        return f"{torch.cuda.get_device_name(self.device) if on_gpu else 'CPU'}, {self.precision}"


@dataclass(frozen=True)
class Encoder:
    """Turns a prompt into a user's turn, where the target has a chat template."""

    tokenizer: Any
    vocab_size: int
    thinking: bool | None = None  # None leaves it to the template

    def __call__(self, prompt: str) -> list[int]:
        text, is_chat = prompt, bool(self.tokenizer.chat_template)
        if is_chat:
            text = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}],
                add_generation_prompt=True,
                tokenize=False,
                **({} if self.thinking is None else {"enable_thinking": self.thinking}),
            )
        tokens = list(self.tokenizer(text, add_special_tokens=not is_chat).input_ids)
        if not tokens or max(tokens) >= self.vocab_size:
            raise InputError(f"--prompts: the models have no tokens for {prompt!r:.60}. Remove it.")
        return tokens


def choose_hardware(device: str, precision: str = "auto") -> Hardware:
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = device.partition(":")
    if device != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise InputError(f"--device: '{device}' is not a device. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device: torch sees no device '{device}' here. Use --device cpu.")
    if precision == "auto":
        precision = "bfloat16" if kind == "cuda" else "float32"
    if precision not in _PRECISIONS:
        raise InputError(
            f"--precision: '{precision}' is unknown. {suggest(precision, _PRECISIONS)}"
        )
    return Hardware(torch.device(device), _PRECISIONS[precision])


def public_name(name: str) -> str:
    """A folder's path would tell a file's readers about the machine that wrote it."""
    return Path(name).resolve().name if Path(name).is_dir() else name


def versions() -> dict[str, Any]:
    return {"dspark-sim": __version__} | {name: version(name) for name in ("torch", "transformers")}


def context_tokens(*configs: Any) -> float:
    """The shortest of the models' limits."""
    return min(getattr(c, "max_position_embeddings", None) or float("inf") for c in configs)


def as_target(model: Any, tokenizer: Any, vocab_size: int, temperature: float) -> Target:
    stops = model.generation_config.eos_token_id
    stop_tokens = {*(stops if isinstance(stops, list) else [stops]), tokenizer.eos_token_id}
    return Target(model, vocab_size, frozenset(stop_tokens - {None}), temperature)


def load_config(name: str, flag: str) -> Any:
    return _load(transformers.AutoConfig, name, flag).get_text_config()


def load_tokenizer(name: str, flag: str) -> Any:
    return _load(transformers.AutoTokenizer, name, flag)


def load_model(name: str, flag: str, hardware: Hardware) -> Any:
    model, report = _load(
        transformers.AutoModelForCausalLM,
        name,
        flag,
        dtype=hardware.dtype,
        output_loading_info=True,
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{flag}: '{name}' lacks {len(missing)} weights, such as {missing[0]}, which would be "
            "left random. Give a complete causal language model."
        )
    return model.to(hardware.device).eval()


def _load(loader: Any, name: str, flag: str, **options: Any) -> Any:
    transformers.utils.logging.disable_progress_bar()
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # the hub, safetensors and each architecture raise their own types
        cause = str(error).strip().split("\n")[0]
        raise InputError(
            f"{flag}: cannot load '{name}': {cause} Give the Hugging Face name or the folder of "
            "a causal language model."
        ) from error
