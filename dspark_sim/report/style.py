"""The look that all figures share, and their export."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from dspark_sim.errors import InputError
from dspark_sim.files.writing import write_bytes

# Okabe and Ito's colour-blind safe palette, without its yellow. Markers and dashes repeat the
# distinction for print.
ACCENT, INK, MUTED = "#D55E00", "#000000", "#666666"
COLOURS = ("#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#888888")
_MARKERS = "^vDPX<>ph*d"
_DASHES = ("--", "-.", ":", (0, (6, 1.5)), (0, (3, 1, 1, 1, 1, 1)))

_SETTINGS = {
    "axes.grid": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10.5,
    "figure.constrained_layout.use": True,
    "font.size": 9.5,
    "grid.color": "#E8E8E8",
    "legend.frameon": False,
    "savefig.dpi": 200,
    "svg.hashsalt": "dspark-sim",  # fixed ids, so that equal figures are equal bytes
    "text.parse_math": False,  # users' names are text, whatever signs they hold
}
_NO_DATES: dict[str, Any] = {"png": {}, "svg": {"Date": None}, "pdf": {"CreationDate": None}}


@contextmanager
def house_style() -> Iterator[None]:
    with mpl.style.context(["default", _SETTINGS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the figure shows a box for it
        yield


def line_style(index: int) -> dict[str, Any]:
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index % len(_DASHES)],
        "linewidth": 1.1,
        "markersize": 3.8,
    }


def plain_numbers() -> FuncFormatter:
    return FuncFormatter(lambda value, _: f"{value:,.10g}")


def doubling_x_axis(axes: Axes) -> None:
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(plain_numbers())
    axes.xaxis.set_minor_locator(NullLocator())


def export(figure: Figure, image_format: str) -> bytes:
    buffer = io.BytesIO()
    with house_style():
        figure.savefig(buffer, format=image_format, metadata=_NO_DATES[image_format])
    return buffer.getvalue()


def image_format_of(path: Path) -> str:
    if path.suffix.lower()[1:] not in _NO_DATES:
        raise InputError(f"{path}: a figure is written as .png, .svg or .pdf. End it with one.")
    return path.suffix.lower()[1:]


def save_figure(figure: Figure, path: Path) -> None:
    write_bytes(path, export(figure, image_format_of(path)))
