"""The figures of a sweep, and one self-contained page that holds them.

Titles, legend and caption are left to the page, so an inline chart holds no text of the user's.
"""

import base64
import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any
from xml.etree import ElementTree

import jinja2
import numpy as np
import pandas as pd
import yaml
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.markers import MarkerStyle
from matplotlib.transforms import Affine2D

from dspark_sim.experiment.assumptions import about_ranges
from dspark_sim.experiment.comparison import Panel, held_back, mostly_rejected, too_few_requests
from dspark_sim.experiment.grid import describe
from dspark_sim.experiment.ranking import MOST_SHOWN
from dspark_sim.experiment.results import SweepRun
from dspark_sim.experiment.settings import Experiment
from dspark_sim.experiment.sweep import Point
from dspark_sim.metrics.service import is_short
from dspark_sim.metrics.summary import SPEED, THROUGHPUT
from dspark_sim.report.curves import (
    MAX_PANELS,
    OWNERS_PREFIX,
    legend_name,
    mark_gains,
    plotted,
    policy_styles,
)
from dspark_sim.report.explanation import explanation_figures
from dspark_sim.report.result_figures import (
    draw_frontiers,
    frontier_figure,
    frontier_key,
    load_figure,
    panel_heading,
    timeline_figure,
)
from dspark_sim.report.style import Style, Styles, export, fix_layout, house_style
from dspark_sim.report.tables import (
    cache_table,
    class_table,
    difference_table,
    gain_table,
    points_table,
    session_table,
    step_table,
)

# A wide chart that shrank to a phone's width could not be read, so a narrow one is drawn too.
SIZES_INCHES = {"wide": (8, 4.8), "narrow": (4, 3.9)}
_LOAD_FONT_PT = 8.5
_PT_PER_INCH = 72
_SWATCH_MARKER_SCALE = 1.25
_MIN_PX_PER_INCH = 92  # below this, an image scrolls rather than shrinks


@dataclass(frozen=True)
class Chart:
    size: str
    svg: Markup
    points: list[tuple[int, float, float]]  # row of the summary, and x and y in the SVG's units


def render_report(run: SweepRun) -> dict[str, bytes]:
    """File contents by name."""
    figures = {"load": load_figure(run)}
    if run.results.timeline is not None:
        figures["timeline"] = timeline_figure(run)
    # Embedding a PDF's fonts is slow, so only the main figure gets one.
    contents = image_files({"frontier": frontier_figure(run)})
    contents |= image_files(figures, ("png", "svg"))
    for name, figure in (explanation_figures(run.explanation) if run.explanation else {}).items():
        figures[name], contents[f"{name}.svg"] = figure, export(figure, "svg")
    images = {name: embedded(own, contents[f"{name}.svg"]) for name, own in figures.items()}
    page = _page(run, images).encode(errors="backslashreplace")  # a path need not be UTF-8
    return contents | {"report.html": page}


def point_warnings(run: SweepRun) -> list[list[str]]:
    """By row of the summary. Those about the inputs concern every point, and are left out."""
    summary = run.results.summary
    by_flag = {
        "Overloaded: latencies depend on the run's length.": summary["overloaded"],
        "Most requests were rejected.": mostly_rejected(summary),
        "Latencies leave out the rejected requests.": summary["rejected"] > 0,
        "TTFT leaves out a wait at the client.": held_back(summary),
        "Too few requests to show this concurrency.": too_few_requests(summary),
    }
    flags = pd.DataFrame(by_flag).to_numpy()
    causes = summary["failure"] if run.failure else [""] * len(summary)
    return [
        [f"Failed: {cause}"]
        if cause
        else [text for text, applies in zip(by_flag, flags[row], strict=True) if applies]
        + list(_about_assumptions(run, row))
        for row, cause in enumerate(causes)
    ]


def embedded(figure: Figure, svg: bytes) -> dict[str, Any]:
    """For the macro `picture`."""
    least_px = round(figure.get_figwidth() * _MIN_PX_PER_INCH)
    return {"base64": base64.b64encode(svg).decode(), "least_px": least_px}


def load_template(name: str) -> jinja2.Template:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("dspark_sim.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    return templates.get_template(name)


def settings_yaml(settings: Experiment) -> str:
    stated = settings.model_dump(mode="json", exclude_none=True)
    return yaml.safe_dump(stated, sort_keys=False, default_flow_style=None, allow_unicode=True)


def image_files(
    figures: dict[str, Figure], formats: Sequence[str] = ("png", "svg", "pdf")
) -> dict[str, bytes]:
    return {
        f"{name}.{image_format}": export(figure, image_format)
        for name, figure in figures.items()
        for image_format in formats
    }


@house_style()
def _frontier_chart(panel: Panel, styles: Styles, size: str, number: int) -> Chart:
    """`number` tells the panels of a page apart."""
    figure = Figure(figsize=SIZES_INCHES[size], dpi=_PT_PER_INCH)
    axes = figure.subplots()
    draw_frontiers(axes, panel, styles)
    fix_layout(figure)
    mark_gains(axes, panel, _LOAD_FONT_PT)
    points: list[tuple[int, float, float]] = []
    for rows in map(plotted, panel.curves):
        x, y = axes.transData.transform(rows[[SPEED, THROUGHPUT]].to_numpy()).T
        from_top = figure.bbox.height - y
        points += zip(
            rows.index.tolist(), x.round(1).tolist(), from_top.round(1).tolist(), strict=True
        )
    svg = export(figure, "svg", keep_text=True)
    return Chart(size, _for_inlining(svg, f"{size}{number}-"), points)


def _swatch(style: Style) -> dict[str, str]:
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


def _point_settings(point: Point) -> str:
    own = {
        key: value
        for key, value in point.variant.cells(list(point.variant.values)).items()
        if key != "name" and not pd.isna(value)
    }
    load = {key: value for key, value in point.load.items() if value is not None}
    size = {"requests": point.scenario.workload.requests, "gpus": point.scenario.gpus}
    return describe(own | load | point.panel | size)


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


def _about_assumptions(run: SweepRun, row: int) -> Iterator[str]:
    point, repeats = run.sweep.points[row], run.outcomes[row]
    scenario, policy = point.scenario, point.variant.policy
    if policy.sees_outcomes:
        yield "It sees outcomes, so no engine can run it."
    if policy.drafter and policy.drafter.is_uncharged(scenario.profile):
        yield "Drafting is not charged."
    if is_short(scenario.workload, [outcome.lifetime_s for outcome in repeats]):
        yield "The traffic is too brief to fill the cluster."
    if any(about_ranges(run.sweep.inputs, [point], [repeats])):
        yield "Some steps lie outside the profile's range."


def _page(run: SweepRun, images: dict[str, Any]) -> str:
    inputs = run.sweep.inputs
    script = files("dspark_sim.report").joinpath("page.js").read_text(encoding="utf-8")
    return load_template("page.html").render(
        title=inputs.settings.title or inputs.name,
        settings=inputs.settings,
        settings_yaml=settings_yaml(inputs.settings),
        results=run.results,
        baseline=run.sweep.baseline.label,
        frontier=_frontier(run),
        images=images,
        gain_tables=[gain_table(panel) for panel in run.panels],
        difference_tables=[difference_table(panel) for panel in run.panels],
        explanation=run.explanation,
        step_table=run.explanation and step_table(run.explanation),
        first_warnings=MOST_SHOWN,
        session_tables=[session_table(panel, run.sweep.load_axis) for panel in run.panels],
        cache_tables=[cache_table(panel, run.sweep.load_axis) for panel in run.panels],
        class_table=class_table(run),
        point_tables=_point_tables(run),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _frontier(run: SweepRun) -> dict[str, Any]:
    panels = run.panels[:MAX_PANELS]
    styles = policy_styles(panels[0])
    sizes = ("wide", "narrow") if len(panels) == 1 else ("narrow",)
    return {
        "policies": [
            (legend_name(panels[0], curve), _swatch(styles[curve.variant.label]))
            for curve in panels[0].curves
        ],
        "panels": [
            (
                panel_heading(panels, panel),
                [_frontier_chart(panel, styles, size, number) for size in sizes],
            )
            for number, panel in enumerate(panels)
        ],
        "key": frontier_key(run),
    }


def _point_tables(run: SweepRun) -> list[Any]:
    """Each with its rows' attributes. A tooltip is made from a row, so the two cannot differ."""
    sweep, warnings = run.sweep, point_warnings(run)
    return [
        (
            points_table(panel, sweep.load_axis, warnings),
            [
                {
                    "id": f"point-{row}",
                    "data-policy": number,
                    "data-settings": _point_settings(sweep.points[row]),
                }
                for number, curve in enumerate(panel.curves)
                for row in curve.rows.index
            ],
        )
        for panel in run.panels
    ]
