"""Drafter checkpoints: `config.json` and safetensors, in DeepSpec's layout or speculators'."""

import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers.utils import cached_file

from dspark_sim.errors import InputError
from dspark_sim.files.document import Document
from dspark_sim.files.json import read_object
from dspark_sim.files.writing import write_files
from dspark_sim.measure.drafters.config import (
    BLOCK_ARCHITECTURE,
    UNROLLED_ARCHITECTURE,
    DrafterConfig,
    SpeculatorsConfig,
)
from dspark_sim.measure.drafters.network import BlockNetwork, Network, UnrolledNetwork
from dspark_sim.measure.loading import Hardware
from dspark_sim.measure.storage import load_tensors, tensor_bytes

_CONFIG, _WEIGHTS, _INDEX = "config.json", "model.safetensors", "model.safetensors.index.json"
_DEFAULT_GAMMA = 7
_FETCH_AGAIN = "Download or copy the checkpoint again."
# Signs of a drafter that reads hidden states, and so cannot pass as a language model.
_FOREIGN_NAMES = ("dspark", "dflash", "eagle", "medusa", "mtp", "speculator", "draft")
_FOREIGN_KEYS = {"target_layer_ids", "draft_vocab_size", "dflash_config", "speculators_config"}


def new_network(config: DrafterConfig) -> Network:
    return BlockNetwork(config) if config.is_block else UnrolledNetwork(config)


def read_config(name: str, flag: str) -> DrafterConfig | None:
    """None for an ordinary language model. A drafter in any other layout is refused."""
    path = _fetch(name, _CONFIG, flag)
    if path is None:
        raise InputError(f"{flag}: cannot load '{name}': it has no {_CONFIG}. Check the name.")
    content = read_object(path).data
    if content.get("speculators_model_type") in ("dspark", "dflash"):
        content = Document(content, str(path)).validate(SpeculatorsConfig).in_released_layout()
    architectures = content.get("architectures")
    if architectures in ([BLOCK_ARCHITECTURE], [UNROLLED_ARCHITECTURE]):
        return Document(content, str(path)).validate(DrafterConfig)
    if _FOREIGN_KEYS & set(content) or any(n in str(architectures).lower() for n in _FOREIGN_NAMES):
        raise InputError(
            f"{flag}: '{name}' is a drafter in a layout that cannot be read ({architectures}). "
            f"Give a {BLOCK_ARCHITECTURE} checkpoint, a DSpark or DFlash one from speculators, one "
            "from `drafter train`, or a small language model; "
            "or serve it, and use `trace import`."
        )
    return None


def block_size(config: DrafterConfig | None, name: str | None, wanted: int | None) -> int:
    """The drafts per block: `wanted` if the drafter can make them, or else its own number."""
    if config is None:
        return wanted or _DEFAULT_GAMMA
    if config.is_block and (wanted or 0) > config.most_drafts:
        raise InputError(f"--gamma: '{name}' drafts blocks of {config.most_drafts}. Lower it.")
    return wanted or min(config.most_drafts, config.num_speculative_tokens or config.most_drafts)


def check_fits_target(config: DrafterConfig, target_config: Any, name: str, flag: str) -> None:
    for what, own, key in (
        ("a vocabulary of", config.vocab_size, "vocab_size"),
        ("a hidden size of", config.hidden_size, "hidden_size"),
        ("a layer count of", config.num_target_layers, "num_hidden_layers"),
    ):
        if own and own != (found := getattr(target_config, key, None)):
            raise InputError(
                f"{flag}: '{name}' drafts for a target with {what} {own}, but --target has "
                f"{found}. Give the target that it was trained for."
            )
    if (deepest := max(config.target_layer_ids) + 1) > target_config.num_hidden_layers:
        raise InputError(
            f"{flag}: '{name}' reads layer {deepest} of its target, but --target has "
            f"{target_config.num_hidden_layers}. Give the target that it was trained for."
        )


def load_network(
    name: str, config: DrafterConfig, flag: str, hardware: Hardware, target: Any = None
) -> Network:
    """`target` is the model whose embedding and output head serve where the checkpoint has none."""
    tensors = _read_tensors(name, flag)
    tensors.pop("t2d", None)
    offsets = tensors.pop("d2t", None)
    if offsets is not None and (config.draft_vocab_size or offsets.any()):
        tensors["draft_token_ids"] = torch.arange(offsets.numel()).view_as(offsets) + offsets
    if target is not None:
        tensors = _lent_by(target, tensors, config.vocab_size) | tensors
    try:
        with torch.device("meta"):
            network = new_network(config)
    except Exception as error:  # Transformers checks the keys that pass through, in its own ways
        cause = str(error).strip().split("\n")[-1]
        raise InputError(f"{flag}: '{name}': {_CONFIG} is unusable: {cause}. Restore it.") from None
    if mismatch := _first_mismatch(tensors, network.state_dict(), config.vocab_size):
        raise InputError(
            f"{flag}: '{name}' does not match its {_CONFIG}: {mismatch}. {_FETCH_AGAIN}"
        )
    network.load_state_dict(tensors, assign=True)
    return to_hardware(network, hardware)


def to_hardware(network: Network, hardware: Hardware) -> Network:
    """Only the weights are cast: RoPE's frequencies need float32."""
    for parameter in network.parameters():
        parameter.data = parameter.data.to(hardware.dtype)
    return network.to(hardware.device).eval()


def save_network(network: Network, folder: Path) -> None:
    config = json.dumps(network.config.model_dump(exclude_unset=True), indent=2, sort_keys=True)
    write_files(folder, {_WEIGHTS: tensor_bytes(network.state_dict()), _CONFIG: config.encode()})


def _lent_by(target: Any, own: dict[str, Tensor], vocab_size: int) -> dict[str, Tensor]:
    embedding, head = target.get_input_embeddings().weight, target.get_output_embeddings().weight
    if "lm_head.weight" not in own and (ids := own.get("draft_token_ids")) is not None:
        head = head[ids.long().clamp(0, vocab_size - 1)]  # ids out of range are refused later
    return {"embed_tokens.weight": embedding.detach(), "lm_head.weight": head.detach()}


def _first_mismatch(found: dict[str, Tensor], wanted: dict[str, Tensor], vocab_size: int) -> str:
    for key in sorted(found.keys() | wanted.keys()):
        if key not in found:
            return f"the tensor {key} is missing"
        if key not in wanted:
            return f"the tensor {key} has no place in it"
        if found[key].shape != wanted[key].shape:
            return f"{key} has the shape {list(found[key].shape)}, not {list(wanted[key].shape)}"
        if found[key].is_floating_point() != wanted[key].is_floating_point():
            return f"{key} is of type {found[key].dtype}"
        if not found[key].float().isfinite().all():
            return f"{key} holds NaN or infinity"
    ids = found.get("draft_token_ids", torch.zeros(1))
    return "" if 0 <= ids.min() <= ids.max() < vocab_size else "draft_token_ids is out of range"


def _read_tensors(name: str, flag: str) -> dict[str, Tensor]:
    files = {_WEIGHTS}
    if index := _fetch(name, _INDEX, flag):
        weight_map = read_object(index).data.get("weight_map")
        if not isinstance(weight_map, dict):
            raise InputError(f"{index}: has no `weight_map`. {_FETCH_AGAIN}")
        files = set(map(str, weight_map.values()))
    tensors: dict[str, Tensor] = {}
    for file in sorted(files):
        if (path := _fetch(name, file, flag)) is None:
            raise InputError(f"{flag}: '{name}' has no {file}. Pickled weights are never read.")
        tensors |= load_tensors(path, _FETCH_AGAIN)
    return tensors


def _fetch(name: str, file: str, flag: str) -> Path | None:
    """A file of a folder or of a Hugging Face repository, or None if that has no such file."""
    try:
        found = cached_file(name, file, _raise_exceptions_for_missing_entries=False)
    except Exception as error:  # the hub's client raises types of its own
        cause = str(error).strip().split("\n")[0]
        raise InputError(
            f"{flag}: cannot load '{name}': {cause} Give a Hugging Face name or a folder."
        ) from error
    return Path(found) if found else None
