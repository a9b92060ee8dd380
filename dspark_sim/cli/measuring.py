"""`profile measure`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from dspark_sim.cli import model_options as shared
from dspark_sim.cli.console import progress, say, show_provenance
from dspark_sim.cli.out_paths import refuse_existing
from dspark_sim.limits import MAX_GAMMA


def measure(
    model: Annotated[
        str, Option(help="A Hugging Face name, or a folder. Only its config is read.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The profile, as YAML.")],
    drafter: Annotated[
        str | None,
        Option(help="A checkpoint or a small model, in place of the usual one of its kind."),
    ] = None,
    gamma: Annotated[
        int | None,
        Option(min=1, max=MAX_GAMMA, help="Drafts per block [default: the drafter's, or 7]."),
    ] = None,
    context_tokens: Annotated[
        int | None, Option(min=1, max=10**6, help="Per request [default: 1024; 256 on a CPU].")
    ] = None,
    max_requests: Annotated[
        int | None, Option(min=1, max=10**4, help="In a step [default: 256; 16 on a CPU].")
    ] = None,
    max_tokens: Annotated[
        int | None, Option(min=8, max=10**5, help="In a step [default: 8192; 512 on a CPU].")
    ] = None,
    layers: Annotated[
        int | None, Option(min=1, help="Time this many, and scale [default: as many as fit].")
    ] = None,
    repeats: Annotated[int, Option(min=3, max=1000, help="Of each timing.")] = 9,
    device: shared.Device = "auto",
    precision: shared.Precision = "auto",
) -> None:
    """Time a model's steps on this machine, with random weights."""
    refuse_existing(out)
    shared.require_torch("measuring")
    from dspark_sim.measure.profiling.measurement import Measurement, measure_profile
    from dspark_sim.profiles.files import write_profile

    asked = Measurement(
        model=model,
        drafter=drafter,
        gamma=gamma,
        context_tokens=context_tokens,
        max_requests=max_requests,
        max_tokens=max_tokens,
        layers=layers,
        repeats=repeats,
        device=device,
        precision=precision,
    )
    with progress() as update:
        profile = measure_profile(asked, update)
    write_profile(profile, out)
    show_provenance(profile.provenance)
    say(f"Wrote {out}. See it with: dspark-sim profile show {out}")
