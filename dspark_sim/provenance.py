"""Where a trace or a profile came from."""

from typing import Literal

from pydantic import JsonValue

from dspark_sim.schema import Section


class Provenance(Section):
    kind: Literal["measured", "published", "composed", "fitted", "synthetic", "unknown"] = "unknown"
    source: str = ""
    model: str | None = None
    """The target model."""
    hardware: str | None = None
    caveats: list[str] = []
    details: dict[str, JsonValue] = {}
    """Anything else worth keeping, such as a recording's settings."""
