"""What decides a training run."""

from dataclasses import dataclass
from typing import Literal

Kind = Literal["dspark", "dflash", "mtp", "confidence"]
Head = Literal["markov", "rnn", "gated"]


@dataclass(frozen=True)
class Training:
    target: str
    kind: Kind
    drafter: str | None  # the checkpoint that a `confidence` head is trained for
    head: Head
    gamma: int
    layers: int
    rank: int
    target_layers: tuple[int, ...] | None
    draft_vocab: int | None
    responses: int
    max_prompt_tokens: int
    max_new_tokens: int
    batch_size: int
    thinking: bool
    updates: int
    texts_per_update: int
    anchors: int
    learning_rate: float
    seed: int
    device: str
    precision: str
