"""Tensors on disk, as safetensors: reading them runs no code."""

from pathlib import Path

import safetensors.torch
from torch import Tensor

from dspark_sim.errors import InputError
from dspark_sim.files.writing import write_bytes


def tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(packed, metadata={"format": "pt"})


def save_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    write_bytes(path, tensor_bytes(tensors))


def load_tensors(path: Path, fix: str) -> dict[str, Tensor]:
    """The file is mapped, not read, so it may be larger than memory."""
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"{path}: is truncated or damaged ({error}). {fix}") from None
