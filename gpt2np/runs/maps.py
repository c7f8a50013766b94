"""A sweep's figures as arrays with named axes, and in order of strength."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.circuits.edge_text import is_edge
from gpt2np.circuits.edges import Graph
from gpt2np.circuits.nodes import parse_unit
from gpt2np.prompts.positions import Position
from gpt2np.runs.summary import Column, Figures, SweptNode
from gpt2np.sites import SITES, units_at

MAP_OF_SITE = {"z": "heads", "mlp": "mlps"}

Place = tuple[int | None, str]  # a group, and a position as text

_unit = functools.lru_cache(maxsize=2**16)(parse_unit)  # a unit has a record for each token of each group


@dataclass(frozen=True)
class Labelled:
    values: np.ndarray  # NaN where no node was swept
    axes: dict[str, list]  # layer and any head or neuron, or else sender and receiver; then any position
    site: str
    direct: bool = False  # whether the values are direct contributions, and not effects
    columns: Sequence[Column] = ()  # with --each-position, what each position holds
    keys: Position | None = None  # for patterns, the tokens attended to, unless they are all

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype, copy=copy)

    def planes(self) -> Iterator[tuple[str, np.ndarray, str | None]]:
        """Layer by each other axis: its name, the values, and any axis the largest was taken over."""
        across = list(self.axes)[1:]
        if len(across) == 1:
            yield across[0], self.values, None
        elif len(across) == 2:
            yield across[0], self._largest_over(2), across[1]
            yield across[1], self._largest_over(1), across[0]

    def _largest_over(self, axis: int) -> np.ndarray:
        place = np.nan_to_num(np.abs(self.values), nan=-1).argmax(axis=axis, keepdims=True)
        return np.take_along_axis(self.values, place, axis).squeeze(axis)


def largest(sizes: np.ndarray, most: int) -> np.ndarray:
    """The indices of the largest sizes, in order of index. A negative size is of something not swept."""
    order = np.argsort(-sizes, kind="stable")[:most]
    return np.sort(order[sizes[order] >= 0])


def _columns(summary: Figures) -> dict[Place, Column]:
    return {(column["group"], column["position"]): column for column in summary.get("columns", ())}


def _place(record: SweptNode) -> Place:
    return record.get("group"), record["node"].partition("@")[2]


def _labelled(
    site: str, records: list[SweptNode], summary: Figures, config: Config, direct: bool
) -> Labelled:
    known, used = _columns(summary), dict.fromkeys(map(_place, records))
    places = {place: index for index, place in enumerate([p for p in known if p in used] or used)}
    values = np.full((config.n_layer, units_at(site, config), len(places)), np.nan)
    for record in records:
        node = _unit(record["node"].partition("@")[0])
        values[node.layer, node.head, places[_place(record)]] = record["effect"]
    axes: dict[str, list] = {"layer": list(range(config.n_layer))}
    if SITES[site].units:
        axes["neuron" if site == "neurons" else "head"] = list(range(values.shape[1]))
    else:
        values = values[:, 0]
    columns = [known[place] for place in places] if known else []
    if len(places) == 1:
        return Labelled(values[..., 0], axes, site, direct, columns)
    axes["position"] = [position or "all" for _, position in places]
    if len({group for group, _ in places}) > 1:
        axes["position"] = [
            f"{position} ({summary['groups'][group or 0]['name']})" for group, position in places
        ]
    return Labelled(values, axes, site, direct, columns)


def maps_of(
    records: Sequence[SweptNode], summary: Figures, config: Config, direct: bool = False
) -> dict[str, Labelled]:
    """A map for each site of some of a sweep's records, and for patterns, each position of keys."""
    by_site: dict[tuple[str, Position | None], list[SweptNode]] = {}
    for record in records:
        node = _unit(record["node"].partition("@")[0])
        by_site.setdefault((node.site, node.keys), []).append(record)
    maps = {}
    for (site, keys), found in by_site.items():
        name = MAP_OF_SITE.get(site, site) if keys is None else f"{site}.{keys}"
        maps[name] = replace(_labelled(site, found, summary, config, direct), keys=keys)
    return maps


def direct_maps(summary: Figures, config: Config) -> dict[str, Labelled]:
    if "direct" not in summary:
        return {}
    parts, sites = summary["direct"]["parts"], summary["direct"]["sites"]
    records: list[SweptNode] = [{"node": p, "effect": d} for p, d in parts.items() if sites[p] in MAP_OF_SITE]
    return {f"direct {name}": found for name, found in maps_of(records, {}, config, direct=True).items()}


def of_edges(summary: Figures) -> bool:
    return is_edge(summary["sweep"][0]["node"])


def _edge_map(records: Sequence[SweptNode], graph: Graph) -> Labelled:
    senders, receivers = graph.sender_index, graph.receiver_index
    places: dict[str, int] = {}
    cells = []
    for record in records:  # their names are canonical, so this is quicker than reading them as users' text
        ends, _, position = record["node"].partition("@")
        sender, receiver = ends.split("->")
        cells.append((senders[sender], receivers[receiver], places.setdefault(position, len(places))))
    values = np.full((*graph.valid.shape, len(places)), np.nan)
    values[tuple(np.array(cells).T)] = [record["effect"] for record in records]
    axes: dict[str, list] = {"sender": list(graph.senders), "receiver": list(graph.receivers)}
    if len(places) == 1:
        return Labelled(values[..., 0], axes, "edges")
    return Labelled(values, axes | {"position": [position or "all" for position in places]}, "edges")


def sweep_maps(summary: Figures, config: Config) -> dict[str, Labelled]:
    """Where the prompts fall in several groups, a site's map has each group's positions in turn."""
    records = summary.get("sweep", [])
    if records and of_edges(summary):
        return {"edges": _edge_map(records, Graph.of(config))}
    grouped = [record for record in records if "group" in record]
    maps = maps_of(grouped or records, summary, config)
    if grouped:
        named = maps_of([record for record in records if "group" not in record], summary, config)
        maps |= {f"named {name}": found for name, found in named.items()}
    return maps | direct_maps(summary, config)


def by_strength(summary: Figures) -> list[SweptNode]:
    """By the size of the effect times the count of prompts, so that a cell of a few prompts does not lead.

    A group's cell at a named position is left to the figure for that position over all prompts.
    """
    records, columns = summary["sweep"], _columns(summary)
    pooled = {record["node"] for record in records if "group" not in record}

    def is_pooled(record: SweptNode) -> bool:
        unit = record["node"].partition("@")[0]
        return any(f"{unit}@{name}" in pooled for name in columns[_place(record)]["names"])

    ranked = [record for record in records if "group" not in record or not is_pooled(record)]
    return sorted(ranked, key=lambda record: -abs(record["effect"]) * record.get("prompts", 1))
