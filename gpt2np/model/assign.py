"""The one place where a planned pass replaces or steers anything."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

How = Literal["replace", "add"]


@dataclass(frozen=True)
class Assignment:
    """What `donor[source_rows, units]` does to `live[rows, units]`. The three index arrays are paired."""

    rows: np.ndarray
    units: np.ndarray  # heads, neurons or a pattern's weights; 0 where a row is one unit
    source_rows: np.ndarray
    table: np.ndarray | None  # the donor; None for the live array itself, which holds the other passes too
    how: How = "replace"
    within: np.ndarray | None = None  # [rank, width]: an orthonormal basis of the only part to replace

    def only(self, chosen: np.ndarray) -> "Assignment":
        """For the entries of the index arrays that a mask chooses."""
        return replace(
            self, rows=self.rows[chosen], units=self.units[chosen], source_rows=self.source_rows[chosen]
        )


def assign(live: np.ndarray, edits: Sequence[Assignment]) -> None:
    """Into a site's array, as [row, unit, width], in order."""
    for e in edits:
        donor = live if e.table is None else e.table
        if e.how == "add":
            live[e.rows, e.units] += donor[e.source_rows, e.units]
        elif e.within is None:
            live[e.rows, e.units] = donor[e.source_rows, e.units]
        else:
            change = donor[e.source_rows, e.units] - live[e.rows, e.units]
            live[e.rows, e.units] += _projected(change, e.within)


def d_assign(gradient: np.ndarray, edits: Sequence[Assignment]) -> None:
    """Turn the first rows' gradient after the edits into that before them. Donors count as constants."""
    for e in reversed(edits):
        there = e.rows < len(gradient)
        cells = e.rows[there], e.units[there]
        if e.within is not None:
            gradient[cells] -= _projected(gradient[cells], e.within)
        elif e.how == "replace":
            gradient[cells] = 0


def _projected(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The part of each vector that lies in the span of an orthonormal basis."""
    return vectors @ basis.T @ basis


def by_unit(array: np.ndarray, units: int) -> np.ndarray:
    """A site's array as a view [row, unit, width]. With more units than heads, a unit is one number."""
    if array.ndim == 3 and units <= array.shape[1]:
        return array
    return array.reshape(len(array), units, np.prod(array.shape[1:]) // units)
