"""The report in headless Chromium."""

import shutil

import pytest
from numpy.testing import assert_allclose

import gpt2np
from tests.browser import chromium, opened
from tests.plain import plain
from tests.tiny import RECORDS, cli, write_prompts

MARKUP = "</script><img src=x onerror=alert(1)><b>&amp; $x$ %{y}"


@pytest.fixture(scope="module")
def browser():
    with chromium() as found:
        yield found


def test_markup_shows_as_typed(browser, tiny, tmp_path):
    records = [
        r | {"prompt": MARKUP + r["prompt"], "corrupt": MARKUP + r["corrupt"], "<i>g": "<b>$a$" + r["order"]}
        for r in RECORDS
    ]
    source = write_prompts(tmp_path / "<u>&.jsonl", records)
    result = gpt2np.audit(
        tiny, source, "<a href='x'>c</a>: 0.0 0.1", by="<i>g", replace="zero", out=tmp_path / "run"
    )
    with opened(browser, result) as page:
        assert page.locator("img, b, i, u, a:not(.modebar-btn, nav a)").count() == 0
        assert MARKUP in page.locator("td.prompt").first.inner_text()
        assert "<u>&.jsonl" in page.inner_text("body")
        labels = page.locator(".chart text").all_text_contents()
        assert {"<a href='x'>c</a>", "<b>$a$ABB", "<i>g"} <= set(labels)
        chart = page.locator(".chart").nth(list(result.charts()).index("prompts, zero"))
        chart.evaluate("chart => Plotly.Fx.hover(chart, [{curveNumber: 0, pointNumber: 0}])")
        assert MARKUP in chart.locator(".hovertext").text_content()
    assert "<img" not in result._repr_html_()
    assert "&lt;b&gt;$a$ABB" in result._repr_html_()
    assert "<b>" not in result._repr_html_()


def test_a_chart_saves_as_svg(browser, runs):
    with opened(browser, runs["sweep"]) as page, page.expect_download() as saving:
        page.locator(".chart").first.hover()
        page.locator(".chart .modebar-btn").first.click()
        assert saving.value.path().read_text().startswith("<svg")


def test_the_report_is_written_again_from_the_saved_files(runs, tmp_path):
    shutil.copytree(
        runs["audit"].folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.html")
    )
    assert cli("report", tmp_path).exit_code == 0
    assert (tmp_path / "report.html").read_bytes() == (runs["audit"].folder / "report.html").read_bytes()


def test_a_damaged_folder_gets_a_message_and_no_report(runs, tmp_path):
    shutil.copytree(
        runs["audit"].folder, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.html")
    )
    (tmp_path / "tokens.json").write_text("{}")
    done = cli("report", tmp_path)
    assert (done.exit_code, "is damaged" in done.stderr) == (2, True)


def test_charts_hold_the_runs_numbers(runs, tiny):
    points = runs["audit"].chart("prompts, mean").data[0]
    assert_allclose(points.y, runs["audit"].values(replace="mean", system="kept")[[0, 1, 5]], atol=1e-5)
    heat = runs["sweep"].chart("heads").data[0]
    assert_allclose(heat.z, runs["sweep"].maps["heads"].values)
    assert heat.zmin == -heat.zmax
    pattern = gpt2np.attention_chart(tiny, "a b c", 1, 2).data[0].z
    assert_allclose(pattern, plain(tiny.tokenizer.encode("a b c"))[1]["pattern", 1][:, 2], atol=1e-5)
    assert "<table>" in runs["sweep"]._repr_html_()
