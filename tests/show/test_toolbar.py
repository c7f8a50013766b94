"""Charts outside the report, where plotly draws its own toolbar, as it does in a notebook."""

import gpt2np
from tests.browser import chromium
from tests.tiny import RECORDS


def test_no_chart_offers_to_upload_itself(tiny, tmp_path):
    attention = gpt2np.attention_chart(tiny, RECORDS[0]["prompt"], heads="L0H0 L1H1")
    attention.write_html(tmp_path / "chart.html")
    with chromium() as browser:
        page = browser.new_page(offline=True)
        page.goto((tmp_path / "chart.html").as_uri())
        page.wait_for_selector(".modebar-btn[data-title^=Download]", state="attached")
        buttons = page.locator(".modebar-btn").evaluate_all("all => all.map(button => button.dataset.title)")
    assert [title for title in buttons if "Share" in title or "Cloud" in title] == []
    others = gpt2np.sweep(tiny, RECORDS, "heads@END").charts().values()
    assert {chart.layout.modebar.remove for chart in others} == {attention.layout.modebar.remove}
