"""A search's figures and its verdict, derived again."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

from gpt2np.check.arithmetic import mean, mean_size, minus, share
from gpt2np.check.audit import completeness, faithfulness
from gpt2np.check.claims import SavedCircuit, count_connected, saved_circuit
from gpt2np.check.conclusions import add_conclusions
from gpt2np.check.derivation import Rows
from gpt2np.circuits.edge_text import parse_edge_scope
from gpt2np.circuits.edges import Edges
from gpt2np.circuits.graph_file import parse_graph
from gpt2np.runs.data import Record
from gpt2np.runs.table import Label

METHODS = ("search", "top", "random")
ROUNDING = 1e-3  # the circuit was chosen by other passes than those that were saved


def _samples(rows: Rows, split: str) -> list[int]:
    return [sample for sample in rows.everyone if rows.result.prompts[sample]["split"] == split]


def _ends(rows: Rows) -> dict[str, Label]:
    (trial,) = rows.trials
    return {
        "full": rows.label(trial, "full"),
        "empty": rows.label(trial, "kept", rows.saved["whole_circuit"]),
    }


def _split_figures(rows: Rows, label: Label, split: str) -> Record:
    samples = _samples(rows, split)
    D, model, empty = (rows.D(each, samples) for each in (label, *_ends(rows).values()))
    figures = {
        "F": mean(D),
        "R": mean_size(minus(model, D)),
        "recovered": share(minus(D, empty), minus(model, empty)),
        "top1": rows.top1(label, samples),
    }
    if "edges" in rows.saved:
        figures["kl"] = mean(rows.column(label, "kl", samples))
    return figures


def _curve(rows: Rows) -> Iterator[Record]:
    (trial,), sets = rows.trials, rows.saved.get("edge_sets") or rows.saved["circuits"]
    for name in sets:
        method, members = name.partition("-")[0], set(rows.result.members(name))
        if method not in METHODS:
            continue
        if name.split("-")[1] != str(len(members)):
            rows.faults.append(f"{name} is not a circuit of that size")
        point: Record = {"name": name, "method": method, "size": len(members)}
        for split in ("dev", "test"):
            point[split] = _split_figures(rows, Label(*trial, "kept", circuit=name), split)
        if method == "search" and "gaps" in rows.saved:
            knockout = point["knockout"] = gap if (gap := f"gap-{len(members)}") in sets else ""
            if not members.issuperset(rows.result.members(knockout)):
                rows.faults.append(f"{knockout} has members that {name} lacks")
            for split in ("dev", "test"):
                systems = rows.label(trial, "full", knockout), Label(*trial, "kept", knockout, name)
                point[split]["G"] = abs(
                    mean(minus(*(rows.D(each, _samples(rows, split)) for each in systems)))
                )
        yield point


def _graph_faults(rows: Rows, points: Sequence[Record]) -> Iterator[str]:
    result, settings = rows.result, rows.settings
    scope = parse_edge_scope(settings["scopes"][0], result.config).edges
    found, ranking = (
        result.edges(rows.saved["whole_circuit"]),
        parse_graph(result.extras["graph.json"], "graph.json", result.config),
    )
    if ranking.chosen != found:
        yield "graph.json does not mark the circuit in circuit.txt"
    if ranking.edges != scope or ranking.scope != settings["scopes"][0]:
        yield "graph.json does not have the run's scope"
    scores = ranking.by_edge()
    ranked = sorted(scores, key=lambda edge: -abs(scores[edge]))
    for point in points:
        name, edges = point["name"], result.edges(point["name"])
        if edges - scope:
            yield f"{name} is not in the scope"
        was_pruned = settings.get("until") and edges == found
        is_learned = point["method"] == "search" and settings.get("method", "learning") == "learning"
        if is_learned and not was_pruned and edges != Edges.of(scope.graph, ranked[: len(edges)]):
            yield f"{name} is not the top edges of graph.json"
        if point["method"] == "random" and count_connected(edges.names()) != len(edges):
            yield f"{name} is not connected"


def _circuit_faults(rows: Rows, circuit: SavedCircuit, points: Sequence[Record]) -> Iterator[str]:
    members = {point["name"]: frozenset(rows.result.members(point["name"])) for point in points}
    tops = sorted((point["size"], point["name"]) for point in points if point["method"] == "top")
    for (_, smaller), (_, larger) in pairwise(tops):
        if not members[smaller] <= members[larger]:
            yield f"{smaller} is not a part of {larger}"
    if members.get(f"search-{circuit.size}") != circuit.members:
        yield "the circuit in circuit.txt is not on the curve"
    stop, size = rows.saved["search"]["stop"], rows.settings["size"]
    may_fall_short = rows.settings.get("until") or "edges" not in rows.saved
    if size is not None and circuit.size != size and not (may_fall_short and circuit.size < size):
        yield "the circuit is not of the size that was asked for"
    if stop == "target":
        R, R_empty = (
            _split_figures(rows, label, "dev")["R"]
            for label in (rows.label(rows.trials[0], "kept"), _ends(rows)["empty"])
        )
        if circuit.size and (0.2 + ROUNDING) * R_empty < R:
            yield "the search is said to have met its target, but the dev rows miss it"
    if "graph.json" in rows.result.extras:
        yield from _graph_faults(rows, points)


def _worth(test: Rows, points: Sequence[Record], figure: str) -> Record:
    """Format 2 compared bare figures."""
    (trial,), is_old = test.trials, "written_as" in test.settings

    def errors(name: str) -> list[float]:
        label = Label(*trial, "kept", circuit=name)
        if figure == "kl":
            return test.column(label, "kl", test.everyone)
        return [
            *map(abs, minus(test.D(test.label(trial, "full"), test.everyone), test.D(label, test.everyone)))
        ]

    leads = {}
    for point in (point for point in points if point["method"] == "top"):
        excess = minus(errors(point["name"]), errors(""))
        leads[point["size"]] = (not is_old and test.units(test.everyone).mean(excess)) or [mean(excess)]
    matched_by = min((size for size in leads if min(leads[size]) <= 0), default=None)
    beats = max((size for size in leads if matched_by is None or size < matched_by), default=None)
    beaten_by = min((size for size in leads if max(leads[size]) < 0), default=None)
    return {"beats": beats, "matched_by": matched_by} | ({} if is_old else {"beaten_by": beaten_by})


def _uses(test: Rows, circuit: SavedCircuit) -> Iterator[Record]:
    (trial,), units = test.trials, test.units(test.everyone)

    def without(knockout: str) -> list[float]:
        return test.D(test.label(trial, "kept", knockout), test.everyone)

    model = test.D(test.label(trial, "full"), test.everyone)
    scale = mean_size(minus(model, without(circuit.whole)))
    limit = min(0.01, 1 / (2 * circuit.size)) * scale
    for use in test.saved["uses"]:
        member, knockout, both = (circuit.knockout(use[key]) for key in ("member", "knockout", "both"))
        if len(member) != 1 or member <= knockout or both != knockout | member:
            test.faults.append(
                f"the use of {use['member']} compares knockouts that do not differ by it alone"
            )
        change = minus(without(use["both"]), without(use["knockout"]))
        sizes = units.size_of_mean(change)
        yield use | {
            "alone": mean(minus(without(use["member"]), without(""))),
            "effect": mean(change),
            "interval": units.mean(change),
            "needed": 1e-4 * mean_size(model) < scale and sizes is not None and sizes[0] >= limit,
        }


def _audit(test: Rows, described: Record) -> Record:
    """Just as for an audit of the test prompts."""
    circuit = saved_circuit(test)
    audit = described | {"faithfulness": [next(faithfulness(test, with_corrupt=False))]}
    found = {}
    if test.settings["until"] == "complete" and circuit.size:
        test.saved = test.saved | {"completeness": [test.saved["gaps"]]}
        audit["completeness"] = list(completeness(test, circuit))
        found = {"gaps": audit["completeness"][0], "uses": list(_uses(test, circuit))}
    audit = add_conclusions(test, audit)
    return found | {"verdict": audit["verdict"], "claim": audit["claim"]}


def derive(rows: Rows) -> Record:
    circuit, points = saved_circuit(rows), list(_curve(rows))
    described, test = circuit.figures(), Rows(rows.result.on_test_prompts(), rows.faults)
    derived = described | {"faithfulness": list(faithfulness(rows, with_corrupt="edges" not in rows.saved))}
    derived["curve"] = points
    rows.faults += _circuit_faults(rows, circuit, points)
    is_old = "written_as" in rows.settings
    if not is_old or "edges" in rows.saved:
        derived["ends"] = {end: _split_figures(rows, label, "test") for end, label in _ends(rows).items()}
        derived["worth"] = {
            figure: _worth(test, points, figure) for figure in ("R", "kl") if figure in points[0]["test"]
        }
    if not is_old:
        derived |= _audit(test, described)
    rows.unused = {label: None for label in rows.unused if label in test.unused}
    return derived
