"""The one place where a planned pass replaces or steers anything."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

How = Literal["replace", "add"]


@dataclass(frozen=True)
class Assignment:
    """In each of `rows`, the units that its mask holds take their values from its row of the donor.

    A unit is a head, a neuron or one weight of a pattern; or else the whole row.
    """

    rows: np.ndarray
    source_rows: np.ndarray  # [row]
    mask: np.ndarray  # [row]: its place in `masks`, which rows share so that a plan stays small
    masks: np.ndarray  # bool [mask, unit]
    table: np.ndarray | None  # the donor; None for the live array itself, which holds the other passes too
    how: How = "replace"
    within: np.ndarray | None = None  # [rank, width]: an orthonormal basis of the only part to replace

    @property
    def chosen(self) -> np.ndarray:
        """bool [row, unit, 1]"""
        return self.masks[self.mask, :, None]

    def only(self, kept: np.ndarray) -> Assignment:
        """For the rows that a bool [row] holds."""
        return replace(self, rows=self.rows[kept], source_rows=self.source_rows[kept], mask=self.mask[kept])


def assign(live: np.ndarray, edits: Sequence[Assignment]) -> None:
    """Into a site's array, as [row, unit, width], in order."""
    for edit in edits:
        values = live[edit.rows]
        new = (live if edit.table is None else edit.table)[edit.source_rows]
        if edit.how == "add":
            new = values + new
        elif edit.within is not None:
            new = values + _projected(new - values, edit.within)
        live[edit.rows] = np.where(edit.chosen, new, values)


def d_assign(gradient: np.ndarray, edits: Sequence[Assignment]) -> None:
    """Turn the first rows' gradient after the edits into that before them. Donors count as constants."""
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
