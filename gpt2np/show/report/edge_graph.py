"""A circuit of edges as a graph by layer, from the embedding at the top to the logits at the bottom."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from gpt2np.circuits.edges import EMB, Edge, Edges, Graph
from gpt2np.circuits.random_edges import nodes_of
from gpt2np.show.layout import Table
from gpt2np.show.report.style import PALETTE, figure, literal

MOST_DRAWN = 1000
VIEWS = (50, 200)  # buttons show only so many of the strongest
WIDTHS = (0.8, 1.3, 2, 3.2, 5)  # in pixels; each stands for three times the effect of the one before
OPACITIES = (0.4, 0.55, 0.7, 0.8, 0.85)
COLOURS = {"q": PALETTE[0], "k": PALETTE[1], "v": PALETTE[2], "MLP": "#70757d", "LOGITS": PALETTE[3]}
PORTS = {"q": -0.24, "k": 0.0, "v": 0.24}  # where an edge meets a head's box
BOX = 0.4, 0.24  # half its width and height, in columns and rows
MLP_COLUMN, ROW_PIXELS = -1.5, 36
ALONG = np.linspace(0, 1, 15)[:, None]


class _Look(NamedTuple):
    """Edges that look alike are one trace."""

    level: int
    kind: str
    view: int  # the first that shows it
    connected: bool


def _kind(graph: Graph, receiver: int) -> str:
    name = graph.receivers[receiver]
    return name[-1] if "." in name else name.rstrip("0123456789")


def _places(edges: Edges) -> dict[int, np.ndarray]:
    """The column and row of each node, numbered as a sender. Only rows that hold a node are drawn."""
    graph, middle = edges.graph, (MLP_COLUMN + edges.graph.n_head - 1) / 2
    found = {EMB: (middle, -1), graph.n_senders: (middle, 2 * graph.n_layer)}
    for node in nodes_of(edges):
        layer, head = divmod(node - 1, graph.n_head + 1)
        found[node] = (MLP_COLUMN, 2 * layer + 1) if head == graph.n_head else (head, 2 * layer)
    rows = sorted({row for _, row in found.values()})
    return {node: np.array([column, rows.index(row)], float) for node, (column, row) in found.items()}


def _curve(graph: Graph, edge: Edge, places: Mapping[int, np.ndarray]) -> np.ndarray:
    """[point, 2]. Within a column it bows out, so as not to pass through the nodes between."""
    start = places[edge.sender] + [0, BOX[1]]
    end = places[graph.owner[edge.receiver]] + [PORTS.get(_kind(graph, edge.receiver), 0), -BOX[1]]
    if edge.sender == EMB:  # which spans every column
        start[0] = end[0]
    drop, bow = end[1] - start[1], 0.0
    if abs(start[0] - end[0]) < 0.5 and drop > 1:
        bow = -0.5 * math.sqrt(drop) if start[0] == MLP_COLUMN else 0.75
    pull = min(drop / 2, 1.5)
    second, third = start + np.array([bow, pull]), end + np.array([bow, -pull])
    t, s = ALONG, 1 - ALONG
    return (s**3 * start + 3 * s**2 * t * second + 3 * s * t**2 * third + t**3 * end).round(2)


def _level(weight: float, strongest: float) -> int:
    if not strongest:
        return 1
    if not weight:
        return 0
    return max(0, len(WIDTHS) - 1 - int(math.log(strongest / weight, 3)))


def _lines(look: _Look, curves: list[np.ndarray], notes: list[str]) -> list[go.Scatter]:
    """The lines, and for hovering, a point near the end of each."""
    points = [point for curve in curves for point in [*curve.tolist(), (None, None)]]
    shared = {"legendgroup": look.kind, "showlegend": False, "meta": look.view}
    dash = "solid" if look.connected else "dot"
    return [
        go.Scatter(
            x=[x for x, _ in points],
            y=[y for _, y in points],
            mode="lines",
            line={"color": COLOURS[look.kind], "width": WIDTHS[look.level], "dash": dash},
            opacity=OPACITIES[look.level],
            hoverinfo="skip",
            **shared,
        ),
        go.Scatter(
            x=[float(curve[9, 0]) for curve in curves],
            y=[float(curve[9, 1]) for curve in curves],
            mode="markers",
            marker={"color": COLOURS[look.kind], "size": 3, "opacity": 0},
            text=[literal(note) for note in notes],
            hoverinfo="text",
            **shared,
        ),
    ]


def _boxes(graph: Graph, places: Mapping[int, np.ndarray]) -> go.Bar:
    """Bars, unlike markers, scale with the window."""
    names = [[*graph.senders, "LOGITS"][node] for node in places]
    widths = [2 * BOX[0] if "H" in name else 3 * BOX[0] for name in names]
    widths[names.index("EMB")] = graph.n_head - MLP_COLUMN + BOX[0] / 2
    return go.Bar(
        x=[float(place[0]) for place in places.values()],
        base=[float(place[1]) - BOX[1] for place in places.values()],
        y=[2 * BOX[1]] * len(places),
        width=widths,
        text=[name[1:].replace("H", ".") if "H" in name else name for name in names],
        hovertext=names,
        hoverinfo="text",
        textposition="inside",
        insidetextanchor="middle",
        textangle=0,
        textfont={"size": 11, "color": "#22262c"},
        constraintext="none",
        marker={"color": "white", "line": {"color": "#555c66", "width": 1}},
        showlegend=False,
        zorder=1,
    )


def _buttons(chart: go.Figure, views: list[int]) -> None:
    buttons = []
    for view in reversed(views):
        shown = [trace.meta is None or trace.meta <= view for trace in chart.data]
        words = f"{view:,} edges" if view == views[-1] else f"strongest {view}"
        buttons.append({"label": words, "method": "restyle", "args": [{"visible": shown}]})
    menu = {"type": "buttons", "direction": "right", "x": 0, "xanchor": "left", "y": 1, "yanchor": "bottom"}
    chart.update_layout(updatemenus=[menu | {"buttons": buttons, "font": {"size": 11}}])
    chart.layout.margin.t += 34


def edge_graph(
    title: str, edges: Edges, weights: Mapping[str, float], notes: Mapping[str, str]
) -> tuple[go.Figure, Table]:
    """The chart, and its edges as a table. `weights` and `notes` are by an edge's name, and may lack any."""
    graph, connected = edges.graph, set(edges.connected())
    named = dict(zip(edges.names(), edges, strict=True))
    drawn = sorted(named, key=lambda name: -abs(weights.get(name, 0)))[:MOST_DRAWN]
    places = _places(Edges.of(graph, (named[name] for name in drawn)))
    strongest = abs(weights.get(drawn[0], 0))
    views = [view for view in VIEWS if strongest and 1.5 * view <= len(drawn)] + [len(drawn)]

    alike: dict[_Look, tuple[list[np.ndarray], list[str]]] = {}
    rows = []
    for rank, name in enumerate(drawn):
        edge, note = named[name], notes.get(name, "")
        look = _Look(
            _level(abs(weights.get(name, 0)), strongest),
            _kind(graph, edge.receiver),
            next(view for view in views if rank < view),
            edge in connected,
        )
        curves, texts = alike.setdefault(look, ([], []))
        curves.append(_curve(graph, edge, places))
        texts.append(f"{name}: {note}" if note else name)
        rows.append([name, "yes" if look.connected else "no", note])

    traces = [trace for look in sorted(alike) for trace in _lines(look, *alike[look])]
    for kind, colour in COLOURS.items():
        if any(look.kind == kind for look in alike):
            key = {"name": f"into {kind}", "legendgroup": kind, "line": {"color": colour, "width": 3}}
            traces.append(go.Scatter(x=[None], y=[None], mode="lines", hoverinfo="skip", **key))
    if len(drawn) < len(edges):
        title += f" (the {'strongest' if strongest else 'first'} {len(drawn):,} of {len(edges):,})"
    last_row = places[graph.n_senders][1]
    chart = figure(literal(title), "", "", [*traces, _boxes(graph, places)], 170 + ROW_PIXELS * last_row)
    chart.update_layout(showlegend=True, margin={"l": 5, "r": 5, "b": 30})
    chart.update_xaxes(visible=False, range=[MLP_COLUMN - 2, graph.n_head])
    chart.update_yaxes(visible=False, range=[last_row + 0.6, -0.6])
    if len(views) > 1:
        _buttons(chart, views)
    return chart, Table(["edge", "connected", "note"], rows)
