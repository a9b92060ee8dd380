"""From models and prompt files to a calibrated, dense trace."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

from dspark_sim import __version__
from dspark_sim.errors import InputError
from dspark_sim.measure.batches import Arrays, OnProgress
from dspark_sim.measure.models import choose_device
from dspark_sim.measure.prompts import read_prompts
from dspark_sim.measure.stages import Recording, record_stages
from dspark_sim.provenance import Provenance
from dspark_sim.traces.calibration import fit_temperatures, with_temperatures
from dspark_sim.traces.trace import Trace


def record_trace(
    recording: Recording,
    prompt_files: Sequence[tuple[str, Path]],
    work_folder: Path,
    on_progress: OnProgress,
    warn: Callable[[str], None],
) -> Trace:
    """`prompt_files` pairs each file with its domain. The trace holds no prompt or output text."""
    prompts = [prompt for domain, path in prompt_files for prompt in read_prompts(domain, path)]
    stages = record_stages(recording, prompts, work_folder, on_progress, warn)
    for stage, rows in stages.items():
        wanted = recording.rows if stage == "trace" else recording.fit_rows
        if (found := rows["length"].sum()) < wanted:
            warn(f"The prompts ran out at {found:,} of the {wanted:,} rows wanted for the {stage}.")

    held_out, trace = (_as_trace(stages[stage], recording) for stage in ("calibration", "trace"))
    trace = with_temperatures(trace, fit_temperatures(held_out, held_out.visited_rows()))
    return replace(trace, provenance=_provenance(recording, prompt_files, stages))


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
    recording: Recording, prompt_files: Sequence[tuple[str, Path]], stages: dict[str, Arrays]
) -> Provenance:
    device = choose_device(recording.device)
    on_gpu = device.type == "cuda"
    # A folder's path would tell the trace's readers about the machine that recorded it.
    target, drafter = (
        Path(name).resolve().name if Path(name).is_dir() else name
        for name in (recording.target, recording.drafter)
    )
    files = ", ".join(f"{path.stem} ({domain})" for domain, path in prompt_files)
    return Provenance(
        kind="measured",
        source=f"dspark-sim trace record: {drafter} drafting for {target} at temperature "
        f"{recording.temperature:g}, on prompts from {files}.",
        model=target,
        hardware=f"{torch.cuda.get_device_name(device)}, bfloat16" if on_gpu else "CPU, float32",
        caveats=[
            "Its drafter is a separate autoregressive model. A block drafter or an MTP head "
            "accepts differently, above all late in the block."
        ],
        details={
            **vars(recording),
            "target": target,
            "drafter": drafter,
            "device": device.type,
            "stages": {
                stage: {"prompts": len(rows["length"]), "rows": int(rows["length"].sum())}
                for stage, rows in stages.items()
            },
            "versions": {
                "dspark-sim": __version__,
                **{name: version(name) for name in ("torch", "transformers")},
            },
        },
    )
