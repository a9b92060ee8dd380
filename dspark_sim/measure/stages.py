"""A recording's three stages: train the head, record blocks to calibrate on, record the trace."""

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
    open_work_folder,
    save_arrays,
)
from dspark_sim.measure.confidence_head import ConfidenceHead, train_head
from dspark_sim.measure.models import ModelPair, choose_device, load_pair
from dspark_sim.measure.prompts import Prompt, split_prompts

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

    @property
    def fit_rows(self) -> int:
        """Rows to train the head on, and as many again to fit the temperatures on."""
        return min(_MOST_FIT_ROWS, max(1, self.rows // 4))


def record_stages(
    recording: Recording,
    prompts: Sequence[Prompt],
    work_folder: Path,
    on_progress: OnProgress,
    warn: Callable[[str], None],
) -> dict[str, Arrays]:
    """Each stage's rows. Whatever `work_folder` already holds is not computed again."""
    device = choose_device(recording.device)
    pair = load_pair(recording.target, recording.drafter, recording.temperature, device)
    longest_text = recording.max_prompt_tokens + recording.max_new_tokens + recording.gamma
    if (limit := pair.drafter.tree_limit_tokens) < longest_text:
        texts = f"texts over {limit} tokens" if limit else "any text"
        warn(f"'{recording.drafter}' cannot draft in batches on {texts}, so that will be slow.")
    shares = split_prompts(_usable(prompts, pair, recording, warn), recording.seed)

    digest = hashlib.sha256(ascii(shares).encode()).hexdigest()
    open_work_folder(work_folder, vars(recording) | {"device": device.type, "prompts": digest})

    recorder = BatchRecorder(
        pair,
        work_folder,
        recording.gamma,
        recording.max_new_tokens,
        recording.batch_size,
        recording.seed,
        on_progress,
    )
    head_rows = recorder.run_stage("head", shares["head"], recording.fit_rows)
    pair.drafter.head = _stored_head(head_rows, work_folder / "head.npz")
    return {
        "head": head_rows,
        "calibration": recorder.run_stage("calibration", shares["calibration"], recording.fit_rows),
        "trace": recorder.run_stage("trace", shares["trace"], recording.rows),
    }


def _usable(
    prompts: Sequence[Prompt], pair: ModelPair, recording: Recording, warn: Callable[[str], None]
) -> list[Prompt]:
    distinct = list({prompt.text: prompt for prompt in prompts}.values())
    if repeats := len(prompts) - len(distinct):
        warn(f"{repeats} of {len(prompts)} prompts repeat another and are left out.")
    room = pair.context_tokens - recording.max_new_tokens - recording.gamma
    limit = min(recording.max_prompt_tokens, room)
    usable = [prompt for prompt in distinct if len(pair.encode(prompt.text)) <= limit]
    if not usable:
        raise InputError(
            f"--prompts: every prompt is over {limit} tokens. Raise --max-prompt-tokens, or, if "
            "the models' context is the limit, lower --max-new-tokens."
        )
    if too_long := len(distinct) - len(usable):
        warn(f"{too_long} of {len(prompts)} prompts are over {limit} tokens and are left out.")
    return usable


def _stored_head(rows: Arrays, path: Path) -> ConfidenceHead:
    if not path.exists():
        head = train_head(torch.from_numpy(rows["features"]), torch.from_numpy(rows["overlap"]))
        save_arrays(path, {"weight": head.weight.numpy(), "bias": head.bias.numpy()})
    stored = load_arrays(path)
    return ConfidenceHead(torch.from_numpy(stored["weight"]), torch.from_numpy(stored["bias"]))
