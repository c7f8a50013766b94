"""A first-order forecast of a circuit's errors as parts come and go. It only puts the parts in order.

Adding a part takes its contribution out of the gap between the model and the circuit. So a part is preferred
if it would close that gap, and not widen it. Its size counts too, whichever way it pulls, since parts that
cancel each other here may not cancel on other prompts or under other knockouts.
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
        # A change lowers the squared error by 2 * errors . change - change**2. To that is added a reward for
        # holding a large part. Only the first term varies from round to round.
        fixed = 2 * direction * self.sizes[left] ** 2 - (changes**2).sum(axis=1)
        taken = np.zeros(len(left), bool)
        for some in np.array_split(range(min(count, len(left))), MOST_ROUNDS):
            gains = np.where(taken, -np.inf, 2 * changes @ errors + fixed)
            best = np.argsort(-gains, kind="stable")[: len(some)]
            taken[best], errors = True, errors - changes[best].sum(axis=0)
        return left[taken].tolist()
