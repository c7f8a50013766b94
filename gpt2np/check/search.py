"""A search's figures, derived again."""

from collections.abc import Iterator

from gpt2np.check import edge_search
from gpt2np.check.arithmetic import mean, mean_size, minus, share
from gpt2np.check.audit import faithfulness
from gpt2np.check.claims import saved_circuit
from gpt2np.check.derivation import Rows
from gpt2np.runs.data import Record
from gpt2np.runs.table import Label


def _ends(rows: Rows) -> dict[str, Label]:
    (trial,) = rows.trials
    return {
        "full": rows.label(trial, "full"),
        "empty": rows.label(trial, "kept", rows.saved["whole_circuit"]),
    }


def _split_figures(rows: Rows, label: Label, split: str) -> Record:
    samples = [sample for sample in rows.everyone if rows.result.prompts[sample]["split"] == split]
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


def curve(rows: Rows, sizes: dict[str, int]) -> Iterator[Record]:
    (trial,) = rows.trials
    for name, size in sizes.items():
        label = Label(*trial, "kept", circuit=name)
        record: Record = {"name": name, "method": name.partition("-")[0], "size": size}
        yield record | {split: _split_figures(rows, label, split) for split in ("dev", "test")}


def _of_edges(rows: Rows, size: int) -> Record:
    names = [name for name in rows.saved["edge_sets"] if name != rows.saved["whole_circuit"]]
    points = list(curve(rows, {name: len(rows.result.edges(name)) for name in names}))
    rows.faults += edge_search.circuit_faults(rows, points)
    R_empty = _split_figures(rows, _ends(rows)["empty"], "dev")["R"]
    return {
        "curve": points,
        "ends": {end: _split_figures(rows, label, "test") for end, label in _ends(rows).items()},
        "search": edge_search.search_end(rows, points, size, R_empty),
        "worth": {figure: edge_search.worth(points, size, figure) for figure in ("R", "kl")},
    }


def derive(rows: Rows) -> Record:
    circuit, of_edges = saved_circuit(rows), "edges" in rows.saved
    derived = circuit.figures() | {"faithfulness": list(faithfulness(rows, with_corrupt=not of_edges))}
    if of_edges:
        return derived | _of_edges(rows, circuit.size)
    sizes = {name: len(nodes.split()) for name, nodes in rows.saved["circuits"].items()}
    return derived | {"curve": list(curve(rows, sizes))}
