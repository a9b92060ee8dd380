"""The title, legend and caption that keep the inputs' origin with a figure of results."""

import math
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from dspark_sim.arrivals.log_file import LogFile
from dspark_sim.experiment.points.inputs import Inputs
from dspark_sim.report.lettering import choose_fonts, wrapped
from dspark_sim.report.style import Styles, add_caption, add_title

MOST_PANELS = 12
LOAD_TITLES = {
    "concurrency": "Concurrent requests",
    "rate": "Offered load (requests/s)",
    "load_multiplier": "Load multiplier",
}
_LEGEND_ROWS, _MOST_LEGEND_ENTRIES = 20, 60


def frame(figure: Figure, inputs: Inputs, styles: Styles, key: str, panels: int = 1) -> None:
    """The figure grows by what is added, so that long or many names take no room from the axes."""
    on_top = sorted(styles, key=lambda name: -styles[name].get("zorder", 0))[:_MOST_LEGEND_ENTRIES]
    named = {name: style for name, style in styles.items() if name in on_top}
    columns = math.ceil(len(named) / _LEGEND_ROWS)
    legend = add_legend(figure, named, loc="outside right center", ncols=columns, handlelength=2.8)
    choose_fonts(legend)
    legend_width, legend_height = (px / figure.dpi for px in legend.get_window_extent().size)
    figure.set_figwidth(figure.get_figwidth() + legend_width)

    sentences = [*_origins(inputs), key]
    if panels > MOST_PANELS:
        sentences.append(f"Only the first {MOST_PANELS} of {panels} panels are drawn.")
    if len(named) < len(styles):
        sentences.append(f"The legend names {len(named)} of {len(styles)} policies.")
    texts = [add_title(figure, inputs.settings.title)] if inputs.settings.title else []
    texts.append(add_caption(figure, " ".join(sentences)))
    heights = [text.get_window_extent().height / figure.dpi for text in texts]
    # The legend is centred on the figure, so it must clear the taller text at both ends.
    clear_of_texts = legend_height + 2 * max(heights) + 0.2
    figure.set_figheight(max(figure.get_figheight() + sum(heights), clear_of_texts))


def add_legend(owner: Figure | Axes, styles: Styles, **options: Any) -> Legend:
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = owner.legend(handles, ["label"] * len(handles), **options)
    for text, name in zip(legend.get_texts(), styles, strict=True):
        # Given directly, a name that starts with `_` would be hidden.
        text.set(text=wrapped(name, 28), parse_math=False)
    return legend


def _origins(inputs: Inputs) -> list[str]:
    sentences = ["Simulated."]
    for file in inputs.files.values():
        origin = file.content.provenance
        facts = ", ".join(filter(None, [origin.kind, origin.model]))
        if isinstance(file.content, LogFile):
            facts = f"{len(file.content.log):,} requests"
        sentences.append(f"{file.kind.capitalize()}: {file.name} ({facts}).")
    return sentences
