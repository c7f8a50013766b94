"""Never compute a row twice. The planner decides which rows each step has, by integer arithmetic alone.

Going forward, two cells share a row of a step when they share every row that it is computed from, and are
edited alike. Going backward, rows that no readout can see are dropped. Nothing here knows any model.

`engine/__init__.py` has a worked example. Start reading at `make_plan`, at the end of this file.
"""

from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpt2np.model import kernels
from gpt2np.model.assign import Assignment
from gpt2np.model.layout import Context, Layout, index_or_slice
from gpt2np.model.plan import Cells, Plan, StepPlan, Swap, Swaps, no_swaps
from gpt2np.model.steps import Call, Given, Step, Stop, in_order

_NO_CELLS = np.empty(0, np.int64)


class _Numbered(NamedTuple):
    row: np.ndarray  # [cell]
    cell: np.ndarray  # [row] the first cell that has this row


def _number(
    left: np.ndarray, right: np.ndarray, own: np.ndarray = _NO_CELLS, previous: np.ndarray = _NO_CELLS
) -> _Numbered:
    """Give cells the same row when their pairs (left, right) are equal. `own` cells get the first rows.

    With `previous`, the row of a cell's previous token stands in for `left`, so rows are distinct prefixes.
    """
    cells = len(right)
    row, cell = np.full(cells, -1), np.empty(cells, np.int64)
    row[own] = np.arange(len(own))
    cell[: len(own)] = own
    # The kernel's working space: each row's left, and a hash table that stays under half full.
    lefts = np.empty(cells, np.int64)
    table = np.full(2 << cells.bit_length(), -1, np.int32)
    count = kernels.number_pairs(left, right, previous, len(own), table, lefts, row, cell)
    return _Numbered(row, cell[:count].copy())


def _number_together(columns: Sequence[np.ndarray], own: np.ndarray = _NO_CELLS) -> _Numbered:
    """Give cells the same row when they agree in every one of these arrays [cell]."""
    distinct = list({id(column): column for column in columns}.values())
    numbered = _number(distinct[0], distinct[-1], own)
    for column in distinct[1:-1]:
        numbered = _number(numbered.row, column, own)
    return numbered


class _Chain(NamedTuple):
    """The distinct prefixes that a causal step reads. Each is a link: one token after an earlier link."""

    tip: np.ndarray  # [row] the link of the row's own token
    previous: np.ndarray  # [link] the link one token earlier, or -1
    position: np.ndarray  # [link]


class _Rows:
    """The distinct rows of one step."""

    def __init__(self, count: int, reads: Sequence[np.ndarray | None]) -> None:
        self.count = count
        # reads[n][row] is the row of input n that this row is computed from, or -1 if it needs none.
        # reads[n] is None if row i simply reads row i. In attention, keys and values are indexed by link.
        self.reads = reads
        self.chain: _Chain | None = None
        self.swaps: list[Swap] = []  # by row, not by cell
        self.wanted: list[np.ndarray] = []  # for each later step that gathers from this one, the rows read
        self.followed: list[_Rows] = []  # the later steps whose row i reads this step's row i
        # Set by `settle`:
        self.kept: np.ndarray  # the rows that are computed
        self.renumbered: np.ndarray  # [row] its index in `kept`, or -1 if it is dropped
        self.links: np.ndarray  # the links that the kept rows attend to

    def settle(self, always: int) -> None:
        """Choose the rows to compute: the first `always` rows, and every row that a later step reads.

        The later steps must have been settled already.
        """
        readers = self.followed
        if not self.wanted and not self.swaps and all(each.kept is readers[0].kept for each in readers):
            self.kept, self.renumbered = readers[0].kept, readers[0].renumbered  # as most steps do
        else:
            self.kept = np.flatnonzero(self._needed(always))
            self.renumbered = _renumbering(self.kept, self.count)
        if self.chain is not None:
            seen = np.zeros(len(self.chain.previous), bool)
            kernels.mark_chains(self.chain.previous, self.chain.tip[self.kept], seen)
            self.links = np.flatnonzero(seen)

    def _needed(self, always: int) -> np.ndarray:
        """bool [row]: the rows that later steps read, and the rows that are their donors at this stop."""
        needed = np.zeros(self.count + 1, bool)  # the last is for -1
        needed[:always] = True
        for rows in self.wanted:
            needed[rows] = True
        for reader in self.followed:
            needed[reader.kept] = True
        needed = needed[:-1]
        for swap in self.swaps:
            if swap.table is None:
                needed[swap.source[needed & (swap.mask != 0)]] = True
        return needed

    def read_from(self, number: int) -> np.ndarray:
        """The rows of one input that the kept rows read."""
        read = self.reads[number]
        if read is None:
            return self.kept
        if self.chain is not None and number > 0:
            return read[self.links]
        return read[self.kept]


def _renumbering(kept: np.ndarray, count: int) -> np.ndarray:
    """Each old number's new one. A dropped row becomes -1, and -1 stays -1."""
    new = np.full(count + 1, -1)
    new[kept] = np.arange(len(kept))
    return new


def _share_call(step: Call, inputs: list[np.ndarray], count: int, cells: Cells) -> tuple[np.ndarray, _Rows]:
    """`inputs` has each cell's row of each input. Returns each cell's row of this step, and those rows."""
    for number, unread in step.unread.items():
        inputs[number] = np.where(unread, -1, inputs[number])
    if step.op.causal:
        return _share_causal_call(inputs, cells)
    if all(column is inputs[0] for column in inputs):
        return inputs[0], _Rows(count, [None] * len(inputs))
    row, cell = _number_together(inputs, cells.own)
    return row, _Rows(len(cell), [column[cell] for column in inputs])


def _share_causal_call(inputs: list[np.ndarray], cells: Cells) -> tuple[np.ndarray, _Rows]:
    """In attention, cells share a row when they share a query, and every key and value of their prefix."""
    at_cell, *over_prefix = inputs
    token = over_prefix[0]
    if any(column is not token for column in over_prefix):
        token = _number_together(over_prefix, cells.own).row
    link = _number(np.full(len(token), -1), token, cells.own, cells.previous)
    row, cell = _number(at_cell, link.row, cells.own)
    rows = _Rows(len(cell), [at_cell[cell], *(column[link.cell] for column in over_prefix)])
    earlier = cells.previous[link.cell]
    previous = np.where(earlier >= 0, link.row[earlier], -1)
    rows.chain = _Chain(link.row[cell], previous, cells.positions[link.cell])
    return row, rows


def _share_stop(
    computed: np.ndarray, count: int, swaps: Sequence[Swap], cells: Cells
) -> tuple[np.ndarray, _Rows]:
    """Like `_share_call`, for a stop. `computed` has each cell's row before the edits.

    The stop has all `count` rows of its input, and then a copy for each distinct edit of one of those rows.
    """
    swaps = _by_donor_row(swaps, computed)
    edited = np.flatnonzero(sum(swap.mask for swap in swaps))
    if len(edited) == 0:
        return computed, _Rows(count, [None])
    edited = edited[computed[edited] >= len(cells.own)]  # an own row is edited in place, with no copy

    # A row that is replaced whole no longer depends on what it was.
    replaced = sum(swap.masks.sum(axis=1)[swap.mask[edited]] for swap in swaps if swap.discards)
    parent = np.where(replaced == swaps[0].masks.shape[1], -1, computed[edited])
    columns = [parent]
    for swap in swaps:
        mask = swap.mask[edited]
        columns += [mask, np.where(mask != 0, swap.source[edited], -1)]
    fork = _number_together(columns)

    rows = _Rows(count + len(fork.cell), [np.concatenate([np.arange(count), parent[fork.cell]])])
    unedited = np.zeros(count - len(cells.own), np.int64)
    for swap in swaps:
        mask = np.concatenate([swap.mask[cells.own], unedited, swap.mask[edited[fork.cell]]])
        source = np.concatenate([swap.source[cells.own], unedited, swap.source[edited[fork.cell]]])
        rows.swaps.append(replace(swap, mask=mask, source=source))
    row = computed.copy()
    row[edited] = count + fork.row
    return row, rows


def _by_donor_row(swaps: Sequence[Swap], computed: np.ndarray) -> list[Swap]:
    """Turn each swap's donor cells into rows, and cancel any edit that would replace a row with itself.

    That happens when resampling the tokens before a prompt and its pair first differ.
    """
    found: list[Swap] = []
    for swap in swaps:
        if swap.table is None:
            donor = computed[swap.source]
            is_itself = donor == computed
            if not swap.discards:  # after another edit, taking the row's own value would undo some of that
                is_itself &= sum(earlier.mask for earlier in found) == 0
            swap = replace(swap, mask=np.where(is_itself, 0, swap.mask), source=donor)
        found.append(swap)
    return found


def _gathers(rows: _Rows, inputs: list[_Rows]) -> list[np.ndarray | slice]:
    """For each gathered input, which of its kept rows each kept row reads."""
    reads: list[np.ndarray | slice] = []
    for number, earlier in enumerate(inputs):
        if rows.reads[number] is None and len(earlier.kept) == len(rows.kept):
            reads.append(slice(0, len(rows.kept)))
        else:
            reads.append(index_or_slice(earlier.renumbered[rows.read_from(number)]))
    return reads


def _assignments(rows: _Rows) -> list[Assignment]:
    edits = []
    for swap in rows.swaps:
        source = swap.source[rows.kept]
        if swap.table is None:
            source = rows.renumbered[source]
        edits += replace(swap, mask=swap.mask[rows.kept], source=source).assignments()
    return edits


def _context(rows: _Rows, cells: Cells) -> Context | None:
    chain = rows.chain
    if chain is None:
        return None
    link = _renumbering(rows.links, len(chain.previous))
    return Context(
        tip=link[chain.tip[rows.kept]],
        previous=link[chain.previous[rows.links]],
        position=chain.position[rows.links],
        longest=int(cells.positions.max()) + 1,
    )


def _step_plan(step: Step, rows: _Rows, inputs: list[_Rows], cells: Cells) -> StepPlan:
    count = len(rows.kept)
    own = int(rows.kept.searchsorted(len(cells.own)))
    if isinstance(step, Given):
        return StepPlan(count, own, [rows.read_from(0)])
    if isinstance(step, Call):
        passed_whole = range(step.n_gathered, len(inputs))
        index = tuple(inputs[number].renumbered[rows.read_from(number)] for number in passed_whole)
        layout = Layout(cells.cuts, index, _context(rows, cells))
        return StepPlan(count, own, _gathers(rows, inputs[: step.n_gathered]), layout)
    units = rows.swaps[0].masks.shape[1] if rows.swaps else 1
    return StepPlan(count, own, _gathers(rows, inputs), edits=_assignments(rows), units=units)


def _share_forward(
    steps: list[Step], cells: Cells, swaps: Swaps, locate: Container[Step]
) -> tuple[dict[Step, _Rows], dict[Step, np.ndarray]]:
    """Each step's distinct rows, and each cell's row of the last step and of those to `locate`."""
    readers = Counter(earlier for step in steps for earlier in step.inputs)
    rows: dict[Step, _Rows] = {}
    row_of_cell: dict[Step, np.ndarray] = {}
    for step in steps:
        if isinstance(step, Given):
            row_of_cell[step], cell = _number(step.of_cell, step.of_cell, cells.own)
            rows[step] = _Rows(len(cell), [cell])
            continue
        inputs = [row_of_cell[earlier] for earlier in step.inputs]
        count = rows[step.inputs[0]].count
        if isinstance(step, Call):
            row_of_cell[step], rows[step] = _share_call(step, inputs, count, cells)
        elif isinstance(step, Stop):
            row_of_cell[step], rows[step] = _share_stop(inputs[0], count, swaps(step.place), cells)
        for earlier in step.inputs:
            readers[earlier] -= 1
            if readers[earlier] == 0 and earlier not in locate:
                del row_of_cell[earlier]  # there are far more cells than rows
    return rows, row_of_cell


def _drop_backward(steps: list[Step], rows: dict[Step, _Rows], readout: np.ndarray, always: int) -> None:
    """Settle every step, keeping what the last one's `readout` rows depend on."""
    rows[steps[-1]].wanted.append(readout)
    for step in reversed(steps):
        mine = rows[step]
        mine.settle(always)
        for number, earlier in enumerate(step.inputs):
            if mine.reads[number] is None:
                rows[earlier].followed.append(mine)
            else:
                rows[earlier].wanted.append(mine.read_from(number))


def make_plan(last: Step, cells: Cells, swaps: Swaps = no_swaps, locate: Container[Step] = ()) -> Plan:
    """Plan the steps that lead to `last`. For those to `locate`, the plan gives each cell's row."""
    steps = in_order(last)
    rows, row_of_cell = _share_forward(steps, cells, swaps, locate)
    readout = row_of_cell[last][cells.readout]
    _drop_backward(steps, rows, readout, always=len(cells.own) if cells.keep_own else 0)
    return Plan(
        {step: _step_plan(step, rows[step], [rows[each] for each in step.inputs], cells) for step in steps},
        readout=rows[last].renumbered[readout],
        row_of_cell={step: rows[step].renumbered[row_of_cell[step]] for step in steps if step in locate},
    )
