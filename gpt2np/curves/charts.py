"""Charts of a faithfulness curve."""

from collections.abc import Iterator
from typing import cast

import plotly.graph_objects as go

from gpt2np.curves.text import ORDER_NAMES, is_tied, points_of, share_name
from gpt2np.runs.data import Record, ResultData
from gpt2np.runs.summary import SizePoint
from gpt2np.show.common import interval_note
from gpt2np.show.report.intervals import Estimate, whiskers
from gpt2np.show.report.style import GREY, ChartSection, figure, marker


def _estimate(point: Record, key: str) -> Estimate:
    return Estimate("", point[key], point.get("intervals", {}).get(key))


def _share_kept(result: ResultData, point: SizePoint) -> float:
    return point["edges"] / result.settings["edges"] if is_tied(result, point) else point["share"]


def _chart(result: ResultData, key: str, title: str, y: str) -> go.Figure:
    traces = []
    for series, (order, name) in enumerate(ORDER_NAMES.items()):
        points = points_of(result, order)
        traces.append(
            go.Scatter(
                x=[_share_kept(result, point) for point in points],
                y=[cast(Record, point)[key] for point in points],
                text=[f"{point['edges']:,} edges, {point['connected']:,} connected" for point in points],
                error_y=whiskers([_estimate(cast(Record, point), key) for point in points]),
                name=name,
                mode="lines+markers",
                marker=marker(series, 7),
                hovertemplate="%{text}: %{y}<extra></extra>",
            )
        )
    shares = [point["share"] for point in points]
    for end, name, dash in (("full", "model", "dash"), ("empty", "empty circuit", "dot")):
        level = cast(Record, result.summary["ends"][end])[key]
        line = {"color": GREY, "dash": dash, "width": 1}
        traces.append(go.Scatter(x=[shares[0], 1], y=[level, level], mode="lines", line=line, name=name))
    chart = figure(title, "edges kept (log scale)", y, traces)
    return chart.update_xaxes(type="log", tickvals=shares[::3], ticktext=list(map(share_name, points[::3])))


def chart_sections(result: ResultData) -> Iterator[ChartSection]:
    charts = {}
    if result.summary["points"][0]["recovered"] is not None:
        title = "Recovered share against the edges kept"
        if result.summary["CPR"] is not None:
            title += f": CPR = {result.summary['CPR']:.3f}, CMD = {result.summary['CMD']:.3f}"
        charts["curve"] = _chart(result, "recovered", title, "recovered share").update_yaxes(tickformat=".0%")
    charts["curve, R"] = _chart(
        result, "R", "The circuit's error against the edges kept", "mean error per prompt (R)"
    )
    if result.summary["ends"]["full"]["top1"] is not None:
        charts["curve, top-1"] = _chart(
            result, "top1", "Prompts answered top-1, against the edges kept", "prompts"
        )
    caption = (
        "The recovered share runs from the empty circuit, at 0%, to the model. CPR is the area under its "
        "curve by signed score, and CMD the area between 100% and its curve by absolute score; both are "
        "taken on a linear scale. A circuit can recover the mean and still be wrong on every prompt, which "
        f"the other charts show. {interval_note(result, shown_as='Whiskers are')}"
    )
    yield ChartSection("Size against faithfulness", caption, charts)
