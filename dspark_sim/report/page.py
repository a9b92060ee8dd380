"""The figures of a sweep, and one self-contained page that holds them."""

import base64

import jinja2
import yaml
from matplotlib.figure import Figure

from dspark_sim.experiment.results import Findings
from dspark_sim.report.style import export
from dspark_sim.report.sweep_figures import frontier_figure, load_figure
from dspark_sim.report.tables import class_table, gain_table, points_table
from dspark_sim.report.timeline_figure import timeline_figure


def image_files(figures: dict[str, Figure]) -> dict[str, bytes]:
    return {
        f"{name}.{image_format}": export(figure, image_format)
        for name, figure in figures.items()
        for image_format in ("png", "svg")
    }


def render_report(findings: Findings) -> dict[str, bytes]:
    """File contents by name."""
    figures = {"frontier": frontier_figure(findings), "load": load_figure(findings)}
    if findings.results.timeline is not None:
        figures["timeline"] = timeline_figure(findings)
    files = image_files(figures)
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("dspark_sim.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    inputs = findings.sweep.inputs
    page = templates.get_template("page.html").render(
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
        images={name: base64.b64encode(files[f"{name}.svg"]).decode() for name in figures},
        gain_tables=[gain_table(panel) for panel in findings.panels],
        class_table=class_table(findings),
        point_tables=[points_table(panel, findings.sweep.load_axis) for panel in findings.panels],
    )
    return files | {"report.html": page.encode()}
