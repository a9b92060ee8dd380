"""From a target model and prompts to a drafter's checkpoint: initialising, training and saving."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from dspark_sim.errors import InputError
from dspark_sim.measure import OnProgress, loading
from dspark_sim.measure.drafters import checkpoint
from dspark_sim.measure.drafters.config import (
    DrafterConfig,
    TrainingHistory,
    config_for_target,
    is_llama_like,
    spread_layers,
)
from dspark_sim.measure.drafters.network import WEIGHT_STD, BlockNetwork, Network
from dspark_sim.measure.prompts import Prompt, choose_prompts, usable_prompts
from dspark_sim.measure.storage import digest, open_work_folder, remove_work_folder
from dspark_sim.measure.training import corpus
from dspark_sim.measure.training.trainer import Trainer, Training

_TEXTS_FOR_SCALES = 256
_STATE_FILE = "state.safetensors"
_REPORTS = 20  # over a run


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
    training: Training, model: Any, target_layers: Sequence[int], texts: Sequence[corpus.Text]
) -> Network:
    """Random, but for the target's embedding and output head, which stay frozen."""
    embedding = model.get_input_embeddings().weight.detach().float().cpu()
    output_head = model.get_output_embeddings().weight.detach().float().cpu()
    written = torch.cat([text.tokens[text.prompt_tokens :] for text in texts])
    by_use = torch.bincount(written, minlength=len(embedding)).argsort(descending=True, stable=True)

    torch.manual_seed(training.seed)
    network = checkpoint.new_network(
        _config(training, model, target_layers, mask_token_id=int(by_use[-1]))
    )
    for module in network.modules():
        if isinstance(module, nn.Linear):
            nn.init.normal_(module.weight, std=WEIGHT_STD)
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
    copy = checkpoint.new_network(config.model_copy(update=changes)).requires_grad_(False)
    kept = {k: t for k, t in network.state_dict().items() if not k.startswith("confidence_head.")}
    copy.load_state_dict(kept, strict=False)
    assert copy.confidence_head is not None
    for parameter in copy.confidence_head.requires_grad_(True).parameters():
        nn.init.zeros_(parameter)
    return copy


def feature_scales(texts: Sequence[corpus.Text], feature_size: int) -> Tensor:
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


@dataclass(frozen=True)
class Folders:
    out: Path
    work: Path
    responses: Path | None  # to keep them in, for other drafters; otherwise they go with `work`


@dataclass(frozen=True)
class Callbacks:
    progress: OnProgress
    inform: Callable[[str], None]
    warn: Callable[[str], None]


def train_drafter(
    training: Training,
    prompts: Sequence[Prompt],
    folders: Folders,
    save_every: int,
    callbacks: Callbacks,
) -> None:
    hardware = loading.choose_hardware(training.device, training.precision)
    model = loading.load_model(training.target, "--target", hardware)
    check_target(model, training.target)
    config = model.config.get_text_config()
    given = _given_drafter(training.drafter, model) if training.drafter else None
    wanted_layers = tuple(given.config.target_layer_ids) if given else training.target_layers
    layers = choose_target_layers(wanted_layers, config.num_hidden_layers)

    tokenizer = loading.load_tokenizer(training.target, "--target")
    encode = loading.Encoder(tokenizer, config.vocab_size, training.thinking)
    room = loading.context_tokens(config) - training.max_new_tokens - training.gamma
    prompts = usable_prompts(prompts, encode, min(training.max_prompt_tokens, room), callbacks.warn)
    prompts = choose_prompts(prompts, training.responses, training.seed)
    last_layer = config.num_hidden_layers - 1
    plan = corpus.CorpusPlan(
        corpus.in_batches([encode(prompt.text) for prompt in prompts], training.batch_size),
        layers if layers[-1] == last_layer else (*layers, last_layer),
        training.max_new_tokens,
        training.seed,
    )
    identity = {"target": training.target, "precision": hardware.precision}
    settings = vars(training) | identity
    settings |= {"device": hardware.device.type, "prompts": digest(prompts)}
    responses_folder = folders.responses or folders.work / "responses"
    if not folders.responses:
        open_work_folder(folders.work, settings)
    texts = corpus.build_corpus(
        plan,
        loading.as_target(model, tokenizer, config.vocab_size, temperature=1.0),
        responses_folder,
        identity,
        lambda done: callbacks.progress("Responses", done, len(prompts)),
    )
    open_work_folder(folders.work, settings)

    if given:
        network, scales = with_new_confidence_head(given), torch.ones(1)
    else:
        network = new_drafter(training, model, layers, texts)
        scales = feature_scales(texts, network.config.feature_size)
    del model, given
    trainer = Trainer(training, network.to(hardware.device), texts, scales, hardware.dtype)
    trainer.run(
        folders.work / _STATE_FILE,
        save_every,
        lambda done: _report(trainer, training, done, callbacks),
    )

    _describe(network, training, prompts, texts, hardware)
    checkpoint.save_network(network, folders.out)
    if not folders.responses:
        remove_work_folder(responses_folder, [corpus.BATCH_FILES])
    remove_work_folder(folders.work, [_STATE_FILE])


def _given_drafter(name: str, target: Any) -> Network:
    config = checkpoint.read_config(name, "--drafter")
    if config is None:
        raise InputError(
            f"--drafter: '{name}' is an ordinary language model. `trace record` trains a "
            "confidence head for one by itself, so go straight to that."
        )
    checkpoint.check_fits_target(config, target.config.get_text_config(), name, "--drafter")
    return checkpoint.load_network(
        name, config, "--drafter", loading.choose_hardware("cpu"), target
    )


def _report(trainer: Trainer, training: Training, done: int, callbacks: Callbacks) -> None:
    callbacks.progress("Updates", done, training.updates)
    every = max(1, training.updates // _REPORTS)
    if done % every == 0:
        loss, *acceptance = torch.stack(trainer.history[-every:]).mean(0).tolist()
        by_slot = " ".join(f"{share:.3f}" for share in acceptance)
        callbacks.inform(f"update {done:,}: loss {loss:.3f}, teacher-forced acceptance {by_slot}")


def _describe(
    network: Network,
    training: Training,
    prompts: Sequence[Prompt],
    texts: Sequence[corpus.Text],
    hardware: loading.Hardware,
) -> None:
    """Keep in the checkpoint how it was made, and which prompts a trace must leave out."""
    earlier = network.config.dspark_sim
    record: dict[str, Any] = vars(training) | {
        "target": loading.public_name(training.target),
        "drafter": training.drafter and loading.public_name(training.drafter),
        "target_layers": network.config.target_layer_ids,
        "hardware": str(hardware),
        "response_tokens": sum(len(text.tokens) - text.prompt_tokens for text in texts),
    }
    seen = sorted({*earlier.prompts, *(prompt.fingerprint for prompt in prompts)})
    origin = TrainingHistory(version=1, runs=[*earlier.runs, record], prompts=seen)
    network.config = network.config.model_copy(update={"dspark_sim": origin})
