"""The legend and caption that keep the inputs' origin with a figure of results."""

import math
import textwrap
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from dspark_sim.arrivals.log_file import LogFile
from dspark_sim.experiment.inputs import Inputs
from dspark_sim.report.style import MUTED

MOST_PANELS = 12
LOAD_TITLES = {
    "concurrency": "Concurrent requests",
    "rate": "Offered load (requests/s)",
    "load_multiplier": "Load multiplier",
}
_CHARACTERS_PER_INCH = 17

Style = dict[str, Any]
Styles = dict[str, Style]


def frame(figure: Figure, inputs: Inputs, styles: Styles, key: str, panels: int = 1) -> None:
    settings = inputs.settings
    labels = [wrapped(name, 28) for name in styles]
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = figure.legend(
        handles,
        ["label"] * len(labels),
        loc="outside right center",
        ncols=math.ceil(len(labels) / 20),
        handlelength=2.8,
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # given directly, a label that starts with `_` would be hidden
    if settings.title:
        figure.suptitle(settings.title, fontsize=11.5, wrap=True)

    sentences = ["Simulated."]
    for file in inputs.files.values():
        origin = file.content.provenance
        facts = ", ".join(filter(None, [origin.kind, origin.model]))
        if isinstance(file.content, LogFile):
            facts = f"{len(file.content.log):,} requests"
        sentences.append(f"{file.kind.capitalize()}: {file.name} ({facts}).")
    if panels > MOST_PANELS:
        sentences.append(f"Only the first {MOST_PANELS} of {panels} panels are drawn.")
    caption = wrapped(
        " ".join([*sentences, key]), int(figure.get_figwidth() * _CHARACTERS_PER_INCH)
    )
    figure.supxlabel(caption, fontsize=7, color=MUTED, x=0.01, ha="left")


def wrapped(text: str, width: int = 40) -> str:
    return textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)
