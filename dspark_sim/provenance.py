"""Where a trace or a profile came from."""

from typing import Annotated, Literal

from pydantic import JsonValue, PlainSerializer

from dspark_sim.schema import Section

# It may quote a file's name or an argument, whose bytes need not be UTF-8.
_Text = Annotated[
    str, PlainSerializer(lambda text: text.encode(errors="backslashreplace").decode(), str)
]


class Provenance(Section):
    kind: Literal[
        "measured", "published", "composed", "fitted", "estimated", "synthetic", "unknown"
    ] = "unknown"
    source: _Text = ""
    model: _Text | None = None
    """The target model."""
    hardware: _Text | None = None
    caveats: list[_Text] = []
    details: dict[str, JsonValue] = {}
    """Anything else worth keeping, such as a recording's settings."""
