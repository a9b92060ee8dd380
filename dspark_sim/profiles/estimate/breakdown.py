"""An estimate's memory and time by their parts, kept in its profile so that it can be checked."""

from collections.abc import Iterator

from pydantic import ValidationError

from dspark_sim.profiles.profile import Profile
from dspark_sim.schema import Section

Table = tuple[str, list[str], list[list[str]]]


class Breakdown(Section):
    model: dict[str, str]
    memory_gib: dict[str, float]
    tokens: list[int]
    forward_ms: dict[str, list[float]]  # at each of `tokens`
    work: dict[str, list[float]]
    drafters: dict[str, str]


def breakdown_tables(profile: Profile) -> Iterator[Table]:
    """None for a profile that is not an estimate, or is no longer one."""
    if profile.provenance.kind != "estimated":
        return
    try:
        own = Breakdown.model_validate(profile.provenance.details.get("breakdown"))
    except ValidationError:  # `details` may hold anything
        return
    yield "What was estimated", ["", ""], [list(row) for row in own.model.items()]
    memory = [[part, f"{gib:,.2f}"] for part, gib in own.memory_gib.items()]
    yield "Memory of one GPU", ["", "GiB"], memory
    rows = [
        [part, *(f"{value:,.2f}" for value in values[: len(own.tokens)])]
        for part, values in (own.work | own.forward_ms).items()
    ]
    yield "A forward pass on one GPU", ["tokens", *map("{:,}".format, own.tokens)], rows
    yield "Drafters", ["curve", "taken to be"], [list(row) for row in own.drafters.items()]
