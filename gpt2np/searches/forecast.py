"""A first-order forecast of a circuit's errors as parts come and go. It only puts the parts in order.

To add a part is to take its contribution out of the error. A part is worth more the more that lowers the
squared error, so one that pulls against the present error is worth less than its size suggests. But other
prompts and other knockouts will not cancel as these do, so its size always counts too.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

MOST_ROUNDS = 32  # of taking the best parts and updating the errors


class Forecast(NamedTuple):
    errors: np.ndarray  # [knockout]: the model's mean score less the circuit's
    contributions: np.ndarray  # [candidate, knockout]: how far each raises the model's mean score
    sizes: np.ndarray  # [candidate]: how much each matters, whatever its direction

    def to_add(self, parts: Iterable[int], count: int) -> list[int]:
        return self._best(parts, count, direction=1)

    def to_drop(self, parts: Iterable[int], count: int) -> list[int]:
        return self._best(parts, count, direction=-1)

    def _best(self, parts: Iterable[int], count: int, direction: int) -> list[int]:
        left, errors = np.array(sorted(parts), int), self.errors
        changes = direction * self.contributions[left]
        # The squared error falls by 2 * errors . change, less the change's own square.
        fixed = 2 * direction * self.sizes[left] ** 2 - (changes**2).sum(axis=1)
        taken = np.zeros(len(left), bool)
        for some in np.array_split(range(min(count, len(left))), MOST_ROUNDS):
            gains = np.where(taken, -np.inf, 2 * changes @ errors + fixed)
            best = np.argsort(-gains, kind="stable")[: len(some)]
            taken[best], errors = True, errors - changes[best].sum(axis=0)
        return left[taken].tolist()
