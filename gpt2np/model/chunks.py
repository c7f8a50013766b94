"""Cutting work into pieces that bound memory and occupy every thread."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

ROW_BUDGET = 3072  # rows alive in one chunk; about 25 kB each in GPT-2 small
FEWEST_ROWS = 96  # with fewer rows a thread spends its time reading weights, which BLAS threads share better


def chunk_count(rows: float, budget: int, threads: int) -> int:
    """Enough chunks to keep within the budget, in whole rounds of the threads."""
    if rows < FEWEST_ROWS * threads:
        # Chunks that divide the threads evenly leave none idle.
        useful = max(
            count
            for count in range(1, threads + 1)
            if threads % count == 0 and count <= max(1, rows / FEWEST_ROWS)
        )
        return max(useful, int(np.ceil(rows / budget)))
    return int(np.ceil(rows / budget / threads)) * threads


def split_evenly(sizes: Sequence[int], count: int) -> list[slice]:
    """At most `count` consecutive runs of items, of about equal total size."""
    middles = np.cumsum(sizes) - np.asarray(sizes) / 2
    cuts = np.searchsorted(middles, np.linspace(0, sum(sizes), count + 1))
    return [slice(a, b) for a, b in pairwise(cuts.tolist()) if b > a]
