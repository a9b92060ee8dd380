import re
from html.parser import HTMLParser
from itertools import combinations
from pathlib import Path

import pytest
from matplotlib.text import Annotation

import dspark_sim
from dspark_sim.experiment.execute import Runner
from dspark_sim.experiment.inputs import open_experiment
from dspark_sim.experiment.results import run_sweep
from dspark_sim.experiment.sweep import expand
from dspark_sim.report.sweep_figures import frontier_figure
from tests.builders import SLOPED, experiment, random_trace

LOADS = {"concurrency": [1, 2, 4, 16, 64], "requests": 64, "input_tokens": 16, "output_tokens": 64}
HOSTILE_NAMES = ["<script>alert(1)</script>", "=cmd()", r"$x_1\nope$", "_hidden", "[/bold] :smile:"]


def figure_of(**settings):
    sweep = expand(open_experiment(experiment(SLOPED, random_trace(), workload=LOADS, **settings)))
    return frontier_figure(run_sweep(sweep, Runner(1), lambda done, total: None))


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
    assert "script" not in dict(tags) and "&lt;script&gt;" in page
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
