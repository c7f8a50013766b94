"""Never compute a row twice. The planner decides which rows exist; it does only integer arithmetic.

A cell is one token of one pass. Going forward, two cells share a row of an array when they share the rows
that it is computed from and are edited alike. Going backward, rows that no readout can see are dropped.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpt2np.checkpoint.config import Config
from gpt2np.model import kernels
from gpt2np.model.attention import Context
from gpt2np.model.ops import Batches, index_or_slice
from gpt2np.model.plan import Assignment, LayerPlan, Plan

HEAD_SITES = ("q", "k", "v", "z")


@dataclass(frozen=True)
class Cells:
    """Whole prompts, one after another."""

    tokens: np.ndarray
    positions: np.ndarray
    readout: np.ndarray  # the cells whose last residual stream is wanted
    own: np.ndarray  # the cells that the caller may assign into: never shared, never dropped
    batches: Batches = field(default_factory=Batches)


@dataclass(frozen=True)
class Swap:
    """A replacement at one site of one layer. The swaps of a site do not overlap."""

    heads: np.ndarray  # [cell] a bit for each head that is replaced; bit 0 at a site without heads
    source: np.ndarray  # [cell] a row of `table`, or without a table, another cell
    table: np.ndarray | None


class _Rows:
    """The distinct rows of one array. `inputs[step]` gives, for each, its row of an earlier array or -1."""

    def __init__(self, count: int, inputs: dict[str, tuple["_Rows", np.ndarray]]) -> None:
        self.count, self.inputs = count, inputs
        self.needed = np.zeros(count, bool)
        self.previous: np.ndarray | None = None  # chains only
        self.swaps: list[Swap] = []  # sites only, by row and not by cell

    def pass_needs_back(self) -> None:
        if self.previous is not None:
            tips, self.needed = np.flatnonzero(self.needed), np.zeros(self.count, bool)
            kernels.mark_chains(self.previous, tips, self.needed)
        for swap in self.swaps:
            if swap.table is None:
                self.needed[swap.source[self.needed & (swap.heads != 0)]] = True
        for earlier, index in self.inputs.values():
            earlier.needed[index[self.needed & (index >= 0)]] = True
        self.kept = np.flatnonzero(self.needed)
        self.renumbered = np.append(np.cumsum(self.needed) - 1, -1)  # -1 stays -1

    def index(self, step: str) -> np.ndarray:
        earlier, index = self.inputs[step]
        return earlier.renumbered[index[self.kept]]

    def assignments(self, n_head: int) -> list[Assignment]:
        found = []
        for swap in self.swaps:
            rows, heads = np.nonzero(swap.heads[self.kept, None] >> np.arange(n_head) & 1)
            source = swap.source[self.kept[rows]]
            if len(rows):
                found.append(
                    Assignment(
                        rows, heads, self.renumbered[source] if swap.table is None else source, swap.table
                    )
                )
        return found


Numbered = tuple[_Rows, np.ndarray]  # an array's rows, and each cell's row


def _number(
    left: np.ndarray, right: np.ndarray, own: np.ndarray | None = None, chained: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell's id, equal where the pairs (left, right) are; then each id's left and right."""
    cells = len(right)
    reserved = np.full(cells, -1)
    if own is not None:
        reserved[own] = np.arange(len(own))
    ids, pairs = np.empty(cells, np.int64), np.empty((cells, 2), np.int64)
    table = np.full(2 << cells.bit_length(), -1, np.int32)
    chained = np.zeros(cells, bool) if chained is None else chained
    count = kernels.number_pairs(
        left, right, chained, reserved, 0 if own is None else len(own), table, ids, pairs
    )
    return ids, pairs[:count, 0].copy(), pairs[:count, 1].copy()


class _Graph:
    """Every array of the forward pass, in the order in which they are computed."""

    def __init__(self, cells: Cells, config: Config) -> None:
        self.cells, self.config = cells, config
        self.arrays: list[_Rows] = []

    def add(self, count: int, inputs: dict[str, tuple[_Rows, np.ndarray]]) -> _Rows:
        rows = _Rows(count, inputs)
        rows.needed[: len(self.cells.own)] = True
        self.arrays.append(rows)
        return rows

    def each(self, step: str, source: Numbered) -> Numbered:
        """A step that turns each row into one row."""
        rows, ids = source
        return self.add(rows.count, {step: (rows, np.arange(rows.count))}), ids

    def join(self, left_step: str, left: Numbered, right_step: str, right: Numbered) -> Numbered:
        """A step that combines two rows."""
        if left[1] is right[1]:
            ids = left[1]
            a = b = np.arange(left[0].count)
        else:
            ids, a, b = _number(left[1], right[1], self.cells.own)
        return self.add(len(a), {left_step: (left[0], a), right_step: (right[0], b)}), ids

    def chain(self, tokens: Numbered) -> Numbered:
        """A cell's context: its own key and value after the context of the cell before it."""
        rows, ids = tokens
        ids, previous, last = _number(np.full(len(ids), -1), ids, self.cells.own, self.cells.positions > 0)
        links = self.add(len(last), {"token": (rows, last)})
        links.previous = previous
        return links, ids

    def site(self, site: str, computed: Numbered, swaps: Sequence[Swap]) -> Numbered:
        """The computed rows, then a copy for each distinct way in which one of them is edited."""
        rows, ids = computed
        # A row that would be replaced by itself, as in a corrupt prompt's shared prefix, is left alone.
        swaps = [
            Swap(swap.heads * (ids[swap.source] != ids), ids[swap.source], None)
            if swap.table is None
            else swap
            for swap in swaps
        ]
        replaced = sum(swap.heads for swap in swaps)
        edited = np.flatnonzero(replaced)
        if len(edited) == 0:
            return self.each(site, computed)
        whole = (1 << (self.config.n_head if site in HEAD_SITES else 1)) - 1
        # A row that is replaced whole no longer depends on what it was.
        parent = key = np.where(np.take(replaced, edited) == whole, -1, ids[edited])
        for swap in swaps:
            heads = swap.heads[edited]
            key, *_ = _number(key, heads)
            key, *_ = _number(key, np.where(heads != 0, swap.source[edited], -1))
        example = np.empty(key.max() + 1, np.int64)
        example[key] = np.arange(len(edited))

        parents = np.concatenate([np.arange(rows.count), parent[example]])
        forked = self.add(len(parents), {site: (rows, parents)})
        unedited = np.zeros(rows.count, np.int64)
        for swap in swaps:
            heads, source = (
                np.concatenate([unedited, by_cell[edited[example]]]) for by_cell in (swap.heads, swap.source)
            )
            forked.swaps.append(Swap(heads, source, swap.table))
        ids = ids.copy()
        ids[edited] = rows.count + key
        return forked, ids

    def block(self, resid: Numbered, swaps: Callable[[str], Sequence[Swap]]) -> Numbered:
        """The dependencies of `forward.block`, under the same names."""

        def site(name: str, computed: Numbered) -> Numbered:
            return self.site(name, computed, swaps(name))

        resid = site("resid", resid)
        q, k, v = (site(name, self.each(f"{name} input", resid)) for name in "qkv")
        context = self.chain(self.join("key", k, "value", v))
        z = site("z", self.join("queries", q, "tip", context))
        attn_out = site("attn_out", self.each("attn_out input", z))
        resid = self.join("resid before attention", resid, "attention added", attn_out)
        mlp = site("mlp", self.each("mlp input", resid))
        return self.join("resid before mlp", resid, "mlp added", mlp)


def _layer_plan(arrays: list[_Rows], cells: Cells, config: Config) -> tuple[LayerPlan, int]:
    of_step = {step: rows for rows in arrays for step in rows.inputs}
    index = {step: rows.index(step) for step, rows in of_step.items()}
    links, token = of_step["token"], index.pop("token")
    assert links.previous is not None
    context = Context(
        tip=index.pop("tip"),
        previous=links.renumbered[links.previous[links.kept]],
        key=index.pop("key")[token],
        value=index.pop("value")[token],
        longest=int(cells.positions.max()) + 1,
    )
    assignments = {step: rows.assignments(config.n_head) for step, rows in of_step.items() if rows.swaps}
    steps = {step: index_or_slice(rows) for step, rows in index.items()}

    width = config.d_model
    products = dict.fromkeys(("q input", "k input", "v input", "attn_out input"), width * width)
    products |= {"mlp input": 2 * width * config.d_mlp, "queries": 2 * width * context.longest}
    flops = sum(2 * size * (len(index[step]) - len(cells.own)) for step, size in products.items())
    return LayerPlan(steps, context, assignments, cells.batches), flops


def make_plan(
    cells: Cells, config: Config, swaps: Callable[[int, str], Sequence[Swap]] = lambda layer, site: ()
) -> Plan:
    graph = _Graph(cells, config)
    ids, tokens, positions = _number(cells.tokens, cells.positions, cells.own)
    embedding = graph.add(len(tokens), {})
    resid, layers = (embedding, ids), []
    for layer in range(config.n_layer):
        first = len(graph.arrays)
        resid = graph.block(resid, partial(swaps, layer))
        layers.append(graph.arrays[first:])

    last, ids = resid
    last.needed[ids[cells.readout]] = True
    for rows in reversed(graph.arrays):
        rows.pass_needs_back()

    plans, flops = zip(*(_layer_plan(arrays, cells, config) for arrays in layers), strict=True)
    return Plan(
        tokens=tokens[embedding.kept],
        positions=positions[embedding.kept],
        layers=list(plans),
        readout=last.renumbered[ids[cells.readout]],
        n_own=len(cells.own),
        peak_rows=max(len(rows.kept) for rows in graph.arrays),
        flops=sum(flops),
    )
