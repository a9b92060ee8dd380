"""The frontier as SVG to put inside the page, with the hooks that its script needs.

Titles, legend and caption are left to the page, so a chart holds no text of the user's.
"""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from dspark_sim.experiment.results.comparison import Panel
from dspark_sim.report.curves import OWNERS_PREFIX, PER_GPU, SPEED, plotted
from dspark_sim.report.gain_marks import mark_gains
from dspark_sim.report.style import Style, Styles, export, fix_layout, house_style
from dspark_sim.report.sweep_figures import draw_frontiers

# A wide chart that shrank to a phone's width could not be read, so a narrow one is drawn too.
SIZES_INCHES = {"wide": (8, 4.8), "narrow": (4, 3.9)}
_LOAD_FONT_PT = 8.5
_PT_PER_INCH = 72
_SWATCH_MARKER_SCALE = 1.25


@dataclass(frozen=True)
class Chart:
    size: str
    svg: Markup
    points: list[tuple[int, float, float]]  # row of the summary, and x and y in the SVG's units


@house_style()
def frontier_chart(panel: Panel, styles: Styles, load_axis: str, size: str, number: int) -> Chart:
    """`number` tells the panels of a page apart."""
    figure = Figure(figsize=SIZES_INCHES[size], dpi=_PT_PER_INCH)
    axes = figure.subplots()
    draw_frontiers(axes, panel, styles)
    fix_layout(figure)
    mark_gains(axes, panel, load_axis, _LOAD_FONT_PT)
    points: list[tuple[int, float, float]] = []
    for rows in map(plotted, panel.curves):
        x, y = axes.transData.transform(rows[[SPEED, PER_GPU]].to_numpy()).T
        from_top = figure.bbox.height - y
        points += zip(
            rows.index.tolist(), x.round(1).tolist(), from_top.round(1).tolist(), strict=True
        )
    svg = export(figure, "svg", keep_text=True)
    return Chart(size, _for_inlining(svg, f"{size}{number}-"), points)


def swatch(style: Style) -> dict[str, str]:
    """The SVG attributes of a legend entry, centred on the origin."""
    marker = MarkerStyle(style["marker"])
    fine = 100  # curves are flattened to whole units
    outline = marker.get_path().to_polygons(marker.get_transform() + Affine2D().scale(fine, -fine))
    corners = np.multiply(outline[0], style["markersize"] * _SWATCH_MARKER_SCALE / fine)
    lengths = () if style["linestyle"] == "-" else style["linestyle"][1]
    return {
        "colour": style["color"],
        "width": f"{style['linewidth']:g}",
        "dashes": " ".join(f"{length * style['linewidth']:.1f}" for length in lengths),
        "marker": " ".join(f"{x:.1f},{y:.1f}" for x, y in corners),
    }


def _for_inlining(svg: bytes, prefix: str) -> Markup:
    """Ids become unique in the page, or go. Those that name policies become `data-policies`."""
    root = ElementTree.fromstring(svg)
    for element in root.iter():
        element.tag = _without_namespace(element.tag)
        attributes = {_without_namespace(key): value for key, value in element.items()}
        name = attributes.pop("id", "")
        if name.startswith(OWNERS_PREFIX):
            attributes["data-policies"] = name.removeprefix(OWNERS_PREFIX).replace("-", " ")
        elif name and element.tag != "g":
            attributes["id"] = prefix + name
        for key in {"href", "clip-path"} & set(attributes):
            attributes[key] = attributes[key].replace("#", f"#{prefix}")
        if element.tag == "text":  # the page chooses the font
            attributes["style"] = re.sub(r"font-family:[^;]*;? ?", "", attributes["style"])
        element.attrib, element.tail = attributes, None
        if element.tag != "text":
            element.text = None
    root[:] = root.findall("g") + [defs for defs in root.findall("defs") if defs[0].tag != "style"]
    root.attrib = {"viewBox": root.attrib["viewBox"], "aria-hidden": "true"}
    return Markup(ElementTree.tostring(root, encoding="unicode"))


def _without_namespace(name: str) -> str:
    return name.rpartition("}")[2]
