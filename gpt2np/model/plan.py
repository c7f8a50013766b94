"""What the planner tells the block: which rows each step works on, and where the edits go."""

from dataclasses import dataclass

import numpy as np

from gpt2np.model.attention import Context
from gpt2np.model.ops import Batches


@dataclass(frozen=True)
class Assignment:
    """`array[rows, heads] = donor[source_rows, heads]`. The three index arrays are paired."""

    rows: np.ndarray
    heads: np.ndarray
    source_rows: np.ndarray
    table: np.ndarray | None  # the donor; None for the live array itself, which holds the other runs too


@dataclass(frozen=True)
class LayerPlan:
    rows: dict[str, np.ndarray | slice]
    context: Context
    assignments: dict[str, list[Assignment]]  # by site
    batches: Batches

    def take(self, step: str, array: np.ndarray) -> np.ndarray:
        index = self.rows[step]
        if len(array) == 0 and not isinstance(index, slice):
            return np.zeros((len(index), *array.shape[1:]), array.dtype)
        # An index of -1 is a row that is about to be replaced whole, so what it starts as does not matter.
        return array[index]


@dataclass(frozen=True)
class Plan:
    tokens: np.ndarray  # [row] at the embedding
    positions: np.ndarray
    layers: list[LayerPlan]
    readout: np.ndarray  # for each cell that is read out, its row of the last residual stream
    n_own: int  # every array begins with this many rows that belong to the caller
    peak_rows: int
    flops: int  # arithmetic in the blocks, apart from the caller's own rows
