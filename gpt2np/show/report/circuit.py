"""The circuit: nodes on a layer-by-head grid, and edges as a graph."""

from collections.abc import Iterator

import numpy as np
import plotly.graph_objects as go

from gpt2np.circuits.edges import Edges
from gpt2np.circuits.nodes import Node, parse_nodes, parse_scope
from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import EdgeSummary, TrialHeading
from gpt2np.runs.verdict import in_trial
from gpt2np.show.common import edge_count, label, number
from gpt2np.show.layout import Table
from gpt2np.show.report.edge_graph import edge_graph
from gpt2np.show.report.style import PALETTE, ChartSection, figure, literal

BACKGROUNDS = {
    "kept running": "#ffffff",
    "replaced at some positions": "#e2e5ea",
    "replaced at every position": "#c2c7d0",
}
Members = list[tuple[Node, str]]  # each with its class
LIGHT_COLOURS = ("#E69F00", "#56B4E9", "#F0E442", "#CC79A7")


def _grid(result: ResultData, entries: Members, name: str, scope: str) -> go.Figure:
    n_layer, n_head = result.config.n_layer, result.config.n_head

    def cell(node: Node) -> tuple[int, int]:
        return node.layer, n_head if node.site == "mlp" else node.head

    status, places = np.zeros((n_layer, n_head + 1), int), set()
    for node in parse_scope(scope, result.config).nodes:
        status[cell(node)] = max(status[cell(node)], 1 if node.position else 2)
        places |= {str(node.position)} if node.position else set()
    names = list(BACKGROUNDS)
    if len(places) == 1:
        names[1] = f"replaced at {literal(min(places))} only"
    colours = list(BACKGROUNDS.values())
    traces = [
        go.Heatmap(
            z=status.tolist(),
            zmin=0,
            zmax=2,
            colorscale=[[i / 2, colour] for i, colour in enumerate(colours)],
            showscale=False,
            xgap=2,
            ygap=2,
            hoverinfo="skip",
        )
    ]

    in_cell: dict[tuple[int, int], list[tuple[Node, str]]] = {}
    classes = {kind for node, kind in entries if kind != str(node)}
    for node, kind in entries:
        # Past the palette, two classes would share a colour.
        named = kind in classes and len(classes) < len(PALETTE)
        in_cell.setdefault(cell(node), []).append((node, kind if named else "in the circuit"))
    by_class: dict[str, list[tuple[int, int]]] = {}
    for place, members in sorted(in_cell.items(), key=lambda item: item[1][0][1] not in classes):
        by_class.setdefault(members[0][1], []).append(place)
    for series, (kind, cells) in enumerate(by_class.items()):
        colour = PALETTE[series % len(PALETTE)]
        # Bars, unlike markers, scale with the window.
        traces.append(
            go.Bar(
                x=[head for _, head in cells],
                base=[layer - 0.46 for layer, _ in cells],
                y=[0.92] * len(cells),
                width=0.92,
                marker_color=colour,
                name=literal(label(kind, 22)),
                hoverinfo="text",
                text=[
                    "<br>".join(literal(str(node.position or "all")) for node, _ in in_cell[c]) for c in cells
                ],
                hovertext=["<br>".join(literal(f"{node}: {its}") for node, its in in_cell[c]) for c in cells],
                textposition="inside",
                insidetextanchor="middle",
                textangle=0,
                textfont={"size": 11, "color": "black" if colour in LIGHT_COLOURS else "white"},
            )
        )
    for level in np.unique(status):
        swatch = {"color": colours[level], "line": {"color": "#8a8f98", "width": 1}}
        traces.append(
            go.Bar(x=[0], y=[0], marker=swatch | {"opacity": 1}, name=names[level], width=0, hoverinfo="skip")
        )
    chart = figure(
        literal(f"{name}'s heads and MLPs, in the scope {label(scope, 28)}"),
        "head",
        "layer",
        traces,
        height=190 + 28 * n_layer + 10 * len(traces),
    )
    chart.update_layout(barmode="overlay", plot_bgcolor="#f1f2f5", showlegend=True)
    chart.update_xaxes(
        tickvals=list(range(n_head + 1)), ticktext=[*map(str, range(n_head)), "<br>MLP"], tickangle=0
    )
    chart.update_xaxes(range=[-0.5, n_head + 0.5], showgrid=False, zeroline=False)
    return chart.update_yaxes(range=[n_layer - 0.5, -0.5], dtick=1, showgrid=False, zeroline=False)


def _section(result: ResultData, members: Members, letter: str, text: str) -> ChartSection:
    """The claim has no letter unless there are others."""
    scopes, name = result.settings["scopes"], f"Circuit {letter}" if letter else "The circuit"
    key = "circuit" if letter in ("", "A") else f"circuit {letter}"
    charts = {
        f"{key}, {scope}" if len(scopes) > 1 else key: _grid(result, members, name, scope) for scope in scopes
    }
    table = Table(["node", "class"], [[str(node), kind] for node, kind in members])
    caption = (
        "Coloured cells are the circuit; each names the position at which it is kept. Grey cells were "
        "replaced, and white ones kept running. Beside them is the circuit as text."
    )
    return ChartSection(name, caption, charts, text, dict.fromkeys(charts, table))


def _edge_notes(result: ResultData, replace: str) -> dict[str, str]:
    """Of the claim's edges: their classes, and the effects that were patched."""
    notes: dict[str, list[str]] = {}
    for each in result.summary["classes"]:
        notes |= {edge: [f"in the class {each['name']}"] for edge in result.edges(each["knockout"]).names()}
    trial: TrialHeading = {"scope": result.settings["scopes"][0], "replace": replace}
    for record in in_trial(result.summary.get("minimality", ()), trial):
        patched = f"without it, the circuit's score changes by {number(record['alone'])}"
        notes.setdefault(record["node"], []).append(patched)
    return {edge: "; ".join(parts) for edge, parts in notes.items()}


def _edge_section(result: ResultData, edges: Edges, described: EdgeSummary, letter: str) -> ChartSection:
    name, is_claim = f"Circuit {letter}" if letter else "The circuit", letter in ("", "A")
    replace = (
        result.summary["claim"]["replace"]
        if "claim" in result.summary
        else result.settings["replacements"][0]
    )
    weights = described["estimated_weights"]
    notes = _edge_notes(result, replace) if is_claim else {}
    chart, table = edge_graph(f"{name}'s {edge_count(described)}", edges, weights, notes)
    caption = (
        "Edges run downward, and 9.6 is layer 9, head 6. An edge meets a head at the left for its query, in "
        "the middle for its key and at the right for its value. Dotted edges are not connected. "
    )
    if weights:
        caption += (
            f"Width is a gradient's estimate of the edge's effect on the circuit's score under {replace}: "
            "each step is a factor of three. "
        )
    key = "circuit" if is_claim else f"circuit {letter}"
    return ChartSection(name, caption + "Click the legend to hide a kind.", {key: chart}, tables={key: table})


def circuit_sections(result: ResultData) -> Iterator[ChartSection]:
    others = [other["name"] for other in result.summary.get("others", ())]
    if "edges" in result.summary:
        edges = result.edges(result.summary["whole_circuit"])
        yield _edge_section(result, edges, result.summary["edges"], "A" if others else "")
        for other in result.summary.get("others", ()):
            yield _edge_section(result, result.edges(other["name"]), other["edges"], other["name"])
        return
    members = [(parse_nodes(entry["node"])[0], entry["class"]) for entry in result.summary["circuit"]]
    yield _section(result, members, "A" if others else "", result.circuit or "")
    for name in others:
        members = [(node, str(node)) for node in parse_nodes(result.summary["circuits"][name])]
        yield _section(result, members, name, result.extras[f"circuit-{name}.txt"])
