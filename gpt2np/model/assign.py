"""Where the engine replaces or steers a node. For edges, see `receive` in `edge_ops.py`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

How = Literal["replace", "add"]


@dataclass(frozen=True)
class Assignment:
    """For each i, the units in `masks[mask[i]]` of row `rows[i]` are set from the donor's `source_rows[i]`.

    A unit is a head, a neuron or one weight of a pattern; or else the whole row.
    """

    rows: np.ndarray
    source_rows: np.ndarray  # [row]
    mask: np.ndarray  # [row]: an index into `masks`. Rows share masks, so that a plan stays small
    masks: np.ndarray  # bool [mask, unit]
    table: np.ndarray | None  # the donor; None for the live array itself, which holds the other passes too
    how: How = "replace"
    within: np.ndarray | None = None  # [rank, width]: an orthonormal basis of the only part to replace

    @property
    def chosen(self) -> np.ndarray:
        """bool [row, unit, 1]"""
        return self.masks[self.mask, :, None]

    def only(self, kept: np.ndarray) -> Assignment:
        """The same assignment, for only the rows where `kept` is true."""
        return replace(self, rows=self.rows[kept], source_rows=self.source_rows[kept], mask=self.mask[kept])


def assign(live: np.ndarray, edits: Sequence[Assignment]) -> None:
    """Apply the edits in order, in place, to a site's activations [row, unit, width]."""
    for edit in edits:
        values = live[edit.rows]
        new = (live if edit.table is None else edit.table)[edit.source_rows]
        if edit.how == "add":
            new = values + new
        elif edit.within is not None:
            new = values + _projected(new - values, edit.within)
        live[edit.rows] = np.where(edit.chosen, new, values)


def d_assign(gradient: np.ndarray, edits: Sequence[Assignment]) -> None:
    """Carry the own rows' gradient back through the edits, in place. What was replaced passes none back."""
    for edit in (each.only(each.rows < len(gradient)) for each in reversed(edits) if each.how == "replace"):
        values = gradient[edit.rows]
        left = np.float32(0) if edit.within is None else values - _projected(values, edit.within)
        gradient[edit.rows] = np.where(edit.chosen, left, values)


def _projected(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """The part of each vector that lies in the span of an orthonormal basis."""
    return vectors @ basis.T @ basis


def by_unit(array: np.ndarray, units: int) -> np.ndarray:
    """A site's array as a view [row, unit, width]. With more units than heads, a unit is one number."""
    if array.ndim == 3 and units <= array.shape[1]:
        return array
    return array.reshape(len(array), units, math.prod(array.shape[1:]) // units)
