"""The report as a reviewer meets it: on a screen, on a phone, on paper and without JavaScript."""

import copy
import csv
import html
import re
import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import numpy as np
import pytest

import gpt2np
from gpt2np.kinds import findings_of
from gpt2np.show.report.builders import MOST_LABELLED_COLUMNS, Axis, heatmap
from gpt2np.show.report.circuit import SHADES
from tests.browser import chromium, collisions, opened
from tests.tiny import MANY, RECORDS

HINTED_IF_WIDE = """all => all.filter(each => each.checkVisibility()).every(each =>
  each.scrollWidth > each.clientWidth + 1 === each.previousSibling.checkVisibility())"""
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
            tiny,
            MANY,
            CLASSES,
            compare="rival class: L1H0 L1H1",
            by="lead",
            replace="mean,resample",
            budget=8,
            out=out(),
        ),
        "mended": gpt2np.search(tiny, MANY, scope="heads@END", until="complete", size=3, out=out()),
        "effects": gpt2np.sweep(tiny, MANY, "heads@END,mlps@END", out=out()),
        "edges": (edges := gpt2np.sweep(tiny, MANY, "edges", out=out())),
        "graph": gpt2np.audit(
            tiny, MANY[:8], edges.folder, top=40, replace="resample", budget=20, random_circuits=2, out=out()
        ),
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
        .endswith("in a sweep of heads@END,mlps@END under resample ablation")
    )


def test_the_names_that_a_run_uses_are_explained_and_no_others(pages):
    positions, effects = (" ".join(str(pages[kind]).split()) for kind in ("positions", "effects"))
    assert "S2 is the second mention" in positions
    assert "RESID2 is the residual stream as it enters layer 2" in positions
    assert "Its corrupt prompt: When| Anna| and| Paul" in effects
    assert "Resample ablation replaces an activation by its value on the corrupt prompt" in effects
    assert "RESID" not in effects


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
        "mended",
        "edges",
        "graph",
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
        assert page.locator(".scrolls").evaluate_all(HINTED_IF_WIDE)
        assert result.info["command"] in page.inner_text("body")
        assert result.info["model"]["sha256"]["model.safetensors"] in page.inner_text("body")


@pytest.mark.parametrize("kind", ["compared", "graph", "search", "mended"])
def test_a_circuits_text_as_copied_parses_back(browser, pages, tiny, kind):
    result = pages[kind]
    files = sorted(result.folder.glob("circuit*.txt"), key=lambda path: len(path.name))
    with opened(browser, result, width=360, permissions=["clipboard-read", "clipboard-write"]) as page:
        for button, file in zip(page.get_by_role("button", name="Copy").all(), files, strict=True):
            button.click()
            copied = gpt2np.read_circuit(page.evaluate("navigator.clipboard.readText()"), tiny.config)
            assert str(copied) == file.read_text("utf-8")


def test_a_compared_circuit_keeps_its_classes(browser, pages):
    with opened(browser, pages["compared"]) as page:
        assert "rival class" in " ".join(page.locator(".diagram").nth(1).locator("text").all_text_contents())


# For points along each edge: the edge, the name that the page then shows, and whether that one is there too.
POINTING = """diagram => [...diagram.querySelectorAll(".edge")].flatMap(edge => {
  const nameOf = text => text.split(":")[0];
  const path = edge.querySelector("path");
  return [0.02, 0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9, 0.98].map(share => {
    const length = Math.max(1, share * path.getTotalLength());  // a line begins under its box's border
    const place = path.getPointAtLength(length);
    const { x, y } = new DOMPoint(place.x, place.y).matrixTransform(path.getScreenCTM());
    document.elementFromPoint(x, y).dispatchEvent(new PointerEvent("pointerover", { bubbles: true }));
    const named = nameOf(diagram.querySelector("output").value);
    const crossing = document.elementsFromPoint(x, y).map(each => each.closest(".edge")).filter(Boolean);
    return [nameOf(edge.textContent), named, crossing.some(each => nameOf(each.textContent) === named)];
  });
})"""


def test_pointing_anywhere_on_an_edge_names_it_or_one_that_crosses_it_there(browser, pages):
    with opened(browser, pages["graph"]) as page:
        page.set_viewport_size({"width": 1200, "height": 3000})
        found = page.locator(".diagram").evaluate(POINTING)
        assert len(found) == 9 * 40
        assert all(is_there for _, _, is_there in found)
        assert sum(edge == named for edge, named, _ in found) > 0.85 * len(found)
        # With a real pointer, and a little beside the outermost line.
        arrows = page.locator(".edge:has(title:text('->LOGITS'))").all()
        edge = min(arrows, key=lambda each: each.locator("polygon").bounding_box()["x"])
        arrow = edge.locator("polygon").bounding_box()
        page.mouse.move(arrow["x"] + arrow["width"] / 2 - 4, arrow["y"] - 1)
        assert page.locator("output").text_content() == edge.text_content()


def test_choosing_a_node_or_a_knockout_highlights_its_edges(browser, pages):
    result = pages["graph"]
    edges = set(result.members(result.summary["whole_circuit"]))
    knockouts = [each for each in result.summary["completeness"][0]["knockouts"] if each["knockout"]]
    rank, knockout = next(
        (rank, each)
        for rank, each in enumerate(sorted(knockouts, key=lambda each: -each["G"]))
        if len(result.members(each["knockout"])) < len(edges)
    )
    with opened(browser, result) as page:

        def highlighted():
            return {note.partition(":")[0] for note in page.locator(".edge:not(.faded)").all_text_contents()}

        page.locator(".node:has(text:text-is('MLP1'))").click()
        assert highlighted() == {edge for edge in edges if "MLP1" in edge} != edges
        page.locator("select").select_option(index=1 + rank)
        assert highlighted() == set(result.members(knockout["knockout"]))
        page.locator("select").select_option(label="MLP0")
        assert highlighted() == {edge for edge in edges if "MLP0" in edge}
        page.locator("select").select_option(index=0)
        assert highlighted() == edges


def test_every_table_of_the_text_stands_in_a_section_with_a_chart(pages):
    for kind, result in pages.items():
        page = (result.folder / "report.html").read_text("utf-8").partition('<script id="figures"')[0]
        sections = re.findall(r"<section>\s*<h2[^>]*>(.*?)</h2>(.*?)</section>", page, re.DOTALL)
        alone = {title for title, body in sections if "<table" in body and "<figure" not in body}
        assert alone <= {"What each member is for", "Controls", "Repeating the run"}, kind
        assert all(each.title in html.unescape(page) for each in findings_of(result.kind).sections(result))


def test_a_searchs_page_has_the_diagram_that_is_saved_and_offers_its_knockouts(pages, tmp_path):
    result = pages["mended"]
    page = (result.folder / "report.html").read_text("utf-8")
    svg = gpt2np.write_figures(result, tmp_path)[0].read_text("utf-8")
    assert svg.replace('id="drawing"', 'id="circuit"') in page
    assert f"1. gap {result.summary['gaps']['G']:.3f} without" in page


@pytest.mark.parametrize(
    ("circuit", "scope", "running"),
    [
        ("L0H0", "heads", "embeddings, norms, attention biases, all MLPs."),
        ("MLP0.n1", "neurons", "embeddings, norms, attention biases, all heads."),
        ("L0H0", "heads,neurons", "embeddings, norms, attention biases."),
        ("EMB->LOGITS", "edges", "position embeddings, norms, attention biases."),
    ],
)
def test_what_kept_running_is_what_lies_outside_the_scope(tiny, circuit, scope, running):
    result = gpt2np.audit(tiny, RECORDS[:1], circuit, scope=scope, replace="zero", tests="faithfulness")
    assert f"Kept running: {running}" in " ".join(str(result).split())


def test_a_scope_that_goes_by_its_file_is_mapped_and_explained(tiny):
    scope = " ".join(f"MLP{layer}.n{n}" for layer, count in enumerate((64, 64, 60)) for n in range(count))
    result = gpt2np.audit(tiny, RECORDS[:1], "MLP0.n1", scope=scope, replace="zero", tests="faithfulness")
    assert result.settings["scopes"] == ["nodes.txt"]
    shades = [list(SHADES)[layer[-1]] for layer in result.chart("circuit").data[0].z]
    assert shades == ["in the circuit", "ablated", "ablated in part"]
    swept = gpt2np.sweep(tiny, RECORDS[:1], scope, method="gradient")
    assert "is neuron 7" in " ".join(str(swept).split())


def test_a_failed_control_comes_before_the_verdict(pages, tmp_path):
    result = copy.deepcopy(pages["audit"])
    result.summary["controls"][0]["holds"] = False
    page = gpt2np.write_report(result, tmp_path).read_text("utf-8")
    assert 0 < page.index("A control failed") < page.index("The claim ")


def test_an_outlier_does_not_pale_a_map_and_is_marked():
    values = np.random.default_rng(0).uniform(-1, 1, (8, 8))
    axis = Axis("a", range(8))
    assert heatmap("t", axis, axis, values, "").figure.data[0].zmax == np.abs(values).max()
    values[2, 5] = -15
    chart = heatmap("t", axis, axis, values, "")
    assert (chart.figure.data[0].zmax < 2, chart.figure.data[0].z[2][5]) == (True, -15)
    assert [(dot.x, dot.y) for dot in chart.figure.layout.annotations] == [(5, 2)]
    assert "up to 15 in size" in chart.title


def test_the_strongest_direct_effect_is_labelled(pages):
    records = pages["sweep"].summary["sweep"]
    first = max(records, key=lambda record: np.hypot(record["effect"], record["direct_effect"]))
    label = pages["sweep"].chart("direct against effect").layout.annotations[0]
    assert (f"{label.text}@END", label.y) == (first["node"], first["effect"])


def test_a_curve_names_its_ranking_and_counts_its_edges(pages, tiny):
    origin = (
        "The ranking is from a sweep of edges by EAP-IG, for the metric logit-diff under resample ablation."
    )
    for result in (
        pages["curve"],
        gpt2np.curve(tiny, RECORDS[:1], pages["curve"].folder / "graph.json", sign="positive"),
    ):
        assert origin in " ".join(str(result).split())
    assert pages["curve"].chart("curve, R").layout.xaxis.ticktext[-1] == "100%<br>262"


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


def axis_labels(chart):
    """Every name of a row or a column, except on a map too wide to name them all."""
    for axis in (chart.layout.xaxis, chart.layout.yaxis):
        yield from map(html.unescape, axis.ticktext or ())
    if chart.data[0].type == "heatmap":
        columns = chart.data[0].x if len(chart.data[0].x) <= MOST_LABELLED_COLUMNS else ()
        yield from map(html.unescape, (*chart.data[0].y, *columns))


@pytest.mark.parametrize("kind", ["study", "compared", "wide", "graph", "edges"])
def test_on_a4_no_label_is_lost_no_table_is_cut_and_no_heading_is_stranded(
    browser, pages, request, tmp_path, kind
):
    result = pages.get(kind) or request.getfixturevalue(kind)
    with opened(browser, result) as page:
        page.pdf(path=tmp_path / "report.pdf", format="A4")
        openers = [" ".join(text.split()) for text in page.locator("h2, h3, .caption").all_inner_texts()]
        in_diagram = page.locator(".diagram text").all_text_contents()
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
    words = ElementTree.fromstring(
        subprocess.check_output(["pdftotext", "-bbox", tmp_path / "report.pdf", "-"])
    )
    printed = Counter()
    for word in words.iterfind(".//{*}word"):
        # A word's box is as tall as its type, or as wide where the word stands on end.
        assert max(float(word.get(f"{a}Max")) - float(word.get(f"{a}Min")) for a in "xy") > 6.5, word.text
        printed[word.text] += 1
    labels = [*in_diagram, *(label for chart in result.charts().values() for label in axis_labels(chart))]
    assert Counter(" ".join(labels).split()) - printed == {}
    assert all(member in printed for member in re.findall(r"\S+->\S+", result.circuit or ""))
    if kind == "study":
        table = text.partition("Counterexamples")[2].partition("Completeness")[0]
        assert " ".join(table.split()).count("ring to") == 8
