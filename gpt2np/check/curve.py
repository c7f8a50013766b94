"""A faithfulness curve's figures, derived again."""

from itertools import pairwise

from gpt2np.check.arithmetic import mean, mean_size, minus, share
from gpt2np.check.claims import count_connected
from gpt2np.check.derivation import Rows
from gpt2np.circuits.edge_text import parse_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.graph_file import parse_graph
from gpt2np.runs.data import Record
from gpt2np.runs.table import Label

SHARES = [thousandths / 1000 for thousandths in (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000)]


def area(heights: list[float]) -> float:
    corners = pairwise(zip(SHARES, heights, strict=True))
    return sum((x2 - x1) * (y1 + y2) / 2 for (x1, y1), (x2, y2) in corners)


def derive(rows: Rows) -> Record:
    (trial,), config = rows.trials, rows.result.config
    model, empty = rows.label(trial, "full"), Label(*trial, "kept", circuit="empty")
    M, E = rows.D(model, rows.everyone), rows.D(empty, rows.everyone)

    def figures(label: Label) -> Record:
        D = rows.D(label, rows.everyone)
        return {
            "F": mean(D),
            "R": mean_size(minus(M, D)),
            "recovered": share(minus(D, E), minus(M, E)),
            "top1": rows.top1(label, rows.everyone),
        }

    scope = parse_edge_scope(trial[0], config).edges
    scores = parse_graph(rows.result.extras["graph.json"], "graph.json", config).by_edge()
    values = {
        "signed": {edge: scores.get(edge, 0) for edge in scope},
        "absolute": {edge: abs(scores.get(edge, 0)) for edge in scope},
    }
    points: list[Record] = []
    units = rows.units(rows.everyone)
    moved_by_ties = {}
    for order, value in values.items():
        ranked = sorted(value, key=lambda edge: -value[edge])
        for part in SHARES:
            name, count = f"{order}-{part:g}", int(part * len(ranked))
            top = ranked[:count]
            # Runs of format 2 may have no list of ties, and then took tied edges in the graph's order.
            if "tied" in rows.settings and 0 < count < len(ranked) and value[top[-1]] == value[ranked[count]]:
                top = [edge for edge in top if value[edge] > value[ranked[count]]]
                short, past = (Label(*trial, "kept", circuit=name + end) for end in ("", "-with-ties"))
                moved_by_ties[name] = mean_size(
                    minus(rows.D(short, rows.everyone), rows.D(past, rows.everyone))
                )
            circuit = Edges.of(scope.graph, top)
            point: Record = {"name": name, "order": order, "share": part, "edges": len(circuit)}
            point |= {"connected": count_connected(circuit.names()), "digest": circuit.digest}
            label = Label(*trial, "kept", circuit=name)
            point |= figures(label)
            D = rows.D(label, rows.everyone)
            point["intervals"] = {
                "R": units.mean_size(minus(M, D)),
                "recovered": None if point["recovered"] is None else units.ratio(minus(D, E), minus(M, E)),
            }
            points.append(point)
    f = {order: [point["recovered"] for point in points if point["order"] == order] for order in values}
    if list(moved_by_ties) != rows.settings.get("tied", []):
        rows.faults.append("run.json does not list the sizes at which graph.json has ties")
    withheld = None in f["signed"] or any(mean_size(minus(M, E)) / 1000 < R for R in moved_by_ties.values())
    return {
        "CPR": None if withheld else area(f["signed"]),
        "CMD": None if withheld else area([abs(1 - each) for each in f["absolute"]]),
        "points": points,
        "ends": {"full": figures(model), "empty": figures(empty)},
    }
