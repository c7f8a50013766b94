"""The four extra controls that the study's protocol asks for. `nodes/controls.py` runs them.

Only the study has these. The controls of every run, which use the reference, are in `running/controls.py`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gpt2np.circuits.nodes import Nodes
from gpt2np.engine.edits import Condition, kept
from gpt2np.families.weights import Weights
from gpt2np.model.layout import even_slices
from gpt2np.model.ops import norm

SECOND_ROUTE_TOLERANCE = 1e-3


class Control(NamedTuple):
    name: str
    exact: bool
    has_passes: bool = True  # false for the control that only watches the scored passes

    def record(self, prompts: int, error: float) -> dict[str, Any]:
        tolerance = 0.0 if self.exact else SECOND_ROUTE_TOLERANCE
        return {
            "name": self.name,
            "passes": prompts if self.has_passes else 0,
            "max_error": error if np.isfinite(error) else None,
            "exact": self.exact,
            "tolerance": tolerance,
            "holds": error <= tolerance,
        }


EMPTY = Control("empty intervention", exact=True)
OWN_VALUES = Control("scope replaced by its own values", exact=True)
UNCHANGED = Control("slices that were not replaced", exact=True, has_passes=False)


def second_route(replacement: str) -> Control:
    return Control(f"second route, {replacement}", exact=False)


@dataclass(frozen=True)
class Controls:
    scope: Nodes
    circuit: Nodes
    replacements: Sequence[str]
    samples: frozenset[int]  # the prompts to run them on

    @property
    def conditions(self) -> list[Condition]:
        """The circuit under each replacement. The second route must give the same logits as these."""
        return [kept(self.circuit, self.scope, source) for source in self.replacements]

    @property
    def members(self) -> list[Control]:
        return [EMPTY, OWN_VALUES, *map(second_route, self.replacements), UNCHANGED]

    def of(self, samples: Sequence[int]) -> Controls | None:
        """The controls for these prompts, renumbered from 0. None if no control falls on any of them."""
        chosen = frozenset(number for number, sample in enumerate(samples) if sample in self.samples)
        return replace(self, samples=chosen) if chosen else None

    def content(self) -> object:
        return [condition.digest for condition in self.conditions], sorted(self.samples)


def largest_logit_gaps(weights: Weights, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """For each pair of final streams [row, d_model], the largest difference in any logit.

    The unembedding is linear, so unembedding the gap between two streams gives the gap in every logit.
    """
    errors = np.zeros(len(pairs))
    unequal = [number for number, pair in enumerate(pairs) if not np.array_equal(*pair)]
    if unequal:
        first = np.concatenate([pairs[number][0] for number in unequal])
        second = np.concatenate([pairs[number][1] for number in unequal])
        gaps = norm(first, weights.final_norm) - norm(second, weights.final_norm)
        tiles = even_slices(0, len(weights.unembedding), 2048)
        by_row = np.max(
            [np.abs(weights.unembedding[tokens] @ gaps.T).max(axis=0) for tokens in tiles], axis=0
        )
        errors[unequal] = by_row.reshape(len(unequal), -1).max(axis=1)
    return errors
