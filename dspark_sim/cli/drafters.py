"""`drafter train`."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from dspark_sim.cli.console import inform, progress, say, warn
from dspark_sim.cli.options import (
    PROMPTS,
    THINKING,
    BatchSize,
    Device,
    Gamma,
    MaxNewTokens,
    MaxPromptTokens,
    Precision,
    Seed,
    Target,
    prompt_files,
    refuse_existing,
    require_torch,
    resumable,
)
from dspark_sim.errors import InputError


def train(
    target: Target,
    prompts: Annotated[list[str], PROMPTS],
    out: Annotated[Path, Option(metavar="FOLDER", help="The checkpoint.")],
    kind: Annotated[
        Literal["dspark", "dflash", "mtp", "confidence"],
        Option(help="`confidence` trains only a confidence head, for --drafter."),
    ] = "dspark",
    drafter: Annotated[str | None, Option(help="A checkpoint, with --kind confidence.")] = None,
    head: Annotated[
        Literal["markov", "rnn", "gated"], Option(help="DSpark's sequential head.")
    ] = "markov",
    gamma: Gamma = 7,
    layers: Annotated[int, Option(min=1, max=64, help="Of the backbone; `mtp` has one.")] = 5,
    rank: Annotated[int, Option(min=1, max=4096, help="Of the sequential head.")] = 256,
    target_layers: Annotated[
        str | None, Option(metavar="A,B,…", help="Whose outputs it reads [default: five, spread].")
    ] = None,
    draft_vocab: Annotated[
        int | None, Option(min=2, help="Draft only this many of the commonest tokens.")
    ] = None,
    responses: Annotated[int, Option(min=1, help="To write and train on.")] = 4096,
    keep_responses: Annotated[
        Path | None, Option(metavar="FOLDER", help="Keep them here, to train others on.")
    ] = None,
    max_prompt_tokens: MaxPromptTokens = 1024,
    max_new_tokens: MaxNewTokens = 512,
    batch_size: BatchSize = 32,
    thinking: Annotated[bool, THINKING] = False,
    updates: Annotated[int, Option(min=1)] = 10_000,
    texts_per_update: Annotated[int, Option(min=1)] = 8,
    anchors: Annotated[int, Option(min=1, max=4096, help="Blocks per text and update.")] = 32,
    learning_rate: Annotated[float, Option(help="At its peak.")] = 6e-4,
    save_every: Annotated[int, Option(min=1, help="Updates between saves.")] = 100,
    seed: Seed = 0,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Train a drafter or a confidence head. After an interruption, the same command resumes."""
    refuse_existing(out)
    if (kind == "confidence") != (drafter is not None):
        raise InputError("--drafter and --kind confidence go together. Give both, or neither.")
    if head != "markov" and kind != "dspark":
        raise InputError(f"--head: {kind} has no sequential head to choose. Leave it out.")
    if not 0 < learning_rate <= 1:
        raise InputError(f"--learning-rate: is {learning_rate}. Give a number in (0, 1].")
    if target_layers is not None and not re.fullmatch(r"[0-9]{1,4}(, ?[0-9]{1,4})*", target_layers):
        raise InputError(f"--target-layers: is '{target_layers}'. List numbers, such as 1,9,17.")
    require_torch("training")
    from dspark_sim.measure.prompts import read_prompt_files
    from dspark_sim.measure.training.train import Callbacks, Folders, train_drafter
    from dspark_sim.measure.training.trainer import Training

    training = Training(
        target=target,
        kind=kind,
        drafter=drafter,
        head=head,
        gamma=gamma,
        layers=layers,
        rank=rank,
        target_layers=tuple(map(int, target_layers.split(","))) if target_layers else None,
        draft_vocab=draft_vocab,
        responses=responses,
        max_prompt_tokens=max_prompt_tokens,
        max_new_tokens=max_new_tokens,
        batch_size=batch_size,
        thinking=thinking,
        updates=updates,
        texts_per_update=texts_per_update,
        anchors=anchors,
        learning_rate=learning_rate,
        seed=seed,
        device=device,
        precision=precision,
    )
    folders = Folders(out, out.with_name(f"{out.name}.work"), keep_responses)
    texts = read_prompt_files(prompt_files(prompts))
    with resumable(folders.work), progress() as update:
        train_drafter(training, texts, folders, save_every, Callbacks(update, inform, warn))
    say(f"Wrote {out}. Next: dspark-sim trace record --target {target} --drafter {out}")
