"""Charts of a run beside published figures."""

from collections.abc import Iterator

import plotly.graph_objects as go

from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import Published
from gpt2np.show.report.style import PALETTE, ChartSection, figure, literal

DIAMOND = {"symbol": "diamond", "size": 9, "color": "white", "line": {"color": "black", "width": 1.5}}


def _bars(records: list[Published], title: str, axis: str) -> go.Figure:
    groups = list(dict.fromkeys(record["group"] for record in records))
    names = list(dict.fromkeys(record["figure"] for record in records))
    width = 0.8 / len(names)

    def place(record: Published) -> float:
        return groups.index(record["group"]) + width * (names.index(record["figure"]) - (len(names) - 1) / 2)

    traces = []
    for name, colour in zip(names, PALETTE, strict=False):
        found = [record for record in records if record["figure"] == name]
        ours = [record["ours"] for record in found]
        traces.append(
            go.Bar(
                x=list(map(place, found)), y=ours, width=0.92 * width, name=literal(name), marker_color=colour
            )
        )
    theirs = [record["published"] for record in records]
    traces.append(
        go.Scatter(x=list(map(place, records)), y=theirs, mode="markers", marker=DIAMOND, name="published")
    )
    chart = figure(title, "group", axis, traces).update_layout(barmode="overlay")
    chart.update_traces(hoverinfo="y+name")
    return chart.update_xaxes(
        tickvals=list(range(len(groups))), ticktext=list(map(literal, groups)), showgrid=False, zeroline=False
    )


def published_sections(result: ResultData) -> Iterator[ChartSection]:
    charts = {}
    for name, key, axis in (
        ("F", "F", f"mean {result.metric.words}"),
        ("top-1", "top1", "prompts answered top-1"),
    ):
        if records := [record for record in result.summary["published"] if record["path"][-1] == key]:
            charts[f"published {name}"] = _bars(records, f"Ours and published: {axis}", axis)
    caption = (
        "The bars are ours and the diamonds are published, so a diamond on the top of its bar is a match."
    )
    yield ChartSection("Beside the published figures", caption, charts)
