"""Charts of a faithfulness curve."""

from collections.abc import Iterator
from typing import cast

from gpt2np.curves.text import ORDER_NAMES, is_tied, points_of, share_name
from gpt2np.runs.data import Record, ResultData
from gpt2np.show.common import interval_note
from gpt2np.show.report.builders import Chart, ChartSection, Guide, Point, scatter


def _chart(result: ResultData, figure: str, title: str, y: str) -> Chart:
    total, points = result.settings["edges"], []
    for order, name in ORDER_NAMES.items():
        for point in points_of(result, order):
            share = point["edges"] / total if is_tied(result, point) else point["share"]
            note = f"{point['edges']:,} edges, {point['connected']:,} connected"
            points.append(
                Point(name, share, cast(Record, point)[figure], point["intervals"].get(figure), note)
            )
    sizes = points_of(result, "signed")
    guides = [
        Guide(name, [sizes[0]["share"], 1], [cast(Record, result.summary["ends"][end])[figure]] * 2, dash)
        for end, name, dash in (("full", "model", "dash"), ("empty", "empty circuit", "dot"))
    ]
    chart = scatter(title, "edges kept: share and number (log scale)", y, points, guides=guides, joined=True)
    chart.figure.update_xaxes(
        type="log",
        tickvals=[point["share"] for point in sizes[::3]],
        ticktext=[f"{share_name(point)}<br>{int(point['share'] * total):,}" for point in sizes[::3]],
    )
    return chart


def chart_sections(result: ResultData) -> Iterator[ChartSection]:
    charts = {}
    if result.summary["points"][0]["recovered"] is not None:
        title = "Recovered share against the edges kept"
        if result.summary["CPR"] is not None:
            title += f": CPR = {result.summary['CPR']:.3f}, CMD = {result.summary['CMD']:.3f}"
        charts["curve"] = _chart(result, "recovered", title, "recovered share")
        charts["curve"].figure.update_yaxes(tickformat=".0%")
    title = "The circuit's error against the edges kept"
    charts["curve, R"] = _chart(result, "R", title, "mean error per prompt (R)")
    if result.summary["ends"]["full"]["top1"] is not None:
        title = "Prompts answered top-1, against the edges kept"
        charts["curve, top-1"] = _chart(result, "top1", title, "prompts")
    caption = (
        "The recovered share runs from the empty circuit, at 0%, to the model. CPR is the area under its "
        "curve by signed score, and CMD the area between 100% and its curve by absolute score; both are "
        "taken on a linear scale. A circuit can recover the mean and still be wrong on every prompt, which "
        f"the other charts show. {interval_note(result, shown_as='Whiskers are')}"
    )
    yield ChartSection("Size against faithfulness", caption, charts, "curve")
