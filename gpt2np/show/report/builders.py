"""Four kinds of chart: scatter, forest, bars and heat map.

A builder takes the rows of a table, and returns a plotly figure together with that table. Every name and
title is given as plain text, and escaped here.
"""

import html
import math
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import plotly.graph_objects as go

from gpt2np.runs.summary import Interval
from gpt2np.show.common import bounds, label, number
from gpt2np.show.layout import Table, printable
from gpt2np.show.report import GREY, PALETTE

if TYPE_CHECKING:
    from gpt2np.show.report.circuit import ShownCircuit

SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down")
RED, BLUE = "#d6604d", "#4393c3"  # below and above zero
THRESHOLD = {"symbol": "line-ns", "size": 20, "line": {"color": "black", "width": 2}}
DIAMOND = {"symbol": "diamond", "size": 9, "color": "white", "line": {"color": "black", "width": 1.5}}
RING = {"symbol": "circle-open", "size": 15, "color": "black", "line": {"width": 1.5}}

TITLE_WIDTH = 85  # characters
TITLE_LINE, TOOLBAR = 18, 40  # pixels: a line of the title, and the room above the title
MOST_ROWS = 1000  # of a chart's table
MANY_POINTS = 1000
MOST_LABELLED_COLUMNS, COLUMN_PIXELS = 36, 14  # so many labels of a heat map fit across a sheet of A4

Look = Mapping[str, Any]  # a plotly marker


class Point(NamedTuple):
    """One row of a chart's table. `x` is across and `y` is up; on an axis of categories it is a name."""

    series: str
    x: Any
    y: Any
    interval: Interval | None = None  # around the measured value, drawn as a whisker
    note: str = ""  # shown on hovering


class Guide(NamedTuple):
    """A grey line to read the points against."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    dash: str = "dash"


class Chart(NamedTuple):
    title: str  # it should stand alone, since a chart is saved without its section
    figure: go.Figure
    table: Table
    rows_left_out: int = 0  # of that table


class ChartSection(NamedTuple):
    title: str
    caption: str
    charts: dict[str, Chart]
    topic: str = ""  # the sections of text with this topic stand beside the charts
    circuit: ShownCircuit | None = None  # its diagram and its text come before the charts


def literal(text: str, width: int | None = None) -> str:
    """Plain text for a chart. plotly would read tags, templates and TeX in it."""
    lines = textwrap.wrap(printable(text), width, drop_whitespace=False) if width else [printable(text)]
    return "<br>".join(
        html.escape(line, quote=False).replace("$", "&#36;").replace("%", "&#37;") for line in lines
    )


def figure(title: str, x: str, y: str, traces: list, height: int = 400) -> go.Figure:
    """The style that all charts share. The page wraps the title again, to the width that it has."""
    lines = textwrap.wrap(literal(title), TITLE_WIDTH, break_long_words=False, break_on_hyphens=False)
    axis = {"automargin": True, "exponentformat": "e", "gridcolor": "#e9ebef", "zerolinecolor": "#c3c7cf"}
    layout = {
        "template": "none",
        "title": {
            "text": "<br>".join(lines),
            "x": 0.01,
            "y": 1,
            "yanchor": "top",
            "pad": {"t": TOOLBAR - 2},
            "font": {"size": 14},
        },
        "xaxis": axis | {"title": {"text": literal(x), "standoff": 8}},
        "yaxis": axis | {"title": {"text": literal(y), "standoff": 8}},
        "legend": {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#22262c"},
        "margin": {"l": 55, "r": 15, "t": TOOLBAR + TITLE_LINE * len(lines), "b": 50},
        "colorway": PALETTE,
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
        # That button would upload the chart, and the prompts in it, to plotly's servers.
        "modebar": {"remove": ["sendChartToCloud"]},
        "height": height + TITLE_LINE * len(lines),
    }
    return go.Figure(traces, layout)


def marker(series: int, size: int = 8, opacity: float = 0.85) -> dict:
    """Shape as well as colour tells series apart."""
    return {"color": PALETTE[series % 8], "symbol": SYMBOLS[series % 8], "size": size, "opacity": opacity}


def diagonal(name: str, values: Sequence[float]) -> Guide:
    ends = [min(values), max(values)]
    return Guide(name, ends, ends)


def _by_series(points: Sequence[Point]) -> dict[str, list[Point]]:
    series: dict[str, list[Point]] = {}
    for point in points:
        series.setdefault(point.series, []).append(point)
    return series


def _trace(name: str, points: Sequence[Point], measured: str) -> dict[str, Any]:
    """The arguments of a series' trace. `measured` is the axis, x or y, along which its whiskers lie."""
    trace: dict[str, Any] = {
        "name": literal(label(name, 28)),
        "x": [point.x for point in points],
        "y": [point.y for point in points],
        "hoverinfo": f"{measured}+name",
    }
    if any(point.note for point in points):
        trace["hovertext"] = [literal(point.note, 45) for point in points]
        trace["hoverinfo"] += "+text"
    if any(point.interval for point in points):
        pairs = list(zip(trace[measured], (point.interval for point in points), strict=True))
        trace[f"error_{measured}"] = {
            "array": [ends[1] - value if ends and value is not None else None for value, ends in pairs],
            "arrayminus": [value - ends[0] if ends and value is not None else None for value, ends in pairs],
            "thickness": 1.2,
            "width": 3,
        }
    return trace


def _guide(guide: Guide) -> go.Scatter:
    line = {"color": GREY, "dash": guide.dash, "width": 1}
    return go.Scatter(x=guide.x, y=guide.y, mode="lines", line=line, name=guide.name, hoverinfo="skip")


def _bar_colours(values: Sequence[float | None]) -> list[str]:
    return [RED if (value or 0) < 0 else BLUE for value in values]


def _chart(title: str, x: str, y: str, points: Sequence[Point], traces: list, height: int) -> Chart:
    header = ["series", x, y, "whisker", "note"]
    rows = [
        [series, number(across), number(up), bounds(interval) if interval else "", note]
        for series, across, up, interval, note in points[:MOST_ROWS]
    ]
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    table = Table([header[column] for column in used], [[row[column] for column in used] for row in rows])
    return Chart(title, figure(title, x, y, traces, height), table, len(points) - len(rows))


def scatter(
    title: str,
    x: str,
    y: str,
    points: Sequence[Point],
    looks: Mapping[str, Look] = {},
    guides: Sequence[Guide] = (),
    joined: bool = False,
) -> Chart:
    """Numbers on both axes. `looks` are by series, and `joined` makes each series a line."""
    many = len(points) >= MANY_POINTS
    traces = [
        go.Scatter(
            _trace(name, found, "y"),
            mode="lines+markers" if joined else "markers",
            marker=looks.get(name, marker(index, 4 if many else 7)),
        )
        for index, (name, found) in enumerate(_by_series(points).items())
    ]
    for trace in traces:
        trace.hoverinfo += "+x"
    traces += map(_guide, guides)
    chart = _chart(title, x, y, points, traces, 380 + 10 * len(traces))
    if many:  # to fit the margins, plotly would draw every point several times
        chart.figure.update_layout(margin={"autoexpand": False, "b": 70 + 20 * math.ceil(len(traces) / 2)})
    return chart


def label_points(chart: Chart, points: Sequence[Point], most: int = 10) -> None:
    """Writes the first points' notes beside them, except where one would cover an earlier label."""
    places = np.array([(point.x, point.y) for point in points], float)
    shares = (places - places.min(axis=0)) / np.where(np.ptp(places, axis=0), np.ptp(places, axis=0), 1)
    taken: list[tuple[float, float, float]] = []  # left, right and height, as shares of a phone's chart
    middle = np.median(shares[:, 0])
    for point, (across, up) in zip(points[:most], shares, strict=False):
        text, outward = label(point.note, 16), 1 if across >= middle else -1
        for side in (outward, -outward):  # away from the crowd, if there is room
            left, right = sorted((across, across + side * 0.035 * (len(text) + 1)))
            is_clear = all(abs(up - at) > 0.07 or right <= a or b <= left for a, b, at in taken)
            if is_clear and left >= 0 and right <= 1:
                taken.append((left, right, up))
                look = {"xanchor": "left" if side > 0 else "right", "xshift": 4 * side, "font_size": 11}
                chart.figure.add_annotation(x=point.x, y=point.y, text=literal(text), showarrow=False, **look)
                break


def forest(
    title: str,
    x: str,
    y: str,
    points: Sequence[Point],
    looks: Mapping[str, Look] = {},
    as_bars: str | None = None,
    log_from: float | None = None,
) -> Chart:
    """A named row for each `y`, with a dot and a whisker for each point.

    Series share a row's height, except those with `looks`, which lie on its middle. The series `as_bars`
    is drawn as bars. With `log_from` the scale is logarithmic, and smaller values are drawn at that one.
    """
    rows = {name: index for index, name in enumerate(dict.fromkeys(point.y for point in points))}
    series = _by_series(points)
    sharing = [name for name in series if name not in looks]

    def placed(point: Point) -> Point:
        shift = 0 if point.series in looks else (sharing.index(point.series) + 0.5) / len(sharing) - 0.5
        point = point._replace(y=rows[point.y] + 0.7 * shift)
        if log_from is None:
            return point
        interval = point.interval and [max(end, log_from) for end in point.interval]
        return point._replace(x=max(point.x, log_from), interval=interval)

    traces = []
    for index, (name, found) in enumerate(series.items()):
        trace = _trace(name, [*map(placed, found)], "x")
        if name == as_bars:
            traces.append(go.Bar(trace, orientation="h", marker_color=_bar_colours(trace["x"])))
        else:
            traces.append(go.Scatter(trace, mode="markers", marker=looks.get(name, marker(index, 9, 1))))
        if name == as_bars or name in looks:
            traces[-1].error_x.color = "#555"
    height = 170 + len(rows) * (11 * max(len(sharing), 1) + 4)
    chart = _chart(title, x, y, points, traces, max(250, height))
    chart.figure.update_xaxes({"rangemode": "tozero"} if log_from is None else {"type": "log", "dtick": 1})
    chart.figure.update_yaxes(
        tickvals=list(rows.values()),
        ticktext=[literal(label(row, 22)) for row in rows],
        range=[len(rows) - 0.5, -0.5],
        zeroline=False,
    )
    return chart


def bars(title: str, x: str, y: str, points: Sequence[Point], colours: Mapping[str, str] = {}) -> Chart:
    """A group of upright bars for each named `x`. A series with no colour is coloured by its sign."""
    places = {name: index for index, name in enumerate(dict.fromkeys(point.x for point in points))}
    traces = []
    for name, found in _by_series(points).items():
        trace = _trace(name, [point._replace(x=places[point.x], note=str(point.x)) for point in found], "y")
        traces.append(go.Bar(trace, marker_color=colours.get(name) or _bar_colours(trace["y"])))
        traces[-1].error_y.color = "#555"
    chart = _chart(title, x, y, points, traces, 380)
    step = math.ceil(len(places) / 14)  # more names than this would overlap on a phone
    chart.figure.update_xaxes(
        tickvals=list(places.values())[::step],
        ticktext=[literal(label(str(name))) for name in places][::step],
        showgrid=False,
        zeroline=False,
    )
    return chart


class Axis(NamedTuple):
    """One side of a heat map."""

    name: str
    labels: Sequence
    notes: Sequence[str] = ()  # shown on hovering; by default the name and the label

    def ticks(self) -> list[str]:
        return [literal(str(each)) for each in self.labels]

    def hovers(self) -> list[str]:
        return [literal(note, 60) for note in self.notes or (f"{self.name} {each}" for each in self.labels)]


def grid_of_cells(title: str, across: Axis, down: Axis, traces: list) -> go.Figure:
    """Axes that label every row, and every column if they fit a sheet. The page gives them that width."""
    upright = max(len(str(each)) for each in across.labels) > 3
    height = 120 + max(260, 15 * len(down.labels)) + (60 if upright else 0)
    chart = figure(title, across.name, down.name, traces, height)
    axis = {"type": "category", "showgrid": False, "zeroline": False, "tickfont": {"size": 11}}
    chart.update_xaxes(axis, tickangle=-90 if upright else 0)
    chart.update_yaxes(axis, autorange="reversed", dtick=1)
    if len(across.labels) <= MOST_LABELLED_COLUMNS:
        chart.update_xaxes(dtick=1)
        chart.layout.meta = {"columnsWidth": COLUMN_PIXELS * len(across.labels)}
    return chart


def _colour_limit(values: np.ndarray) -> float:
    """The size at which colours are deepest: the largest, unless a few outliers would pale all the rest."""
    sizes = np.sort(np.abs(values[np.isfinite(values)]))[::-1]
    if len(sizes) < 40:
        return float(sizes[0]) or 1.0
    limit = max(2 * sizes[7], sizes[0] / 20)
    return float(f"{limit:.2g}" if sizes[0] > 3 * limit else sizes[0]) or 1.0


def heatmap(title: str, across: Axis, down: Axis, values: np.ndarray, unit: str) -> Chart:
    """Signed `values`, as [down, across]. NaN is left blank."""
    limit = _colour_limit(values)
    cells = [[None if math.isnan(value) else value for value in row] for row in values.tolist()]
    columns = across.hovers()
    trace = go.Heatmap(
        z=cells,
        x=across.ticks(),
        y=down.ticks(),
        text=[[f"{row}<br>{column}" for column in columns] for row in down.hovers()],
        zmin=-limit,
        zmax=limit,
        colorscale="RdBu",
        xgap=1,
        ygap=1,
        hoverongaps=False,
        colorbar={"title": {"text": literal(unit), "side": "right"}, "thickness": 12},
        hovertemplate="%{text}<br>%{z:.4f}<extra></extra>",
    )
    outliers = np.argwhere(np.abs(values) > limit).tolist()
    if outliers:
        title += f". Dotted cells are beyond the colour scale, up to {np.nanmax(np.abs(values)):.3g} in size"
    chart = grid_of_cells(title, across, down, [trace])
    for row, column in outliers:
        chart.add_annotation(x=column, y=row, text="\N{BULLET}", font_color="white", showarrow=False)
    rows = [[str(name), *map(number, row)] for name, row in zip(down.labels, cells, strict=True)]
    return Chart(title, chart, Table([f"{down.name} \\ {across.name}", *map(str, across.labels)], rows))


def share_scale(charts: Iterable[Chart], values: Sequence[float]) -> None:
    """An upright scale that spans these values and zero, so that charts side by side can be compared."""
    low, high = min(0, *values), max(0, *values)
    if low == high:
        high = 1
    margin = 0.05 * (high - low)
    for chart in charts:
        chart.figure.update_yaxes(range=[low - margin, high + margin])
