"""A search of edges: whether its circuits are what they are called, and what it is worth."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpt2np.check.claims import count_connected
from gpt2np.check.derivation import Rows
from gpt2np.circuits.edge_text import parse_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.graph_file import parse_graph
from gpt2np.runs.data import Record

ROUNDING = 1e-3  # the size was chosen by other passes than those that were saved


def _of_method(points: Sequence[Record], method: str) -> list[Record]:
    return sorted((point for point in points if point["method"] == method), key=lambda point: point["size"])


def circuit_faults(rows: Rows, points: Sequence[Record]) -> Iterator[str]:
    result, scope = rows.result, parse_edge_scope(rows.settings["scopes"][0], rows.result.config).edges
    found, ranking = (
        result.edges(rows.saved["whole_circuit"]),
        parse_graph(result.extras["graph.json"], "graph.json", result.config),
    )
    if ranking.chosen != found:
        yield "graph.json does not mark the circuit in circuit.txt"
    if ranking.edges != scope or ranking.scope != rows.settings["scopes"][0]:
        yield "graph.json does not have the run's scope"
    scores = ranking.by_edge()
    ranked = sorted(scores, key=lambda edge: -abs(scores[edge]))
    for point in points:
        name, edges = point["name"], result.edges(point["name"])
        if name.split("-")[:2] != [point["method"], str(len(edges))] or edges - scope:
            yield f"{name} is not a circuit of that method and size in the scope"
        if point["method"] == "search" and edges != Edges.of(scope.graph, ranked[: len(edges)]):
            yield f"{name} is not the top edges of graph.json"
        if point["method"] == "random" and count_connected(edges.names()) != len(edges):
            yield f"{name} is not connected"
    for smaller, larger in pairwise(_of_method(points, "top")):
        if result.edges(smaller["name"]) - result.edges(larger["name"]):
            yield f"{smaller['name']} is not a part of {larger['name']}"
    if result.edges(f"search-{len(found)}") != found:
        yield "the circuit in circuit.txt is not on the curve"


def search_end(rows: Rows, points: Sequence[Record], size: int, R_empty: float) -> Record:
    """`R_empty` is on dev."""
    if rows.settings["size"] is not None:
        if size != rows.settings["size"]:
            rows.faults.append("the circuit is not of the size that was asked for")
        return {"stop": "size", "target": None}
    R = {point["size"]: point["dev"]["R"] for point in _of_method(points, "search")}
    target, slack = 0.2 * R_empty, ROUNDING * R_empty
    stop = "target" if rows.saved["search"]["stop"] == "target" else "limit"
    if stop == "target":
        right = R[size] <= target + slack and all(R[n] >= target - slack for n in R if n < size)
    else:
        right = target - slack <= min(R.values()) and R[size] <= min(R.values()) + slack
    if not right:
        rows.faults.append("the circuit's size is not the one that the dev rows choose")
    return {"stop": stop, "target": 0.2}


def worth(points: Sequence[Record], size: int, figure: str) -> Record:
    ours = {point["size"]: point["test"][figure] for point in _of_method(points, "search")}[size]
    theirs = {point["size"]: point["test"][figure] for point in _of_method(points, "top")}
    matched_by = min((n for n in theirs if theirs[n] <= ours), default=None)
    beats = max((n for n in theirs if matched_by is None or n < matched_by), default=None)
    return {"beats": beats, "matched_by": matched_by}
