"""Warnings in the order in which they can move the answer, with those that differ only in the
place merged.

A warning is a string. Wrap it in `major` or `minor` to rank it above or below the plain ones, and
pass a command's warnings through `ranked` last.
"""

import re
from collections.abc import Iterable
from typing import Self

MAJOR, PLAIN, MINOR = range(3)
MOST_SHOWN = 3  # on a terminal, and at the top of a report
_AS_SUBJECT = re.compile(r"(^|\b(profile|trace|estimate) )\{\}")  # where a list is ungrammatical


class Ranked(str):
    """With a `place`, the `{}` in the text stands for it, and for those of equal texts."""

    rank: int
    template: str
    place: str | None

    def __new__(cls, text: str, rank: int = PLAIN, place: str | None = None) -> Self:
        self = super().__new__(cls, text if place is None else text.replace("{}", place, 1))
        self.rank, self.template, self.place = rank, text, place
        return self


def major(text: str, place: str | None = None) -> str:
    """It can change which policy wins, or the answer by tens of percent."""
    return Ranked(text, MAJOR, place)


def plain(text: str, place: str | None = None) -> str:
    return Ranked(text, PLAIN, place)


def minor(text: str, place: str | None = None) -> str:
    """It moves the answer by a few percent at most, or only explains an input."""
    return Ranked(text, MINOR, place)


def ranked(warnings: Iterable[str]) -> list[str]:
    """Ordinary strings. Within a rank, they stay in the order given."""
    places: dict[tuple[int, str], list[str]] = {}
    for text in warnings:
        warning = text if isinstance(text, Ranked) else Ranked(text)
        own = places.setdefault((warning.rank, warning.template), [])
        own += [] if warning.place is None else [warning.place]
    merged = (
        _merged(template, list(dict.fromkeys(own))) if own else template
        for (_, template), own in sorted(places.items(), key=lambda item: item[0][0])
    )
    return list(dict.fromkeys(merged))


def _merged(template: str, places: list[str]) -> str:
    first, *others = places
    if not (others and _AS_SUBJECT.search(template)):
        return template.replace("{}", listed(places), 1)
    text = template.replace("{}", first, 1).rstrip().removesuffix(".")
    return f"{text}. The same holds for {listed(others, most=3)}."


def listed(items: list[str], most: int = 4) -> str:
    items = list(dict.fromkeys(items))
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if items[most:] else "")
