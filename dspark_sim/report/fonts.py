"""Users' text in figures: fitting it into lines, and fonts for other scripts."""

import textwrap
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.font_manager import FontProperties
from matplotlib.text import Text
from rich.cells import cell_len

from dspark_sim.files.escapes import printable

_USABLE_SHARE = 0.96
# Matplotlib draws each character with the first of these that has it.
_FALLBACK_FAMILIES = (
    *(f"Noto Sans {script}" for script in ("CJK SC", "CJK JP", "SC", "TC", "JP", "KR", "Thai")),
    *(f"Noto Sans {script}" for script in ("Devanagari", "Bengali", "Tamil", "Telugu", "Symbols")),
    *("Source Han Sans SC", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "Droid Sans Fallback"),
    *("PingFang SC", "Hiragino Sans", "Apple SD Gothic Neo", "Arial Unicode MS"),  # macOS
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI", "Leelawadee UI"),  # Windows
    *("Segoe UI Symbol", "STIXGeneral", "DejaVu Serif", "FreeSerif", "Unifont"),
)


def wrapped(text: str, width: int = 40, max_lines: int = 4) -> str:
    """Lines about `width` Latin letters wide.

    Too long a text loses its middle, because labels tend to differ at their ends.
    """
    text = printable(" ".join(text.split()))
    per_line = round(width * len(text) / max(1, cell_len(text)))
    lines = textwrap.wrap(text, min(width, max(1, per_line)), break_on_hyphens=False)
    if len(lines) > max_lines:
        lines[max_lines - 1 :] = ["…" + text[1 - min(width, per_line) :]]
    return "\n".join(lines)


def fit_to_figure(text: Text, max_lines: int) -> None:
    """Matplotlib's own wrapping breaks no long word, and none of the scripts without spaces."""
    figure, content = text.get_figure(root=True), text.get_text()
    assert figure is not None
    choose_fonts(text)
    room, width = _USABLE_SHARE * figure.bbox.width, max(1, cell_len(content))
    while True:
        text.set_text(wrapped(content, width, max_lines))
        taken = text.get_window_extent().width
        if taken <= room or width == 1:
            return
        width = max(1, int(width * room / taken))


def choose_fonts(artist: Artist) -> bool:
    """Give the fallback fonts to each text that needs them. False if they do not suffice."""
    complete = True
    for text in artist.findobj(Text):
        if text.get_text().isascii():
            continue
        needed = set(map(ord, text.get_text().replace("\n", "")))
        if missing := needed - _characters(font_manager.findfont(text.get_fontproperties())):
            fallbacks = _installed_fallbacks()
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *fallbacks])))
            complete &= not missing.difference(*map(_characters, fallbacks.values()))
    return complete


@cache
def _characters(font_path: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(font_path).get_charmap())


@cache
def _installed_fallbacks() -> dict[str, str]:
    """Their files, by family. Matplotlib's own list misses fonts that were installed after it."""
    manager = font_manager.fontManager
    for path in sorted(set(font_manager.findSystemFonts()) - {f.fname for f in manager.ttflist}):
        with suppress(OSError, RuntimeError):
            manager.addfont(path)
    installed = [family for family in _FALLBACK_FAMILIES if family in manager.get_font_names()]
    return {family: manager.findfont(FontProperties(family=[family])) for family in installed}
