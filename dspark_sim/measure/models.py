"""Loading a target and a draft model from Hugging Face or from folders."""

from dataclasses import dataclass
from typing import Any

import torch
import transformers

from dspark_sim.errors import InputError
from dspark_sim.measure.draft_model import DraftModel
from dspark_sim.measure.target import Target


@dataclass(frozen=True)
class ModelPair:
    target: Target
    drafter: DraftModel
    tokenizer: Any
    context_tokens: float  # the shorter of the two models' limits

    def encode(self, prompt: str) -> list[int]:
        """The prompt as a user's turn, where the target has a chat template."""
        text, is_chat = prompt, bool(self.tokenizer.chat_template)
        if is_chat:
            text = self.tokenizer.apply_chat_template(
                [{"role": "user", "content": prompt}], add_generation_prompt=True, tokenize=False
            )
        tokens = list(self.tokenizer(text, add_special_tokens=not is_chat).input_ids)
        if not tokens or max(tokens) >= self.target.vocab_size:
            raise InputError(f"--prompts: the models have no tokens for {prompt!r:.60}. Remove it.")
        return tokens


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdecimal()):
        raise InputError(f"--device: '{name}' is not a device. Use auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"--device: torch sees no device '{name}' here. Use --device cpu.")
    return torch.device(name)


def load_pair(target: str, drafter: str, temperature: float, device: torch.device) -> ModelPair:
    transformers.utils.logging.disable_progress_bar()
    tokenizer = _load(transformers.AutoTokenizer, target, "--target")
    target_vocab = tokenizer.get_vocab()
    draft_vocab = _load(transformers.AutoTokenizer, drafter, "--drafter").get_vocab()
    shared = min(len(target_vocab), len(draft_vocab))
    if len(target_vocab.items() & draft_vocab.items()) < shared:
        raise InputError(
            f"--drafter: '{drafter}' and '{target}' number their tokens differently, so one cannot "
            "verify the other's drafts. Choose a draft model from the target's family."
        )
    target_model = _load_model(target, "--target", device)
    draft_model = _load_model(drafter, "--drafter", device)
    configs = [model.config.get_text_config() for model in (target_model, draft_model)]
    # Models of one family pad their output layers to different widths.
    vocab_size = min(config.vocab_size for config in configs)
    if vocab_size < min(configs[0].vocab_size, max(target_vocab.values()) + 1):
        raise InputError(
            f"--drafter: the models share {vocab_size:,} tokens, but the tokenizer of '{target}' "
            f"has {len(target_vocab):,}. Choose a draft model from the target's family."
        )
    stops = target_model.generation_config.eos_token_id
    stop_tokens = {*(stops if isinstance(stops, list) else [stops]), tokenizer.eos_token_id}
    return ModelPair(
        Target(target_model, vocab_size, frozenset(stop_tokens - {None}), temperature),
        DraftModel(draft_model, vocab_size, temperature),
        tokenizer,
        min(getattr(c, "max_position_embeddings", None) or float("inf") for c in configs),
    )


def _load_model(name: str, flag: str, device: torch.device) -> Any:
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float32
    model, report = _load(
        transformers.AutoModelForCausalLM, name, flag, dtype=dtype, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{flag}: '{name}' lacks {len(missing)} weights, such as {missing[0]}, which would be "
            "left random. Give a complete causal language model."
        )
    return model.to(device).eval()


def _load(loader: Any, name: str, flag: str, **options: Any) -> Any:
    try:
        return loader.from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # the hub, safetensors and each architecture raise their own types
        cause = str(error).strip().split("\n")[0]
        raise InputError(
            f"{flag}: cannot load '{name}': {cause} Give the Hugging Face name or the folder of "
            "a causal language model."
        ) from error
