"""Users' text in figures: fitting it into lines, and finding fonts that can draw it."""

import textwrap
from collections.abc import Iterable
from functools import cache

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text
from rich.cells import cell_len

from dspark_sim.files.escapes import printable

_USABLE_SHARE = 0.96


def wrapped(text: str, width: int = 40, most_lines: int = 4) -> str:
    """Lines about `width` Latin letters wide.

    Too long a text loses its middle, because labels tend to differ at their ends.
    """
    text = printable(" ".join(text.split()))
    signs_per_line = round(width * len(text) / max(1, cell_len(text)))
    lines = textwrap.wrap(text, min(width, max(1, signs_per_line)), break_on_hyphens=False)
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = ["…" + text[1 - min(width, signs_per_line) :]]
    return "\n".join(lines)


def fit_to_figure(text: Text, most_lines: int) -> None:
    """Matplotlib's own wrapping breaks no long word, and none of the scripts without spaces."""
    figure, content = text.get_figure(root=True), text.get_text()
    assert figure is not None
    choose_fonts(text)
    room, width = _USABLE_SHARE * figure.bbox.width, max(1, cell_len(content))
    while True:
        text.set_text(wrapped(content, width, most_lines))
        taken = text.get_window_extent().width
        if taken <= room or width == 1:
            return
        width = max(1, int(width * room / taken))


def choose_fonts(artist: Artist) -> bool:
    """Give each text installed fonts for the signs that its own lacks. False if some have none."""
    complete = True
    for text in artist.findobj(Text):
        if text.get_text().isascii():
            continue
        own = font_manager.get_font(font_manager.findfont(text.get_fontproperties()))
        signs = dict.fromkeys(text.get_text().replace("\n", ""))
        families = [_family_with(sign) for sign in signs if not own.get_char_index(ord(sign))]
        complete &= None not in families
        text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *filter(None, families)])))
    return complete


@cache
def _family_with(sign: str) -> str | None:
    for font in _installed_fonts():
        if font.get_char_index(ord(sign)):
            _register(font.fname)
            return font.family_name
    return None


@cache
def _register(path: str) -> None:
    font_manager.fontManager.addfont(path)


@cache
def _installed_fonts() -> list[FT2Font]:
    """Upright sans-serif faces first. Matplotlib's own list misses fonts installed after it."""
    return sorted(
        _outline_fonts(sorted(font_manager.findSystemFonts())),
        key=lambda font: (font.style_name != "Regular", "Sans" not in font.family_name),
    )


def _outline_fonts(paths: Iterable[str]) -> Iterable[FT2Font]:
    for path in paths:
        try:
            font = FT2Font(path)
        except (OSError, RuntimeError):
            continue
        is_placeholder = "lastresort" in font.family_name.lower().replace(" ", "")
        if font.scalable and not font.num_fixed_sizes and not is_placeholder:
            yield font
