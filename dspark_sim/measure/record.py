"""From models and prompt files to a calibrated, dense trace."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from dspark_sim.errors import InputError
from dspark_sim.measure.batches import (
    Arrays,
    BatchRecorder,
    OnProgress,
    load_arrays,
    save_arrays,
)
from dspark_sim.measure.drafters.draft_model import ConfidenceHead, DraftModel, train_head
from dspark_sim.measure.loading import Hardware, choose_hardware, public_name, versions
from dspark_sim.measure.models import ModelPair, load_pair
from dspark_sim.measure.prompts import (
    STAGES,
    Prompt,
    read_prompt_files,
    split_prompts,
    starter_prompt_files,
    usable_prompts,
)
from dspark_sim.measure.work_folder import open_work_folder
from dspark_sim.provenance import Provenance
from dspark_sim.traces.calibration import fit_temperatures, with_temperatures
from dspark_sim.traces.trace import Trace

_MAX_FIT_ROWS = 12_000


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
        return self.rows if stage == "trace" else min(_MAX_FIT_ROWS, max(1, self.rows // 4))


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


_STARTER_CAVEAT = (
    "Its prompts are the short, model-written ones that come with dspark-sim. Acceptance depends "
    "on the traffic: record with --prompts of your own."
)


def record_trace(
    recording: Recording,
    prompt_files: Sequence[tuple[str, Path]],
    work_folder: Path,
    on_progress: OnProgress,
    warn: Callable[[str], None],
) -> Trace:
    """`prompt_files` pairs each file with its domain. The trace holds no prompt or output text."""
    prompts = read_prompt_files(prompt_files or starter_prompt_files())
    hardware = choose_hardware(recording.device, recording.precision or "auto")
    names = (recording.target, recording.drafter)
    pair = load_pair(*names, recording.temperature, hardware, recording.thinking)
    _warn_of_limits(recording, pair, warn)
    stages = record_stages(recording, pair, prompts, work_folder, on_progress, warn)
    for stage, rows in stages.items():
        if (found := rows["length"].sum()) < (wanted := recording.rows_for(stage)):
            warn(f"The prompts ran out at {found:,} of the {wanted:,} rows wanted for the {stage}.")

    trace = _as_trace(stages["trace"], recording)
    if pair.has_confidence:
        held_out = _as_trace(stages["calibration"], recording)
        trace = with_temperatures(trace, fit_temperatures(held_out, held_out.visited_rows()))
    else:
        trace = replace(trace, confidence=None)
    return replace(trace, provenance=_provenance(recording, pair, hardware, prompt_files, stages))


def _warn_of_limits(recording: Recording, pair: ModelPair, warn: Callable[[str], None]) -> None:
    longest_text = recording.max_prompt_tokens + recording.max_new_tokens + recording.gamma
    drafter = pair.drafter
    if isinstance(drafter, DraftModel) and (limit := drafter.tree_limit_tokens) < longest_text:
        texts = f"texts over {limit} tokens" if limit else "any text"
        warn(f"'{recording.drafter}' cannot draft in batches on {texts}, so that will be slow.")
    if not pair.has_confidence:
        warn(
            f"'{recording.drafter}' has no confidence head, so the trace will serve only `none`, "
            "`mtp` and `fixed`. To add one, use `drafter train --kind confidence`."
        )


def _as_trace(rows: Arrays, recording: Recording) -> Trace:
    if rows["length"].max() <= recording.gamma:
        raise InputError(
            f"--target: no response is longer than a block of {recording.gamma} drafts. Use "
            "prompts with longer answers, a larger --max-new-tokens or a smaller --gamma."
        )
    return Trace(
        accepted=rows["accepted"].astype(np.int8),
        confidence=rows["confidence"],
        bounds=np.concatenate([[0], np.cumsum(rows["length"])]),
        domains=tuple(rows["domain"].tolist()),
        gamma=recording.gamma,
        dense=True,
    )


def _provenance(
    recording: Recording,
    pair: ModelPair,
    hardware: Hardware,
    prompt_files: Sequence[tuple[str, Path]],
    stages: dict[str, Arrays],
) -> Provenance:
    target, drafter = public_name(recording.target), public_name(recording.drafter)
    files = ", ".join(f"{path.stem} ({domain})" for domain, path in prompt_files)
    return Provenance(
        kind="measured",
        source=f"dspark-sim trace record: {drafter} drafting for {target} at temperature "
        f"{recording.temperature:g}, on prompts from {files or 'the starter set'}.",
        model=target,
        hardware=str(hardware),
        caveats=_drafter_caveats(pair) + ([] if prompt_files else [_STARTER_CAVEAT]),
        details={
            **vars(recording),
            "target": target,
            "drafter": drafter,
            "device": hardware.device.type,
            "precision": hardware.precision,
            "training": list(pair.checkpoint.dspark_sim.runs) if pair.checkpoint else [],
            "stages": {
                stage: {"prompts": len(rows["length"]), "rows": int(rows["length"].sum())}
                for stage, rows in stages.items()
            },
            "versions": versions(),
        },
    )


def _drafter_caveats(pair: ModelPair) -> list[str]:
    if pair.checkpoint is None:
        return [
            "Its drafter is a separate autoregressive model. A block drafter or an MTP head "
            "accepts differently, above all late in the block."
        ]
    return [
        f"Its drafter was trained on {run.get('responses')} responses. The paper's saw 1.3 "
        "million, ten times over; a drafter with less training is accepted less often."
        for run in pair.checkpoint.dspark_sim.runs
        if run.get("kind") != "confidence"
    ]
