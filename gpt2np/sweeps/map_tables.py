"""A sweep's maps: which to show, what their columns hold, and each as a table."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpt2np.circuits.edges import Graph
from gpt2np.runs.data import ResultData
from gpt2np.runs.maps import Labelled, direct_maps, largest, maps_of, of_edges
from gpt2np.runs.summary import Column, SweptNode
from gpt2np.show.common import clipped, number, percent, plural
from gpt2np.show.layout import Section, Table

MOST_COLUMNS = 48
GROUPS_SHOWN = 8
SITE_NAMES = {
    "z": "heads",
    "mlp": "MLPs",
    "resid": "the residual stream",
    "attn_out": "attention outputs",
    "q": "queries",
    "k": "keys",
    "v": "values",
    "pattern": "attention",
}
RECEIVER_NAMES = {"q": "queries", "k": "keys", "v": "values", "mlp": "MLPs", "logits": "the logits"}


def is_estimate(result: ResultData) -> bool:
    return "agreement" in result.summary


def effect_words(result: ResultData) -> str:
    return "estimated effect" if is_estimate(result) else "effect"


class Shown(NamedTuple):
    """A map whose columns each mean one thing."""

    name: str
    found: Labelled
    what: str  # its values are
    prompts: str = ""  # which, where they are not simply all
    suffix: str = ""  # tells the names of its charts from another group's
    pools_groups: bool = False

    def title(self, largest_over: str | None = None) -> str:
        title = f"{self.what} of {SITE_NAMES.get(self.found.site, self.found.site)}"
        if self.found.keys:
            title += f" to {self.found.keys}"
        if largest_over:
            title += f", largest over {largest_over}s"
        return f"{title}: {self.prompts}" if self.prompts else title


def shown_maps(result: ResultData) -> Iterator[Shown]:
    """Named positions over all the prompts, then the largest groups."""
    summary, config = result.summary, result.config
    groups, what = summary.get("groups", []), effect_words(result).capitalize()
    by_group: dict[int | None, list[SweptNode]] = {}
    for record in summary["sweep"]:
        by_group.setdefault(record.get("group"), []).append(record)
    for name, found in maps_of(by_group.get(None, []), summary, config).items():
        if len(groups) > 1:
            prompts = f"named positions, all {len(result.prompts):,} prompts"
            yield Shown(f"named {name}", found, what, prompts, pools_groups=True)
        else:
            yield Shown(name, found, what)
    by_size = sorted(range(len(groups)), key=lambda index: -len(groups[index]["samples"]))
    for index in by_size[:GROUPS_SHOWN]:
        group = groups[index]
        prompts = f"{clipped(group['name'], 30)} ({plural(len(group['samples']), 'prompt')})"
        suffix = "" if index == by_size[0] else f", {group['name']}"
        for name, found in maps_of(by_group.get(index, []), summary, config).items():
            yield Shown(name, found, what, prompts, suffix)
    for name, found in direct_maps(summary, config).items():
        yield Shown(name, found, "Direct contribution")


def groups_note(result: ResultData) -> str | None:
    count = len(result.summary.get("groups", ()))
    if count < 2:
        return None
    note = (
        f"A token index means one thing only among prompts of one template and length, so these {count} "
        "groups are kept apart. Named positions pool them."
    )
    if count > GROUPS_SHOWN:
        return f"{note} The report maps the {GROUPS_SHOWN} largest, and sweep.csv has them all."
    return f"{note} The report maps each one."


def column_tokens(column: Column, most: int = 3) -> str:
    tokens = " / ".join(repr(token) for token in column["tokens"][:most])
    return tokens if column["distinct"] <= most else f"{tokens} and {column['distinct'] - most} more"


def column_name(column: Column) -> str:
    names = [name for name in column["names"] if name != column["position"]]
    return " = ".join([column["position"], *names])


def _grid(values: np.ndarray, across: str, columns: list) -> Table:
    """Layers down. Values that round to zero are dots, so that the strong ones stand out."""
    digits = int(np.clip(2 - np.floor(np.log10(3 * np.nanmax(np.abs(values)) or 1)), 0, 6))

    def cell(value: float) -> str:
        if np.isnan(value):
            return ""
        return f"{value:.{digits}f}" if round(value, digits) else "."

    keep = largest(np.nan_to_num(np.abs(values), nan=-1).max(axis=0), MOST_COLUMNS)
    rows = [
        [str(layer), *map(cell, row[keep])] for layer, row in enumerate(values) if not np.isnan(row).all()
    ]
    return Table([f"layer \\ {across}", *(str(columns[i]) for i in keep)], rows)


def _neurons(shown: Shown) -> Section:
    """A layer has too many for a grid, so say how far their effects are concentrated."""
    across, values, largest_over = next(shown.found.planes())
    rows = []
    for layer, row in enumerate(values):
        sizes = np.sort(np.abs(row[~np.isnan(row)]))[::-1]
        if len(sizes):
            shares = [percent(sizes[:n].sum() / sizes.sum()) if sizes.any() else "-" for n in (1, 10, 100)]
            best = f"MLP{layer}.n{np.nanargmax(np.abs(row))}"
            rows.append([str(layer), f"{len(sizes):,}", number(float(sizes.sum())), *shares, best])
    header = ["layer", f"{across}s", "sum of sizes", "top 1", "top 10", "top 100", "strongest"]
    note = "The shares are of that sum: how much of it the layer's strongest neurons make up."
    return Section(shown.title(largest_over), [Table(header, rows), note])


def _map(shown: Shown) -> Iterator[Section]:
    found, sections = shown.found, []
    if len(found.axes) == 1:
        table = _grid(found.values[None], "", found.axes["layer"])
        sections.append(Section(f"{shown.title()}, by layer", [Table(table.header[1:], [table.rows[0][1:]])]))
    for across, values, largest_over in found.planes():
        if across == "neuron":
            sections.append(_neurons(shown))
            continue
        title = shown.title(largest_over)
        if values.shape[1] > MOST_COLUMNS:
            title += f", at the strongest {MOST_COLUMNS} {across}s"
        sections.append(Section(title, [_grid(values, across, found.axes[across])]))
    if 0 < len(found.columns) <= MOST_COLUMNS:
        tokens = "; ".join(f"{column_name(column)}: {column_tokens(column, 2)}" for column in found.columns)
        note = f"Tokens in {plural(found.columns[0]['prompts'], 'prompt')}. {tokens}."
        sections[-1] = Section(sections[-1].title, [*sections[-1].blocks, note])
    yield from sections


def _edges(result: ResultData) -> Section:
    """There are too many for a grid, so say what they lead to, and how far their effects are concentrated."""
    graph, sizes = Graph.of(result.config), np.abs(result.maps["edges"].values)
    kinds = np.array(graph.receiver_kinds)
    rows = []
    for kind, name in RECEIVER_NAMES.items():
        mine = sizes[:, kinds == kind]
        if count := int(np.isfinite(mine).sum()):
            rows.append([name, f"{count:,}", number(float(np.nansum(mine))), number(float(np.nanmax(mine)))])
    blocks: list[str | Table] = [Table(["into", "edges", "sum of sizes", "largest"], rows)]
    ranked = np.sort(sizes[np.isfinite(sizes)])[::-1]
    counts = [count for count in (10, 100, 1000, 10_000) if count < len(ranked)]
    if counts and ranked.any():
        shares = [f"{count:,} make up {percent(ranked[:count].sum() / ranked.sum())}" for count in counts]
        blocks.append(f"Of the sum over all edges, the strongest {', '.join(shares)}.")
    return Section(f"{effect_words(result).capitalize()} of edges, by receiver", blocks, topic="edges")


def map_sections(result: ResultData) -> Iterator[Section]:
    if note := groups_note(result):
        yield Section("Positions", [note], topic="strongest")
    if of_edges(result.summary):
        yield _edges(result)
    else:
        # The terminal has room for one map, by token index if there are such, and for those of one line.
        maps = list(shown_maps(result))
        main = next((shown for shown in maps if not shown.pools_groups), None)
        for shown in maps:
            small = len(shown.found.axes) == 1 and not shown.suffix and not shown.found.direct
            for section in _map(shown):
                yield section._replace(
                    detail=shown is not main and not small, topic=shown.name + shown.suffix
                )
