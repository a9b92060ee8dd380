"""The look that all figures share, and their export."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter, NullLocator

from dspark_sim.errors import InputError
from dspark_sim.files.writing import write_bytes
from dspark_sim.report.fonts import choose_fonts, fit_to_figure

# Okabe and Ito's colour-blind safe palette, without its yellow. Markers and dashes repeat the
# distinction for print.
ACCENT, INK, MUTED = "#D55E00", "#000000", "#666666"
COLOURS = ("#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#888888")
_MARKERS = "^vDPH<>ph*d"  # no cross, which stands for overload
_DASHES = ((3.7, 1.6), (6.4, 1.6, 1, 1.6), (1, 1.65), (6, 1.5), (3, 1, 1, 1, 1, 1))

_SETTINGS = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10.5,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.w_pad": 0.06,
    "font.size": 9.5,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "savefig.dpi": 200,
    "svg.hashsalt": "dspark-sim",  # fixed ids, so that equal figures are equal bytes
    "text.parse_math": False,  # users' names are text, whatever signs they hold
}
_NO_DATES: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}
_NO_LAYOUT: Any = {"figure.constrained_layout.use": False}
_NO_FONT = "Any boxes are characters that no installed font has: install one, or use the SVG."

Style = dict[str, Any]
Styles = dict[str, Style]


@contextmanager
def house_style() -> Iterator[None]:
    with mpl.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the caption says so
        yield


def dashes(index: int) -> tuple[float, tuple[float, ...]]:
    return 0, _DASHES[index % len(_DASHES)]


def line_style(index: int) -> Style:
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": dashes(index),
        "linewidth": 1.1,
        "markersize": 3.8,
    }


def plain_numbers() -> FuncFormatter:
    return FuncFormatter(lambda value, _: f"{value:,.10g}")


def doubling_x_axis(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(plain_numbers())
    axes.xaxis.set_minor_locator(NullLocator())


def y_from_zero(axes: Axes, headroom: float = 1.06) -> None:
    """Matplotlib's margin is a share of the data's range, which leaves a flat line at the top."""
    top = axes.dataLim.y1
    axes.set_ylim(0, top * headroom if top > 0 else 1)


def add_title(figure: Figure, title: str) -> Text:
    text = figure.suptitle(title, fontsize=11.5)
    fit_to_figure(text, max_lines=4)
    return text


def add_caption(figure: Figure, caption: str) -> Text:
    """Call it after all other text is there: it owns up to characters that cannot be drawn."""
    text = figure.supxlabel(caption, fontsize=8, color=MUTED, x=0.01, ha="left")
    if not choose_fonts(figure):
        text.set_text(f"{caption} {_NO_FONT}")
    fit_to_figure(text, max_lines=12)
    return text


def fix_layout(figure: Figure) -> None:
    """After this, places in pixels stay as they are, and saving draws once instead of twice."""
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    with mpl.rc_context(_NO_LAYOUT):
        figure.set_layout_engine(None)


def export(figure: Figure, image_format: str, keep_text: bool = False) -> bytes:
    """With `keep_text`, or where fonts are missing, an SVG leaves its text to the viewer."""
    buffer = io.BytesIO()
    with house_style(), mpl.rc_context(_NO_LAYOUT):
        if not choose_fonts(figure) or keep_text:
            mpl.rcParams["svg.fonttype"] = "none"
        fix_layout(figure)
        _unclip_markers(figure)
        figure.savefig(buffer, format=image_format, metadata=_NO_DATES[image_format])
    return buffer.getvalue()


def _unclip_markers(figure: Figure) -> None:
    """A marker on an axis would be cut in half. Lines that leave the axes stay clipped."""
    for axes in figure.axes:
        low, high = np.sort(axes.viewLim.get_points(), axis=0)
        for line in axes.get_lines():
            points = np.asarray(line.get_xydata())
            if line.get_marker() != "None" and not ((points < low) | (points > high)).any():
                line.set_clip_on(False)


def image_format_of(path: Path) -> str:
    if path.suffix.lower()[1:] not in _NO_DATES:
        raise InputError(f"{path}: a figure is written as .png, .svg or .pdf. End it with one.")
    return path.suffix.lower()[1:]


def save_figure(figure: Figure, path: Path) -> None:
    write_bytes(path, export(figure, image_format_of(path)))
