"""Any chart's data as a table, read from the chart itself so that the two cannot differ."""

import html
from collections.abc import Iterator, Sequence
from itertools import islice
from numbers import Integral, Real
from typing import Any

import plotly.graph_objects as go

from gpt2np.runs.data import Record
from gpt2np.show.common import bounds, number
from gpt2np.show.layout import Block, Table
from gpt2np.show.report.style import ChartSection

MOST_ROWS = 1000


def _plain(text: str | None) -> str:
    """The reverse of `literal`. A line that was wrapped there still has its space."""
    return html.unescape((text or "").replace(" <br>", " ").replace("<br> ", " ").replace("<br>", " "))


def chart_title(chart: go.Figure) -> str:
    return _plain(chart.layout.title.text)


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return _plain(value)
    if not isinstance(value, Real):
        return "-"
    return str(value) if isinstance(value, Integral) else number(float(value))


def _cells(values: Sequence, axis: Any) -> list[str]:
    """A place within half a step of a named tick stands for that name."""
    if axis.ticktext is None:
        return list(map(_cell, values))
    names = dict(zip(axis.tickvals, axis.ticktext, strict=True))
    return [_cell(names.get(round(value), value) if isinstance(value, Real) else value) for value in values]


def _grid(chart: go.Figure, trace: Record) -> Table:
    across, down = trace.get("x", range(len(trace["z"][0]))), trace.get("y", range(len(trace["z"])))
    corner = " \\ ".join(_plain(axis.title.text) for axis in (chart.layout.yaxis, chart.layout.xaxis))
    rows = [[_cell(name), *map(_cell, values)] for name, values in zip(down, trace["z"], strict=True)]
    return Table([corner, *map(_cell, across)], rows)


def _whisker(trace: Record, index: int) -> str:
    for axis in "xy":
        error = trace.get(f"error_{axis}", {})
        if "array" in error and (above := error["array"][index]) is not None:
            below, value = error.get("arrayminus", error["array"])[index], trace[axis][index]
            return bounds([value - below, value + above])
    return ""


def _points(chart: go.Figure, trace: Record) -> Iterator[list[str]]:
    down = trace["y"][: MOST_ROWS + 1]
    across = trace.get("x", range(len(down)))[: MOST_ROWS + 1]
    notes = trace["text"] if "text" in trace else trace.get("hovertext", "")
    places = zip(_cells(across, chart.layout.xaxis), _cells(down, chart.layout.yaxis), strict=True)
    for index, place in enumerate(places):
        note = notes if isinstance(notes, str) else notes[index]
        yield [_plain(trace.get("name")), *place, _whisker(trace, index), _plain(note)]


def chart_data(section: ChartSection, name: str) -> list[Block]:
    chart = section.charts[name]
    if name in section.tables:
        return [section.tables[name]]
    # As plain dictionaries, since plotly checks its way to every attribute. A trace with no hover is a guide.
    traces = [trace.to_plotly_json() for trace in chart.data if trace.hoverinfo != "skip"]
    if grids := [_grid(chart, trace) for trace in traces if trace["type"] == "heatmap"]:
        return list(grids)
    rows = list(islice((row for trace in traces for row in _points(chart, trace)), MOST_ROWS + 1))
    axes = (_plain(axis.title.text) for axis in (chart.layout.xaxis, chart.layout.yaxis))
    header = ["series", *axes, "whisker", "point"]
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    table = Table([header[i] for i in used], [[row[i] for i in used] for row in rows[:MOST_ROWS]])
    if len(rows) > MOST_ROWS:
        return [f"The first {MOST_ROWS:,} points. The run folder's CSV files have the rest.", table]
    return [table]
