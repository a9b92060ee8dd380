"""`plot`, on the caller's axes."""

from contextlib import chdir

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure

import dspark_sim
from tests.builders import SLOPED, random_trace, simulate

POLICIES = [{"type": "mtp"}, {"type": "none"}, {"type": "fixed", "k": [2, 4]}, {"type": "dspark"}]
LOADS = {"concurrency": [1, 4, 16, 64], "requests": 130, "input_tokens": 4, "output_tokens": 32}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("plot")):
        return simulate(SLOPED, random_trace(), workload=LOADS, policies=POLICIES, repeats=2)


def small(results, layout="constrained", **options):
    return dspark_sim.plot(results, Figure((3.3, 2.5), layout=layout).subplots(), **options)


def lines_of(axes):
    return {line.get_label(): line for line in axes.get_legend_handles_labels()[0]}


@pytest.mark.parametrize("layout", ["constrained", None])
def test_a_column_wide_figure_holds_its_labels_and_its_legend_covers_no_point(results, layout):
    axes = small(results, layout, gains=True)
    axes.figure.draw_without_rendering()
    legend, whole = axes.get_legend().get_window_extent(), axes.figure.bbox
    for box in (legend, *(a.label.get_window_extent() for a in (axes.xaxis, axes.yaxis))):
        assert whole.contains(*box.min) and whole.contains(*box.max)
    points = np.concatenate([line.get_xydata() for line in axes.get_lines()])
    assert not legend.count_contains(axes.transData.transform(points))
    assert axes.bbox.width > 0.65 * whole.width and axes.bbox.height > 0.65 * whole.height
    assert any("%" in text.get_text() for text in axes.texts)


def test_the_callers_style_holds(results):
    colours = ["#111111", "#222222", "#333333", "#444444", "#555555"]
    style = {"font.size": 6, "lines.linewidth": 0.75, "axes.prop_cycle": mpl.cycler(color=colours)}
    with mpl.rc_context(style):
        axes = small(results)
    assert {t.get_fontsize() for t in (*axes.get_legend().get_texts(), axes.xaxis.label)} == {6}
    assert sorted(line.get_color() for line in lines_of(axes).values()) == colours
    assert lines_of(axes)["mtp-1 (baseline)"].get_linewidth() == 0.75


def test_the_caller_chooses_what_is_drawn(results):
    options = {"x": "concurrency", "y": "p99_tpot_ms", "logx": True, "logy": True}
    axes = small(results, policies=["dspark", "fixed-2"], highlight="fixed-2", **options)
    lines, rows = lines_of(axes), results.summary[results.summary.policy == "fixed-2"]
    assert list(lines) == ["dspark", "fixed-2"]
    assert np.array_equal(lines["fixed-2"].get_xydata(), rows[["concurrency", "p99_tpot_ms"]])
    assert lines["fixed-2"].get_linewidth() > lines["dspark"].get_linewidth()
    assert axes.get_xscale() == axes.get_yscale() == "log" and axes.containers and not axes.texts

    bare = small(results, intervals=False, legend=False, best_fixed=True, x="concurrency")
    fixed = results.summary[results.summary.policy != "dspark"]
    best = fixed.groupby("concurrency").output_tok_s_per_gpu.max()
    assert bare.get_lines()[-1].get_ydata().tolist() == best.tolist()
    assert not bare.containers and bare.get_legend() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policies": ["dspak"]}, "Choose from: mtp-1, none, fixed-2, fixed-4, dspark"),
        ({"policies": []}, "Choose from: mtp-1"),
        ({"policies": ["none"], "highlight": "dspark"}, "Choose from: none"),
        ({"policies": 5}, "Choose from: mtp-1"),
        ({"panel": "0"}, "from 0 to 0"),
        ({"x": "rate"}, "Choose from: concurrency, k, completed"),
        ({"y": "latency"}, "mean_tpot_ms"),
        ({"y": "wasted_fraction", "logy": True}, "linear scale"),
        ({"x": "concurrency", "gains": True}, "x='user_tok_s'"),
        ({"policies": ["dspark"], "gains": True}, "need the baseline, mtp-1"),
    ],
)
def test_a_wrong_option_names_the_choices(results, options, message):
    with pytest.raises(dspark_sim.InputError, match=message):
        small(results, **options)


def test_a_figure_is_not_its_axes(results):
    with pytest.raises(dspark_sim.InputError, match="one matplotlib Axes, not a Figure"):
        dspark_sim.plot(results, Figure())
