"""Heat maps of a sweep of edges. All senders against all receivers would be too many to read."""

import numpy as np
import plotly.graph_objects as go

from gpt2np.circuits.edges import Graph
from gpt2np.runs.data import ResultData
from gpt2np.runs.maps import largest
from gpt2np.show.report.heatmap import Axis, heatmap

MOST_ENDS = 26


def _sum(values: np.ndarray, axis: int) -> np.ndarray:
    """NaN where nothing was swept."""
    return np.where(np.isnan(values).all(axis=axis), np.nan, np.nansum(values, axis=axis))


def _merged(values: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """The rows of one name added up, where any was swept."""
    sums = {name: _sum(values[np.array(names) == name], 0) for name in dict.fromkeys(names)}
    sums = {name: row for name, row in sums.items() if not np.isnan(row).all()}
    return np.array(list(sums.values())), list(sums)


def _by_layer(values: np.ndarray, graph: Graph, unit: str) -> go.Figure:
    senders, receivers = ["EMB"], []
    for layer in range(graph.n_layer):
        senders += [*[f"L{layer} heads"] * graph.n_head, f"MLP{layer}"]
        receivers += [f"L{layer}.{letter}" for letter in "qkv" for _ in range(graph.n_head)]
        receivers.append(f"MLP{layer}")
    values, senders = _merged(values, senders)
    values, receivers = _merged(values.T, [*receivers, "LOGITS"])
    return heatmap(
        values,
        "Effect of edges, summed over each layer's heads",
        Axis("sender", senders),
        Axis("receiver", receivers),
        unit,
    )


def edge_charts(result: ResultData, unit: str) -> dict[str, go.Figure]:
    graph, values = Graph.of(result.config), result.maps["edges"].values
    if values.ndim == 3:
        values, unit = _sum(values, 2), f"{unit}, summed over positions"
    sizes = np.nan_to_num(np.abs(values), nan=-1)
    senders, receivers = largest(sizes.max(axis=1), MOST_ENDS), largest(sizes.max(axis=0), MOST_ENDS)
    strongest = heatmap(
        values[np.ix_(senders, receivers)].T,
        "The senders and receivers of the strongest edges",
        Axis("sender", [graph.senders[index] for index in senders]),
        Axis("receiver", [graph.receivers[index] for index in receivers]),
        unit,
    )
    return {"edges": strongest, "edges by layer": _by_layer(values, graph, unit)}
