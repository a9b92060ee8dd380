"""`trace record`."""

import os
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from dspark_sim.cli.console import inform, progress, say, warn
from dspark_sim.cli.traces import print_statistics, refuse_existing, save_trace
from dspark_sim.errors import InputError


def record(
    target: Annotated[str, Option(help="A Hugging Face model name, or a folder.")],
    drafter: Annotated[str, Option(help="A draft model with the target's vocabulary.")],
    prompts: Annotated[
        list[str], Option(metavar="[DOMAIN=]FILE", help="A .jsonl or .txt file; may be repeated.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The trace: .parquet or .csv.")],
    temperature: Annotated[float, Option(min=0, max=100, help="0 is greedy.")] = 1.0,
    gamma: Annotated[int, Option(min=1, max=64, help="Drafts per block.")] = 7,
    rows: Annotated[int, Option(min=1, help="Stop after the batch that reaches this.")] = 60_000,
    max_new_tokens: Annotated[int, Option(min=2, help="Per response.")] = 512,
    max_prompt_tokens: Annotated[int, Option(min=1, help="Longer prompts are left out.")] = 1024,
    batch_size: Annotated[int, Option(min=1, help="Responses written, and saved, at once.")] = 16,
    seed: Annotated[int, Option(min=0)] = 0,
    device: Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
) -> None:
    """Record a calibrated, dense trace. After an interruption, the same command resumes."""
    from dspark_sim.traces.files import check_trace_suffix

    check_trace_suffix(out)
    work_folder = out.with_name(f"{out.name}.work")
    refuse_existing(out)
    if max_new_tokens <= gamma:
        raise InputError(f"--max-new-tokens: must be above --gamma ({gamma}). Raise it.")
    if not (temperature == 0 or temperature >= 1e-4):
        raise InputError(f"--temperature: is {temperature}. Give 0 for greedy, or at least 0.0001.")
    if not (find_spec("torch") and find_spec("transformers")):
        raise InputError(
            "recording needs torch and transformers. Install the `torch` extra: in a clone of "
            "dspark-sim, run `pip install '.[torch]'`."
        )
    from dspark_sim.measure.batches import remove_work_folder
    from dspark_sim.measure.record import record_trace
    from dspark_sim.measure.stages import Recording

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
    )
    prompt_files = [_domain_and_path(argument) for argument in prompts]
    try:
        with progress() as update:
            trace = record_trace(
                recording,
                prompt_files,
                work_folder,
                lambda stage, done, wanted: update(f"Rows for the {stage}", done, wanted),
                warn,
            )
    except KeyboardInterrupt:
        inform(f"Interrupted. Finished batches are in {work_folder}; the same command resumes.")
        raise
    save_trace(trace, out)
    remove_work_folder(work_folder)
    print_statistics(trace, str(out))
    say(f"Wrote {out}.")


def _domain_and_path(argument: str) -> tuple[str, Path]:
    domain, _, path = argument.partition("=")
    if not (domain and path) or os.path.lexists(argument):
        return Path(argument).stem, Path(argument)
    return domain, Path(path).expanduser()
