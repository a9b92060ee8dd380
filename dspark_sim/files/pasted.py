"""Text that was copied from a terminal, a log or a tracker."""

import re

_COLOUR = re.compile(r"\x1b\[[\d;]{0,32}m")


def plain_lines(text: str) -> list[str]:
    """Without colours or the marks of a quotation, and with single, ordinary spaces."""
    return [" ".join(line.split()).lstrip("> ") for line in _COLOUR.sub("", text).split("\n")]
