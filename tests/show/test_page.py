"""The report as a reviewer meets it: on a screen, on a phone, on paper and without JavaScript."""

import csv
import shutil
import subprocess

import pytest

import gpt2np
from tests.browser import chromium, collisions, opened
from tests.tiny import MANY, RECORDS

CLASSES = "early: L0H0@S2 L0H1@S2 L0H2\nlate: L2H0@END L2H3@END L1H1@S1+1\nthe rest: MLP0 MLP1@END"


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


@pytest.fixture(scope="module")
def pages(tiny, runs, tmp_path_factory):
    def out():
        return tmp_path_factory.mktemp("page")

    long = [r | {key: "So it goes on. " * 7 + r[key] for key in ("prompt", "corrupt")} for r in RECORDS[:1]]
    return runs | {
        "compared": gpt2np.audit(
            tiny, MANY, CLASSES, compare="L1H0", by="lead", replace="mean,resample", budget=8, out=out()
        ),
        "effects": gpt2np.sweep(tiny, MANY, "heads@END,mlps@END", out=out()),
        "edges": (edges := gpt2np.sweep(tiny, MANY, "edges", out=out())),
        "curve": gpt2np.curve(tiny, MANY, edges.folder, out=out()),
        "neurons": gpt2np.sweep(
            tiny, RECORDS[:1], "MLP1.neurons,heads.q", method="ig", each_position=True, out=out()
        ),
        "wide": gpt2np.sweep(tiny, long, "resid", each_position=True, replace="zero", out=out()),
    }


def test_the_page_opens_on_the_verdict_and_explains_its_names_before_its_contents(browser, pages):
    with opened(browser, pages["compared"]) as page:
        assert page.locator("h1 + .finding .conclusion").inner_text().startswith("The claim ")
        rulings = page.locator("h1 + .finding .grid tbody th").all_inner_texts()
        assert [line.partition("\n")[0] for line in rulings] == [
            "Faithful",
            "Complete",
            "Minimal",
            "Better than chance",
        ]
        key = page.locator(".finding + .key").inner_text()
        assert "S2 is the second mention of the distractor" in key
        assert "S1+1 is the token after S1" in key
        links = page.locator("nav a").all()
        assert [link.inner_text() for link in links] == page.locator("h2").all_inner_texts()
        assert all(
            page.locator(link.get_attribute("href")).inner_text() == link.inner_text() for link in links
        )
        picture, text = (page.locator(part).first.bounding_box() for part in (".chart", "pre.circuit"))
        assert text["x"] >= picture["x"] + picture["width"]
        assert "early: L0H0@S2 L0H1@S2 L0H2" in page.locator("pre.circuit").first.inner_text()
        assert "The budget left out these classes: 'the rest'" in page.inner_text("body")


def test_charts_are_sorted_marked_and_named(pages):
    result = pages["compared"]
    charts = result.charts()
    (rings,) = (trace for trace in charts["prompts, mean"].data if trace.name == "worst prompts")
    found = result.figures(replace="mean")
    assert list(rings.y) == pytest.approx([worst["circuit"] for worst in found["worst"]], abs=1e-5)
    assert {"early", "late"} <= {trace.name for trace in charts["completeness, mean"].data}
    gaps = result.figures("completeness", replace="mean")
    for name, interval in (("error", found["intervals"]["R"]), ("largest gap", gaps["intervals"]["G"])):
        dot = charts[name].data[0]
        ends = [dot.x[0] - dot.error_x.arrayminus[0], dot.x[0] + dot.error_x.array[0]]
        assert ends == pytest.approx(interval)


def test_a_sweeps_effects_have_intervals_a_warning_and_the_colours_of_their_caption(pages):
    result = pages["effects"]
    strongest = max(result.summary["sweep"], key=lambda record: abs(record["effect"]))
    low, high = strongest["interval"]
    assert f"[{low:.3f}, {high:.3f}]" in str(result)
    assert "picked as the largest" in " ".join(str(result).split())
    rows = {
        row["node"]: row for row in csv.DictReader((result.folder / "sweep.csv").read_text().splitlines())
    }
    assert [float(rows[strongest["node"]][end]) for end in ("low", "high")] == [low, high]
    bars = result.chart("strongest").data[0]
    assert bars.x[0] + bars.error_x.array[0] == pytest.approx(high)
    redder = [colour[1:3] > colour[5:7] for colour in bars.marker.color]
    assert redder == [effect < 0 for effect in bars.x]
    assert (
        result.chart("heads")
        .layout.title.text.replace("<br>", " ")
        .endswith("in a sweep of heads@END,mlps@END under resample replacement")
    )


def test_the_names_on_a_heat_maps_axis_are_explained(pages):
    assert "S2 is the second mention" in " ".join(str(pages["positions"]).split())


def test_each_title_stands_alone(pages):
    for result in pages.values():
        titles = [chart.layout.title.text for chart in result.charts().values()]
        assert len(set(titles)) == len(titles)
        assert [title for title in titles if len(title.split()) < 4] == []


def test_a_chart_has_an_accessible_name_and_a_table_of_its_data(browser, pages):
    result = pages["compared"]
    with opened(browser, result) as page:
        assert page.get_by_role("img", name="Chart: ").count() == len(result.charts())
        assert page.locator("figure:has(details td)").count() == len(result.charts())
        figure = page.locator("figure").nth(list(result.charts()).index("error"))
        figure.locator("summary").click()
        record = result.figures(replace="resample")
        low, high = record["intervals"]["R"]
        assert f"circuit A\t{record['R']:.3f}\tresample\t[{low:.3f}, {high:.3f}]" in figure.inner_text()


def test_without_javascript_the_page_says_so_and_keeps_its_data(browser, pages):
    with opened(browser, pages["sweep"], java_script_enabled=False) as page:
        assert "The charts need JavaScript" in page.locator("body").inner_text()
        assert not page.locator(".chart").first.is_visible()
        page.locator("summary").first.click()
        assert (
            f"{pages['sweep'].maps['heads'].values[2, 1]:.3f}" in page.locator("details").first.inner_text()
        )
    with opened(browser, pages["sweep"]) as page:
        assert "need JavaScript" not in page.locator("body").inner_text()


@pytest.mark.parametrize(
    "kind",
    [
        "study",
        "compared",
        "scopes",
        "sweep",
        "positions",
        "effects",
        "neurons",
        "wide",
        "search",
        "edges",
        "curve",
    ],
)
def test_on_a_phone_every_chart_draws_with_named_axes_and_nothing_overlaps(browser, pages, request, kind):
    result = pages.get(kind) or request.getfixturevalue(kind)
    with opened(browser, result, width=360, is_mobile=True, has_touch=True) as page:
        charts = page.locator(".chart").all()
        assert len(charts) == len(result.charts()) > 0
        assert page.locator(".chart:has(.point, .hm image):has(.xtitle):has(.ytitle)").count() == len(charts)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert collisions(page) == []
        assert result.info["command"] in page.inner_text("body")
        assert result.info["model"]["sha256"]["model.safetensors"] in page.inner_text("body")


def swipe_over(page, chart):
    """How far the page scrolls."""
    chart.evaluate("chart => chart.scrollIntoView({block: 'center'})")
    box, before = chart.locator(".nsewdrag").bounding_box(), page.evaluate("scrollY")
    x, y = box["x"] + box["width"] / 2, box["y"] + box["height"] - 10
    touch = page.context.new_cdp_session(page)
    touch.send("Input.dispatchTouchEvent", {"type": "touchStart", "touchPoints": [{"x": x, "y": y}]})
    for step in range(20, 220, 20):
        touch.send(
            "Input.dispatchTouchEvent", {"type": "touchMove", "touchPoints": [{"x": x, "y": y - step}]}
        )
    touch.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    return page.evaluate("new Promise(done => requestAnimationFrame(() => done(scrollY)))") - before


def test_a_swipe_over_a_chart_scrolls_the_page_as_it_would_not_with_zooming_on(browser, pages):
    with opened(browser, pages["sweep"], width=360, is_mobile=True, has_touch=True) as page:
        chart = page.locator(".chart").first
        chart.evaluate("chart => Plotly.relayout(chart, {dragmode: 'zoom'}).then(() => {})")
        assert swipe_over(page, chart) == 0
        assert swipe_over(page, page.locator(".chart").nth(1)) > 100


@pytest.mark.parametrize("kind", ["study", "compared", "wide", "search", "edges"])
def test_on_a4_no_table_is_cut_and_no_heading_is_stranded(browser, pages, request, tmp_path, kind):
    result = pages.get(kind) or request.getfixturevalue(kind)
    with opened(browser, result) as page:
        page.pdf(path=tmp_path / "report.pdf", format="A4")
        openers = [" ".join(text.split()) for text in page.locator("h2, h3, .caption").all_inner_texts()]
        page.emulate_media(media="print")
        page.set_viewport_size({"width": 703, "height": 1000})  # A4 less its margins
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        too_wide = (
            "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText)"
        )
        assert page.locator(".table, .chart, html").evaluate_all(too_wide) == []
        assert collisions(page) == []
    if not shutil.which("pdftotext"):
        pytest.skip("reading the PDF needs pdftotext")
    text = subprocess.check_output(["pdftotext", "-layout", tmp_path / "report.pdf", "-"], text=True)
    for sheet in text.split("\f")[:-1]:
        assert [opener for opener in openers if " ".join(sheet.split()).endswith(opener)] == []
    if kind == "study":
        table = text.partition("Counterexamples")[2].partition("Completeness")[0]
        assert " ".join(table.split()).count("ring to") == 8
