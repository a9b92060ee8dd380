"""The limits on settings: how many values, how deep and how long, however often each is shared."""

from collections.abc import Mapping
from typing import Any

from dspark_sim.errors import InputError
from dspark_sim.files.disk import checked_unicode
from dspark_sim.limits import MOST_DIGITS, MOST_LEVELS, MOST_VALUES, SETTINGS_FILE

LONG_NUMBER = f"has a number over the limit of {MOST_DIGITS} digits. Correct it."


class Tally:
    """Counts values as they are met. `shared` says how one value can be met many times."""

    def __init__(self, shared: str) -> None:
        self._shared = shared
        self._values = self._characters = 0

    def add(self, place: str, level: int, characters: int = 0) -> None:
        self._values += 1
        self._characters += characters
        for count, most, unit in (
            (self._values, MOST_VALUES, "values"),
            (level, MOST_LEVELS, "levels"),
            (self._characters, SETTINGS_FILE.most_bytes, "characters"),
        ):
            if count > most:
                raise InputError(
                    f"{place}: is over the limit of {most:,} {unit}{self._shared}. Simplify it."
                )


def check_python_settings(settings: Mapping[Any, Any], origin: str) -> None:
    """Holds a dict to the limits of a YAML file."""
    tally = Tally(", or contains itself")

    def visit(value: Any, place: str, level: int) -> None:
        tally.add(place, level, len(value) if isinstance(value, str) else 0)
        if isinstance(value, str):
            checked_unicode(value, place)
        elif isinstance(value, int) and abs(value) >= 10**MOST_DIGITS:
            raise InputError(f"{place}: {LONG_NUMBER}")
        elif isinstance(value, Mapping):
            for key, item in value.items():
                if not isinstance(key, str):
                    visit(key, place, level + 1)
                visit(item, place if level else f"{place}: {key}", level + 1)
        elif isinstance(value, list | tuple | range) or getattr(value, "shape", None):
            for item in value:
                visit(item, place, level + 1)

    visit(settings, origin, 0)
