"""Running conditions on edges: their masks of kept edges, and which conditions to run together."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpt2np.circuits.edges import Edges, Graph
from gpt2np.engine.edges.trace import EdgeDonors, EdgeTrace
from gpt2np.engine.edits import Condition, edge_indices
from gpt2np.engine.slots import Classes, Lanes
from gpt2np.model.edge_ops import head_changes, receive
from gpt2np.model.execution import Execution
from gpt2np.model.plan import Cells, Plan
from gpt2np.model.planner import make_plan
from gpt2np.model.steps import made_by

RUN_BYTES, RUN_CELLS = 170 * 2**20, 10_000  # for the lanes that are run together
# A circuit runs together with a larger circuit if it needs at least this share of the larger circuit's
# senders, and no other sender.
LIKENESS = 0.6


def kept_edges(condition: Condition, classes: Classes, graph: Graph) -> np.ndarray:
    """bool [class, sender, receiver]: the edges that a condition leaves live, in each class of slots."""
    kept = np.tile(graph.valid.ravel(), (classes.count, 1))
    for edit in condition.edits:
        dropped = np.zeros_like(kept)
        for position, flat in edge_indices(edit.nodes).items():
            dropped[classes.at[position][:, None], flat] = True
        for position, flat in edge_indices(edit.spare).items():
            dropped[classes.at[position][:, None], flat] = False
        kept &= ~dropped
    return kept.reshape(-1, *graph.valid.shape)


def kept_anywhere(condition: Condition, graph: Graph) -> np.ndarray:
    """bool [sender, receiver]: all but the edges that are dropped at every position."""
    kept = graph.valid.copy()
    for edit in condition.edits:
        if isinstance(edit.nodes, Edges) and None in edit.nodes.indices:
            dropped = edit.nodes.masks()[None]
            if isinstance(edit.spare, Edges):
                dropped = dropped & ~edit.spare.anywhere()
            kept &= ~dropped
    return kept


def sums_from_empty(condition: Condition, graph: Graph) -> bool:
    """Whether receivers add their kept edges to the empty circuit, and do not subtract their dropped edges.

    Adding is cheaper if under half of the edges are kept. It is also the only accurate way if a receiver has
    most of its edges zeroed: subtracting would leave rounding errors, which the norm scales up to full size.
    """
    zeroed = [
        edit.nodes.anywhere()
        for edit in condition.edits
        if edit.source == "zero" and isinstance(edit.nodes, Edges)
    ]
    if zeroed:
        lost, senders = np.any(zeroed, axis=0).sum(axis=0), graph.valid.sum(axis=0)  # by receiver
        # A receiver with one sender subtracts a value from itself, which is exact.
        if ((2 * lost > senders) & (senders > 1)).any():
            return True
    return bool(2 * kept_anywhere(condition, graph).sum() < graph.valid.sum())


def trace_conditions(
    donors: EdgeDonors,
    conditions: Sequence[Condition],
    lanes: Lanes,
    cells: Cells,
    from_empty: bool,
    for_gradients: bool = False,
    could_be_kept: Edges | None = None,
) -> EdgeTrace:
    """The steps for one lane of each condition. Each condition has a mask for each class of slots."""
    graph = Graph.of(donors.model.config)
    classes = donors.slots.classes(at for each in conditions for edit in each.edits for at in edit.positions)
    kept = np.concatenate([kept_edges(condition, classes, graph) for condition in conditions])
    mask = np.arange(len(conditions))[:, None] * classes.count + classes.of_slot
    return EdgeTrace(donors, lanes, cells, kept, mask, from_empty, for_gradients, could_be_kept)


class Finals(NamedTuple):
    conditions: list[Condition]
    streams: np.ndarray  # [row, d_model]
    rows: np.ndarray  # [condition, slot read]: a row of `streams`


class EdgePasses:
    def __init__(self, donors: EdgeDonors, read: np.ndarray) -> None:
        self.donors, self.read, self.graph = donors, read, Graph.of(donors.model.config)
        self.flops = 0

    def run(self, conditions: Sequence[Condition]) -> Iterator[Finals]:
        """Some of the conditions at a time, with their final streams."""
        from_empty = [condition for condition in conditions if sums_from_empty(condition, self.graph)]
        from_model = [condition for condition in conditions if condition not in from_empty]
        yield from self.run_together(from_model, from_empty=False)
        for group in self._similar_groups(from_empty):
            yield from self.run_together(group, from_empty=True)

    def _similar_groups(self, conditions: Sequence[Condition]) -> list[list[Condition]]:
        """Group the conditions that need much the same senders.

        Conditions that run together share rows, but each computes every head that any of the group needs.
        """
        live = {each: self.donors.live_senders(kept_anywhere(each, self.graph)) for each in conditions}
        groups: list[list[Condition]] = []
        for condition in sorted(conditions, key=lambda each: -live[each].sum()):
            for group in groups:
                needed, of_largest = live[condition], live[group[0]]
                if (needed <= of_largest).all() and needed.sum() >= LIKENESS * of_largest.sum():
                    group.append(condition)
                    break
            else:
                groups.append([condition])
        return groups

    def run_together(self, conditions: list[Condition], from_empty: bool) -> Iterator[Finals]:
        if not conditions:
            return
        parts = min(len(conditions), math.ceil(len(conditions) * len(self.donors.slots) / RUN_CELLS))
        if parts == 1:
            lanes = Lanes(self.donors.slots, [False] * len(conditions))
            cells = lanes.cells(self.read)
            plan = make_plan(trace_conditions(self.donors, conditions, lanes, cells, from_empty).last, cells)
            parts = min(len(conditions), math.ceil(self._bytes(plan) / RUN_BYTES))
        if parts > 1:
            for part in np.array_split(np.arange(len(conditions)), parts):
                yield from self.run_together([conditions[index] for index in part], from_empty)
            return
        self.flops += plan.flops()
        distinct, rows = np.unique(plan.readout, return_inverse=True)
        yield Finals(conditions, Execution(plan).final()[distinct], rows.reshape(len(conditions), -1))

    def _bytes(self, plan: Plan) -> int:
        """Estimate a plan's peak memory.

        It holds every head's change until the end, the widest receivers' input twice (before and after the
        norm), and about ten more vectors for each row, as any pass does.
        """
        changes, inputs = 0, 0
        for step, planned in plan.steps.items():
            if made_by(step, head_changes):
                changes += planned.rows * (1 + len(step.constants[0]))
            elif made_by(step, receive):
                inputs = max(inputs, planned.rows * step.constants[0].shape[1])
        return 4 * self.donors.model.config.d_model * (changes + 2 * inputs + 10 * plan.peak_rows)
