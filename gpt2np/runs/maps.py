"""A sweep's figures as arrays with named axes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpt2np.circuits.nodes import Node, parse_nodes

MAP_OF_SITE = {"z": "heads", "mlp": "mlps"}


@dataclass(frozen=True)
class Labelled:
    values: np.ndarray  # NaN where no node was swept
    axes: dict[str, list]  # layer; then head, at a site with heads; then position, if there are several

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)


def _labelled(figures: dict[Node, float], model: dict[str, Any]) -> Labelled:
    positions = {position: i for i, position in enumerate(dict.fromkeys(node.position for node in figures))}
    values = np.full((model["n_layer"], model["n_head"], len(positions)), np.nan)
    for node, figure in figures.items():
        values[node.layer, node.head, positions[node.position]] = figure
    axes: dict[str, list] = {"layer": list(range(model["n_layer"]))}
    if next(iter(figures)).site in "qkvz":
        axes["head"] = list(range(model["n_head"]))
    else:
        values = values[:, 0]
    if len(positions) == 1:
        return Labelled(values[..., 0], axes)
    return Labelled(values, axes | {"position": [str(position or "all") for position in positions]})


def sweep_maps(summary: dict[str, Any], model: dict[str, Any]) -> dict[str, Labelled]:
    found: dict[str, dict[Node, float]] = {}
    records = [("", record["node"], record["effect"]) for record in summary.get("sweep", ())]
    parts = summary.get("direct", {}).get("parts", {})
    records += [("direct ", part, value) for part, value in parts.items() if part.startswith(("L", "MLP"))]
    for prefix, text, figure in records:
        (node,) = parse_nodes(text)
        found.setdefault(prefix + MAP_OF_SITE.get(node.site, node.site), {})[node] = figure
    return {name: _labelled(figures, model) for name, figures in found.items()}
