"""The intervals, derived again in plain Python, with Student's t from its series."""

import functools
import math
from collections import Counter
from collections.abc import Hashable, Sequence

Values = Sequence[float]


def _within(t: float, degrees: int) -> float:
    """The chance that Student's t is within -t and t."""
    angle, odd = math.atan(t / math.sqrt(degrees)), degrees % 2
    term, total = math.cos(angle) if odd else 1.0, 0.0
    for power in range(odd, degrees - 1, 2):
        total += term
        term *= math.cos(angle) ** 2 * (power + 1) / (power + 2)
    return 2 / math.pi * (angle + math.sin(angle) * total) if odd else math.sin(angle) * total


@functools.cache
def critical_value(degrees: int) -> float:
    low, high = 1.0, 5.0
    while high - low > 1e-14:
        middle = (low + high) / 2
        low, high = (middle, high) if _within(middle, degrees) < 0.95 else (low, middle)
    return low


class Jackknife:
    """95% intervals, by leaving out one unit at a time. `keys` has each prompt's unit, such as a template."""

    def __init__(self, keys: Sequence[Hashable]) -> None:
        self.keys, self.sizes = keys, Counter(keys)

    def _totals(self, values: Values) -> list[float]:
        terms: dict[Hashable, list[float]] = {key: [] for key in self.sizes}
        for key, value in zip(self.keys, values, strict=True):
            terms[key].append(value)
        return [math.fsum(each) for each in terms.values()]

    def _quotient(self, top: Values, bottom: Values) -> list[float] | None:
        if len(self.sizes) < 5:
            return None
        a, b = math.fsum(top), math.fsum(bottom)
        parts = zip(self._totals(top), self._totals(bottom), strict=True)
        error = math.hypot(*((a - a_part) / (b - b_part) - a / b for a_part, b_part in parts))
        effective = len(self.keys) ** 2 // sum(size * size for size in self.sizes.values())
        half = error * critical_value(max(2, min(effective, len(self.sizes) - 1, 200)))
        return [a / b - half, a / b + half]

    def mean(self, values: Values) -> list[float] | None:
        return self._quotient(values, [1.0] * len(values))

    def size_of_mean(self, values: Values) -> list[float] | None:
        if (ends := self.mean(values)) is None:
            return None
        sizes = sorted(map(abs, ends))
        return [0.0, sizes[1]] if ends[0] <= 0 <= ends[1] else sizes

    def mean_size(self, values: Values) -> list[float] | None:
        ends = self.mean([abs(value) for value in values])
        if ends is None or not any(values):
            return ends
        centre = math.fsum(ends) / 2
        return [centre * math.exp((end - centre) / centre) for end in ends]

    def ratio(self, top: Values, bottom: Values) -> list[float] | None:
        divisor = self.mean(bottom)
        return None if divisor is None or divisor[0] <= 0 <= divisor[1] else self._quotient(top, bottom)
