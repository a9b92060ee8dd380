"""A recording's stages: train a head if need be, record blocks to calibrate on, then the trace."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from dspark_sim.errors import InputError
from dspark_sim.measure.batches import (
    Arrays,
    BatchRecorder,
    OnProgress,
    load_arrays,
    save_arrays,
)
from dspark_sim.measure.drafters.confidence_head import ConfidenceHead, train_head
from dspark_sim.measure.drafters.draft_model import DraftModel
from dspark_sim.measure.models import ModelPair
from dspark_sim.measure.prompts import STAGES, Prompt, split_prompts, usable_prompts
from dspark_sim.measure.work_folder import open_work_folder

_MOST_FIT_ROWS = 12_000


@dataclass(frozen=True)
class Recording:
    target: str
    drafter: str
    temperature: float
    gamma: int
    rows: int
    max_new_tokens: int
    max_prompt_tokens: int
    batch_size: int
    seed: int
    device: str
    precision: str | None  # None: the device's usual one
    thinking: bool | None  # None: the drafter's, or else the chat template's

    def rows_for(self, stage: str) -> int:
        return self.rows if stage == "trace" else min(_MOST_FIT_ROWS, max(1, self.rows // 4))


def record_stages(
    recording: Recording,
    pair: ModelPair,
    prompts: Sequence[Prompt],
    work_folder: Path,
    on_progress: OnProgress,
    warn: Callable[[str], None],
) -> dict[str, Arrays]:
    """The rows of each stage that the drafter needs. What `work_folder` holds is not redone."""
    stages = STAGES[(pair.checkpoint is not None) + (not pair.has_confidence) :]
    shares = split_prompts(_usable(prompts, pair, recording, warn), recording.seed, stages)
    digest = hashlib.sha256(ascii(shares).encode()).hexdigest()
    device_type = pair.target.model.device.type
    open_work_folder(work_folder, vars(recording) | {"device": device_type, "prompts": digest})

    recorder = BatchRecorder(
        pair,
        work_folder,
        recording.gamma,
        recording.max_new_tokens,
        recording.batch_size,
        recording.seed,
        on_progress,
    )
    rows = {}
    for stage in stages:
        rows[stage] = recorder.run_stage(stage, shares[stage], recording.rows_for(stage))
        if stage == "head" and isinstance(pair.drafter, DraftModel):
            pair.drafter.head = _stored_head(rows[stage], work_folder / "head.npz")
    return rows


def _usable(
    prompts: Sequence[Prompt], pair: ModelPair, recording: Recording, warn: Callable[[str], None]
) -> list[Prompt]:
    trained_on = set(pair.checkpoint.dspark_sim.prompts if pair.checkpoint else ())
    unseen = [prompt for prompt in prompts if prompt.fingerprint not in trained_on]
    if not unseen:
        raise InputError("--prompts: the drafter was trained on every one of them. Give others.")
    if seen := len(prompts) - len(unseen):
        warn(f"{seen} of {len(prompts)} prompts were trained on and are left out.")
    room = pair.context_tokens - recording.max_new_tokens - recording.gamma
    return usable_prompts(unseen, pair.encode, min(recording.max_prompt_tokens, room), warn)


def _stored_head(rows: Arrays, path: Path) -> ConfidenceHead:
    if not path.exists():
        head = train_head(torch.from_numpy(rows["features"]), torch.from_numpy(rows["overlap"]))
        save_arrays(path, {"weight": head.weight.numpy(), "bias": head.bias.numpy()})
    stored = load_arrays(path)
    return ConfidenceHead(torch.from_numpy(stored["weight"]), torch.from_numpy(stored["bias"]))
