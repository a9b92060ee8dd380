"""A training run's settings, and its drafter before the first update."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dspark_sim.errors import InputError
from dspark_sim.measure.drafters.block import BlockNetwork
from dspark_sim.measure.drafters.checkpoint import new_network
from dspark_sim.measure.drafters.config import (
    DrafterConfig,
    config_for_target,
    is_llama_like,
    spread_layers,
)
from dspark_sim.measure.drafters.network import Network
from dspark_sim.measure.training.corpus import Text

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


_WEIGHT_STD = 0.02
_TEXTS_FOR_SCALES = 256


@torch.no_grad()
def check_target(model: Any, name: str) -> None:
    """The drafter borrows the target's sizes and output head, so both must be of the usual kind."""
    output = model(torch.arange(4, device=model.device)[None], output_hidden_states=True)
    logits = model.get_output_embeddings()(output.hidden_states[-1])
    config = model.config.get_text_config()
    if (
        not is_llama_like(config)
        or model.get_output_embeddings().bias is not None
        or not torch.allclose(logits, output.logits.to(logits))
    ):
        raise InputError(
            f"--target: '{name}' ({config.model_type}) is not built like Llama or Qwen, so no "
            "drafter can be trained for it. Record with a small model of its family instead."
        )


def choose_target_layers(wanted: tuple[int, ...] | None, depth: int) -> tuple[int, ...]:
    if wanted is None:
        return spread_layers(depth)
    if max(wanted) >= depth:
        raise InputError(f"--target-layers: the target's are 0 to {depth - 1}. Choose among them.")
    return wanted


def new_drafter(
    training: Training, model: Any, target_layers: Sequence[int], texts: Sequence[Text]
) -> Network:
    """Random, but for the target's embedding and output head, which stay frozen."""
    embedding = model.get_input_embeddings().weight.detach().float().cpu()
    output_head = model.get_output_embeddings().weight.detach().float().cpu()
    written = torch.cat([text.tokens[text.prompt_tokens :] for text in texts])
    by_use = torch.bincount(written, minlength=len(embedding)).argsort(descending=True, stable=True)

    torch.manual_seed(training.seed)
    network = new_network(_config(training, model, target_layers, mask_token_id=int(by_use[-1])))
    for module in network.modules():
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=_WEIGHT_STD)
    if network.draft_token_ids is not None:
        network.draft_token_ids = by_use[: training.draft_vocab].sort().values
        output_head = output_head[network.draft_token_ids]
    network.embed_tokens.weight = nn.Parameter(embedding.clone(), requires_grad=False)
    network.lm_head.weight = nn.Parameter(output_head, requires_grad=False)
    if isinstance(network, BlockNetwork) and (head := network.markov_head):
        # Like tokens start with like rows, so a rare one profits from its neighbours.
        head.markov_w1.weight.data = _principal_components(embedding, training.rank)
        nn.init.zeros_(head.markov_w2.weight)
    return network


def with_new_confidence_head(network: Network) -> Network:
    """A copy in which only that head can learn."""
    config = network.config
    changes = {
        "enable_confidence_head": True,
        "confidence_head_with_markov": config.markov_rank > 0,
    }
    copy = new_network(config.model_copy(update=changes)).requires_grad_(False)
    kept = {k: t for k, t in network.state_dict().items() if not k.startswith("confidence_head.")}
    copy.load_state_dict(kept, strict=False)
    assert copy.confidence_head is not None
    for parameter in copy.confidence_head.requires_grad_(True).parameters():
        nn.init.zeros_(parameter)
    return copy


def feature_scales(texts: Sequence[Text], feature_size: int) -> Tensor:
    """Each feature's RMS. A few are thousands of times the rest, and would drown them."""
    sample = texts[:: max(1, len(texts) // _TEXTS_FOR_SCALES)]
    rows = torch.cat([text.states[text.prompt_tokens - 1 :, :feature_size] for text in sample])
    return rows.float().square().mean(0).sqrt().clamp(min=1e-6)


def _config(
    training: Training, model: Any, target_layers: Sequence[int], mask_token_id: int
) -> DrafterConfig:
    target = model.config.get_text_config()
    keys: dict[str, Any] = {
        "mask_token_id": mask_token_id,
        "num_anchors": training.anchors,
        "markov_head_type": "vanilla" if training.head == "markov" else training.head,
    }
    if training.draft_vocab and training.draft_vocab < target.vocab_size:
        keys["draft_vocab_size"] = training.draft_vocab
    layers = None if training.kind == "mtp" else training.layers
    rank = training.rank if training.kind == "dspark" else 0
    return config_for_target(target, target_layers, training.gamma, layers, rank, **keys)


def _principal_components(embedding: Tensor, count: int) -> Tensor:
    """[V, count], each of unit variance. Beyond the embedding's own width they are random."""
    centred = embedding - embedding.mean(0)
    _, directions = torch.linalg.eigh(centred.T @ centred)
    components = torch.randn(len(embedding), count)
    found = centred @ directions[:, -count:]
    components[:, : found.shape[1]] = found / found.std(0).clamp(min=1e-6)
    return components
