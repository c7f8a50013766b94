"""A check yields a line and whether it came out as it must, or else two sets of numbers to be judged."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

TOLERANCE = 1e-3
TIMES_FLOAT32 = 3  # beside float64, we may be this many times as far off as Transformers in float32 is


def largest_gap(ours: list, theirs: list) -> float:
    return float(
        np.max([np.abs(np.asarray(a) - np.asarray(b)).max() for a, b in zip(ours, theirs, strict=True)])
    )


class Comparison(NamedTuple):
    name: str
    ours: list
    theirs: list
    is_a_fault: bool = False  # one that was planted, so that the two must differ
    units: list | None = None  # what each pair's difference is measured in, if not in ones

    def gap(self, others: list) -> float:
        """From Transformers' numbers to others."""
        pairs = zip(others, self.theirs, self.units or [1] * len(self.theirs), strict=True)
        return float(np.max([largest_gap([other], [theirs]) / unit for other, theirs, unit in pairs]))

    def judged(self, in_float32: Comparison | None = None) -> tuple[str, bool]:
        gap, allowed = self.gap(self.ours), TOLERANCE
        line = f"{self.name}{' must be caught' * self.is_a_fault}: largest difference {gap:.1e}"
        if in_float32:
            theirs = self.gap(in_float32.theirs)
            allowed = max(allowed, TIMES_FLOAT32 * theirs)
            line += f"; Transformers in float32 {theirs:.1e}"
        return line, gap > allowed if self.is_a_fault else gap <= allowed


Outcomes = Iterator[tuple[str, bool] | Comparison]


def within(name: str, ours: list, theirs: list, units: list | None = None) -> Comparison:
    return Comparison(name, ours, theirs, units=units)


def beyond(name: str, ours: list, theirs: list) -> Comparison:
    return Comparison(name, ours, theirs, is_a_fault=True)
