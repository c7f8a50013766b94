"""What every chart shares."""

import html
import textwrap
from collections.abc import Mapping
from typing import NamedTuple

import plotly.graph_objects as go

from gpt2np.show.layout import Table, printable

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x", "star", "triangle-down")
GREY = "#8a8f98"
TITLE_WIDTH, TITLE_LINE = 85, 18  # in characters, and in pixels
TOOLBAR = 40  # pixels above the title


class ChartSection(NamedTuple):
    title: str
    caption: str
    charts: dict[str, go.Figure]
    beside: str = ""  # text that stands beside them, line for line
    tables: Mapping[str, Table] = {}  # a chart's data, by its name, where its traces do not tell it


def literal(text: str, width: int | None = None) -> str:
    """Users' text for a chart. plotly would read tags, templates and TeX in it."""
    lines = textwrap.wrap(printable(text), width, drop_whitespace=False) if width else [printable(text)]
    return "<br>".join(
        html.escape(line, quote=False).replace("$", "&#36;").replace("%", "&#37;") for line in lines
    )


def figure(title: str, x: str, y: str, traces: list, height: int = 400) -> go.Figure:
    """The title should stand alone, since a chart is saved without its section. A page wraps it again."""
    axis = {"automargin": True, "gridcolor": "#e9ebef", "zerolinecolor": "#c3c7cf"}
    layout = {
        "template": "none",
        "title": {
            "x": 0.01,
            "y": 1,
            "yanchor": "top",
            "pad": {"t": 38},
            "font": {"size": 14},
        },
        "xaxis": axis | {"title": {"text": x, "standoff": 8}},
        "yaxis": axis | {"title": {"text": y, "standoff": 8}},
        "legend": {"orientation": "h", "x": 0, "y": 0, "yref": "container", "yanchor": "bottom"},
        "font": {"family": "system-ui, sans-serif", "size": 12, "color": "#22262c"},
        "margin": {"l": 55, "r": 15, "t": TOOLBAR, "b": 50},
        "colorway": PALETTE,
        "hovermode": "closest",
        "hoverlabel": {"align": "left"},
        # That button would upload the chart, and the prompts in it, to plotly's servers.
        "modebar": {"remove": ["sendChartToCloud"]},
        "height": height,
    }
    return _titled(go.Figure(traces, layout), title)


def _titled(chart: go.Figure, title: str) -> go.Figure:
    lines = textwrap.wrap(title, TITLE_WIDTH, break_long_words=False, break_on_hyphens=False)
    layout, above = chart.layout, TOOLBAR + TITLE_LINE * len(lines)
    layout.height += above - layout.margin.t
    layout.title.text, layout.margin.t = "<br>".join(lines), above
    return chart


def extend_title(chart: go.Figure, words: str) -> go.Figure:
    """`words` is plain text."""
    return _titled(chart, chart.layout.title.text.replace("<br>", " ") + literal(words))


def share_range(charts: dict[str, go.Figure], axis: str, values: list[float]) -> None:
    """One scale for charts that stand side by side. It includes zero."""
    low, high = min(0, *values), max(0, *values)
    margin = 0.05 * (high - low) or 1
    for chart in charts.values():
        chart.layout[f"{axis}axis"].range = low - margin, high + margin


def marker(series: int, size: int = 8, opacity: float = 0.85) -> dict:
    """Shape as well as colour tells series apart."""
    return {"color": PALETTE[series % 8], "symbol": SYMBOLS[series % 8], "size": size, "opacity": opacity}


def diagonal(values: list[float], name: str, slope: int = 1) -> go.Scatter:
    ends = [min(values), max(values)]
    line = {"color": GREY, "dash": "dash", "width": 1}
    return go.Scatter(
        x=ends, y=[slope * end for end in ends], mode="lines", line=line, name=name, hoverinfo="skip"
    )
