"""`trace record`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dspark_sim.cli import model_options as shared
from dspark_sim.cli.console import progress, say, warn
from dspark_sim.cli.out_paths import refuse_existing
from dspark_sim.cli.traces import print_statistics, save_trace
from dspark_sim.errors import InputError
from dspark_sim.limits import MAX_GAMMA


def record(
    target: shared.Target,
    drafter: Annotated[
        str, Option(help="A drafter's checkpoint, or a small model with the target's vocabulary.")
    ],
    prompts: Annotated[list[str] | None, shared.PROMPTS] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help=".parquet or .csv [default: DRAFTER.parquet].")
    ] = None,
    temperature: Annotated[float, Option(min=0, max=100, help="0 is greedy.")] = 1.0,
    gamma: Annotated[
        int | None,
        Option(min=1, max=MAX_GAMMA, help="Drafts per block [default: the drafter's, or 7]."),
    ] = None,
    rows: Annotated[int, Option(min=1, help="Stop after the batch that reaches this.")] = 60_000,
    max_new_tokens: shared.MaxNewTokens = 512,
    max_prompt_tokens: shared.MaxPromptTokens = 1024,
    batch_size: shared.BatchSize = 16,
    thinking: Annotated[bool | None, shared.THINKING] = None,
    seed: shared.Seed = 0,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Record a calibrated, dense trace. After an interruption, the same command resumes."""
    from dspark_sim.traces.files import check_trace_suffix

    out = out or Path(f"{Path(drafter).resolve().name}.parquet")
    check_trace_suffix(out)
    refuse_existing(out)
    if not (temperature == 0 or temperature >= 1e-4):
        raise InputError(f"--temperature: is {temperature}. Give 0 for greedy, or at least 0.0001.")
    shared.require_torch("recording")
    from dspark_sim.measure.batches import BATCH_FILES
    from dspark_sim.measure.drafters.checkpoint import block_size, read_config
    from dspark_sim.measure.record import record_trace
    from dspark_sim.measure.stages import Recording
    from dspark_sim.measure.work_folder import remove_work_folder

    gamma = block_size(read_config(drafter, "--drafter"), drafter, gamma)
    if max_new_tokens <= gamma:
        raise InputError(f"--max-new-tokens: must be above --gamma ({gamma}). Raise it.")
    recording = Recording(
        target=target,
        drafter=drafter,
        temperature=temperature,
        gamma=gamma,
        rows=rows,
        max_new_tokens=max_new_tokens,
        max_prompt_tokens=max_prompt_tokens,
        batch_size=batch_size,
        seed=seed,
        device=device,
        precision=None if precision == "auto" else precision,
        thinking=thinking,
    )
    work_folder = out.with_name(f"{out.name}.work")
    with shared.resumable(work_folder), progress() as update:
        trace = record_trace(
            recording,
            shared.prompt_files(prompts or ()),
            work_folder,
            lambda stage, done, wanted: update(f"Rows for the {stage}", done, wanted),
            warn,
        )
    save_trace(trace, out)
    remove_work_folder(work_folder, BATCH_FILES)
    print_statistics(trace, str(out))
    say(f"Wrote {out}.")
