"""What the planner is asked, and what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpt2np.families.weights import Linear
from gpt2np.model.assign import Assignment, How
from gpt2np.model.layout import PLAIN, Layout
from gpt2np.model.steps import Call, Step, Stop
from gpt2np.sites import Place


@dataclass(frozen=True)
class Cells:
    """A cell is one token of one pass."""

    tokens: np.ndarray
    positions: np.ndarray
    previous: np.ndarray  # the cell one token earlier, or -1. Several answers may follow one prompt
    readout: np.ndarray  # the cells whose final stream is wanted
    own: np.ndarray  # cells that get own rows, which are never shared and come first in every array
    keep_own: bool = True  # compute own rows even where no score depends on them, for a caller to read
    cuts: tuple[int, ...] = ()  # see Layout


@dataclass(frozen=True)
class Swap:
    """An edit at one place, given for every cell. The planner turns it into assignments to rows.

    A place's swaps apply in order. Two swaps that both discard must not cover the same unit of a cell.
    """

    masks: np.ndarray  # bool [mask, unit]: the units that are replaced. Mask 0 is empty
    mask: np.ndarray  # [cell] a row of `masks`
    source: np.ndarray  # [cell] a row of `table`, or without a table, another cell
    table: np.ndarray | None
    how: How = "replace"
    # For each mask, [unit, rank, width]: an orthonormal basis of the only part of each unit to replace.
    within: Sequence[np.ndarray] | None = None

    @property
    def discards(self) -> bool:
        """Whether nothing is left of a unit's earlier value."""
        return self.how == "replace" and self.within is None

    def assignment(self) -> Assignment:
        """This swap as an assignment into an array that has one row for each entry of `mask`."""
        rows = np.flatnonzero(self.mask)
        return Assignment(rows, self.source[rows], self.mask[rows], self.masks, self.table, self.how)

    def assignments(self) -> list[Assignment]:
        """The `assignment`. An edit within subspaces is split, since an assignment has only one basis."""
        whole = self.assignment()
        if self.within is None:
            return [whole]
        units = np.arange(self.masks.shape[1])
        return [
            replace(
                whole.only(whole.mask == mask),
                masks=self.masks & (units == unit),
                within=self.within[mask][unit],
            )
            for mask in np.unique(whole.mask).tolist()
            for unit in np.flatnonzero(self.masks[mask]).tolist()
        ]


Swaps = Callable[[Place], Sequence[Swap]]


def no_swaps(place: Place) -> Sequence[Swap]:
    return ()


@dataclass(frozen=True)
class StepPlan:
    rows: int
    own_rows: int
    # For each gathered input, the row of that input that each of this step's rows reads. A `Given` has no
    # input, and reads cells instead.
    reads: list[np.ndarray | slice]
    layout: Layout = PLAIN
    edits: list[Assignment] = field(default_factory=list)
    units: int = 1  # how many units the edits divide a row into


@dataclass(frozen=True)
class Plan:
    steps: dict[Step, StepPlan]  # in order
    readout: np.ndarray  # for each cell that is read out, its row of the last step
    row_of_cell: dict[Step, np.ndarray]  # for the steps given as `locate`; -1 if a cell's row was dropped

    @property
    def last(self) -> Step:
        return next(reversed(self.steps))

    @property
    def stops(self) -> dict[Place, Stop]:
        return {step.place: step for step in self.steps if isinstance(step, Stop)}

    @property
    def peak_rows(self) -> int:
        return max(planned.rows for planned in self.steps.values())

    def flops(self, own: bool = False) -> int:
        """The arithmetic of the products with weights: that of the shared rows, or that of the own ones."""
        total = 0
        for step, planned in self.steps.items():
            if isinstance(step, Call):
                rows = planned.own_rows if own else planned.rows - planned.own_rows
                total += sum(rows * w.flops for w in step.constants if isinstance(w, Linear))
        return total
