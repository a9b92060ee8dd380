"""The report, loaded from its file in headless Chromium."""

import os
import shutil
from contextlib import chdir
from types import SimpleNamespace

import pytest

import dspark_sim
from tests.builders import SLOPED, experiment, random_trace

BROWSERS = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome"]
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
LAPTOP, PHONE = {"width": 1366, "height": 768}, {"width": 375, "height": 667}
A4 = {"width": 718, "height": 1047}  # within its margins
NAMES = [
    "<script>alert(1)</script>",
    '"></script><img src=x onerror=alert(1)>',
    "=cmd() $x_1$ 投机解码",
    "_" + "long" * 19,
]
BASELINE, BYSTANDER, FEATURED = 0, 1, 3
PARTS = (".answer", ".chart", "#warnings", ".why")
LENGTHS = {"input_tokens": 16, "output_tokens": 32}
EXPERIMENTS = {
    "names": {
        "title": "</title>" + NAMES[0],
        "notes": NAMES,
        "repeats": 2,
        "workload": LENGTHS | {"concurrency": [1, 4, 16], "requests": 30},
        "policies": [
            {"name": NAMES[0], "type": "none"},
            {"name": NAMES[1], "type": "mtp"},
            {"name": NAMES[2], "type": "fixed", "k": 4},
            {"name": NAMES[3], "type": "dspark", "k": 2},
        ],
        "baseline": NAMES[0],
    },
    "panels": {
        "workload": LENGTHS | {"rate": [2, 1000], "requests": 30},
        "engine": {"max_num_seqs": [2, 4]},
        "policies": [{"type": "none"}, {"type": "fixed"}],
    },
}
PLAN = {
    "title": "</title>" + NAMES[0],
    "workload": LENGTHS | {"schedule": [{"duration_s": 3, "rate": rate} for rate in (20, 60)]},
    "policies": [{"name": NAMES[0], "type": "none"}, {"name": NAMES[1], "type": "fixed", "k": 2}],
    "slo": {"user_tok_s": 100, "ttft_ms": 100},
    "plan": {"price_per_gpu_hour": 2, "prune": True},
}
# The centres of a policy's markers in the window, as they are drawn.
MARKERS = """(chart, policy) => [...chart.querySelectorAll(`[data-policies="${policy}"] use`)]
    .filter(use => !/^M [^L]* L [^L]*$/.test(
        document.querySelector(use.getAttribute("href")).getAttribute("d")))  // not a bar's cap
    .map(use => use.getBoundingClientRect())
    .map(box => [box.x + box.width / 2, box.y + box.height / 2])"""
# What is drawn inside the axes, other than the grid, the spines and the background.
INK = """chart => [...chart.querySelectorAll("svg > g > g > g")]
    .filter(part => getComputedStyle(part).display !== "none")
    .filter(part => !part.querySelector(":scope > g > text"))
    .filter(part => part.querySelector("use, text, [clip-path], [style*='linecap: round']"))
    .map(part => part.textContent)"""


def unavailable(reason):
    (pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        unavailable("No browser: install Chromium, or give its path in CHROMIUM.")
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        unavailable("No Playwright: install the `dev` extra.")
    is_root = hasattr(os, "geteuid") and os.geteuid() == 0  # for whom the sandbox cannot start
    options = {"executable_path": path, "args": FLAGS, "chromium_sandbox": not is_root}
    with sync_playwright() as playwright, playwright.chromium.launch(**options) as launched:
        yield launched


@pytest.fixture(scope="module")
def reports(browser, tmp_path_factory):
    found = {}
    with chdir(folder := tmp_path_factory.mktemp("reports")):
        for name, settings in EXPERIMENTS.items():
            results = dspark_sim.run(
                experiment(SLOPED, random_trace(), **settings), out=name, workers=1
            )
            url = (folder / name / "report.html").as_uri()
            found[name] = SimpleNamespace(summary=results.summary, url=url)
        dspark_sim.plan(experiment(SLOPED, random_trace(), **PLAN), out="plan", workers=1)
        found["plan"] = SimpleNamespace(url=(folder / "plan" / "report.html").as_uri())
    return found


@pytest.fixture(scope="module")
def tab(browser):
    """One for most tests, because each new one starts a process."""
    page = browser.new_context(has_touch=True, offline=True).new_page()
    page.set_default_timeout(20_000)
    page.events = []
    page.on("console", lambda message: page.events.append(message.text))
    page.on("pageerror", lambda error: page.events.append(str(error)))
    page.on("dialog", lambda dialog: (page.events.append("dialog"), dialog.dismiss()))
    page.on("request", lambda request: page.events.append(request.url))
    return page


@pytest.fixture
def load(tab, reports):
    """Any message, error, dialog or request but the page's own fails the test."""

    def load_report(name, size=LAPTOP):
        tab.set_viewport_size(size)
        tab.goto(reports[name].url)
        return tab

    tab.events.clear()
    yield load_report
    own = ("data:", *(report.url for report in reports.values()))
    assert [event for event in tab.events if not event.startswith(own)] == []


def chart_of(page, number=0):
    chart = page.locator(".chart:visible").nth(number)
    chart.scroll_into_view_if_needed()
    return chart


def markers(chart, policy):
    """From the fastest to the slowest."""
    return sorted(chart.evaluate(MARKERS, policy), reverse=True)


def tooltip(page):
    tip = page.locator("#tip")
    assert tip.is_visible()
    box, window = tip.bounding_box(), page.viewport_size
    assert 0 <= box["x"] <= window["width"] - box["width"]
    assert 0 <= box["y"] <= window["height"] - box["height"]
    terms, values = (tip.locator(tag).all_text_contents() for tag in ("dt", "dd"))
    return SimpleNamespace(
        policy=tip.locator("strong").text_content(),
        text=tip.text_content(),
        metrics=dict(zip(terms, values, strict=True)),
    )


@pytest.mark.parametrize("size", [LAPTOP, PHONE], ids=["laptop", "phone"])
@pytest.mark.parametrize("name", EXPERIMENTS)
def test_the_page_fits_the_window_and_can_be_read(load, name, size):
    page = load(name, size)
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    assert page.locator(".chart:visible").count() == page.locator(".panel").count() > 0
    font_px = page.locator(".chart:visible text").evaluate_all(
        """texts => texts.map(text => parseFloat(getComputedStyle(text).fontSize)
                                      * text.ownerSVGElement.getScreenCTM().a)"""
    )
    assert 10 <= min(font_px) <= max(font_px) <= 18
    for summary in page.locator("summary").all():
        summary.click()
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]
    scales = page.locator("img").evaluate_all("all => all.map(i => i.width / i.naturalWidth)")
    assert min(scales[:-1]) > 0.8 and scales[-1] > 0.95  # the steps' figures, and the wide one
    ids = page.locator("[id]").evaluate_all("all => all.map(element => element.id)")
    assert len(ids) == len(set(ids))


def test_the_answer_and_the_figure_come_before_three_warnings(load):
    page = load("names")
    tops = [page.locator(f"{s}:visible").first.bounding_box()["y"] for s in PARTS]
    assert tops == sorted(tops) and page.locator("table:visible").count() == 0
    assert page.locator("#warnings li:visible").count() == len(NAMES) + 3  # with the notes
    page.locator("#warnings summary").click()
    assert page.locator("#warnings li:visible").count() > len(NAMES) + 3


def test_hovering_shows_the_points_results(load, reports):
    page, summary = load("names"), reports["names"].summary
    chart = chart_of(page)
    for policy in (BASELINE, FEATURED):
        rows = summary[summary.policy == NAMES[policy]].sort_values("user_tok_s", ascending=False)
        for spot, row in zip(markers(chart, policy), rows.itertuples(), strict=True):
            page.mouse.move(*spot)
            tip = tooltip(page)
            assert tip.policy == NAMES[policy] and f"concurrency={row.concurrency}," in tip.text
            per_gpu = f"{row.output_tok_s_per_gpu:,.0f} ±{row.output_tok_s_per_gpu_ci95:,.0f}"
            assert tip.metrics["tok/s/GPU"] == per_gpu
            assert tip.metrics["tok/s/user"] == f"{row.user_tok_s:.1f} ±{row.user_tok_s_ci95:.1f}"
            assert ("Too few requests" in tip.text) == (row.concurrency == 16)
            cells = page.locator(f"#point-{row.Index} td").all_text_contents()
            assert list(tip.metrics.values()) == cells[2:-1]
    assert "type=dspark, k=2" in tip.text
    page.mouse.move(1, 1)
    assert page.locator("#tip").is_hidden()


def test_tapping_works_in_every_panel_and_on_overloaded_points(load, reports):
    page, summary = load("panels", PHONE), reports["panels"].summary
    page.get_by_label("none (baseline)").uncheck()
    for number, seats in enumerate([2, 4]):
        rows = summary[(summary.policy == "fixed-4") & (summary.max_num_seqs == seats)]
        rows = rows.sort_values("user_tok_s", ascending=False)
        assert sorted(rows.overloaded) == [False, True]
        chart = chart_of(page, number)
        assert chart.locator('[data-policies="0"]:visible').count() == 0
        for spot, row in zip(markers(chart, 1), rows.itertuples(), strict=True):
            page.touchscreen.tap(*spot)
            tip = tooltip(page)
            assert f"rate={row.rate:g}, max_num_seqs={seats}" in tip.text
            assert tip.metrics["tok/s/user"] == f"{row.user_tok_s:.1f}"
            assert ("Overloaded" in tip.text) == row.overloaded
    page.locator("figcaption").tap()
    assert page.locator("#tip").is_hidden()


def test_the_keyboard_reaches_the_points_that_are_shown(load):
    page = load("names", PHONE)
    page.get_by_role("checkbox").nth(BYSTANDER).uncheck()
    page.get_by_role("checkbox").last.focus()
    for key, policy, concurrency in [
        ("Tab", 0, 1),
        ("ArrowLeft", 0, 4),
        ("ArrowDown", 2, 4),
        ("ArrowRight", 2, 1),
    ]:
        page.keyboard.press(key)
        tip = tooltip(page)
        assert tip.policy == NAMES[policy] and f"concurrency={concurrency}," in tip.text
    page.keyboard.press("Escape")
    assert page.locator("#tip").is_hidden()


def test_a_policy_takes_all_its_marks_with_it(load):
    page = load("names")
    chart, toggles = chart_of(page), page.get_by_role("checkbox")
    everything, spot = chart.evaluate(INK), markers(chart, BASELINE)[0]
    for policy, gains_stay in ((BYSTANDER, True), (BASELINE, False), (FEATURED, False)):
        toggles.nth(policy).uncheck()
        ink = chart.evaluate(INK)
        assert len(ink) < len(everything)
        assert any("%" in text for text in ink) == gains_stay
        assert any(text.isdigit() for text in ink) == (policy != FEATURED)
        toggles.nth(policy).check()
    page.get_by_role("button", name="Hide all").click()
    assert chart.evaluate(INK) == []
    page.mouse.move(*spot)
    assert page.locator("#tip").is_hidden()
    page.get_by_role("button", name="Show all").click()
    assert chart.evaluate(INK) == everything


def test_names_stay_text(load):
    page = load("names")
    assert page.title().startswith(EXPERIMENTS["names"]["title"])
    legend = page.locator(".legend label").all_text_contents()
    assert legend == [f"{NAMES[0]} (baseline)", *NAMES[1:]]
    page.mouse.move(*markers(chart_of(page), BYSTANDER)[0])
    assert tooltip(page).policy == NAMES[BYSTANDER]
    assert page.locator("script").count() == 1
    assert page.locator("img").count() == page.locator("img[src^='data:']").count() == 5


def test_the_page_forbids_other_scripts_and_files(load, tmp_path):
    page = load("panels")
    (tmp_path / "other.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    loaded = page.evaluate(
        """url => new Promise(done => {
            const script = Object.assign(document.createElement("script"), {text: "ran = 1"});
            document.body.append(script);
            const handlers = {onload: () => done(true), onerror: () => done(false)};
            Object.assign(new Image(), handlers, {src: url});
        })""",
        (tmp_path / "other.svg").as_uri(),
    )
    assert not loaded and page.evaluate("window.ran") is None
    assert any("Content Security Policy" in event for event in page.events)
    page.events.clear()


def test_the_page_reads_without_scripts(browser, reports):
    page = browser.new_context(java_script_enabled=False, offline=True).new_page()
    page.goto(reports["names"].url)
    assert page.locator(".chart:visible").count() == 1
    assert page.locator(".legend label:visible").count() == len(NAMES)
    assert page.locator("input:visible, button:visible").count() == 0
    page.locator("summary", has_text="All points").click()
    assert page.locator(".points tbody tr:visible").count() == len(reports["names"].summary)


@pytest.mark.parametrize(("size", "media"), [(PHONE, "screen"), (A4, "print")])
def test_a_plan_opens_with_its_answer_and_fits_the_page(load, size, media):
    page = load("plan", size)
    page.emulate_media(media=media)
    widths = page.evaluate(
        """selector => [...document.querySelectorAll(selector)]
            .map(own => own.scrollWidth - own.clientWidth)""",
        "html, pre" + ", .scroll" * (media == "print"),
    )
    page.emulate_media(media="screen")
    assert not any(widths)
    verdict = page.locator(".verdict")
    assert verdict.inner_text().startswith("Buy 1 GPU") and verdict.bounding_box()["y"] < 200
    assert page.evaluate("[...document.images].map(own => own.naturalWidth > 0)") == [True] * 3
    assert all(name in page.locator("table").first.inner_text() for name in NAMES[:2])
