"""`profile compose`."""

from enum import StrEnum
from typing import Annotated

from typer import Option

from dspark_sim.cli.console import say, show_table
from dspark_sim.cli.out_paths import refuse_existing
from dspark_sim.cli.profile_view import (
    CONTEXT_TOKENS,
    GAMMA,
    Context,
    Gamma,
    ProfileOut,
    print_profile,
)


class Backend(StrEnum):
    vllm = "vllm"
    sglang = "sglang"
    trtllm = "trtllm"


def compose(
    model: Annotated[str, Option(help="Such as Qwen/Qwen3-8B, or a folder with a config.json.")],
    gpu: Annotated[str, Option(help="Such as h100, h200, b200 or b300.")],
    out: ProfileOut,
    tp: Annotated[int, Option(min=1, max=1024, help="Tensor parallelism: GPUs per replica.")] = 1,
    ep: Annotated[int | None, Option(min=1, help="Expert parallelism [default: --tp].")] = None,
    backend: Annotated[Backend, Option(help="The engine whose kernels to use.")] = Backend.vllm,
    gamma: Gamma = GAMMA,
    context: Context = CONTEXT_TOKENS,
    block_layers: Annotated[
        int | None,
        Option(min=1, max=64, help="Of the block drafter [default: 5, or 3 with experts]."),
    ] = None,
) -> None:
    """Build a profile from NVIDIA's kernel timings. Needs the `nvidia` extra, and no GPU."""
    from dspark_sim.profiles.compose.build import compose_profile
    from dspark_sim.profiles.compose.nvidia import Deployment
    from dspark_sim.profiles.files import write_profile

    refuse_existing(out)
    deployment = Deployment(model, gpu, tp, ep, backend.value)
    profile, errors = compose_profile(deployment, gamma, context, block_layers)
    write_profile(profile, out)
    print_profile(profile, str(out), gamma=gamma, context_tokens=context)
    show_table(
        "Error of reducing NVIDIA's times to these terms, on steps that were not fitted",
        ["", "steps", "median", "90th percentile", "worst"],
        [[kind, str(n), *map("{:.1%}".format, sizes)] for kind, (n, *sizes) in errors.items()],
    )
    say(f"Wrote {out}.")
