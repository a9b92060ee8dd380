"""From a target model and prompts to a drafter's checkpoint."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from dspark_sim.errors import InputError
from dspark_sim.measure import loading
from dspark_sim.measure.drafters import checkpoint
from dspark_sim.measure.drafters.config import Origin
from dspark_sim.measure.drafters.network import Network
from dspark_sim.measure.prompts import Prompt, usable_prompts
from dspark_sim.measure.training import corpus, start
from dspark_sim.measure.training.start import Training
from dspark_sim.measure.training.updates import Trainer
from dspark_sim.measure.work_folder import open_work_folder, remove_work_folder

_STATE_FILE = "state.safetensors"
_REPORTS = 20  # over a run


@dataclass(frozen=True)
class Folders:
    out: Path
    work: Path
    responses: Path | None  # to keep them in, for other drafters; otherwise they go with `work`


@dataclass(frozen=True)
class Listeners:
    progress: Callable[[str, int, int], None]  # task, done, total
    inform: Callable[[str], None]
    warn: Callable[[str], None]


def train_drafter(
    training: Training,
    prompts: Sequence[Prompt],
    folders: Folders,
    save_every: int,
    tell: Listeners,
) -> None:
    hardware = loading.choose_hardware(training.device, training.precision)
    model = loading.load_model(training.target, "--target", hardware)
    start.check_target(model, training.target)
    config = model.config.get_text_config()
    given = _given_drafter(training.drafter, config) if training.drafter else None
    wanted_layers = tuple(given.config.target_layer_ids) if given else training.target_layers
    layers = start.choose_target_layers(wanted_layers, config.num_hidden_layers)

    tokenizer = loading.load_tokenizer(training.target, "--target")
    encode = loading.Encoder(tokenizer, config.vocab_size, training.thinking)
    room = loading.context_tokens(config) - training.max_new_tokens - training.gamma
    prompts = usable_prompts(prompts, encode, min(training.max_prompt_tokens, room), tell.warn)
    prompts = corpus.choose_prompts(prompts, training.responses, training.seed)
    last_layer = config.num_hidden_layers - 1
    plan = corpus.CorpusPlan(
        corpus.in_batches([encode(prompt.text) for prompt in prompts], training.batch_size),
        layers if layers[-1] == last_layer else (*layers, last_layer),
        training.max_new_tokens,
        training.seed,
    )
    identity = {"target": training.target, "precision": hardware.precision}
    digest = hashlib.sha256(ascii(prompts).encode()).hexdigest()
    settings = vars(training) | identity | {"device": hardware.device.type, "prompts": digest}
    responses_folder = folders.responses or folders.work / "responses"
    if not folders.responses:
        open_work_folder(folders.work, settings)
    texts = corpus.build_corpus(
        plan,
        loading.as_target(model, tokenizer, config.vocab_size, temperature=1.0),
        responses_folder,
        identity,
        lambda done: tell.progress("Responses", done, len(prompts)),
    )
    open_work_folder(folders.work, settings)

    if given:
        network, scales = start.with_new_confidence_head(given), torch.ones(1)
    else:
        network = start.new_drafter(training, model, layers, texts)
        scales = start.feature_scales(texts, network.config.feature_size)
    del model, given
    trainer = Trainer(training, network.to(hardware.device), texts, scales, hardware.dtype)
    trainer.run(
        folders.work / _STATE_FILE, save_every, lambda done: _report(trainer, training, done, tell)
    )

    _describe(network, training, prompts, texts, hardware)
    checkpoint.save_network(network, folders.out)
    if not folders.responses:
        remove_work_folder(responses_folder, [corpus.BATCH_FILES])
    remove_work_folder(folders.work, [_STATE_FILE])


def _given_drafter(name: str, target_config: Any) -> Network:
    config = checkpoint.read_config(name, "--drafter")
    if config is None:
        raise InputError(
            f"--drafter: '{name}' is an ordinary language model. `trace record` trains a "
            "confidence head for one by itself, so go straight to that."
        )
    checkpoint.check_fits_target(config, target_config, name, "--drafter")
    return checkpoint.load_network(name, config, "--drafter", loading.choose_hardware("cpu"))


def _report(trainer: Trainer, training: Training, done: int, tell: Listeners) -> None:
    tell.progress("Updates", done, training.updates)
    every = max(1, training.updates // _REPORTS)
    if done % every == 0:
        loss, *acceptance = torch.stack(trainer.history[-every:]).mean(0).tolist()
        by_slot = " ".join(f"{share:.3f}" for share in acceptance)
        tell.inform(f"update {done:,}: loss {loss:.3f}, teacher-forced acceptance {by_slot}")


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
    origin = Origin(version=1, runs=[*earlier.runs, record], prompts=seen)
    network.config = network.config.model_copy(update={"dspark_sim": origin})
