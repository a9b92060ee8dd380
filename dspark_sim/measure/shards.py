"""SGLang's STS shards: `torch.save` files of raw confidence logits and prefix masks."""

import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit

from dspark_sim.errors import InputError
from dspark_sim.files.disk import read_bytes
from dspark_sim.limits import MAX_GAMMA
from dspark_sim.provenance import Provenance
from dspark_sim.traces.importing import NO_REQUEST_IDS, RUN_ROUNDS, common_value
from dspark_sim.traces.trace import DEFAULT_DOMAIN, Trace

_CAVEATS = [
    "The shards label a draft accepted when it equals the target's argmax, even when sampling. "
    "That is true acceptance only for greedy requests.",
    "Shards do not mark trimmed rounds. They are right from cap-accept mode; from compact mode, "
    "trimming too mild to detect would count as rejections.",
    NO_REQUEST_IDS,
]
_AGAIN = "Give the files that SGLANG_DSPARK_STS_COLLECT_PATH writes."


def read_shards(paths: Sequence[Path]) -> Trace:
    shards = {str(path): _read_shard(path) for path in paths}
    gamma = common_value(
        {name: mask.shape[1] for name, (_, mask) in shards.items()}, "the block size"
    )
    logits, mask = (np.concatenate(parts) for parts in zip(*shards.values(), strict=True))
    if not len(mask):
        raise InputError(f"{paths[0]}: holds no rounds. Collect in cap-accept mode, under load.")
    bounds = np.append(np.arange(0, len(mask), RUN_ROUNDS), len(mask))
    return Trace(
        accepted=mask.sum(axis=1).astype(np.int8),
        confidence=expit(logits),
        bounds=bounds,
        domains=(DEFAULT_DOMAIN,) * (len(bounds) - 1),
        gamma=gamma,
        dense=False,
        provenance=Provenance(kind="measured", source="SGLang's STS shards", caveats=_CAVEATS),
    )


def _read_shard(path: Path) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    content = io.BytesIO(read_bytes(path))
    try:
        with warnings.catch_warnings(action="ignore"):
            shard = torch.load(content, map_location="cpu", weights_only=True)
    except Exception:  # a damaged archive can raise almost anything
        raise InputError(
            f"{path}: is cut short, or holds more than tensors, and no other object is ever "
            "loaded. Copy it again, or leave it out."
        ) from None
    logits, mask = (_matrix(path, shard, key) for key in ("logits", "prefix_mask"))
    if logits.shape != mask.shape or not 1 <= mask.shape[1] <= MAX_GAMMA:
        raise InputError(
            f"{path}: `logits` is {list(logits.shape)} and `prefix_mask` is {list(mask.shape)}, "
            f"but both must be [rounds, up to {MAX_GAMMA} drafts]. {_AGAIN}"
        )
    is_prefix = mask == (np.arange(mask.shape[1]) < mask.sum(axis=1, keepdims=True))
    for valid, cause in (
        (~np.isnan(logits), "`logits` holds NaN"),
        (is_prefix, "`prefix_mask` is not ones followed by zeros"),
    ):
        if not valid.all():
            row = np.argmin(valid.all(axis=1)) + 1
            raise InputError(f"{path}, row {row}: {cause}. Leave this shard out.")
    return logits, mask


def _matrix(path: Path, shard: object, key: str) -> NDArray[np.float32]:
    tensor = shard.get(key) if isinstance(shard, dict) else None
    if not (isinstance(tensor, torch.Tensor) and tensor.ndim == 2):
        raise InputError(f"{path}: has no two-dimensional tensor `{key}`. {_AGAIN}")
    return tensor.detach().to_dense().float().numpy()
