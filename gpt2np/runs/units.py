"""Intervals at 95%, for prompts that are independent only between units, such as templates.

The standard error is the jackknife's: leave out each unit in turn, and add up the squares of the changes.
It is centred on the figure itself and not scaled down, which keeps it from being too small with few units.
"""

import functools
import math
from collections.abc import Hashable, Sequence

import numpy as np

from gpt2np.runs.data import Record
from gpt2np.runs.summary import Interval

LEVEL = 0.95
FEWEST_UNITS = 5
FEWEST_DEGREES, MOST_DEGREES = 2, 200  # above that, t changes by under 1%
PROMPT = "prompt"  # as a unit: the distinct prompt, which is no column


@functools.cache
def student_t(degrees: int) -> float:
    """How many standard errors make half an interval."""
    # With t = sqrt(degrees) tan(angle), the density is cos(angle)^(degrees - 1).
    points, weights = np.polynomial.legendre.leggauss(64)

    def area(angle: float) -> float:
        return angle / 2 * float(weights @ np.cos(angle / 2 * (points + 1)) ** (degrees - 1))

    low, high, wanted = 0.0, math.pi / 2, LEVEL * area(math.pi / 2)
    for _ in range(55):
        middle = (low + high) / 2
        low, high = (middle, high) if area(middle) < wanted else (low, middle)
    return math.sqrt(degrees) * math.tan(low)


def templates_of(prompts: Sequence[Record]) -> set[str]:
    return {prompt["template"] for prompt in prompts if "template" in prompt}


def unit_of(prompts: Sequence[Record], named: str | None) -> str:
    """The column that was named; else the template, where there are enough; else the distinct prompt."""
    if named is not None:
        return named
    return "template" if len(templates_of(prompts)) >= FEWEST_UNITS else PROMPT


class Units:
    """Some prompts, each in a unit. The methods take one value for each, and give None with too few units."""

    def __init__(self, keys: Sequence[Hashable]) -> None:
        numbers = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.numbers = np.array([numbers[key] for key in keys], int)
        self.sizes = np.bincount(self.numbers)
        self.count = len(numbers)

    @classmethod
    def of(cls, prompts: Sequence[Record], unit: str) -> Units:
        if unit == PROMPT:
            return cls([(prompt.get("template"), *prompt["token_ids"]) for prompt in prompts])
        return cls([prompt.get(unit) for prompt in prompts])

    def among(self, samples: np.ndarray) -> Units:
        return Units(self.numbers[samples].tolist())

    @functools.cached_property
    def t(self) -> float:
        """Units of unequal size count as fewer: as many as equal ones would give the same variance."""
        effective = len(self.numbers) ** 2 // int((self.sizes**2).sum())
        return student_t(max(FEWEST_DEGREES, min(effective, self.count - 1, MOST_DEGREES)))

    def _jackknife(self, top: np.ndarray, bottom: np.ndarray) -> tuple[float, float]:
        """The ratio of two sums, from each unit's part of them, and half its interval."""
        figure = top.sum() / bottom.sum()
        without_each = (top.sum() - top) / (bottom.sum() - bottom)
        return float(figure), self.t * math.sqrt(((without_each - figure) ** 2).sum())

    def _totals(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.numbers, values)

    def mean(self, values: np.ndarray) -> Interval | None:
        if self.count < FEWEST_UNITS:
            return None
        figure, half = self._jackknife(self._totals(values), self.sizes)
        return [figure - half, figure + half]

    def size_of_mean(self, values: np.ndarray) -> Interval | None:
        """For |mean|, such as G: the sizes that the mean's interval holds."""
        if (signed := self.mean(values)) is None:
            return None
        low, high = signed
        return [max(0.0, low, -high), max(high, -low)]

    def mean_size(self, values: np.ndarray) -> Interval | None:
        """For mean |value|, such as R. Sizes are skewed, so the interval is even on a log scale."""
        if self.count < FEWEST_UNITS:
            return None
        figure, half = self._jackknife(self._totals(np.abs(values)), self.sizes)
        factor = math.exp(half / figure) if figure else 1.0
        return [figure / factor, figure * factor]

    def ratio(self, top: np.ndarray, bottom: np.ndarray) -> Interval | None:
        """For mean(top) / mean(bottom). It has no bounds, and so is None, if the divisor may be zero."""
        divisor = self.mean(bottom)
        if divisor is None or divisor[0] <= 0 <= divisor[1]:
            return None
        figure, half = self._jackknife(self._totals(top), self._totals(bottom))
        return [figure - half, figure + half]
