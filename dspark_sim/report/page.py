"""The figures of a sweep, and one self-contained page that holds them."""

import base64
import hashlib
from importlib.resources import files
from typing import Any

import jinja2
import yaml
from markupsafe import Markup
from matplotlib.figure import Figure

from dspark_sim.experiment.results.findings import Findings
from dspark_sim.report.charts import frontier_chart, swatch
from dspark_sim.report.curves import legend_name, policy_styles
from dspark_sim.report.frame import MOST_PANELS
from dspark_sim.report.point_notes import point_settings, point_warnings
from dspark_sim.report.style import export
from dspark_sim.report.sweep_figures import (
    frontier_figure,
    frontier_key,
    load_figure,
    panel_heading,
)
from dspark_sim.report.tables import class_table, gain_table, points_table
from dspark_sim.report.timeline_figure import timeline_figure

_LEAST_PX_PER_INCH = 92  # below this, an image scrolls rather than shrinks


def image_files(figures: dict[str, Figure]) -> dict[str, bytes]:
    return {
        f"{name}.{image_format}": export(figure, image_format)
        for name, figure in figures.items()
        for image_format in ("png", "svg")
    }


def render_report(findings: Findings) -> dict[str, bytes]:
    """File contents by name."""
    figures = {"load": load_figure(findings)}
    if findings.results.timeline is not None:
        figures["timeline"] = timeline_figure(findings)
    contents = image_files({"frontier": frontier_figure(findings), **figures})
    images = {
        name: {
            "base64": base64.b64encode(contents[f"{name}.svg"]).decode(),
            "least_px": round(figure.get_figwidth() * _LEAST_PX_PER_INCH),
        }
        for name, figure in figures.items()
    }
    page = _page(findings, images).encode(errors="backslashreplace")  # a path need not be UTF-8
    return contents | {"report.html": page}


def _page(findings: Findings, images: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("dspark_sim.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    inputs = findings.sweep.inputs
    script = files("dspark_sim.report").joinpath("page.js").read_text(encoding="utf-8")
    return templates.get_template("page.html").render(
        title=inputs.settings.title or inputs.name,
        settings=inputs.settings,
        settings_yaml=yaml.safe_dump(
            inputs.settings.model_dump(mode="json", exclude_none=True),
            sort_keys=False,
            default_flow_style=None,
            allow_unicode=True,
        ),
        results=findings.results,
        baseline=findings.sweep.baseline.label,
        frontier=_frontier(findings),
        images=images,
        gain_tables=[gain_table(panel) for panel in findings.panels],
        class_table=class_table(findings),
        point_tables=_point_tables(findings),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _frontier(findings: Findings) -> dict[str, Any]:
    panels, load_axis = findings.panels[:MOST_PANELS], findings.sweep.load_axis
    styles = policy_styles(panels[0])
    sizes = ("wide", "narrow") if len(panels) == 1 else ("narrow",)
    return {
        "policies": [
            (legend_name(panels[0], curve), swatch(styles[curve.contender.label]))
            for curve in panels[0].curves
        ],
        "panels": [
            (
                panel_heading(panels, panel),
                [frontier_chart(panel, styles, load_axis, size, number) for size in sizes],
            )
            for number, panel in enumerate(panels)
        ],
        "key": frontier_key(findings),
    }


def _point_tables(findings: Findings) -> list[Any]:
    """Each with its rows' attributes. A tooltip is made from a row, so the two cannot differ."""
    sweep, warnings = findings.sweep, point_warnings(findings)
    return [
        (
            points_table(panel, sweep.load_axis, warnings),
            [
                {
                    "id": f"point-{row}",
                    "data-policy": number,
                    "data-settings": point_settings(sweep.points[row]),
                }
                for number, curve in enumerate(panel.curves)
                for row in curve.rows.index
            ],
        )
        for panel in findings.panels
    ]
