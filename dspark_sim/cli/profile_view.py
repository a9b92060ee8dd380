"""What the profile commands share: options, and a profile in the terminal."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from dspark_sim.cli.console import say, show_provenance, show_table, warn
from dspark_sim.limits import MAX_GAMMA

if TYPE_CHECKING:
    from dspark_sim.profiles.profile import Profile

GAMMA = 7
CONTEXT_TOKENS = 1280  # halfway through a request of 1,024 tokens in and 512 out
MOST_REQUESTS = 16_384

ProfileName = Annotated[str, Argument(help="A YAML file, or a bundled name.")]
ProfileOut = Annotated[Path, Option(metavar="FILE", help="The profile, as YAML.")]
Gamma = Annotated[int, Option(min=1, max=MAX_GAMMA, help="Drafts per block.")]
Context = Annotated[int, Option(min=16, max=2**20, help="Tokens that a typical request holds.")]


def warn_about(name: str, doubts: Iterable[str]) -> None:
    for doubt in doubts:
        warn(f"The profile '{name}' {doubt}")


def print_profile(
    profile: "Profile",
    name: str,
    concurrency: Sequence[int] = (),
    gamma: int = GAMMA,
    context_tokens: int = CONTEXT_TOKENS,
) -> None:
    """Every cost term, the origin, decode steps at each load, and the doubts."""
    from dspark_sim.profiles.decoding import examine, planning_doubts, usual_loads

    loads = examine(profile, concurrency or usual_loads(profile, gamma), gamma, context_tokens)
    warn_about(name, [*profile.doubts(), *planning_doubts(profile, loads)])

    say(name)
    curves = {f"draft.{kind}.": curve for kind, curve in profile.draft if curve}
    for prefix, section in {"": profile, **curves}.items():
        for key, value in section:
            stated = value or key in section.model_fields_set
            if key != "version" and isinstance(value, int | float) and stated:
                say(f"{prefix}{key}: {value}")
    show_provenance(profile.provenance)
    _print_curves(profile)
    at_context = f", at {context_tokens:,} tokens of context" * bool(profile.kv_read_ms_per_token)
    show_table(
        f"A whole decode step with a block drafter{at_context}",
        ["concurrency", *(f"{load.requests:,}" for load in loads)],
        [
            ["ms, no draft verified", *(f"{load.anchors_ms:.2f}" for load in loads)],
            [f"ms, all {gamma} verified", *(f"{load.full_ms:.2f}" for load in loads)],
        ],
    )


def _print_curves(profile: "Profile") -> None:
    import numpy as np

    from dspark_sim.profiles.costs import interpolate, verify_ms

    def sizes_up_to(last: int) -> list[int]:
        return [*(4**power for power in range(21) if 4**power < last), last]

    tokens = sizes_up_to(profile.verify.tokens[-1])
    times = {"Verify": ("tokens", tokens, verify_ms(profile, np.array(tokens)))}
    for kind, curve in profile.draft:
        if curve and any(curve.ms):
            requests = sizes_up_to(curve.requests[-1])
            pass_ms = interpolate(curve.requests, curve.ms, np.array(requests))
            times[f"Draft, one {kind} pass"] = ("requests", requests, pass_ms)
    for title, (unit, sizes, ms) in times.items():
        show_table(title, [unit, *map("{:,}".format, sizes)], [["ms", *map("{:.2f}".format, ms)]])
    for kind, curve in profile.draft:
        if not (curve and any(curve.ms)):
            say(f"Draft, one {kind} pass: {'adds nothing' if curve else 'not stated'}\n")
