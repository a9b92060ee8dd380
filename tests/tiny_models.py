"""Tiny random Hugging Face models, and prompts for them."""

import json
import shutil
from pathlib import Path

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

CHECKPOINTS = Path(__file__).parent / "fixtures" / "tiny-checkpoints"
WORDS = [f"w{index}" for index in range(32)]
SMALL = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.3}
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 1, "intermediate_size": 32}
ARCHITECTURES = {
    "llama": ATTENTION,
    "qwen3": ATTENTION | {"head_dim": 8},
    "gpt2": {"num_attention_heads": 2},
    "mistral": ATTENTION | {"sliding_window": 16},
    "bloom": {"num_attention_heads": 2},
    "mpt": {"num_attention_heads": 2},
    "gpt_neo": {"num_heads": 2, "window_size": 30, "attention_types": [[["global", "local"], 1]]},
    "mamba": {"state_size": 4},
    "lfm2": ATTENTION | {"layer_types": ["conv", "full_attention"], "block_multiple_of": 8},
}


def tiny_model(architecture="llama", seed=0):
    torch.manual_seed(seed)
    sizes = SMALL | ARCHITECTURES[architecture] | {"eos_token_id": 0, "bos_token_id": 0}
    config = transformers.AutoConfig.for_model(architecture, **sizes)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def save_model(folder, seed, words=WORDS):
    tiny_model(seed=seed).save_pretrained(folder)
    save_tokenizer(folder, words)


def save_tokenizer(folder, words):
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, unk_token="w1"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core).save_pretrained(folder)


@torch.no_grad()
def last_logits(model, tokens):
    return model(torch.tensor([tokens])).logits[0, -1]


def save_prompts():
    rng = np.random.default_rng(0)
    texts = [" ".join(rng.choice(WORDS[1:], rng.integers(3, 9))) for _ in range(80)]
    Path("a.txt").write_text("\n".join(texts[:40]))
    Path("b.jsonl").write_text("\n".join(json.dumps({"turns": [text]}) for text in texts[40:]))


def save_oracle_target(folder):
    shutil.copytree(CHECKPOINTS / "target", folder)
    save_tokenizer(folder, [f"w{index}" for index in range(64)])
