import re
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Annotation

import dspark_sim
from dspark_sim.experiment.execution import Runner
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.results import run_sweep
from dspark_sim.experiment.sweep import expand
from dspark_sim.report import fonts
from dspark_sim.report.page import point_warnings, render_report
from dspark_sim.report.result_figures import frontier_figure, load_figure
from dspark_sim.report.style import export
from dspark_sim.report.tables import points_table
from tests.builders import FLAT, SLOPED, experiment, random_trace

LOADS = {"concurrency": [1, 2, 4, 16, 64], "requests": 64, "input_tokens": 16, "output_tokens": 64}
HOSTILE_NAMES = ["<script>alert(1)</script>", "=cmd()", r"$x_1\nope$", "_hidden", "[/bold] :smile:"]


def run_of(profile=SLOPED, **settings):
    settings = experiment(profile, random_trace(), **{"workload": LOADS} | settings)
    return run_sweep(expand(open_experiment(settings)), Runner(1))


def figure_of(**settings):
    return frontier_figure(run_of(**settings))


def tags_of(page):
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page)
    return tags


def test_gains_are_marked_and_no_labels_overlap():
    figure = figure_of(policies=[{"type": "mtp"}, {"type": "dspark"}], sla=[200, 205, 210])
    labels = [t for t in figure.axes[0].texts if isinstance(t, Annotation) and t.get_text()]
    assert sum("%" in label.get_text() for label in labels) == 6
    boxes = [artist.get_window_extent() for artist in (*labels, *figure.legends, *figure.texts)]
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_users_text_stays_text(cli):
    policies = [{"name": name, "type": "fixed"} for name in HOSTILE_NAMES]
    hostile = {"policies": policies, "title": HOSTILE_NAMES[2], "notes": HOSTILE_NAMES}
    profile = SLOPED | {"provenance": {"source": HOSTILE_NAMES[0], "model": HOSTILE_NAMES[2]}}
    dspark_sim.run(experiment(profile, **hostile), out="out")
    page = Path("out/report.html").read_text()
    tags = tags_of(page)
    assert [tag for tag, _ in tags].count("script") == 1 and HOSTILE_NAMES[0] not in page
    links = [value for _, found in tags for key, value in found.items() if key in ("src", "href")]
    assert links and all(link.startswith(("data:", "#")) for link in links)
    for name in ("summary.csv", "gains.csv"):
        text = Path("out", name).read_text()
        assert "'=cmd()" in text and not re.search("^=", text, re.MULTILINE)
    legend = [text.get_text() for text in figure_of(**hostile).legends[0].get_texts()]
    assert legend[1:] == HOSTILE_NAMES[1:]

    small = ["--set", "workload.concurrency=1", "--no-report"]
    printed = cli("run", "quickstart", "--set", f"policies.0.name='{HOSTILE_NAMES[4]}'", *small)
    assert HOSTILE_NAMES[4] in printed.out


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "settings",
    [
        {"engine": {"kv_tokens": 16}},
        {"workload": {"concurrency": [1, 2], "output_tokens": 1}},
        {"workload": {"rate": [1e4, 1e5], "output_tokens": 4}, "engine": {"max_num_seqs": 2}},
        {"cluster": {"replicas": list(range(1, 15))}},
    ],
    ids=["all rejected", "no TPOT", "all overloaded", "many panels"],
)
def test_a_report_is_drawn_whatever_the_results(settings):
    policies = [{"type": "none"}, {"type": "dspark"}]
    results = dspark_sim.run(experiment(policies=policies, **settings), out="out", timeline=True)
    assert results.answer and not re.search(r"\bnan\b", " ".join(results.answer))
    assert not re.search(r">[^<]*\bnan\b", Path("out/report.html").read_text())


def test_the_same_results_give_the_same_bytes():
    sweep_run = run_of(policies=[{"type": "mtp"}, {"type": "dspark"}])
    assert render_report(sweep_run) == render_report(sweep_run)


def test_every_panel_agrees_with_the_legend():
    sweep_run = run_of(
        policies=[{"type": "none"}, {"type": "fixed", "k": [1, 4]}],
        cluster={"replicas": [1, 2]},
    )
    for panel, number in zip(sweep_run.panels, (1, 2), strict=True):
        vars(panel)["featured"] = panel.curves[number]  # each has another best policy
    figure = frontier_figure(sweep_run)
    legend = figure.legends[0]
    entries = zip(legend.get_texts(), legend.get_lines(), strict=True)
    colours = {text.get_text(): line.get_color() for text, line in entries}
    for axes, panel in zip(figure.axes, sweep_run.panels, strict=True):
        lines, names = axes.get_legend_handles_labels()
        assert dict(zip(names, (line.get_color() for line in lines), strict=True)) == colours
        assert axes.get_title().endswith(panel.featured.variant.label)


@pytest.mark.filterwarnings("error")
def test_long_and_many_names_stay_inside_and_leave_the_axes_their_room():
    policies = [{"name": "W" * 80, "type": "threshold", "threshold": [n / 70 for n in range(7)]}]
    crowded = figure_of(policies=policies, title="W" * 80, workload=LOADS | {"concurrency": 1})
    boxes = [artist.get_window_extent() for artist in (*crowded.legends, *crowded.texts)]
    boxes.append(crowded.axes[0].get_tightbbox())
    assert all(crowded.bbox.contains(*box.min) and crowded.bbox.contains(*box.max) for box in boxes)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))
    assert crowded.axes[0].bbox.width / crowded.dpi > 4
    assert len({text.get_text() for text in crowded.legends[0].get_texts()}) == 7


def test_wrapping_keeps_the_end_and_spells_out_control_characters():
    assert fonts.wrapped("abcdefghijklmnop", 4, max_lines=3) == "abcd\nefgh\n…nop"
    assert fonts.wrapped("投机解码", 4) == "投机\n解码"
    assert fonts.wrapped("a\x1bb") == r"a\x1bb"


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("name", "has_font"), [("\N{SCRIPT SMALL G}", True), ("投机", False)])
def test_other_scripts_get_an_installed_font_or_a_note(monkeypatch, name, has_font):
    monkeypatch.setattr(fonts, "_FALLBACK_FAMILIES", ("No Such Font", "STIXGeneral"))
    monkeypatch.setattr(fonts, "_installed_fallbacks", fonts._installed_fallbacks.__wrapped__)
    figure = figure_of(policies=[{"name": name, "type": "none"}])
    assert figure.legends[0].get_texts()[0].get_fontfamily() == ["sans-serif", "STIXGeneral"]
    assert ("no installed font" in " ".join(figure.get_supxlabel().split())) != has_font
    left_to_the_viewer = "".join(ElementTree.fromstring(export(figure, "svg")).itertext())
    assert (name in left_to_the_viewer) != has_font


def test_markers_on_an_axis_are_whole():
    figure = load_figure(run_of())
    export(figure, "svg")
    (nothing_wasted,) = figure.axes[2].get_lines()
    assert not nothing_wasted.get_ydata().any() and not nothing_wasted.get_clip_on()


def test_plot_keeps_every_name_and_explains_hollow_markers():
    results = run_of(FLAT, policies=[{"name": "_hidden", "type": "none"}]).results
    assert not results.summary.on_frontier.all()
    legend = dspark_sim.plot(results, Figure().subplots()).get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["_hidden (baseline)"]
    assert legend.get_title().get_text().startswith("Hollow")


def test_a_point_gets_only_its_own_warnings():
    sweep_run = run_of(
        SLOPED | {"verify": {"tokens": [1, 64], "ms": [5, 6]}},
        policies=[{"type": "none"}, {"type": "mtp"}],
        workload=LOADS | {"concurrency": [1, 64]},
    )
    starts = [[text.split()[0] for text in texts] for texts in point_warnings(sweep_run)]
    assert starts == [[], ["Too", "Some"], ["Drafting"], ["Too", "Drafting", "Some"]]


def test_a_rare_rejection_is_not_rounded_away():
    sweep_run = run_of()
    sweep_run.panels[0].baseline.rows["rejected"] = 1 / 3
    table = points_table(sweep_run.panels[0], "concurrency", point_warnings(sweep_run))
    assert table.rows[0][table.headings.index("rejected")] == "0.333"
