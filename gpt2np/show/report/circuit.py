"""Each circuit of a run as the report shows it: a diagram, a map of where it lies, and its text."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import plotly.graph_objects as go

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.edge_text import is_edge, parse_edges
from gpt2np.circuits.edges import Edges, Graph
from gpt2np.circuits.grammar import read_listing
from gpt2np.circuits.nodes import Node, parse_scope, parse_unit, split_position
from gpt2np.prompts.positions import Position
from gpt2np.runs.data import ResultData
from gpt2np.runs.summary import ScopeRecord
from gpt2np.runs.verdict import in_trial
from gpt2np.show.common import label, number, overall, plural
from gpt2np.show.glossary import scope_text
from gpt2np.show.layout import Table
from gpt2np.show.report import PALETTE, has_graphviz
from gpt2np.show.report.builders import Axis, Chart, ChartSection, grid_of_cells, literal
from gpt2np.show.report.drawing import Drawing
from gpt2np.show.report.edge_diagram import edge_diagram, how_many_fit
from gpt2np.show.report.node_diagram import node_diagram
from gpt2np.show.verdict import knockout_name

MOST_CHOICES = 30  # classes that can be highlighted
MOST_KNOCKOUTS = 10
STRONGEST = (20, 50, 100)
SHADES = {
    "kept running": "#ffffff",
    "ablated in part": "#e2e5ea",
    "ablated": "#bcc2cc",
    "in the circuit": PALETTE[0],
}
RUNNING, IN_PART, ABLATED, IN_CIRCUIT = range(len(SHADES))


@dataclass
class ShownCircuit:
    result: ResultData
    letter: str  # A, B and so on, or "" where the run has one circuit
    text: str  # as a circuit file
    colours: dict[str, str]  # by class. The run's circuits share it, so a class has one colour in them all

    @property
    def is_claim(self) -> bool:
        return self.letter in ("", "A")

    @property
    def name(self) -> str:
        return f"Circuit {self.letter}" if self.letter else "The circuit"

    @property
    def file_stem(self) -> str:
        """As in the run's folder."""
        return "circuit" if self.is_claim else f"circuit-{self.letter}"

    @cached_property
    def weights(self) -> dict[str, float]:
        """Estimates of the members' effects, which a run has only for edges."""
        summary = self.result.summary
        other = next((each for each in summary.get("others", ()) if each["name"] == self.letter), summary)
        return other["edges"]["estimated_weights"] if "edges" in other else {}

    @cached_property
    def class_of(self) -> dict[str, str]:
        """Each member's class, or "". The strongest members come first."""
        listed = sorted(read_listing(self.text).members, key=lambda pair: -self.weights.get(pair[1], 0))
        return {member: name for name, member in listed}

    @property
    def of_edges(self) -> bool:
        return any(map(is_edge, self.class_of))

    @cached_property
    def drawn(self) -> list[str]:
        """The members in the diagram. Its shapes refer to them by their index here."""
        members = list(self.class_of)
        return members[: how_many_fit(members, Graph.of(self.result.config))] if self.of_edges else members

    @cached_property
    def patched(self) -> dict[str, float]:
        """The change in the circuit's mean score without a member, where minimality measured it."""
        summary = self.result.summary
        records = in_trial(summary["minimality"], summary["claim"]) if "minimality" in summary else []
        return {record["node"]: record["alone"] for record in records if self.is_claim}

    def note(self, member: str) -> str:
        facts = [f"in the class {self.class_of[member]}"] if self.class_of[member] else []
        if member in self.patched:
            facts.append(f"without it, the circuit's score changes by {number(self.patched[member])}")
        return f"{member}: {'; '.join(facts)}" if facts else member

    @cached_property
    def diagram(self) -> Drawing | None:
        """None if the circuit is empty, or if it needs Graphviz and that is missing."""
        if not self.drawn or (self.of_edges and not has_graphviz()):
            return None
        title, notes = f"Diagram of {self.name[0].lower()}{self.name[1:]}", list(map(self.note, self.drawn))
        if self.of_edges:
            graph = Graph.of(self.result.config)
            whole = Edges.of(graph, parse_edges(self.class_of, graph))
            return edge_diagram(title, self.drawn, [self.weights.get(m, 0) for m in self.drawn], notes, whole)
        nodes = [parse_unit(*split_position(member)) for member in self.drawn]
        positions = _position_labels(self.result, list(dict.fromkeys(node.position for node in nodes)))
        for name in filter(None, self.class_of.values()):
            self.colours.setdefault(name, PALETTE[len(self.colours) % (len(PALETTE) - 1)])  # never black
        return node_diagram(title, nodes, list(self.class_of.values()), self.colours, notes, positions)

    def _knockouts(self) -> dict[str, list[str]]:
        """Those with the largest gaps under the claim's replacement."""
        summary = self.result.summary
        records = [summary["gaps"]] if "gaps" in summary else summary.get("completeness", [])
        if not self.is_claim or not records:
            return {}
        (record,) = overall(in_trial(records, summary["claim"]))
        tried = sorted(
            (each for each in record["knockouts"] if each["knockout"]), key=lambda each: -each["G"]
        )
        found = {}
        for rank, each in enumerate(tried[:MOST_KNOCKOUTS], 1):
            name = label(knockout_name(self.result, each["knockout"]), 50)
            found[f"{rank}. gap {number(each['G'])} without {name}"] = self.result.members(each["knockout"])
        return found

    def highlights(self) -> dict[str, dict[str, list[int]]]:
        """What a reader can choose, by kind and by name, as indices of `drawn`."""
        index = {member: place for place, member in enumerate(self.drawn)}
        classes: dict[str, list[str]] = {}
        for member, name in self.class_of.items():
            if name and (name in classes or len(classes) < MOST_CHOICES):
                classes.setdefault(name, []).append(member)
        strongest = {
            f"the strongest {n}": self.drawn[:n] for n in STRONGEST if self.weights and n < len(index)
        }
        kinds = {"Knockouts": self._knockouts(), "Classes": classes, "By estimated effect": strongest}
        found = {
            kind: {name: [index[m] for m in members if m in index] for name, members in choices.items()}
            for kind, choices in kinds.items()
        }
        if self.diagram and self.diagram.lines:
            found["Nodes"] = {box.name: list(box.members) for box in self.diagram.boxes if box.members}
        return {kind: choices for kind, choices in found.items() if choices}


def _position_labels(
    result: ResultData, positions: list[Position | None]
) -> dict[Position | None, list[str]]:
    """Each position with its token in the first prompt, in that prompt's order."""
    prompt = result.prompts[0]
    tokens = prompt["token_ids"]
    bases = {"": 0, "BOS": -1, "END": len(tokens) - prompt["bos"] - 1}

    def index(position: Position | None) -> int:
        if position is None:
            return len(tokens)
        name, offset = position.first
        return prompt["bos"] + bases.get(name, prompt.get(f"at_{name}", 0)) + offset

    labels: dict[Position | None, list[str]] = {}
    for position in sorted(positions, key=index):
        labels[position] = [label(str(position), 16)] if position else ["every", "position"]
        if position and position.first == position.last and not position.onward:
            token = result.tokens[tokens[index(position)]]
            labels[position].append(f"\u201c{label(token.strip() or token, 14)}\u201d")
    return labels


def _cell(node: Node, config: Config) -> tuple[int, int]:
    """Its layer, and its head. The MLP comes after the last head."""
    return node.layer, config.n_head if node.site in ("mlp", "neurons") else node.head


def _ablated(result: ResultData, scope: ScopeRecord) -> np.ndarray:
    """[layer, head or MLP]: the shade of each, if the circuit were empty."""
    config = result.config
    shades = np.full((config.n_layer, config.n_head + 1), RUNNING)
    if scope["sites"] == ["edges"]:
        return np.full_like(shades, ABLATED if scope["every_unit"] and scope["every_position"] else IN_PART)
    nodes = parse_scope(scope_text(result, scope["name"]), config).nodes
    neurons = Counter(node.layer for node in nodes if node.site == "neurons" and not node.position)
    for node in nodes:
        is_whole = not node.position and (node.site != "neurons" or neurons[node.layer] == config.d_mlp)
        cell = _cell(node, config)
        shades[cell] = max(shades[cell], ABLATED if is_whole else IN_PART)
    return shades


def _where(circuit: ShownCircuit, scope: ScopeRecord) -> Chart:
    """Every head and MLP of the model, shaded by what the circuit and the scope do with it."""
    config, shades = circuit.result.config, _ablated(circuit.result, scope)
    ends = Counter(end for member in circuit.class_of for end in member.partition("@")[0].split("->"))
    counts = np.zeros_like(shades)
    for end in ends.keys() - {"EMB", "LOGITS"}:
        counts[_cell(parse_unit(end), config)] += ends[end]
    shades[counts > 0] = IN_CIRCUIT

    across, down = Axis("head", [*range(config.n_head), "MLP"]), Axis("layer", range(config.n_layer))
    names = [[*(f"L{n}H{head}" for head in range(config.n_head)), f"MLP{n}"] for n in down.labels]
    rows = [[names[layer][unit], f"{counts[layer, unit]:,}"] for layer, unit in np.argwhere(counts)]
    cells = go.Heatmap(
        z=shades.tolist(),
        x=across.ticks(),
        y=down.ticks(),
        zmin=0,
        zmax=len(SHADES) - 1,
        colorscale=[[index / (len(SHADES) - 1), colour] for index, colour in enumerate(SHADES.values())],
        showscale=False,
        xgap=2,
        ygap=2,
        hoverinfo="text",
        hovertext=[
            [f"{name}: {plural(count, 'member')}" for name, count in zip(*row, strict=True)]
            for row in zip(names, counts.tolist(), strict=True)
        ],
    )
    swatch = {"symbol": "square", "size": 11, "line": {"color": "#8a8f98", "width": 1}}
    legend = [
        go.Scatter(x=[None], y=[None], mode="markers", marker=swatch | {"color": colour}, name=literal(name))
        for shade, (name, colour) in enumerate(SHADES.items())
        if shade in shades
    ]
    title = f"{circuit.name}'s place among the heads and MLPs, in the scope {label(scope['name'], 28)}"
    chart = grid_of_cells(title, across, down, [cells, *legend])
    chart.update_layout(plot_bgcolor="#f1f2f5", showlegend=True, height=chart.layout.height + 30)
    chart.update_xaxes(labelalias={"MLP": "<br>MLP"})  # on a line of its own, as it is wider than a cell
    return Chart(title, chart, Table(["head or MLP", "members of the circuit there"], rows))


def shown_circuits(result: ResultData) -> list[ShownCircuit]:
    if result.circuit is None:
        return []
    others = [other["name"] for other in result.summary.get("others", ())]
    colours: dict[str, str] = {}
    return [
        ShownCircuit(result, "A" if others else "", result.circuit, colours),
        *(ShownCircuit(result, letter, result.extras[f"circuit-{letter}.txt"], colours) for letter in others),
    ]


def circuit_sections(result: ResultData) -> Iterator[ChartSection]:
    scopes = result.summary["scopes"]
    for circuit in shown_circuits(result):
        key = circuit.file_stem.replace("-", " ")
        charts = {
            f"{key}, {scope['name']}" if len(scopes) > 1 else key: _where(circuit, scope) for scope in scopes
        }
        yield ChartSection(circuit.name, "", charts, circuit=circuit)
